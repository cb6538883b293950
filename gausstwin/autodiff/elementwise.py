"""Lowering of PyTensor's scalar Ops to the instructions of a tape."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import pytensor.scalar as ps

from gausstwin.autodiff import instructions as op
from gausstwin.autodiff.tape import CONSTANT, ONE, ZERO, Registers, Tape
from gausstwin.core.errors import UnsupportedError

type Emitter = Callable[..., Registers]  # takes the tape, then the operands

LOG1MEXP_CUTOFF = -0.7  # about −log 2, where both formulas are accurate (Mächler, 2012)


def _build_emitter(opcode: int) -> Emitter:
    return lambda tape, *operands: tape.emit_instruction(opcode, *operands)


def _emit_not(tape: Tape, x: Registers) -> Registers:
    return tape.emit_instruction(op.EQUAL, x)


def emit_nonzero(tape: Tape, x: Registers) -> Registers:
    """Emit the indicator of x ≠ 0."""
    return _emit_not(tape, _emit_not(tape, x))


def _emit_less_equal(tape: Tape, low: Registers, high: Registers) -> Registers:
    """Emit low ≤ high, folded to 1 where an inverse link implies it, as in most PyMC checks."""
    is_implied = ((tape.get_opcodes(high) == op.EXP) | (tape.get_opcodes(high) == op.SIGMOID)) & (
        low == ZERO
    )
    is_implied |= (tape.get_opcodes(low) == op.SIGMOID) & (high == ONE)
    return np.where(is_implied, ONE, tape.emit_instruction(op.LESS_EQUAL, low, high))


def emit_maximum(tape: Tape, a: Registers, b: Registers) -> Registers:
    """Emit the elementwise maximum."""
    return tape.emit_select(tape.emit_instruction(op.LESS, a, b), b, a)


def emit_minimum(tape: Tape, a: Registers, b: Registers) -> Registers:
    """Emit the elementwise minimum."""
    return tape.emit_select(tape.emit_instruction(op.LESS, b, a), b, a)


def _emit_power(tape: Tape, x: Registers, exponent: Registers) -> Registers:
    if np.any(tape.get_dependency_classes(exponent) != CONSTANT):
        return tape.emit_instruction(op.POWER, x, exponent)
    match np.unique(tape.get_constant_values(exponent)).tolist():
        case [0.5]:
            return tape.emit_instruction(op.SQRT, np.broadcast_arrays(x, exponent)[0])
        case [0.0 | 1.0 | 2.0 | 3.0 | 4.0 as degree]:
            return tape.emit_multiply(
                np.full(np.broadcast(x, exponent).shape, ONE), *[x] * int(degree)
            )
        case [-0.5 | -1.0 | -2.0]:
            return tape.emit_instruction(
                op.RECIPROCAL, _emit_power(tape, x, tape.emit_scale(exponent, -1))
            )
    return tape.emit_instruction(op.POWER, x, exponent)


def _emit_log1mexp(tape: Tape, x: Registers) -> Registers:
    via_log1p = tape.emit_instruction(
        op.LOG1P, tape.emit_scale(tape.emit_instruction(op.EXP, x), -1)
    )
    via_expm1 = tape.emit_instruction(
        op.LOG, tape.emit_scale(tape.emit_instruction(op.EXPM1, x), -1)
    )
    return tape.emit_select(
        tape.emit_instruction(op.LESS, x, tape.allocate_constants(LOG1MEXP_CUTOFF)),
        via_log1p,
        via_expm1,
    )


def _emit_gammainc(tape: Tape, shape: Registers, x: Registers) -> Registers:
    if np.any(tape.get_dependency_classes(shape) != CONSTANT):
        raise UnsupportedError("an incomplete gamma function with a non-constant shape parameter")
    return tape.emit_instruction(op.GAMMAINC, x, shape)


SCALAR_OP_EMITTERS: dict[type, Emitter] = {
    ps.Add: Tape.emit_add,
    ps.Sub: Tape.emit_subtract,
    ps.Mul: Tape.emit_multiply,
    ps.TrueDiv: Tape.emit_divide,
    ps.Neg: lambda tape, x: tape.emit_scale(x, -1),
    ps.Sqr: lambda tape, x: tape.emit_multiply(x, x),
    ps.Pow: _emit_power,
    ps.Identity: lambda tape, x: x,
    ps.Second: lambda tape, template, x: np.broadcast_arrays(template, x)[1],
    ps.Switch: Tape.emit_select,
    ps.LT: _build_emitter(op.LESS),
    ps.GT: lambda tape, a, b: tape.emit_instruction(op.LESS, b, a),
    ps.LE: _emit_less_equal,
    ps.GE: lambda tape, a, b: _emit_less_equal(tape, b, a),
    ps.EQ: _build_emitter(op.EQUAL),
    ps.NEQ: lambda tape, a, b: _emit_not(tape, tape.emit_instruction(op.EQUAL, a, b)),
    ps.AND: Tape.emit_multiply,
    ps.OR: lambda tape, *xs: _emit_not(tape, tape.emit_multiply(*(_emit_not(tape, x) for x in xs))),
    ps.Invert: _emit_not,
    ps.IsNan: lambda tape, x: _emit_not(tape, tape.emit_instruction(op.EQUAL, x, x)),
    ps.IsInf: lambda tape, x: tape.emit_instruction(
        op.EQUAL, tape.emit_instruction(op.ABS, x), tape.allocate_constants(np.inf)
    ),
    ps.Maximum: lambda tape, *xs: reduce(lambda a, b: emit_maximum(tape, a, b), xs),
    ps.Minimum: lambda tape, *xs: reduce(lambda a, b: emit_minimum(tape, a, b), xs),
    ps.Clip: lambda tape, x, low, high: tape.emit_select(
        tape.emit_instruction(op.LESS, x, low), low, emit_minimum(tape, x, high)
    ),
    ps.Sign: lambda tape, x: tape.emit_subtract(
        tape.emit_instruction(op.LESS, ZERO, x), tape.emit_instruction(op.LESS, x)
    ),
    ps.Log1mexp: _emit_log1mexp,
    ps.Log10: lambda tape, x: tape.emit_scale(tape.emit_instruction(op.LOG, x), 1 / np.log(10)),
    ps.Log2: lambda tape, x: tape.emit_scale(tape.emit_instruction(op.LOG, x), 1 / np.log(2)),
    ps.GammaInc: _emit_gammainc,
    ps.Reciprocal: _build_emitter(op.RECIPROCAL),
    ps.Sqrt: _build_emitter(op.SQRT),
    ps.Exp: _build_emitter(op.EXP),
    ps.Expm1: _build_emitter(op.EXPM1),
    ps.Log: _build_emitter(op.LOG),
    ps.Log1p: _build_emitter(op.LOG1P),
    ps.Sigmoid: _build_emitter(op.SIGMOID),
    ps.Softplus: _build_emitter(op.SOFTPLUS),
    ps.GammaLn: _build_emitter(op.GAMMALN),
    ps.Abs: _build_emitter(op.ABS),
    ps.Floor: _build_emitter(op.FLOOR),
    ps.Sin: _build_emitter(op.SIN),
    ps.Cos: _build_emitter(op.COS),
    ps.Tanh: _build_emitter(op.TANH),
    ps.Erf: _build_emitter(op.ERF),
    ps.Erfc: _build_emitter(op.ERFC),
    ps.Erfcx: _build_emitter(op.ERFCX),
}
