"""Test whether one predictor on a set of variables fits every environment.

The hypothesis is (2.1): in each environment, the residual is uncorrelated with each of the
discriminators' terms on the set. The statistic is Hansen's (1982) J for overidentifying
restrictions. It estimates their variance row by row, so the noise may differ between environments
and with the variables.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc, chdtri, chndtr

from fairacic.fair.losses import Loss
from fairacic.fair.regression.design_matrix import DesignMatrix
from fairacic.fair.regression.glm import GLMFit, compute_weighted_grams, compute_whitener, fit_glm
from fairacic.fair.regression.inference import SlopeInference, infer_slopes
from fairacic.fair.sample import Sample
from fairacic.fair.selection.configuration import ESTABLISHED_PROBABILITY, GAP_TOLERANCE, TEST_LEVEL


@dataclass(frozen=True)
class InvarianceTestResult:
    """The pooled fit on one set of variables, and the evidence against its invariance.

    An environment's *gap* is the share of its residual variance that a fit of its own would remove.
    """

    support: np.ndarray
    fit: GLMFit
    dispersion: float  # the fall in risk that would remove all of the residual variance
    statistic: float
    freedom: int
    pvalue: float
    gaps: np.ndarray
    mean_gap: float
    fits_closely: bool  # whether neither the mean gap nor any one is clearly above the tolerance

    @property
    def gap(self) -> float:
        """The largest gap."""
        return float(self.gaps.max())

    @property
    def passes(self) -> bool:
        """Whether the exact test does not reject invariance."""
        return self.pvalue >= TEST_LEVEL

    @property
    def nearly_passes(self) -> bool:
        """Whether the set passes, or fails by a gap that misfit could explain."""
        return self.passes or self.fits_closely


@dataclass(frozen=True)
class InvarianceTester:
    """Runs :func:`run_invariance_test` on sets of variables of one design, each only once."""

    design: DesignMatrix
    loss: Loss
    weights: np.ndarray | None = None
    env_intercepts: bool = False
    results: dict[bytes, InvarianceTestResult] = field(default_factory=dict)

    def test(self, support: np.ndarray) -> InvarianceTestResult:
        """Return the fit on the mask ``support`` and the evidence against its invariance."""
        if (key := support.tobytes()) not in self.results:
            self.results[key] = run_invariance_test(
                self.design, support, self.loss, self.weights, self.env_intercepts
            )
        return self.results[key]

    def test_toggled(self, support: np.ndarray, variable: int) -> InvarianceTestResult:
        """Test ``support`` with ``variable`` added, or dropped if it is there."""
        return self.test(support ^ (np.arange(len(support)) == variable))

    def infer_slopes(self, support: np.ndarray) -> SlopeInference:
        """Return the sampling distribution of the slopes of the fit on ``support``."""
        return infer_slopes(self.design, self.test(support).fit, self.loss, self.weights)


class _Conditions(NamedTuple):
    """Each environment's moment conditions, whitened so that their variance is the identity."""

    whiteners: np.ndarray  # environments by conditions by conditions
    moments: np.ndarray  # environments by conditions
    jacobians: np.ndarray  # their slopes in the coefficient of every term


class _Misfit(NamedTuple):
    """What no choice of coefficients explains of the whitened conditions."""

    residuals: np.ndarray  # environments by conditions
    freedom: int
    own_directions: np.ndarray  # orthonormal bases of what each environment's coefficients explain
    shared_directions: np.ndarray  # an orthonormal basis of what the shared ones explain

    @property
    def statistic(self) -> float:
        """Hansen's J: the sum of the squared residual conditions."""
        return float(np.sum(self.residuals**2))


class _Gaps(NamedTuple):
    """The fields of :class:`InvarianceTestResult` that measure the size of a misfit."""

    gaps: np.ndarray
    mean_gap: float
    fits_closely: bool


