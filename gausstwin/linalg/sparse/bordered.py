"""Repeated LDLᵀ factorisation of a sparse matrix with a border, which is eliminated last.

The matrix may be indefinite, as with Lagrange multipliers, if the border's order keeps every pivot
away from 0. Storage is that of `ldl_kernels`.
"""

from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Indices, Mask, Matrix, check_memory_limit
from gausstwin.core.jit import compile_lazily
from gausstwin.linalg.sparse.ldl_kernels import (
    FactorArray,
    Integers,
    assemble_precision,
    factorise_columns,
)
from gausstwin.linalg.sparse.symbolic import HUB_DEGREE_RATIO, SymbolicFactorisation

MIN_SPARSE_SIZE = 48  # a smaller block costs less to factorise densely than to analyse
MIN_TRAILING_WIDTH = 64  # of a dense block that is worth LAPACK
MIN_HUB_FRACTION = 0.02  # of the rows, which bounds the number of hubs


class BorderedPattern(NamedTuple):
    """The factor's pattern. `rank` is the inverse order. Columns from `dense_start` are full."""

    rank: Indices
    starts: Indices
    rows: Integers
    dense_start: int


def analyse_bordered(matrix: Matrix, border: Indices, other_entries: Matrix) -> BorderedPattern:
    """Analyse AᵀA, plus the symmetric `other_entries` (2, E), each of which touches the border."""
    size, is_inner = matrix.shape[1], np.ones(matrix.shape[1], bool)
    is_inner[border] = False
    # Hubs, such as a spline's coefficients among many groups, come last in any good order.
    counts = np.bincount(matrix.indices, minlength=size)
    min_count = max(HUB_DEGREE_RATIO * np.median(counts), MIN_HUB_FRACTION * matrix.shape[0])
    border = np.append(np.flatnonzero(is_inner & (counts > min_count)), border)
    is_inner[border] = False
    inner = np.flatnonzero(is_inner)
    rank, count = np.empty(size, np.intp), len(inner)
    rows: Integers = np.empty(0, np.int32)
    starts, dense_start = np.zeros(1, np.intp), 0
    if count >= MIN_SPARSE_SIZE:
        symbolic = SymbolicFactorisation(matrix[:, inner])
        inner, starts, rows = inner[symbolic.order], symbolic.starts, symbolic.rows
        is_partial = np.diff(starts) < np.arange(count, 0, -1)
        dense_start = int(np.flatnonzero(np.append(True, is_partial))[-1])
    rank[np.append(inner, border)] = np.arange(size)
    description = f"The factor of {size:,} variables, {len(border):,} of them unpenalised"
    entry_count = dense_start * len(border) / 8 + (size - dense_start) ** 2
    check_memory_limit(entry_count, description, "use group terms for large factors")
    mask = np.zeros((dense_start, len(border)), bool)
    lower, upper = np.sort(rank[other_entries], axis=0)
    mask[lower[lower < dense_start], upper[lower < dense_start] - count] = True
    pattern = _append_border(starts, rows, mask, size, matrix.indptr, rank[matrix.indices])
    return BorderedPattern(rank, *pattern, dense_start)


@compile_lazily
def _append_border(
    starts: Indices, rows: Integers, mask: Mask, size: int, indptr: Integers, columns: Indices
) -> tuple[Indices, Integers]:
    """Mark each row's border entries at its first column, and pass them up the elimination tree."""
    dense_start, border_start = len(mask), size - mask.shape[1]
    for i in range(len(indptr) - 1):
        first = size
        for p in range(indptr[i], indptr[i + 1]):
            first = min(first, columns[p])
        for p in range(indptr[i], indptr[i + 1]):
            if first < dense_start and columns[p] >= border_start:
                mask[first, columns[p] - border_start] = True
    new_starts = np.zeros(size + 1, np.intp)
    for j in range(size):
        length = size - j
        if j < dense_start:
            length = starts[j + 1] - starts[j]
            parent = rows[starts[j] + 1] if length > 1 else size
            if 2 * mask[j].sum() > mask.shape[1]:  # a full range gets vector instructions
                mask[j] = True
            for b in range(mask.shape[1]):
                length += mask[j, b]
                if mask[j, b] and parent < dense_start:
                    mask[parent, b] = True
        new_starts[j + 1] = new_starts[j] + length
    new_rows, p = np.empty(new_starts[-1], np.int32), 0
    for j in range(size):
        if j < dense_start:
            for q in range(starts[j], starts[j + 1]):
                new_rows[p], p = rows[q], p + 1
        for row in range(border_start if j < dense_start else j, size):
            if j >= dense_start or mask[j, row - border_start]:
                new_rows[p], p = row, p + 1
    return new_starts, new_rows


@compile_lazily
def factorise_batch(
    starts: Indices,
    rows: Integers,
    base: FactorArray,
    indptr: Indices,
    indices: Integers,
    entries: Array,
    slots: Indices,
    coefficients: Array,
    stop: int,
    values: FactorArray,
) -> Array:
    """Factorise `base` + AᵀA up to column `stop`, where A has the entries × coefficients[m, slots].

    Each row of the result holds ∑ log |pivot| without the matrix's last pivot, the least ratio of a
    pivot to its diagonal entry, and that last pivot. `values` keeps the last matrix's factor.
    """
    size, result = len(starts) - 1, np.zeros((len(coefficients), 3))
    scaled, weights = np.empty(len(entries)), np.ones(len(indptr) - 1)
    diagonal, min_pivots = np.empty(size), np.full(size, -np.inf)
    for m in range(len(coefficients)):
        for p in range(len(base)):
            values[p] = base[p]
        for p in range(len(entries)):
            scaled[p] = entries[p] * coefficients[m, slots[p]]
        assemble_precision(starts, rows, values, indptr, indices, scaled, weights)
        for j in range(size):
            diagonal[j] = values[starts[j]].real
        factorise_columns(starts, rows, values, min_pivots, 0, stop)
        log_det, min_ratio = 0.0, 1.0
        for j in range(stop):
            pivot = values[starts[j]].real
            if j < size - 1:
                log_det += np.log(abs(pivot))
            if diagonal[j] and not pivot / diagonal[j] >= min_ratio:
                min_ratio = pivot / diagonal[j] if pivot > 0 else 0.0
        result[m, 0], result[m, 1], result[m, 2] = log_det, min_ratio, values[-1].real
    return result
