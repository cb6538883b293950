"""Repeated factorisation of a least-squares system with a fixed pattern, and its adjoint.

The m rows aᵢ of the system and the n rows uⱼ of its unit triangular factor U share one CSR matrix.
With the system's weights wᵢ = 1/sdᵢ² and the factor's pivots dⱼ, which share one vector,

    Σᵢ wᵢ aᵢaᵢᵀ = Σⱼ dⱼ uⱼuⱼᵀ.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gausstwin.autodiff.instructions import UnsignedIndices, compile_inline_kernel, compile_kernel
from gausstwin.core.arrays import EPS, Array, Indices, Matrix
from gausstwin.linalg.sparse.symbolic import SymbolicFactorisation
from gausstwin.transforms.whitening import solve_lower_in_place, solve_upper_in_place

MIN_PIVOT_RATIO = 1e-9  # a Cholesky pivot below this fraction of its diagonal entry is inaccurate
MAX_MISFIT_CREDIT = 1e3  # the factor by which large residuals can lower that fraction
MAX_RESIDUAL_ROUNDING = 1e-4  # the norm of the rounding errors of the residuals, in sds
MIN_SIMD_LENGTH = 9  # shorter rows gain nothing from vector instructions
# Rotations cost little more than Cholesky within either of these limits.
MAX_GIVENS_BANDWIDTH, MAX_GIVENS_COST = 4, 1e4
MIN_VOLUME, MAX_VOLUME = 1e-100, 1e100  # a running product within these cannot overflow


class FactorisationWorkspace(NamedTuple):
    """The system's rows above those of U, whose unit diagonal is implicit, and scratch space."""

    starts: UnsignedIndices  # CSR
    columns: UnsignedIndices
    column_starts: UnsignedIndices  # CSC, with each entry's row and its index in `columns`
    rows: UnsignedIndices
    entry_indices: UnsignedIndices
    row_order: UnsignedIndices  # the system's rows, sorted by their first column
    values: Array
    weights: Array
    rhs: Array
    mean: Array
    work: Array


class FactorisationAdjoints(NamedTuple):
    """The adjoints of the arrays of a `FactorisationWorkspace`, and of z."""

    values: Array
    weights: Array
    rhs: Array
    mean: Array
    z: Array


def build_workspace(matrix: Matrix) -> tuple[FactorisationWorkspace, Indices, Indices]:
    """Return a workspace for a CSR pattern, and the permutations of its columns and entries."""
    (m, n), pattern = matrix.shape, SymbolicFactorisation(matrix)
    factor_columns = np.delete(pattern.rows, pattern.starts[:-1])
    starts = np.append(pattern.indptr, matrix.nnz + pattern.starts[1:] - np.arange(1, n + 1))
    columns = np.append(pattern.indices, factor_columns)
    csc = sparse.csr_array((np.arange(len(columns)), columns, starts), (m + n, n)).tocsc()
    row_order = np.argsort(np.append(columns, 0)[starts[:m]], kind="stable")
    indices = starts, columns, csc.indptr, csc.indices, csc.data, row_order
    buffers = (np.zeros(size) for size in (len(columns), m + n, m, n, n))
    workspace = FactorisationWorkspace._make([*(x.astype(np.uint32) for x in indices), *buffers])
    return workspace, pattern.order, pattern.entry_order


def has_small_bandwidth(workspace: FactorisationWorkspace) -> bool:
    """Whether Givens rotations cost little more than a Cholesky factorisation."""
    bandwidth = int(np.diff(workspace.starts[len(workspace.rhs) :]).max(initial=0))
    return bandwidth <= MAX_GIVENS_BANDWIDTH or len(workspace.rhs) * bandwidth**2 <= MAX_GIVENS_COST


@compile_inline_kernel
def _is_contiguous(columns: UnsignedIndices, start: int, stop: int) -> bool:
    """Whether these entries lie in adjacent columns, and are enough for vector instructions."""
    return bool(
        stop - start >= MIN_SIMD_LENGTH and columns[stop - 1] - columns[start] == stop - 1 - start
    )


@compile_inline_kernel
def compute_dot(left: Array, right: Array) -> float:
    """Return the inner product of `right` with as many leading entries of `left`."""
    total = 0.0
    for k in range(len(right)):
        total += left[k] * right[k]
    return total


@compile_inline_kernel
def compute_sparse_dot(
    columns: UnsignedIndices, values: Array, start: int, stop: int, x: Array
) -> float:
    """Return the inner product of x with the entries `start` to `stop` of one row."""
    if _is_contiguous(columns, start, stop):
        return compute_dot(x[columns[start] :], values[start:stop])
    total = 0.0
    for k in range(start, stop):
        total += values[k] * x[columns[k]]
    return total


@compile_inline_kernel
def add_scaled_row(
    columns: UnsignedIndices, values: Array, start: int, stop: int, scale: float, x: Array
) -> None:
    """Add `scale` times the entries `start` to `stop` of one row to x."""
    if _is_contiguous(columns, start, stop):
        segment, x_segment = values[start:stop], x[columns[start] :]
        for offset in range(len(segment)):
            x_segment[offset] += scale * segment[offset]
    else:
        for k in range(start, stop):
            x[columns[k]] += scale * values[k]


