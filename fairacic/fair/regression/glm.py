"""Generalised linear fits on a design matrix, under any loss.

With several responses, a flat vector of coefficients lists each response's in turn.
"""

from dataclasses import dataclass

import numpy as np

from fairacic.fair.losses import CrossEntropy, Loss, Squared
from fairacic.fair.regression.design_matrix import DesignMatrix
from fairacic.fair.sample import Sample

MAX_NEWTON_STEPS = 60
# Gaussian prior precisions that keep log-odds finite when a column separates the classes, or an
# environment lacks one.
COEFFICIENT_PRECISION, OFFSET_PRECISION = 1e-3, 0.04


@dataclass(frozen=True)
class GLMFit:
    """One fit to all environments."""

    terms: np.ndarray
    coef: np.ndarray  # (1 + terms) by responses, the mean intercept first
    eta: np.ndarray  # the fitted values, rows by responses
    risk: float
    env_offsets: np.ndarray | None  # each environment's intercepts less the mean; None if shared


def fit_glm(
    design: DesignMatrix,
    terms: np.ndarray,
    loss: Loss,
    weights: np.ndarray | None = None,
    *,
    env_intercepts: bool = False,
) -> GLMFit:
    """Minimise the mean loss over the coefficients of ``terms``, by Newton's method.

    Parameters
    ----------
    weights : array of shape (environment_count,), optional
        Each environment's share of the mean loss; by default, its share of the rows.
    env_intercepts : bool
        Whether each environment has its own intercept.
    """
    sample, y, row_count = design.sample, design.sample.response, design.sample.counts.sum()
    weights = sample.counts / row_count if weights is None else weights
    row_weights = sample.frequencies * np.repeat(weights / sample.counts, sample.sizes)
    regressors = design.get_regressors(terms)
    prior_weight = isinstance(loss, CrossEntropy) / row_count
    ridge, offset_ridge = prior_weight * COEFFICIENT_PRECISION, prior_weight * OFFSET_PRECISION
    coef, eta = np.zeros((len(terms) + 1, y.shape[1])), np.zeros_like(y)
    offsets = np.zeros((len(weights), y.shape[1]))
    risk = np.inf if isinstance(loss, Squared) else row_weights @ loss.value(y, eta)
    for _ in range(1 if isinstance(loss, Squared) else MAX_NEWTON_STEPS):
        residual = loss.residual(y, eta)
        weighted_residual = residual * row_weights[:, None]
        curvature = loss.curvature(y, eta, sample.row_weights) * row_weights[:, None, None]
        descent = (regressors @ weighted_residual - ridge * coef).T.ravel()
        hessians = compute_weighted_grams(sample, regressors, curvature)
        hessian = hessians.sum(axis=0) + ridge * np.eye(coef.size)
        if env_intercepts:
            offset_descent = np.add.reduceat(weighted_residual, sample.bounds[:-1])
            offset_descent -= offset_ridge * offsets
            step, offset_step = _solve_with_offsets(
                hessian, descent, hessians[:, :: len(coef)], offset_descent, offset_ridge
            )
        else:
            step, offset_step = solve_symmetric(hessian, descent), np.zeros_like(offsets)
        step = step.reshape(coef.shape[::-1]).T
        change = regressors.T @ step + np.repeat(offset_step, sample.sizes, axis=0)
        for length in 0.5 ** np.arange(30):
            trial_risk = row_weights @ loss.value(y, eta + length * change)
            if trial_risk <= risk:
                break
        else:
            break
        coef, offsets = coef + length * step, offsets + length * offset_step
        eta, gain, risk = eta + length * change, risk - trial_risk, trial_risk
        if gain < 1e-3 * np.vdot(weighted_residual, residual) / row_count + 1e-5 * ridge:
            break
    coef[0] += offsets.mean(axis=0)
    offsets -= offsets.mean(axis=0)
    return GLMFit(terms, coef, eta, float(risk), offsets if env_intercepts else None)


def _solve_with_offsets(
    hessian: np.ndarray,
    descent: np.ndarray,
    cross_blocks: np.ndarray,
    offset_descent: np.ndarray,
    offset_ridge: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return Newton's steps for the coefficients and the offsets, by the Schur complement.

    ``cross_blocks`` holds each environment's Hessian rows for the intercepts.
    """
    response_count = cross_blocks.shape[1]
    offset_blocks = cross_blocks[:, :, :: len(descent) // response_count]
    ridge = (
        offset_ridge + 1e-9 * offset_blocks.mean()
    )  # the offsets are collinear with an intercept
    inverses = np.linalg.inv(offset_blocks + abs(ridge) * np.eye(response_count))
    projected = inverses @ cross_blocks
    step = solve_symmetric(
        hessian - np.tensordot(cross_blocks, projected, ((0, 1), (0, 1))),
        descent - np.tensordot(offset_descent, projected),
    )
    return step, (inverses @ offset_descent[..., None])[..., 0] - projected @ step


def linearize_loss(
    loss: Loss, y: np.ndarray, eta: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a response and row weights whose squared loss has the loss's gradient at ``eta``."""
    if isinstance(loss, Squared):
        return y, None
    weight = np.trace(loss.curvature(y, eta), axis1=1, axis2=2) / y.shape[1]
    weight = np.maximum(weight, 0.01 if isinstance(loss, CrossEntropy) else weight.max())
    return eta + loss.residual(y, eta) / weight[:, None], weight


def compute_weighted_grams(
    sample: Sample, regressors: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return each environment's sum of the Kronecker products of ``weights[i]`` and x_i x_i'.

    ``regressors`` has x_i in column i, and ``weights`` is rows by responses by responses.
    """
    term_count, response_count = len(regressors), weights.shape[1]
    grams = np.empty((len(sample.sizes), response_count, term_count, response_count, term_count))
    for a in range(response_count):
        weighted = np.ascontiguousarray(weights[:, a, : a + 1].T)[:, None] * regressors
        blocks = sample.sum_products(weighted.reshape(-1, len(weights)), regressors)
        blocks = blocks.reshape(len(grams), a + 1, term_count, term_count)  # each is symmetric
        grams[:, : a + 1, :, a], grams[:, a, :, : a + 1] = blocks, blocks.swapaxes(1, 2)
    return grams.reshape(len(grams), response_count * term_count, response_count * term_count)


def compute_whitener(matrices: np.ndarray) -> np.ndarray:
    """Return W such that ``W @ matrix @ W.T`` is diagonal with ones, for each of ``matrices``.

    A direction that a matrix lacks gets a row of zeros, so that ``W.T @ W`` is a generalised
    inverse.
    """
    diagonals = np.diagonal(matrices, axis1=-2, axis2=-1)
    floors = 1e-18 * diagonals.max(axis=-1, keepdims=True, initial=0) + 1e-300
    scales = np.sqrt(np.maximum(diagonals, floors))[..., None, :]
    eigenvalues, eigenvectors = np.linalg.eigh(matrices / scales / scales.mT)
    roots = np.sqrt(np.where(eigenvalues > 1e-10, eigenvalues, np.inf))
    return (eigenvectors / roots[..., None, :]).mT / scales


def solve_symmetric(matrix: np.ndarray, right_side: np.ndarray) -> np.ndarray:
    """Solve a positive semi-definite system, leaving its redundant directions at zero."""
    whitener = compute_whitener(matrix)
    return whitener.mT @ (whitener @ right_side)
