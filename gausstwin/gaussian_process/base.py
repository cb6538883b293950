"""The interface of the backends, and the function's values at any inputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import LOG_2PI, Array, Indices
from gausstwin.core.tolerances import NOISE_FREE_RTOL
from gausstwin.estimation.loo import LooResiduals
from gausstwin.gaussian_process.aggregation import (
    AggregatedObservations,
    aggregate_duplicate_inputs,
    find_unique_rows,
)
from gausstwin.kernels import Kernel
from gausstwin.linalg.base import AffineSolver, Solver, build_selection_matrix
from gausstwin.linalg.systems import LogLikelihoodTerms, TriangularForm

FULL_DIGITS = 10  # the accuracy of a result whose hyperparameters are all given


class LikelihoodTerms(NamedTuple):
    """The terms of log N(y | c·1, C), as a function of a constant c, for a batch of matrices C.

    `sum_of_squares` is the Mahalanobis norm at the least-squares estimate `constant`, whose
    variance is `constant_variance`. `log_det` is log det C − log `constant_variance`, which stays
    finite if noise-free observations determine c. A model without c has the estimate 0 and the
    variance 1. The sum is infinite where C is too ill-conditioned.
    """

    sum_of_squares: Array
    log_det: Array
    dimension: Array
    constant: Array
    constant_variance: Array

    def compute_log_evidence(self, scale: Array, mean_sd: float) -> Array:
        """log N(y | 0, scale²·C + mean_sd²·11ᵀ). The batch is the last axis of `scale`."""
        variance = np.square(scale)
        deviance = self.sum_of_squares / variance + self.dimension * (np.log(variance) + LOG_2PI)
        if mean_sd:
            total = mean_sd**2 + variance * self.constant_variance
            deviance += np.log(total / variance) + self.constant**2 / total
        return np.asarray(-0.5 * (deviance + self.log_det))


ILL_CONDITIONED_TERMS = np.inf, 0.0, 1.0, 0.0, 1.0


class ModelBatch(NamedTuple):
    """Values of the kernel's unspecified parameters, and factors on the noise sds: (B,) each."""

    kernel: Kernel
    parameters: Mapping[str, Array]
    noise_factors: Array
    has_constant: bool

    def select_kernel(self, index: int | tuple[slice | None, ...]) -> Kernel:
        """One kernel, or a batch of them whose parameters have the axes that `index` gives."""
        values = {name: value[index] for name, value in self.parameters.items()}
        return self.kernel.with_parameter_arrays(values)


class GPBackend(ABC):
    """f ~ GP(0, kernel), given aggregated observations. Each result is computed on request."""

    def __init__(
        self, kernel: Kernel, observations: AggregatedObservations, digits: int = FULL_DIGITS
    ) -> None:
        self.kernel, self.observations, self.digits = kernel, observations, digits

    @classmethod
    @abstractmethod
    def compute_likelihood_terms(
        cls, batch: ModelBatch, observations: AggregatedObservations, digits: int
    ) -> Array:
        """One row of `LikelihoodTerms` for each model of the batch."""

    @cached_property
    def evidence(self) -> LogLikelihoodTerms:
        """The evidence of all the observations, with density 1 in flat directions."""
        return self._compute_aggregated_evidence().add_terms(self.observations.within_group)

    @abstractmethod
    def _compute_aggregated_evidence(self) -> LogLikelihoodTerms:
        """The evidence of the aggregated observations."""

    @abstractmethod
    def create_solver(self, points: Array) -> Solver:
        """The posterior of f at sorted, unique points."""

    @abstractmethod
    def compute_loo_residuals(self) -> LooResiduals:
        """Each aggregated observation minus its prediction from all the others."""

    def compute_log_density(self, points: Array, values: Array) -> Array | None:
        """log p(f = column | y) = log p(y, f = column) − log p(y); None if f has no density."""
        x, y, sd = self.observations[:3]
        x, sd = np.vstack([x, points]), np.append(sd, np.zeros(len(points)))
        joints = (
            type(self)(self.kernel, aggregate_duplicate_inputs(x, np.append(y, f), sd))
            for f in values.T
        )
        marginal, evidences = (
            self._compute_aggregated_evidence(),
            [joint.evidence for joint in joints],
        )
        if any(each.residual_dof < marginal.residual_dof + len(points) for each in evidences):
            return None
        return np.array([each.log_likelihood - marginal.log_likelihood for each in evidences])


class GPPredictiveSolver(Solver):
    """offset + f at inputs in any order, with duplicates."""

    def __init__(self, backend: GPBackend, x: Array, offset: float) -> None:
        self.backend, self.x, self.offset, self.size = backend, x, offset, len(x)

    @cached_property
    def _unique_inputs(self) -> tuple[Array, Indices | None]:
        return find_unique_rows(self.x)

    @cached_property
    def _solver(self) -> Solver:
        points, inverse = self._unique_inputs
        solver = self.backend.create_solver(points)
        return (
            solver
            if inverse is None
            else AffineSolver(solver, build_selection_matrix(inverse, len(points)))
        )

    @cached_property
    def noise_dimension(self) -> int:  # type: ignore[override]
        """How many standard normals a draw takes."""
        return self._solver.noise_dimension

    @cached_property
    def mean(self) -> Array:
        """The mean."""
        return self._solver.mean + self.offset

    @property
    def sd(self) -> Array:
        """The marginal sds."""
        return self._solver.sd

    def apply_covariance_root(self, z: Array) -> Array:
        """S z."""
        return self._solver.apply_covariance_root(z)

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Sᵀv."""
        return self._solver.apply_covariance_root_transpose(v)

    def build_covariance(self) -> Array:
        """The covariance matrix."""
        return self._solver.build_covariance()

    @property
    def has_triangular_form(self) -> bool:
        """Whether the backend has a triangular form of its own."""
        return self._solver.has_triangular_form

    def get_triangular_form(self) -> TriangularForm:
        """The triangular form."""
        return self._solver.get_triangular_form()

    def select_marginal(self, index: Indices) -> Solver:
        """The values at fewer inputs."""
        return GPPredictiveSolver(self.backend, self.x[index], self.offset)

    def compute_log_density(self, x: Array) -> Array:
        """The log density, on the subspace of equal duplicates and noise-free observations."""
        points, inverse = self._unique_inputs
        inverse = np.arange(self.size) if inverse is None else inverse
        _, first, copies = np.unique(inverse, return_index=True, return_counts=True)
        free = self.sd[first] > 0
        log = self.backend.compute_log_density(points[free], x[first[free]] - self.offset)
        if log is None:
            return super().compute_log_density(x)
        implied = np.where(free[inverse, None], x[first[inverse]], self.mean[:, None])
        magnitude = np.abs(x) + abs(self.offset) + self.sd[:, None]
        outside = np.abs(x - implied) > NOISE_FREE_RTOL * magnitude
        return np.where(outside.any(axis=0), -np.inf, log - 0.5 * np.log(copies[free]).sum())
