"""A stochastic local search over linear models with hidden nodes and measurement error."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from math import exp, log
from typing import Any, NamedTuple

import numpy as np

from fairacic.acic.discovery import configuration as config
from fairacic.acic.discovery.constraints import EARLIER, FORBIDDEN, REQUIRED
from fairacic.acic.discovery.fisher_scoring import fit_fisher_scoring, list_omitted_edges
from fairacic.acic.discovery.laplace import LaplaceApproximation
from fairacic.acic.discovery.likelihood import (
    compute_implied_covariances,
    compute_total_effects,
    invert_positive_definite,
)
from fairacic.acic.discovery.model import Evidence, LinearModel
from fairacic.acic.discovery.order_search import anneal_order, search_order, select_parents
from fairacic.sweep import kernel

NO_MEASUREMENT_ERROR = np.empty(0)


class ScoredModel(NamedTuple):
    """A fitted model, and its log posterior probability up to a constant."""

    score: float
    model: LinearModel


class StructureSearch:
    """Starting models and moves between models, under the flags of `encode_knowledge`.

    The size of `constraints` limits the number of nodes, hidden ones included. A move may overwrite
    its argument, and returns the proposed model, or None if it does not apply.

    With `dense_factor`, the first hidden node is a cause of every column that is not randomized,
    and no move changes that. An ordinary search seldom reaches such a model, edge by edge.
    """

    def __init__(
        self,
        evidence: Evidence,
        constraints: np.ndarray,
        rng: np.random.Generator,
        dense_factor: bool = False,
    ) -> None:
        self.column_count = size = len(evidence.covariance)
        self.confoundable = constraints[:size, -1] & FORBIDDEN == 0  # False if randomized
        self.confoundable_pairs = np.outer(self.confoundable, self.confoundable)
        np.fill_diagonal(self.confoundable_pairs, False)
        self.fixed_node_count, self.log_prior_offset = size + dense_factor, 0.0
        if dense_factor:
            constraints = constraints.copy()
            constraints[size] = FORBIDDEN
            constraints[:size, size][self.confoundable] = REQUIRED | EARLIER
            # The factor's edges come as one block, so they are not penalized one by one.
            self.log_prior_offset = config.EDGE_PENALTY * self.confoundable.sum()
        self.evidence, self.constraints, self.rng = evidence, constraints, rng
        self.penalty = log(evidence.row_count) / evidence.row_count
        self.precedence = (constraints & EARLIER > 0).astype(float)
        forbidden, required = constraints & FORBIDDEN > 0, constraints & REQUIRED > 0
        self.edge_log_odds = np.select([forbidden, required], [-np.inf, np.inf])

    def has_dense_factor(self, model: LinearModel) -> bool:
        """Return whether the first hidden node is a parentless cause of every possible column."""
        coefficients, size = model.coefficients, self.column_count
        if len(coefficients) == size or coefficients[size].any():
            return False
        return bool(coefficients[:size, size][self.confoundable].all())

    def initialize_without_hidden_nodes(self) -> LinearModel:
        """Return the result of an order search on the observed covariance."""
        return LinearModel(self._search_order(self.evidence.covariance, 1), NO_MEASUREMENT_ERROR)

    def initialize_with_measurement_error(self) -> LinearModel:
        """Return the result of an order search after subtracting a random error variance."""
        log_variances = self._sample_log_error_variances()
        covariance = self.evidence.covariance - np.diag(np.exp(log_variances))
        return LinearModel(self._search_order(covariance, 3), log_variances)

    def initialize_with_dense_factor(self) -> LinearModel:
        """Return the result of an order search after subtracting a hidden cause of all columns.

        The factor is part of the first principal component: of the columns in half of the calls,
        and otherwise of the standardized residuals of a very sparse DAG.
        """
        covariance, size = self.evidence.covariance, self.column_count
        basis = np.eye(size)
        if self.rng.random() < 0.5:
            sparse = self._search_order(covariance, self.rng.uniform(5, 30))
            basis = compute_total_effects(sparse) * np.exp(sparse.diagonal() / 2)
        residual_covariance = np.linalg.solve(basis, np.linalg.solve(basis, covariance).T)
        variances, axes = np.linalg.eigh(residual_covariance)
        loadings = basis @ axes[:, -1] * np.sqrt(variances[-1] * self.rng.uniform(0.4, 0.9))
        coefficients = self._search_order(covariance - np.outer(loadings, loadings), 3)
        weights = np.linalg.solve(compute_total_effects(coefficients), loadings)
        model = _add_hidden_node(LinearModel(coefficients, NO_MEASUREMENT_ERROR))
        model.coefficients[:size, size] = weights * self.confoundable
        return model

    def run_chain(self, model: LinearModel) -> tuple[list[ScoredModel], LinearModel]:
        """Return the fits of `model` and of one stage of proposals, and the last model accepted.

        A stage has about one proposal for each edge. Each is fitted and then accepted by
        Metropolis's rule. Proposals are not reversible, so this is a search and not a sampler.
        """
        model = self._enforce_precedence(model.copy())
        current = self._fit(model.copy(), -np.inf)
        visited = [current]
        edge_count = max(current.model.count_parameters() - self.column_count, 0)
        move_count = int(compute_effort_share(current.model) * edge_count) + config.EXTRA_MOVES
        if current.model.count_parameters() > config.MAX_PARAMETERS:
            move_count = 0  # such a model supports no claim
        moves = 6 * [self._move_nodes] + 4 * [self._split_node] + 3 * [self._confound_edge]
        moves += 2 * [self._delete_hidden_node, self._delete_edge, self._add_hidden_edges]
        moves.append(self._toggle_measurement_error)
        # A generator, so that each move starts from the model that is current by then.
        proposals = (self._choose(moves)(current.model.copy()) for _ in range(move_count))
        for proposal in chain(islice(self._propose_confounders(model), move_count // 6), proposals):
            if proposal is not None:
                min_score = current.score - config.SEARCH_TEMPERATURE * self.rng.exponential()
                visited.append(self._fit(proposal, min_score))
                if visited[-1].score > min_score:
                    current = visited[-1]
        return visited, current.model

    def _enforce_precedence(self, model: LinearModel) -> LinearModel:
        """Return `model`, in a new order if it contradicts one that trials have shown."""
        size = len(model.coefficients)
        precedes = self.precedence[:size, :size]
        adjacency = (model.coefficients != 0) & ~np.eye(size, dtype=bool)
        if (compute_total_effects(adjacency + precedes).diagonal() == 1).all():
            return model
        covariance = _impute_covariance(model, self.evidence)
        coefficients = self._search_order(covariance, 2)
        _standardize_hidden_noise(coefficients, self.column_count)
        return model._replace(coefficients=coefficients)

    def _search_order(self, covariance: np.ndarray, penalty_factor: float) -> np.ndarray:
        """Return the coefficients of the DAG that the order search finds for ``covariance``."""
        return search_order(covariance, penalty_factor * self.penalty, self.constraints, self.rng)

    def _sample_log_error_variances(self) -> np.ndarray:
        """Return one log variance for all columns, below the covariance's smallest eigenvalue."""
        bound = np.linalg.eigvalsh(self.evidence.covariance)[0] * self.rng.uniform(0.6, 0.95)
        return np.full(self.column_count, log(min(bound, self.rng.uniform(0.05, 0.3))))

    def _fit(self, model: LinearModel, min_score: float) -> ScoredModel:
        """Fit `model`, deleting hidden nodes that are left with fewer than two children."""
        size = len(model.coefficients)
        tie_breakers = self.rng.uniform(-0.5, 0.5, (size, size))
        edge_log_odds = self.edge_log_odds[:size, :size] + tie_breakers
        score, *arrays = fit_fisher_scoring(
            model, self.evidence, self.precedence, edge_log_odds, min_score - self.log_prior_offset
        )
        score, model = score + self.log_prior_offset, LinearModel(*arrays)
        if size > self.fixed_node_count and score > min_score - 5:
            child_counts = (model.coefficients[:, self.fixed_node_count :] != 0).sum(axis=0)
            if child_counts.min() < 2:
                node = self.fixed_node_count + int(child_counts.argmin())
                return self._fit(self._marginalize_node(model, node), min_score)
        return ScoredModel(score, model)

    def _propose_confounders(self, model: LinearModel) -> Iterator[LinearModel | None]:
        """Yield `model` with a hidden cause of each pair that a score test favors most.

        This is the usual explanation of an unexpected trial, and random moves are slow to find it.
        """
        hidden = len(model.coefficients)
        if hidden == len(self.constraints):
            return
        pairs = np.argwhere(np.tril(self.confoundable_pairs))
        noise_correlations = np.ascontiguousarray(pairs + hidden, dtype=np.uint16)
        tests = LaplaceApproximation(model, self.evidence).run_score_tests(noise_correlations)
        scores = tests.log_bayes_factors + self.rng.gumbel(size=len(pairs))
        for index in np.argsort(-scores)[: config.CONFOUNDER_PROPOSALS]:
            if scores[index] > config.MIN_CONFOUNDER_LOG_BAYES_FACTOR:
                proposal, children = _add_hidden_node(model), pairs[index]
                coefficients = proposal.coefficients
                coefficients[children, children] -= log(2)
                noise_sds = np.exp(coefficients[children, children] / 2)
                coefficients[children, hidden] = noise_sds * [1, self._choose([-0.3, 0.3])]
                yield self._check_constraints(proposal)

    def _move_nodes(self, model: LinearModel) -> LinearModel | None:
        """Anneal the order of some nodes, and select new parents for the ends of reversed edges."""
        covariance, order = _impute_covariance(model, self.evidence), self._sample_order(model)
        size = len(order)
        step_count = int(2 * (2 * size) ** self.rng.random())
        nodes = (size * self.rng.random(step_count)).astype(np.int64)
        temperatures = config.ORDER_TEMPERATURE * (1 - 0.7 * np.arange(step_count) / step_count)
        noise = temperatures[:, None] * self.rng.gumbel(size=(step_count, size))
        anneal_order(covariance, order, nodes, noise, self.constraints, self.penalty)
        indices = order.argsort()
        is_reversed = (model.coefficients != 0) & (indices[:, None] < indices)
        affected = (is_reversed | is_reversed.T).any(axis=0)
        if not affected.any():
            return None
        return self._reselect_parents(model, covariance, order, affected)

    def _delete_edge(self, model: LinearModel) -> LinearModel | None:
        """Delete a random edge, so that fitting can find substitutes for it."""
        if (edge := self._sample_edge(model)) is None:
            return None
        parent, child = edge
        model.coefficients[child, parent] = 0
        return self._check_constraints(model)

    def _add_hidden_edges(self, model: LinearModel) -> LinearModel | None:
        """Add up to four weak edges into or out of one hidden node."""
        coefficients, size = model.coefficients, len(model.coefficients)
        if size == self.fixed_node_count:
            return None
        edges = list_omitted_edges(coefficients, self.precedence, self.edge_log_odds) % size
        hidden = self._choose(range(self.fixed_node_count, size))
        endpoints = edges[:, 1] if self.rng.random() < 0.6 else edges[:, 0]  # parents or children
        edges = edges[endpoints == hidden]
        children, parents = edges[self.rng.permutation(len(edges))[:4]].T
        noise_sds = np.exp(coefficients[children, children] / 2)
        coefficients[children, parents] = noise_sds * self.rng.normal(0, 0.05, len(children))
        return model

    def _split_node(self, model: LinearModel) -> LinearModel | None:
        """Make a column a noisy proxy of a new hidden node, which takes over some children."""
        hidden = len(model.coefficients)
        if hidden == len(self.constraints) or (edge := self._sample_edge(model)) is None:
            return None
        node, hidden_share = edge[0], self.rng.uniform(0.3, 0.8)
        if node >= self.column_count:
            return None
        model = _add_hidden_node(model)
        coefficients = model.coefficients
        log_variance, coefficients[node, node] = coefficients[node, node], 0
        coefficients[hidden] = coefficients[node] = coefficients[node] / 2
        # The hidden node takes all or half of every outgoing weight, or a random subset of them.
        subset = self.rng.random(hidden + 1) < 0.6
        shares = self._choose([1.0, 0.5, subset, subset])
        coefficients[:, hidden] = shares * coefficients[:, node]
        coefficients[:, node] -= coefficients[:, hidden]
        coefficients[node, hidden] = 1
        coefficients[node, node] = log_variance + log(1 - hidden_share)
        coefficients[hidden, hidden] = log_variance + log(hidden_share)
        _standardize_hidden_noise(coefficients, self.column_count)
        return self._check_constraints(model)

    def _confound_edge(self, model: LinearModel) -> LinearModel | None:
        """Replace an edge by a hidden cause of both its ends, with the same covariance."""
        hidden = len(model.coefficients)
        if hidden == len(self.constraints) or (edge := self._sample_edge(model)) is None:
            return None
        (parent, child), model = edge, _add_hidden_node(model)
        coefficients = model.coefficients
        weight, variances = coefficients[child, parent], np.exp(coefficients[edge, edge])
        variances[1] += weight**2 * variances[0]
        coefficients[child] += weight * coefficients[parent]
        correlation = min(abs(weight) * np.sqrt(variances[0] / variances[1]), 1 - 1e-9)
        coefficients[child, parent] = 0
        coefficients[edge, edge] = np.log(variances * (1 - correlation))
        coefficients[edge, hidden] = np.sqrt(variances * correlation) * [1, np.sign(weight)]
        _standardize_hidden_noise(coefficients, self.column_count)
        return self._check_constraints(model)

    def _delete_hidden_node(self, model: LinearModel) -> LinearModel | None:
        """Marginalize a random hidden node that is not fixed; return None if there is none."""
        hidden_nodes = range(self.fixed_node_count, len(model.coefficients))
        return self._marginalize_node(model, self._choose(hidden_nodes)) if hidden_nodes else None

    def _toggle_measurement_error(self, model: LinearModel) -> LinearModel:
        """Return `model` without its measurement error or, if it has none, with a random one."""
        if len(model.log_error_variances):
            return LinearModel(model.coefficients, NO_MEASUREMENT_ERROR)
        return LinearModel(model.coefficients, self._sample_log_error_variances() - log(2))

    def _marginalize_node(self, model: LinearModel, node: int) -> LinearModel:
        """Delete a hidden node, and select new parents for its children."""
        order, children = self._sample_order(model), model.coefficients[:, node] != 0
        covariance = _impute_covariance(model, self.evidence)
        self._reselect_parents(model, covariance, order[order != node], children)
        kept = np.arange(len(order)) != node
        return model._replace(coefficients=np.ascontiguousarray(model.coefficients[kept][:, kept]))

    def _reselect_parents(
        self, model: LinearModel, covariance: np.ndarray, order: np.ndarray, affected: np.ndarray
    ) -> LinearModel:
        """Regress each `affected` node on its predecessors in `order`, in place: EM's M-step."""
        coefficients, penalty = model.coefficients, 2 * self.penalty
        for index in affected[order].nonzero()[0].tolist():
            child, predecessors = order[index], order[:index]
            select_parents(covariance, child, predecessors, self.constraints, penalty, coefficients)
        _standardize_hidden_noise(coefficients, self.column_count)
        return model

    def _check_constraints(self, model: LinearModel) -> LinearModel | None:
        """Return `model`, or None if it lacks a required edge or has a forbidden one."""
        size = len(model.coefficients)
        log_odds = self.edge_log_odds[:size, :size]
        return (
            None if np.where(model.coefficients == 0, log_odds > 0, log_odds < 0).any() else model
        )

    def _choose(self, options: Sequence[Any] | np.ndarray) -> Any:
        """Return one of `options`, uniformly at random."""
        return options[int(self.rng.random() * len(options))]

    def _sample_edge(self, model: LinearModel) -> tuple[int, int] | None:
        """Return a random (parent, child) other than the dense factor's, or None if none exists."""
        size, edges = len(model.coefficients), model.coefficients.T != 0
        edges[self.column_count : self.fixed_node_count] = edges.flat[:: size + 1] = False
        cells = edges.ravel().nonzero()[0]
        return divmod(int(self._choose(cells)), size) if len(cells) else None

    def _sample_order(self, model: LinearModel) -> np.ndarray:
        """Return a random topological order."""
        size = len(model.coefficients)
        adjacency = (model.coefficients != 0) + self.precedence[:size, :size]
        ancestry = compute_total_effects(adjacency) > 0
        ranks = (ancestry * self.rng.random(size)).max(axis=1)
        return np.lexsort((ancestry.sum(axis=1), ranks))


