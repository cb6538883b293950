"""The posterior density of several hyperparameters, with their common scale integrated out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import EPS, Array, Mask
from gausstwin.core.errors import IllConditionedError
from gausstwin.default_priors import Hyperprior, get_support
from gausstwin.estimation.cubature import Evaluations, sum_logarithms
from gausstwin.estimation.integral import LogLikelihood
from gausstwin.estimation.modes import LaplaceApproximation, PointFunction

NOISE_SD = "noise_sd"
# The latent variables' posterior changes over these distances in a coordinate, whichever is less.
LOG_RESOLUTION, SD_RESOLUTION = 1.0, 2.0
MAX_LOG_VALUE = 60.0  # of a coordinate; the priors have no mass beyond, and squares would overflow
MAX_GRID_ADJUSTMENTS = 20
MIN_EDGE_DROP = 7.0  # of the log density at the ends of the grid, which then hold about 0.1%
CORE_DROP, MIN_CORE_NODE_COUNT = 3.0, 5  # a Gaussian has that many nodes at a spacing of 1 sd
# The trapezoid rule for the log scale, in sds: even near the mode, and sparser in the tails.
GRID_STEP, GRID_STRETCH = 0.6, 3.0
GRID = GRID_STEP * np.arange(-8, 15)[:, None]


class ScaleGrid(NamedTuple):
    """Log scales (J, m) for m points, and the log of each node's share of the density."""

    log_scales: Array
    log_masses: Array

    def compute_weights(self) -> Array:
        """The conditional probabilities of the scales; 0 at a point of zero density."""
        log_totals = np.maximum(sum_logarithms(self.log_masses), np.finfo(float).min)
        return np.exp(self.log_masses - log_totals)


class ScaleLikelihood(NamedTuple):
    """The likelihood at m points, as a function of a factor on every sd.

    The residual sum of squares at the factor 1 is infinite where it cannot be computed.
    """

    sum_of_squares: Array
    dimension: Array
    compute_log_evidence: Callable[[Array], Array]  # of factors (J, m)