@compile_kernel
def _fill_zeros(x: Array) -> None:
    for i in range(len(x)):
        x[i] = 0.0


@compile_inline_kernel
def _subtract_and_flush(a: float, b: float) -> float:
    """Return a − b, or 0 if it is rounding error, which a stiff row would make a constraint."""
    return 0.0 if abs(a - b) < 4 * EPS * abs(a) else a - b


@compile_kernel
def _factorise_by_givens(workspace: FactorisationWorkspace) -> float:
    """Apply Gentleman's square-root-free Givens rotations, which are stable for any weights.

    Returns the weighted residual sum of squares at the mean.
    """
    starts, columns, _, _, _, row_order, values, weights, rhs, reduced_rhs, work = workspace
    m, n, residual_squares = len(rhs), np.uint32(len(work)), 0.0
    _fill_zeros(reduced_rhs)
    _fill_zeros(work)
    _fill_zeros(values[starts[m] :])
    _fill_zeros(weights[m:])
    for i in row_order:
        weight, b, j = weights[i], rhs[i], n
        for k in range(starts[i], starts[i + 1]):
            work[columns[k]] = values[k]
            if j == n and values[k] != 0:
                j = columns[k]
        while j < n:
            row = np.uint32(m + j)
            leading, pivot, work[j] = work[j], weights[row], 0.0
            weights[row] = new_pivot = pivot + weight * leading * leading
            cosine, sine = (
                (pivot / new_pivot, weight * leading / new_pivot) if new_pivot != 0 else (1.0, 0.0)
            )
            weight *= cosine
            residual = _subtract_and_flush(b, leading * reduced_rhs[j])
            b, reduced_rhs[j] = (
                residual,
                cosine * reduced_rhs[j] + sine * b if residual else reduced_rhs[j],
            )
            j = n
            for k in range(starts[row], starts[row + 1]):
                entry = work[columns[k]]
                remainder = _subtract_and_flush(entry, leading * values[k]) if weight != 0 else 0.0
                work[columns[k]], values[k] = remainder, cosine * values[k] + sine * entry
                if j == n and remainder != 0:
                    j = columns[k]
        residual_squares += weight * b * b
    solve_upper_in_place(starts[m:], columns, values, reduced_rhs)
    return residual_squares


@compile_kernel
def _factorise_by_cholesky(workspace: FactorisationWorkspace) -> float:
    """Left-looking Cholesky, which is cheaper for wide patterns.

    Returns the least ratio of a pivot to its diagonal entry, or 0 if a pivot cancels.
    """
    starts, columns, column_starts, rows, entry_indices, _, values, weights, rhs, _, work = (
        workspace
    )
    m, min_ratio = len(rhs), 1.0
    for j in range(len(work)):
        diagonal = 0.0
        for c in range(column_starts[j], column_starts[j + 1]):
            i, start = rows[c], entry_indices[c]
            scale = (weights[i] if i < m else -weights[i]) * values[start]
            diagonal += abs(scale * values[start])
            add_scaled_row(columns, values, start, starts[i + 1], scale, work)
        weights[m + j], work[j] = work[j], 0.0
        inverse = 1 / weights[m + j]
        for k in range(starts[m + j], starts[m + j + 1]):
            values[k], work[columns[k]] = work[columns[k]] * inverse, 0.0
        if weights[m + j] <= MIN_PIVOT_RATIO / MAX_MISFIT_CREDIT * diagonal:
            return 0.0
        min_ratio = min(min_ratio, weights[m + j] / diagonal)
    return min_ratio


@compile_kernel
def _is_stiff(workspace: FactorisationWorkspace) -> bool:
    """Whether some sds are so small that residuals computed from x would be rounding error."""
    m, total = len(workspace.rhs), 0.0
    for i in range(m):
        total += abs(workspace.weights[i]) * workspace.rhs[i] ** 2
    min_pivot, pivot_sum = np.inf, 0.0
    for j in range(len(workspace.mean)):
        pivot = workspace.weights[m + j]
        total += pivot * workspace.mean[j] ** 2
        min_pivot, pivot_sum = min(min_pivot, pivot), pivot_sum + pivot
    return (total + pivot_sum / min_pivot) * EPS**2 > MAX_RESIDUAL_ROUNDING**2


@compile_kernel
def factorise_system(workspace: FactorisationWorkspace, uses_rotations: bool) -> float:
    """Compute U, its pivots and the mean of the system's Gaussian.

    Returns the weighted residual sum of squares if the rows are too stiff for it to be computed
    from the mean, and NaN otherwise. Stiff rows with weights of both signs cancel beyond any
    accuracy, and give infinity, which is zero density.
    """
    if not uses_rotations and _solve_normal_equations(workspace) and not _is_stiff(workspace):
        return np.nan
    residual_squares = _factorise_by_givens(workspace)
    if not _is_stiff(workspace):
        return np.nan
    for i in range(len(workspace.rhs)):
        if workspace.weights[i] < 0:
            return np.inf
    return residual_squares


