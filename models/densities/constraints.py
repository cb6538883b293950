"""Systems of linear observations, and the affine subspace that the noise-free ones define."""

from typing import NamedTuple

import numpy as np
import pytensor.sparse
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import linalg, sparse

from gausstwin.core.arrays import Array, Indices, Mask, Matrix, convert_to_dense
from gausstwin.linalg.systems import LeastSquaresSystem

CANCELLATION_RTOL = 1e-13  # a sum below this fraction of its terms is a rounding error


def apply_matrix(matrix: Matrix | None, x: TensorVariable) -> TensorVariable:
    """matrix @ x for a constant matrix, dense or sparse. None is the identity."""
    if matrix is None:
        return x
    if sparse.issparse(matrix):
        return pytensor.sparse.structured_dot(sparse.csr_matrix(matrix), x[:, None])[:, 0]
    return pt.dot(matrix, x)


def substitute_basis(
    system: LeastSquaresSystem, basis: Array, offset: Array | float
) -> LeastSquaresSystem:
    """The system in z, where x = offset + basis @ z.

    In noise-free rows, rounding errors are set to 0 so that they do not act as constraints.
    """
    matrix, noise_free = system.matrix @ basis, system.sd == 0
    magnitudes = abs(system.matrix[noise_free]) @ abs(basis).max(axis=1)
    rows = matrix[noise_free]
    matrix[noise_free] = np.where(abs(rows) <= CANCELLATION_RTOL * magnitudes[:, None], 0.0, rows)
    target = system.rhs - system.matrix @ np.broadcast_to(offset, len(basis))
    return LeastSquaresSystem(matrix, target, system.sd)


def select_rows(system: LeastSquaresSystem, mask: Mask) -> LeastSquaresSystem:
    """The rows where `mask` is true."""
    return LeastSquaresSystem(*(field[mask] for field in system))


class AffineSubspace(NamedTuple):
    """The solutions of some constraints: x[constrained] = values − coupling @ x[free].

    `log_jacobian` converts the density of x to that of x[free] and the constraints' targets.
    """

    free: Indices
    constrained: Indices
    values: Array
    coupling: Matrix
    log_jacobian: float

    def embed(self, free_values: TensorVariable) -> TensorVariable:
        """The whole vector, given its free entries."""
        x = np.zeros(len(self.free) + len(self.constrained))
        x[self.constrained] = self.values
        embedded = pt.as_tensor(x)[self.free].set(free_values)
        if sparse.issparse(self.coupling):  # each constraint fixes a single entry
            return embedded
        return embedded[self.constrained].inc(-pt.dot(self.coupling, free_values))

    def restrict(self, matrix: Matrix) -> tuple[Matrix, Array]:
        """M and m with matrix @ x = M @ x[free] + m."""
        if not len(self.constrained):
            return matrix, np.zeros(matrix.shape[0])
        columns = matrix[:, self.constrained]
        return matrix[:, self.free] - columns @ self.coupling, columns @ self.values


def solve_constraints(matrix: Matrix, target: Array) -> AffineSubspace:
    """Solve matrix @ x = target for as many entries as it determines, ignoring redundant rows."""
    size, entries = matrix.shape[1], sparse.csr_array(matrix, copy=True)
    entries.eliminate_zeros()
    counts = np.diff(entries.indptr)
    if counts.max(initial=0) <= 1:
        constrained, first = np.unique(entries.indices.astype(np.intp), return_index=True)
        free, gains = np.delete(np.arange(size), constrained), entries.data[first]
        values = target[counts == 1][first] / gains
        coupling = sparse.csr_array((len(constrained), len(free)))
        return AffineSubspace(free, constrained, values, coupling, -np.log(abs(gains)).sum())
    matrix, target = convert_to_dense(matrix)[counts > 0], target[counts > 0]
    # Equilibrated, so that the rank depends on no row's or column's units.
    scaled = matrix / np.maximum(abs(matrix).max(axis=0), np.finfo(float).tiny)
    scaled /= abs(scaled).max(axis=1, keepdims=True)
    upper, rows = linalg.qr(scaled.T, mode="r", pivoting=True)
    rank = np.count_nonzero(abs(upper.diagonal()) > CANCELLATION_RTOL * abs(upper[0, 0]))
    rows = rows[:rank]
    _, columns = linalg.qr(scaled[rows], mode="r", pivoting=True)
    constrained, free = np.sort(columns[:rank]), np.sort(columns[rank:])
    square = matrix[np.ix_(rows, constrained)]
    solved = np.linalg.solve(square, np.column_stack([target[rows], matrix[np.ix_(rows, free)]]))
    log_jacobian = -np.linalg.slogdet(square).logabsdet
    return AffineSubspace(free, constrained, solved[:, 0], solved[:, 1:], log_jacobian)
