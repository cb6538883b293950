"""The components of a finite Gaussian mixture: densities, moments, quantiles and draws.

Each function takes the components as an iterable and holds one at a time, so that memory does
not grow with their number.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import EPS, Array, Indices, get_batch_ranges
from gausstwin.linalg.base import Solver

BATCH_ENTRY_COUNT = 2**21  # 16 MiB of floats in each temporary array
WEIGHT_TOLERANCE = 1e-12  # the rounding error of a sum of mixture weights
QUANTILE_TOLERANCE = 1e-10  # on the normal score of the probability
MAX_QUANTILE_ITERATIONS = 100  # Newton's method needs about 4; this many bisections reach rounding


class Component(NamedTuple):
    """The terms weights[j] · N(solver.mean, scales[j]² · solver.covariance()) of a mixture."""

    solver: Solver
    scales: Array
    weights: Array

    def compute_cdf(self, points: Array) -> Array:
        """The weighted distribution function of each entry, for one point per row."""
        from scipy.special import ndtr

        scores = _compute_z_scores(points - self.solver.mean, self.solver.sd)
        terms = zip(self.scales, self.weights, strict=True)
        return np.asarray(sum(weight * ndtr(scores / scale) for scale, weight in terms))

    def compute_log_density(self, points: Array) -> Array:
        """The logarithm of the weighted density, for one point per row."""
        solver, scales = self.solver, self.scales[:, None]
        log_densities = solver.compute_log_density(points.T)
        if (scales != 1).any():
            at_mean = solver.compute_log_density(solver.mean[:, None])
            rank = np.count_nonzero(solver.get_triangular_form().sd)
            log_densities = at_mean + (log_densities - at_mean) / scales**2 - rank * np.log(scales)
        return np.asarray(np.logaddexp.reduce(np.log(self.weights)[:, None] + log_densities))


def _compute_z_scores(deviations: Array, sd: Array) -> Array:
    """deviations / sd, where an sd of 0 gives a right-continuous distribution function."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((deviations == 0) & (sd == 0), np.inf, deviations / sd)


def compute_moments(components: Iterable[Component]) -> tuple[Array, Array]:
    """The mixture's means and sds, by Welford's update, which subtracts no variances."""
    total_weight = 0.0
    for solver, scales, weights in components:
        weight, within = weights.sum(), np.square(solver.sd)
        within *= weights @ scales**2
        if not total_weight:
            mean, variance = solver.mean.copy(), within
        else:  # in place, since at a million entries each temporary array costs page faults
            variance += within
            step = np.subtract(solver.mean, mean, out=within)
            step *= weight / (total_weight + weight)
            mean += step
            step *= step
            step *= total_weight * (total_weight + weight) / weight
            variance += step
        total_weight += weight
    return mean, np.sqrt(variance)


def compute_quantiles(
    iterate_components: Callable[[], Iterable[Component]],
    component_count: int,
    mean: Array,
    normal_scores: list[float],
) -> Array:
    """Each entry's quantiles at the probabilities Φ(normal_scores), one row for each.

    A large mixture is solved in blocks of entries, each of which iterates over the components.
    """
    quantiles = np.empty((len(normal_scores), len(mean)))
    for start, stop in get_batch_ranges(len(mean), component_count, 4 * BATCH_ENTRY_COUNT):
        block = slice(start, stop)
        parts = [
            (solver.mean[block] - mean[block], solver.sd[block].copy(), scales, weights)
            for solver, scales, weights in iterate_components()
        ]
        offsets, sds, scales, weights = map(np.array, zip(*parts, strict=True))
        for first, last in get_batch_ranges(stop - start, scales.size, BATCH_ENTRY_COUNT // 8):
            for row, score in zip(quantiles[:, block], normal_scores, strict=True):
                sign = -1 if score > 0 else 1  # only the lower tail has relative accuracy
                offset, sd = sign * offsets[:, first:last], sds[:, first:last]
                row[first:last] = sign * _invert_cdf(offset, sd, scales, weights, sign * score)
    return quantiles + mean


def _invert_cdf(means: Array, sds: Array, scales: Array, weights: Array, score: float) -> Array:
    """Solve Φ⁻¹(F(x)) = score, which is nearly linear in x, by Newton's method in a bracket."""
    from scipy.special import ndtr, ndtri

    means, sds = means[:, None], sds[:, None] * scales[:, :, None]
    candidates = means + score * sds
    low, high = candidates.min(axis=(0, 1)), candidates.max(axis=(0, 1))
    x = np.clip(np.tensordot(weights, candidates), low, high)
    active = np.flatnonzero(high > low)
    for _ in range(MAX_QUANTILE_ITERATIONS):
        if not len(active):
            break
        point, sd = x[active], sds[..., active]
        z = _compute_z_scores(point - means[..., active], sd)
        with np.errstate(all="ignore"):
            actual = ndtri(np.minimum(np.tensordot(weights, ndtr(z)), 1))
            slope = np.tensordot(weights, np.exp(-z * z / 2) / sd) * np.exp(actual**2 / 2)
            proposal = point - (actual - score) / slope
        low[active[actual < score]] = point[actual < score]
        high[active[actual >= score]] = point[actual >= score]
        lower, upper = low[active], high[active]
        inside = (lower <= proposal) & (proposal <= upper)
        x[active] = np.where(inside, proposal, (lower + upper) / 2)
        # Convergence is quadratic, so the step just taken has squared the error.
        converged = inside & (np.square(actual - score) < QUANTILE_TOLERANCE)
        active = active[~converged & (upper - lower > 4 * EPS * np.abs(point))]
    return x


def iterate_draws(
    components: Iterable[Component], count: int, rng: np.random.Generator
) -> Iterator[tuple[Indices, Array]]:
    """Yield `count` independent draws in batches: their indices, and one draw per row."""
    remaining, remaining_weight = np.arange(count), 1.0
    for solver, scales, weights in components:
        weight, indices = weights.sum(), remaining
        if weight < remaining_weight - WEIGHT_TOLERANCE:
            indices = remaining[rng.random(len(remaining)) < weight / remaining_weight]
        if len(scales) > 1:
            scales = rng.choice(scales, len(indices), p=weights / weight)
        yield from iterate_scaled_draws(solver, indices, np.resize(scales, len(indices)), rng)
        remaining = np.setdiff1d(remaining, indices, assume_unique=True)
        remaining_weight -= weight
        if not len(remaining):
            return


def iterate_scaled_draws(
    solver: Solver, indices: Indices, scales: Array, rng: np.random.Generator
) -> Iterator[tuple[Indices, Array]]:
    """Yield batches of draws mean + scale·S·z, one for each of `scales`, with their `indices`."""
    for start, stop in get_batch_ranges(
        len(indices), max(solver.noise_dimension, solver.size), BATCH_ENTRY_COUNT
    ):
        z = rng.standard_normal((stop - start, solver.noise_dimension))
        z *= scales[start:stop, None]
        yield indices[start:stop], solver.apply_covariance_root(z.T).T + solver.mean
