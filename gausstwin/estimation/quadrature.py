"""One-dimensional quadrature of densities that are known by their logarithms.

The integrands are analytic and decay at both ends, so the trapezoidal rule on an even grid
converges geometrically. A Gauss rule for the resulting weights then needs far fewer nodes.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gausstwin.core.arrays import Array, Indices, Mask

LOG_CUTOFF = 18.0  # an integrand this far below its maximum, 1.5e-8 of it, is negligible
MODE_LOG_CUTOFF = 300.0  # lower modes are dropped; leave-one-out must still see the others
SCAN_STEP = 2.0  # the logarithm of a factor of 7, which separates the modes of a scale
MAX_STEP = 0.5  # resolves the shrinkage factor 1/(1 + e²ᵗ) to 1e-8
MAX_REFINEMENT = 8  # two cells then give 14 new points, which the filters evaluate side by side
MAX_POINT_COUNT = 2000  # only a discontinuous integrand needs more
GRID_TOLERANCE = 1e-3  # on a pessimistic estimate of the relative error
MAX_RESOLVED_DROP = 3.0  # a Gaussian falls by 1 at most, from its top node to the next, at h = σ
WINDOW_POINT_COUNT = 48  # at least half of them end up where the integrand is not negligible
WINDOW_GROWTH = 2  # widths added at an end where the integrand is not negligible
MAX_WINDOW_ITERATIONS = 40  # 12 span the range of floats from the narrowest window, and 5 return
GAUSS_NODE_COUNTS = 2, 3, 4, 6, 8, 12, 16, 24
STENCIL_POINT_COUNT = 8  # of the polynomial that stands in for an expensive function
INTERPOLATION_FACTOR = 16  # sub-intervals per cell, in a table of quantiles


class Grid(NamedTuple):
    """The points origin + step·indices. The integrands are negligible in the gaps."""

    points: Array
    indices: Indices
    step: float
    log_integrands: Array  # shape (points, integrands)

    def is_edge(self) -> Mask:
        """Whether the integrand is unknown at each point, or at one of its neighbours."""
        known = np.isfinite(self.log_integrands[:, 0])
        joined = (np.diff(self.indices) == 1) & known[:-1] & known[1:]
        return np.concatenate([[True], ~(joined[:-1] & joined[1:]), [True]])[: len(known)]

    def estimate_error(self) -> float:
        """The largest relative error among the integrals."""
        weights = normalise_log_weights(self.log_integrands, axis=0)
        starts = np.flatnonzero(np.diff(self.indices, prepend=-2) > 1)
        aliases = np.add.reduceat(weights * compute_alias_phase(self.indices)[:, None], starts)
        return float(estimate_aliasing_error(np.abs(aliases).sum(axis=0)).max())


def compute_alias_phase(indices: Indices) -> NDArray[np.complex128]:
    """The wave whose weighted mean is the error of a grid with three times the step."""
    return np.exp(2j * np.pi / 3 * (indices % 3))


def estimate_aliasing_error(alias: Array) -> Array:
    """Geometric convergence cubes that error; a Gaussian's falls with the ninth power."""
    return 2 * alias**3


def normalise_log_weights(log_weights: Array, axis: int | None = None) -> Array:
    """exp(log_weights), scaled to sum to 1 along `axis`."""
    weights = np.exp(log_weights - log_weights.max(axis, keepdims=True))
    return np.asarray(weights / weights.sum(axis, keepdims=True))


def compute_log_sum(log_terms: Array, axis: int) -> Array:
    """log ∑ exp(log_terms), which is −∞ if every term is."""
    maximum = np.maximum(log_terms.max(axis, keepdims=True), np.finfo(float).min)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.exp(log_terms - maximum).sum(axis)) + maximum.squeeze(axis))


