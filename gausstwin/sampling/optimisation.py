"""Maximisation of a log density, and the covariance of its Laplace approximation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize

from gausstwin.core.arrays import Array, Indices, Mask

type LogDensity = Callable[[Array], Array]  # at each row; −∞ outside the support
type ValueAndGradient = Callable[[Array], tuple[float, Array]]

MIN_GAIN = 1e-3  # in log density; a smaller predicted gain ends an optimisation
MAX_ITERATION_COUNT = 150


class BatchOptimum(NamedTuple):
    """For each start: the point reached, its log density, and a rough posterior sd by axis."""

    points: Array
    log_densities: Array
    sds: Array


def maximise_batch(
    log_density: LogDensity,
    starts: Array,
    scale: Array,
    is_redundant: Callable[[Array], Mask],
    is_free: Mask | bool = True,
    min_gain: float = MIN_GAIN,
) -> BatchOptimum:
    """Run BFGS with a trust region from all starts at once, on finite-difference gradients.

    Python's overhead is then paid per iteration, not per start. `scale` is each axis's unit. Only
    the entries in `is_free` move, and a start ends early at a point that `is_redundant`.
    """
    points, (start_count, d) = starts.copy(), starts.shape
    is_free = np.broadcast_to(is_free, starts.shape)
    inverse_hessians = np.eye(d) * (is_free * scale**2)[:, None]

    def compute_gradients(rows: Indices) -> Array:
        sds = np.sqrt(np.abs(inverse_hessians[rows].diagonal(axis1=1, axis2=2)))
        steps = np.maximum(
            np.minimum(1e-2 * sds, 1e-4 * scale), 1e-11 * (scale + np.abs(points[rows]))
        )
        row, axis = np.nonzero(is_free[rows])
        shifted, result = points[rows[row]], np.zeros((len(rows), d))
        shifted[np.arange(len(row)), axis] += steps[row, axis]
        result[row, axis] = (log_density(shifted) - values[rows[row]]) / steps[row, axis]
        return np.where(np.isfinite(result), result, 0)

    values, gradients = log_density(points), np.zeros(starts.shape)
    radii, extrapolations = np.ones((2, start_count))
    active = np.flatnonzero(values > -np.inf)
    gradients[active] = compute_gradients(active)
    for _ in range(MAX_ITERATION_COUNT):
        steps = extrapolations[active, None] * np.matvec(
            inverse_hessians[active], gradients[active]
        )
        lengths, slopes = np.abs(steps / scale).max(axis=1), np.vecdot(steps, gradients[active])
        # The trust region limits the gain too, where a kink or rounding spoils the gradient.
        slopes *= (shrinkage := np.minimum(1, radii[active] / lengths))
        continues = (
            slopes > min_gain * np.where(extrapolations[active] > 1, 1e-3, 1)
        ) & ~is_redundant(points[active])
        active, lengths, slopes, shrinkage = (
            x[continues] for x in (active, lengths, slopes, shrinkage)
        )
        if not len(active):
            break
        steps = steps[continues] * shrinkage[:, None]
        trials = log_density(points[active] + steps)
        improved = trials > values[active] + 1e-4 * slopes
        radii[active] = np.where(
            improved, np.maximum(radii[active], 2 * lengths * shrinkage), lengths * shrinkage / 4
        )
        rows, steps, slopes = active[improved], steps[improved], slopes[improved]
        points[rows], values[rows] = points[rows] + steps, trials[improved]
        changes = gradients[rows] - (new_gradients := compute_gradients(rows))
        gradients[rows] = new_gradients
        # A slope that has hardly fallen means that the step was too short.
        is_short = np.vecdot(steps, new_gradients) > 0.4 * slopes
        extrapolations[rows] = np.where(
            is_short & (shrinkage[improved] == 1), 2 * extrapolations[rows], 1
        )
        inverse_hessians[rows] = _update_inverse_hessians(inverse_hessians[rows], steps, changes)
    return BatchOptimum(
        points, values, np.sqrt(np.abs(inverse_hessians.diagonal(axis1=1, axis2=2)))
    )


def _update_inverse_hessians(matrices: Array, steps: Array, changes: Array) -> Array:
    """The BFGS update, skipped where the curvature along the step is not positive."""
    curvatures = np.vecdot(steps, changes)[:, None, None]
    projections = np.eye(steps.shape[1]) - steps[:, :, None] * changes[:, None] / curvatures
    updated = (
        projections @ matrices @ projections.mT + steps[:, :, None] * steps[:, None] / curvatures
    )
    is_valid = (curvatures > 0) & np.isfinite(updated).all(axis=(1, 2), keepdims=True)
    return np.where(is_valid, updated, matrices)


def estimate_covariance_root(log_density: LogDensity, mode: Array, sd: Array) -> Array:
    """Return a root of the inverse of minus the Hessian at `mode`, given a guess of each sd.

    Each axis's step is adapted until the log density falls by about 0.05, whatever its units.
    """
    d, steps, centre = len(mode), 0.3 * sd, log_density(mode[None])[0]

    def compute_second_differences(offsets: Array) -> Array:
        upper, lower = np.split(log_density(mode + np.vstack([offsets, -offsets])), 2)
        return np.asarray(2 * centre - upper - lower)

    for remaining in range(7, -1, -1):
        diagonal = compute_second_differences(np.diag(steps))
        factors = np.sqrt(0.1 / np.abs(diagonal)).clip(1 / 30, 30)
        if not remaining or np.all((factors > 1 / 3) & (factors < 3)):
            break
        steps = steps * factors
    first, second = np.triu_indices(d, 1)
    pairs = compute_second_differences((np.eye(d)[first] + np.eye(d)[second]) * steps)
    hessian = np.diag(np.where(np.isfinite(diagonal), diagonal, 1))
    hessian[second, first] = np.nan_to_num(
        (pairs - diagonal[first] - diagonal[second]) / 2, posinf=0, neginf=0
    )
    curvatures, axes = np.linalg.eigh(hessian)
    return np.asarray(steps[:, None] * axes / np.sqrt(np.maximum(np.abs(curvatures), 1e-5)))


def find_mode(function: ValueAndGradient, start: Array, iteration_count: int) -> Array:
    """Return the point that L-BFGS reaches, for a log density of any dimension with a gradient."""
    floor = best = -np.inf

    def compute_loss(point: Array) -> tuple[float, Array]:
        nonlocal floor
        value, gradient = function(point)
        floor = value - 100 - abs(value) / 1e6 if floor == -np.inf else floor
        if value > floor and np.isfinite(gradient).all():
            return -value, -gradient
        return -floor, np.zeros_like(point)  # the line search cannot interpolate an infinity

    def stop_on_plateau(intermediate_result: optimize.OptimizeResult) -> None:
        nonlocal best
        if -intermediate_result.fun < best + MIN_GAIN:
            raise StopIteration
        best = -intermediate_result.fun

    options = {"maxiter": iteration_count, "ftol": 0}
    result = optimize.minimize(
        compute_loss, start, jac=True, method="L-BFGS-B", callback=stop_on_plateau, options=options
    )
    return np.asarray(result.x)
