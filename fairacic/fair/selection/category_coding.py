"""The columns that represent a category in the causal graph.

An edge to or from a category can cost one term for each level, and with indicators the two
directions need different numbers of terms. That difference would decide the edge's direction.
In the category's canonical variates, an edge costs few terms either way.
"""

import numpy as np
from scipy.special import ndtri

from fairacic.fair.regression.glm import compute_whitener
from fairacic.fair.sample import Sample
from fairacic.fair.selection.configuration import TEST_LEVEL


def recode_categories(sample: Sample, blocks: list[np.ndarray], power: float) -> list[np.ndarray]:
    """Return ``blocks`` with each category's indicators in a new basis of the same span.

    The basis does not depend on the order of the levels.

    Parameters
    ----------
    blocks : list of array of shape (columns, rows)
        The columns of each node, the target first. A node with several has categorical levels.
    power : float
        The effective number of rows, as a share of the actual one.
    """
    if all(len(block) == 1 for block in blocks):
        return blocks
    levels = [_decode_levels(block) if len(block) > 1 else block for block in blocks]
    centred = sample.remove_means(np.vstack(levels).astype(float, copy=False))
    covariance = (centred * sample.frequencies) @ centred.T / sample.counts.sum()
    nodes = np.repeat(range(len(blocks)), [len(block) for block in levels])
    row_count = power * (sample.counts.sum() - len(sample.counts))
    return [
        _compute_basis_weights(covariance, nodes, node, row_count)[: len(block)] @ levels[node]
        if len(block) > 1
        else block
        for node, block in enumerate(blocks)
    ]


def _decode_levels(columns: np.ndarray) -> np.ndarray:
    """Return the mask of each level's rows, the reference level included."""
    indicators = columns > columns.min(axis=1, keepdims=True)
    return np.vstack([~indicators.any(axis=0), indicators])


def _compute_basis_weights(
    covariance: np.ndarray, nodes: np.ndarray, node: int, row_count: float
) -> np.ndarray:
    """Return combinations of ``node``'s indicators with variance 1, the most informative first.

    The first span its significant canonical variates, and the single indicators follow. Both are
    ordered by correlation with the target or, for the target itself, with the other nodes.
    ``nodes`` holds the node of each column of ``covariance``.
    """
    is_own = nodes == node
    own, other = (compute_whitener(covariance[np.ix_(mask, mask)]) for mask in (is_own, ~is_own))
    cross = covariance[np.ix_(is_own, ~is_own)] @ other.T
    vectors, correlations, _ = np.linalg.svd(own @ cross, full_matrices=False)
    # Under independence, the largest correlation times the square root of row_count is about the
    # sum of the square roots of the two ranks, and has a variance of at most 1/2.
    ranks = [whitener.any(axis=1).sum() for whitener in (own, other)]
    threshold = np.sqrt(ranks).sum() - ndtri(TEST_LEVEL) / np.sqrt(2)
    is_significant = np.sqrt(row_count) * correlations > threshold
    # A variate with correlation 1 copies other columns, and would make their edges look its own.
    variates = vectors.T[is_significant & (correlations < 1 - 1e-6)] @ own

    scales = (covariance.diagonal() + 1e-9) ** -0.5
    leading_cross = (covariance[is_own] * scales)[:, nodes == 0] if node else cross
    # The scaled-down columns only order the directions that are uncorrelated with the target.
    rotation = np.linalg.svd(variates @ np.c_[leading_cross, 1e-3 * cross])[0].T
    indicators = np.diag(scales[is_own])
    squared_correlations = np.sum((indicators @ leading_cross) ** 2, axis=1)
    order = np.argsort(-squared_correlations.round(9), kind="stable")
    return np.vstack([rotation @ variates, indicators[order]])
