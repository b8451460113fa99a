"""Checks on a selected set: shifts, collinear columns, identities and outlying environments."""

import numpy as np
from scipy.special import bdtr, fdtrc

from fairacic.fair.losses import Loss
from fairacic.fair.regression.design_matrix import DesignMatrix
from fairacic.fair.regression.glm import compute_whitener, solve_symmetric
from fairacic.fair.regression.splines import SplineBasis
from fairacic.fair.sample import Sample
from fairacic.fair.selection.configuration import TEST_LEVEL
from fairacic.fair.selection.graph_model import TARGET
from fairacic.fair.selection.invariance import InvarianceTester, run_invariance_test
from fairacic.fair.selection.posterior import GraphPosterior

INTERCHANGEABLE_CORRELATION = 0.99  # partial, given the other selected variables
MAX_SHIFT_TEST_ROWS = 20_000
MAX_OUTLIER_ENVIRONMENTS = 3
MAX_QUERIES, MAX_DISTANCE_CELLS = 500, 10**7  # of the search for nearest neighbours


def has_informative_shifts(posterior: GraphPosterior) -> bool:
    """Return whether the environments change an ancestor of the target or of one of its children.

    The best graph must say so, and so must a test that does not assume Gaussian noise.
    """
    is_target = np.arange(len(posterior.order)) == TARGET
    relevant = posterior.add_ancestors(is_target | posterior.edges[:, TARGET]) & ~is_target
    # One test on all the columns would lack power, as each one's shift is absorbed by the others.
    model, families = posterior.model, posterior.edges | np.eye(len(relevant), dtype=bool)
    return any(
        compute_shift_pvalues(model.sample, model.to_variables(family)).min() < TEST_LEVEL
        for family in families[relevant & posterior.is_shifted]
    )


