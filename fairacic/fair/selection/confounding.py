"""Is an apparent parent z a cause of the target, or does it only share a hidden cause with it?

If z is a cause, the target has one slope on z. If z is confounded, the target depends only on the
noise r of z's own equation. Either their covariance or their correlation is the same in every
environment, so the slope on r is inversely proportional to its variance or its standard deviation.
The hypotheses have the same number of parameters, and coincide unless z's equation changes or z has
parents of its own.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from fairacic.fair.losses import Loss
from fairacic.fair.regression.glm import linearize_loss
from fairacic.fair.selection.configuration import CAUSAL_PRIOR_ODDS, ESTABLISHED_PROBABILITY
from fairacic.fair.selection.family_scores import (
    MECHANISM_COUNT,
    SHARED,
    Statistics,
    score_family,
)
from fairacic.fair.selection.graph_model import compute_statistics
from fairacic.fair.selection.measurement_error import compute_error_log_factors
from fairacic.fair.selection.noise_terms import SHARED_VARIANCE_MECHANISMS, replace_by_noise
from fairacic.fair.selection.posterior import Equation, GraphPosterior

UNTESTED_PROBABILITY = CAUSAL_PRIOR_ODDS / (1 + CAUSAL_PRIOR_ODDS)
# The prior alone must never establish a cause.
MAX_PRIOR_ODDS = ESTABLISHED_PROBABILITY / (1 - ESTABLISHED_PROBABILITY) - 1
MAX_PARENT_EQUATIONS = 8
CONSTANT_COVARIANCE, CONSTANT_CORRELATION = 1.0, 0.5  # the exponent on the variance of r


def compute_causal_shares(posterior: GraphPosterior, loss: Loss, eta: np.ndarray) -> np.ndarray:
    """Return, for each variable, the probability that it is a cause given that it seems a parent.

    A parent fails to be a cause if it is confounded, or if it is in the target's equation only to
    isolate the noise of one that is, or the measurement error of another parent. ``eta`` holds the
    fitted values of that equation.
    """
    model, equation = posterior.model, posterior.best_equation
    statistics = _linearize_statistics(posterior, loss, eta)
    shares = np.where(equation.parents, 1.0, UNTESTED_PROBABILITY)
    # The parents share an unknown rate of confounding, so each adds 1 to the others' prior odds.
    prior_odds = CAUSAL_PRIOR_ODDS + max(equation.parents.sum() - 1, 0)
    log_prior_odds = np.log(min(prior_odds, MAX_PRIOR_ODDS))
    for node in np.flatnonzero(equation.parents).tolist():
        # The graph's structure alone is weak evidence: an environment must have tested the parent.
        # A shift that arrives through another parent is no test, as both hypotheses predict it.
        is_node = np.arange(len(shares)) == node
        is_tested = posterior.is_shifted[posterior.add_ancestors(is_node, ~equation.parents)].any()
        log_factors, dismissed = [], []
        for own in _merge_equations(
            posterior.list_equations(node, MAX_PARENT_EQUATIONS if is_tested else 1)
        ):
            exponents = [CONSTANT_COVARIANCE]
            if own.mechanism_scores.argmax() not in SHARED_VARIANCE_MECHANISMS:
                exponents.append(CONSTANT_CORRELATION)
            for exponent in exponents:
                log_factor, nodes = _compare_hypotheses(posterior, statistics, node, own, exponent)
                log_factors.append(own.log_probability + log_factor - np.log(len(exponents)))
                dismissed.append(nodes)
        log_factor = np.logaddexp.reduce(log_factors)
        confounded = expit(log_factor - log_prior_odds) if is_tested else 1 - UNTESTED_PROBABILITY
        shares *= 1 - confounded * (np.exp(np.array(log_factors) - log_factor) @ dismissed)
    shares *= expit(log_prior_odds - compute_error_log_factors(posterior, statistics))
    shares_by_variable = np.full(model.sample.n_variables, UNTESTED_PROBABILITY)
    shares_by_variable[model.candidates] = shares[1:]
    return shares_by_variable


def _linearize_statistics(posterior: GraphPosterior, loss: Loss, eta: np.ndarray) -> Statistics:
    """Return the graph's statistics, with the target replaced by the loss's working response."""
    sample, statistics = posterior.model.sample, posterior.model.graph.statistics
    response, weights = linearize_loss(loss, sample.response, eta)
    if weights is None:
        return statistics
    weights = sample.frequencies * weights / np.average(weights, weights=sample.frequencies)
    values = np.vstack([response.T, posterior.model.values[response.shape[1] :]])
    linearized = compute_statistics(replace(sample, row_weights=weights), values, statistics.power)
    return linearized._replace(
        term_costs=statistics.term_costs, mechanism_costs=statistics.mechanism_costs
    )


def _merge_equations(equations: list[Equation]) -> list[Equation]:
    """Return the distinct equations, with probabilities that sum to 1."""
    merged: dict[bytes, Equation] = {}
    for equation in equations:
        key = equation.terms.tobytes()
        earlier = merged[key].log_probability if key in merged else -np.inf
        merged[key] = replace(
            equation, log_probability=np.logaddexp(earlier, equation.log_probability)
        )
    total = np.logaddexp.reduce([equation.log_probability for equation in merged.values()])
    return [replace(eq, log_probability=eq.log_probability - total) for eq in merged.values()]


def _compare_hypotheses(
    posterior: GraphPosterior,
    statistics: Statistics,
    node: int,
    own_equation: Equation,
    exponent: float,
) -> tuple[float, np.ndarray]:
    """Return the log Bayes factor for ``node`` being confounded with the target, not its cause.

    Also return a mask of the nodes that the confounded model drops from the target's equation.
    """
    graph, node_indices = posterior.model.graph, np.arange(len(posterior.order))
    first_column, end_column = graph.column_bounds[node : node + 2]
    scores, precisions = np.empty((2, MECHANISM_COUNT)), np.empty(len(statistics.row_counts))
    log_factor, retained = 0.0, np.zeros(len(graph.term_nodes), bool)
    for response, family in enumerate(posterior.best_equation.terms):
        is_replaced = family & (graph.term_nodes == 1 << node)
        is_replaced[:first_column] = is_replaced[end_column:] = False
        causal_score = score_family(
            statistics, np.append(np.flatnonzero(family), response), scores, precisions
        )
        if own_equation.mechanism_probabilities[SHARED] < 0.5:
            # A nonlinear function that holds where z's equation changes is of z, and not of r.
            family = is_replaced | (family & (graph.term_nodes & 1 << node == 0))
        indices = np.append(np.flatnonzero(family), response)
        equations = {
            column: [
                (1.0, np.r_[np.flatnonzero(own_equation.terms[column - first_column]), column])
            ]
            for column in np.flatnonzero(is_replaced).tolist()
        }
        confounded = replace_by_noise(graph.statistics, statistics, indices, equations, exponent)
        kept = np.arange(len(indices))
        full_score = score = score_family(confounded, kept, scores, precisions)
        instruments = own_equation.terms[:, indices[:-1]].any(axis=0) & ~is_replaced[indices[:-1]]
        for position in np.flatnonzero(instruments & is_replaced.any()):
            smaller_score = score_family(confounded, kept[kept != position], scores, precisions)
            if smaller_score > score:
                kept, score = kept[kept != position], smaller_score
        # Two true paths can also cancel, so that alone is never enough to dismiss a parent.
        log_factor += min(score, full_score + np.log(CAUSAL_PRIOR_ODDS) / 2) - causal_score
        retained[indices[kept[:-1]]] = True
    retained_nodes = np.bitwise_or.reduce(graph.term_nodes[retained]) >> node_indices & 1 == 1
    return log_factor, (posterior.best_equation.parents & ~retained_nodes) | (node_indices == node)
