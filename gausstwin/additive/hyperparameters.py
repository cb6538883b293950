"""The unspecified hyperparameters: their coordinates, their REML estimates and their posterior."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from gausstwin.additive.centring import CovarianceCentring
from gausstwin.additive.components.base import Values
from gausstwin.additive.components.groups import GroupComponent
from gausstwin.additive.likelihood import MarginalLikelihood
from gausstwin.additive.system import ILL_CONDITIONED_MESSAGE
from gausstwin.core.arrays import TINY, Array
from gausstwin.core.errors import IllConditionedError, ImproperError
from gausstwin.core.progress import ProgressTask
from gausstwin.default_priors import HalfStudentT, LogNormal
from gausstwin.estimation.integral import LogLikelihood
from gausstwin.estimation.marginal_likelihood import HyperparameterEstimate
from gausstwin.estimation.modes import (
    LaplaceApproximation,
    PointFunction,
    find_modes,
    fit_laplace_approximation,
)
from gausstwin.estimation.newton import Maximum, maximise_by_newton
from gausstwin.estimation.posterior_density import NOISE_SD, PosteriorDensity, ScaleLikelihood
from gausstwin.formula.arguments import AdditiveArguments, choose_additive_priors
from gausstwin.formula.terms.process import ProcessTerm
from gausstwin.gaussian_process.search_space import find_scaling_amplitudes
from gausstwin.linalg.systems import LogLikelihoodTerms

# Multiplications in one factorisation. Above the first, the search reuses its Hessian. Above the
# second, which takes some thousands of effects, it scans no axes, since one mode dominates.
COSTLY, TOO_COSTLY_TO_SCAN = 2e6, 1e7
MAX_COORDINATE = 21.0  # a ratio of sds of 10⁹, or a correlation within 10⁻⁹ of ±1
MIN_RELATIVE_NOISE = 1e-8  # to the sd of y; at the bound of that ratio, y is fitted exactly
INITIAL_RATIO = -1.0  # the logarithm of a term's size over the noise sd
SCAN_OFFSETS = np.array([-6, -4, -2, 0, 2, 4.0])  # along each coordinate
MAX_SEARCH_COUNT = 5
MAX_LOG_DENSITY_DROP = 20.0  # a mode this far below the best one has no weight
# A parameter is on the boundary if a step this long towards it loses less log likelihood than this.
PLATEAU_STEP, PLATEAU_TOLERANCE, MAX_PLATEAU_CURVATURE = 5.0, 1e-4, 0.1


class AdditiveDensity(PosteriorDensity):
    """A point holds logarithms and logits, about the priors' medians.

    If every sd is unspecified, they share a factor, and the point holds their ratios to noise_sd.
    The default priors are chosen from `prior_source`, if it differs from the likelihood's data.
    """

    def __init__(
        self,
        likelihood: MarginalLikelihood,
        log_likelihood: LogLikelihood | None = None,
        prior_source: AdditiveArguments | None = None,
    ) -> None:
        self.likelihood, data = likelihood, likelihood.system.data
        priors = choose_additive_priors(prior_source or data)
        self.given = {k: x.given for k, x in data.parameters.items() if k not in priors}
        scaled, has_scale = [NOISE_SD], NOISE_SD in priors and all(np.isinf(data.prior_sd))
        for term in data.terms.values():
            names = [name for name, parameter in term.parameters.items() if parameter.is_sd]
            if isinstance(term, ProcessTerm):
                names = [f"{term.name}_{key}" for key in find_scaling_amplitudes(term.kernel, [])]
            scaled += names
            has_scale &= bool(names) and set(names) <= set(priors)
        is_scaled = np.array([has_scale and name in scaled for name in priors], bool)
        log_units = [
            np.log(p.scale)
            if isinstance(p, HalfStudentT)
            else p.mu
            if isinstance(p, LogNormal)
            else 0
            for p in priors.values()
        ]
        if NOISE_SD in priors and not isinstance(priors[NOISE_SD], HalfStudentT):  # an exact fit
            log_units[-1] = np.log(priors[NOISE_SD].compute_quantile(0.5))
        directions = np.eye(len(priors))[: len(priors) - int(has_scale)]
        count = int(likelihood.system.counts.sum())
        super().__init__(priors, np.array(log_units), directions, is_scaled, count, log_likelihood)
        self.is_sd = np.array([x == NOISE_SD or data.parameters[x].is_sd for x in priors], bool)
        centrings = (
            CovarianceCentring.choose(each, self.names, each.term.rows.multipliers[data.observed])
            for each in likelihood.system.components.values()
            if isinstance(each, GroupComponent)
        )
        self._centrings = [each for each in centrings if each]

    def compute_log_values(self, points: Array) -> Array:
        """The unconstrained values of all the hyperparameters, before the common scale factor."""
        return self._transform(points)[0]

    def _transform(self, points: Array) -> tuple[Array, Array]:
        log_values, total = super().compute_log_values(points), np.zeros(points.shape[:-1])
        for each in self._centrings:
            with np.errstate(all="ignore"):
                log_values, log_jacobian = each.apply(log_values)
            log_values, total = np.nan_to_num(log_values, posinf=0, neginf=0), total + log_jacobian
        return log_values, np.where(np.isfinite(total), total, -np.inf)

    def build_values(self, log_values: Array) -> Values:
        """Every hyperparameter, from the unconstrained values (..., d) of the unspecified ones."""
        values = {k: np.full(log_values.shape[:-1], x)[()] for k, x in self.given.items()}
        for index, (name, support) in enumerate(zip(self.names, self.supports, strict=True)):
            values[name] = support.constrain(log_values[..., index])
        return values

    def compute_terms(self, points: Array, is_precise: bool) -> LogLikelihoodTerms:
        """The likelihood's terms at the common scale 1."""
        with np.errstate(all="ignore"):
            values = self.build_values(self.compute_log_values(points))
            return self.likelihood.compute_terms(values, is_precise)

    def compute_likelihood(self, points: Array) -> ScaleLikelihood:
        """The marginal likelihood at each point, less its constant."""

        def compute_arrays(new: Array) -> Array:
            terms = self.compute_terms(new, is_precise=False)
            return np.array([terms.sum_of_squares, terms.log_det])

        squares, log_det = self._get_terms(points, compute_arrays)
        terms = LogLikelihoodTerms(squares, log_det, dof := self.likelihood.residual_dof)
        log_jacobian = self._transform(points)[1]
        return ScaleLikelihood(
            squares,
            np.full(len(points), max(dof, 1)),
            lambda scales: terms.scale_sds(scales).log_likelihoods + log_jacobian,
        )

    def search_modes(self, log_density: PointFunction) -> list[LaplaceApproximation]:
        """From the initial point, and from any other local maximum on the axes through a mode."""
        starts = self.initial_point[None]
        points, values = starts[:0], np.empty(0)
        for _ in range(MAX_SEARCH_COUNT):
            new, new_values = find_modes(log_density, self.compute_step_sizes, starts, points)
            is_best = len(new) and new_values[0] > values.max(initial=-np.inf) + 1
            points, values = np.vstack([points, new]), np.append(values, new_values)
            if not is_best or not len(
                starts := self.scan_axes(log_density, new[0], new_values[0])[0]
            ):
                break
        if not len(points):
            raise IllConditionedError(ILL_CONDITIONED_MESSAGE)
        self._check_noise(self.evaluate(points[values.argmax(), None]).means[0])
        modes = [
            fit_laplace_approximation(log_density, self.compute_step_sizes, point, value)
            for point, value in zip(points, values, strict=True)
            if value > values.max() - MAX_LOG_DENSITY_DROP
        ]
        return sorted(modes, key=lambda mode: -mode.log_mass)

    @cached_property
    def initial_point(self) -> Array:
        """Every term somewhat smaller than its prior's scale, or as its component guesses."""
        log_values, system = self.log_units + INITIAL_RATIO * self.is_sd, self.likelihood.system
        if self.is_scaled.any():
            log_values[-1] = self.log_units[-1]
        for each in system.components.values():
            for name, sd in each.guess_sds(
                system.observations.rhs, system.counts, system.data.observed
            ).items():
                if name in self.names:
                    log_values[self.names.index(name)] = np.log(sd)
        return self.locate(log_values)

    def scan_axes(self, function: PointFunction, point: Array, value: float) -> tuple[Array, Array]:
        """The other local maxima along each hyperparameter, with their values."""
        if self.likelihood.cost > TOO_COSTLY_TO_SCAN:
            return np.empty((0, len(point))), np.empty(0)
        axes = self._list_axes()
        positions = (axes @ (point - self.initial_point) / np.square(axes).sum(axis=1))[:, None]
        offsets = np.sort(np.column_stack([SCAN_OFFSETS - positions, 0 * positions]))
        lines = point + offsets[..., None] * axes[:, None]
        values = np.full(offsets.shape, value)
        values[offsets != 0] = function(lines[offsets != 0])
        padded = np.pad(values, ((0, 0), (1, 1)), constant_values=-np.inf)
        is_maximum = values > np.maximum(padded[:, :-2], padded[:, 2:]) + PLATEAU_TOLERANCE
        is_maximum &= (offsets != 0) & (values > value - MAX_LOG_DENSITY_DROP)
        order = np.argsort(-values[is_maximum])
        return lines[is_maximum][order], values[is_maximum][order]

    def estimate(self) -> HyperparameterEstimate:
        """The values that maximise the marginal likelihood, which is REML under flat priors."""
        size = len(self.directions)
        best = Maximum(self.initial_point, 0.0, np.empty((size, size)))
        with ProgressTask("Maximising the evidence") as task:

            def compute_objective(points: Array, is_precise: bool = True) -> Array:
                task.advance(len(points))
                return self._compute_profile(points, is_precise)[0]

            best = self._maximise(compute_objective) if size else best
        (value,), (scale,) = self._compute_profile(best.point[None])
        log_values = self.compute_log_values(best.point) + np.log(scale) * self.is_scaled
        self._check_noise(log_values)
        values = {name: float(value) for name, value in self.build_values(log_values).items()}
        axes, at_boundary = self._list_axes(), []
        is_flat = np.abs(np.vecdot(axes @ best.curvature, axes)) < MAX_PLATEAU_CURVATURE
        for index in np.flatnonzero(is_flat):
            moved = log_values + np.outer([-PLATEAU_STEP, PLATEAU_STEP], np.eye(len(axes))[index])
            with np.errstate(all="ignore"):
                terms = self.likelihood.compute_terms(self.build_values(moved))
            if terms.log_likelihoods.max() > value - PLATEAU_TOLERANCE:
                at_boundary.append(self.names[index])
        return HyperparameterEstimate(values, tuple(self.names), tuple(at_boundary))

    def _maximise(self, objective: Callable[..., Array]) -> Maximum:
        bounds = np.outer([-MAX_COORDINATE, MAX_COORDINATE], np.ones(len(self.directions)))
        is_costly, coarse = self.likelihood.cost > COSTLY, partial(objective, is_precise=False)
        best = maximise_by_newton(objective, self.initial_point, bounds, is_costly)
        if not np.isfinite(best.value):
            raise IllConditionedError(ILL_CONDITIONED_MESSAGE)
        starts = [*self.scan_axes(coarse, best.point, best.value)[0]]
        for _ in range(MAX_SEARCH_COUNT):
            if not starts:
                break
            other = maximise_by_newton(objective, starts.pop(0).clip(*bounds), bounds, is_costly)
            if other.value > best.value + PLATEAU_TOLERANCE:
                best, starts = other, [*self.scan_axes(coarse, other.point, other.value)[0]]
        return best

    def _check_noise(self, log_values: Array) -> None:
        """Raise if the likelihood grows without bound as the noise vanishes."""
        has_default = NOISE_SD in self.names and isinstance(self.priors[-1], HalfStudentT)
        if has_default and log_values[-1] < self.log_units[-1] + np.log(MIN_RELATIVE_NOISE):
            raise ImproperError(
                f"The terms of formula fit {self.likelihood.system.data.title} exactly, so "
                "noise_sd has no posterior; give noise_sd"
            )

    def _list_axes(self) -> Array:
        """The change in a point when one hyperparameter's unconstrained value grows by 1."""
        axes = self.directions.T.copy()
        if self.is_scaled.any():
            axes[-1] = -self.directions @ self.is_scaled
        return axes

    def _compute_profile(self, points: Array, is_precise: bool = True) -> tuple[Array, Array]:
        """The log likelihood at the best common scale, and that scale."""
        terms, scale = self.compute_terms(points, is_precise), np.ones(len(points))
        if self.is_scaled.any():
            squares = np.where(np.isfinite(terms.sum_of_squares), terms.sum_of_squares, 1)
            scale = np.sqrt(np.maximum(squares / terms.residual_dof, TINY**0.1))
        return terms.scale_sds(scale).log_likelihoods, scale
