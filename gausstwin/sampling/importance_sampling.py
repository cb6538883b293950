"""The fit of a proposal to a posterior of a few dimensions, by adaptive importance sampling."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from gausstwin.core.arrays import Array
from gausstwin.sampling.mixture import StudentTMixture, compute_effective_size
from gausstwin.sampling.mode_search import LaplaceApproximation
from gausstwin.sampling.optimisation import LogDensity

MAX_ROUND_COUNT = 10
TARGET_EFFICIENCY, EFFICIENCY_DECREMENT = 0.82, 0.015  # the target falls in each round
COVER_WEIGHT = (
    0.05  # in the proposal; it bounds the importance weights on ridges that the fit lacks
)
MAX_FITTED_POINT_COUNT = 1500  # a larger sample is resampled, to keep the fit quick


class AdaptiveImportanceSampler:
    """Every point evaluated so far, as one weighted sample, and the mixture last fitted to it.

    Attributes
    ----------
    proposal : StudentTMixture
        That mixture, with defensive components and `cover`.
    efficiency : float
        The estimated effective sample size of one point from `proposal`.
    """

    def __init__(
        self,
        log_density: LogDensity,
        modes: Sequence[LaplaceApproximation],
        cover: StudentTMixture,
        rng: np.random.Generator,
    ) -> None:
        self.log_density, self.cover, self.rng = log_density, cover, rng
        # Tempered, so that every mode is sampled before its weight is estimated.
        self._fitted = StudentTMixture.from_components(
            softmax([mode.log_mass / 2 for mode in modes]) + 1e-3,
            np.array([mode.centre for mode in modes]),
            np.array([mode.root for mode in modes]),
        )
        self.proposal, self.efficiency = self._build_proposal(), 0.0
        self._sources: list[tuple[StudentTMixture, int]] = []
        self._points = np.empty((0, len(modes[0].centre)))
        self._log_densities, self._log_intensities = np.empty(0), np.empty(0)

    def explore_tails(self, point_count: int) -> None:
        """Sample far from the modes, to find plateaus and ridges."""
        self._sample_from(
            self._fitted.add_defensive_components(0.9).blend(self.cover, 0.25), point_count
        )

    def adapt_proposal(self, point_count: int) -> None:
        """Refit the proposal and sample from it, in turn."""
        for round_index in range(MAX_ROUND_COUNT):
            if len(self._points) > 10 * (self._points.shape[1] + 1):
                self._refit_proposal()
            self._sample_from(self.proposal, point_count)
            if self.efficiency > TARGET_EFFICIENCY - EFFICIENCY_DECREMENT * round_index:
                return

    def add_points(self, source: StudentTMixture, points: Array, log_densities: Array) -> None:
        """Add points from `source`, weighted as if all had come from the mixture of all sources."""
        point_count, is_valid = len(points), log_densities > -np.inf
        points, log_intensities = points[is_valid], np.full(is_valid.sum(), -np.inf)
        for earlier, count in self._sources:
            term = np.log(count) + earlier.compute_log_density(points)
            log_intensities = np.logaddexp(log_intensities, term)
        self._sources.append((source, point_count))
        self._points = np.concatenate([self._points, points])
        self._log_densities = np.append(self._log_densities, log_densities[is_valid])
        term = np.log(point_count) + source.compute_log_density(self._points)
        self._log_intensities = np.logaddexp(
            np.append(self._log_intensities, log_intensities), term
        )
        if len(self._points):
            log_weights = self._log_weights - np.logaddexp.reduce(self._log_weights)
            log_ratios = (
                log_weights
                + self._log_intensities
                - self.proposal.compute_log_density(self._points)
            )
            is_reliable = compute_effective_size(np.exp(log_weights)) > 10 * (points.shape[1] + 1)
            self.efficiency = min(1.0, is_reliable / np.exp(log_weights + log_ratios).sum())

    def resample_point(self, rng: np.random.Generator) -> Array:
        """Return an approximate draw from the posterior."""
        return np.asarray(rng.choice(self._points, p=softmax(self._log_weights)))

    @property
    def _log_weights(self) -> Array:
        return self._log_densities - self._log_intensities

    def _build_proposal(self) -> StudentTMixture:
        return self._fitted.add_defensive_components().blend(self.cover, COVER_WEIGHT)

    def _sample_from(self, source: StudentTMixture, point_count: int) -> None:
        points = source.draw_points(point_count, self.rng)
        self.add_points(source, points, self.log_density(points))

    def _refit_proposal(self) -> None:
        log_weights, points = self._log_weights, self._points
        while compute_effective_size(weights := softmax(log_weights)) < 8 * (points.shape[1] + 1):
            log_weights = 0.7 * log_weights
        log_ratios = self._log_densities - self.proposal.compute_log_density(points)
        underweighted = points[np.argmax(log_weights + log_ratios)]
        mixture = self._fitted.add_component(underweighted, compute_effective_size(weights))
        if len(points) > MAX_FITTED_POINT_COUNT:
            counts = self.rng.multinomial(MAX_FITTED_POINT_COUNT, weights)
            points, weights = points[counts > 0], counts[counts > 0] / MAX_FITTED_POINT_COUNT
        self._fitted = mixture.refit(points, weights)
        self.proposal = self._build_proposal()
