"""Variable selection, from a sample and the options to a `Selection`."""

from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from fairacic.fair.losses import Loss
from fairacic.fair.options import FitOptions
from fairacic.fair.regression.splines import SplineBasis, Term
from fairacic.fair.sample import Sample
from fairacic.fair.selection import diagnostics
from fairacic.fair.selection.causes import CauseEstimate, CauseModel
from fairacic.fair.selection.configuration import ESTABLISHED_PROBABILITY, MANY_ENVIRONMENTS
from fairacic.fair.selection.confounding import UNTESTED_PROBABILITY
from fairacic.fair.selection.gamma_path import minimize_objective, trace_gamma_path
from fairacic.fair.selection.graph_model import TARGET
from fairacic.fair.selection.intervals import estimate_slopes
from fairacic.fair.selection.invariance import InvarianceTester, InvarianceTestResult
from fairacic.fair.selection.invariant_set import (
    choose_from_path,
    find_invariant_set,
    list_discriminator_terms,
)
from fairacic.fair.selection.result import APPROXIMATE, NOT_INVARIANT, TOO_ALIKE, Selection
from fairacic.fair.selection.roles import assign_roles, decide_status
from fairacic.fair.selection.subset_search import check_exhaustive_size

MAX_SELECTION_ROWS = 100_000  # for the default rule; a linear fit's slopes use every row
MAX_TERM_ROWS = 40_000  # of a design matrix with nonlinear terms
NOTABLE_GAIN = 0.2  # the share of the causes' residual variance that is worth a remark


@dataclass(frozen=True)
class _Problem:
    """What every step of one selection shares."""

    model: CauseModel
    options: FitOptions
    discriminator_terms: list[Term]  # beyond the predictor's class

    def build_tester(self, terms: list[Term], env_intercepts: bool) -> InvarianceTester:
        """Return a tester for the sample's columns and the nonlinear ``terms``."""
        sample, extra = self.model.sample, [t for t in self.discriminator_terms if t not in terms]
        design = self.model.basis.build_design(
            sample.thinned(MAX_TERM_ROWS) if terms or extra else sample, terms, extra
        )
        # The paper weighs the environments equally, and not by their rows.
        equal_weights = np.full(len(sample.sizes), 1 / len(sample.sizes))
        weights = None if self.options.gamma is None else equal_weights
        return InvarianceTester(design, self.model.loss, weights, env_intercepts)


