"""The low-rank update of a large Gaussian by a few observations, preserving its structure."""

from functools import cached_property

import numpy as np
from scipy.linalg import qr

from gausstwin.core.arrays import (
    BATCH_ENTRIES,
    Array,
    Indices,
    check_memory_limit,
    convert_to_dense,
    get_batch_ranges,
)
from gausstwin.linalg.base import Solver, build_selection_matrix
from gausstwin.linalg.dense import DenseSolver
from gausstwin.linalg.systems import LeastSquaresSystem, stack_systems

MIN_VARIANCE_RATIO = 1e-4  # a smaller difference of variances has lost four digits


class LowRankUpdateSolver(Solver):
    """The product of a prior and m rows, in O(size·m²) time. `flat_indices` have a flat prior.

    The rows depend on the prior's white noise z only through u = Qᵀz, which has m entries.
    `inner` is the posterior of u and the flat entries; z's orthogonal complement keeps its prior.
    """

    def __init__(
        self, prior: Solver, system: LeastSquaresSystem, flat_indices: Indices | None = None
    ) -> None:
        row_count, flat_indices = (
            len(system.sd),
            np.arange(0) if flat_indices is None else flat_indices,
        )
        description = f"Updating {prior.size:,} entries by {row_count:,} observations"
        check_memory_limit(
            max(prior.size, prior.noise_dimension) * row_count, description, "fit them all at once"
        )
        matrix = convert_to_dense(system.matrix)
        self._basis, upper = qr(prior.apply_covariance_root_transpose(matrix.T), mode="economic")
        rank = len(upper)
        self.observation_system = LeastSquaresSystem(
            np.hstack([upper.T, matrix[:, flat_indices]]),
            system.rhs - prior.compute_mapped_mean(matrix),
            system.sd,
        )
        self.white_noise_system = LeastSquaresSystem(
            np.eye(rank, rank + len(flat_indices)), np.zeros(rank), np.ones(rank)
        )
        self.prior, self.inner = (
            prior,
            DenseSolver(stack_systems(self.white_noise_system, self.observation_system)),
        )
        self._loadings = np.hstack(
            [
                prior.apply_covariance_root(self._basis),
                convert_to_dense(build_selection_matrix(flat_indices, prior.size)).T,
            ]
        )
        self.size, self.noise_dimension = (
            prior.size,
            prior.noise_dimension + self.inner.noise_dimension,
        )
        self.evidence = self.inner.evidence

    @cached_property
    def mean(self) -> Array:
        """The mean."""
        return self.prior.mean + self.inner.compute_mapped_mean(self._loadings)

    @cached_property
    def sd(self) -> Array:
        """The marginal sds."""
        prior_variance = np.square(self.prior.sd)
        complement_variance = prior_variance - np.square(
            self._loadings[:, : self._basis.shape[1]]
        ).sum(axis=1)
        cancelled = np.flatnonzero(complement_variance < MIN_VARIANCE_RATIO * prior_variance)
        # Recompute those as sums of squares.
        for start, stop in get_batch_ranges(
            len(cancelled), self.prior.noise_dimension, BATCH_ENTRIES
        ):
            unit_vectors = convert_to_dense(
                build_selection_matrix(cancelled[start:stop], self.size)
            ).T
            complement = self._project_out(
                self._project_out(self.prior.apply_covariance_root_transpose(unit_vectors))
            )
            complement_variance[cancelled[start:stop]] = np.square(complement).sum(axis=0)
        subspace_variance = np.square(
            self.inner.apply_covariance_root_transpose(self._loadings.T)
        ).sum(axis=0)
        return np.asarray(np.sqrt(complement_variance + subspace_variance))

    def _project_out(self, z: Array) -> Array:
        return np.asarray(z - self._basis @ (self._basis.T @ z))

    def apply_covariance_root(self, z: Array) -> Array:
        """Compute S z."""
        prior_part, inner_part = z[: self.prior.noise_dimension], z[self.prior.noise_dimension :]
        return np.asarray(
            self.prior.apply_covariance_root(self._project_out(prior_part))
            + self._loadings @ self.inner.apply_covariance_root(inner_part)
        )

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Compute Sᵀv."""
        prior_part = self._project_out(self.prior.apply_covariance_root_transpose(v))
        return np.vstack(
            [prior_part, self.inner.apply_covariance_root_transpose(self._loadings.T @ v)]
        )
