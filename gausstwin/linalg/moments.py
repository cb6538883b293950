"""Gaussians that are specified by their mean and covariance."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
from scipy import sparse

from gausstwin.core.arrays import Array, Indices
from gausstwin.linalg.base import Solver
from gausstwin.linalg.covariance import PivotedLDL, compute_pivoted_ldl
from gausstwin.linalg.systems import TriangularForm


class CovarianceSolver(Solver):
    """A solver that factorises its covariance, which may be singular, on first use."""

    @abstractmethod
    def build_covariance(self) -> Array:
        """Build the covariance matrix."""

    @cached_property
    def _factor(self) -> PivotedLDL:
        return compute_pivoted_ldl(self.build_covariance())

    @cached_property
    def _root(self) -> Array:
        return self._factor.build_covariance_root()

    def apply_covariance_root(self, z: Array) -> Array:
        """Compute S z."""
        return self._root @ z

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Compute Sᵀv."""
        return self._root.T @ v

    def get_triangular_form(self) -> TriangularForm:
        """Return the triangular form."""
        return self._factor.get_triangular_form()


class ExplicitCovarianceSolver(CovarianceSolver):
    """A Gaussian with an explicit mean and covariance matrix."""

    def __init__(self, mean: Array, cov: Array) -> None:
        self._mean, self._cov = mean, cov
        self.size = self.noise_dimension = len(mean)

    @property
    def mean(self) -> Array:
        """The mean."""
        return self._mean

    @property
    def sd(self) -> Array:
        """The marginal sds."""
        return np.sqrt(self._cov.diagonal())

    def build_covariance(self) -> Array:
        """Return the covariance, as given."""
        return self._cov

    def select_marginal(self, index: Indices) -> Solver:
        """Select entries of the mean and the covariance."""
        return ExplicitCovarianceSolver(self._mean[index], self._cov[np.ix_(index, index)])


class DiagonalSolver(Solver):
    """A Gaussian with a diagonal covariance, in O(size) memory."""

    def __init__(self, mean: Array, sd: Array) -> None:
        self._mean, self._sd = mean, sd
        self.size = self.noise_dimension = len(mean)

    @property
    def mean(self) -> Array:
        """The mean."""
        return self._mean

    @property
    def sd(self) -> Array:
        """The marginal sds."""
        return self._sd

    def apply_covariance_root(self, z: Array) -> Array:
        """Compute S z."""
        return self._sd[:, None] * z

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Compute Sᵀv."""
        return self.apply_covariance_root(v)

    def get_triangular_form(self) -> TriangularForm:
        """Return the triangular form, whose matrix is the identity."""
        return TriangularForm(
            sparse.eye_array(self.size, format="csr"), self._sd, np.arange(self.size)
        )
