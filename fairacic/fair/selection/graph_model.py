"""From a sample to the nodes, terms, sufficient statistics and prior of the causal graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairacic.fair.regression.glm import solve_symmetric
from fairacic.fair.regression.splines import SplineBasis, Term
from fairacic.fair.sample import Sample
from fairacic.fair.selection import configuration
from fairacic.fair.selection.category_coding import recode_categories
from fairacic.fair.selection.family_scores import (
    ALL_PARAMETERS,
    INTERCEPT,
    INTERCEPT_AND_VARIANCE,
    MECHANISM_COUNT,
    Statistics,
)
from fairacic.fair.selection.family_search import Graph

TARGET = 0  # the target's node; node i + 1 is the i-th candidate variable

Combination = dict[Term, float]  # a weighted sum of terms, which enters an equation as one


@dataclass(frozen=True)
class GraphModel:
    """A graph on the target and some of a sample's variables."""

    graph: Graph
    sample: Sample
    candidates: np.ndarray  # the variable of each node after the target
    values: np.ndarray  # terms by rows; the responses come first, and then the other columns
    nonlinear_terms: dict[int, Combination]  # those of the sample's columns, by index in the graph

    def list_terms(self, families: np.ndarray) -> list[Term]:
        """Return the nonlinear terms in any of ``families``, masks of the graph's terms."""
        used = (terms for index, terms in self.nonlinear_terms.items() if families[:, index].any())
        return list(dict.fromkeys(term for terms in used for term in terms))

    def to_variables(self, node_values: np.ndarray) -> np.ndarray:
        """Reindex ``node_values`` by the sample's variables, with 0 for those outside the graph."""
        values = np.zeros(self.sample.n_variables, node_values.dtype)
        values[self.candidates] = node_values[1:]
        return values


def build_graph_model(
    sample: Sample,
    candidates: np.ndarray,
    intercept: str,
    power: float,
    basis: SplineBasis | None = None,
    searched_terms: Sequence[Combination] = (),
) -> GraphModel:
    """Return the graph on the target and ``candidates``.

    Parameters
    ----------
    intercept : {"auto", "shared", "per_env"}
        What the prior allows of the target's intercept.
    power : float
        The exponent on the likelihood.
    basis : SplineBasis, optional
        Without it, every equation is linear with Gaussian noise. With it, every continuous node
        may use splines of every other and ``searched_terms``, and may have noise of any shape.
    """
    owned = [np.flatnonzero(sample.owner == variable) for variable in candidates]
    blocks = [sample.response.T, *(sample.columns.T[columns] for columns in owned)]
    blocks = recode_categories(sample, blocks, power)
    column_bounds = np.cumsum([0, *map(len, blocks)])
    value_shares = [_compute_value_shares(sample, column) for block in blocks for column in block]
    is_binary = np.array([len(value_shares[first]) <= 2 for first in column_bounds[:-1]])
    is_discrete = is_binary | (np.diff(column_bounds) > 1)
    response_nodes = np.repeat(np.arange(len(blocks)), np.diff(column_bounds))
    term_nodes = (1 << response_nodes).tolist()
    linear_count, costs = len(term_nodes), [0.0] * len(term_nodes)

    # Splines would reward a discrete node for merely approximating its link function. If the
    # target is discrete, no node gets them, so that the target is at no disadvantage.
    is_flexible = ~is_discrete & ~is_discrete[TARGET] & (basis is not None)
    nonlinear_terms: dict[int, Combination] = {}
    if basis is not None:
        continuous = [int(owned[node][0]) for node in np.flatnonzero(is_flexible[1:])]
        splines = basis.list_splines(sample.columns, continuous, configuration.SPLINE_ORDER)
        combinations = [
            *searched_terms,
            *({term: 1.0} for term in splines if {term: 1.0} not in searched_terms),
        ]
        nonlinear_terms = dict(enumerate(combinations, linear_count))
        terms = list(dict.fromkeys(term for combination in combinations for term in combination))
        weights = np.array(
            [[combination.get(term, 0.0) for term in terms] for combination in combinations]
        )
        blocks.append(
            weights.reshape(len(combinations), len(terms)) @ basis.evaluate(sample.columns, terms)
        )
        column_nodes = {int(c): 2 << index for index, columns in enumerate(owned) for c in columns}
        for combination in combinations:
            term_nodes.append(
                sum({column_nodes[column] for term in combination for column, _ in term})
            )
            # Forward selection picks a term from many.
            search_cost = 0 if set(combination) <= set(splines) else np.log(len(sample.owner) + 1)
            costs.append(search_cost + configuration.SPLINE_COST * len(combination))
        if is_flexible[TARGET]:
            blocks.append(
                SplineBasis().evaluate_atoms(sample.response, 0, configuration.SPLINE_ORDER)[1:]
            )
            term_nodes += [1 << TARGET] * len(blocks[-1])
            costs += [configuration.SPLINE_COST] * len(blocks[-1])

    values, target_count = np.vstack(blocks), sample.response.shape[1]
    statistics = compute_statistics(sample, values, power)
    multiplicity = max(len(sample.owner) / configuration.REFERENCE_COLUMN_COUNT, 1)
    statistics.term_costs[:] = np.array(costs) + configuration.EDGE_COST + np.log(multiplicity)
    statistics.mechanism_costs[:target_count] = _compute_target_costs(intercept)
    discrete_terms = np.flatnonzero(is_discrete[response_nodes])
    statistics.own_slope_penalties[discrete_terms[discrete_terms >= target_count]] = (
        _compute_discrete_slope_penalty(sample, power)
    )
    # Ties can leave a small environment with no residual, and so with an infinite likelihood.
    # Each response gets one row's worth of variance, times the probability of a tie.
    for response, shares in enumerate(value_shares):
        variance = statistics.scatter[:, response, response].sum() / sample.counts.sum()
        statistics.residual_floors[response] += variance * (shares @ shares)

    masks = np.array(term_nodes)
    allowed = masks & (1 << response_nodes)[:, None] == 0
    allowed[~is_flexible[response_nodes], linear_count:] = False
    allowed[:target_count, linear_count : linear_count + len(searched_terms)] = True
    has_free_noise = is_flexible[response_nodes]
    rows = np.empty((0, 0), np.float32)
    if has_free_noise.any():
        rows = _remove_discrete_effects(sample, values, discrete_terms)
    graph = Graph(statistics, column_bounds, masks, allowed, has_free_noise, rows, sample.bounds)
    return GraphModel(graph, sample, candidates, values, nonlinear_terms)