@compile_kernel
def _solve_normal_equations(workspace: FactorisationWorkspace) -> bool:
    """Compute the mean, or return False if a Cholesky pivot cancels."""
    starts, columns, _, _, _, _, values, weights, rhs, mean, work = workspace
    m = len(rhs)
    _fill_zeros(mean)
    _fill_zeros(work)
    min_ratio = _factorise_by_cholesky(workspace)
    if not min_ratio:
        return False
    for is_refinement in range(2):  # one step of iterative refinement
        for i in range(m):
            start, stop = starts[i], starts[i + 1]
            residual = rhs[i] - (
                compute_sparse_dot(columns, values, start, stop, mean) if is_refinement else 0
            )
            add_scaled_row(columns, values, start, stop, weights[i] * residual, work)
        solve_lower_in_place(starts[m:], columns, values, work)
        for j in range(len(work)):
            work[j] /= weights[m + j]
        solve_upper_in_place(starts[m:], columns, values, work)
        for j in range(len(work)):
            mean[j], work[j] = mean[j] + work[j], 0.0
    if min_ratio > MIN_PIVOT_RATIO:
        return True
    # Far in the tails the residuals dominate the density, which then keeps its relative accuracy.
    squares = 0.0
    for i in range(m):
        residual = rhs[i] - compute_sparse_dot(columns, values, starts[i], starts[i + 1], mean)
        squares += weights[i] * residual * residual
    return bool(min_ratio * squares > MIN_PIVOT_RATIO * m)


@compile_kernel
def transform_to_latent(workspace: FactorisationWorkspace, z: Array, x: Array) -> float:
    """Set x = mean + U⁻¹(z/√d), and return log |∂x/∂z|."""
    m, volume, log_volume = len(workspace.rhs), 1.0, 0.0
    for j in range(len(x)):
        sd = 1 / math.sqrt(workspace.weights[m + j])
        x[j] = sd * z[j]
        volume *= sd
        if not MIN_VOLUME < volume < MAX_VOLUME:  # a logarithm per pivot would double the time
            volume, log_volume = 1.0, log_volume + math.log(volume)
    solve_upper_in_place(workspace.starts[m:], workspace.columns, workspace.values, x)
    for j in range(len(x)):
        x[j] += workspace.mean[j]
    return log_volume + math.log(volume)


@compile_kernel
def backpropagate_transform(
    workspace: FactorisationWorkspace, z: Array, x: Array, adjoints: FactorisationAdjoints
) -> None:
    """Propagate the adjoint of x, which equals that of the mean, to z, U and the pivots."""
    starts, columns, _, _, _, _, values, weights, rhs, mean, work = workspace
    m = len(rhs)
    for j in range(len(x)):
        adjoints.z[j] = adjoints.mean[j]
    solve_lower_in_place(starts[m:], columns, values, adjoints.z)
    for j in range(len(x)):
        for k in range(starts[m + j], starts[m + j + 1]):
            adjoints.values[k] = adjoints.z[j] * (mean[columns[k]] - x[columns[k]])
        variance = 1 / weights[m + j]
        work[j] = adjoints.z[j] * variance
        adjoints.z[j] *= math.sqrt(variance)
        adjoints.weights[m + j] = -0.5 * (1 + adjoints.z[j] * z[j]) * variance


@compile_kernel
def backpropagate_factorisation(
    workspace: FactorisationWorkspace, adjoints: FactorisationAdjoints
) -> None:
    """Propagate the results of `backpropagate_transform` to the system's rows and weights."""
    starts, columns, column_starts, rows, entry_indices, _, values, weights, rhs, mean, work = (
        workspace
    )
    m = len(rhs)

    # Through the mean, which solves the normal equations.
    solve_upper_in_place(starts[m:], columns, values, work)
    for i in range(m):
        residual, projection = rhs[i], 0.0
        for k in range(starts[i], starts[i + 1]):
            residual -= values[k] * mean[columns[k]]
            projection += values[k] * work[columns[k]]
        adjoints.weights[i], adjoints.rhs[i] = projection * residual, projection * weights[i]
        for k in range(starts[i], starts[i + 1]):
            adjoints.values[k] += weights[i] * (
                residual * work[columns[k]] - projection * mean[columns[k]]
            )

    # Through U: the reverse sweep of `_factorise_by_cholesky`.
    for j in range(len(work) - 1, -1, -1):
        variance, pivot_adjoint = 1 / weights[m + j], adjoints.weights[m + j]
        for k in range(starts[m + j], starts[m + j + 1]):
            work[columns[k]] = adjoints.values[k] * variance
            pivot_adjoint -= adjoints.values[k] * variance * values[k]
        work[j] = pivot_adjoint
        for c in range(column_starts[j], column_starts[j + 1]):
            i, start = rows[c], entry_indices[c]
            sign, projection = 1.0 if i < m else -1.0, 0.0
            scale = sign * weights[i] * values[start]
            for k in range(start, starts[i + 1]):
                projection += work[columns[k]] * values[k]
                adjoints.values[k] += scale * work[columns[k]]
            adjoints.values[start] += sign * weights[i] * projection
            adjoints.weights[i] += sign * values[start] * projection
