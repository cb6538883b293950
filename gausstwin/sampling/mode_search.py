"""The search for every mode of the marginal posterior of a few hyperparameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Mask
from gausstwin.sampling.initial_points import PriorRange, generate_jittered_points
from gausstwin.sampling.mixture import StudentTMixture
from gausstwin.sampling.optimisation import LogDensity, estimate_covariance_root, maximise_batch

NEGLIGIBLE_LOG_DENSITY = 25.0  # a mode this far below the highest has no mass, however wide
RIDGE_LOG_DENSITY = 12.0  # a ridge that ends further below the highest mode needs no cover
SAME_MODE_DISTANCE = 1.5  # in posterior sds
MAX_MODE_COUNT = 32
COARSE_SCAN_SIZE = 24


class LaplaceApproximation(NamedTuple):
    """A mode, its log density, and a root of the covariance that has its curvature."""

    log_density: float
    centre: Array
    root: Array

    @property
    def log_mass(self) -> float:
        """The log of the mode's approximate mass, up to a constant."""
        return float(self.log_density + np.linalg.slogdet(self.root).logabsdet)

    def measure_distances(self, points: Array) -> Array:
        """Return each point's Mahalanobis distance from the mode."""
        return np.asarray(
            np.linalg.norm(np.linalg.solve(self.root, (points - self.centre).T), axis=0)
        )


class ModeSearch:
    """Collects the distinct `modes` that optimisers reach, the highest first."""

    def __init__(self, log_density: LogDensity, prior: PriorRange, max_scan_size: int) -> None:
        self.log_density, self.prior, self.max_scan_size = log_density, prior, max_scan_size
        self.modes: list[LaplaceApproximation] = []
        self._ridges: list[LaplaceApproximation] = []

    def find_modes(
        self,
        initial_points: Array,
        starts_per_chain: int,
        chain_rngs: Sequence[np.random.Generator],
    ) -> None:
        """Start from the initial points, each chain's points in the prior, and the axes' ends."""
        starts = [self.prior.draw_points(starts_per_chain, rng) for rng in chain_rngs]
        self._add_modes(initial_points)
        self._add_modes(np.vstack(starts))
        if not self.modes:
            self._add_modes(np.array([*generate_jittered_points(initial_points[0], chain_rngs[0])]))
        explored = None
        while self.modes and (explored is None or self.modes[0].log_density > explored + 1):
            explored, best = self.modes[0].log_density, self.modes[0]
            self._add_modes(np.vstack([self._maximise_at_ends(best), self._scan_axes(best)]))

    def build_cover(self) -> StudentTMixture:
        """Return a mixture over the prior and the ridges, which a fit to the modes could miss."""
        threshold = self.modes[0].log_density - RIDGE_LOG_DENSITY
        ridges = [ridge for ridge in self._ridges if ridge.log_density > threshold]
        return StudentTMixture.from_components(
            np.append(max(len(ridges), 1) / 2, np.ones(len(ridges))),
            np.array([self.prior.centre, *(ridge.centre for ridge in ridges)]),
            np.array([np.diag(1.5 * self.prior.sd), *(ridge.root for ridge in ridges)]),
        )

    def _add_modes(self, starts: Array) -> None:
        optimum = maximise_batch(self.log_density, starts, self.prior.sd, self._is_known)
        for i in np.argsort(-optimum.log_densities):
            point, value = optimum.points[i], float(optimum.log_densities[i])
            highest = self.modes[0].log_density if self.modes else value
            if not value > highest - NEGLIGIBLE_LOG_DENSITY:
                break
            if value > highest + 1 or not self._is_known(point[None])[0]:
                root = estimate_covariance_root(self.log_density, point, optimum.sds[i])
                self.modes.append(LaplaceApproximation(value, point, root))
                self.modes.sort(key=lambda mode: -mode.log_density)
        threshold = self.modes[0].log_density - NEGLIGIBLE_LOG_DENSITY if self.modes else 0
        self.modes = [mode for mode in self.modes[:MAX_MODE_COUNT] if mode.log_density > threshold]

    def _is_known(self, points: Array) -> Mask:
        distances = [mode.measure_distances(points) for mode in self.modes]
        return np.asarray(
            np.reshape(distances, (len(self.modes), len(points))) < SAME_MODE_DISTANCE
        ).any(axis=0)

    def _get_bounds(self, mode: LaplaceApproximation) -> Array:
        """The ends of each axis: the prior's, but at least two prior sds beyond the mode."""
        lower, upper = self.prior.bounds
        margin = 2 * self.prior.sd
        return np.array(
            [np.minimum(lower, mode.centre - margin), np.maximum(upper, mode.centre + margin)]
        )

    def _maximise_at_ends(self, mode: LaplaceApproximation) -> Array:
        """Hold each entry at either end while the others adapt, or it would return to `mode`."""
        is_held = np.tile(np.eye(len(mode.centre), dtype=bool), (2, 1))
        starts = np.where(is_held, self._get_bounds(mode).reshape(-1, 1), mode.centre)
        ends = maximise_batch(
            self.log_density, starts, self.prior.sd, self._is_known, ~is_held, min_gain=0.3
        )
        # A ridge runs along the held axis, from about the mode's coordinate to the end.
        offsets = is_held * (mode.centre - ends.points)
        sds = np.where(is_held, np.abs(offsets) / 3, ends.sds)
        self._ridges = [
            LaplaceApproximation(ends.log_densities[i], centre, np.diag(sds[i]))
            for i, centre in enumerate(ends.points + offsets / 2)
        ]
        return ends.points

    def _scan_axes(self, mode: LaplaceApproximation) -> Array:
        """The local maxima along each axis through `mode`, on a fine grid if there are several.

        A period, for one, has many narrow modes, each with a basin that starts would miss.
        """
        maxima, precision_root = [], np.linalg.inv(mode.root)
        for axis, (lower, upper) in enumerate(self._get_bounds(mode).T):
            points = self._scan_axis(mode, axis, np.linspace(lower, upper, COARSE_SCAN_SIZE))
            if len(points) > 2:
                size = (upper - lower) * np.linalg.norm(precision_root[:, axis])
                size = int(np.clip(size, 10 * COARSE_SCAN_SIZE, self.max_scan_size))
                points = self._scan_axis(mode, axis, np.linspace(lower, upper, size))
            maxima.append(points[:MAX_MODE_COUNT])
        return np.vstack(maxima)

    def _scan_axis(self, mode: LaplaceApproximation, axis: int, grid: Array) -> Array:
        points = np.tile(mode.centre, (len(grid), 1))
        points[:, axis] = grid
        values = self.log_density(points)
        indices = 1 + np.flatnonzero(values[1:-1] > np.maximum(values[:-2], values[2:]) + 1e-3)
        return np.asarray(points[indices[np.argsort(-values[indices])]])
