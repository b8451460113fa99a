"""Run the search chains, weight the models that they visit, and draw effects from those models."""

from __future__ import annotations

from itertools import cycle, islice
from math import ceil, comb, exp

import numpy as np
from scipy.special import expit, softmax

from fairacic.acic.discovery import configuration as config
from fairacic.acic.discovery.ensemble import Ensemble
from fairacic.acic.discovery.fisher_scoring import list_omitted_edges
from fairacic.acic.discovery.laplace import LaplaceApproximation
from fairacic.acic.discovery.likelihood import compute_total_effects
from fairacic.acic.discovery.model import Evidence, LinearModel
from fairacic.acic.discovery.order_search import anneal_order, sample_allowed_order
from fairacic.acic.discovery.structure_search import (
    ScoredModel,
    StructureSearch,
    compute_effort_share,
)


class EnsembleSampler:
    """One round of search on fixed evidence, under the flags of `encode_knowledge`."""

    def __init__(
        self,
        evidence: Evidence,
        constraints: np.ndarray,
        target_index: int,
        rng: np.random.Generator,
    ) -> None:
        self.search = StructureSearch(evidence, constraints, rng)
        self.factor_search = StructureSearch(evidence, constraints, rng, dense_factor=True)
        self.target_index = target_index

    def fit_ensemble(self, previous: Ensemble | None) -> Ensemble:
        """Search for models, continuing the chains of `previous` if given, and summarize them."""
        if previous is not None:
            return self.summarize_models(*self.run_chains(previous.chains, *config.UPDATE_STAGES))
        initializers = (
            self.search.initialize_without_hidden_nodes,
            self.search.initialize_with_measurement_error,
            self.search.initialize_with_dense_factor,
        )
        starts = [initialize() for initialize in islice(cycle(initializers), config.CHAIN_COUNT)]
        return self.summarize_models(*self.run_chains(starts, *config.INITIAL_STAGES))

    def run_chains(
        self, starts: list[LinearModel], max_stalled_stages: int, max_stages: int
    ) -> tuple[list[ScoredModel], list[LinearModel]]:
        """Run the chains in stages, until the best score stalls for `max_stalled_stages`.

        After each stage, chains that trail far behind restart from the leading ones. Returns every
        fit, and the model from which each chain continues.
        """
        chains, visited = list(starts), []
        record_score, record_stage = -np.inf, -1
        for stage in range(ceil(max_stages * max(map(compute_effort_share, starts)))):
            runs = [self._select_search(model).run_chain(model) for model in chains]
            chains = [last_model for _, last_model in runs]
            visited += [fit for fits, _ in runs for fit in fits]
            scores = np.array([max(fit.score for fit in fits) for fits, _ in runs])
            ranking = np.argsort(-scores.round(6), kind="stable")
            for leader, trailer in zip(ranking[: len(ranking) // 4], ranking[::-1], strict=False):
                if scores[trailer] < scores[leader] - config.RESTART_SCORE_GAP:
                    chains[trailer] = chains[leader]
            if stage == 0:
                record_score = max(fits[0].score for fits, _ in runs)
            if scores.max() > record_score + config.MIN_STAGE_GAIN:
                record_score, record_stage = scores.max(), stage
            if stage - record_stage >= max_stalled_stages:
                break
        return visited, chains

    def summarize_models(self, visited: list[ScoredModel], chains: list[LinearModel]) -> Ensemble:
        """Resample the distinct structures systematically by weight, and draw effects from each."""
        search, fits = self.search, _deduplicate_structures(visited)
        best_model = fits[0].model
        odds = compute_misspecification_odds(best_model, search.evidence)
        temperature = 1 + config.TEMPERATURE_PER_ODDS * odds
        weights = softmax([fit.score / temperature for fit in fits])
        quantiles = (np.arange(config.MODEL_COUNT) + search.rng.random()) / config.MODEL_COUNT
        indices, counts = np.unique(weights.cumsum().searchsorted(quantiles), return_counts=True)
        models = [fits[index].model for index in indices]
        draws = [
            draw_effects(search, model, self.target_index, count * config.DRAWS_PER_MODEL)
            for model, count in zip(models, counts, strict=True)
        ]
        draw_count = round(odds * config.MODEL_COUNT * config.DRAWS_PER_MODEL)
        draws.append(draw_complete_dag_effects(search, self.target_index, draw_count))
        relations = [_compute_relations(model, search.column_count) for model in models]
        adjacency, ancestry = np.average(relations, axis=0, weights=counts)
        return Ensemble(best_model, chains, np.vstack(draws), adjacency, ancestry)

    def _select_search(self, model: LinearModel) -> StructureSearch:
        """Return the search that keeps the dense factor if `model` has one."""
        return self.factor_search if self.search.has_dense_factor(model) else self.search


def _deduplicate_structures(fits: list[ScoredModel]) -> list[ScoredModel]:
    """Return the best fit of each structure, in decreasing order of score."""
    distinct: dict[tuple[bytes, int], ScoredModel] = {}
    for fit in sorted(fits, key=lambda fit: -round(fit.score, 6)):
        coefficients, log_errors = fit.model
        edges = coefficients != 0
        np.fill_diagonal(edges, False)
        distinct.setdefault((edges.tobytes(), len(log_errors)), fit)
    return list(distinct.values())


def compute_misspecification_odds(model: LinearModel, evidence: Evidence) -> float:
    """Return the odds, at most 1, that no visited model has the true structure's effects.

    A wrong structure fits more easily when it has many edges, and when they are a large share of
    the correlations. The odds are proportional to both. Each slope measured in a trial is another
    chance to refute a wrong structure, so the odds fall exponentially in their number.
    """
    column_count = len(evidence.covariance)
    edge_count = max(model.count_parameters() - column_count, 1)
    prior_odds = config.MISSPECIFICATION_ODDS * edge_count**2 / comb(column_count, 2)
    survival = exp(-config.REFUTATION_RATE * len(evidence.intervened) / edge_count)
    return min(prior_odds * survival, 1.0)


def draw_complete_dag_effects(
    search: StructureSearch, target_index: int, draw_count: int
) -> np.ndarray:
    """Draw each column's effect on the target, adjusted for its predecessors in a random order.

    A complete DAG in any order fits the observations exactly, so these draws rely on no omitted
    edge. The orders come from a Gibbs sampler that favors those with fewer strong edges.
    """
    covariance, size, rng = search.evidence.covariance, search.column_count, search.rng
    order = sample_allowed_order(search.constraints[:size, :size], rng)
    nodes, draws = np.arange(size), np.empty((draw_count, size))
    for batch in np.array_split(draws, config.ORDER_DRAWS):
        noise = config.ORDER_TEMPERATURE * rng.gumbel(size=(size, size))
        anneal_order(covariance, order, nodes, noise, search.constraints, search.penalty)
        loadings = np.linalg.cholesky(covariance[order][:, order])
        batch[:, order] = loadings[order == target_index] / loadings.diagonal()
    return draws


def draw_effects(
    search: StructureSearch, model: LinearModel, target_index: int, draw_count: int
) -> np.ndarray:
    """Draw every column's effect on the target from the posterior around one model.

    No omitted edge is taken to be zero: each has a narrow normal prior. The two ends of each edge
    may also share a hidden cause, which a draw includes with its posterior probability.
    """
    rng, size = search.rng, search.column_count
    approximation = LaplaceApproximation(model, search.evidence)
    edges = list_omitted_edges(model.coefficients, search.precedence, search.edge_log_odds)
    weak_edges = _list_weak_edges(search, approximation, edges, target_index)
    mean, covariance = approximation.compute_effect_distribution(weak_edges, target_index)
    root = np.linalg.cholesky(covariance + (1e-9 * covariance.trace() + 1e-12) * np.eye(size))
    draws = (mean + rng.standard_normal((draw_count, size)) @ root.T) * (covariance.diagonal() > 0)

    # A hidden cause is a correlation between two noises, to which the fitted parameters adjust.
    pairs = np.argwhere((model.coefficients[:size, :size] != 0) & search.confoundable_pairs)
    correlations = np.ascontiguousarray(pairs + len(model.coefficients), dtype=np.uint16)
    tests = approximation.run_score_tests(correlations)
    prior_odds = max(len(pairs) / config.OMITTED_CONFOUNDERS, config.MIN_ODDS_AGAINST_CONFOUNDER)
    counts = rng.binomial(draw_count, expit(tests.log_bayes_factors - np.log(prior_odds)))
    included = rng.permuted(np.arange(draw_count)[:, None] < counts, axis=0)
    values = included * rng.normal(tests.means, tests.sds, included.shape)
    jacobian = approximation.compute_effect_jacobian(approximation.parameters, target_index)
    return draws - values @ tests.slopes.T @ jacobian


def _list_weak_edges(
    search: StructureSearch,
    approximation: LaplaceApproximation,
    omitted_edges: np.ndarray,
    target_index: int,
) -> np.ndarray:
    """Return the omitted edges from columns that would open or change a path to the target.

    They include an edge to the target from each descendant, unless knowledge excludes it.
    """
    size, total_effects = search.column_count, approximation.evaluation.total_effects
    node_count = len(total_effects)
    children, parents = omitted_edges[:, 0] - node_count, omitted_edges[:, 1]
    relevant = (total_effects[target_index, children] != 0) & (parents < size)
    feedback = (total_effects[:size, target_index] != 0) & (np.arange(size) != target_index)
    feedback &= search.edge_log_odds[target_index, :size] > -np.inf
    feedback &= search.precedence[:size, target_index] == 0
    feedback_edges = [[node_count + target_index, parent] for parent in feedback.nonzero()[0]]
    return np.vstack([omitted_edges[relevant], *feedback_edges]).astype(np.uint16)


def _compute_relations(model: LinearModel, column_count: int) -> np.ndarray:
    """Return two boolean matrices on the columns: adjacency and [descendant, ancestor]."""
    size, edges = column_count, (model.coefficients != 0).astype(float)
    hidden_paths = compute_total_effects(edges * (np.arange(len(edges)) >= size))[:size]
    links = hidden_paths @ edges[:, :size] + hidden_paths[:, size:] @ hidden_paths[:, size:].T
    adjacency = (links + links.T > 0) & ~np.eye(size, dtype=bool)
    return np.array([adjacency, compute_total_effects(edges)[:size, :size] > 0])
