"""Dense rows, such as a sum-to-zero constraint, as a low-rank update of a sparse factor."""

import numpy as np
from scipy import linalg

from gausstwin.core.arrays import Array, Mask, Matrix, check_memory_limit
from gausstwin.core.errors import ImproperError
from gausstwin.linalg.dense import DenseSolver
from gausstwin.linalg.sparse.ldl import SparseLDL
from gausstwin.linalg.systems import LeastSquaresSystem

MIN_DENSE_ROW_LENGTH = 100  # a shorter row adds little fill-in
MIN_LENGTH_PER_DENSE_ROW = 4  # k rows of length n cost k·n as an update, and n² in the factor
MIN_OVERLAPPING_ROW_LENGTH = 40  # eliminating shorter constraints adds little fill-in
MIN_OVERLAP = 1.5  # rows per variable; the row and column sums of a table have 2
MAX_OVERLAPPING_ROW_COUNT = 700  # the dense problem takes cubic time in double-double arithmetic
MAX_UPDATE_ENTRIES = 3e7  # rows × variables; the update stores several such arrays
MIN_WEAK_LEVERAGE = 0.5  # above it, the dense rows determine a coordinate more than the factor does


def find_dense_rows(matrix: Matrix) -> Mask:
    """Find the rows with far more entries than there are rows of a similar length."""
    lengths = np.diff(matrix.indptr)
    if lengths.max(initial=0) < MIN_DENSE_ROW_LENGTH:
        return np.zeros(len(lengths), bool)
    sorted_lengths = np.sort(lengths[lengths >= MIN_DENSE_ROW_LENGTH / 2])
    similar_counts = len(sorted_lengths) - np.searchsorted(sorted_lengths, lengths / 2)
    min_lengths = np.maximum(MIN_DENSE_ROW_LENGTH, MIN_LENGTH_PER_DENSE_ROW * similar_counts)
    return np.asarray(lengths >= min_lengths)


def find_overlapping_rows(matrix: Matrix, is_candidate: Mask) -> Mask:
    """Find wide rows that share their variables, such as a table's row and column sums."""
    is_wide = is_candidate & (np.diff(matrix.indptr) >= MIN_OVERLAPPING_ROW_LENGTH)
    row_count, columns = int(is_wide.sum()), matrix[is_wide].indices
    do_overlap = row_count and len(columns) > MIN_OVERLAP * len(np.unique(columns))
    is_affordable = (
        row_count < MAX_OVERLAPPING_ROW_COUNT and row_count * matrix.shape[1] < MAX_UPDATE_ENTRIES
    )
    return np.asarray(is_wide & bool(do_overlap and is_affordable))


class DenseRowUpdate:
    """The posterior of the factor's independent coordinates w, given k dense rows.

    Those rows depend only on w[weak_indices], where they have high leverage, and on k orthonormal
    `basis` vectors among the other coordinates. That is a small dense problem, and the orthogonal
    complement keeps its distribution.
    """

    def __init__(self, factor: SparseLDL, matrix: Matrix, sd: Array) -> None:
        row_count, size = matrix.shape
        description = f"{row_count:,} dense rows of {size:,} variables"
        check_memory_limit(4 * row_count * size, description, "use fewer")
        self._loadings = factor.solve_lower(matrix.toarray())
        leverage = np.square(linalg.orth((self._loadings * factor.conditional_sd).T)).sum(axis=1)
        is_weak = leverage > MIN_WEAK_LEVERAGE
        # The rows can determine k flat coordinates; one more suffices to find a null vector.
        is_weak[np.flatnonzero(factor.is_flat)[: row_count + 1]] = True
        self.weak_indices, self.conditional_sd = (
            np.flatnonzero(is_weak),
            np.where(is_weak, 0, factor.conditional_sd),
        )
        self.basis, root = linalg.qr((self._loadings * self.conditional_sd).T, mode="economic")
        prior_sd = np.append(np.ones(len(root)), factor.conditional_sd[is_weak])
        self._has_prior = prior_sd > 0
        dense_block = np.hstack([root.T, self._loadings[:, is_weak]])
        self._matrix = np.vstack([np.eye(len(prior_sd))[self._has_prior], dense_block])
        self._sd = np.append(prior_sd[self._has_prior], sd)

    def update_mean(self, prior_mean: Array, dense_rhs: Array) -> Array:
        """Return the mean of w, from its mean without the dense rows, and set `dense_solver`."""
        w, rank = prior_mean.copy(), self.basis.shape[1]
        w[:, self.weak_indices] = 0
        prior = np.append(np.zeros(rank), prior_mean[0, self.weak_indices])[self._has_prior]
        rhs = np.append(prior, dense_rhs - self._loadings @ w[0])
        try:
            self.dense_solver = DenseSolver(LeastSquaresSystem(self._matrix, rhs, self._sd))
        except ImproperError as error:
            direction = self._expand(np.asarray(error.direction)[None])
            raise ImproperError(str(error), direction) from None
        return w + self._expand(self.dense_solver.mean[None])

    def apply_covariance_root(self, z: Array) -> Array:
        """Map rows of standard normals (one per w, then `dense_solver`'s) to deviations of w."""
        sparse_part, dense_part = np.hsplit(z, [len(self.conditional_sd)])
        complement = sparse_part - sparse_part @ self.basis @ self.basis.T
        return np.asarray(
            complement * self.conditional_sd
            + self._expand(self.dense_solver.apply_covariance_root(dense_part.T).T)
        )

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Apply the transpose of `apply_covariance_root`."""
        scaled = v * self.conditional_sd
        coefficients = scaled @ self.basis
        dense_part = self.dense_solver.apply_covariance_root_transpose(
            np.hstack([coefficients, v[:, self.weak_indices]]).T
        ).T
        return np.hstack([scaled - coefficients @ self.basis.T, dense_part])

    def compute_update_roots(self) -> tuple[Array, Array]:
        """Return roots of the covariances that the update subtracts from and adds to that of w."""
        added = self._expand(
            self.dense_solver.apply_covariance_root(np.eye(self.dense_solver.noise_dimension)).T
        )
        return self.basis.T * self.conditional_sd, added

    def _expand(self, dense_part: Array) -> Array:
        coefficients, weak_values = np.hsplit(dense_part, [self.basis.shape[1]])
        w = coefficients @ self.basis.T * self.conditional_sd
        w[:, self.weak_indices] = weak_values
        return np.asarray(w)