def build_grid(evaluate: Callable[[Array], Array], low: float, high: float) -> Grid:
    """An even grid that resolves every mode of several expensive integrands.

    `evaluate` maps points to log integrands, one column each, with −∞ where they are unknown. A
    scan covers `low` to `high` and grows outwards. Cells are then subdivided wherever an
    integrand is not negligible or has a local maximum, until the error estimate is small.
    """
    grid = _scan_range(evaluate, low, high)
    while len(grid.points) < MAX_POINT_COUNT:
        active, drop = _find_active_points(grid)
        resolved = grid.step <= MAX_STEP and drop <= MAX_RESOLVED_DROP
        if resolved and grid.estimate_error() <= GRID_TOLERANCE:
            break
        # A Gaussian mode has a drop of about (step/σ)², and needs a step just below σ.
        factor = np.ceil(max(1.2 * np.sqrt(drop), grid.step / MAX_STEP, 2))
        grid = _subdivide_cells(grid, evaluate, active, int(min(factor, MAX_REFINEMENT)))
    return grid


def _scan_range(evaluate: Callable[[Array], Array], low: float, high: float) -> Grid:
    extension = SCAN_STEP * np.arange(1, MAX_REFINEMENT + 1)
    batch_count = int(np.ceil((high - low) / extension[-1]))
    points = low + SCAN_STEP * np.arange(batch_count * MAX_REFINEMENT)
    values = evaluate(points)
    for _ in range(2):  # extend one end, then reverse
        while _is_open_ended(values):
            points = np.append(points, points[-1] + extension)
            values = np.vstack([values, evaluate(points[-len(extension) :])])
        points, values, extension = points[::-1], values[::-1], -extension
    return Grid(points, np.arange(len(points)), SCAN_STEP, values)


def _is_open_ended(values: Array) -> bool:
    cutoff = np.where(values[-1] > values[-2], MODE_LOG_CUTOFF, LOG_CUTOFF)
    return bool((values[-1] > values.max(axis=0) - cutoff).any())


def _find_active_points(grid: Grid) -> tuple[Mask, float]:
    """The points whose cells matter, and the steepest drop from a mode that may have weight."""
    values = grid.log_integrands - grid.log_integrands.max(axis=0)
    active = values > -LOG_CUTOFF
    inner = np.flatnonzero(~grid.is_edge())
    left, centre, right = values[inner - 1], values[inner], values[inner + 1]
    is_mode, drop = (centre >= left) & (centre >= right), centre - np.minimum(left, right)
    upper_bound = centre + drop / 2  # on the maximum between the neighbours
    active[inner] |= is_mode & (upper_bound > -MODE_LOG_CUTOFF)
    return active.any(axis=1), float(drop[is_mode & (upper_bound > -LOG_CUTOFF)].max(initial=0))


def _subdivide_cells(
    grid: Grid, evaluate: Callable[[Array], Array], active: Mask, factor: int
) -> Grid:
    cells = np.flatnonzero((active[:-1] | active[1:]) & (np.diff(grid.indices) == 1))
    kept, offsets, step = np.union1d(cells, cells + 1), np.arange(1, factor), grid.step / factor
    new_points = (grid.points[cells, None] + step * offsets).ravel()
    indices = np.append(factor * grid.indices[kept], factor * grid.indices[cells, None] + offsets)
    values = np.vstack([grid.log_integrands[kept], evaluate(new_points)])
    order = np.argsort(indices)
    return Grid(
        np.append(grid.points[kept], new_points)[order], indices[order], step, values[order]
    )


