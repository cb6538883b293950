"""A random walk of order 1 or 2 plus noise, by a Kalman filter from each end, at O(n).

The filter carries the covariance's determinant, so it subtracts no variances. A flat prior is
then a Gaussian of enormous variance, at no loss of accuracy.
"""

import numpy as np
from numba import njit

DIFFUSE_VARIANCE = 1e60


@njit(error_model="numpy")
def run_filter(y, stop, update_last, order, step_variance, noise_variance, initial_variance):
    """Filter y[:stop + 1]. Returns the deviance, and level and slope | level at `stop`."""
    level = slope = deviance = cross = 0.0
    level_variance = initial_variance
    slope_variance = DIFFUSE_VARIANCE if order == 2 else 0.0
    determinant = level_variance * slope_variance
    for i in range(stop + 1):
        if i and order == 1:
            level_variance += step_variance
        elif i:
            level += slope
            slope_variance += step_variance
            determinant += step_variance * level_variance
            level_variance += 2 * cross + slope_variance
            cross += slope_variance
        if not np.isnan(y[i]) and (i < stop or update_last):
            variance, residual = level_variance + noise_variance, y[i] - level
            deviance += np.log(2 * np.pi * variance) + residual**2 / variance
            shrinkage = noise_variance / variance
            level = y[i] - shrinkage * residual
            slope += cross / variance * residual
            slope_variance = determinant / variance + slope_variance * shrinkage
            level_variance *= shrinkage
            cross *= shrinkage
            determinant *= shrinkage
    gain, conditional_variance = cross / level_variance, determinant / level_variance
    return deviance, level, level_variance, slope, gain, conditional_variance


@njit(error_model="numpy")
def evaluate_random_walk(y, order, step_sds, noise_sds, initial_variance, indices):
    """The log likelihood at each pair of sds, and the means and variances of x[indices].

    `step_sds` are those of the differences of the given order. With `DIFFUSE_VARIANCE` as
    `initial_variance`, the first level and slope have density 1.
    """
    node_count, last, reversed_y = len(step_sds), len(y) - 1, y[::-1].copy()
    log_likelihoods = np.empty(node_count)
    means, variances = np.empty((node_count, len(indices))), np.empty((node_count, len(indices)))
    flat_count = order if initial_variance == DIFFUSE_VARIANCE else 0
    for node in range(node_count):
        step, noise = step_sds[node] ** 2, noise_sds[node] ** 2
        deviance = run_filter(y, last, last >= 0, order, step, noise, initial_variance)[0]
        log_likelihoods[node] = (flat_count * np.log(2 * np.pi * DIFFUSE_VARIANCE) - deviance) / 2
        for j, index in enumerate(indices):
            _, level, variance, slope, gain, slope_variance = run_filter(
                y, index, index >= 0, order, step, noise, initial_variance
            )
            _, back_level, back_variance, back_slope, back_gain, back_slope_variance = run_filter(
                reversed_y, last - index, index < 0, order, step, noise, DIFFUSE_VARIANCE
            )
            precision = 1 / variance + 1 / back_variance
            score = (back_level - level) / back_variance
            if order == 2:  # the two slopes sum to minus the second difference at `index`
                sum_variance = slope_variance + back_slope_variance + step
                slope_sum = slope + back_slope + back_gain * (level - back_level)
                precision += (gain + back_gain) ** 2 / sum_variance
                score -= (gain + back_gain) * slope_sum / sum_variance
            means[node, j], variances[node, j] = level + score / precision, 1 / precision
    return log_likelihoods, means, variances
