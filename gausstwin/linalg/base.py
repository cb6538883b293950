"""The interface that every representation of a Gaussian implements, and its affine maps."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import sparse

from gausstwin.core.arrays import (
    BATCH_ENTRIES,
    LOG_2PI,
    Array,
    Indices,
    Matrix,
    check_memory_limit,
    convert_to_dense,
    get_batch_ranges,
)
from gausstwin.core.tolerances import NOISE_FREE_RTOL
from gausstwin.linalg.covariance import triangularise_root
from gausstwin.linalg.systems import TriangularForm

MAX_SD_OPERATIONS = 2e10  # outputs × noise dimension, for the sds of a map: about a minute
SUPPORT_SD_MULTIPLE = 1e3  # a computed null space errs by up to 1e-7 sd, and so do its draws


class Solver(ABC):
    """A Gaussian vector x = mean + S z, with z standard normal.

    The covariance root S has shape (`size`, `noise_dimension`), and is used only through products.
    A solver that is built from a least-squares system f also has `log_integral`, which is log ∫
    f(x) dx.
    """

    size: int
    noise_dimension: int

    @property
    @abstractmethod
    def mean(self) -> Array:
        """The mean, of shape (size,)."""

    @property
    @abstractmethod
    def sd(self) -> Array:
        """The marginal standard deviations, of shape (size,)."""

    @abstractmethod
    def apply_covariance_root(self, z: Array) -> Array:
        """Compute S z, for z with one column per draw."""

    @abstractmethod
    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Compute Sᵀv, for v of shape (size, k)."""

    # Subclasses override these defaults where their structure gives a faster method.

    def compute_mapped_mean(self, matrix: Matrix) -> Array:
        """Compute the mean of matrix·x."""
        return np.asarray(matrix @ self.mean)

    def compute_mapped_sd(self, matrix: Matrix) -> Array:
        """Compute the marginal sds of matrix·x, which are the norms of the rows of matrix·S."""
        sd = np.empty(matrix.shape[0])
        if len(sd) * self.noise_dimension > MAX_SD_OPERATIONS:
            raise ValueError(
                f"The sds of {len(sd):,} linear combinations of {self.size:,} entries need one "
                "solve each; ask for fewer, or estimate them from .sample"
            )
        for start, stop in get_batch_ranges(
            len(sd), max(self.noise_dimension, self.size), BATCH_ENTRIES
        ):
            columns = self.apply_covariance_root_transpose(convert_to_dense(matrix[start:stop]).T)
            sd[start:stop] = np.sqrt(np.einsum("ij,ij->j", columns, columns))
        return sd

    def select_marginal(self, index: Indices) -> Solver:
        """Return the distribution of x[index]."""
        return AffineSolver(self, build_selection_matrix(index, self.size))

    def build_covariance_root(self) -> Array:
        """Build S as a dense matrix."""
        check_memory_limit(
            self.size * max(self.size, self.noise_dimension),
            f"The dense covariance of {self.size:,} entries",
            "use .sd or .sample, or take a .marginal of fewer entries first",
        )
        return self.apply_covariance_root_transpose(np.eye(self.size)).T

    def build_covariance(self) -> Array:
        """Build the dense covariance S·Sᵀ."""
        root = self.build_covariance_root()
        return root @ root.T

    @property
    def has_triangular_form(self) -> bool:
        """Whether the structure provides the triangular form, without the dense default."""
        return type(self).get_triangular_form is not Solver.get_triangular_form

    def get_triangular_form(self) -> TriangularForm:
        """Return the triangular form. The default is dense, and takes O(size³) time."""
        return triangularise_root(self.build_covariance_root())

    def compute_log_density(self, x: Array) -> Array:
        """Compute the log density at each column of x, on the affine subspace that supports it."""
        upper, sd, order = self.get_triangular_form()
        residuals, is_random = upper @ (x - self.mean[:, None])[order], sd > 0
        log_det = 2 * np.log(sd[is_random]).sum()
        sum_of_squares = np.square(residuals[is_random] / sd[is_random, None]).sum(axis=0)
        if not is_random.all():
            constraints = upper[np.flatnonzero(~is_random)]
            magnitude = np.abs(x) + (np.abs(self.mean) + SUPPORT_SD_MULTIPLE * self.sd)[:, None]
            tolerance = NOISE_FREE_RTOL * (abs(constraints) @ magnitude[order])
            sum_of_squares[(np.abs(residuals[~is_random]) > tolerance).any(axis=0)] = np.inf
            # A subspace that is not axis-aligned has more volume than its coordinate projection.
            if (constraints != 0).sum() > constraints.shape[0]:
                log_det += np.linalg.slogdet(convert_to_dense(constraints @ constraints.T))[1]
        return np.asarray(-0.5 * (sum_of_squares + log_det + is_random.sum() * LOG_2PI))


class AffineSolver(Solver):
    """The distribution of matrix·x + offset, for a dense or sparse matrix and x from `base`."""

    def __init__(self, base: Solver, matrix: Matrix, offset: Array | float = 0.0) -> None:
        self.base, self.offset = base, offset
        self.matrix = sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix
        self.size, self.noise_dimension = matrix.shape[0], base.noise_dimension

    @cached_property
    def mean(self) -> Array:
        """The mean."""
        return self.base.compute_mapped_mean(self.matrix) + self.offset

    @cached_property
    def sd(self) -> Array:
        """The marginal sds."""
        if sparse.issparse(self.matrix) and np.diff(self.matrix.indptr).max(initial=0) <= 1:
            return np.asarray(abs(self.matrix) @ self.base.sd)
        return self.base.compute_mapped_sd(self.matrix)

    def compute_mapped_sd(self, matrix: Matrix) -> Array:
        """Compute the marginal sds of matrix·x, by the method of `base`."""
        return AffineSolver(self.base, matrix @ self.matrix).sd

    def apply_covariance_root(self, z: Array) -> Array:
        """Compute S z."""
        return np.asarray(self.matrix @ self.base.apply_covariance_root(z))

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Compute Sᵀv."""
        description = f"Mapping {self.base.size:,} entries to {v.shape[1]:,}"
        check_memory_limit(
            self.base.size * v.shape[1], description, "use .sd or .sample, or fewer outputs"
        )
        return self.base.apply_covariance_root_transpose(self.matrix.T @ v)

    def select_marginal(self, index: Indices) -> Solver:
        """Select rows of the map."""
        return AffineSolver(
            self.base, self.matrix[index], np.broadcast_to(self.offset, self.size)[index]
        )


def build_selection_matrix(index: Indices, size: int) -> Matrix:
    """Build the sparse matrix that maps x, of length `size`, to x[index]."""
    return sparse.csr_array(
        (np.ones(len(index)), index, np.arange(len(index) + 1)), (len(index), size)
    )
