"""Tests of the effects that trials measure against zero and against adjusted estimates."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fairacic.acic import encoding
from fairacic.acic.configuration import EQUIVALENCE_LEVEL, MIN_TRIALS, REJECTION_LEVEL
from fairacic.acic.estimation import Observations, Slope, Trials
from fairacic.acic.results import EffectResult

AdjustmentSet = frozenset[str]


def exceeds_margin(difference: Slope, margin: float = 0.0) -> bool:
    """Return whether a difference is significant at REJECTION_LEVEL and larger than `margin`."""
    return abs(difference.value) > max(difference.radius(REJECTION_LEVEL), margin)


def is_equivalent(difference: Slope, margin: float) -> bool:
    """Return whether two one-sided tests (TOST) show that a difference is within `margin`."""
    return abs(difference.value) + difference.radius(EQUIVALENCE_LEVEL) < margin


def is_negligible(slope: Slope, margin: float) -> bool:
    """Return whether the 95% interval of `slope` contains zero and lies within `margin`."""
    low, high = slope.interval
    return -margin < low <= 0 <= high < margin


@dataclass(frozen=True)
class ComparisonResult:
    """The row to report for one effect, and the candidate values that its trials leave.

    Attributes
    ----------
    allows_zero : bool
        Whether the trials are compatible with no effect.
    sets : frozenset
        The candidate adjustment sets that the trials are compatible with.
    allows_other : bool
        Whether the effect may be nonzero and given by no adjustment set.
    is_conclusive : bool
        False if the trials are too few to confirm or reject the remaining candidates.
    """

    finding: EffectResult
    allows_zero: bool
    sets: frozenset[AdjustmentSet]
    allows_other: bool = True
    is_conclusive: bool = True


def report_trials(data: Observations, name: str, trials: Trials) -> EffectResult:
    """Return the effect that `trials` measure, with no adjusted estimate to compare it with."""
    return compare_candidates(data, name, trials, (), may_be_zero=True).finding


def compare_candidates(
    data: Observations,
    name: str,
    trials: Trials,
    sets: Collection[AdjustmentSet],
    may_be_zero: bool,
) -> ComparisonResult:
    """Compare the trials' slope with zero and each adjusted slope, counting the error of both.

    A candidate is rejected only if it differs significantly and is not equivalent. Unlike in
    Algorithm 2, "no adjustment is valid" remains possible even when a set matches. Among many
    candidates one often matches by chance: its value is then right, but its edge marks are not.
    """
    slope, margin = trials.slope(data.sd[data.target]), data.get_margin(name)
    if _departs_from_linear_model(data, name, trials, slope):
        note = (
            "The trials do not lie on a line through the observations' mean, so the effect is "
            "nonlinear or conditions have changed; this is their slope over the values set."
        )
        return ComparisonResult(EffectResult.of("experiment", slope, note), True, frozenset(sets))

    def is_compatible(difference: Slope) -> bool:
        return is_equivalent(difference, margin) or not exceeds_margin(difference)

    differences = {given: slope - data.adjusted(name, given) for given in sorted(sets, key=sorted)}
    compatible = frozenset(given for given in sets if is_compatible(differences[given]))
    matches = [given for given in differences if is_equivalent(differences[given], margin)]
    is_conclusive = True
    if is_negligible(slope, margin) and (may_be_zero or not matches):
        note = "The interval from its trials contains zero and lies within the margin."
        finding = EffectResult.of("no effect", slope, note)
    elif matches:
        best = min(matches, key=lambda given: abs(differences[given].value))
        note = "The trials match this adjustment"
        note += f", one of {len(compatible)} that fit them." if len(compatible) > 1 else " alone."
        pooled = slope.pool_with(data.adjusted(name, best))
        # A match allows a bias up to the margin, so the interval contains that of the trials.
        bounds = slope.interval + pooled.interval
        finding = EffectResult("identified", pooled.value, min(bounds), max(bounds), best, note)
    else:
        low, high = slope.interval
        is_conclusive = not compatible and not low <= 0 <= high
        if -margin < low and high < margin:
            note = "The interval from its trials excludes zero, but lies within the margin."
        elif not is_conclusive:
            note = "The trials are too few to confirm or reject the possible effects; more may."
        elif sets:
            note = "No adjustment gives the effect in the trials."
        else:
            note = "This is the effect measured in its own trials."
        finding = EffectResult.of("experiment", slope, note)
    # A large min_effect must not make a sizeable effect count as a missing edge.
    is_zero = may_be_zero and is_negligible(slope, min(margin, data.get_default_margin(name)))
    return ComparisonResult(finding, is_compatible(slope), compatible, not is_zero, is_conclusive)


def compare_candidates_by_tau(
    data: Observations, name: str, trials: Trials, sets: Collection[AdjustmentSet], tau: float
) -> ComparisonResult:
    """Apply lines 5 to 9 of Algorithm 2: choose the set with the least mean absolute error.

    That error must be at most `tau`, in the target's units. The paper gives no test for line 5,
    so the effect counts as zero if the slope's 95% interval contains zero.
    """
    slope = trials.slope(data.sd[data.target])
    if abs(slope.value) <= slope.radius():
        finding = EffectResult.of("no effect", slope, "The trials' slope is not significant.")
        return ComparisonResult(finding, True, frozenset(), allows_other=False)
    errors = {
        given: compute_mean_absolute_error(data, name, trials, given)
        for given in sorted(sets, key=sorted)
    }
    best = min(errors, key=errors.__getitem__, default=None)
    if best is None or errors[best] > tau:
        finding = EffectResult.of("experiment", slope, "No adjustment is within tau of the trials.")
        return ComparisonResult(finding, False, frozenset())
    note = "This adjustment is nearest to the trials, and within tau."
    finding = EffectResult.of("identified", data.adjusted(name, best), note, best)
    return ComparisonResult(finding, False, frozenset([best]), allows_other=False)


def compute_mean_absolute_error(
    data: Observations, name: str, trials: Trials, given: AdjustmentSet
) -> float:
    """Return the statistic of Equation 3: the outcomes' mean distance from the adjusted line."""
    line = data.mean[data.target] + data.adjusted(name, given).value * (trials.x - data.mean[name])
    return float(np.abs(trials.y - line).mean())


