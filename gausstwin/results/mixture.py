"""A finite mixture of Gaussians over hyperparameters, with the whole algebra of a Gaussian."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Indices, Matrix, check_memory_limit, convert_to_dense
from gausstwin.core.labels import Coords
from gausstwin.core.progress import track_progress
from gausstwin.core.supports import POSITIVE, Support
from gausstwin.estimation.integral import HyperparameterPosterior, Integral, LogLikelihood
from gausstwin.estimation.loo import LooLogDensities
from gausstwin.linalg.base import AffineSolver, Solver, build_selection_matrix
from gausstwin.linalg.qr import reduce_by_givens_qr
from gausstwin.linalg.sums import add_noise
from gausstwin.linalg.systems import LeastSquaresSystem, stack_systems
from gausstwin.results import components, summary
from gausstwin.results.components import Component
from gausstwin.results.gaussian import Gaussian, Shape, freeze_array
from gausstwin.results.posterior import Posterior
from gausstwin.results.updating import ScaledSolver, build_predictive_log_density, update_solver

MAX_CACHED_ENTRY_COUNT = 2**23  # 64 MiB for each size × size matrix that the cached fits hold


class HierarchicalModel(ABC):
    """A model that is Gaussian given its hyperparameters, which have a prior. It must pickle."""

    @abstractmethod
    def fit(self, point: Array) -> Posterior:
        """The Gaussian posterior at one hyperparameter point, in the model's own coordinates."""

    @abstractmethod
    def fit_given(self, values: dict[str, float]) -> tuple[float, Posterior]:
        """The log prior density of the hyperparameters' `values`, and the posterior at them."""

    @abstractmethod
    def fit_plug_in(self) -> Posterior:
        """The Gaussian posterior at the maximum-evidence estimates."""

    @abstractmethod
    def integrate(self, log_likelihood: LogLikelihood | None = None) -> Integral:
        """Integrate over the hyperparameters, with the factor for further observations if any."""

    @abstractmethod
    def compute_loo(self) -> LooLogDensities:
        """Each observation's log density given the others, with the hyperparameters integrated."""

    def get_support(self, name: str) -> Support:
        """The range of an unspecified hyperparameter."""
        return POSITIVE

    def count_entries(self, fit: Posterior) -> int:
        """An estimate of the size of the largest array that a fit holds."""
        return max(fit.size**2, len(fit.data.y))

    @cached_property
    def integral(self) -> Integral:
        """The integral for the model's own observations."""
        return self.integrate()

    @cached_property
    def _fits(self) -> dict[bytes, Posterior]:
        return {}

    def get_fit(self, point: Array) -> Posterior:
        """`fit`, cached for as many points as `MAX_CACHED_ENTRY_COUNT` allows."""
        if (fit := self._fits.get(key := point.tobytes())) is None:
            fit = self.fit(point)
            if (len(self._fits) + 1) * self.count_entries(fit) <= MAX_CACHED_ENTRY_COUNT:
                self._fits[key] = fit
        return fit

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fits"}


class AffineMap(NamedTuple):
    """x ↦ matrix·x + offset. If it only selects entries, `indices` lists them."""

    matrix: Matrix
    offset: Array
    indices: Indices | None = None

    def apply(self, solver: Solver) -> Solver:
        """The distribution of the image."""
        if self.indices is not None:
            return solver.select_marginal(self.indices)
        return AffineSolver(solver, self.matrix, self.offset)

    def pull_back(self, observations: LeastSquaresSystem) -> LeastSquaresSystem:
        """Observations of the image, as observations of x."""
        matrix, target, sd = observations
        return LeastSquaresSystem(matrix @ self.matrix, target - matrix @ self.offset, sd)


@dataclass(frozen=True)
class Derivation:
    """The steps from a model's fit at one point to a mixture's component, in their order."""

    model: HierarchicalModel
    extract: Callable[[Any], Gaussian] | None = None  # such as a prediction; else the fit itself
    added_sd: Array | None = None  # independent noise that does not depend on the hyperparameters
    observations: LeastSquaresSystem | None = None
    maps: tuple[AffineMap, ...] = ()

    def solve(self, point: Array) -> Solver:
        """The Gaussian before the noise, the observations and the maps."""
        fit = self.model.get_fit(point)
        return (self.extract(fit) if self.extract else fit).solver

    def build_log_likelihood(self, point: Array) -> Callable[[Array], Array]:
        """The log density of the observations, as a function of the scale factor."""
        assert self.observations is not None
        return build_predictive_log_density(self.solve(point), self.observations, self.added_sd)

    def iterate_components(
        self, point: Array, scales: Array, weights: Array
    ) -> Iterator[Component]:
        """Yield one component for the point, or one per scale if the factor does not commute."""
        solver = self.solve(point)
        if self.added_sd is None and (self.observations is None or not self.observations.sd.any()):
            yield Component(self._transform(solver), scales, weights)
            return
        for scale, weight in zip(scales, weights, strict=True):
            scaled = self._transform(ScaledSolver(solver, scale))
            yield Component(scaled, np.ones(1), np.array([weight]))

    def _transform(self, solver: Solver) -> Solver:
        if self.added_sd is not None:
            solver = add_noise(solver, self.added_sd)
        if self.observations is not None:
            solver = update_solver(solver, self.observations, max_dense_size=0)
        for affine_map in self.maps:
            solver = affine_map.apply(solver)
        return solver