def run_invariance_test(
    design: DesignMatrix,
    support: np.ndarray,
    loss: Loss,
    weights: np.ndarray | None = None,
    env_intercepts: bool = False,
) -> InvarianceTestResult:
    """Fit the predictor on ``support``, and test its invariance.

    ``weights`` and ``env_intercepts`` are those of :func:`fit_glm`. With an intercept for each
    environment, the test is of the slopes alone.
    """
    sample, y = design.sample, design.sample.response
    fit = fit_glm(design, design.find_terms(support), loss, weights, env_intercepts=env_intercepts)
    tested = np.r_[fit.terms, design.find_terms(support, predictor=False)]
    regressors, residual = design.get_regressors(tested), loss.residual(y, fit.eta)
    moments, jacobians, variances = _sum_conditions(
        sample, regressors, residual, loss.curvature(y, fit.eta, sample.row_weights)
    )
    if env_intercepts:  # a residual about its environment's mean is slightly too small
        variances *= (sample.counts / np.maximum(sample.counts - 1, 1))[:, None, None]
    conditions = _whiten(moments, jacobians, variances)
    positions = np.arange(moments.shape[1]).reshape(-1, len(tested) + 1)
    intercepts, fitted = positions[:, 0], positions[:, : len(fit.terms) + 1].ravel()
    linear = positions[:, np.r_[True, tested < len(sample.owner)]].ravel()
    own = intercepts if env_intercepts else intercepts[:0]
    misfit = _compute_misfit(conditions, fitted, own)
    gaps = _measure_gaps(misfit, conditions, sample)

    if sample.groups is not None:
        scores = (residual.T[:, None] * regressors).reshape(positions.size, -1)
        pvalue = _compute_grouped_pvalue(sample, scores, conditions, misfit)
    else:
        pvalue = _compute_pvalue(misfit, conditions, sample)
    if sample.groups is None and len(linear) < positions.size and len(moments) > 1:
        # Most shifts show in the linear terms, where many further terms would dilute them.
        if len(moments) * len(linear) < 4 * len(fitted):
            linear_pvalue = _compare_misfits(misfit, _compute_misfit(conditions, fitted, linear))
        else:  # enough conditions to do without the rest, which could saturate a small environment
            subset = _whiten(
                moments[:, linear], jacobians[:, linear], variances[:, linear][..., linear]
            )
            linear_misfit = _compute_misfit(subset, fitted, own)
            linear_pvalue = _compute_pvalue(linear_misfit, subset, sample)
            linear_gaps = _measure_gaps(linear_misfit, subset, sample)
            gaps = linear_gaps if linear_gaps.mean_gap > gaps.mean_gap else gaps
        pvalue = _combine_pvalues(pvalue, linear_pvalue)
    if sample.groups is None and len(moments) > 1 and not env_intercepts:
        # A shift in a variable's mean shows in the intercepts alone, so they get a test too.
        intercept_pvalue = _compare_misfits(misfit, _compute_misfit(conditions, fitted, intercepts))
        pvalue = _combine_pvalues(pvalue, intercept_pvalue)

    row_weights = np.ones(len(moments)) if weights is None else weights / sample.counts
    spread, curvature = (
        row_weights @ sums[:, intercepts, intercepts] for sums in (variances, jacobians)
    )
    return InvarianceTestResult(
        support=support,
        fit=fit,
        dispersion=float(np.mean(spread / curvature) / 2),
        statistic=misfit.statistic,
        freedom=misfit.freedom,
        pvalue=pvalue,
        **gaps._asdict(),
    )


def _measure_gaps(misfit: _Misfit, conditions: _Conditions, sample: Sample) -> _Gaps:
    """Return the size of the misfit, as shares of the residual variance."""
    ranks = _count_conditions(conditions)
    freedoms = ranks * misfit.freedom / max(ranks.sum(), 1)
    statistics = np.sum(misfit.residuals**2, axis=1)
    # Among many environments some exceed the rest by chance, in proportion to the others' misfit.
    overdispersion = np.maximum(
        (misfit.statistic - statistics) / (misfit.freedom - freedoms + 1e-9), 1
    )
    excess = statistics - overdispersion * chdtri(freedoms + 1e-9, TEST_LEVEL / len(ranks))
    # The test of close fit (Browne and Cudeck, 1992) refers J to a noncentral distribution.
    noncentrality = GAP_TOLERANCE * sample.counts.sum()
    is_close = (
        chndtr(misfit.statistic, max(misfit.freedom, 1), noncentrality) < ESTABLISHED_PROBABILITY
    )
    return _Gaps(
        gaps=np.clip((statistics - freedoms) / sample.counts, 0, 1),
        mean_gap=float(max(misfit.statistic - misfit.freedom, 0) / sample.counts.sum()),
        fits_closely=bool(is_close and np.all(excess < GAP_TOLERANCE * sample.counts)),
    )