def select_variables(
    sample: Sample, options: FitOptions, loss: Loss, gated_support: np.ndarray | None = None
) -> Selection:
    """Select variables, or assess the ``gated_support`` that Algorithm 1 chose."""
    # Compute the posterior, which every estimand needs for its probabilities and its terms.
    all_rows = sample
    sample = sample.thinned(MAX_SELECTION_ROWS) if options.gamma is None else sample
    problem = _define_problem(sample, options, loss)
    with tqdm(
        desc="FAIR", unit=" graphs", disable=not options.progress, delay=1, leave=False
    ) as bar:
        estimate = replace(problem.model, report_progress=bar.update).estimate_causes()
    tester = _choose_intercepts(problem, estimate)
    estimate = _restore_unoriented_predictors(estimate, tester)
    candidates = estimate.support | np.isin(
        range(sample.n_variables), estimate.posterior.model.candidates
    )
    repeats_units = diagnostics.has_repeated_units(sample, loss, candidates)
    has_shifts = not repeats_units and diagnostics.has_informative_shifts(estimate.posterior)
    is_exposed = has_shifts or bool(problem.discriminator_terms)
    selects_causes = (
        options.gamma is None and options.select == "causes" and not problem.discriminator_terms
    )

    # Choose the set.
    support, terms, identity, better_predictor = estimate.support, estimate.terms, None, None
    rng, exhaustive = np.random.default_rng(options.seed), options.solver == "exhaustive"
    if gated_support is not None:
        support = gated_support
    elif options.gamma is not None:
        support = minimize_objective(tester, options.gamma, support, exhaustive, rng).support
    else:
        path = trace_gamma_path(tester, candidates, support, exhaustive, rng)
        invariant_set = find_invariant_set(estimate.posterior, support, tester)
        if (identity := diagnostics.find_identity(sample, candidates)) is not None:
            support, terms = identity, []
            tester = problem.build_tester(terms, options.intercept == "per_env")
        elif problem.discriminator_terms:
            support = choose_from_path([test for _, test in path], sample.counts.sum()).support
        elif selects_causes and is_exposed:
            better_predictor = _find_better_predictor(tester, support, invariant_set)
        else:
            support = invariant_set
    is_linear = problem.model.function_class == "linear" or identity is not None
    if not is_linear and (support != estimate.support).any():
        terms = problem.model.grow_terms(terms, support, support, tester.env_intercepts)
        tester = problem.build_tester(terms, tester.env_intercepts)

    # Assess it.
    test, is_identity = tester.test(support), identity is not None
    is_oriented = _find_oriented_variables(estimate)
    is_ambiguous = is_identity or (selects_causes and not is_oriented.all())
    status = decide_status(test, is_exposed or is_identity, is_ambiguous)
    if status == APPROXIMATE and (
        not support.any() or replace(tester, env_intercepts=True, results={}).test(support).passes
    ):
        status = NOT_INVARIANT  # the intercepts alone differ, which misfit does not explain
    is_tested = not (
        status == TOO_ALIKE or is_identity or (selects_causes and status == NOT_INVARIANT)
    )
    collinear_pairs = diagnostics.find_collinear_pairs(sample, support)
    # A failed test shows that the equation lacks a term, which a downstream column can imitate.
    can_establish = is_tested & (test.passes | ~_find_downstream_variables(estimate))
    probabilities = _compute_probabilities(estimate, can_establish, collinear_pairs, candidates)
    error_probabilities = np.abs(support - estimate.parent_probabilities) * (
        selects_causes and is_tested
    )
    outlier_environments = None
    if status == NOT_INVARIANT and options.gamma is None:
        outlier_environments = diagnostics.find_outlier_environments(tester, support)
    slope_tester = tester
    if sample is not all_rows and not terms:
        design = problem.model.basis.build_design(all_rows, [])
        slope_tester = replace(tester, design=design, results={})
    return Selection(
        test=test,
        basis=problem.model.basis,
        terms=[term for term in terms if all(support[sample.owner[column]] for column, _ in term)],
        env_weights=tester.weights,
        selects_causes=selects_causes,
        status=status,
        columns=assign_roles(tester, support, status, probabilities, is_oriented),
        is_oriented=is_oriented,
        slopes=estimate_slopes(
            slope_tester, problem.model.basis, terms, support, error_probabilities
        ),
        path=path if options.gamma is None else [(options.gamma, test)],
        repeats_units=repeats_units,
        is_identity=is_identity,
        collinear_pairs=collinear_pairs,
        outlier_environments=outlier_environments,
        better_predictor=better_predictor,
    )


def _define_problem(sample: Sample, options: FitOptions, loss: Loss) -> _Problem:
    """Return the cause model and the discriminator's extra terms that ``options`` specify."""
    if options.solver == "exhaustive":
        check_exhaustive_size(sample.n_variables)
    predictor, discriminator = options.get_basis_classes(len(sample.owner))
    model = CauseModel(sample, loss, predictor, options.intercept, SplineBasis(), options.seed)
    if discriminator in ("auto", "linear", predictor):
        return _Problem(model, options, [])
    return _Problem(model, options, list_discriminator_terms(model.basis, sample, discriminator))


