"""Statistics in which a regressor is replaced by an equation's noise, scaled by its variance.

A hidden cause and a measurement error both put such a term in the target's regression.
"""

import numpy as np

from fairacic.fair.regression.glm import solve_symmetric
from fairacic.fair.selection.family_scores import (
    ALL_PARAMETERS,
    INTERCEPT,
    MECHANISM_COUNT,
    SHARED,
    Statistics,
    score_family,
)

SHARED_VARIANCE_MECHANISMS = (SHARED, INTERCEPT)


def replace_by_noise(
    graph_statistics: Statistics,
    statistics: Statistics,
    indices: np.ndarray,
    equations: dict[int, list[tuple[float, np.ndarray]]],
    exponent: float = 1.0,
) -> Statistics:
    """Return the ``statistics`` of the terms ``indices``, some replaced by scaled noise.

    ``equations`` maps each replaced term to a weighted sum of equations' noises. An equation is
    given by its regressors and then its response, and is fitted on ``graph_statistics``. In each
    environment its noise is divided by its relative variance to the power ``exponent``.
    """
    equation_terms = [own for summands in equations.values() for _, own in summands]
    used = np.unique(np.concatenate([indices, *equation_terms]))
    transforms = np.tile(1.0 * (indices[:, None] == used), (len(statistics.row_counts), 1, 1))
    means = statistics.means[:, indices].copy()
    for term, summands in equations.items():
        position = indices.tolist().index(term)
        transforms[:, position], means[:, position] = 0, 0
        for weight, own in summands:
            contrasts, intercepts = _fit_scaled_noise(graph_statistics, own, exponent)
            transforms[:, position, np.searchsorted(used, own)] += weight * contrasts
            offsets = np.sum(contrasts * statistics.means[:, own], axis=1) - intercepts
            means[:, position] += weight * offsets
    return statistics._replace(
        means=means,
        scatter=transforms @ statistics.scatter[:, used[:, None], used] @ transforms.mT,
        term_costs=statistics.term_costs[indices],
        mechanism_costs=statistics.mechanism_costs[indices],
        own_slope_penalties=statistics.own_slope_penalties[indices],
        residual_floors=statistics.residual_floors[indices],
    )


def _fit_scaled_noise(
    statistics: Statistics, indices: np.ndarray, exponent: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each environment's contrast and intercept for an equation's scaled noise.

    ``indices`` lists the regressors and then the response. The fit has the best mechanism.
    """
    counts, means = statistics.row_counts, statistics.means[:, indices]
    scores, precisions = np.empty((2, MECHANISM_COUNT)), np.empty(len(counts))
    score_family(statistics, indices, scores, precisions)
    mechanism, scatter = scores[1].argmax(), statistics.scatter[:, indices[:, None], indices]
    if mechanism in SHARED_VARIANCE_MECHANISMS:
        precisions[:] = 1
    centres = means if mechanism >= INTERCEPT else np.average(means, 0, counts * precisions)
    offsets = means - centres
    scatter += counts[:, None, None] * offsets[:, :, None] * offsets[:, None]
    grams = scatter if mechanism == ALL_PARAMETERS else np.tensordot(precisions, scatter, 1)[None]
    slopes = solve_symmetric(grams[:, :-1, :-1], grams[:, :-1, -1:])[..., 0]
    contrasts = np.c_[-slopes, np.ones(len(slopes))] * np.ones((len(counts), 1))
    if mechanism not in SHARED_VARIANCE_MECHANISMS:
        residual_sums = np.einsum("ei,eij,ej->e", contrasts, scatter, contrasts).clip(min=0)
        variance = residual_sums.sum() / counts.sum() + 1e-300
        contrasts *= (variance * (counts + 2) / (residual_sums + 2 * variance))[:, None] ** exponent
    return contrasts, np.sum(contrasts * centres, axis=1)