class Mixture(Gaussian):
    """∑ₖ wₖ·N(mₖ, Sₖ), with one component for each quadrature node of the hyperparameters.

    It has every method of `Gaussian`, each exact for the mixture and computed on first use.
    `condition` and `update` integrate over the hyperparameters again, given the new values too.
    """

    _derivation: Derivation
    _source: Mixture | None  # a mixture with the same posterior of the hyperparameters
    _container: tuple[Mixture, slice] | None = None  # one whose moments include these

    def __init__(
        self, derivation: Derivation, shape: Shape, coords: Coords, source: Mixture | None = None
    ) -> None:
        vars(self).update(_derivation=derivation, shape=shape, coords=coords, _source=source)

    @cached_property
    def _integral(self) -> Integral:
        if self._source is not None:
            return self._source._integral
        if self._derivation.observations is None:
            return self._derivation.model.integral
        return self._derivation.model.integrate(self._derivation.build_log_likelihood)

    @property
    def hyperparameter_posteriors(self) -> dict[str, HyperparameterPosterior]:
        """Each unspecified hyperparameter's posterior, by its name in the PyMC model."""
        return dict(self._integral.marginals)

    @property
    def integration_error(self) -> float:
        """An estimate of the quadrature error, relative to the evidence and to each sd."""
        return self._integral.error

    def iterate_components(self) -> Iterator[Component]:
        """Yield the mixture's components, each computed as it is needed."""
        nodes = list(zip(*self._integral.nodes, strict=True))
        for point, scales, weights in track_progress(nodes, "Integrating over hyperparameters"):
            yield from self._derivation.iterate_components(point, scales, weights)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        if self._container:
            mixture, part = self._container
            return mixture._moments[0][part], mixture._moments[1][part]
        return components.compute_moments(self.iterate_components())

    @property
    def mean(self) -> Array:
        """The mean, of shape `shape`."""
        return freeze_array(self._moments[0].reshape(self.shape))

    @property
    def sd(self) -> Array:
        """The marginal standard deviations, of shape `shape`."""
        return freeze_array(self._moments[1].reshape(self.shape))

    @property
    def cov(self) -> Array:
        """The dense covariance of the flattened entries, built on request in O(size²) memory."""
        remedy = "use .sd or .sample, or take a .marginal of fewer entries first"
        check_memory_limit(self.size**2, f"The dense covariance of {self.size:,} entries", remedy)
        cov = np.zeros((self.size, self.size))
        for solver, scales, weights in self.iterate_components():
            deviation = solver.mean - self._moments[0]
            cov += (weights @ scales**2) * solver.build_covariance()
            cov += weights.sum() * np.outer(deviation, deviation)
        return freeze_array(cov)

    def _compute_quantiles(self, normal_scores: list[float]) -> list[Array]:
        node_count = self._integral.nodes.weights.size
        quantiles = components.compute_quantiles(
            self.iterate_components, node_count, self._moments[0], normal_scores
        )
        return [row.reshape(self.shape)[()] for row in quantiles]

    def _derive(self, shape: Shape, coords: Coords, **changes: Any) -> Mixture:
        return Mixture(replace(self._derivation, **changes), shape, coords, self._source or self)

    def _apply_selection(self, indices: Indices, shape: Shape, coords: Coords) -> Mixture:
        affine_map = AffineMap(
            build_selection_matrix(indices, self.size), np.zeros(len(indices)), indices
        )
        return self._derive(shape, coords, maps=(*self._derivation.maps, affine_map))

    def _apply_map(self, matrix: Matrix, offset: Array, shape: Shape, coords: Coords) -> Mixture:
        return self._derive(shape, coords, maps=(*self._derivation.maps, AffineMap(matrix, offset)))

    def _add_noise(self, noise_sd: Array) -> Mixture:
        return self._derive(self.shape, self.coords, added_sd=noise_sd)

    def _observe(self, observations: LeastSquaresSystem) -> Mixture:
        derivation = self._derivation
        if not len(observations.sd):
            return self._derive(self.shape, self.coords)
        observations = _compress_rows(observations)
        for affine_map in reversed(derivation.maps):
            observations = affine_map.pull_back(observations)
        observations = observations._replace(matrix=convert_to_dense(observations.matrix))
        if derivation.observations is not None:
            observations = _compress_rows(stack_systems(derivation.observations, observations))
        derivation = replace(derivation, observations=observations)
        points, _, weights = derivation.model.integral.nodes
        # Solving one component raises now for observations that the model makes impossible.
        next(derivation.iterate_components(points[weights.sum(axis=1).argmax()], *np.ones((2, 1))))
        return Mixture(derivation, self.shape, self.coords)

    def _describe(self) -> tuple[str, list[str]]:
        return f"Gaussian mixture{summary.format_shape(self.shape)}", []


def _compress_rows(observations: LeastSquaresSystem) -> LeastSquaresSystem:
    """At most one row per entry, with the same likelihood up to a constant factor."""
    row_count, size = observations.matrix.shape
    if row_count <= size:
        return observations
    matrix, target, sd = reduce_by_givens_qr(observations).build_system()
    return LeastSquaresSystem(matrix.real, target.real, sd)
