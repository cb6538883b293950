"""The modes of a log density from many starts at once, and their Laplace approximations.

Every function takes `log_density`, which maps points (m, d) to values (m,) and may return −∞, and
`get_step_sizes`, which maps points to a change in each coordinate that counts as large.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Indices

type PointFunction = Callable[[Array], Array]

MAX_ITERATIONS = 60
MAX_STEP = 2.0  # in step sizes
DIFFERENCE_STEP = 1e-3  # in step sizes; the log density needs about six digits
GAIN_TOLERANCE = 0.01  # a search ends once the quadratic model promises a smaller increase
MERGE_DISTANCE = 0.25  # in step sizes; a search ends this near to a better one
MAX_LAPLACE_SD = 3.0  # in step sizes, where the curvature is lower or has the wrong sign
CURVATURE_STEP = 0.5  # in conditional sds


class LaplaceApproximation(NamedTuple):
    """N(mean, cov), and the logarithm of the mass that it gives to the mode."""

    mean: Array
    cov: Array
    log_mass: float


def find_modes(
    log_density: PointFunction, get_step_sizes: PointFunction, starts: Array, known: Array
) -> tuple[Array, Array]:
    """Run BFGS from every start. Return the distinct maxima that are not `known`, best first."""
    values = log_density(starts)
    points, values = starts[np.isfinite(values)], values[np.isfinite(values)]
    if not len(points):
        return points, values
    units, size = get_step_sizes(points), starts.shape[1]

    def compute_gradients(index: Indices) -> Array:
        shifted = points[index, None] + DIFFERENCE_STEP * units[index, None] * np.eye(size)
        changes = log_density(shifted.reshape(-1, size)).reshape(-1, size) - values[index, None]
        return np.where(np.isfinite(changes), changes / DIFFERENCE_STEP, 0)

    active, is_distinct = np.arange(len(points)), np.ones(len(points), bool)
    gradients, damping = compute_gradients(active), np.ones(len(points))
    inverses = np.eye(size) / np.maximum(np.linalg.norm(gradients, axis=1), 1)[:, None, None]
    is_initial = np.ones(len(points), bool)
    for _ in range(MAX_ITERATIONS):
        others = np.vstack([points[is_distinct], known])
        levels = np.append(values[is_distinct], np.full(len(known), np.inf))
        distances = np.abs((points[active, None] - others) / units[active, None]).max(axis=2)
        is_better = levels > values[active, None]
        is_distinct[active] = ~((distances < MERGE_DISTANCE) & is_better).any(axis=1)
        steps = np.matvec(inverses[active], gradients[active])
        steps *= (damping[active] / np.maximum(np.abs(steps).max(axis=1) / MAX_STEP, 1))[:, None]
        proceeds = is_distinct[active] & (np.vecdot(steps, gradients[active]) > GAIN_TOLERANCE)
        active, steps = active[proceeds], steps[proceeds]
        if not len(active):
            break
        trials = points[active] + steps * units[active]
        trial_values = log_density(trials)
        improved = trial_values > values[active]
        damping[active] = np.where(improved, 1, damping[active] / 4)
        if not improved.any():
            continue
        moved, steps = active[improved], steps[improved]
        points[moved], values[moved] = trials[improved], trial_values[improved]
        previous, gradients[moved] = gradients[moved], compute_gradients(moved)
        inverses[moved] = _update_inverses(
            inverses[moved], steps, previous - gradients[moved], is_initial[moved]
        )
        is_initial[moved] = False
    order = np.flatnonzero(is_distinct)[np.argsort(-values[is_distinct], kind="stable")]
    distances = np.abs((points[order, None] - points[order]) / units[order, None]).max(axis=2)
    order = order[~np.tril(distances < MERGE_DISTANCE, -1).any(axis=1)]
    return points[order], values[order]


def _update_inverses(inverses: Array, steps: Array, changes: Array, is_initial: Array) -> Array:
    """The BFGS update. Where the density is not concave along a step, the next one is longer."""
    curvatures = np.vecdot(steps, changes)[:, None, None]
    is_concave = curvatures > 0
    curvatures = np.where(is_concave, curvatures, 1)
    identity = np.eye(steps.shape[1])
    rescaled = identity * np.vecdot(steps, steps)[:, None, None] / curvatures
    base = np.where(is_initial[:, None, None], rescaled, inverses)
    projection = identity - steps[:, :, None] * changes[:, None] / curvatures
    updated = projection @ base @ projection.mT + steps[:, :, None] * steps[:, None] / curvatures
    return np.where(is_concave, updated, 3 * inverses)


def fit_laplace_approximation(
    log_density: PointFunction, get_step_sizes: PointFunction, point: Array, value: float
) -> LaplaceApproximation:
    """Fit a quadratic near a mode, where the log density is `value`, by central differences."""
    units, size = get_step_sizes(point), len(point)

    def compute_differences(shifts: Array) -> tuple[Array, Array]:
        ahead, behind = log_density(point + units * np.vstack([shifts, -shifts])).reshape(2, -1)
        with np.errstate(invalid="ignore"):
            return 2 * value - ahead - behind, np.nan_to_num(
                (ahead - behind) / 2, posinf=0, neginf=0
            )

    steps = np.full(size, 0.1)
    for remaining in (2, 1, 0):
        second, first = compute_differences(np.diag(steps))
        factors = CURVATURE_STEP / np.sqrt(np.clip(second, 1e-4, 1e4))
        adapted = np.minimum(steps * np.where(np.isfinite(second), factors, 0.25), CURVATURE_STEP)
        if not remaining or (np.abs(np.log(adapted / steps)) < 1).all():
            break
        steps = adapted
    rows, columns = np.tril_indices(size, -1)
    hessian = np.diag(np.where(np.isfinite(second), second, 1))
    if size > 1 and np.isfinite(second).all():
        mixed = compute_differences(np.diag(steps)[rows] + np.diag(steps)[columns])[0]
        mixed = np.where(np.isfinite(mixed), mixed - second[rows] - second[columns], 0) / 2
        hessian[rows, columns] = hessian[columns, rows] = mixed
    curvatures, axes = np.linalg.eigh(hessian / np.outer(steps, steps))
    sds = 1 / np.sqrt(np.maximum(np.abs(curvatures), MAX_LAPLACE_SD**-2))
    newton_step = np.clip(sds * ((first / steps) @ axes), -1, 1)  # in sds along each axis
    root = units[:, None] * axes * sds
    log_volume = np.log(units * sds * np.sqrt(2 * np.pi)).sum()
    return LaplaceApproximation(point + root @ newton_step, root @ root.T, value + log_volume)