class PosteriorDensity(ABC):
    """log ∫ p(θ)·p(y | θ) over the common scale, as a function of the other coordinates of θ.

    A point stands for the unconstrained values `log_units` + point @ `directions`, in the order of
    `priors`. The common scale multiplies those that `is_scaled` marks, if any. `log_likelihood` is
    a further factor, for observations that come after the model's own.
    """

    def __init__(
        self,
        priors: Mapping[str, Hyperprior],
        log_units: Array,
        directions: Array,
        is_scaled: Mask,
        observation_count: int,
        log_likelihood: LogLikelihood | None,
    ) -> None:
        self.names, self.priors = list(priors), list(priors.values())
        self.supports = [get_support(prior) for prior in self.priors]
        self.log_units, self.directions, self.is_scaled = log_units, directions, is_scaled
        self.observation_count, self.log_likelihood = observation_count, log_likelihood
        self._terms: dict[bytes, Array] = {}

    @abstractmethod
    def compute_likelihood(self, points: Array) -> ScaleLikelihood:
        """The marginal likelihood at each point."""

    @abstractmethod
    def search_modes(self, log_density: PointFunction) -> list[LaplaceApproximation]:
        """The modes that matter, by decreasing mass. `log_density` is `compute_log_density`."""

    def standardise(self, points: Array, mode: LaplaceApproximation) -> Array:
        """Coordinates in which the latent variables' posterior changes over a distance of 1."""
        sds = np.sqrt(mode.cov.diagonal())
        return np.asarray(points / np.minimum(LOG_RESOLUTION, SD_RESOLUTION * sds))

    def compute_log_values(self, points: Array) -> Array:
        """The logarithms of all the hyperparameters, before the common scale factor."""
        return np.asarray(self.log_units + points @ self.directions)

    def locate(self, log_values: Array) -> Array:
        """The inverse of `compute_log_values`, which discards the common scale."""
        basis = np.vstack([self.directions, self.is_scaled])[: len(self.priors)]
        coordinates = np.linalg.solve(basis.T, (log_values - self.log_units).T).T
        return np.asarray(coordinates[..., : len(self.directions)])

    def compute_step_sizes(self, points: Array) -> Array:
        """A change in each coordinate that counts as large."""
        return np.ones(points.shape)

    def approximate_prior(self) -> LaplaceApproximation:
        """The Gaussian with the prior's central 90% intervals."""
        probabilities = np.array([0.05, 0.95])
        low, high = np.transpose(
            [get_support(p).unconstrain(p.compute_quantile(probabilities)) for p in self.priors]
        )
        middle = (low + high) / 2
        root = self.locate(middle + np.diag((high - low) / 3.29)) - self.locate(middle)
        return LaplaceApproximation(self.locate(middle), root.T @ root, 0.0)

    def compute_log_density(self, points: Array) -> Array:
        """The unnormalised log density at each point."""
        return sum_logarithms(self.build_scale_grid(points).log_masses)

    def evaluate(self, points: Array) -> Evaluations:
        """The log density, and the conditional moments of the hyperparameters' logarithms."""
        grid = self.build_scale_grid(points)
        weights = grid.compute_weights()
        means = (weights * grid.log_scales).sum(axis=0)
        variances = (weights * np.square(grid.log_scales - means)).sum(axis=0)
        log_values = self.compute_log_values(points) + np.outer(means, self.is_scaled)
        return Evaluations(
            sum_logarithms(grid.log_masses), log_values, np.outer(variances, self.is_scaled)
        )

    def build_scale_grid(self, points: Array, shifts: Array | float = 0.0) -> ScaleGrid:
        """Each point's rule for the common scale. `shifts` moves its nodes, in grid steps."""
        is_valid = np.abs(points).max(axis=1, initial=0) < MAX_LOG_VALUE
        points = np.where(is_valid[:, None], points, 0)
        log_values, terms = self.compute_log_values(points), self.compute_likelihood(points)
        is_valid &= np.isfinite(terms.sum_of_squares)
        centres = np.zeros(len(points))
        if self.is_scaled.any():  # start at the likelihood's mode, which is 0 for an exact fit
            variances = np.where(is_valid, terms.sum_of_squares, 1) / terms.dimension
            centres = np.log(np.maximum(variances, EPS**4)) / 2
        fixed = np.where(is_valid, self._compute_log_prior(log_values.T, ~self.is_scaled), -np.inf)
        references = log_values + centres[:, None] * self.is_scaled
        factors = [self._build_factor(each) for each in references] if self.log_likelihood else []

        def compute_log_joint(offsets: Array) -> Array:
            log_scales = centres + offsets
            log_joint = terms.compute_log_evidence(np.exp(log_scales))
            log_joint += self._compute_log_prior(log_values.T[:, None] + log_scales, self.is_scaled)
            for column, factor in enumerate(factors):
                log_joint[:, column] += factor(np.exp(offsets[:, column]))
            return np.asarray(log_joint + fixed)

        if not self.is_scaled.any():
            return ScaleGrid(centres[None], compute_log_joint(centres[None]))
        widths = 1 / np.sqrt(2 * terms.dimension)
        offsets, log_masses = _adjust_grid(compute_log_joint, widths, shifts)
        return ScaleGrid(centres + offsets, log_masses)

    def _get_terms(self, points: Array, compute_terms: PointFunction) -> Array:
        """`compute_terms`, which returns one column per point, evaluated once for each point."""
        keys = [point.tobytes() for point in points]
        new = list({key: i for i, key in enumerate(keys) if key not in self._terms}.values())
        if new:
            terms = compute_terms(points[new]).T
            self._terms.update(zip((keys[i] for i in new), terms, strict=True))
        return np.array([self._terms[key] for key in keys]).T

    def _build_factor(self, log_values: Array) -> Callable[[Array], Array]:
        assert self.log_likelihood is not None
        try:
            return self.log_likelihood(log_values)
        except IllConditionedError:
            return lambda scales: np.full(len(scales), -np.inf)

    def _compute_log_prior(self, log_values: Array, included: Mask) -> Array:
        """The log density of the `included` logarithms. Their index is the first axis."""
        total = np.zeros(log_values.shape[1:])
        for index in np.flatnonzero(included):
            value, support = log_values[index], self.supports[index]
            total += self.priors[index].compute_log_density(support.constrain(value))
            total += support.compute_log_jacobian(value)
        return total


def _adjust_grid(
    log_density: Callable[[Array], Array], widths: Array, shifts: Array | float
) -> tuple[Array, Array]:
    """Trapezoid nodes and log masses for unimodal densities, one per column, starting from 0."""
    uniform = (GRID + GRID_STEP * shifts) / GRID_STRETCH
    positions, spacings = GRID_STRETCH * np.sinh(uniform), GRID_STEP * np.cosh(uniform)
    centres, columns = np.zeros(len(widths)), np.arange(len(widths))
    for _ in range(MAX_GRID_ADJUSTMENTS):
        nodes, steps = centres + widths * positions, widths * spacings
        values = log_density(np.clip(nodes, -2 * MAX_LOG_VALUE, 2 * MAX_LOG_VALUE))
        argmax, highest = values.argmax(axis=0), values.max(axis=0)
        is_narrow = np.maximum(values[0], values[-1]) > highest - MIN_EDGE_DROP
        is_coarse = (values > highest - CORE_DROP).sum(axis=0) < MIN_CORE_NODE_COUNT
        is_coarse &= np.isfinite(highest)
        if not (is_narrow | is_coarse).any():
            break
        centres = np.where(is_narrow | is_coarse, nodes[argmax, columns], centres)
        widths = np.select([is_narrow, is_coarse], [2 * widths, 0.7 * widths], widths)
    return nodes, values + np.log(steps)
