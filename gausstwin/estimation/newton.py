"""Newton's method on finite differences, for a function of a few variables that takes batches."""

from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.estimation.modes import PointFunction

CENTRAL_STEP, FORWARD_STEP = 4e-3, 5e-4  # for variables whose unit is about 1, such as logarithms
MAX_STEP = 2.0
MIN_CURVATURE = 1e-9
GAIN_TOLERANCE = 1e-7  # the step that promises less is the last, and squares that error again
MAX_ITERATION_COUNT = 200
# On a plateau that is approached as exp(−x), Newton's step gains 1.26 times what it promised.
PLATEAU_GAIN_RATIO, MAX_EXTRAPOLATION = 1.15, 3.0
MAX_REUSE_STEP = 0.7  # after a longer step, a costly Hessian is measured again


class Maximum(NamedTuple):
    """A point, the function's value, and minus its Hessian."""

    point: Array
    value: float
    curvature: Array


def maximise_by_newton(
    function: PointFunction, start: Array, bounds: Array, is_costly: bool
) -> Maximum:
    """The local maximum within `bounds` (2, d).

    If the function `is_costly`, BFGS updates the Hessian over short steps, which then take d + 1
    values instead of (d + 1)(d + 2) / 2.
    """
    point, radius, factor = start, MAX_STEP, 1.0
    value, gradient, curvature = _differentiate(function, point, np.empty(0))
    for _ in range(MAX_ITERATION_COUNT):
        is_free = ~((point <= bounds[0]) & (gradient < 0) | (point >= bounds[1]) & (gradient > 0))
        eigenvalues, axes = np.linalg.eigh(curvature * np.outer(is_free, is_free))
        slopes = (gradient * is_free) @ axes
        newton = slopes / np.maximum(np.abs(eigenvalues), MIN_CURVATURE)
        # Only flat directions are extrapolated, and each direction has its own limit.
        steps = np.clip(newton * np.where(np.abs(newton) > 0.2, factor, 1), -radius, radius)
        promised = slopes @ np.clip(newton, -radius, radius) / 2
        trial = np.clip(point + axes @ steps, *bounds)
        if not promised > GAIN_TOLERANCE:
            return Maximum(trial if np.abs(steps).max() < 0.1 else point, value, curvature)
        step = trial - point
        reuses = is_costly and np.abs(step).max() < MAX_REUSE_STEP
        known = (
            function(trial[None]) if is_costly else np.empty(0)
        )  # a rejection then costs 1 value
        is_rejected = not (known > value).all()
        if not is_rejected:
            result = _differentiate(function, trial, known, curvature if reuses else None)
        if is_rejected or not result[0] > value:
            radius, factor = np.abs(steps).max() / 4, 1.0
            continue
        factor = MAX_EXTRAPOLATION if result[0] - value > PLATEAU_GAIN_RATIO * promised else 1.0
        change, image, radius = gradient - result[1], curvature @ step, min(2 * radius, MAX_STEP)
        point, (value, gradient, curvature) = trial, result
        if reuses and change @ step > 0 and image @ step > 0:
            curvature = curvature + np.outer(change, change) / (change @ step)
            curvature -= np.outer(image, image) / (image @ step)
    return Maximum(point, value, curvature)


def _differentiate(
    function: PointFunction, point: Array, known: Array, curvature: Array | None = None
) -> tuple[float, Array, Array]:
    """The value, the gradient and the curvature. A given curvature corrects forward differences.

    `known` holds the value at `point`, or is empty.
    """
    size, identity = len(point), np.eye(len(point))
    if curvature is None:
        rows, columns = np.nonzero(np.tri(size, k=-1))
        offsets = CENTRAL_STEP * np.vstack(
            [identity, -identity, identity[rows] + identity[columns]]
        )
    else:
        offsets = FORWARD_STEP * identity
    values = np.append(known, function(np.vstack([point, point + offsets])[len(known) :]))
    if not np.isfinite(values).all():
        return -np.inf, np.zeros(size), identity
    changes = values[1:] - values[0]
    if curvature is not None:
        return (
            values[0],
            changes / FORWARD_STEP + curvature.diagonal() * FORWARD_STEP / 2,
            curvature,
        )
    ahead, behind, pairs = changes[:size], changes[size : 2 * size], changes[2 * size :]
    curvature = np.diag(-ahead - behind)
    curvature[rows, columns] = curvature[columns, rows] = ahead[rows] + ahead[columns] - pairs
    return values[0], (ahead - behind) / (2 * CENTRAL_STEP), curvature / CENTRAL_STEP**2