def fit_windows(
    evaluate: Callable[[Indices, Array], Array], centres: Array, half_width: float
) -> tuple[Array, Array]:
    """One even grid for each of many cheap problems, moved and resized to fit its integrands.

    `evaluate(problems, points)` gives log integrands of shape (problems, points, integrands).
    Returns the grids and the logarithms of their terms, which include the step.
    """
    fractions, last = np.linspace(0, 1, WINDOW_POINT_COUNT), WINDOW_POINT_COUNT - 1
    points = centres[:, None] + half_width * (2 * fractions - 1)
    pending = np.arange(len(centres))
    log_integrands = evaluate(pending, points)
    for _ in range(MAX_WINDOW_ITERATIONS):
        values = log_integrands[pending]
        floor = values.max(axis=1, keepdims=True) - LOG_CUTOFF
        active = (values >= floor) & np.isfinite(values)
        with np.errstate(invalid="ignore"):  # a mode between two points may reach the floor
            left, centre, right = values[:, :-2], values[:, 1:-1], values[:, 2:]
            upper_bound = centre + (centre - np.minimum(left, right)) / 2
            active[:, 1:-1] |= (centre > np.maximum(left, right)) & (upper_bound > floor)
        active = active.any(axis=2)
        start, stop = active.argmax(axis=1) - 1, WINDOW_POINT_COUNT - active[:, ::-1].argmax(axis=1)
        is_open = (start < 0) | (stop > last)
        moved = active.any(axis=1) & (is_open | (2 * (stop - start) < last))
        if not moved.any():
            break
        start = np.where(is_open, -WINDOW_GROWTH * last * (start < 0), start)
        stop = np.where(is_open, last + WINDOW_GROWTH * last * (stop > last), stop)
        pending, start, stop = pending[moved], start[moved, None], stop[moved, None]
        origin, step = points[pending, :1], np.ptp(points[pending], axis=1, keepdims=True) / last
        points[pending] = origin + step * (start + (stop - start) * fractions)
        log_integrands[pending] = evaluate(pending, points[pending])
    return points, log_integrands + np.log(np.ptp(points, axis=1) / last)[:, None, None]


def iterate_gauss_rules(points: Array, weights: Array) -> Iterator[tuple[Array, Array]]:
    """Yield ever larger Gauss rules for discrete distributions along the last axis.

    This is the Golub-Welsch algorithm, on the Jacobi matrix from a Lanczos iteration.
    """
    mean = np.vecdot(weights, points)[..., None]
    deviations, basis = points - mean, np.sqrt(weights)[..., None]
    for count in GAUSS_NODE_COUNTS:
        if 2 * count > points.shape[-1]:
            return
        while basis.shape[-1] < count:
            vector = deviations * basis[..., -1]
            for _ in range(2):  # twice is enough for orthogonality to rounding
                vector = vector - np.matvec(basis, np.vecmat(vector, basis))
            vector /= np.linalg.norm(vector, axis=-1, keepdims=True)
            basis = np.concatenate([basis, vector[..., None]], axis=-1)
        nodes, vectors = np.linalg.eigh(basis.mT @ (deviations[..., None] * basis))
        yield mean + nodes, np.maximum(np.square(vectors[..., 0, :]), np.finfo(float).tiny)


def interpolate_quantiles(indices: Indices, weights: Array, probabilities: Array) -> Array:
    """The quantiles, as fractional indices, of the smooth density with `weights` on a grid."""
    from scipy.interpolate import CubicSpline

    # The fourth root is twice as wide as the density, and unlike the logarithm has no cliffs.
    spline = CubicSpline(indices, weights**0.25)
    width = 1 / INTERPOLATION_FACTOR
    starts = (indices[:-1][np.diff(indices) == 1, None] + np.arange(0, 1, width)).ravel()
    cumulative = np.append(0, np.cumsum(spline(starts + width / 2) ** 4))
    position = np.interp(probabilities * cumulative[-1], cumulative, np.arange(len(cumulative)))
    interval = np.minimum(position.astype(int), len(starts) - 1)
    return np.asarray(starts[interval] + width * (position - interval))


def interpolate_locally(points: Array, values: Array, new_points: Array) -> tuple[Array, Array]:
    """Interpolate the columns of `values` through the nearest points, and estimate the errors.

    The estimate is the last term of Newton's form, and a fraction of the one before, since
    either may vanish by chance.
    """
    nearest = np.argsort(np.abs(new_points[:, None] - points), axis=1)[:, :STENCIL_POINT_COUNT]
    offsets, differences = (points[nearest] - new_points[:, None])[..., None], values[nearest]
    terms, product = [differences[:, 0]], np.ones(1)
    for order in range(1, STENCIL_POINT_COUNT):
        differences = np.diff(differences, axis=1) / (offsets[:, order:] - offsets[:, :-order])
        product = -product * offsets[:, order - 1]
        terms.append(product * differences[:, 0])
    return np.sum(terms, axis=0), np.abs(terms[-1]) + np.abs(terms[-2]) / STENCIL_POINT_COUNT
