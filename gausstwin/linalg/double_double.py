"""Double-double arithmetic, with 32 digits, for problems too ill-conditioned for float64.

A number is an unevaluated sum of two floats (Dekker, 1971), stored as one complex128: the real
part is the rounded value and the imaginary part is its rounding error. So `astype(complex)`
converts an array and `.real` rounds it. Only the functions here may do arithmetic on them.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, NDArray

from gausstwin.core.arrays import get_batch_ranges
from gausstwin.core.jit import compile_inline, compile_lazily, intrinsic

type DoubleDoubleArray = NDArray[
    Any
]  # complex128 for double-double numbers, or float64 for exact ones

# The Taylor series reach 32 digits: for sin up to π/2, and for exp up to log(2)/2 after halvings.
_SINE_DEGREE = 35
_EXP_DEGREE, _EXP_HALVING_COUNT = 11, 6
_MIN_EXP_ARGUMENT = -600.0  # below it the low part would underflow, so exp returns 0
_SOLVE_BLOCK_ENTRIES, _LDL_BLOCK_ENTRIES = 2**16, 2**15  # a block stays in the L2 cache
_OPERATIONS = (np.add, np.subtract, np.multiply, np.divide, np.sqrt)
_SUBTRACT, _MULTIPLY, _DIVIDE = map(_OPERATIONS.index, (np.subtract, np.multiply, np.divide))

LOG_2 = complex(0.6931471805599453, 2.3190468138462996e-17)
_RECIPROCAL_FACTORIALS = np.array(
    [
        complex(exact, exact - Fraction(float(exact)))
        for exact in (Fraction(1, math.factorial(k)) for k in range(_SINE_DEGREE + 1))
    ]
)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Compute a·b + c, rounded once."""
    from numba import float64

    signature = float64(float64, float64, float64)
    return signature, lambda _context, builder, _types, values: builder.fma(*values)


@compile_inline
def _renormalise_pair(high: float, low: float) -> complex:
    total = high + low
    return complex(total, low - (total - high))


@compile_inline
def add(a: complex, b: complex) -> complex:
    """Compute a + b, to 32 digits of the larger."""
    total = a.real + b.real
    rounded_b = total - a.real
    return _renormalise_pair(
        total, (a.real - (total - rounded_b)) + (b.real - rounded_b) + (a.imag + b.imag)
    )


@compile_inline
def multiply(a: complex, b: complex) -> complex:
    """Compute a·b."""
    product = a.real * b.real
    low = fma(a.real, b.imag, fma(a.imag, b.real, fma(a.real, b.real, -product)))
    return _renormalise_pair(product, low)


@compile_inline
def divide(a: complex, b: complex) -> complex:
    """Compute a/b."""
    quotient = a.real / b.real
    return _renormalise_pair(quotient, add(a, multiply(b, complex(-quotient))).real / b.real)


@compile_inline
def _compute_sqrt(a: complex) -> complex:
    root = complex(math.sqrt(a.real))
    if root.real == 0:
        return root
    return _renormalise_pair(root.real, add(a, multiply(root, -root)).real / (2 * root.real))


@compile_lazily
def _apply_operation(operation: int, a: DoubleDoubleArray, b: DoubleDoubleArray) -> None:
    """Overwrite a with a + b, a − b, a·b, a/b or √a; `operation` indexes `_OPERATIONS`."""
    for i in range(len(a)):
        if operation <= _SUBTRACT:
            a[i] = add(a[i], -b[i] if operation == _SUBTRACT else b[i])
        elif operation <= _DIVIDE:
            a[i] = multiply(a[i], b[i]) if operation == _MULTIPLY else divide(a[i], b[i])
        else:
            a[i] = _compute_sqrt(a[i])


@compile_lazily
def _evaluate_series(is_sine: bool, a: DoubleDoubleArray) -> None:
    """Overwrite a with exp a, or sin a for |a| ≤ π/2. Loops over a are innermost, for SIMD."""
    x, series, exponents = np.empty_like(a), np.zeros_like(a), np.empty(len(a))
    for i in range(len(a)):
        exponents[i] = np.rint(max(a[i].real, _MIN_EXP_ARGUMENT) / LOG_2.real)
        remainder = add(a[i], multiply(LOG_2, complex(-exponents[i])))
        reduced = multiply(remainder, complex(1 / 2**_EXP_HALVING_COUNT))
        x[i] = -multiply(a[i], a[i]) if is_sine else reduced
    for k in range(_SINE_DEGREE if is_sine else _EXP_DEGREE, 0, -2 if is_sine else -1):
        for i in range(len(a)):
            series[i] = add(multiply(series[i], x[i]), _RECIPROCAL_FACTORIALS[k])
    for i in range(len(a)):
        series[i] = multiply(series[i], a[i] if is_sine else x[i])
    # e²ˣ − 1 = (eˣ − 1)(eˣ − 1 + 2), which avoids the rounding error of adding 1.
    for _ in range(0 if is_sine else _EXP_HALVING_COUNT):
        for i in range(len(a)):
            series[i] = multiply(series[i], add(series[i], complex(2)))
    for i in range(len(a)):
        if is_sine:
            a[i] = series[i]
        elif a[i].real < _MIN_EXP_ARGUMENT:
            a[i] = 0
        else:
            a[i] = multiply(add(series[i], complex(1)), complex(math.ldexp(1.0, int(exponents[i]))))


