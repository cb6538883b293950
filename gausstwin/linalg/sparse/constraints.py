"""Elimination of equality constraints, each solved for one variable, preserving sparsity."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gausstwin.core.arrays import Array, Indices, Mask, Matrix
from gausstwin.core.jit import compile_lazily
from gausstwin.core.tolerances import NOISE_FREE_RTOL
from gausstwin.linalg.sparse.ldl_kernels import Integers
from gausstwin.linalg.systems import build_contradiction_error

type _CSR = tuple[Indices, Integers, Array]

CANCELLATION_RTOL = 1e-14  # a sum this small, relative to its terms, is rounding error
# Pivots are relative to their row's largest entry, and bound the growth of the other entries.
MIN_PIVOT = 0.1  # the usual threshold of sparse partial pivoting
MIN_SINGLETON_PIVOT = 1e-6  # a variable in one constraint causes no growth among the constraints
MIN_SINGLETON_FRACTION = 0.1  # of the rows; fewer pivots per round would need too many rounds


class ConstraintElimination(NamedTuple):
    """The solution set x = offset + basis @ x[kept], and the log Jacobian of the elimination."""

    basis: Matrix
    offset: Array
    free_indices: Indices
    log_jacobian: float


def eliminate_constraints(matrix: Matrix, rhs: Array, is_shared: Mask) -> ConstraintElimination:
    """Solve matrix @ x = rhs, in rounds of mutually independent pivots.

    `is_shared` marks the variables that the system's other rows combine. A tiny pivot for one of
    those would round away those rows' other entries.
    """
    size = matrix.shape[1]
    basis, offset, kept = sparse.eye_array(size, format="csr"), np.zeros(size), np.arange(size)
    log_jacobian, remaining_rows, reduced = 0.0, np.arange(len(rhs)), matrix
    while reduced.nnz:
        pivot_indices = _choose_pivots(reduced, is_shared[kept])
        has_pivot = pivot_indices >= 0
        columns, pivots = (
            reduced.indices[pivot_indices[has_pivot]],
            reduced.data[pivot_indices[has_pivot]],
        )
        is_kept = np.ones(len(kept), bool)
        is_kept[columns] = False
        shift = (rhs - matrix @ offset)[remaining_rows[has_pivot]] / pivots
        offset += basis[:, columns] @ shift
        solved = reduced[has_pivot][:, is_kept]
        solved.data /= -np.repeat(pivots, np.diff(solved.indptr))
        stacked = sparse.vstack([sparse.eye_array(int(is_kept.sum())), solved], format="csr")
        round_basis = stacked[np.argsort(np.append(np.flatnonzero(is_kept), columns))]
        basis, reduced = (
            multiply_and_prune(basis, round_basis),
            multiply_and_prune(reduced[~has_pivot], round_basis),
        )
        kept, remaining_rows = kept[is_kept], remaining_rows[~has_pivot]
        log_jacobian -= float(np.log(np.abs(pivots)).sum())
    residuals = np.abs(rhs - matrix @ offset)[remaining_rows]
    magnitude = (np.abs(rhs) + abs(matrix) @ np.abs(offset))[remaining_rows]
    if np.any(residuals > NOISE_FREE_RTOL * magnitude):
        raise build_contradiction_error(float(residuals.max()))
    return ConstraintElimination(basis, offset, kept, log_jacobian)


def multiply_and_prune(left: Matrix, right: Matrix) -> Matrix:
    """Multiply sparse matrices, and drop the entries that cancel to rounding error."""
    left, right = left.tocsr(), right.tocsr()
    max_count = int(np.bincount(left.indices, minlength=left.shape[1]) @ np.diff(right.indptr))
    max_count = min(max_count, (left.shape[0] + 1) * right.shape[1])
    dtype = np.int32 if max_count < 2**31 else np.intp
    indptr, indices = np.zeros(left.shape[0] + 1, dtype), np.empty(max_count, dtype)
    values = np.empty(max_count)
    first, second = [
        (x.indptr.astype(np.intp), x.indices.astype(np.int32), x.data) for x in (left, right)
    ]
    _multiply_rows(first, second, right.shape[1], indptr, indices, values)
    arrays = values[: indptr[-1]], indices[: indptr[-1]], indptr
    result = sparse.csr_array(arrays, (left.shape[0], right.shape[1]))
    result.sort_indices()
    return result


@compile_lazily
def _multiply_rows(
    left: _CSR, right: _CSR, size: int, indptr: Integers, indices: Integers, values: Array
) -> None:
    """Gustavson's product, which sums each entry's terms and their magnitudes."""
    sums, magnitudes, count = np.zeros(size), np.zeros(size), 0
    for i in range(len(indptr) - 1):
        stop = count
        for p in range(left[0][i], left[0][i + 1]):
            for q in range(right[0][left[1][p]], right[0][left[1][p] + 1]):
                j, term = right[1][q], left[2][p] * right[2][q]
                if term and not magnitudes[j]:
                    indices[stop], stop = j, stop + 1
                sums[j] += term
                magnitudes[j] += abs(term)
        for k in range(count, stop):
            j = indices[k]
            if abs(sums[j]) > CANCELLATION_RTOL * magnitudes[j]:
                indices[count], values[count], count = j, sums[j], count + 1
            sums[j], magnitudes[j] = 0.0, 0.0
        indptr[i + 1] = count


def _choose_pivots(matrix: Matrix, is_shared: Mask) -> Indices:
    """Return the index in `matrix.data` of each row's pivot, or −1 to defer the row."""
    lengths, magnitude = np.diff(matrix.indptr), np.abs(matrix.data)
    relative = magnitude / np.repeat(abs(matrix).max(axis=1).toarray(), lengths)
    column_counts = np.bincount(matrix.indices)[matrix.indices]
    # A singleton column causes no fill-in, and its elimination may create further singletons.
    is_stable = (relative > MIN_SINGLETON_PIVOT) | ~is_shared[matrix.indices]
    is_singleton = (column_counts == 1) & (magnitude > 0) & is_stable
    pivot_indices = _select_greedily(
        matrix.indptr, matrix.indices, np.where(is_singleton, relative, 0), len(is_shared)
    )
    if np.count_nonzero(pivot_indices >= 0) >= MIN_SINGLETON_FRACTION * np.count_nonzero(lengths):
        return np.asarray(pivot_indices)
    scores = np.where(relative >= MIN_PIVOT, relative / column_counts, 0)
    return np.asarray(_select_greedily(matrix.indptr, matrix.indices, scores, len(is_shared)))


@compile_lazily
def _select_greedily(indptr: Indices, indices: Indices, scores: Array, size: int) -> Indices:
    """Select each row's best entry, such that no selected row contains another's pivot."""
    pivot_indices = np.full(len(indptr) - 1, -1)
    is_pivot, is_used = np.zeros(size, np.bool_), np.zeros(size, np.bool_)
    for i in range(len(pivot_indices)):
        best_score = 0.0
        for p in range(indptr[i], indptr[i + 1]):
            if is_pivot[indices[p]]:
                pivot_indices[i] = -1
                break
            if scores[p] > best_score and not is_used[indices[p]]:
                best_score, pivot_indices[i] = scores[p], p
        if pivot_indices[i] >= 0:
            is_pivot[indices[pivot_indices[i]]] = True
            for p in range(indptr[i], indptr[i + 1]):
                is_used[indices[p]] = True
    return pivot_indices