def _sum_conditions(
    sample: Sample, regressors: np.ndarray, residual: np.ndarray, curvature: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each environment's sums of residual times term, their Jacobian and their variance."""
    weights = sample.frequencies[:, None, None]
    # The floor stops the rounding errors of an exact fit from counting as evidence.
    squares = residual[:, :, None] * residual[:, None, :] + 1e-16 * np.eye(residual.shape[1])
    moments = sample.sum_products(residual.T * sample.frequencies, regressors).reshape(
        len(sample.sizes), -1
    )
    jacobians = compute_weighted_grams(sample, regressors, curvature * weights)
    variances = compute_weighted_grams(sample, regressors, squares * weights)
    # With few rows for each condition that estimate is rough, and the test loses its power. It
    # is shrunk towards the one for homoscedastic noise within the environment.
    shrinkage = 1 / (1 + (sample.counts / (5 * moments.shape[1])) ** 2)[:, None, None]
    scales = variances[:, :1, :1] / np.maximum(jacobians[:, :1, :1], 1e-300)
    return moments, jacobians, (1 - shrinkage) * variances + shrinkage * scales * jacobians


def _whiten(moments: np.ndarray, jacobians: np.ndarray, variances: np.ndarray) -> _Conditions:
    """Scale each environment's conditions and Jacobian by its inverse root variance."""
    whiteners = compute_whitener(variances)
    return _Conditions(whiteners, (whiteners @ moments[..., None])[..., 0], whiteners @ jacobians)


def _count_conditions(conditions: _Conditions) -> np.ndarray:
    """Return each environment's number of linearly independent moment conditions."""
    return conditions.whiteners.any(axis=2).sum(axis=1)


def _compute_misfit(conditions: _Conditions, fitted: np.ndarray, own: np.ndarray) -> _Misfit:
    """Project out the ``fitted`` coefficients, and let those in ``own`` differ by environment."""
    shared = np.setdiff1d(fitted, own)
    own_directions = _orthonormalize(conditions.jacobians[..., own])
    values = np.concatenate(
        [conditions.moments[..., None], conditions.jacobians[..., shared]], axis=2
    )
    values = (values - own_directions @ (own_directions.mT @ values)).reshape(-1, len(shared) + 1)
    shared_directions = _orthonormalize(values[:, 1:])
    residuals = values[:, 0] - shared_directions @ (values[:, 0] @ shared_directions)
    rank = own_directions.any(axis=1).sum() + shared_directions.any(axis=0).sum()
    freedom = int(_count_conditions(conditions).sum() - rank)
    return _Misfit(
        residuals.reshape(conditions.moments.shape), freedom, own_directions, shared_directions
    )


def _orthonormalize(directions: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the columns, with zeros for redundant ones."""
    return directions @ compute_whitener(directions.mT @ directions).mT


def _compute_pvalue(misfit: _Misfit, conditions: _Conditions, sample: Sample) -> float:
    """Return the tail probability of J, which is bounded and so varies less than a chi-squared."""
    ranks = _count_conditions(conditions)
    variance_ratio = max(
        np.average((sample.counts - ranks) / (sample.counts + 2), weights=ranks), 0.5
    )
    return _compute_tail(misfit.statistic / variance_ratio, misfit.freedom / variance_ratio)


def _compare_misfits(restricted: _Misfit, relaxed: _Misfit) -> float:
    """Return the p-value of the fall in J from a restricted fit to a relaxed one."""
    return _compute_tail(
        restricted.statistic - relaxed.statistic, restricted.freedom - relaxed.freedom
    )


def _compute_grouped_pvalue(
    sample: Sample, scores: np.ndarray, conditions: _Conditions, misfit: _Misfit
) -> float:
    """Return the tail probability of J when only the groups are independent.

    J is the squared length of a sum of one vector for each group. Its mean and variance under
    random changes of their signs give a scaled chi-squared distribution (Satterthwaite).
    """
    assert sample.groups is not None
    own, condition_count = misfit.own_directions, len(scores)
    transforms = conditions.whiteners - own @ (own.mT @ conditions.whiteners)
    blocks = []
    for rows, transform in zip(sample.environments, transforms, strict=True):
        group_count = len(np.unique(sample.groups[rows]))
        inflation = group_count / max(group_count - 1, 1) if own.size else 1.0
        blocks.append(np.sqrt(inflation) * transform @ (scores[:, rows] * sample.frequencies[rows]))
    offsets = sample.env_codes * condition_count
    indices = (
        np.tile(sample.groups, condition_count),
        (offsets + np.arange(condition_count)[:, None]).ravel(),
    )
    sums = csr_array((np.hstack(blocks).ravel(), indices))  # groups by all conditions
    absorbed = sums @ misfit.shared_directions
    squared_lengths = (sums**2).sum(axis=1) - np.sum(absorbed**2, axis=1)
    products = sums @ sums.T if sums.shape[0] < sums.shape[1] else sums.T @ sums
    all_pairs = (
        (products**2).sum()
        - 2 * np.sum((sums.T @ absorbed) ** 2)
        + np.sum((absorbed.T @ absorbed) ** 2)
    )
    mean, half_variance = squared_lengths.sum(), all_pairs - np.sum(squared_lengths**2)
    if half_variance <= 1e-12 * mean**2 or not misfit.freedom:
        return 1.0
    return _compute_tail(misfit.statistic * mean / half_variance, mean**2 / half_variance)


def _combine_pvalues(first: float, second: float) -> float:
    """Return the smaller of two p-values, with Šidák's correction."""
    smaller = min(first, second)
    return smaller * (2 - smaller)


def _compute_tail(statistic: float, freedom: float) -> float:
    """Return the chi-squared tail probability, or 1 with no degrees of freedom."""
    return float(chdtrc(freedom, max(statistic, 0))) if freedom > 0 else 1.0
