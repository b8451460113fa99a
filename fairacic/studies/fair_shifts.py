"""FAIR's default under ordinary shifts, beside ICP and the paper's estimator.

A fit is *wrong* if it misses a parent of the target or keeps a descendant, and *confident* if its
status is "invariant", "invariant slopes" or "approximate". The designs fix their own sample sizes,
so the study has the single size 0.
"""

import numpy as np

from fairacic.baselines import linear
from fairacic.fair.estimators import FAIRClassifier, FAIRRegressor
from fairacic.fair.losses import Squared
from fairacic.fair.regression.glm import fit_glm
from fairacic.fair.regression.inference import infer_slopes
from fairacic.fair.regression.splines import SplineBasis
from fairacic.fair.schedules import PAPER_GAMMA
from fairacic.fair.selection.configuration import ESTABLISHED_PROBABILITY
from fairacic.studies.fair_fits import SEED, build_sample
from fairacic.studies.runner import Case, Method, Row, Study
from fairacic.studies.shift_designs import DESIGNS, ShiftTable

CONFIDENT_STATUSES = ("invariant", "invariant slopes", "approximate")
CLASS_TARGETS = ("binary", "three classes")
ICP_LEVEL = 0.05
PEER_REPLICATIONS = 25  # the other methods are run on the first tables only


def simulate_case(case: Case) -> ShiftTable:
    """Return the table of one design and replication."""
    return DESIGNS[case.design].simulate(
        (SEED, 2028, list(DESIGNS).index(case.design), case.replication)
    )


def score_support(support: np.ndarray, table: ShiftTable) -> Row:
    """Return whether the mask ``support`` is wrong, and its counts of parents and non-parents."""
    return {
        "wrong": int((table.parents & ~support).any() or (table.descendants & support).any()),
        "parents": int(table.parents.sum()),
        "kept parents": int((table.parents & support).sum()),
        "kept others": int((~table.parents & support).sum()),
    }


def _fit_default(case: Case) -> Row:
    """Score the default. The probabilities of parents and of other columns are stored as text."""
    table, design = simulate_case(case), DESIGNS[case.design]
    estimator = FAIRClassifier if design.target in CLASS_TARGETS else FAIRRegressor
    model = estimator(refit=False).fit(table.to_frame(), table.y, env=table.env)
    probabilities = model.cause_probability_
    is_established = probabilities >= ESTABLISHED_PROBABILITY
    row = score_support(model.support_, table) | {
        "confident": int(model.status_ in CONFIDENT_STATUSES),
        "established parents": int((is_established & table.parents).sum()),
        "established others": int((is_established & ~table.parents).sum()),
        "parent probabilities": _format_probabilities(probabilities[table.parents]),
        "other probabilities": _format_probabilities(probabilities[~table.parents]),
    }
    if design.level_counts:  # a category has no single slope
        return row
    if design.target in ("linear", "binary"):
        selected, truth = model.summary()[model.support_], table.coef[model.support_]
        row["covered"] = int(((selected["low"] <= truth) & (truth <= selected["high"])).sum())
    if design.target == "linear" and (found := model.support_[table.parents]).any():
        widths = (model.summary()["high"] - model.summary()["low"]).to_numpy()[table.parents]
        oracle_widths = _compute_oracle_widths(table, design.baseline_shift > 0)
        row["width ratio"] = np.median(widths[found] / oracle_widths[found])
    return row


def _format_probabilities(probabilities: np.ndarray) -> str:
    """Return whole percentages, rounded down and separated by semicolons, leaving out zeros."""
    return ";".join(str(percent) for percent in (100 * probabilities).astype(int) if percent) + ";"


def _compute_oracle_widths(table: ShiftTable, env_intercepts: bool) -> np.ndarray:
    """Return the widths of the robust 95% intervals of least squares on the true parents."""
    design = SplineBasis().build_design(build_sample(table.X, table.y, table.env), [])
    fit = fit_glm(design, np.flatnonzero(table.parents), Squared(), env_intercepts=env_intercepts)
    return 2 * 1.96 * np.sqrt(infer_slopes(design, fit, Squared()).covariance.diagonal())


def _fit_paper_estimator(case: Case) -> Row:
    """Score the estimator at the paper's gamma, on the first PEER_REPLICATIONS replications."""
    if case.replication >= PEER_REPLICATIONS:
        return {}
    table, target = simulate_case(case), DESIGNS[case.design].target
    estimator = FAIRClassifier if target in CLASS_TARGETS else FAIRRegressor
    predictor = "auto" if target in ("additive", "product") else "linear"
    model = estimator(predictor=predictor, gamma=PAPER_GAMMA, refit=False).fit(
        table.to_frame(), table.y, env=table.env
    )
    return score_support(model.support_, table) | {
        "confident": int(model.status_ in CONFIDENT_STATUSES)
    }


def _fit_icp(case: Case) -> Row:
    """Score linear ICP, which tries every set and so runs only on narrow, numeric designs."""
    design = DESIGNS[case.design]
    if (
        design.column_count > linear.MAX_ICP_COLUMNS
        or design.level_counts
        or case.replication >= PEER_REPLICATIONS
    ):
        return {}
    table = simulate_case(case)
    sets, pvalues = linear.compute_icp_pvalues(table.X, table.y, table.env)
    accepted = sets[pvalues > ICP_LEVEL]
    return score_support(accepted.sum(axis=0) >= max(len(accepted), 1), table)


STUDY = Study(
    "fair-shifts",
    (
        Method("Default", _fit_default),
        Method("FAIR, γ = 36", _fit_paper_estimator),
        Method("ICP", _fit_icp),
    ),
    sizes=(0,),
    replications=100,
    designs=tuple(DESIGNS),
    measures=("wrong",),
    statistic="mean",
)
