"""Stepwise choice of a node's equation, given the nodes that precede it in a causal order.

Sets of nodes are bitmasks. Every family that is scored is cached, so the many causal orders that
give a node similar predecessors share their work.
"""

from typing import NamedTuple

import numpy as np

from fairacic.fair.selection.family_scores import (
    MECHANISM_COUNT,
    Statistics,
    estimate_neighbor_scores,
    score_family,
    score_noise_shape,
)
from fairacic.sweep import inline, inner, kernel

CACHE_CAPACITY = 2**16  # families
NEGLIGIBLE_LOG_ODDS = -8.0
ESTIMATE_TOLERANCE = 1.5  # by how much an estimated score may fall short of the exact one


class Graph(NamedTuple):
    """The nodes of the causal graph, and the terms that each may be regressed on."""

    statistics: Statistics
    column_bounds: np.ndarray  # node v is the terms from column_bounds[v] up to [v + 1]
    term_nodes: np.ndarray  # the bitmask of the nodes that each term depends on
    allowed_terms: np.ndarray  # responses by terms: whether the search may toggle the term
    has_free_noise: np.ndarray  # whether each response's noise may be other than Gaussian
    rows: np.ndarray  # the arguments of score_noise_shape, if any response needs it
    row_bounds: np.ndarray


class FamilyCache(NamedTuple):
    """An open-addressing hash table of scored families."""

    term_keys: np.ndarray  # a family's key is its response's key xor its terms' keys
    response_keys: np.ndarray
    keys: np.ndarray  # of each slot; 0 marks an empty one
    rows: np.ndarray  # of each slot, in the arrays below
    scores: np.ndarray
    shape_scores: np.ndarray  # NaN until needed
    neighbor_gains: np.ndarray  # rows by terms: the estimated gain from toggling each term
    size: np.ndarray  # holds the number of rows in use


def create_family_cache(term_count: int) -> FamilyCache:
    """Return an empty hash table for the scores of regressions (families)."""
    term_keys, response_keys = np.random.default_rng(0).integers(1, 2**62, (2, term_count))
    return FamilyCache(
        term_keys,
        response_keys,
        keys=np.zeros(2 * CACHE_CAPACITY, np.int64),
        rows=np.empty(2 * CACHE_CAPACITY, np.int32),
        scores=np.empty(CACHE_CAPACITY),
        shape_scores=np.empty(CACHE_CAPACITY),
        neighbor_gains=np.empty((CACHE_CAPACITY, term_count), np.float32),
        size=np.zeros(1, np.int64),
    )


@inner
def _list_terms(included: np.ndarray, response: int) -> np.ndarray:
    """Return the indices in the mask ``included``, followed by ``response``."""
    indices, size = np.empty(len(included) + 1, np.int64), 0
    for term in range(len(included)):
        if included[term]:
            indices[size] = term
            size += 1
    indices[size] = response
    return indices[: size + 1]


@inline
def _insert_family(
    graph: Graph, cache: FamilyCache, slot: int, key: int, response: int, included: np.ndarray
) -> None:
    """Score the regression on the terms in the mask ``included``, and cache it at ``slot``."""
    statistics, row = graph.statistics, cache.size[0]
    indices = _list_terms(included, response)
    scores, precisions = np.empty((2, MECHANISM_COUNT)), np.empty(len(statistics.row_counts))
    estimates = np.empty(len(included))
    cache.scores[row] = score_family(statistics, indices, scores, precisions)
    estimate_neighbor_scores(statistics, indices, scores, precisions, estimates)
    for term in range(len(included)):
        gain = estimates[term] - cache.scores[row]
        cache.neighbor_gains[row, term] = gain if graph.allowed_terms[response, term] else -np.inf
    cache.keys[slot], cache.rows[slot] = key, row
    cache.shape_scores[row] = np.nan if graph.has_free_noise[response] else 0.0
    cache.size[0] += 1


@inner
def _find_slot(keys: np.ndarray, key: int) -> int:
    """Return the slot that holds ``key``, or else the empty slot where it belongs."""
    slot = key & (len(keys) - 1)
    while keys[slot] != 0 and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@kernel
def select_family(
    graph: Graph,
    cache: FamilyCache,
    response: int,
    available_nodes: int,
    included: np.ndarray,
    log_odds: np.ndarray,
) -> float:
    """Return the log of the summed scores of ``response``'s regressions on ``available_nodes``.

    Stepwise search finds the best family. The sum over the others is approximated by treating
    each term as independently in or out, at the odds of toggling it in the best family.

    Parameters
    ----------
    included : boolean array of shape (term_count,)
        Filled with the best family's terms.
    log_odds : array of shape (term_count,)
        Filled with the log-odds of toggling each term; minus infinity for an unavailable one.
    """
    keys, rows, scores, gains = cache.keys, cache.rows, cache.scores, cache.neighbor_gains
    term_nodes, term_keys = graph.term_nodes, cache.term_keys
    if cache.size[0] > len(scores) - 8 * len(included):
        keys[:], cache.size[0] = 0, 0
    included[:] = False
    key, row, toggled = cache.response_keys[response], -1, -1
    for term in range(response):  # a category's earlier indicators are in every family
        included[term] = term_nodes[term] == term_nodes[response]
    while True:
        slot = _find_slot(keys, key)
        if keys[slot] == 0:
            _insert_family(graph, cache, slot, key, response, included)
        if row < 0 or scores[rows[slot]] > scores[row] + 1e-9:
            row = rows[slot]
            for term in range(len(included)):
                available = term_nodes[term] & ~available_nodes == 0
                log_odds[term] = gains[row, term] if available else -np.inf
            threshold = -ESTIMATE_TOLERANCE
        else:  # undo the move, and never consider it or a better-looking one again
            included[toggled] = not included[toggled]
            key ^= term_keys[toggled]
            log_odds[toggled] = scores[rows[slot]] - scores[row]
            threshold = 0.0
        toggled, best = -1, threshold
        for term in range(len(included)):
            if log_odds[term] > best + 1e-6:
                toggled, best = term, log_odds[term]
        if toggled < 0 or cache.size[0] == len(scores):
            break
        included[toggled] = not included[toggled]
        key ^= term_keys[toggled]
    factor = 1.0
    for term in range(len(included)):
        if log_odds[term] > NEGLIGIBLE_LOG_ODDS:
            factor *= 1 + np.exp(log_odds[term])
    if np.isnan(cache.shape_scores[row]):
        indices = _list_terms(included, response)
        cache.shape_scores[row] = score_noise_shape(
            graph.statistics, indices, graph.rows, graph.row_bounds
        )
    return scores[row] + cache.shape_scores[row] + np.log(factor)


@inline
def score_node(
    graph: Graph,
    cache: FamilyCache,
    node: int,
    predecessors: int,
    included: np.ndarray,
    log_odds: np.ndarray,
) -> float:
    """Return the log score of a node given the bitmask of its predecessors.

    A category is a chain of indicator columns, each of which is regressed on the earlier ones.
    """
    total, available = 0.0, predecessors | 1 << node
    for response in range(graph.column_bounds[node], graph.column_bounds[node + 1]):
        total += select_family(graph, cache, response, available, included, log_odds)
    return total
