"""The log posterior density of a linear model's parameters, with its gradient and information.

With m nodes, a parameter is a pair (a, b) of row indices into a table V of direction vectors. A
unit change in it changes the implied covariance C of the columns by V[a] V[b]' + V[b] V[a]'.

==================  ===========================================================
V[u]                covariance of node u with each column
V[m + u]            loading of each column on the standardized noise of node u
V[2m + u]           loading of each column on the standardized error of column u
(m + v, u)          weight of the edge u -> v, divided by the noise sd of v
(m + v, m + v)      log noise sd of v
(m + v, m + u)      correlation of the noises of u and v, which models fix at 0
(2m + v, 2m + v)    log sd of the measurement error of v
==================  ===========================================================

With G = V inv(C) V' and n rows, the Fisher information between (a, b) and (c, d) is therefore
n (G[a, c] G[b, d] + G[a, d] G[b, c]). Kernels use explicit loops, which compile much faster than
array expressions.
"""

from __future__ import annotations

from math import exp, log
from typing import NamedTuple

import numpy as np

from fairacic.acic.discovery import configuration as config
from fairacic.acic.discovery.model import Evidence, LinearModel
from fairacic.sweep import inner, kernel


class Evaluation(NamedTuple):
    """A model's log likelihood, and the tables from which its derivatives are read."""

    log_likelihood: float  # up to a constant
    total_effects: np.ndarray  # [effect, cause]
    noise_loadings: np.ndarray  # [node, standardized noise]
    gram: np.ndarray  # G = V inv(C) V'
    residual_gram: np.ndarray  # V inv(C) (S - C) inv(C) V', for the sample covariance S
    contrast_loadings: np.ndarray  # [trial contrast, standardized noise]
    contrast_residuals: np.ndarray


class Expansion(NamedTuple):
    """The log prior density at some parameters, and the log posterior's quadratic expansion."""

    log_prior: float
    gradient: np.ndarray
    information: np.ndarray  # the prior's precision is included
    prior_precision: np.ndarray


@kernel
def compute_total_effects(coefficients: np.ndarray) -> np.ndarray:
    """Return the sum over directed paths of the product of weights, indexed [effect, cause]."""
    node_count = len(coefficients)
    total = coefficients.copy()
    for node in range(node_count):
        total[node, node] = 0.0
    for mediator in range(node_count):
        for effect in range(node_count):
            weight = total[effect, mediator]
            if weight != 0:
                for cause in range(node_count):
                    total[effect, cause] += weight * total[mediator, cause]
    for node in range(node_count):
        total[node, node] += 1.0
    return total


