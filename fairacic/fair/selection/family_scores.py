"""The score of one structural equation: a column regressed on a set of terms, its *family*.

The score is the Gaussian log-likelihood less BIC's penalty, summed over five mechanisms that
differ in which parameters the environments share. It needs only each environment's means and
scatter matrix.
"""

from typing import NamedTuple

import numpy as np

from fairacic.sweep import inner, kernel

# A mechanism is named by the parameters that differ between environments.
SHARED, VARIANCE, INTERCEPT, INTERCEPT_AND_VARIANCE, ALL_PARAMETERS = range(5)
MECHANISM_COUNT = 5
COLLINEARITY_TOLERANCE = 1e-9  # the share of a term's variance below which it is redundant


class Statistics(NamedTuple):
    """The sufficient statistics of a table of terms, and the prior.

    Every term can be a regressor, and the table's own columns are responses too.
    """

    row_counts: np.ndarray  # of each environment
    means: np.ndarray  # environments by terms
    scatter: np.ndarray  # environments by terms by terms: sums of products about those means
    term_costs: np.ndarray  # minus the prior log-odds that a family includes each term
    mechanism_costs: np.ndarray  # terms by mechanisms: minus the log-prior, for each response
    own_slope_penalties: np.ndarray  # of each response, for each slope under ALL_PARAMETERS
    residual_floors: np.ndarray  # added to each response's residual sum of squares
    power: float  # the exponent on the likelihood; below 1 it discounts the rows


@inner
def _eliminate(block: np.ndarray, diagonal_columns: np.ndarray) -> None:
    """Run the Cholesky factorisation on the rows of a scatter matrix, in place.

    Row ``a`` of ``block`` has its diagonal entry in column ``diagonal_columns[a]``. The last row
    is the response's, and ends as its residual products with every column. The row of a
    redundant regressor ends as zeros.
    """
    regressor_count, width = len(block) - 1, block.shape[1]
    for a in range(regressor_count):
        explained = 0.0
        for b in range(a):
            explained += block[b, diagonal_columns[a]] ** 2
        pivot = block[a, diagonal_columns[a]]
        scale = 1 / np.sqrt(pivot) if pivot > COLLINEARITY_TOLERANCE * explained + 1e-9 else 0.0
        row = block[a]
        for column in range(width):
            row[column] *= scale
        for b in range(a + 1, regressor_count + 1):
            later_row, factor = block[b], row[diagonal_columns[b]]
            for column in range(width):
                later_row[column] -= factor * row[column]


@inner
def _substitute_back(block: np.ndarray, contrast: np.ndarray) -> None:
    """Fill ``contrast`` with minus the slopes and then 1, from an eliminated square ``block``."""
    size = len(contrast)
    contrast[size - 1] = 1.0
    for a in range(size - 2, -1, -1):
        total = 0.0
        for b in range(a + 1, size):
            total += block[a, b] * contrast[b]
        contrast[a] = -total / block[a, a] if block[a, a] > 0 else 0.0


@inner
def _compute_grand_means(statistics: Statistics, weights: np.ndarray) -> np.ndarray:
    """Return each term's mean over all rows, given the weight of a row in each environment."""
    means, total = np.zeros(statistics.means.shape[1]), 0.0
    for e in range(len(weights)):
        weight = weights[e] * statistics.row_counts[e]
        total += weight
        for term in range(len(means)):
            means[term] += weight * statistics.means[e, term]
    for term in range(len(means)):
        means[term] /= total
    return means


