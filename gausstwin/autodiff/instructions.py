"""The opcodes of a tape, and its forward and reverse sweeps.

Numba compiles the sweeps once for all models, so there is no per-model compilation.
"""

import math
from typing import NamedTuple

import numba
import numpy as np
from llvmlite.binding import add_symbol
from numba.extending import get_cython_function_address
from numpy.typing import NDArray

from gausstwin.core.arrays import Array
from gausstwin.core.jit import njit

type UnsignedIndices = NDArray[
    np.uint32
]  # unsigned, so that Numba need not test for negative indices

# No kernel allocates, so none counts references.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc"}, "_nrt": False}
compile_kernel = njit(cache=True, nogil=True, **_OPTIONS)
compile_inline_kernel = njit(
    forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS
)

# These three are ∑ left·right. In LINEAR_COMBINATION the right operands are constants. In
# MASKED_SUM they are 0 or 1, and a 0 cancels even a NaN.
SUM_OF_PRODUCTS, LINEAR_COMBINATION, MASKED_SUM = range(3)
LEAF, LESS, LESS_EQUAL, EQUAL, POWER, GAMMAINC = range(3, 9)
RECIPROCAL, SQRT, EXP, EXPM1, LOG, LOG1P, SIGMOID, SOFTPLUS, GAMMALN = range(9, 18)
ABS, FLOOR, SIN, COS, TANH, ERF, ERFC, ERFCX = range(18, 26)


class TapeArrays(NamedTuple):
    """Register r is `opcodes[r]` applied to the operand pairs `starts[r]` to `starts[r + 1]`."""

    opcodes: UnsignedIndices
    starts: UnsignedIndices
    left: UnsignedIndices
    right: UnsignedIndices
    values: Array
    derivatives: Array  # of each register with respect to its left operand
    adjoints: Array


# Linked by name, so that its callers can be cached. The last argument is Cython's dispatch flag.
add_symbol(
    "gausstwin_gammainc", get_cython_function_address("scipy.special.cython_special", "gammainc")
)
_gammainc = numba.types.ExternalFunction(
    "gausstwin_gammainc", numba.float64(numba.float64, numba.float64, numba.intc)
)
_ERF_SCALE = 2 / math.sqrt(math.pi)


# SciPy exports the next two only under mangled names that depend on its build.
@compile_inline_kernel
def _compute_digamma(x: float) -> float:
    """ψ(x), by reflection, the recurrence ψ(x) = ψ(x + 1) − 1/x, and the asymptotic series."""
    shift = 0.0
    if x < 0:
        x, shift = 1 - x, -math.pi / math.tan(math.pi * x)
    while x < 10:
        x, shift = x + 1, shift - 1 / x
    u = 1 / (x * x)
    series = u * (1 / 12 - u * (1 / 120 - u * (1 / 252 - u * (1 / 240 - u / 132))))
    return shift + math.log(x) - 0.5 / x - series


@compile_inline_kernel
def _compute_erfcx(x: float) -> float:
    """exp(x²)·erfc(x), by its asymptotic series where erfc would underflow."""
    if x < 25:
        return math.exp(x * x) * math.erfc(x)
    u = 0.5 / (x * x)
    return _ERF_SCALE / (2 * x) * (1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u)))))


@compile_kernel
def run_forward_sweep(tape: TapeArrays, registers: UnsignedIndices) -> None:
    """Compute the values and local derivatives of these registers, in order."""
    opcodes, starts, left, right, values, derivatives, _ = tape
    for r in registers:
        opcode, start, y = opcodes[r], starts[r], 0.0
        if opcode <= MASKED_SUM:
            for k in range(start, starts[r + 1]):
                if opcode != MASKED_SUM or values[right[k]] != 0:
                    y += values[left[k]] * values[right[k]]
            values[r] = y
            continue
        x, b, derivative = values[left[start]], values[right[start]], 0.0
        if opcode == LESS:
            y = 1.0 if x < b else 0.0
        elif opcode == LESS_EQUAL:
            y = 1.0 if x <= b else 0.0
        elif opcode == EQUAL:
            y = 1.0 if x == b else 0.0
        elif opcode == POWER:
            y = x**b
            derivative = b * y / x if x != 0 else 1.0 * (b == 1)
        elif opcode == GAMMAINC:
            y, derivative = _gammainc(b, x, 0), math.exp((b - 1) * math.log(x) - x - math.lgamma(b))
        elif opcode == RECIPROCAL:
            y = 1 / x
            derivative = -y * y
        elif opcode == SQRT:
            y = math.sqrt(x)
            derivative = 0.5 / y if x != 0 else 0.0
        elif opcode == EXP:
            y = derivative = math.exp(x)
        elif opcode == EXPM1:
            y = math.expm1(x)
            derivative = y + 1
        elif opcode == LOG:
            y, derivative = math.log(x), 1 / x
        elif opcode == LOG1P:
            y, derivative = math.log1p(x), 1 / (1 + x)
        elif opcode == SIGMOID:
            y = 1 / (1 + math.exp(-x))
            derivative = y * (1 - y)
        elif opcode == SOFTPLUS:
            exp_abs = math.exp(-abs(x))
            y = math.log1p(exp_abs) + (x if x > 0 else 0)
            derivative = (1 if x > 0 else exp_abs) / (1 + exp_abs)
        elif opcode == GAMMALN:
            y, derivative = math.lgamma(x), _compute_digamma(x)
        elif opcode == ABS:
            y, derivative = abs(x), math.copysign(1.0, x)
        elif opcode == FLOOR:
            y = np.floor(x)
        elif opcode == SIN:
            y, derivative = math.sin(x), math.cos(x)
        elif opcode == COS:
            y, derivative = math.cos(x), -math.sin(x)
        elif opcode == TANH:
            y = math.tanh(x)
            derivative = 1 - y * y
        elif opcode == ERF:
            y, derivative = math.erf(x), _ERF_SCALE * math.exp(-x * x)
        elif opcode == ERFC:
            y, derivative = math.erfc(x), -_ERF_SCALE * math.exp(-x * x)
        elif opcode == ERFCX:
            y = _compute_erfcx(x)
            derivative = 2 * x * y - _ERF_SCALE
        values[r], derivatives[r] = y, derivative


@compile_kernel
def run_reverse_sweep(tape: TapeArrays, registers: UnsignedIndices) -> None:
    """Accumulate the adjoints of these registers into their operands, then reset them to 0."""
    opcodes, starts, left, right, values, derivatives, adjoints = tape
    for i in range(len(registers) - 1, -1, -1):
        r = registers[np.uint32(i)]
        opcode, adjoint, adjoints[r] = opcodes[r], adjoints[r], 0.0
        if adjoint == 0:  # as in a branch not taken, whose derivatives may be NaN
            continue
        if opcode <= MASKED_SUM:
            for k in range(starts[r], starts[r + 1]):
                adjoints[left[k]] += adjoint * values[right[k]]
                if opcode == SUM_OF_PRODUCTS:
                    adjoints[right[k]] += adjoint * values[left[k]]
            continue
        start = starts[r]
        if derivatives[r] != 0:
            adjoints[left[start]] += adjoint * derivatives[r]
        if opcode == POWER and values[left[start]] > 0:
            adjoints[right[start]] += adjoint * values[r] * math.log(values[left[start]])