def _choose_intercepts(problem: _Problem, estimate: CauseEstimate) -> InvarianceTester:
    """Return a tester, with per-environment intercepts if the posterior or test needs them.

    The posterior misses differences between the intercepts that are small but many.
    """
    if problem.options.intercept == "auto" and not estimate.support.any():
        return problem.build_tester([], False)  # with no slope, free intercepts would pass any test
    tester = problem.build_tester(estimate.terms, estimate.env_intercepts)
    test = tester.test(estimate.support)
    if problem.options.intercept != "auto" or estimate.env_intercepts or test.passes:
        return tester
    relaxed = replace(tester, env_intercepts=True, results={})
    return tester if test.nearly_passes and not relaxed.test(estimate.support).passes else relaxed


def _restore_unoriented_predictors(
    estimate: CauseEstimate, tester: InvarianceTester
) -> CauseEstimate:
    """Reselect, at probability 0.5, neighbours of the target whose direction is unreliable.

    This applies only with many environments that have their own intercepts.

    Real sites all differ a little. Summed over many, that misfit outweighs the evidence on an
    edge's direction, so a neighbour of the target is ruled out only if it spoils the close fit.
    """
    if not tester.env_intercepts or len(tester.design.sample.sizes) < MANY_ENVIRONMENTS:
        return estimate
    posterior, support = estimate.posterior, estimate.support
    is_restored = np.zeros_like(support)
    is_neighbor = posterior.edges[TARGET] | posterior.edges[:, TARGET]
    for variable in np.flatnonzero(posterior.model.to_variables(is_neighbor) & ~support).tolist():
        wider = tester.test_toggled(support, variable)
        is_inexact = min(wider.pvalue, tester.test(support).pvalue) < 1 - ESTABLISHED_PROBABILITY
        is_restored[variable] = is_inexact and wider.nearly_passes
    return replace(
        estimate,
        support=support | is_restored,
        parent_probabilities=np.where(is_restored, 0.5, estimate.parent_probabilities),
        causal_shares=np.where(is_restored, 1.0, estimate.causal_shares),
        selection_probabilities=np.where(is_restored, 0.5, estimate.selection_probabilities),
    )


def _find_better_predictor(
    tester: InvarianceTester, causes: np.ndarray, invariant_set: np.ndarray
) -> InvarianceTestResult | None:
    """Return the test of ``invariant_set`` if it predicts notably better than ``causes``."""
    baseline, invariant = tester.test(causes), tester.test(invariant_set)
    is_better = baseline.fit.risk - invariant.fit.risk > NOTABLE_GAIN * baseline.dispersion
    return invariant if is_better and invariant.nearly_passes else None


def _find_oriented_variables(estimate: CauseEstimate) -> np.ndarray:
    """Return the mask of variables whose inclusion or exclusion reaches ESTABLISHED_PROBABILITY."""
    shares = np.where(estimate.support, 1, estimate.causal_shares)
    probabilities = estimate.selection_probabilities * shares
    return np.where(estimate.support, probabilities, 1 - probabilities) >= ESTABLISHED_PROBABILITY


def _find_downstream_variables(estimate: CauseEstimate) -> np.ndarray:
    """Return the mask of the variables that descend from a selected one in the best graph."""
    posterior = estimate.posterior
    is_selected = np.r_[False, estimate.support[posterior.model.candidates]]
    children = posterior.edges @ is_selected
    return posterior.model.to_variables(posterior.add_descendants(children))


def _compute_probabilities(
    estimate: CauseEstimate,
    can_establish: np.ndarray,
    collinear_pairs: list[tuple[int, int]],
    candidates: np.ndarray,
) -> np.ndarray:
    """Return each variable's probability of being a direct cause.

    Outside the mask ``can_establish``, it is at most UNTESTED_PROBABILITY.
    """
    shares = np.minimum(estimate.causal_shares, np.where(can_establish, 1, UNTESTED_PROBABILITY))
    probabilities = np.clip(estimate.parent_probabilities * shares, 0, 1)
    for selected, other in collinear_pairs:
        if not candidates[other]:  # screening skips a copy, so the posterior has not weighed it
            probabilities[[selected, other]] = probabilities[selected] / 2
    return probabilities