def compute_effort_share(model: LinearModel) -> float:
    """Return the share of the usual moves and stages for `model`, whose fit takes cubic time."""
    return min(config.REFERENCE_PARAMETERS / max(model.count_parameters(), 1), 1) ** 3


def _add_hidden_node(model: LinearModel) -> LinearModel:
    """Return a copy of `model` with one more hidden node, which has no edges."""
    coefficients = np.zeros((len(model.coefficients) + 1,) * 2)
    coefficients[:-1, :-1] = model.coefficients
    return LinearModel(coefficients, model.log_error_variances.copy())


@kernel
def _standardize_hidden_noise(coefficients: np.ndarray, column_count: int) -> None:
    """Rescale each hidden node, in place, so that its noise has variance 1."""
    for hidden in range(column_count, len(coefficients)):
        noise_sd, coefficients[hidden, hidden] = exp(coefficients[hidden, hidden] / 2), 0.0
        for node in range(len(coefficients)):
            coefficients[hidden, node] /= noise_sd
            coefficients[node, hidden] *= noise_sd


@kernel
def _impute_covariance(model: LinearModel, evidence: Evidence) -> np.ndarray:
    """Return the expected covariance of all nodes, given that of the columns: EM's E-step."""
    column_count = len(evidence.covariance)
    total_effects = compute_total_effects(model.coefficients)
    _, covariance, implied = compute_implied_covariances(model, total_effects, column_count)
    slopes = np.dot(invert_positive_definite(implied)[0], covariance[:column_count])
    for i in range(column_count):
        for j in range(column_count):
            implied[i, j] -= evidence.covariance[i, j]
    excess = np.dot(slopes.T, np.dot(implied, slopes))
    for i in range(len(covariance)):
        for j in range(len(covariance)):
            covariance[i, j] -= excess[i, j]
    return covariance
