"""The posterior density of a kernel's parameters and of the noise sd."""

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.default_priors import ScalePriors
from gausstwin.estimation.integral import LogLikelihood
from gausstwin.estimation.modes import LaplaceApproximation, PointFunction
from gausstwin.estimation.posterior_density import (
    LOG_RESOLUTION,
    NOISE_SD,
    SD_RESOLUTION,
    PosteriorDensity,
    ScaleLikelihood,
)
from gausstwin.gaussian_process.base import LikelihoodTerms
from gausstwin.gaussian_process.dense import DenseBackend
from gausstwin.gaussian_process.mode_search import search_modes
from gausstwin.gaussian_process.search_space import SearchSpace

DENSITY_DIGITS = 6  # of the log density, for finite differences
MIN_DENSE_NOISE_RATIO = 5e-10  # to the amplitude; double-double resolves little less
CYCLE_RESOLUTION = 0.15  # the posterior of f changes over this many cycles in the span


class GPPosteriorDensity(PosteriorDensity):
    """A point has the coordinates of the `SearchSpace`, then one for each redundant direction."""

    def __init__(
        self, space: SearchSpace, priors: ScalePriors, log_likelihood: LogLikelihood | None
    ) -> None:
        redundant = [
            1.0 * np.isin(space.names, right) - np.isin(space.names, left)
            for left, right in space.redundant
        ]
        super().__init__(
            {name: priors[name] for name in space.names},
            space.log_units,
            np.vstack([space.directions, *redundant]),
            np.isin(space.names, space.scaled),
            space.likelihood.observation_count,
            log_likelihood,
        )
        self.space = space
        self._is_amplitude = np.array([space.get_field(x) == "amplitude" for x in space.names])

    def compute_likelihood(self, points: Array) -> ScaleLikelihood:
        """The marginal likelihood at each point, with any constant mean integrated out."""
        space, likelihood = self.space, self.space.likelihood
        points = points[:, : len(space.searched)]

        def compute_terms(new: Array) -> Array:
            return np.array(likelihood.compute_terms(space.compute_values(new), DENSITY_DIGITS))

        terms = LikelihoodTerms(*self._get_terms(points, compute_terms))
        barrier = self._compute_barrier(points)
        return ScaleLikelihood(
            terms.sum_of_squares,
            terms.dimension,
            lambda scales: terms.compute_log_evidence(scales, likelihood.mean_sd) + barrier,
        )

    def search_modes(self, log_density: PointFunction) -> list[LaplaceApproximation]:
        """The modes that matter, by decreasing mass."""
        return search_modes(self, self.space, log_density)

    def compute_step_sizes(self, points: Array) -> Array:
        """A change in each coordinate that counts as large."""
        step_sizes, count = np.ones(points.shape), len(self.space.searched)
        step_sizes[..., :count] = self.space.compute_step_sizes(points[..., :count])
        return step_sizes

    def standardise(self, points: Array, mode: LaplaceApproximation) -> Array:
        """Coordinates in which the posterior of f changes over a distance of about 1."""
        is_period, count = self.space.is_period, len(self.space.searched)
        points, sds = points[:, :count].copy(), np.sqrt(mode.cov.diagonal()[:count])
        points[:, is_period] = np.exp(-points[:, is_period])  # cycles over the span
        sds[is_period] *= np.exp(-mode.mean[:count][is_period])
        resolutions = np.where(is_period, CYCLE_RESOLUTION, LOG_RESOLUTION)
        return np.asarray(points / np.minimum(resolutions, SD_RESOLUTION * sds))

    def _compute_barrier(self, points: Array) -> Array | float:
        """Keep the noise of a dense kernel where it is computable, however smooth y is."""
        if self.space.likelihood.backend_type is not DenseBackend or NOISE_SD not in self.names:
            return 0.0
        relative = points @ self.space.directions
        log_ratio = relative[:, self._is_amplitude].max(axis=1, initial=0) - relative[:, -1]
        return -self.observation_count / 2 * np.square(MIN_DENSE_NOISE_RATIO * np.exp(log_ratio))
