"""The posterior distribution of the target's parents, summed over causal graphs."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, log_softmax

from fairacic.fair.selection.configuration import CAUSAL_PRIOR_ODDS
from fairacic.fair.selection.family_scores import (
    ALL_PARAMETERS,
    INTERCEPT_AND_VARIANCE,
    MECHANISM_COUNT,
    SHARED,
    VARIANCE,
    score_family,
)
from fairacic.fair.selection.family_search import (
    NEGLIGIBLE_LOG_ODDS,
    FamilyCache,
    create_family_cache,
    select_family,
)
from fairacic.fair.selection.graph_model import TARGET, GraphModel
from fairacic.fair.selection.order_sampling import Steps, sample_orders, weigh_steps

MAX_TARGET_EQUATIONS = 200  # one for each set of predecessors
MAX_RESCORED_SETS = 16

# Returns Hansen's J less its degrees of freedom, given a mask of the variables, the graph's terms
# and whether each environment has its own intercept.
MisfitFunction = Callable[[np.ndarray, np.ndarray, bool], float]


@dataclass(frozen=True)
class Equation:
    """A node's best family, given one set of predecessors."""

    predecessors: int  # a bitmask of the nodes
    log_probability: float  # of that set
    terms: np.ndarray  # responses by terms: the mask of each of the node's columns' regressors
    parents: np.ndarray  # a mask of the nodes
    parent_probabilities: np.ndarray  # allowing for the families one term away
    log_likelihoods: np.ndarray  # of each mechanism
    mechanism_scores: np.ndarray  # the same, less penalties and prior costs
    search_score: float  # summed over mechanisms, with each of the node's columns choosing its own

    @property
    def mechanism_probabilities(self) -> np.ndarray:
        """The posterior probability of each way in which the equation may vary by environment."""
        return np.exp(self.mechanism_scores - np.logaddexp.reduce(self.mechanism_scores))


