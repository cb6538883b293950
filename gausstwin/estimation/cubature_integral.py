"""The integral over any number of hyperparameters, given their `PosteriorDensity`."""

import warnings
from dataclasses import replace
from functools import cached_property

import numpy as np

from gausstwin.core.arrays import Array, Indices
from gausstwin.core.errors import IllConditionedError
from gausstwin.core.progress import ProgressTask
from gausstwin.core.supports import Support
from gausstwin.estimation import lattice
from gausstwin.estimation.compression import compress_nodes
from gausstwin.estimation.cubature import Cubature, Evaluations
from gausstwin.estimation.integral import (
    HyperparameterDraws,
    HyperparameterPosterior,
    Integral,
    Nodes,
)
from gausstwin.estimation.modes import LaplaceApproximation
from gausstwin.estimation.posterior_density import NOISE_SD, PosteriorDensity
from gausstwin.estimation.quasi_monte_carlo import integrate_by_sampling

# Each pair is for up to three hyperparameters, and for more.
SAMPLING_TOLERANCES = 0.012, 0.04  # standard errors, whose estimates are conservative
REFINED_TOLERANCES = 0.005, 0.0125
COMPRESSION_TOLERANCES = 0.0025, 0.006
DOCUMENTED_TOLERANCES = 0.02, 0.05
# Few observations leave heavy tails and many modes, but then each point is cheap.
SMALL_OBSERVATION_COUNT, MAX_POINT_COUNT, MAX_CHEAP_POINT_COUNT = 64, 2**14, 2**16
TAIL_MAGNITUDE = 0.4  # per squared z-score, and per multiple of the mean noise variance
MIN_DENSE_POINT_COUNT = 256  # for smooth quantiles of the common scale
GOLDEN_RATIO = (1 + 5**0.5) / 2


