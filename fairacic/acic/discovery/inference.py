"""Inference with no graph: claim an effect only where the models that fit the evidence agree."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairacic import tables
from fairacic.acic.discovery import configuration as config
from fairacic.acic.discovery.constraints import add_precedence, encode_knowledge
from fairacic.acic.discovery.decision import compute_priorities, compute_support
from fairacic.acic.discovery.ensemble import Ensemble
from fairacic.acic.discovery.evidence import build_evidence, infer_precedence
from fairacic.acic.discovery.model import LinearModel
from fairacic.acic.discovery.nonlinearity import estimate_nonlinearity
from fairacic.acic.equivalence_tests import exceeds_margin, report_trials
from fairacic.acic.estimation import Observations, Slope, Trials
from fairacic.acic.identification import compute_true_verdicts
from fairacic.acic.results import EffectResult, InferenceResult
from fairacic.graphs import Knowledge, MixedGraph

ASSUMPTIONS = (
    "Effects are close to linear. Those that a detected nonlinearity could change stay pending.",
    "A simple model is likelier than one whose paths cancel. Hidden common causes and "
    "measurement error are allowed.",
)
KNOWLEDGE_ASSUMPTION = "What you stated about order and edges is true."
History = tuple[tuple[str, Trials], ...]


@dataclass(frozen=True)
class _State:
    """The ensemble after some experiments, and where it must not be relied on."""

    ensemble: Ensemble
    exclusions: Mapping[str, str]  # the variables that get no claim, each with the reason
    refuted: tuple[str, ...] = ()  # the variables whose trials contradicted a claim


class EnsembleInference:
    """An inference engine that refits an ensemble of linear models after each experiment.

    This goes beyond the paper: it uses the sizes of effects, not only which adjustment matches.
    An effect with no trials is claimed when MIN_SUPPORT of the ensemble's posterior draws lie
    within the variable's margin of their median, and its interval spans the central 95% of them.
    """

    def __init__(self, data: Observations, knowledge: Knowledge) -> None:
        row_count, column_count = data.values.shape
        if column_count > config.MAX_COLUMNS:
            raise ValueError(
                f"With no graph, a study takes up to {config.MAX_COLUMNS} columns, "
                f"not {column_count}."
            )
        if row_count < (min_rows := config.MIN_ROWS_PER_COLUMN * column_count):
            raise ValueError(
                f"With no graph, {column_count} columns need {min_rows} rows or more, "
                f"not {row_count}."
            )
        self.data, self.knowledge = data, knowledge
        self.names = sorted(data.names)  # so that the order of the columns changes no result
        self.target_index = self.names.index(data.target)
        self.margins = np.array([data.get_margin(name) / data.unit(name) for name in self.names])
        self._states: dict[History, _State] = {}

    def infer_effects(self, trials: Mapping[str, Trials]) -> InferenceResult:
        """Return the effects and the graph given `trials`."""
        state = self._get_state_after(tuple(trials.items()))
        ensemble, exclusions = state.ensemble, self._find_exclusions(state, trials)
        claims = self._select_claims(state, trials)
        findings = {name: self._report_trials(state, name, trials[name]) for name in trials}
        adjustment_sets = self._find_adjustment_sets(ensemble.best_model) if claims else {}
        for name, support in claims.items():
            finding = self._report_claim(ensemble, name, adjustment_sets.get(name))
            findings[name] = replace(finding, support=support)

        pending = sorted(set(self.data.variables) - findings.keys())
        modeled = [name for name in pending if name not in exclusions]
        indices = [self.names.index(name) for name in modeled]
        supports = compute_support(ensemble.draws, self.margins)[indices]
        counts = compute_priorities(supports, ensemble.ancestry[indices][:, indices])
        priorities = dict(zip(modeled, counts.round(6).tolist(), strict=True))
        for name in pending:
            note = exclusions.get(name, "The models that fit the data disagree.")
            findings[name] = EffectResult("pending", note=note, priority=priorities.get(name, 1.0))

        graph = ensemble.build_graph(self.names)
        links = {
            (a, b): float(ensemble.adjacency[graph.index(a), graph.index(b)])
            for a, _, b in graph.edges
        }
        assumptions = ASSUMPTIONS + (KNOWLEDGE_ASSUMPTION,) * bool(self.knowledge)
        findings = {name: findings[name] for name in self.data.variables}
        return InferenceResult(findings, graph, assumptions, links)

    def get_state(self, trials: Mapping[str, Trials]) -> dict[str, Any]:
        """Return the state after `trials` as JSON data, so that loading needs no search."""
        state = self._get_state_after(tuple(trials.items()))
        return {**vars(state), "ensemble": state.ensemble.encode()}

    def set_state(self, trials: Mapping[str, Trials], record: Mapping[str, Any]) -> None:
        """Restore what `get_state` returned for the same trials."""
        ensemble = Ensemble.decode(record["ensemble"], len(self.names))
        state = _State(ensemble, dict(record["exclusions"]), tuple(record["refuted"]))
        self._states[tuple(trials.items())] = state

    def _get_state_after(self, history: History) -> _State:
        """Return the state after the experiments in `history`, computing it on first use."""
        if history not in self._states:
            self._states[history] = self._update(history) if history else self._initialize()
        return self._states[history]

    def _initialize(self) -> _State:
        """Fit the observations, and exclude each effect that a nonlinear equation could change."""
        data, ensemble = self.data, self._fit_ensemble(None, ())
        if ensemble.best_model.count_parameters() > config.MAX_PARAMETERS:
            note = "The columns are too densely linked to search; fewer columns may help."
            return _State(ensemble, dict.fromkeys(data.variables, note))
        table = data.standard[:, [data.names.index(name) for name in self.names]]
        exclusions: dict[str, str] = {}
        for index, name in enumerate(self.names):
            if name in data.level_scores:  # a category's score has no equation to test
                continue
            ancestor_shares = ensemble.ancestry[:, index]
            non_descendants = np.flatnonzero(ancestor_shares < 0.5)
            if estimate_nonlinearity(table, index, non_descendants) > data.margin / 2:
                note = f"The mean of {name!r} is nonlinear in the other columns."
                # An ancestor of the target can affect every effect; any column, its descendants'.
                shares = np.maximum(ancestor_shares, ancestor_shares[self.target_index])
                affected = np.flatnonzero(shares > 1 - config.MIN_SUPPORT)
                exclusions |= {self.names[other]: note for other in affected}
        return _State(ensemble, exclusions)

    def _update(self, history: History) -> _State:
        """Check the last experiment of `history` against the earlier claims, and refit."""
        state, earlier_trials = self._get_state_after(history[:-1]), dict(history[:-1])
        if set(self.data.variables) <= {*state.exclusions, *earlier_trials}:
            return state  # no claim is left for better models to support
        name, trials = history[-1]
        was_claimed = name in self._select_claims(state, earlier_trials)
        is_refuted = was_claimed and self._contradicts(state.ensemble, name, trials)
        refuted = state.refuted + (name,) * is_refuted
        return _State(self._fit_ensemble(state.ensemble, history), state.exclusions, refuted)

    def _fit_ensemble(self, previous: Ensemble | None, history: History) -> Ensemble:
        """Sample models given the observations and `history`, continuing from `previous`."""
        # Imported here, so that reading a saved study does not load numba.
        from fairacic.acic.discovery.sampling import EnsembleSampler

        evidence = build_evidence(self.data, self.names, dict(history))
        rng = np.random.default_rng([self.data.seed, len(history)])
        constraints = encode_knowledge(
            self.knowledge, self.names, min(len(self.names), config.MAX_HIDDEN_NODES)
        )
        for cause, effect in infer_precedence(self.data, self.names, dict(history)):
            add_precedence(constraints, cause, effect)
        return EnsembleSampler(evidence, constraints, self.target_index, rng).fit_ensemble(previous)

    def _contradicts(self, ensemble: Ensemble, name: str, trials: Trials) -> bool:
        """Return whether the trials' slope differs from the ensemble's median effect.

        The difference must be significant and larger than the equivalence margin.
        """
        median = np.median(ensemble.draws[:, self.names.index(name)])
        unit = self.data.unit(name)
        predicted = Slope(
            median * unit, config.OMITTED_EDGE_SD * unit
        )  # as uncertain as a weak edge
        measured = trials.slope(self.data.sd[self.data.target])
        return bool(exceeds_margin(measured - predicted, self.data.get_margin(name)))

    def _find_exclusions(self, state: _State, trials: Mapping[str, Trials]) -> Mapping[str, str]:
        """Return the reason for each variable on which the ensemble cannot be relied."""
        misfits = [name for name in trials if self._contradicts(state.ensemble, name, trials[name])]
        if not misfits:
            return state.exclusions
        note = f"No linear model was found that fits the trials of {tables.format_names(misfits)}."
        return {**dict.fromkeys(self.data.variables, note), **state.exclusions}

    def _select_claims(self, state: _State, trials: Mapping[str, Trials]) -> dict[str, float]:
        """Return the posterior support of each untested effect that reaches MIN_SUPPORT."""
        supports = compute_support(state.ensemble.draws, self.margins).tolist()
        ineligible = {self.data.target, *trials, *self._find_exclusions(state, trials)}
        return {
            name: support
            for name, support in zip(self.names, supports, strict=True)
            if support >= config.MIN_SUPPORT and name not in ineligible
        }

    def _report_trials(self, state: _State, name: str, trials: Trials) -> EffectResult:
        """Return the effect that `trials` measure, flagged if it refutes an earlier claim."""
        finding = report_trials(self.data, name, trials)
        if name not in state.refuted:
            return finding
        note = "The trials contradict what the models claimed, so doubt their other claims."
        return replace(finding, note=note, contradiction=True)

    def _report_claim(
        self, ensemble: Ensemble, name: str, given: frozenset[str] | None
    ) -> EffectResult:
        """Return the row of a claimed effect; `given` is its adjustment set in the best model."""
        index, margin = self.names.index(name), self.data.get_margin(name)
        draws = ensemble.draws[:, index] * self.data.unit(name)
        low, median, high = np.quantile(draws, [0.025, 0.5, 0.975]).tolist()
        note = "The models agree, within the margin, on "
        has_path = ensemble.ancestry[self.target_index, index] > 1 - config.MIN_SUPPORT
        if -margin < low <= 0 <= high < margin and not has_path:
            return EffectResult("no effect", median, low, high, None, note + "zero.")
        if given is not None:
            slope = self.data.adjusted(name, given)
            if abs(slope.value - median) < margin / 4:
                low, high = min(low, slope.interval[0]), max(high, slope.interval[1])
                return EffectResult(
                    "identified", slope.value, low, high, given, note + "this adjustment."
                )
        return EffectResult("model", median, low, high, None, note + "this value.")

    def _find_adjustment_sets(self, model: LinearModel) -> dict[str, frozenset[str]]:
        """Return a valid adjustment set in `model` for each cause of the target that has one."""
        nodes = [str(index) for index in range(len(model.coefficients))]
        edges = [(nodes[u], nodes[v]) for v, u in np.argwhere(model.coefficients) if u != v]
        names = dict(zip(nodes, self.names, strict=False))
        verdicts = compute_true_verdicts(
            MixedGraph(edges, nodes=nodes), nodes[self.target_index], nodes[len(names) :]
        )
        return {
            names[node]: frozenset(names[other] for other in given)
            for node, verdict in verdicts.items()
            for given in verdict.sets or ()
        }
