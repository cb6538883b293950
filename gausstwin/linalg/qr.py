"""Reduction of a dense least-squares system to an equivalent triangular one."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gausstwin.core.arrays import Array, get_batch_ranges
from gausstwin.core.jit import compile_lazily
from gausstwin.core.tolerances import NOISE_FREE_RTOL
from gausstwin.linalg.double_double import (
    DoubleDoubleArray,
    add,
    convert_to_double_double,
    divide,
    multiply,
)
from gausstwin.linalg.systems import (
    LeastSquaresSystem,
    LogLikelihoodTerms,
    build_contradiction_error,
)

MAX_ERROR_GROWTH = 1e5  # of rounding errors in float64, which leaves eleven digits
DOUBLE_DOUBLE_THRESHOLD = (
    50_000  # rows · size² below which double-double arithmetic costs under a millisecond
)
_BLOCK_ENTRIES = 2**17  # a block of rows stays in the L2 cache
_BATCH_ROTATIONS, _ROW_OVERHEAD = 3e7, 100  # in rotated entries; a batch takes about 0.1 s

# An entry below these fractions of the terms that were summed to form it is rounding error.
_DOUBLE_DOUBLE_RTOL = 1e-29
_CONSTRAINT_RTOL = 2e-14  # constraints that are parallel up to their float64 rounding are one


class ReducedSystem(NamedTuple):
    """Rows upper[:, :-1]·x = upper[:, -1] ± sd, and the residuals' log-likelihood terms.

    `upper` is unit triangular, and may be double-double. A row without a pivot has infinite sd.
    """

    upper: DoubleDoubleArray
    sd: Array
    residual_terms: LogLikelihoodTerms

    def build_system(self, scale: float = 1.0) -> LeastSquaresSystem:
        """Return the rows that have a pivot, with every sd multiplied by `scale`."""
        has_pivot = np.isfinite(self.sd)
        return LeastSquaresSystem(
            self.upper[has_pivot, :-1], self.upper[has_pivot, -1], scale * self.sd[has_pivot]
        )


def _iterate_blocks(
    system: LeastSquaresSystem, row_sd: Array | None
) -> Iterator[tuple[Array, Array]]:
    """Yield blocks of the matrix and the right-hand side, divided by `row_sd` if it is given."""
    row_count, size = system.matrix.shape
    for start, stop in get_batch_ranges(row_count, size, max(_BLOCK_ENTRIES, 4 * size**2)):
        matrix, rhs = system.matrix[start:stop].real, system.rhs[start:stop].real
        if row_sd is not None:
            matrix, rhs = matrix / row_sd[start:stop, None], rhs / row_sd[start:stop]
        yield matrix, rhs


def reduce_by_normal_equations(system: LeastSquaresSystem) -> ReducedSystem | None:
    """Reduce by the normal equations; return None unless they keep eleven digits."""
    (row_count, size), sd = system.matrix.shape, system.sd
    if row_count <= size or not sd.all():
        return None
    row_sd, common_sd = (None, sd[0]) if sd.min() == sd.max() else (sd, 1.0)
    gram, moment, total_squares = np.zeros((size, size)), np.zeros(size), 0.0
    for matrix, rhs in _iterate_blocks(system, row_sd):
        gram += matrix.T @ matrix
        moment += rhs @ matrix
        total_squares += float(rhs @ rhs)
    root, info = lapack.dpotrf(gram)
    inverse = lapack.dtrtri(root)[0]
    if info or gram.diagonal() @ np.square(inverse).sum(axis=1) > MAX_ERROR_GROWTH:
        return None
    projection = moment @ inverse
    x, residual_squares = inverse @ projection, total_squares - projection @ projection
    if total_squares + gram.diagonal() @ x**2 > MAX_ERROR_GROWTH * residual_squares:
        # The subtraction cancelled, so sum the residuals and take one step of refinement.
        moment, residual_squares = np.zeros(size), 0.0
        for matrix, rhs in _iterate_blocks(system, row_sd):
            residual = rhs - matrix @ x
            moment += residual @ matrix
            residual_squares += residual @ residual
        projection += moment @ inverse
        if total_squares + gram.diagonal() @ x**2 >= MAX_ERROR_GROWTH**2 * residual_squares:
            return None
    augmented = np.zeros((size + 1, size + 1))
    augmented[:-1, :-1], augmented[:-1, -1], augmented[-1, -1] = (
        root,
        projection,
        np.sqrt(residual_squares),
    )
    return _convert_cholesky_factor(augmented / common_sd, sd)


def reduce_by_householder_qr(system: LeastSquaresSystem) -> ReducedSystem | None:
    """Reduce by QR, which is columnwise backward stable; return None if a row has no pivot."""
    row_count, size = system.matrix.shape
    if row_count < size or not system.sd.all():
        return None
    root = np.zeros((size + 1, size + 1), order="F")
    for matrix, rhs in _iterate_blocks(system, system.sd):
        block = np.empty((len(rhs), size + 1), order="F")
        block[:, :-1], block[:, -1] = matrix, rhs
        root = lapack.dtpqrt(0, min(8 + size // 32, size + 1), root, block, 1, 1)[0]
    lacks_pivot = (root.diagonal() == 0) & root.any(axis=1)
    return None if lacks_pivot[:-1].any() else _convert_cholesky_factor(root, system.sd)


def _convert_cholesky_factor(root: Array, sd: Array) -> ReducedSystem:
    pivots = root.diagonal()[:-1]
    has_pivot = pivots != 0
    pivots = np.where(has_pivot, pivots, 1.0)
    log_det = 2 * (np.log(sd).sum() + np.log(np.abs(pivots)).sum())
    residual_terms = LogLikelihoodTerms(root[-1, -1] ** 2, log_det, len(sd) - int(has_pivot.sum()))
    conditional_sd = np.where(has_pivot, 1 / np.abs(pivots), np.inf)
    return ReducedSystem(root[:-1] / pivots[:, None], conditional_sd, residual_terms)


@compile_lazily
def _rotate_rows(
    upper: DoubleDoubleArray,
    pivot_variance: DoubleDoubleArray,
    rows: DoubleDoubleArray,
    variance: DoubleDoubleArray,
) -> float:
    """Apply square-root-free Givens rotations (Gentleman, 1973) to variances, which may be 0.

    Each row is rotated against the pivot rows in turn. It ends as a residual with its variance,
    or becomes a pivot row, which an infinite variance marks. Return the log squared Jacobian.
    """
    log_det, magnitudes = 0.0, np.empty(rows.shape[1])
    for i in range(len(rows)):
        row = rows[i]
        rtol = _DOUBLE_DOUBLE_RTOL if variance[i].real > 0 else _CONSTRAINT_RTOL
        for k in range(len(row)):
            magnitudes[k] = abs(row[k].real)
        for j in range(len(upper)):
            leading, old_variance = row[j], pivot_variance[j]
            if abs(leading.real) <= rtol * magnitudes[j]:
                continue
            pivot_tail, row_tail, tail_magnitudes = (
                upper[j, j + 1 :],
                row[j + 1 :],
                magnitudes[j + 1 :],
            )
            if old_variance.real == np.inf:
                for k in range(len(row_tail)):
                    is_significant = abs(row_tail[k].real) > rtol * tail_magnitudes[k]
                    pivot_tail[k] = divide(row_tail[k], leading) if is_significant else 0
                pivot_variance[j] = divide(divide(variance[i], leading), leading)
                variance[i] = np.inf
                log_det += 2 * math.log(abs(leading.real))
                break
            covariance = multiply(leading, old_variance)
            new_variance = add(multiply(leading, covariance), variance[i])
            cosine = divide(variance[i], new_variance) if old_variance.real > 0 else complex(1)
            sine = divide(covariance, new_variance) if old_variance.real > 0 else 0j
            for k in range(len(row_tail)):
                entry, pivot_entry = row_tail[k], pivot_tail[k]
                row_tail[k] = add(entry, multiply(-leading, pivot_entry))
                pivot_tail[k] = add(multiply(cosine, pivot_entry), multiply(sine, entry))
                tail_magnitudes[k] += abs(leading.real * pivot_entry.real)
            pivot_variance[j], variance[i] = multiply(old_variance, cosine), new_variance
        rtol = _DOUBLE_DOUBLE_RTOL if variance[i].real > 0 else NOISE_FREE_RTOL
        for k in range(len(upper), len(row)):
            if abs(row[k].real) <= rtol * magnitudes[k]:
                row[k] = 0
    return log_det


class GivensReduction(NamedTuple):
    """A triangular system, and each right-hand side's independent residuals and their variances."""

    upper: DoubleDoubleArray
    sd: Array
    log_det: float
    residuals: Array
    variance: Array


