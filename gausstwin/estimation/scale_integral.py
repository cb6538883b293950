"""The integral over the unspecified factors of a `ScaleProblem`, and what follows from it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from gausstwin.core.arrays import EPS, Array, Mask
from gausstwin.core.errors import IllConditionedError
from gausstwin.estimation.integral import (
    HyperparameterDraws,
    HyperparameterPosterior,
    Integral,
    Nodes,
    compute_mean_and_sd,
)
from gausstwin.estimation.marginal_likelihood import TOO_ILL_CONDITIONED
from gausstwin.estimation.quadrature import (
    LOG_CUTOFF,
    compute_log_sum,
    interpolate_quantiles,
    normalise_log_weights,
)
from gausstwin.estimation.scale_integrand import ScaleIntegrand, Slices
from gausstwin.estimation.scale_nodes import condense_scales, condense_shapes

MAX_LOG_ROUNDING_ERROR = 1e-3  # of the log evidence, and so the relative error of each weight
MAX_EDGE_WEIGHT = 1e-3  # more than this beside an unsolvable point means a truncated integral
QUANTILE_POINT_COUNT = 2**15  # a lattice rule of this size gives probabilities to about 1e-4
GOLDEN_RATIO = (1 + 5**0.5) / 2
DRAW_SUBDIVISION = 4  # joint draws solve at shapes a quarter of a grid step apart, under σ/4


class ScaleIntegral(Integral):
    """A trapezoidal rule in the shape and the log scale, condensed to Gauss rules for solving."""

    def __init__(self, integrand: ScaleIntegrand) -> None:
        self.integrand = integrand
        self.grid, self.slices = integrand.build_grid()
        if EPS * abs(self.grid.log_integrands[:, 0].max()) > MAX_LOG_ROUNDING_ERROR:
            raise IllConditionedError(
                "y is so improbable under the given noise_sd that rounding errors dominate the "
                "evidence; give a larger noise_sd, or omit it"
            )
        if self.find_truncated_integrands()[0]:
            raise IllConditionedError(TOO_ILL_CONDITIONED)

    def find_truncated_integrands(self) -> Mask:
        """Whether each integrand still has weight where it can no longer be computed."""
        weights = normalise_log_weights(self.grid.log_integrands, axis=0)
        edge_weights = weights[self.grid.is_edge()].sum(axis=0)
        return np.asarray((edge_weights > MAX_EDGE_WEIGHT) & self.integrand.has_shape)

    @property
    def log_evidence(self) -> float:
        """The logarithm of the integral."""
        log_sum = compute_log_sum(self.grid.log_integrands[:, 0], 0)
        return float(log_sum + np.log(self.grid.step) + self.integrand.problem.log_evidence_offset)

    @property
    def error(self) -> float:
        """The grid's error estimate, plus the error of the nodes against the grid."""
        grid_error = self.grid.estimate_error() if self.integrand.has_shape else 0.0
        return grid_error + self._condensed[1]

    @property
    def nodes(self) -> Nodes:
        """The smallest Gauss rules that agree with the grid; for a small problem, its shapes."""
        return self._condensed[0]

    @cached_property
    def _support(self) -> tuple[Slices, Array]:
        """The slices that are not negligible, and their weights."""
        values = self.grid.log_integrands
        kept = (values > values.max(axis=0) - LOG_CUTOFF).any(axis=1)
        return self.slices.take(kept), normalise_log_weights(values[kept, 0])

    @cached_property
    def _condensed(self) -> tuple[Nodes, float]:
        slices, shape_weights, shape_error = condense_shapes(self.integrand, *self._support)
        log_scales, scale_weights, scale_error = condense_scales(slices, shape_weights)
        centres = np.vecdot(scale_weights, log_scales)
        points = self.integrand.build_points(slices.shapes, centres)
        weights = np.maximum(shape_weights[:, None] * scale_weights, np.finfo(float).tiny)
        nodes = Nodes(points, np.exp(log_scales - centres[:, None]), weights / weights.sum())
        return nodes, shape_error + scale_error

    @cached_property
    def marginals(self) -> dict[str, HyperparameterPosterior]:
        """Each hyperparameter's posterior, by its name in the PyMC model."""
        steps = np.arange(QUANTILE_POINT_COUNT) + 0.5
        coordinates = self._transform_uniform(steps / len(steps), steps * GOLDEN_RATIO % 1)
        moments, slices, marginals = self._compute_hyperparameter_moments(), self.slices, {}
        grid_values = self.integrand.compute_log_values(slices.shapes[:, None], slices.log_scales)
        grid_weights = normalise_log_weights(slices.log_terms[..., 0]).ravel()
        for name, values in self.integrand.compute_log_values(*coordinates).items():
            marginal = HyperparameterPosterior.from_nodes(
                values, np.ones(len(steps)), moments[name]
            )
            log_mean, log_sd = compute_mean_and_sd(grid_values[name].ravel(), grid_weights)
            marginals[name] = replace(marginal, log_mean=log_mean, log_sd=log_sd)
        return marginals

    def _compute_hyperparameter_moments(self) -> dict[str, tuple[float, float]]:
        """Means and sds. Those of a precision lie in a tail that the latent moments ignore."""
        integral = ScaleIntegral(self.integrand.with_hyperparameter_moments())
        slices, truncated = integral.slices, integral.find_truncated_integrands()[1:].reshape(-1, 2)
        log_weights = slices.log_terms[..., 0].ravel()
        log_weights = log_weights - compute_log_sum(log_weights, 0)
        log_values = self.integrand.compute_log_values(slices.shapes[:, None], slices.log_scales)
        moments = {}
        for (name, values), is_truncated in zip(log_values.items(), truncated, strict=True):
            log_mean = compute_log_sum(log_weights + values.ravel(), 0)
            offsets = values.ravel() - log_mean
            with np.errstate(all="ignore"):  # log |value/mean − 1|, without overflow
                deviations = np.maximum(offsets, 0) + np.log(-np.expm1(-np.abs(offsets)))
                log_sd = log_mean + compute_log_sum(log_weights + 2 * deviations, 0) / 2
                mean, sd = np.where(is_truncated, np.nan, np.exp([log_mean, log_sd])).tolist()
            moments[name] = mean, sd
        return moments

    def _transform_uniform(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Map uniform numbers to (t, u), by the quantiles of t and of u given t."""
        grid, slices = self.grid, self.slices
        weights = normalise_log_weights(grid.log_integrands[:, 0])
        indices = np.zeros(len(first))
        if self.integrand.has_shape:
            indices = interpolate_quantiles(grid.indices, weights, first)
        shapes = np.interp(indices, grid.indices, grid.points)
        if not self.integrand.has_scale:
            return shapes, np.zeros(len(first))
        # Interpolate between the conditional quantiles of the four nearest slices.
        log_scales, total = np.zeros((2, len(first)))
        columns = np.arange(slices.log_scales.shape[1])
        for row in np.flatnonzero(np.isfinite(grid.log_integrands[:, 0])):
            distances = np.abs(indices - grid.indices[row])
            if len(near := np.flatnonzero(distances < 2)):
                scale_weights = normalise_log_weights(slices.log_terms[row, :, 0])
                quantiles = interpolate_quantiles(columns, scale_weights, second[near])
                kernel = _compute_cubic_kernel(distances[near])
                log_scales[near] += kernel * np.interp(quantiles, columns, slices.log_scales[row])
                total[near] += kernel
        return shapes, log_scales / total

    def draw(self, count: int, rng: np.random.Generator) -> HyperparameterDraws:
        """Draw `count` independent values of the hyperparameters."""
        shapes, log_scales = self._transform_uniform(*rng.random((2, count)))
        cells = np.rint(shapes * DRAW_SUBDIVISION / self.grid.step)
        _, first, inverse = np.unique(cells, return_index=True, return_inverse=True)
        centres = np.bincount(inverse, shapes) / np.bincount(inverse)
        log_values = self.integrand.compute_log_values(shapes, log_scales)
        return HyperparameterDraws(
            {name: np.exp(values) for name, values in log_values.items()},
            self.integrand.build_points(centres, log_scales[first]),
            inverse,
            np.exp(log_scales - log_scales[first][inverse]),
        )


def _compute_cubic_kernel(distance: Array) -> Array:
    """The weight of a grid point in Lagrange interpolation through the four nearest."""
    factor = np.where(distance < 1, (distance + 1) / 2, (3 - distance) / 6)
    return factor * (distance - 1) * (distance - 2)