class CubatureIntegral(Integral):
    """A lattice or quasi-Monte Carlo points, each with a trapezoid rule for the common scale."""

    def __init__(self, density: PosteriorDensity) -> None:
        self.density, self._tolerance_index = density, int(len(density.priors) > 3)

    @cached_property
    def _modes(self) -> list[LaplaceApproximation]:
        with ProgressTask("Finding the hyperparameters' modes") as task:

            def compute_log_density(points: Array) -> Array:
                task.advance(len(points))
                return self.density.compute_log_density(points)

            return self.density.search_modes(compute_log_density)

    @cached_property
    def _cubature(self) -> Cubature:
        return self._integrate(SAMPLING_TOLERANCES[self._tolerance_index])

    @cached_property
    def _refined_cubature(self) -> Cubature:
        """For the hyperparameters, which are the most sensitive to sampling error."""
        if self._cubature.indices is not None:
            return self._cubature
        return self._integrate(REFINED_TOLERANCES[self._tolerance_index])

    def _integrate(self, tolerance: float) -> Cubature:
        density, dimension = self.density, len(self.density.directions)
        if not dimension:  # the common scale is the only hyperparameter
            evaluations = density.evaluate(points := np.empty((1, 0)))
            if not np.isfinite(log_integral := float(evaluations.log_densities[0])):
                raise IllConditionedError
            return Cubature(points, np.ones(1), evaluations, log_integral, 0.0)
        modes, cubature = self._modes, None
        with ProgressTask("Integrating over hyperparameters") as task:

            def evaluate(points: Array) -> Evaluations:
                task.advance(len(points))
                return density.evaluate(points)

            if dimension <= lattice.MAX_DIMENSION:
                step_sizes = density.compute_step_sizes(modes[0].mean)
                cubature = lattice.integrate_on_lattice(evaluate, modes, step_sizes)
            is_cheap = density.observation_count <= SMALL_OBSERVATION_COUNT
            limit = MAX_CHEAP_POINT_COUNT if is_cheap else MAX_POINT_COUNT
            cubature = cubature or integrate_by_sampling(
                evaluate, modes, density.approximate_prior(), tolerance, limit
            )
        if cubature.error > (documented := DOCUMENTED_TOLERANCES[self._tolerance_index]):
            warnings.warn(
                f"the integral over {', '.join(density.names)} has an estimated error of "
                f"{cubature.error:.2g} sd after {len(cubature.points):,} points, above the "
                f"tolerance of {documented}; give some of them values, or sample the PyMC model",
                RuntimeWarning,
                stacklevel=2,
            )
        return cubature

    @property
    def log_evidence(self) -> float:
        """The logarithm of the integral."""
        return self._cubature.log_integral

    @property
    def error(self) -> float:
        """The estimated error of the log evidence, and of the hyperparameters' moments in sds."""
        return self._cubature.error

    def _weigh_scales(
        self, cubature: Cubature, nodes: Indices, shifts: Array | float = 0.0
    ) -> tuple[Array, Array]:
        """Log scales about their conditional mean at each node, and their weights: (m, J)."""
        points, _, evaluations = cubature[:3]
        grid = self.density.build_scale_grid(points[nodes], shifts)
        centres = evaluations.means[nodes] - self.density.compute_log_values(points[nodes])
        offsets = grid.log_scales - centres[:, self.density.is_scaled.argmax()]
        return offsets.T, grid.compute_weights().T

    @cached_property
    def nodes(self) -> Nodes:
        """A few of the points, as logarithms of the hyperparameters, with their scales."""
        points, weights, evaluations = self._cubature[:3]
        nodes = np.zeros(1, np.intp)
        if len(points) > 1:
            magnitudes = self._estimate_magnitudes()
            tolerance = COMPRESSION_TOLERANCES[self._tolerance_index]
            nodes, weights = compress_nodes(
                self.density.standardise(points, self._modes[0]), weights, magnitudes, tolerance
            )
        offsets, scale_weights = self._weigh_scales(self._cubature, nodes)
        weights = np.maximum(weights[:, None] * scale_weights, np.finfo(float).tiny)
        return Nodes(evaluations.means[nodes], np.exp(offsets), weights / weights.sum())

    def _estimate_magnitudes(self) -> Array:
        """How much a point may add to a latent variance: rare, extreme ones can dominate it."""
        _, weights, evaluations = self._cubature[:3]
        magnitudes = np.square(evaluations.standardise(weights)).mean(axis=1)
        if NOISE_SD in self.density.names:
            log_noise_sds = np.where(weights > 0, evaluations.means[:, -1], -np.inf)
            variances = np.exp(2 * (log_noise_sds - log_noise_sds.max()))
            magnitudes += variances / (weights @ variances)
        return np.asarray(TAIL_MAGNITUDE * magnitudes)

    @cached_property
    def _dense_points(self) -> tuple[Indices, Array, Array]:
        """Enough points for quantiles: each one's node, weight and mean log hyperparameters."""
        cubature = self._refined_cubature
        if cubature.indices is not None:
            return lattice.subdivide_cells(cubature)
        nodes = np.flatnonzero(cubature.weights > 0)
        nodes = np.repeat(nodes, -(-MIN_DENSE_POINT_COUNT // len(nodes)))
        weights = cubature.weights[nodes]
        return nodes, weights / weights.sum(), cubature.evaluations.means[nodes]

    @cached_property
    def marginals(self) -> dict[str, HyperparameterPosterior]:
        """Each hyperparameter's posterior. The nodes' scale grids are staggered."""
        nodes, weights, means = self._dense_points
        log_means, log_sds = self._refined_cubature.evaluations.compute_moments(
            self._refined_cubature.weights
        )
        is_single = len(self._refined_cubature.points) == 1
        unique, inverse = np.unique(
            np.arange(len(nodes)) if is_single else nodes, return_inverse=True
        )
        offsets, scale_weights = self._weigh_scales(
            self._refined_cubature, unique * (not is_single), unique * GOLDEN_RATIO % 1 - 0.5
        )
        joint_weights, marginals = (weights[:, None] * scale_weights[inverse]).ravel(), {}
        for index, name in enumerate(self.density.names):
            log_values, node_weights = means[:, index], weights
            if self.density.is_scaled[index]:
                log_values, node_weights = (
                    (log_values[:, None] + offsets[inverse]).ravel(),
                    joint_weights,
                )
            marginals[name] = replace(  # interpolation is less accurate than the rule itself
                HyperparameterPosterior.from_nodes(
                    log_values, node_weights, support=self.density.supports[index]
                ),
                log_mean=float(log_means[index]),
                log_sd=float(log_sds[index]),
            )
        return marginals

    def draw(self, count: int, rng: np.random.Generator) -> HyperparameterDraws:
        """Draw points by weight, then each one's scale from a randomly shifted grid."""
        nodes, weights, means = self._dense_points
        drawn = rng.choice(len(nodes), count, p=weights)
        offsets, scale_weights = self._weigh_scales(
            self._refined_cubature, nodes[drawn], rng.uniform(-0.5, 0.5, count)
        )
        columns = (scale_weights.cumsum(axis=1)[:, :-1] < rng.random((count, 1))).sum(axis=1)
        offsets = offsets[np.arange(count), columns]
        log_values = (means[drawn] + np.outer(offsets, self.density.is_scaled)).T
        values = map(Support.constrain, self.density.supports, log_values, strict=True)
        return HyperparameterDraws(
            dict(zip(self.density.names, values, strict=True)),
            self._refined_cubature.evaluations.means,
            nodes[drawn],
            np.exp(offsets),
        )
