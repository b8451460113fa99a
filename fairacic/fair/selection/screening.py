"""Reduce a wide table to candidates for the target's Markov blanket."""

import numpy as np
from scipy.special import chdtri

from fairacic.fair.sample import Sample
from fairacic.fair.selection.configuration import SCREENING_LEVEL

MIN_CANDIDATES = 12  # columns outside the blanket still help to orient its edges
MAX_CANDIDATES = 48
MAX_CANDIDATE_COLUMNS = 400  # counting each level of a category


def screen_variables(sample: Sample) -> tuple[np.ndarray, bool]:
    """Return the variables that forward selection picks, and whether a size limit stopped it.

    The regression has one intercept for each environment. Selection continues until it has
    ``MIN_CANDIDATES`` variables and no column is significant. It computes one row of the Gram
    matrix per step, so its cost is linear in the number of columns.
    """
    if sample.n_variables <= MIN_CANDIDATES and len(sample.owner) <= MAX_CANDIDATE_COLUMNS:
        return np.arange(sample.n_variables), False
    columns, weights = sample.columns.T, sample.frequencies
    means = sample.compute_means(columns)

    def compute_scatter(values: np.ndarray) -> np.ndarray:
        """Return the products of ``values`` with every column, about the environments' means."""
        return columns @ (sample.remove_means(values) * weights).T

    response = sample.remove_means(sample.response.T)
    residual_sums, cross = response**2 @ weights, compute_scatter(response)
    variances = np.einsum("ij,ij,j->i", columns, columns, weights) - sample.counts @ means**2
    floors, factors = 1e-9 * sample.counts.sum(), np.empty((0, len(columns)))
    freedom = sample.counts.sum() - len(sample.counts)
    threshold = chdtri(len(response), SCREENING_LEVEL / len(columns))
    selected: dict[int, None] = {}
    widths, is_truncated = np.bincount(sample.owner), False
    while freedom > 1:
        shares = cross**2 / np.maximum(residual_sums, floors)
        shares = shares.sum(axis=1) / np.where(variances > floors, variances, np.inf)
        best = int(np.argmax(shares >= shares.max() * (1 - 1e-6)))  # the first of any tied columns
        is_significant = freedom * shares[best] >= threshold
        if shares[best] == 0 or (not is_significant and len(selected) >= MIN_CANDIDATES):
            break
        variables = list({*selected, int(sample.owner[best])})
        if len(variables) > MAX_CANDIDATES or widths[variables].sum() > MAX_CANDIDATE_COLUMNS:
            variances[sample.owner == sample.owner[best]] = 0
            is_truncated |= is_significant
            if len(selected) == MAX_CANDIDATES:
                break
            continue  # a narrower variable may still fit
        # One step of the pivoted Cholesky factorisation takes the column out of all the others.
        scale = np.sqrt(variances[best])
        factor = (compute_scatter(columns[best]) - factors[:, best] @ factors) / scale
        explained = cross[best] / scale
        cross, residual_sums = cross - np.outer(factor, explained), residual_sums - explained**2
        variances, factors = variances - factor**2, np.vstack([factors, factor])
        selected[int(sample.owner[best])], freedom = None, freedom - 1
    return np.array(list(selected), int), bool(is_truncated)