def find_responding_columns(data: Observations, name: str, trials: Trials) -> set[str]:
    """Return the columns observed in the trials on which `name` has an effect beyond the margin."""
    responding = set()
    for column, values in trials.observed.items():
        rows = ~np.isnan(values)
        if rows.sum() < MIN_TRIALS or np.ptp(trials.x[rows]) == 0:
            continue
        outcomes = values[rows, None]
        if column in data.levels:
            outcomes = encoding.build_indicators(values[rows], len(data.levels[column]))
        for term, outcome in zip(data.effect_names[column], outcomes.T, strict=True):
            for effect, contrast in data.split_trials(
                name, Trials(trials.x[rows], outcome)
            ).items():
                margin = data.get_default_margin(effect, term)
                if exceeds_margin(contrast.slope(data.sd[term]), margin):
                    responding.add(column)
    return responding


def _departs_from_linear_model(data: Observations, name: str, trials: Trials, slope: Slope) -> bool:
    """Return whether the trials show curvature or a shifted mean, as a U-shaped effect would.

    If the effect is linear, setting the variable to its mean leaves the target's mean as observed.
    """
    if data.variable_of.get(name) in data.level_scores:
        return False  # the observed mean also depends on the levels outside this contrast
    target_sd, distance = data.sd[data.target], data.mean[name] - trials.x.mean()
    shift = trials.y.mean() + slope.value * distance - data.mean[data.target]
    variance = np.var(trials.y - slope.value * trials.x, ddof=2) / len(trials.x)
    variance += (slope.se * distance) ** 2
    variance += (target_sd + abs(slope.value) * data.sd[name]) ** 2 / len(data)
    departures = Slope(shift, float(np.sqrt(variance)), slope.df), trials.estimate_curvature()
    margin = data.margin * target_sd
    return any(item is not None and exceeds_margin(item, margin) for item in departures)
