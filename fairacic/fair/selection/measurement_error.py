"""Is an apparent parent z a cause of the target, or a proxy for parents measured with error?

The best estimate of the true value of a parent x is x - s r / Var(r), where s is the error's
variance and r is the residual of x given the other parents, z among them. A proxy therefore enters
the target's equation only through such terms. We suppose that one parent has errors, or that all
have the same share of their variance. Either hypothesis has as many parameters as the causal one,
and coincides with it unless the parents' regressions on each other differ between environments.
"""

from collections.abc import Iterator

import numpy as np

from fairacic.fair.regression.glm import compute_whitener
from fairacic.fair.selection.configuration import MAX_ERROR_SHARE
from fairacic.fair.selection.family_scores import MECHANISM_COUNT, Statistics, score_family
from fairacic.fair.selection.noise_terms import replace_by_noise
from fairacic.fair.selection.posterior import GraphPosterior

ERROR_SHARES = np.linspace(0, MAX_ERROR_SHARE, 61)


def compute_error_log_factors(posterior: GraphPosterior, statistics: Statistics) -> np.ndarray:
    """Return each node's log Bayes factor for being a proxy of other parents, not a cause.

    Only a node that has one column, and enters the target's equation linearly, can be either.
    ``statistics`` are the graph's, with the loss's working response for the target.
    """
    graph, families = posterior.model.graph, posterior.best_equation.terms
    columns, is_used = graph.column_bounds[:-1], families.sum(axis=0) > 0
    term_counts = (graph.term_nodes[is_used] >> np.arange(len(columns))[:, None] & 1).sum(axis=1)
    is_eligible = (np.diff(graph.column_bounds) == 1) & (term_counts == 1) & is_used[columns]
    scores, precisions = np.empty((2, MECHANISM_COUNT)), np.empty(len(statistics.row_counts))
    log_factors = np.zeros(len(graph.term_nodes))
    for response, family in enumerate(families):
        terms = np.flatnonzero(family)
        indices = np.append(terms, response)
        # The columns are standardised, so these are shares of their variances over all rows.
        within = statistics.scatter[:, indices[:, None], indices].sum(axis=0)
        covariance = within / statistics.row_counts.sum()
        proxy_scores = np.full(len(terms), -np.inf)
        for proxy, weights in find_proxies(covariance, np.isin(terms, columns[is_eligible])):
            noise = [
                (weights[source], np.append(np.delete(terms, source), terms[source]))
                for source in np.flatnonzero(weights)
            ]
            replaced = replace_by_noise(
                graph.statistics, statistics, indices, {int(terms[proxy]): noise}
            )
            score = score_family(replaced, np.arange(len(indices)), scores, precisions)
            proxy_scores[proxy] = max(proxy_scores[proxy], score)
        log_factors[terms] += proxy_scores - score_family(statistics, indices, scores, precisions)
    return np.where(is_eligible, log_factors[columns], -np.inf)


def find_proxies(
    covariance: np.ndarray, is_eligible: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each regressor whose slope vanishes on correcting for errors in one, or in all.

    With its index comes the weight of each regressor's residual in the bias that the errors cause.

    Parameters
    ----------
    covariance : array of shape (term_count + 1, term_count + 1)
        Of the regressors and then the response.
    is_eligible : boolean array of shape (term_count,)
        The regressors that may have errors, or be proxies.
    """
    if is_eligible.sum() < 2:
        return
    whitener, cross = compute_whitener(covariance[:-1, :-1]), covariance[:-1, -1]
    residual_precisions = np.sum(whitener**2, axis=0)
    for has_error in (*np.diag(is_eligible)[is_eligible], is_eligible):
        # Solve (covariance - share * diag(has_error)) slopes = cross, for every share at once.
        eigenvalues, eigenvectors = np.linalg.eigh((whitener * has_error) @ whitener.T)
        shares, basis = ERROR_SHARES[ERROR_SHARES * eigenvalues[-1] < 1], eigenvectors.T @ whitener
        slopes = (basis @ cross / (1 - np.outer(shares, eigenvalues))) @ basis
        slopes = slopes[slopes @ cross < covariance[-1, -1]]  # the target keeps some noise
        is_reversed = (slopes * slopes[:1] < 0) & is_eligible
        for proxy in np.flatnonzero(is_reversed.any(axis=0)).tolist():
            weights = slopes[is_reversed[:, proxy].argmax()] * residual_precisions * has_error
            weights[proxy] = 0
            yield proxy, weights / np.abs(weights).max()