@inner
def _fit_shared_slopes(
    statistics: Statistics,
    indices: np.ndarray,
    weights: np.ndarray,
    shared_intercept: bool,
    residual_sums: np.ndarray,
    block: np.ndarray,
    contrast: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Fill ``residual_sums`` with each environment's residual sum of squares under shared slopes.

    ``indices`` lists the regressors and then the response; ``positions`` counts them from 0.
    ``block`` and ``contrast`` are work space.
    """
    row_counts, means, scatter = statistics.row_counts, statistics.means, statistics.scatter
    size, total_weight = len(indices), 0.0
    for e in range(len(weights)):
        total_weight += weights[e] * row_counts[e]
    centre = block[size]
    for a in range(size):
        centre[a] = 0.0
        for e in range(len(weights)):
            centre[a] += weights[e] * row_counts[e] * means[e, indices[a]] / total_weight
        for b in range(size):
            block[a, b] = 0.0
    for e in range(len(weights)):
        for a in range(size):
            between = row_counts[e] * (means[e, indices[a]] - centre[a]) * shared_intercept
            for b in range(a, size):
                within = scatter[e, indices[a], indices[b]]
                block[a, b] += weights[e] * (within + between * (means[e, indices[b]] - centre[b]))
    _eliminate(block[:size], positions)

    _substitute_back(block, contrast)
    for e in range(len(weights)):
        within, offset = 0.0, 0.0
        for a in range(size):
            offset += contrast[a] * (means[e, indices[a]] - centre[a])
            total = 0.5 * scatter[e, indices[a], indices[a]] * contrast[a]
            for b in range(a + 1, size):
                total += scatter[e, indices[a], indices[b]] * contrast[b]
            within += 2 * contrast[a] * total
        between = row_counts[e] * offset**2 * shared_intercept
        residual_sums[e] = max(within, 0.0) + between + statistics.residual_floors[indices[-1]]


@inner
def _compute_log_likelihood(residual_sum: float, row_count: float, parameter_count: float) -> float:
    """Return a regression's maximised Gaussian log-likelihood, up to a constant.

    It is corrected so that a needless parameter adds 1/2 on average, however few the rows.
    """
    freedom = max(row_count - parameter_count, 0.5)
    return 0.5 * (1 - freedom - row_count * (np.log(residual_sum / freedom) + 1 / freedom))


@kernel
def score_family(
    statistics: Statistics, indices: np.ndarray, scores: np.ndarray, precisions: np.ndarray
) -> float:
    """Return one regression's log BIC score, summed over the ways it may vary by environment.

    Parameters
    ----------
    indices : array of int
        The family's terms, followed by the response.
    scores : array of shape (2, MECHANISM_COUNT)
        Filled with each mechanism's log-likelihood (row 0) and penalised score (row 1).
    precisions : array of shape (environment_count,)
        Filled with each environment's residual precision under shared slopes, relative to the mean.
    """
    row_counts, power = statistics.row_counts, statistics.power
    environment_count, size = len(row_counts), len(indices)
    slope_count, response, total_rows = size - 1, indices[-1], row_counts.sum()
    block, work = np.empty((size + 1, size)), np.empty(size + 2 * environment_count)
    contrast, residual_sums = work[:size], work[size : size + environment_count]
    within_scores, positions = work[size + environment_count :], np.arange(size)
    shared_penalty, own_penalty = 0.5 * np.log1p(power * total_rows), 0.0
    for e in range(environment_count):
        own_penalty += 0.5 * np.log1p(power * row_counts[e])

    for mechanism in (SHARED, INTERCEPT):
        shared_intercept = mechanism == SHARED
        intercept_count = 1 if shared_intercept else environment_count
        penalty = slope_count * shared_penalty
        penalty += shared_penalty if shared_intercept else own_penalty
        precisions[:] = 1.0
        for step in range(3):  # one unweighted fit, then two steps of reweighting
            _fit_shared_slopes(
                statistics,
                indices,
                precisions,
                shared_intercept,
                residual_sums,
                block,
                contrast,
                positions,
            )
            residual_sum = residual_sums.sum()
            if step == 0:
                scores[0, mechanism] = _compute_log_likelihood(
                    residual_sum, total_rows, slope_count + intercept_count
                )
                scores[1, mechanism] = -penalty - shared_penalty
            variance, change = residual_sum / total_rows, 0.0
            for e in range(environment_count):  # two pseudo-rows steady a small environment
                precision = variance * (row_counts[e] + 2) / (residual_sums[e] + 2 * variance)
                change = max(change, abs(precision / precisions[e] - 1))
                precisions[e] = precision
            if change < 0.25:  # another step would add far less than 1 to the log-likelihood
                break
        scores[0, mechanism + 1], scores[1, mechanism + 1] = 0.0, -penalty - own_penalty
        for e in range(environment_count):
            share = row_counts[e] / total_rows
            parameter_count = share * slope_count + (share if shared_intercept else 1.0)
            within_scores[e] = _compute_log_likelihood(
                residual_sums[e], row_counts[e], parameter_count
            )
            scores[0, mechanism + 1] += within_scores[e]

    penalty = slope_count * statistics.own_slope_penalties[response] + 2 * own_penalty
    scores[0, ALL_PARAMETERS], scores[1, ALL_PARAMETERS] = 0.0, -penalty
    for e in range(environment_count):
        if row_counts[e] < size + 2:  # too few rows for slopes of its own
            scores[0, ALL_PARAMETERS] += within_scores[e]
            continue
        for a in range(size):
            for b in range(size):
                block[a, b] = statistics.scatter[e, indices[a], indices[b]]
        _eliminate(block[:size], positions)
        residual_sum = max(block[size - 1, size - 1], 0.0) + statistics.residual_floors[response]
        scores[0, ALL_PARAMETERS] += _compute_log_likelihood(residual_sum, row_counts[e], size)

    prior_cost, best, total = 0.0, -np.inf, 0.0
    for a in range(slope_count):
        prior_cost += statistics.term_costs[indices[a]]
    for mechanism in range(MECHANISM_COUNT):
        scores[0, mechanism] *= power
        scores[1, mechanism] += scores[0, mechanism] - prior_cost
        scores[1, mechanism] -= statistics.mechanism_costs[response, mechanism]
        best = max(best, scores[1, mechanism])
    for mechanism in range(MECHANISM_COUNT):
        total += np.exp(scores[1, mechanism] - best)
    return best + np.log(total)


@inner
def _add_toggle_gains(
    block: np.ndarray,
    variances: np.ndarray,
    indices: np.ndarray,
    floor: float,
    row_count: float,
    gains: np.ndarray,
) -> None:
    """Add to ``gains`` the change in log-likelihood from adding or removing each term.

    ``block`` holds the scatter matrix's rows ``indices`` and then room for an identity matrix,
    whose elimination gives the slopes and their variances. ``variances`` is the matrix's diagonal.
    """
    slope_count, term_count = len(indices) - 1, len(variances)
    for a in range(slope_count + 1):
        for b in range(slope_count):
            block[a, term_count + b] = a == b
    _eliminate(block, indices)
    explained = np.zeros(block.shape[1])
    for a in range(slope_count):
        for column in range(block.shape[1]):
            explained[column] += block[a, column] ** 2
    residual = block[slope_count]
    residual_sum = max(residual[indices[-1]], 0.0) + floor
    for term in range(term_count):
        remaining = variances[term] - explained[term]
        if remaining > COLLINEARITY_TOLERANCE * variances[term] + 1e-9:
            share = min(residual[term] ** 2 / remaining / residual_sum, 1 - 1e-12)
            # The series of -log(1 - share) is exact enough for most terms, and much quicker.
            gain = share * (1 + share / 2) if share < 0.05 else -np.log(1 - share)
            gains[term] += 0.5 * row_count * gain
    for a in range(slope_count):
        increase = residual[term_count + a] ** 2 / (explained[term_count + a] + 1e-300)
        gains[indices[a]] -= 0.5 * row_count * np.log1p(increase / residual_sum)


@inner
def estimate_neighbor_scores(
    statistics: Statistics,
    indices: np.ndarray,
    scores: np.ndarray,
    precisions: np.ndarray,
    estimates: np.ndarray,
) -> None:
    """Fill ``estimates`` with the score of the family after adding or removing each term.

    ``scores`` and ``precisions`` come from :func:`score_family`. The precisions are held fixed,
    so the estimates only rank the moves of a search.
    """
    row_counts, means, scatter = statistics.row_counts, statistics.means, statistics.scatter
    size, term_count, power = len(indices), len(estimates), statistics.power
    floor, total_rows = statistics.residual_floors[indices[-1]], row_counts.sum()
    width = term_count + size - 1
    within, pooled = np.zeros((size, width)), np.zeros((size, width))
    own, work = np.empty((size, width)), np.zeros((7, term_count))
    within_variances, pooled_variances, own_variances, offsets = work[0], work[1], work[2], work[3]
    pooled_gains, within_gains, own_gains = work[4], work[5], work[6]
    centre = _compute_grand_means(statistics, precisions)
    for e in range(len(row_counts)):
        weight, row_count = precisions[e], row_counts[e]
        for term in range(term_count):
            offsets[term] = means[e, term] - centre[term]
            own_variances[term] = scatter[e, term, term]
            within_variances[term] += weight * own_variances[term]
            pooled_variances[term] += weight * (
                own_variances[term] + row_count * offsets[term] ** 2
            )
        for a in range(size):
            row, between = scatter[e, indices[a]], row_count * offsets[indices[a]]
            for term in range(term_count):
                own[a, term] = row[term]
                within[a, term] += weight * row[term]
                pooled[a, term] += weight * (row[term] + between * offsets[term])
        if row_count >= size + 3:
            _add_toggle_gains(own, own_variances, indices, floor, row_count - size, own_gains)
    _add_toggle_gains(pooled, pooled_variances, indices, floor, total_rows, pooled_gains)
    _add_toggle_gains(within, within_variances, indices, floor, total_rows, within_gains)

    signs = offsets  # +1 adds a term and -1 removes it
    signs[:] = 1.0
    for a in range(size - 1):
        signs[indices[a]] = -1.0
    shared_penalty = 0.5 * np.log1p(power * total_rows)
    own_penalty = statistics.own_slope_penalties[indices[-1]]
    pooled_score = max(scores[1, SHARED], scores[1, VARIANCE])
    within_score = max(scores[1, INTERCEPT], scores[1, INTERCEPT_AND_VARIANCE])
    for term in range(term_count):
        shared_slopes = max(
            pooled_score + power * pooled_gains[term], within_score + power * within_gains[term]
        )
        own_slopes = scores[1, ALL_PARAMETERS] + power * own_gains[term]
        estimates[term] = max(
            shared_slopes - signs[term] * shared_penalty, own_slopes - signs[term] * own_penalty
        )
        estimates[term] -= signs[term] * statistics.term_costs[term]


@inner
def score_noise_shape(
    statistics: Statistics, indices: np.ndarray, rows: np.ndarray, bounds: np.ndarray
) -> float:
    """Return what a noise density of free shape would add to the Gaussian log-likelihood.

    That is the number of rows times the residual's negentropy, here in the approximation of
    Hyvärinen (1998). ``rows`` holds the terms by rows, centred within each environment, and
    ``bounds`` delimits the environments.
    """
    size = len(indices)
    block, contrast, positions = np.empty((size, size)), np.empty(size), np.arange(size)
    residual = np.zeros(rows.shape[1], np.float32)
    odd_sum, even_sum, row_count = 0.0, 0.0, 0
    for e in range(len(bounds) - 1):
        if bounds[e + 1] - bounds[e] < 4 * size:
            continue
        for a in range(size):
            for b in range(size):
                block[a, b] = statistics.scatter[e, indices[a], indices[b]]
        _eliminate(block, positions)
        _substitute_back(block, contrast)
        own = residual[bounds[e] : bounds[e + 1]]
        for a in range(size):
            values, weight = rows[indices[a], bounds[e] : bounds[e + 1]], np.float32(contrast[a])
            for i in range(len(own)):
                own[i] += weight * values[i]
        square_sum = 0.0
        for value in own:
            square_sum += value * value
        if square_sum > 1e-9 * len(own):
            scale = np.float32(np.sqrt(len(own) / square_sum))
            for value in own:
                u = value * scale
                odd_sum += u * np.exp(np.float32(-0.5) * u * u)
                even_sum += abs(u) - np.sqrt(2 / np.pi)
            row_count += len(own)
    odd_weight, even_weight = 36 / (8 * np.sqrt(3) - 9), 1 / (2 - 6 / np.pi)
    gain = (odd_weight * odd_sum**2 + even_weight * even_sum**2) / max(row_count, 1)
    gain = max(gain - 0.5 * np.log1p(row_count), 0.0)  # BIC's penalty
    return gain * statistics.power * statistics.row_counts.sum() / rows.shape[1]
