"""The sparse factorisation AᵀWA = LDLᵀ, in float64 or in double-double."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas, lapack

from gausstwin.core.arrays import Array, Matrix
from gausstwin.core.progress import track_progress
from gausstwin.linalg.sparse import ldl_kernels as kernels
from gausstwin.linalg.sparse.ldl_kernels import FactorArray
from gausstwin.linalg.sparse.symbolic import ColumnBlock, SymbolicFactorisation, split_block

PIVOT_RTOL = 1e-28  # a smaller pivot, relative to the diagonal, is double-double rounding error
POWER_ITERATION_COUNT = 2  # only the order of magnitude of a condition number is needed


class SparseLDL:
    """L and D for the matrix A with this `pattern` and these `entries`, and W = diag(`weights`).

    Vectors are rows, of shape (k, size). With w = Lᵀx the quadratic form is ∑ pivotⱼ·wⱼ², so the
    wⱼ are independent. One whose pivot is not positive, beyond rounding error, has a flat density.
    In float64 the factorisation may raise a LinAlgError instead.
    """

    def __init__(
        self,
        pattern: SymbolicFactorisation,
        entries: Array,
        weights: Array,
        *,
        is_double_double: bool = False,
    ) -> None:
        self.pattern, self.is_double_double = pattern, is_double_double
        self._values = np.zeros(len(pattern.rows), complex if is_double_double else float)
        self._storage = pattern.starts, pattern.rows, self._values
        matrix = pattern.indptr, pattern.indices, entries[pattern.entry_order]
        kernels.assemble_precision(*self._storage, *matrix, weights)
        diagonal = np.abs(self._values[pattern.starts[:-1]].real)
        if not np.isfinite(diagonal).all():
            raise ValueError("The precision matrix overflows float64; rescale the variables or y")
        min_pivots = PIVOT_RTOL * diagonal
        for block in self._iterate_blocks("Factorising"):
            if block.is_dense:
                self._apply_to_supernode(self._values, block, _eliminate_block)
            else:
                kernels.factorise_columns(*self._storage, min_pivots, block.start, block.stop)
        self.scale = np.sqrt(diagonal)[pattern.rank]
        self.pivots = self._values[pattern.starts[:-1]].real
        self.is_flat = ~(self.pivots > min_pivots)
        self.conditional_sd = np.where(self.is_flat, np.inf, self.pivots) ** -0.5

    def solve_lower(self, v: FactorArray) -> Array:
        """Compute L⁻¹v, which expresses the linear function v·x in terms of w."""
        v = (v if self.is_double_double else v.real).take(self.pattern.order, axis=1)
        v = v.astype(self._values.dtype, copy=False)
        kernels.solve_lower(*self._storage, v)
        return np.asarray(v.real)

    def solve_upper(self, w: Array) -> FactorArray:
        """Compute x = L⁻ᵀw, in the arithmetic of the factor."""
        x = w.astype(self._values.dtype, order="C")
        kernels.solve_upper(*self._storage, x)
        return x.take(self.pattern.rank, axis=1)

    def build_upper_factor(self) -> Matrix:
        """Build Lᵀ, with its columns in elimination order."""
        starts, rows, values = self._storage
        entries = values.real.copy()
        entries[starts[:-1]] = 1
        return sparse.csr_array((entries, rows, starts), (self.pattern.size,) * 2)

    def compute_selected_inverse(self, sd: Array) -> FactorArray:
        """Compute the entries of L⁻ᵀ diag(sd²) L⁻¹ on the pattern of L."""
        starts, rows, values = self._storage
        inverse, variance = values.copy(), sd**2
        inverse[starts[:-1]] = variance
        for block in self._iterate_blocks("Inverting", reverse=True):
            if block.is_dense:
                self._apply_to_supernode(inverse, block, _invert_block)
            else:
                kernels.invert_columns(starts, rows, inverse, variance, block.start, block.stop)
        return inverse

    def compute_quadratic_forms(self, inverse: FactorArray, matrix: Matrix) -> Array:
        """Compute aᵀZa for each row a, or NaN if the selected inverse Z lacks a required entry."""
        indptr, indices, entry_order = self.pattern.permute_columns(matrix)
        storage = self.pattern.starts, self.pattern.rows, inverse
        return np.asarray(
            kernels.compute_quadratic_forms(*storage, indptr, indices, matrix.data[entry_order])
        )

    def _apply_to_supernode(
        self, values: Array, supernode: ColumnBlock, operation: Callable[[Array, int], None]
    ) -> None:
        starts, rows, _ = self._storage
        indices = rows[starts[supernode.start] : starts[supernode.start + 1]]
        work = np.zeros((len(indices), len(indices)))
        kernels.copy_submatrix(starts, rows, values, indices, work, False)
        operation(work.T, supernode.stop - supernode.start)
        kernels.copy_submatrix(starts, rows, values, indices, work, True)

    def _iterate_blocks(self, description: str, *, reverse: bool = False) -> Iterator[ColumnBlock]:
        """Iterate over the column blocks, with a progress bar. LAPACK handles only float64."""
        blocks = []
        for block in self.pattern.blocks:
            uses_lapack = block.is_dense and not self.is_double_double
            blocks += [block] if uses_lapack else split_block(self.pattern.starts, block)
        return track_progress(blocks[::-1] if reverse else blocks, description)


def _eliminate_block(block: Array, width: int) -> None:
    """Factorise the first `width` columns of a dense lower triangle."""
    root = linalg.cholesky(block[:width, :width], lower=True, overwrite_a=True, check_finite=False)
    diagonal = root.diagonal().copy()
    if width < len(block):
        below = blas.dtrsm(1.0, root, block[width:, :width], side=1, lower=1, trans_a=1)
        block[width:, width:] = blas.dsyrk(-1.0, below, 1.0, block[width:, width:], lower=1)
        block[width:, :width] = below / diagonal
    np.divide(root, diagonal, out=block[:width, :width])
    np.fill_diagonal(block[:width, :width], diagonal**2)


def _invert_block(block: Array, width: int) -> None:
    """Apply Takahashi's recursion to the first `width` columns of a dense lower triangle."""
    sd = np.sqrt(block.diagonal()[:width])
    inverse, _ = lapack.dtrtri(block[:width, :width], lower=1, unitdiag=1, overwrite_c=1)
    np.fill_diagonal(inverse, 1)
    # NumPy's `@` has a BLAS of its own, whose spinning threads would compete with SciPy's.
    gain = blas.dgemm(1.0, block[width:, :width], inverse)
    inverse *= sd[:, None]
    block[:width, :width] = lapack.dlauum(inverse, lower=1, overwrite_c=1)[0]
    if width < len(block):
        block[width:, :width] = blas.dsymm(-1.0, block[width:, width:], gain, lower=1)
        block[:width, :width] -= blas.dgemm(1.0, gain, block[width:, :width], trans_a=1)


def multiply_add_double_double(
    matrix: Matrix, x: FactorArray, offset: FactorArray | float = 0.0, *, transpose: bool = False
) -> FactorArray:
    """Compute offset + Ax (or Aᵀx) for each row of x, in double-double to survive cancellation."""
    out = np.empty((len(x), matrix.shape[int(transpose)]), complex)
    out[:] = offset
    indptr, indices = (
        array.astype(np.int32, copy=False) for array in (matrix.indptr, matrix.indices)
    )
    kernels.add_matrix_product(
        out, indptr, indices, matrix.data, np.ascontiguousarray(x, complex), transpose
    )
    return out


def estimate_condition_number(
    apply_covariance: Callable[[Array], Array], scale: Array, probe: Array
) -> tuple[float, Array]:
    """Estimate the condition number of the equilibrated precision matrix, and its eigenvector.

    Power iteration finds the largest eigenvalue of diag(scale)·covariance·diag(scale).
    """
    norm = float(np.linalg.norm(probe))
    for _ in range(POWER_ITERATION_COUNT):
        direction = apply_covariance(probe * (scale / (norm or 1)))
        probe = direction * scale
        norm = float(np.linalg.norm(probe))
    return norm, direction[0]
