"""The posterior density of the unspecified factors of a `ScaleProblem`.

It has two coordinates. The *shape* t needs one evidence for each value: it is log(signal/noise),
or the logarithm of the one unspecified factor. The *log scale* u multiplies every sd, which
changes the evidence in closed form. If a positive sd is given, there is no u; if the given sds
are all 0 or infinite, there is no t.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Indices, Mask
from gausstwin.core.errors import IllConditionedError
from gausstwin.default_priors import ScalePriors
from gausstwin.estimation import quadrature
from gausstwin.estimation.integral import LogLikelihood
from gausstwin.estimation.marginal_likelihood import (
    TOO_ILL_CONDITIONED,
    compute_min_scale,
    compute_scan_limits,
)
from gausstwin.estimation.quadrature import Grid, compute_log_sum, normalise_log_weights
from gausstwin.estimation.scale_problem import ScaleProblem
from gausstwin.linalg.systems import LogLikelihoodTerms

INTERPOLATION_TOLERANCE = 2e-5  # in twice the log evidence
MAX_LOG_VALUE = 700.0  # exp of more overflows
WINDOW_SD_COUNT = 8.0  # the first window for u spans this many sds of a Gaussian on each side
UPDATE_HALF_WIDTH = 20.0  # further observations may put a second mode this far away in u


class Slices(NamedTuple):
    """The integrand along u, for each of K shapes."""

    shapes: Array  # (K,)
    log_scales: Array  # (K, J)
    log_terms: Array  # (K, J, integrands): the posterior, then its product with each moment
    sum_of_squares: Array  # (K,): the evidence's terms at u = 0
    log_det: Array

    def take(self, rows: Indices | Mask) -> Slices:
        """Some of the slices."""
        return Slices(*(field[rows] for field in self))

    def compute_log_masses(self) -> Array:
        """The integrals over u, of shape (K, integrands)."""
        return compute_log_sum(self.log_terms, axis=1)

    def compute_scale_weights(self) -> Array:
        """The posterior of u given each shape."""
        return normalise_log_weights(self.log_terms[..., 0], axis=1)


class ScaleIntegrand:
    """Prior times evidence, and that times the moments whose tails the grid must cover."""

    def __init__(
        self,
        problem: ScaleProblem,
        priors: ScalePriors,
        log_likelihood: LogLikelihood | None = None,
    ) -> None:
        self.problem, self.priors, self.log_likelihood = problem, priors, log_likelihood
        self.has_scale = not len(problem.given_sds)
        self.has_shape = not self.has_scale or len(priors) == 2
        # log (noise, signal) = u + t·direction
        self.direction = np.array([1, 0] if problem.prior_sd is not None else [0, 1])
        self.axes = {"noise_sd": (0, 1.0), problem.signal_name: (1, problem.signal_exponent)}
        # Each latent variance is bounded by those of the noise and of the signal.
        self.moments = [(self.axes[name][0], 2.0) for name in priors]
        self.degrees_of_freedom = 0  # the evidence's count, known after the first evaluation
        self._known_shapes = np.empty(0)
        self._known_parts = np.empty((0, 2))  # log sum_of_squares, log_det

    def with_hyperparameter_moments(self) -> ScaleIntegrand:
        """The same with each hyperparameter and its square as the moments."""
        integrand, axes = copy(self), [self.axes[name] for name in self.priors]
        integrand.moments = [(axis, k * exponent) for axis, exponent in axes for k in (1, 2)]
        return integrand

    def compute_log_factors(self, shapes: Array, log_scales: Array) -> tuple[Array, Array]:
        """log noise and log signal."""
        return log_scales + self.direction[0] * shapes, log_scales + self.direction[1] * shapes

    def compute_log_values(self, shapes: Array, log_scales: Array) -> dict[str, Array]:
        """The logarithm of each unspecified hyperparameter."""
        log_factors = self.compute_log_factors(shapes, log_scales)
        return {name: self.axes[name][1] * log_factors[self.axes[name][0]] for name in self.priors}

    def build_points(self, shapes: Array, log_scales: Array) -> Array:
        """Rows (noise, signal)."""
        return np.exp(np.column_stack(self.compute_log_factors(shapes, log_scales)))

    def evaluate(self, shapes: Array) -> Slices:
        """Compute the evidence at each shape, and integrate over u."""
        with np.errstate(all="ignore"):
            evidence = self._interpolate_evidence(shapes)
            slices = self.integrate_scale(shapes, evidence)
            if self.log_likelihood is None:
                return slices
            best = slices.log_terms[..., 0].argmax(axis=1)
            centres = slices.log_scales[np.arange(len(shapes)), best]
            factors = list(map(self._build_likelihood_factor, self.build_points(shapes, centres)))

            def compute_log_factor(rows: Indices, log_scales: Array) -> Array:
                scales = np.exp(log_scales - centres[rows, None])
                return np.array(
                    [factors[row](each) for row, each in zip(rows, scales, strict=True)]
                )

            return self._integrate(shapes, evidence, centres, UPDATE_HALF_WIDTH, compute_log_factor)

    def _interpolate_evidence(self, shapes: Array) -> LogLikelihoodTerms:
        """Interpolate between earlier shapes where that is accurate, and compute the rest."""
        parts, missing = np.empty((len(shapes), 2)), np.ones(len(shapes), bool)
        if len(self._known_shapes) >= quadrature.STENCIL_POINT_COUNT:
            parts, errors = quadrature.interpolate_locally(
                self._known_shapes, self._known_parts, shapes
            )
            sensitivity = self.degrees_of_freedom + 1 if self.has_scale else np.exp(parts[:, 0])
            inside = (self._known_shapes.min() < shapes) & (shapes < self._known_shapes.max())
            missing = ~(
                inside & (sensitivity * errors[:, 0] + errors[:, 1] < INTERPOLATION_TOLERANCE)
            )
        if missing.any():
            evidence = self._compute_evidence(shapes[missing])
            parts[missing] = np.column_stack([np.log(evidence.sum_of_squares), evidence.log_det])
            self.degrees_of_freedom = max(self.degrees_of_freedom, evidence.residual_dof)
            self._known_shapes = np.append(self._known_shapes, shapes[missing])
            self._known_parts = np.vstack([self._known_parts, parts[missing]])
        return LogLikelihoodTerms(np.exp(parts[:, 0]), parts[:, 1], self.degrees_of_freedom)

    def _compute_evidence(self, shapes: Array) -> LogLikelihoodTerms:
        """Beyond the search range the evidence has reached its limit, and a solver may fail."""
        problem, limits = self.problem, self.problem.search_range
        noise, signal = self.build_points(shapes, np.zeros(len(shapes))).T
        if self.has_shape:
            signal = problem.clip_signal(noise, signal)
        if problem.noise_sd is None and not limits.overdetermined:
            noise = np.maximum(noise, signal / limits.max_ratio)
        evidence = problem.compute_evidence(noise, signal)
        if not self.has_scale:
            return evidence
        # A perfect fit of noise-free observations would otherwise drive the scale to 0.
        min_sum = np.square(compute_min_scale(limits.magnitude) / noise)
        min_sum /= 1 + np.square(signal / noise * limits.max_gain)
        return LogLikelihoodTerms(
            np.maximum(evidence.sum_of_squares, min_sum), evidence.log_det, evidence.residual_dof
        )

    def _build_likelihood_factor(self, point: Array) -> Callable[[Array], Array]:
        assert self.log_likelihood is not None
        if (np.abs(np.log(point)) < MAX_LOG_VALUE / 2).all():  # so that variances are finite
            with suppress(ValueError):  # the ends of a scan may be too ill-conditioned to solve
                return self.log_likelihood(point)
        return partial(np.full_like, fill_value=-np.inf)

    def integrate_scale(self, shapes: Array, evidence: LogLikelihoodTerms) -> Slices:
        """Integrate over u, for one evidence at u = 0 per shape."""
        count = max(evidence.residual_dof, 1)
        centres = (
            np.log(evidence.sum_of_squares / count) / 2 if self.has_scale else np.zeros(len(shapes))
        )
        centres = np.where(np.isfinite(centres), centres, 0)
        return self._integrate(shapes, evidence, centres, WINDOW_SD_COUNT / np.sqrt(2 * count))

    def _integrate(
        self,
        shapes: Array,
        evidence: LogLikelihoodTerms,
        centres: Array,
        half_width: float,
        compute_log_factor: Callable[[Indices, Array], Array] | None = None,
    ) -> Slices:
        sum_of_squares, log_det = np.broadcast_arrays(
            evidence.sum_of_squares, evidence.log_det, shapes
        )[:2]

        def compute_log_integrands(rows: Indices, log_scales: Array) -> Array:
            unscaled = LogLikelihoodTerms(
                sum_of_squares[rows, None], log_det[rows, None], evidence.residual_dof
            )
            total = unscaled.scale_sds(np.exp(log_scales)).log_likelihoods
            for name, log_value in self.compute_log_values(shapes[rows, None], log_scales).items():
                log_prior = self.priors[name].compute_log_density(np.exp(log_value))
                total += log_prior + log_value + np.log(abs(self.axes[name][1]))
                total[np.abs(log_value) > MAX_LOG_VALUE] = -np.inf
            if compute_log_factor is not None:
                total += compute_log_factor(rows, log_scales)
            total[~np.isfinite(total)] = -np.inf
            log_factors = self.compute_log_factors(shapes[rows, None], log_scales)
            moments = (total + power * log_factors[axis] for axis, power in self.moments)
            return np.stack([total, *moments], axis=-1)

        with np.errstate(all="ignore"):
            if self.has_scale:
                windows = quadrature.fit_windows(compute_log_integrands, centres, half_width)
            else:
                rows = np.arange(len(shapes))
                windows = centres[:, None], compute_log_integrands(rows, centres[:, None])
        return Slices(shapes, *windows, sum_of_squares, log_det)

    def build_grid(self) -> tuple[Grid, Slices]:
        """The grid of shapes, and the integrand at each."""
        batches: list[Slices] = []

        def compute_log_masses(shapes: Array) -> Array:
            batches.append(self.evaluate(shapes))
            log_masses = batches[-1].compute_log_masses()
            if len(batches) == 1 and not np.isfinite(log_masses).any():
                raise IllConditionedError(TOO_ILL_CONDITIONED)
            return log_masses

        if self.has_shape:
            grid = quadrature.build_grid(compute_log_masses, *self._compute_scan_limits())
        else:
            grid = Grid(np.zeros(1), np.zeros(1, int), 1.0, compute_log_masses(np.zeros(1)))
        every = Slices(*map(np.concatenate, zip(*batches, strict=True)))
        order = np.argsort(every.shapes)
        return grid, every.take(order[np.searchsorted(every.shapes[order], grid.points)])

    def _compute_scan_limits(self) -> tuple[float, float]:
        """The range over which the evidence varies, extended to the priors' medians."""
        medians = np.zeros(2)
        for name, prior in self.priors.items():
            axis, exponent = self.axes[name]
            medians[axis] = np.log(prior.compute_quantile(0.5)) / exponent
        typical = medians[1] - medians[0] if self.has_scale else medians @ self.direction
        limits = [*np.log(compute_scan_limits(self.problem)), typical]
        return min(limits), max(limits)
