"""The compiled loops of a sparse LDLᵀ factorisation, in float64 or double-double arithmetic.

The dtype selects the arithmetic: a complex128 array holds the numbers of `double_double`.

A lower triangle is stored by columns: column j holds `values[starts[j]:starts[j + 1]]` in the
ascending `rows` of the same range, its diagonal entry first.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import overload
from numpy.typing import NDArray

from gausstwin.core.arrays import Array, Mask
from gausstwin.core.jit import compile_lazily
from gausstwin.linalg.double_double import add, multiply

type FactorArray = NDArray[Any]  # float64, or complex128 for double-double
type Integers = NDArray[np.integer]


def _add_product(total: Any, a: Any, b: Any) -> Any:
    """Compute total + a·b, in double-double arithmetic if any of them is double-double."""
    raise NotImplementedError("only compiled code can call this")


@overload(_add_product)  # type: ignore[untyped-decorator]
def _compile_add_product(total: Any, a: Any, b: Any) -> Any:
    def add_in_float64(total: Any, a: Any, b: Any) -> Any:
        return total + a * b

    def add_in_double_double(total: Any, a: Any, b: Any) -> Any:
        return add(complex(total), multiply(complex(a), complex(b)))

    return add_in_double_double if numba.complex128 in (total, a, b) else add_in_float64


@compile_lazily
def _add_outer_product(
    starts: Integers,
    rows: Integers,
    values: FactorArray,
    support: Integers,
    v: FactorArray,
    weight: Any,
) -> None:
    """Add weight·vvᵀ to a triangle whose pattern holds it; `support` holds v's sorted indices."""
    # Unsigned indices spare each access a test for a negative one.
    size, count, one = len(starts) - 1, np.uintp(len(support)), np.uintp(1)
    for a in range(count):
        column, scaled = np.uintp(support[a]), _add_product(0.0, weight, v[a])
        p, column_stop = np.uintp(starts[column]), np.uintp(starts[column + one])
        if rows[p + count - a - one] == support[count - one]:  # the column begins with the support
            for b in range(count - a):
                values[p + b] = _add_product(values[p + b], scaled, v[a + b])
        elif np.intp(column_stop - p + column) == size:  # the column is dense
            for b in range(a, count):
                index = p - column + np.uintp(support[b])
                values[index] = _add_product(values[index], scaled, v[b])
        else:
            for b in range(a, count):
                if rows[p] < support[b]:
                    p = max(p + one, np.uintp(max(np.intp(column_stop) - size + support[b], 0)))
                    while rows[p] < support[b]:
                        p += one
                values[p] = _add_product(values[p], scaled, v[b])
                p += one


@compile_lazily
def _multiply_submatrix(
    starts: Integers,
    rows: Integers,
    values: FactorArray,
    support: Integers,
    v: FactorArray,
    out: FactorArray,
) -> bool:
    """Write the symmetric submatrix on `support` times v to `out`; return False if not stored."""
    size = len(starts) - 1
    for a in range(len(support)):
        out[a] = 0.0
    for a in range(len(support)):
        p, column_stop = starts[support[a]], starts[support[a] + 1]
        total = _add_product(out[a], values[p], v[a])
        for b in range(a + 1, len(support)):
            p = max(p + 1, column_stop - size + support[b])
            while p < column_stop and rows[p] < support[b]:
                p += 1
            if p >= column_stop or rows[p] != support[b]:
                return False
            total = _add_product(total, values[p], v[b])
            out[b] = _add_product(out[b], values[p], v[a])
        out[a] = total
    return True


@compile_lazily
def assemble_precision(
    starts: Integers,
    rows: Integers,
    values: FactorArray,
    indptr: Integers,
    indices: Integers,
    entries: FactorArray,
    weights: FactorArray,
) -> None:
    """Add Aᵀ diag(weights) A to the triangle, for A in sorted CSR form."""
    weight = np.zeros(1, values.dtype)  # so that products are formed in the triangle's precision
    for i in range(len(weights)):
        row = slice(indptr[i], indptr[i + 1])
        weight[0] = weights[i]
        _add_outer_product(starts, rows, values, indices[row], entries[row], weight[0])


@compile_lazily
def factorise_columns(
    starts: Integers,
    rows: Integers,
    values: FactorArray,
    min_pivots: FactorArray,
    start: int,
    stop: int,
) -> None:
    """Factorise columns start…stop−1. A pivot of at most `min_pivots` gets a zero column in L."""
    for j in range(start, stop):
        pivot, below = values[starts[j]], slice(starts[j] + 1, starts[j + 1])
        estimate = 1.0 / pivot.real if pivot.real > min_pivots[j] else 0.0
        inverse = _add_product(estimate, estimate, _add_product(1.0, -estimate, pivot))
        for p in range(starts[j] + 1, starts[j + 1]):
            values[p] = _add_product(0.0, values[p], inverse)
        _add_outer_product(starts, rows, values, rows[below], values[below], -pivot)