@inner
def invert_cholesky_factor(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the inverse of the lower Cholesky factor, and the log determinant of `matrix`."""
    size, log_determinant = len(matrix), 0.0
    factor, pivot_row = matrix.copy(), np.empty(size)
    # Gaussian elimination replaces the lower triangle by the inverse of the Cholesky factor.
    for k in range(size):
        pivot = factor[k, k]
        log_determinant += log(pivot)
        scale, factor[k, k] = pivot**-0.5, 1.0
        for j in range(k + 1):
            factor[k, j] = pivot_row[j] = factor[k, j] * scale
        for i in range(k + 1, size):
            pivot_row[i] = multiplier = factor[i, k] * scale
            factor[i, k] = factor[k, i] = 0.0
            for j in range(i + 1):
                factor[i, j] -= multiplier * pivot_row[j]
    return factor, log_determinant


@inner
def invert_positive_definite(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the inverse and the log determinant, which is NaN if `matrix` is indefinite."""
    factor, log_determinant = invert_cholesky_factor(matrix)
    return np.dot(factor.T, factor), log_determinant


@inner
def compute_implied_covariances(
    model: LinearModel, total_effects: np.ndarray, column_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the noise loadings, the covariance of all nodes, and that of the measured columns."""
    node_count = len(total_effects)
    loadings, columns = np.empty((node_count, node_count)), np.empty((column_count, column_count))
    for noise in range(node_count):
        noise_sd = exp(model.coefficients[noise, noise] / 2)
        for node in range(node_count):
            loadings[node, noise] = total_effects[node, noise] * noise_sd
    nodes = np.dot(loadings, loadings.T)
    for i in range(column_count):
        for j in range(column_count):
            columns[i, j] = nodes[i, j]
    for i in range(len(model.log_error_variances)):
        columns[i, i] += exp(model.log_error_variances[i])
    return loadings, nodes, columns


@kernel
def evaluate_model(model: LinearModel, evidence: Evidence) -> Evaluation:
    """Return the Gaussian log likelihood of the observations and the trials' contrasts."""
    node_count, column_count = len(model.coefficients), len(evidence.covariance)
    total_effects = compute_total_effects(model.coefficients)
    loadings, node_covariance, implied = compute_implied_covariances(
        model, total_effects, column_count
    )
    directions = np.zeros((2 * node_count + len(model.log_error_variances), column_count))
    for node in range(node_count):
        for column in range(column_count):
            directions[node, column] = node_covariance[node, column]
            directions[node_count + node, column] = loadings[column, node]
    for column in range(len(model.log_error_variances)):
        directions[2 * node_count + column, column] = exp(model.log_error_variances[column] / 2)

    # Observations: -n / 2 (log det C + trace(inv(C) (S - C))).
    precision, deviance = invert_positive_definite(implied)
    residual = np.empty((column_count, column_count))
    for i in range(column_count):
        for j in range(column_count):
            residual[i, j] = evidence.covariance[i, j] - implied[i, j]
            deviance += precision[i, j] * residual[i, j]
    deviance *= evidence.row_count

    # Trials: the sum of squared contrast residuals.
    contrast_residuals = evidence.contrast_values.copy()
    for i in range(len(contrast_residuals)):
        for column in range(column_count):
            effect = total_effects[column, evidence.intervened[i]]
            contrast_residuals[i] -= evidence.contrasts[i, column] * effect
        deviance += contrast_residuals[i] ** 2

    whitened = np.dot(directions, precision)
    return Evaluation(
        -deviance / 2,
        total_effects,
        loadings,
        np.dot(whitened, directions.T),
        np.dot(np.dot(whitened, residual), whitened.T),
        np.dot(evidence.contrasts, loadings[:column_count]),
        contrast_residuals,
    )


@kernel
def list_parameters(model: LinearModel, column_count: int) -> np.ndarray:
    """Return the free parameters: edges, observed nodes' noises, then measurement errors."""
    node_count, count = len(model.coefficients), 0
    parameters = np.empty((node_count * (node_count + 1), 2), np.uint16)  # unsigned indexes faster
    for child in range(node_count):
        for parent in range(node_count):
            if child < column_count if parent == child else model.coefficients[child, parent] != 0:
                parameters[count, 0] = node_count + child
                parameters[count, 1] = node_count + child if parent == child else parent
                count += 1
    for column in range(len(model.log_error_variances)):
        parameters[count, 0] = parameters[count, 1] = 2 * node_count + column
        count += 1
    return parameters[:count]


@inner
def _compute_contrast_jacobian(
    evaluation: Evaluation, evidence: Evidence, parameters: np.ndarray
) -> np.ndarray:
    """Return the derivative of each trial contrast, indexed [parameter, contrast]."""
    node_count = len(evaluation.total_effects)
    jacobian = np.zeros((len(parameters), len(evidence.intervened)))
    for k in range(len(parameters)):
        child, parent = parameters[k, 0] - node_count, parameters[k, 1]
        if parent < node_count:
            for i in range(len(evidence.intervened)):
                effect = evaluation.total_effects[parent, evidence.intervened[i]]
                jacobian[k, i] = evaluation.contrast_loadings[i, child] * effect
    return jacobian


@kernel
def compute_information(
    evaluation: Evaluation, evidence: Evidence, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the likelihood's Fisher information between the parameters `rows` and `columns`."""
    information = np.dot(
        _compute_contrast_jacobian(evaluation, evidence, rows),
        _compute_contrast_jacobian(evaluation, evidence, columns).T,
    )
    gram, row_count = evaluation.gram, evidence.row_count
    for i in range(len(rows)):
        a, b = rows[i, 0], rows[i, 1]
        for j in range(len(columns)):
            c, d = columns[j, 0], columns[j, 1]
            information[i, j] += row_count * (gram[a, c] * gram[b, d] + gram[a, d] * gram[b, c])
    return information


@kernel
def compute_marginal_derivatives(
    model: LinearModel, evaluation: Evaluation, evidence: Evidence, parameters: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the likelihood's gradient and diagonal information, and each prior precision.

    The precision of Student's t is that of its normal approximation at the current weight.
    """
    node_count, count = len(model.coefficients), len(parameters)
    gradient, information, prior_precision = np.empty(count), np.empty(count), np.empty(count)
    jacobian = _compute_contrast_jacobian(evaluation, evidence, parameters)
    gram, loadings = evaluation.gram, evaluation.noise_loadings
    for k in range(count):
        a, b = parameters[k, 0], parameters[k, 1]
        gradient[k] = evidence.row_count * evaluation.residual_gram[a, b]
        information[k] = evidence.row_count * (gram[a, a] * gram[b, b] + gram[a, b] ** 2)
        for i in range(len(evidence.intervened)):
            gradient[k] += jacobian[k, i] * evaluation.contrast_residuals[i]
            information[k] += jacobian[k, i] ** 2
        if b < node_count:
            child, freedom = a - node_count, config.WEIGHT_DEGREES_OF_FREEDOM
            weight = model.coefficients[child, b] / loadings[child, child]
            prior_precision[k] = (freedom + 1) / (freedom / loadings[b, b] ** 2 + weight**2)
        elif b >= 2 * node_count:
            prior_precision[k] = (config.LOG_ERROR_COLUMN_SD / 2) ** -2
        else:
            prior_precision[k] = (
                config.LOG_NOISE_SD**-2 if a == b else config.NOISE_CORRELATION_SD**-2
            )
    return gradient, information, prior_precision


@kernel
def expand_posterior(
    model: LinearModel, evaluation: Evaluation, evidence: Evidence, parameters: np.ndarray
) -> Expansion:
    """Return the quadratic expansion of the log posterior density in `parameters`.

    `parameters` must be in the order of `list_parameters`.
    """
    coefficients, log_errors = model
    node_count, first_error = len(coefficients), len(parameters) - len(log_errors)
    gradient, _, precision = compute_marginal_derivatives(model, evaluation, evidence, parameters)
    information = compute_information(evaluation, evidence, parameters, parameters)
    log_prior, freedom = 0.0, config.WEIGHT_DEGREES_OF_FREEDOM
    for k in range(first_error):
        child, parent = parameters[k, 0] - node_count, parameters[k, 1]
        if parent < node_count:
            value = coefficients[child, parent] / evaluation.noise_loadings[child, child]
            squared_weight = (value * evaluation.noise_loadings[parent, parent]) ** 2
            log_prior += coefficients[parent, parent] / 2 - config.EDGE_PENALTY
            log_prior -= (freedom + 1) / 2 * log(1 + squared_weight / freedom)
        else:
            value = coefficients[child, child] / 2
            log_prior -= precision[k] * value**2 / 2
        gradient[k] -= precision[k] * value
        information[k, k] += precision[k]

    # The log error sds are equicorrelated: their precision matrix is precision (I - coupling 11').
    shared_variance, column_variance = config.LOG_ERROR_SHARED_SD**2, config.LOG_ERROR_COLUMN_SD**2
    coupling = shared_variance / (column_variance + len(log_errors) * shared_variance)
    log_prior += log(1 - coupling * len(log_errors)) / 2
    log_median, deviation_sum = log(config.MEDIAN_ERROR_VARIANCE), 0.0
    for log_error in log_errors:
        deviation_sum += (log_error - log_median) / 2
    for k in range(first_error, len(parameters)):
        deviation = (log_errors[k - first_error] - log_median) / 2
        shrinkage = precision[k] * (deviation - coupling * deviation_sum)
        log_prior += (log(precision[k]) - deviation * shrinkage) / 2
        gradient[k] -= shrinkage
        for j in range(first_error, len(parameters)):
            information[k, j] += precision[k] * ((j == k) - coupling)
    return Expansion(log_prior, gradient, information, precision)
