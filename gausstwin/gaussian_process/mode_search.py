"""The modes of the posterior of a GP's hyperparameters."""

from collections.abc import Iterator

import numpy as np

from gausstwin.core.arrays import Array, Indices
from gausstwin.core.errors import IllConditionedError
from gausstwin.estimation.modes import (
    LaplaceApproximation,
    PointFunction,
    find_modes,
    fit_laplace_approximation,
)
from gausstwin.estimation.posterior_density import PosteriorDensity
from gausstwin.gaussian_process.search_space import SearchSpace

MAX_LOG_DENSITY_DROP = 20.0  # a mode this far below the best one has no weight
MAX_SEARCH_ROUNDS = 4


def search_modes(
    density: PosteriorDensity, space: SearchSpace, log_density: PointFunction
) -> list[LaplaceApproximation]:
    """The modes that matter, by decreasing mass. Each new one suggests further starts."""
    prior = density.approximate_prior()
    periods = space.likelihood.period_candidates[0] if space.is_period.any() else np.empty(0)
    starts = prior.mean[None]
    if space.searched:
        spread = np.pad(space.generate_starts(periods), ((0, 0), (0, len(space.redundant))))
        starts = np.vstack([starts, spread])
    starts = np.vstack(
        [
            starts[_select_basins(starts, log_density(starts))],
            *_vary_periods(space, log_density, prior.mean, periods),
        ]
    )
    points, values = starts[:0], np.empty(0)
    for _ in range(MAX_SEARCH_ROUNDS):
        new, new_values = find_modes(log_density, density.compute_step_sizes, starts, points)
        is_best = len(new) and new_values[0] > values.max(initial=-np.inf) + 1
        points, values = np.vstack([points, new]), np.append(values, new_values)
        if not len(points):
            raise IllConditionedError
        leaders = density.compute_log_values(new[new_values > values.max() - 3][:3])
        suggestions = [density.locate(leaders[:, order]) for order in space.list_exchanges()]
        if is_best:
            suggestions += _scan_axes(space, log_density, new[0])
            suggestions += _vary_periods(space, log_density, new[0], periods)
        if not len(starts := np.vstack([points[:0], *suggestions])):
            break
    modes = [
        fit_laplace_approximation(log_density, density.compute_step_sizes, point, value)
        for point, value in zip(points, values, strict=True)
        if value > values.max() - MAX_LOG_DENSITY_DROP
    ]
    return sorted(modes, key=lambda mode: -mode.log_mass)


def _select_basins(starts: Array, values: Array) -> Indices:
    """The two best starts, and those that are farthest from any better one."""
    distances = np.linalg.norm(starts[:, None] - starts, axis=2)
    isolation = np.where(values > values[:, None], distances, np.inf).min(axis=1)
    isolation[~np.isfinite(values)] = 0
    return np.union1d(np.argsort(-values)[:2], np.argsort(-isolation)[: starts.shape[1]])


def _scan_axes(space: SearchSpace, log_density: PointFunction, mode: Array) -> Iterator[Array]:
    """Other local maxima along each coordinate's plausible range."""
    for axis in np.flatnonzero(~space.is_period):
        low, high = space.plausible[axis]
        line = np.tile(mode, (int(high - low) + 2, 1))
        line[:, axis] = np.linspace(low, high, len(line))
        line = np.vstack([line, mode])
        line = line[np.argsort(line[:, axis])]
        values = np.pad(log_density(line), 1, constant_values=-np.inf)
        is_maximum = values[1:-1] > np.maximum(values[:-2], values[2:])
        yield line[is_maximum & (np.abs(line - mode)[:, axis] > 1)]


def _vary_periods(
    space: SearchSpace, log_density: PointFunction, point: Array, periods: Array
) -> Iterator[Array]:
    """Copies of the point with each candidate period that is competitive."""
    for axis in np.flatnonzero(space.is_period):
        starts = np.tile(point, (len(periods), 1))
        starts[:, axis] = np.log(periods / space.span)
        values = log_density(np.vstack([starts, point]))
        yield starts[values[:-1] > values.max() - MAX_LOG_DENSITY_DROP / 2]