@compile_lazily
def invert_columns(
    starts: Integers,
    rows: Integers,
    values: FactorArray,
    variance: FactorArray,
    start: int,
    stop: int,
) -> None:
    """Overwrite columns stop−1…start of L with L⁻ᵀ diag(variance) L⁻¹ (Takahashi, 1973)."""
    product = np.empty(len(variance), values.dtype)
    for j in range(stop - 1, start - 1, -1):
        diagonal, below = starts[j], slice(starts[j] + 1, starts[j + 1])
        column = values[below]
        _multiply_submatrix(starts, rows, values, rows[below], column, product)
        values[diagonal] = variance[j]
        for a in range(len(column)):
            values[diagonal] = _add_product(values[diagonal], column[a], product[a])
            column[a] = -product[a]


@compile_lazily
def compute_quadratic_forms(
    starts: Integers,
    rows: Integers,
    values: FactorArray,
    indptr: Integers,
    indices: Integers,
    entries: FactorArray,
) -> Array:
    """Compute aᵀZa for each row a of a sorted CSR matrix, or NaN if Z's pattern lacks an entry."""
    forms = np.full(len(indptr) - 1, np.nan)
    product, total = np.empty(len(starts), values.dtype), np.empty(1, values.dtype)
    for i in range(len(forms)):
        row = slice(indptr[i], indptr[i + 1])
        if _multiply_submatrix(starts, rows, values, indices[row], entries[row], product):
            total[0] = 0.0
            for a in range(indptr[i + 1] - indptr[i]):
                total[0] = _add_product(total[0], product[a], entries[indptr[i] + a])
            forms[i] = total[0].real
    return forms


@compile_lazily
def solve_lower(starts: Integers, rows: Integers, values: FactorArray, x: FactorArray) -> None:
    """Overwrite each row of x with L⁻¹ times it."""
    for k in range(len(x)):
        for j in range(len(starts) - 1):
            negated = -x[k, j]
            if negated != 0:
                for p in range(starts[j] + 1, starts[j + 1]):
                    x[k, rows[p]] = _add_product(x[k, rows[p]], values[p], negated)


@compile_lazily
def solve_upper(starts: Integers, rows: Integers, values: FactorArray, x: FactorArray) -> None:
    """Overwrite each row of x with L⁻ᵀ times it."""
    for k in range(len(x)):
        for j in range(len(starts) - 2, -1, -1):
            total = -x[k, j]
            for p in range(starts[j] + 1, starts[j + 1]):
                total = _add_product(total, values[p], x[k, rows[p]])
            x[k, j] = -total


@compile_lazily
def add_matrix_product(
    out: FactorArray,
    indptr: Integers,
    indices: Integers,
    entries: FactorArray,
    x: FactorArray,
    transpose: bool,
) -> None:
    """Add Ax to `out` (Aᵀx if `transpose`), row by row of both, for A in CSR form."""
    for k in range(len(x)):
        for i in range(len(indptr) - 1):
            for p in range(indptr[i], indptr[i + 1]):
                destination, source = (
                    (np.intp(indices[p]), i) if transpose else (i, np.intp(indices[p]))
                )
                out[k, destination] = _add_product(out[k, destination], entries[p], x[k, source])


@compile_lazily
def add_vector(total: FactorArray, step: FactorArray) -> None:
    """Add `step` to `total`, in place."""
    for i in range(len(total)):
        total[i] = _add_product(total[i], 1.0, step[i])


@compile_lazily
def copy_submatrix(
    starts: Integers,
    rows: Integers,
    values: FactorArray,
    support: Integers,
    block: FactorArray,
    scatter: bool,
) -> None:
    """Gather the submatrix on `support` into the upper half of `block`, or `scatter` it back."""
    for a in range(len(support)):
        p = starts[support[a]]
        for b in range(a, len(support)):
            while rows[p] < support[b]:
                p += 1
            if scatter:
                values[p] = block[a, b]
            else:
                block[a, b] = values[p]


@compile_lazily
def find_independent_set(indptr: Integers, indices: Integers, node_order: Integers) -> Mask:
    """Select nodes with no edge between them, greedily in `node_order`."""
    is_selected = np.zeros(len(indptr) - 1, np.bool_)
    is_excluded = np.zeros(len(indptr) - 1, np.bool_)
    for node in node_order:
        if not is_excluded[node]:
            is_selected[node] = True
            for p in range(indptr[node], indptr[node + 1]):
                is_excluded[indices[p]] = True
    return is_selected