def has_repeated_units(sample: Sample, loss: Loss, candidates: np.ndarray) -> bool:
    """Return whether the environments hold the same undeclared units, and so expose nothing.

    In independent samples, a row's nearest neighbour is in its own environment at least as often
    as chance predicts (Schilling, 1986); a unit that recurs is its own neighbour in another. The
    distance, and a linear fit that must pass the invariance test, use the mask ``candidates``.
    """
    sample = sample.select_variables(candidates)
    design, row_count = SplineBasis().build_design(sample, []), len(sample.response)
    if (
        sample.groups is not None
        or not run_invariance_test(design, candidates[candidates], loss, None, True).passes
    ):
        return False
    rng, points = np.random.default_rng(0), np.c_[sample.columns, sample.response]
    points += 1e-4 * rng.normal(size=points.shape)  # breaks ties at random
    queries = rng.choice(
        row_count, min(row_count, MAX_DISTANCE_CELLS // row_count + 1, MAX_QUERIES), replace=False
    )
    distances = np.sum(points**2, axis=1) - 2 * points[queries] @ points.T
    distances[np.arange(len(queries)), queries] = np.inf
    env_codes = sample.env_codes
    matches = np.sum(env_codes[distances.argmin(axis=1)] == env_codes[queries])
    chance = np.mean((sample.sizes[env_codes[queries]] - 1) / (row_count - 1))
    return bool(bdtr(matches, len(queries), chance) < TEST_LEVEL**2)


def compute_shift_pvalues(sample: Sample, support: np.ndarray) -> np.ndarray:
    """Test that each variable of ``support`` is alike everywhere, given the target and the others.

    The test compares the environments' means of a variable's residual, of its absolute value, and
    of its product with the target. A category has one residual for each level, so the result does
    not depend on the reference level. It returns one p-value for each variable of ``support``.
    """
    sample = sample.select_variables(support).thinned(MAX_SHIFT_TEST_ROWS)
    column_count = len(sample.owner)
    if len(sample.sizes) == 1 or not column_count:
        return np.full(support.sum(), np.nan)
    values, weights = np.vstack([sample.columns.T, sample.response.T]), sample.frequencies
    values -= np.average(values, axis=1, weights=weights)[:, None]
    covariance = (values * weights) @ values.T / weights.sum()
    precision, pvalues = np.linalg.inv(covariance + 1e-9 * np.eye(len(values))), []
    for variable in range(sample.n_variables):
        own = np.flatnonzero(sample.owner == variable)
        residuals = np.linalg.solve(precision[np.ix_(own, own)], precision[own] @ values)
        if len(own) > 1:
            residuals = _add_reference_level(values[own], residuals)
        features = np.vstack(
            [residuals, np.abs(residuals), *(residuals * y for y in values[column_count:])]
        )
        pvalues.append(_compare_means(sample, features).min() * len(features))
    return np.minimum(pvalues, 1)


def _add_reference_level(indicators: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return the ``residuals`` of a category's ``indicators``, and that of its reference level.

    On the scale of 0 and 1 they sum to zero. A level that a subsample lacks gets a residual of 0.
    """
    spreads = np.ptp(indicators, axis=1, keepdims=True)
    residuals = residuals / np.where(spreads > 0, spreads, np.inf)
    has_reference = (indicators == indicators.min(axis=1, keepdims=True)).all(axis=0).any()
    return np.vstack([residuals, -residuals.sum(axis=0) * has_reference])


def _compare_means(sample: Sample, values: np.ndarray) -> np.ndarray:
    """Return the p-value that each row of ``values`` has one mean in all environments.

    This is the test of Brown and Forsythe (1974), which allows unequal variances and, unlike
    Welch's, holds its level when the environments are many and small.
    """
    counts, means = sample.counts, sample.compute_means(values).T
    variances = (
        sample.compute_means(sample.remove_means(values) ** 2).T
        * counts
        / np.maximum(counts - 1, 0.5)
    )
    shares = counts / counts.sum()
    between = (means - (means @ shares)[:, None]) ** 2 @ counts
    terms = variances * (1 - shares) + 1e-18
    expected = terms.sum(axis=1)
    # Mehrotra's (1997) degrees of freedom for the numerator, and Satterthwaite's below it.
    numerator = expected**2 / (variances**2 @ (1 - 2 * shares) + (variances @ shares) ** 2 + 1e-36)
    denominator = expected**2 / (terms**2 @ (1 / np.maximum(counts - 1, 0.5)))
    return fdtrc(numerator, denominator, between / expected)


def find_collinear_pairs(sample: Sample, support: np.ndarray) -> list[tuple[int, int]]:
    """Return pairs of a selected variable and another that could replace it."""
    columns, weights = sample.columns.T, sample.frequencies / sample.counts.sum()
    selected, others = np.flatnonzero(support[sample.owner]), np.flatnonzero(~support[sample.owner])
    covariances = (columns[selected] * weights) @ columns.T  # the columns are standardised
    whitener, cross = compute_whitener(covariances[:, selected]), covariances[:, others]
    precision = whitener.T @ whitener
    slopes = precision @ cross
    unexplained = np.abs(1 - np.sum(slopes * cross, axis=0)) + 1e-9
    explained = slopes**2 / (precision.diagonal()[:, None] + 1e-300)
    matches = np.argwhere(explained > INTERCHANGEABLE_CORRELATION**2 * (explained + unexplained))
    owner, widths = sample.owner.tolist(), np.bincount(sample.owner)
    pairs = [(owner[selected[a]], owner[others[b]]) for a, b in matches]
    return [(a, b) for a, b in dict.fromkeys(pairs) if widths[a] == widths[b]]


def find_identity(sample: Sample, candidates: np.ndarray) -> np.ndarray | None:
    """Return the variables among ``candidates`` of which the target is an exact linear function."""
    columns = np.flatnonzero(candidates[sample.owner])
    regressors = np.vstack([np.ones(len(sample.response)), sample.columns.T[columns]])
    coef = solve_symmetric(regressors @ regressors.T, regressors @ sample.response)
    error = np.mean((sample.response - regressors.T @ coef) ** 2)
    # With few distinct rows, enough columns fit any target.
    if error > 1e-14 or 2 * len(columns) > len(np.unique(sample.columns[:, columns], axis=0)):
        return None
    is_used = (np.abs(coef[1:]) > 1e-6).any(axis=1)
    return np.isin(np.arange(len(candidates)), sample.owner[columns[is_used]])


def find_outlier_environments(tester: InvarianceTester, support: np.ndarray) -> np.ndarray | None:
    """Return the indices of a minority of environments without which ``support`` is invariant."""
    design, sample = tester.design, tester.design.sample
    ranked = np.argsort(-tester.test(support).gaps, kind="stable")[:MAX_OUTLIER_ENVIRONMENTS]
    for removed in (*ranked[:, None], *(ranked[:count] for count in range(2, len(ranked) + 1))):
        if len(sample.sizes) > 2 * len(removed):
            rows = np.repeat(~np.isin(range(len(sample.sizes)), removed), sample.sizes)
            rest = DesignMatrix(
                sample.subset(rows), design.features[rows], design.terms, design.in_predictor
            )
            test = run_invariance_test(rest, support, tester.loss, None, tester.env_intercepts)
            if test.passes and test.freedom:
                return np.sort(removed)
    return None