def compute_givens_reduction(
    matrix: DoubleDoubleArray, rhs: DoubleDoubleArray, sd: Array
) -> GivensReduction:
    """Reduce a system with k right-hand sides, of shape (rows, k), in double-double arithmetic."""
    row_count, size = matrix.shape
    upper = np.eye(size, size + rhs.shape[1], dtype=complex)
    pivot_variance = np.full(size, np.inf, complex)
    order = np.argsort(sd > 0, kind="stable")  # so constraints combine only with each other
    residuals, variance, log_det = (
        np.empty(rhs.shape),
        convert_to_double_double(sd[order] ** 2),
        0.0,
    )
    for start, stop in get_batch_ranges(row_count, upper.size + _ROW_OVERHEAD, _BATCH_ROTATIONS):
        rows = convert_to_double_double(
            np.hstack([matrix[order[start:stop]], rhs[order[start:stop]]])
        )
        log_det += _rotate_rows(upper, pivot_variance, rows, variance[start:stop])
        residuals[start:stop] = rows[:, size:].real
    is_residual, pivot_sd = variance.real < np.inf, np.sqrt(pivot_variance.real)
    return GivensReduction(
        upper, pivot_sd, log_det, residuals[is_residual], variance.real[is_residual]
    )


def reduce_by_givens_qr(system: LeastSquaresSystem) -> ReducedSystem:
    """Reduce by Givens rotations in double-double arithmetic, in O(rows · size²) time."""
    upper, sd, log_det, residuals, variance = compute_givens_reduction(
        system.matrix, system.rhs[:, None], system.sd
    )
    is_random = variance > 0
    if (violations := np.abs(residuals[~is_random])).any():
        raise build_contradiction_error(float(violations.max()))
    residual_squares = np.sum(residuals[is_random, 0] ** 2 / variance[is_random])
    log_det += np.log(variance[is_random]).sum()
    return ReducedSystem(
        upper, sd, LogLikelihoodTerms(residual_squares, log_det, int(is_random.sum()))
    )