def compute_statistics(sample: Sample, values: np.ndarray, power: float) -> Statistics:
    """Return the sufficient statistics of ``values`` (terms by rows), with a flat prior."""
    centred = sample.remove_means(values)
    if sample.row_weights is not None:
        centred *= np.sqrt(sample.row_weights)
    return Statistics(
        row_counts=sample.counts,
        means=np.ascontiguousarray(sample.compute_means(values)),
        scatter=sample.sum_products(centred, centred),
        term_costs=np.zeros(len(values)),
        mechanism_costs=np.zeros((len(values), MECHANISM_COUNT)),
        own_slope_penalties=np.full(len(values), np.log1p(power * sample.counts).sum() / 2),
        residual_floors=np.full(len(values), 1e-10 * sample.counts.sum()),
        power=float(power),
    )


def _compute_discrete_slope_penalty(sample: Sample, power: float) -> float:
    """Return the penalty for a discrete column's slope that differs between environments.

    A change of intercept in a logistic equation changes its linear slopes too. So such a slope
    pays BIC's penalty once, and for each further environment only the gain expected by chance.
    """
    return float(np.log1p(power * sample.counts.sum()) + len(sample.sizes) - 1) / 2


def _compute_target_costs(intercept: str) -> np.ndarray:
    """Return the prior cost of each mechanism for the target."""
    has_own_intercept = np.isin(range(MECHANISM_COUNT), [INTERCEPT, INTERCEPT_AND_VARIANCE])
    own_cost, shared_cost = {
        "auto": (configuration.TARGET_INTERCEPT_COST, 0.0),
        "shared": (np.inf, 0.0),
        "per_env": (0.0, np.inf),
    }[intercept]
    costs = np.where(has_own_intercept, own_cost, shared_cost)
    costs[ALL_PARAMETERS] = configuration.TARGET_SLOPES_COST
    return costs


def _remove_discrete_effects(
    sample: Sample, values: np.ndarray, discrete_terms: np.ndarray
) -> np.ndarray:
    """Take the environments' means and the discrete terms out of ``values`` (terms by rows).

    The several modes that a discrete neighbour gives a column are then no evidence of direction.
    """
    values = sample.remove_means(values)
    discrete = values[discrete_terms]
    values -= solve_symmetric(discrete @ discrete.T, discrete @ values.T).T @ discrete
    return values.astype(np.float32)


def _compute_value_shares(sample: Sample, column: np.ndarray) -> np.ndarray:
    """Return the share of the rows that has each distinct value of ``column``."""
    if sample.row_weights is None:
        return np.unique_counts(column).counts / len(column)
    return (
        np.bincount(np.unique_inverse(column).inverse_indices, sample.row_weights)
        / sample.counts.sum()
    )
