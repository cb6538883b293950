"""The few nodes at which a `ScaleProblem` is solved: Gauss rules, tested against the whole grid.

Each function returns the smallest rule that passes, and its error; or else the grid itself.
"""

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.estimation.quadrature import iterate_gauss_rules
from gausstwin.estimation.scale_integrand import ScaleIntegrand, Slices

MAX_UNCONDENSED_SIZE = 64  # up to here, solving at every shape is cheaper than finding a rule
SHAPE_TOLERANCE = 3e-3  # at the worst gain; each node costs a solve
SCALE_TOLERANCE = 5e-4  # these nodes are nearly free
TAIL_SCORES = np.array([0.5, 1, 2, 3, 4])  # sds at which a rule must reproduce tail probabilities
TAIL_EMPHASIS = 10  # an error in such a probability moves a quantile by 10 times as many sds
LOG_GAIN_MARGIN = 3.0  # a shrinkage factor is within 0.25% of 0 or 1 this far from its midpoint
WARP_TABLE_SIZE = 4096  # inverts the warp to about 1e-5


def condense_shapes(
    integrand: ScaleIntegrand, grid: Slices, grid_weights: Array
) -> tuple[Slices, Array, float]:
    """A rule in t, tested on the posterior of one coordinate with each possible gain.

    Every latent mean is a combination of such coordinates' shrinkage factors, and every variance
    a positive combination of their variances.
    """
    problem, limits = integrand.problem, integrand.problem.search_range
    if problem.size <= MAX_UNCONDENSED_SIZE:
        return grid, grid_weights, 0.0
    sign = np.diff(integrand.direction)
    log_ratios = sign * grid.shapes
    with np.errstate(divide="ignore"):
        gain_range = np.array([limits.min_gain, limits.max_gain]) / problem.compute_min_noise_sd(
            1.0
        )
    min_log_gain, max_log_gain = np.log(gain_range)
    midpoints = np.arange(log_ratios.min() - LOG_GAIN_MARGIN, log_ratios.max() + LOG_GAIN_MARGIN)
    log_gains = np.append(np.unique(np.minimum(-midpoints, max_log_gain)), np.inf)  # ∞ is flat

    def compute_test_means(slices: Slices, weights: Array) -> Array:
        shapes = slices.shapes[:, None]
        log_noise = integrand.compute_log_factors(shapes, slices.log_scales)[0]
        shrinkage = np.exp(-np.logaddexp(0, -2 * (sign * shapes + log_gains)))
        noise_variance = np.vecdot(slices.compute_scale_weights(), np.exp(2 * log_noise))
        variances = (noise_variance[:, None] * shrinkage).T
        means = _compute_mixture_means(np.sqrt(variances), weights)
        return np.vstack([weights @ shrinkage, means])

    def warp(log_ratio: Array) -> Array:
        """Linear between the gains. On the plateaus beyond them, sds are linear in the result."""
        if not np.isfinite(max_log_gain):
            return log_ratio
        rising = np.logaddexp(0, log_ratio + max_log_gain + 1)
        falling = np.logaddexp(0, log_ratio + min_log_gain - 1)
        return np.asarray(rising if limits.overdetermined else rising - falling)

    table = np.linspace(log_ratios.min(), log_ratios.max(), WARP_TABLE_SIZE)
    with np.errstate(all="ignore"):  # NaN, at an unsolvable node, fails the test
        expected = compute_test_means(grid, grid_weights)
        for nodes, weights in iterate_gauss_rules(warp(log_ratios), grid_weights):
            slices = integrand.evaluate(sign * np.interp(nodes, warp(table), table))
            error = float(np.abs(compute_test_means(slices, weights) - expected).max())
            if error <= SHAPE_TOLERANCE:
                return slices, weights, error
    return grid, grid_weights, 0.0


def condense_scales(slices: Slices, shape_weights: Array) -> tuple[Array, Array, float]:
    """A rule in u for each slice, tested on the variance and on tail probabilities."""
    log_scales, weights = slices.log_scales, slices.compute_scale_weights()
    expected = _compute_mixture_means(np.exp(log_scales), weights)
    for nodes, node_weights in iterate_gauss_rules(log_scales, weights):
        errors = np.abs(_compute_mixture_means(np.exp(nodes), node_weights) - expected)
        if (error := float((errors @ shape_weights).max())) <= SCALE_TOLERANCE:
            return nodes, node_weights, error
    return log_scales, weights, 0.0


def _compute_mixture_means(sds: Array, weights: Array) -> Array:
    """The log variance and the weighted tails of ∑ weights·N(0, sds²), for each row of `sds`."""
    from scipy.special import ndtr

    variance = np.vecdot(np.square(sds), weights)
    with np.errstate(divide="ignore"):
        tails = ndtr(-TAIL_SCORES[:, None, None] * np.sqrt(variance)[:, None] / sds)
    return np.vstack([np.log(variance), TAIL_EMPHASIS * np.vecdot(tails, weights)])
