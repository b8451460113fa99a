"""The probability that each variable is a direct cause of the target."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fairacic.fair.losses import Huber, Loss, Squared
from fairacic.fair.regression.forward_selection import ForwardSelector
from fairacic.fair.regression.glm import fit_glm
from fairacic.fair.regression.inference import infer_slopes
from fairacic.fair.regression.splines import SplineBasis, Term
from fairacic.fair.sample import Sample
from fairacic.fair.selection.configuration import GAP_TOLERANCE, TEST_LEVEL
from fairacic.fair.selection.confounding import UNTESTED_PROBABILITY, compute_causal_shares
from fairacic.fair.selection.diagnostics import find_collinear_pairs
from fairacic.fair.selection.family_scores import ALL_PARAMETERS, INTERCEPT
from fairacic.fair.selection.graph_model import TARGET, Combination, build_graph_model
from fairacic.fair.selection.invariance import InvarianceTester, run_invariance_test
from fairacic.fair.selection.posterior import GraphPosterior, compute_graph_posterior
from fairacic.fair.selection.proxies import compute_necessity
from fairacic.fair.selection.row_weighting import compute_likelihood_power, downweight_outliers
from fairacic.fair.selection.screening import screen_variables

MAX_MASKED_CANDIDATES = 12
MAX_NODES = 62  # a set of nodes is a 64-bit integer
MAX_NONLINEAR_ROWS = 12_000
# Scoring an equation costs one fit in each environment, so a graph with many columns or with
# nonlinear terms is scored on fewer of them.
MAX_SCORED_ENVIRONMENTS, MIN_SCORED_ENVIRONMENTS = 1000, 100
MAX_SCATTER_CELLS = 250_000  # environments times the squared number of the graph's columns
MAX_ROUNDS = 3
GROWTH_PASSES = 5


@dataclass(frozen=True)
class CauseEstimate:
    """What the posterior says of each variable of a sample."""

    posterior: GraphPosterior
    support: np.ndarray  # the variables that are more likely than not to be causes
    parent_probabilities: np.ndarray  # of being in the target's equation
    causal_shares: np.ndarray  # of then being a cause and not confounded
    selection_probabilities: np.ndarray  # of being in the best equation of a random causal order
    terms: list[Term]  # the nonlinear terms of the target's equation
    env_intercepts: bool


@dataclass(frozen=True)
class CauseModel:
    """The settings of the posterior for one sample."""

    sample: Sample
    loss: Loss
    function_class: str  # "linear", "additive", or else with products
    intercept: str
    basis: SplineBasis
    seed: int
    report_progress: Callable[[], object] = object  # called before each posterior is computed

    def estimate_causes(self) -> CauseEstimate:
        """Score linear graphs, and use nonlinear ones if the target's equation needs them."""
        sample, rng = self.sample, np.random.default_rng(self.seed)
        candidates, is_truncated = screen_variables(self._weigh_rows(sample, np.empty(0, int)))
        affordable = MAX_SCATTER_CELLS // max(np.isin(sample.owner, candidates).sum(), 1) ** 2
        sample = _keep_largest_environments(
            sample, np.clip(affordable, MIN_SCORED_ENVIRONMENTS, MAX_SCORED_ENVIRONMENTS)
        )
        linear = self._fit_graphs(sample, candidates, rng)
        for _ in range(0 if is_truncated else MAX_ROUNDS):
            masked = self._find_masked_parents(linear)[: MAX_NODES - 1 - len(candidates)]
            if not len(masked):
                break
            candidates = np.r_[candidates, masked]
            linear = self._fit_graphs(sample, candidates, rng, linear)
        posterior = (
            linear if self.function_class == "linear" else self._fit_nonlinear_graphs(linear, rng)
        )
        estimate = self._summarize(posterior, linear)
        return self._add_overflow(estimate) if is_truncated else estimate

    def grow_terms(
        self, terms: list[Term], support: np.ndarray, allowed: np.ndarray, env_intercepts: bool
    ) -> list[Term]:
        """Keep the ``terms`` on ``support``, and add terms on ``allowed`` by forward selection."""
        sample = self.sample.thinned(MAX_NONLINEAR_ROWS)
        terms = [term for term in terms if all(support[sample.owner[column]] for column, _ in term)]
        weights, products = sample.counts / sample.counts.sum(), self.function_class != "additive"
        selector = ForwardSelector(self.basis, sample, self.loss, weights, products, env_intercepts)
        return selector.select_terms(terms, support, allowed, GROWTH_PASSES)

    def _summarize(self, posterior: GraphPosterior, linear: GraphPosterior) -> CauseEstimate:
        """Return the cause estimate from ``posterior``, discounting confounded or proxy parents."""
        model, equation = posterior.model, posterior.best_equation
        parents, terms = model.to_variables(equation.parents), model.list_terms(equation.terms)
        env_intercepts = self._has_env_intercepts(posterior, include_own_slopes=True)
        design = self.basis.build_design(model.sample, terms)
        fit = fit_glm(design, design.find_terms(parents), self.loss, env_intercepts=env_intercepts)
        shares, necessity = (
            compute_causal_shares(posterior, self.loss, fit.eta),
            np.ones(len(parents)),
        )
        if terms:
            terms = self.grow_terms(terms, parents, parents, env_intercepts)
            # The linear order rests on the environments alone, and not on the shape of the noise.
            order = _extend_order(linear.order, len(posterior.order))
            ordered = model.candidates[order[equation.parents[order]] - 1]
            necessity = compute_necessity(
                model.sample, ordered, self.basis, terms, self.loss, env_intercepts
            )
        probabilities = model.to_variables(posterior.average("parent_probabilities")) * necessity
        support = probabilities * shares > 0.5
        for parent, substitute in find_collinear_pairs(self.sample, parents):
            # Near copies share one probability, so neither may reach a half.
            pair = [parent, substitute]
            support[parent] |= not support[substitute] and probabilities[pair] @ shares[pair] > 0.5
        if terms and (support != parents).any():
            terms = self.grow_terms(terms, support, support, env_intercepts)
        is_needed = support | (model.to_variables(equation.parent_probabilities) * necessity > 0.5)
        return CauseEstimate(
            posterior=posterior,
            support=support,
            parent_probabilities=probabilities,
            causal_shares=shares,
            selection_probabilities=model.to_variables(posterior.average("parents"))
            * (is_needed | ~parents),
            terms=terms,
            env_intercepts=env_intercepts,
        )

    def _add_overflow(self, estimate: CauseEstimate) -> CauseEstimate:
        """Select, as undecided, significant predictors that the graph's size limit excluded."""
        is_candidate = np.isin(
            np.arange(self.sample.n_variables), estimate.posterior.model.candidates
        )
        pvalues = self._test_variables(self.sample, is_candidate)[1]
        overflow = ~is_candidate & (pvalues < TEST_LEVEL / len(pvalues))
        return replace(
            estimate,
            support=estimate.support | overflow,
            parent_probabilities=np.where(
                overflow, UNTESTED_PROBABILITY, estimate.parent_probabilities
            ),
            selection_probabilities=np.where(
                overflow, UNTESTED_PROBABILITY, estimate.selection_probabilities
            ),
        )

    def _find_masked_parents(self, posterior: GraphPosterior) -> np.ndarray:
        """Return variables outside the graph that improve the fit and keep its slopes invariant.

        Screening misses a parent whose slope the target's children happen to cancel.
        """
        sample, model = self.sample, posterior.model
        if len(model.candidates) == sample.n_variables:
            return np.empty(0, int)
        parents = model.to_variables(posterior.best_equation.parents)
        pvalues = self._test_variables(sample, parents)[1]
        pvalues[model.candidates] = 1
        ranked = np.argsort(pvalues, kind="stable")[:MAX_MASKED_CANDIDATES]
        ranked = ranked[pvalues[ranked] < TEST_LEVEL / len(parents)]
        tester = InvarianceTester(
            self.basis.build_design(sample, []), self.loss, env_intercepts=True
        )
        return ranked[[tester.test_toggled(parents, variable).passes for variable in ranked]]

    def _fit_nonlinear_graphs(
        self, linear: GraphPosterior, rng: np.random.Generator
    ) -> GraphPosterior:
        """Return the posterior over graphs with nonlinear terms, starting from ``linear``.

        Forward selection of terms for the target's parents alternates with scoring the graphs.

        Return ``linear`` if the target ends with no nonlinear term, or loses its shared slopes.
        """
        sample = _keep_largest_environments(self.sample, MIN_SCORED_ENVIRONMENTS)
        sample, posterior = sample.thinned(MAX_NONLINEAR_ROWS), linear
        searched: dict[Term, None] = {}
        combinations: list[Combination] = []
        target_terms: list[Term] = []
        is_explored = False
        for _ in range(MAX_ROUNDS):
            model, is_target = posterior.model, np.arange(len(posterior.order)) == TARGET
            parents = model.to_variables(posterior.best_equation.parents)
            # An effect of the target would absorb the residual, and hide the causes' terms.
            is_effect = model.to_variables(posterior.add_descendants(is_target))
            gains, pvalues = self._test_variables(sample, parents)
            allowed = parents | (~is_effect & (pvalues > TEST_LEVEL))
            env_intercepts = self._has_env_intercepts(posterior, include_own_slopes=False)
            grown = self.grow_terms(target_terms, parents, allowed, env_intercepts)
            if grown and (is_weak := ~allowed & (gains < GAP_TOLERANCE)).any():
                # A cause that acts mainly through a product has a weak linear term, and may have
                # been taken for an effect. Its terms are sought last, and the graphs decide.
                support = parents | _find_variables(sample, grown)
                grown = self.grow_terms(grown, support, support | is_weak, env_intercepts)
            support = parents | _find_variables(sample, grown)
            candidates = np.array(
                list(dict.fromkeys([*model.candidates, *np.flatnonzero(support)]))
            )
            if len(candidates) >= MAX_NODES or (
                is_explored and {*grown} <= {*searched, *target_terms}
            ):
                break
            searched |= dict.fromkeys(grown)
            if len(grown) > 1:
                design = self.basis.build_design(sample, grown)
                fit = fit_glm(
                    design, design.find_terms(support), self.loss, env_intercepts=env_intercepts
                )
                combinations += [
                    dict(zip(grown, slopes, strict=True)) for slopes in fit.coef[-len(grown) :].T
                ]
            single_terms = [{term: 1.0} for term in searched]
            # With no sign of a nonlinear target, it is enough to look near the linear order.
            is_explored = bool(grown) or env_intercepts or _has_own_slopes(posterior)
            posterior = self._fit_graphs(
                sample, candidates, rng, posterior, single_terms + combinations, not is_explored
            )
            if not (target_terms := posterior.model.list_terms(posterior.best_equation.terms)):
                return linear
        return linear if _has_own_slopes(posterior) and not _has_own_slopes(linear) else posterior

    def _fit_graphs(
        self,
        sample: Sample,
        candidates: np.ndarray,
        rng: np.random.Generator,
        previous: GraphPosterior | None = None,
        searched_terms: list[Combination] | None = None,
        is_local: bool = False,
    ) -> GraphPosterior:
        """Return the posterior over linear graphs or, given ``searched_terms``, nonlinear ones.

        One chain starts from the order of ``previous``, whose candidates come first.
        """
        self.report_progress()
        power = compute_likelihood_power(sample, np.isin(np.arange(sample.n_variables), candidates))
        basis, weighted = (
            None if searched_terms is None else self.basis,
            self._weigh_rows(sample, candidates),
        )
        model = build_graph_model(
            weighted, candidates, self.intercept, power, basis, searched_terms or ()
        )
        model = replace(model, sample=sample)

        def compute_misfit(support: np.ndarray, terms: np.ndarray, env_intercepts: bool) -> float:
            design = self.basis.build_design(sample, model.list_terms(terms))
            test = run_invariance_test(design, support, self.loss, env_intercepts=env_intercepts)
            return test.statistic - test.freedom

        order = None if previous is None else _extend_order(previous.order, len(candidates) + 1)
        return compute_graph_posterior(
            model, rng, None if isinstance(self.loss, Squared) else compute_misfit, order, is_local
        )

    def _weigh_rows(self, sample: Sample, variables: np.ndarray) -> Sample:
        """Return ``sample`` with outliers downweighted under the Huber loss, else unchanged."""
        if not isinstance(self.loss, Huber):
            return sample
        return downweight_outliers(sample, np.isin(np.arange(sample.n_variables), variables))

    def _test_variables(self, sample: Sample, support: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each variable's gain in fit and its p-value, given a linear fit on ``support``."""
        design = self.basis.build_design(sample, [])
        fit = fit_glm(design, design.find_terms(support), self.loss, env_intercepts=True)
        return infer_slopes(design, fit, self.loss).test_variables(support)

    def _has_env_intercepts(self, posterior: GraphPosterior, include_own_slopes: bool) -> bool:
        """Return whether the target's intercept differs by environment.

        Slopes that differ too count only with ``include_own_slopes``, as they may be nonlinearity.
        """
        if self.intercept != "auto":
            return self.intercept == "per_env"
        mechanisms = slice(INTERCEPT, None if include_own_slopes else ALL_PARAMETERS)
        return bool(posterior.average("mechanism_probabilities")[mechanisms].sum() > 0.5)


def _keep_largest_environments(sample: Sample, count: int) -> Sample:
    """Return ``sample`` with at most ``count`` environments."""
    smallest = np.argsort(-sample.sizes, kind="stable")[count:]
    return sample.without(smallest) if len(smallest) else sample


def _find_variables(sample: Sample, terms: list[Term]) -> np.ndarray:
    """Return the mask of the variables that ``terms`` depend on."""
    return np.isin(
        range(sample.n_variables), [sample.owner[column] for term in terms for column, _ in term]
    )


def _has_own_slopes(posterior: GraphPosterior) -> bool:
    """Return whether the target's slopes probably differ between environments."""
    return bool(posterior.average("mechanism_probabilities")[ALL_PARAMETERS] > 0.5)


def _extend_order(order: np.ndarray, node_count: int) -> np.ndarray:
    """Extend the causal ``order`` to ``node_count`` nodes, placing the new nodes first."""
    return np.r_[np.arange(len(order), node_count), order]
