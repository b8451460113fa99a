"""Fit one linear model by Fisher scoring, with stepwise selection of its edges."""

from __future__ import annotations

from math import exp, log

import numpy as np

from fairacic.acic.discovery import configuration as config
from fairacic.acic.discovery.likelihood import (
    Evaluation,
    Expansion,
    compute_information,
    compute_marginal_derivatives,
    compute_total_effects,
    evaluate_model,
    expand_posterior,
    invert_positive_definite,
    list_parameters,
)
from fairacic.acic.discovery.model import Evidence, LinearModel
from fairacic.acic.discovery.order_search import PLACEHOLDER_WEIGHT
from fairacic.sweep import inner, kernel

FAILED_SCORE = -1e18


@kernel
def fit_fisher_scoring(
    model: LinearModel,
    evidence: Evidence,
    precedence: np.ndarray,
    edge_log_odds: np.ndarray,
    min_score: float,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Maximize the Laplace approximation of the log posterior probability of a structure.

    Parameters
    ----------
    model : LinearModel
        The starting point, which is overwritten.
    precedence : array
        Entry [later, earlier] is 1 where no path may lead from `later` to `earlier`.
    edge_log_odds : array, indexed [child, parent]
        Added to the gain from having an edge: -inf forbids it and inf requires it. An edge that
        changes gets an infinite entry, so that it changes once at most.
    min_score : float
        Iteration stops early once this score is out of reach.

    Returns
    -------
    The best score reached, or FAILED_SCORE, and the two arrays of the model that has it.
    """
    column_count = len(evidence.covariance)
    best_score = FAILED_SCORE
    best = model.coefficients.copy(), model.log_error_variances.copy()
    for _ in range(config.MAX_ITERATIONS):
        evaluation = evaluate_model(model, evidence)
        parameters = list_parameters(model, column_count)
        expansion = expand_posterior(model, evaluation, evidence, parameters)
        covariance, log_determinant = invert_positive_definite(expansion.information)
        score = evaluation.log_likelihood + expansion.log_prior - log_determinant / 2
        step, step_gain = _compute_newton_step(covariance, expansion.gradient)
        if not (abs(score) < np.inf and -1e-6 <= step_gain < np.inf):
            break
        if score > best_score:
            best_score, best = score, (model.coefficients.copy(), model.log_error_variances.copy())
        selects_edges = step_gain < config.SELECTION_TOLERANCE
        if selects_edges and _delete_edges(
            model, edge_log_odds, parameters, expansion.prior_precision, covariance, step
        ):
            _apply_step(model, parameters, step, column_count)
            continue
        damping = _compute_damping(expansion, step)
        if selects_edges:
            candidates = list_omitted_edges(model.coefficients, precedence, edge_log_odds)
            edge_gain = _add_best_edge(
                model, edge_log_odds, evaluation, evidence, parameters, candidates, covariance, step
            )
            converged = edge_gain == 0 and step_gain < config.CONVERGENCE_TOLERANCE
            score_bound = score + step_gain + config.GAIN_BOUND_FACTOR * (edge_gain + 2)
            if converged or score_bound < min_score:
                break
        for k in range(len(step)):
            step[k] -= damping[k]
        _apply_step(model, parameters, step, column_count)
    return best_score, best[0], best[1]


@inner
def _compute_newton_step(covariance: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
    """Return `covariance @ gradient`, and the gain in score that this step predicts."""
    step, gain = np.zeros(len(gradient)), 0.0
    for i in range(len(gradient)):
        for j in range(len(gradient)):
            step[j] += covariance[i, j] * gradient[i]
    for i in range(len(gradient)):
        gain += step[i] * gradient[i] / 2
    return step, gain


@inner
def _compute_damping(expansion: Expansion, step: np.ndarray) -> np.ndarray:
    """Return the amount by which Levenberg's damping shortens `step`, or 0 for a short step.

    Weakly identified hidden nodes give the likelihood curved ridges, on which full steps diverge.
    """
    squared_length = 0.0
    for change in step:
        squared_length += change**2
    if squared_length < config.MAX_UNDAMPED_STEP**2:
        return np.zeros(len(step))
    information, gradient = expansion.information.copy(), step.copy()
    for k in range(len(step)):
        information[k, k] += config.DAMPING
        gradient[k] *= config.DAMPING
    return _compute_newton_step(invert_positive_definite(information)[0], gradient)[0]


@kernel
def list_omitted_edges(
    coefficients: np.ndarray, precedence: np.ndarray, edge_log_odds: np.ndarray
) -> np.ndarray:
    """Return the absent edges that are allowed and would close no cycle.

    Each row is (node_count + child, parent), as in `list_parameters`.
    """
    node_count, count = len(coefficients), 0
    adjacency = np.empty((node_count, node_count))
    for child in range(node_count):
        for parent in range(node_count):
            adjacency[child, parent] = precedence[child, parent] + (
                coefficients[child, parent] != 0
            )
    path_counts = compute_total_effects(adjacency)
    parameters = np.empty((node_count**2, 2), np.uint16)
    for child in range(node_count):
        for parent in range(node_count):
            allowed = path_counts[parent, child] == 0 and edge_log_odds[child, parent] > -np.inf
            if allowed and coefficients[child, parent] == 0:
                parameters[count, 0], parameters[count, 1] = node_count + child, parent
                count += 1
    return parameters[:count]


@inner
def _delete_edges(
    model: LinearModel,
    edge_log_odds: np.ndarray,
    parameters: np.ndarray,
    prior_precision: np.ndarray,
    covariance: np.ndarray,
    step: np.ndarray,
) -> bool:
    """Delete edges while the Savage-Dickey ratio favors that; return whether any was deleted.

    The posterior `covariance` and the `step` are conditioned, in place, on each deletion.
    """
    coefficients, node_count, deleted = model.coefficients, len(model.coefficients), False
    while True:
        best_index, best_gain, best_value = -1, 0.0, 0.0
        for k in range(len(parameters)):
            child, parent = parameters[k, 0] - node_count, parameters[k, 1]
            if parent < node_count and coefficients[child, parent] != 0:
                value = coefficients[child, parent] * exp(-coefficients[child, child] / 2) + step[k]
                variance = covariance[k, k]
                log_bayes_factor = (value**2 / variance + log(variance * prior_precision[k])) / 2
                gain = config.EDGE_PENALTY - log_bayes_factor - edge_log_odds[child, parent]
                if gain > best_gain:
                    best_index, best_gain, best_value = k, gain, value
        if best_index < 0:
            return deleted
        pivot_row = covariance[best_index].copy()
        for i in range(len(parameters)):
            slope = pivot_row[i] / pivot_row[best_index]
            step[i] -= slope * best_value
            for j in range(len(parameters)):
                covariance[i, j] -= slope * pivot_row[j]
        child, parent = parameters[best_index, 0] - node_count, parameters[best_index, 1]
        coefficients[child, parent], edge_log_odds[child, parent], deleted = 0.0, -np.inf, True


@inner
def _add_best_edge(
    model: LinearModel,
    edge_log_odds: np.ndarray,
    evaluation: Evaluation,
    evidence: Evidence,
    parameters: np.ndarray,
    candidates: np.ndarray,
    covariance: np.ndarray,
    step: np.ndarray,
) -> float:
    """Add the candidate that a score test favors most and update `step`; return its gain, or 0."""
    node_count, count = len(model.coefficients), 0
    gradient, information, prior = compute_marginal_derivatives(
        model, evaluation, evidence, candidates
    )
    # Screen the candidates, since adjusting one for the fitted parameters takes quadratic time.
    for k in range(len(candidates)):
        if gradient[k] ** 2 > config.MIN_SCORE_STATISTIC * information[k]:
            candidates[count, 0], candidates[count, 1] = candidates[k, 0], candidates[k, 1]
            gradient[count], prior[count] = gradient[k], prior[k]
            information[count] = information[k] + prior[k]
            count += 1
    cross_information = compute_information(evaluation, evidence, parameters, candidates[:count])
    slopes = np.dot(covariance, cross_information)
    for i in range(len(parameters)):
        for k in range(count):
            gradient[k] -= cross_information[i, k] * step[i]
            information[k] -= cross_information[i, k] * slopes[i, k]

    best_index, best_gain = -1, 0.0
    for k in range(count):
        log_bayes_factor = (gradient[k] ** 2 / information[k] + log(prior[k] / information[k])) / 2
        log_odds = edge_log_odds[candidates[k, 0] - node_count, candidates[k, 1]]
        gain = log_bayes_factor + log_odds - config.EDGE_PENALTY
        if gain > best_gain:
            best_index, best_gain = k, gain
    if best_index >= 0:
        child, parent = candidates[best_index, 0] - node_count, candidates[best_index, 1]
        value = gradient[best_index] / information[best_index]
        weight = value * evaluation.noise_loadings[child, child] + PLACEHOLDER_WEIGHT
        model.coefficients[child, parent], edge_log_odds[child, parent] = weight, np.inf
        for i in range(len(parameters)):
            step[i] -= slopes[i, best_index] * value
    return best_gain


@inner
def _apply_step(
    model: LinearModel, parameters: np.ndarray, step: np.ndarray, column_count: int
) -> None:
    """Move by `step`, shortened until no hidden node's weight exceeds MAX_HIDDEN_WEIGHT_STEP."""
    coefficients, node_count = model.coefficients, len(model.coefficients)
    largest_change = config.MAX_HIDDEN_WEIGHT_STEP
    for k in range(len(parameters)):
        child, parent = parameters[k, 0] - node_count, parameters[k, 1]
        if parent < node_count:
            step[k] *= exp(coefficients[child, child] / 2)
            if parent >= column_count and coefficients[child, parent] != 0:
                largest_change = max(largest_change, abs(step[k]))
    for k in range(len(parameters)):
        child, parent = parameters[k, 0] - node_count, parameters[k, 1]
        change = step[k] * config.MAX_HIDDEN_WEIGHT_STEP / largest_change
        if parent < node_count:
            if coefficients[child, parent] != 0:
                coefficients[child, parent] += change
            continue
        # The covariance is linear in a variance, so the step is taken on that scale.
        log_variance_ratio = log(max(1 + 2 * change, 0.2))
        if child < node_count:
            coefficients[child, child] += log_variance_ratio
        else:
            model.log_error_variances[child - node_count] += log_variance_ratio