class DoubleDouble(NDArrayOperatorsMixin):
    """A double-double array with NumPy's operators, so that one formula serves both precisions."""

    def __init__(self, values: ArrayLike) -> None:
        self.values: DoubleDoubleArray = np.asarray(values, dtype=complex)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> DoubleDouble:
        arrays = [item.values if isinstance(item, DoubleDouble) else item for item in operands]
        if ufunc is np.negative or ufunc is np.rint:
            return DoubleDouble(-self.values if ufunc is np.negative else np.rint(self.values.real))
        result = np.empty(np.broadcast(*arrays).shape, complex)
        operand = np.empty_like(result)
        result[...], operand[...] = arrays[0], arrays[-1]
        if ufunc is np.exp or ufunc is np.sin:
            _evaluate_series(ufunc is np.sin, result.reshape(-1))
        else:
            _apply_operation(_OPERATIONS.index(ufunc), result.reshape(-1), operand.reshape(-1))
        return DoubleDouble(result)


@compile_inline
def subtract_multiple(row: DoubleDoubleArray, factor: complex, other: DoubleDoubleArray) -> None:
    """Subtract factor·other from `row`, in place."""
    factor = -factor
    for k in range(len(row)):
        row[k] = add(row[k], multiply(factor, other[k]))


@compile_lazily
def _subtract_product(
    out: DoubleDoubleArray, a: DoubleDoubleArray, b: DoubleDoubleArray, start: int, stop: int
) -> None:
    for i in range(start, stop):
        for j in range(a.shape[1]):
            if a[i, j].real != 0:
                subtract_multiple(out[i], a[i, j], b[j])


def convert_to_double_double(values: ArrayLike) -> DoubleDoubleArray:
    """Copy to a contiguous double-double array."""
    return np.array(values, dtype=complex, order="C")


def multiply_matrices(a: DoubleDoubleArray, b: DoubleDoubleArray) -> DoubleDoubleArray:
    """Compute the matrix product a·b."""
    out, a, b = (
        np.zeros((len(a), b.shape[1]), complex),
        convert_to_double_double(-a),
        convert_to_double_double(b),
    )
    for start, stop in get_batch_ranges(len(a), b.size):
        _subtract_product(out, a, b, start, stop)
    return out


def forward_substitute(
    strictly_lower: DoubleDoubleArray, rhs: DoubleDoubleArray
) -> DoubleDoubleArray:
    """Compute (I + strictly_lower)⁻¹·rhs."""
    lower, out = np.ascontiguousarray(strictly_lower, complex), np.empty(rhs.shape, complex)
    for column_start, column_stop in get_batch_ranges(
        rhs.shape[1], len(lower), _SOLVE_BLOCK_ENTRIES
    ):
        block = convert_to_double_double(rhs[:, column_start:column_stop])
        for start, stop in get_batch_ranges(len(lower), block.size):
            _subtract_product(block, lower, block, start, stop)
        out[:, column_start:column_stop] = block
    return out


@compile_lazily
def _eliminate_rows(matrix: DoubleDoubleArray, rank: int, start: int, stop: int) -> None:
    for j in range(min(stop, rank)):
        for i in range(max(start, j + 1), stop):
            matrix[i, j] = divide(matrix[j, i], matrix[j, j])
            subtract_multiple(matrix[i, i:], matrix[i, j], matrix[j, i:])


def compute_ldl(
    symmetric: DoubleDoubleArray, rank: int
) -> tuple[DoubleDoubleArray, DoubleDoubleArray]:
    """Compute the first `rank` columns of L − I and pivots of D in L·D·Lᵀ, without pivoting."""
    matrix = convert_to_double_double(symmetric)
    for start, stop in get_batch_ranges(len(matrix), len(matrix), _LDL_BLOCK_ENTRIES):
        _eliminate_rows(matrix, rank, start, stop)
    return np.tril(matrix[:, :rank], -1), matrix.diagonal()[:rank].copy()