@dataclass(frozen=True)
class GraphPosterior:
    """A posterior over the causal orders of a graph's nodes."""

    model: GraphModel
    cache: FamilyCache
    steps: Steps  # with log posterior probabilities for scores
    sampled_order: np.ndarray  # the best one that the sampler found
    compute_misfit: MisfitFunction | None  # for a target whose loss is not the squared error

    def list_equations(
        self, node: int, max_count: int, min_log_odds: float = NEGLIGIBLE_LOG_ODDS
    ) -> list[Equation]:
        """Return regressions of ``node`` on its ``max_count`` likeliest sets of predecessors.

        Sets that contain the target are excluded.
        """
        predecessors, nodes, scores = self.steps
        steps = np.flatnonzero((nodes == node) & (predecessors & 1 << TARGET == 0))
        steps = steps[np.argsort(-scores[steps].round(6), kind="stable")[:max_count]]
        return [
            self._select_equation(node, int(predecessors[step]), scores[step])
            for step in steps[scores[steps] > scores[steps[0]] + min_log_odds]
        ]

    @cached_property
    def target_equations(self) -> list[Equation]:
        """The target's probable equations, best first, with probabilities that sum to 1."""
        if self.compute_misfit is None:
            equations = self.list_equations(TARGET, MAX_TARGET_EQUATIONS)
        else:
            equations = self._rescore(
                self.list_equations(TARGET, MAX_TARGET_EQUATIONS, -np.inf), self.compute_misfit
            )
        # The columns are candidate causes, so the prior favours orders that give the target one.
        log_priors = np.log([CAUSAL_PRIOR_ODDS if eq.parents.any() else 1 for eq in equations])
        log_weights = log_priors + [equation.log_probability for equation in equations]
        equations = [
            replace(equation, log_probability=log_probability)
            for equation, log_probability in zip(equations, log_softmax(log_weights), strict=True)
        ]
        return sorted(equations, key=lambda equation: -equation.log_probability)

    def average(self, attribute: str) -> np.ndarray:
        """Return the posterior mean of an attribute of the target's `Equation`."""
        equations = self.target_equations
        probabilities = np.exp([equation.log_probability for equation in equations])
        return probabilities @ np.array([getattr(eq, attribute) for eq in equations], float)

    @cached_property
    def best_equation(self) -> Equation:
        """The best of the target's equations that have its most probable set of parents."""
        totals: dict[bytes, float] = defaultdict(float)
        for equation in self.target_equations:
            totals[equation.parents.tobytes()] += np.exp(equation.log_probability)
        return max(self.target_equations, key=lambda equation: totals[equation.parents.tobytes()])

    @cached_property
    def order(self) -> np.ndarray:
        """The best causal order, arranged around the target as `best_equation` requires."""
        is_later = self.best_equation.predecessors >> self.sampled_order & 1 == 0
        return self.sampled_order[
            np.argsort(2 * is_later - (self.sampled_order == TARGET), kind="stable")
        ]

    @cached_property
    def best_graph(self) -> list[Equation]:
        """Each node's equation in the best order."""
        prefixes = (np.cumsum(1 << self.order) - (1 << self.order))[np.argsort(self.order)]
        return [self._select_equation(node, int(nodes), 0.0) for node, nodes in enumerate(prefixes)]

    @cached_property
    def edges(self) -> np.ndarray:
        """The best graph: whether each node (a row) has each node (a column) as a parent."""
        return np.array([equation.parents for equation in self.best_graph])

    @cached_property
    def is_shifted(self) -> np.ndarray:
        """Whether each node's equation in the best graph differs between environments."""
        return np.array([eq.mechanism_probabilities[SHARED] < 0.5 for eq in self.best_graph])

    def add_descendants(self, nodes: np.ndarray) -> np.ndarray:
        """Return the mask ``nodes`` with all their descendants in the best graph."""
        reached = nodes.copy()
        for node in self.order:
            reached[node] |= reached[self.edges[node]].any()
        return reached

    def add_ancestors(self, nodes: np.ndarray, allowed: np.ndarray | bool = True) -> np.ndarray:
        """Return the mask ``nodes`` with their ancestors in the best graph, through ``allowed``."""
        reached = nodes.copy()
        for node in self.order[::-1]:
            reached |= reached[node] & self.edges[node] & allowed
        return reached

    def _select_equation(self, node: int, predecessors: int, log_probability: float) -> Equation:
        """Return the best regression of ``node`` on a subset of the bitmask ``predecessors``."""
        graph = self.model.graph
        responses = range(graph.column_bounds[node], graph.column_bounds[node + 1])
        terms = np.empty((len(responses), len(graph.term_nodes)), bool)
        log_odds, scores = np.empty(terms.shape), np.empty((len(terms), 2, MECHANISM_COUNT))
        precisions = np.empty(len(graph.statistics.row_counts))
        for row, response in enumerate(responses):
            select_family(
                graph, self.cache, response, predecessors | 1 << node, terms[row], log_odds[row]
            )
            indices = np.append(np.flatnonzero(terms[row]), response)
            score_family(graph.statistics, indices, scores[row], precisions)
        exclusion = expit(np.where(terms, log_odds, -log_odds)).prod(axis=0)
        node_indices = np.arange(len(self.sampled_order))[:, None]
        uses = (graph.term_nodes & predecessors) >> node_indices & 1 == 1
        parents = uses @ terms.any(axis=0)
        probabilities = 1 - np.where(uses, exclusion, 1).prod(axis=1)
        log_likelihoods, mechanism_scores = scores.sum(axis=0)
        return Equation(
            predecessors,
            log_probability,
            terms,
            parents,
            probabilities,
            log_likelihoods,
            mechanism_scores,
            search_score=np.logaddexp.reduce(scores[:, 1], axis=1).sum(),
        )

    def _rescore(self, equations: list[Equation], compute_misfit: MisfitFunction) -> list[Equation]:
        """Judge the invariance of the target's equations by its own loss, and not the Gaussian one.

        A shared mechanism's log-likelihood becomes that of a separate fit in each environment,
        less half of Hansen's J. Sets of parents are tested in order of their score at the J
        expected under invariance, until none of the rest can matter.
        """
        statistics = self.model.graph.statistics
        extra_environments = len(statistics.row_counts) - 1

        def rescore(equation: Equation, misfits: np.ndarray) -> Equation:
            mechanisms = [VARIANCE, INTERCEPT_AND_VARIANCE]
            freedoms = extra_environments * (
                equation.terms.sum() + np.array([len(equation.terms), 0])
            )
            shortfalls = statistics.power * (freedoms + misfits) / 2
            changes = (
                equation.log_likelihoods[ALL_PARAMETERS]
                - shortfalls
                - equation.log_likelihoods[mechanisms]
            )
            scores = np.full(MECHANISM_COUNT, -np.inf)
            scores[mechanisms] = equation.mechanism_scores[mechanisms] + changes
            scores[ALL_PARAMETERS] = equation.mechanism_scores[ALL_PARAMETERS]
            change = np.logaddexp.reduce(scores) - equation.search_score
            return replace(
                equation, log_probability=equation.log_probability + change, mechanism_scores=scores
            )

        bounds = [rescore(equation, np.zeros(2)).log_probability for equation in equations]
        misfits: dict[bytes, np.ndarray] = {}
        rescored, best = [], -np.inf
        for index in np.argsort(bounds, kind="stable")[::-1]:
            equation, key = equations[index], equations[index].parents.tobytes()
            if bounds[index] < best + NEGLIGIBLE_LOG_ODDS:
                break
            if key not in misfits and len(misfits) < MAX_RESCORED_SETS:
                support = self.model.to_variables(equation.parents)
                misfits[key] = np.array(
                    [compute_misfit(support, equation.terms, own) for own in (False, True)]
                )
            if key in misfits:
                rescored.append(rescore(equation, misfits[key]))
                best = max(best, rescored[-1].log_probability)
        return rescored


def compute_graph_posterior(
    model: GraphModel,
    rng: np.random.Generator,
    compute_misfit: MisfitFunction | None = None,
    initial_order: np.ndarray | None = None,
    is_local: bool = False,
) -> GraphPosterior:
    """Sum over the causal orders of ``model``; the last arguments go to :func:`sample_orders`."""
    cache = create_family_cache(len(model.graph.term_nodes))
    steps, order = sample_orders(model.graph, cache, rng, initial_order, is_local)
    return GraphPosterior(model, cache, weigh_steps(steps), order, compute_misfit)
