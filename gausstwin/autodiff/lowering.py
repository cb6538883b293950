"""Lowering of PyTensor graphs to the instructions of a tape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Op
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import math
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.shape import Shape, Shape_i
from scipy import linalg, sparse

from gausstwin.autodiff import instructions as op
from gausstwin.autodiff.elementwise import (
    SCALAR_OP_EMITTERS,
    emit_maximum,
    emit_minimum,
    emit_nonzero,
)
from gausstwin.autodiff.latent_field import LatentField
from gausstwin.autodiff.tape import LATENT, ONE, ZERO, Registers, Tape, concatenate_registers
from gausstwin.core.errors import UnsupportedError
from gausstwin.graph.interpreter import GraphInterpreter, Step, Tensor, build_numpy_step, is_complex
from gausstwin.graph.op_rules import (
    BATCHED_KINDS,
    OpKind,
    build_index_map,
    compute_increment_indices,
    get_core_op,
    get_op_rule,
)

MAX_CHOLESKY_SIZE = 150  # rows; beyond this, LAPACK gains more than Python's overhead costs
MAX_BATCH_LOOP = 5000  # batch entries of an Op that is lowered one entry at a time, in 1 s
# Longer sums of latent variables are reparametrised, since they fill in the precision matrix.
MAX_DENSE_SUM_LENGTH = 40
MAX_DENSE_CUMSUM_LENGTH = 8


@dataclass(frozen=True)
class TapeValue:
    """A graph's value that is held in registers. Constants stay plain arrays."""

    registers: Registers


class Lowering:
    """Emits the instructions of graphs whose leaves have values in `environment`.

    `conditions` collects the registers that must be 1 for the model's parameters to be valid.
    """

    def __init__(self, field: LatentField, values: dict[Tensor, Any]) -> None:
        self.field, self.tape, self.environment = field, field.tape, values
        self.conditions: list[Registers] = []

    def __call__(self, graph: Tensor) -> Registers:
        """Return the graph's registers, in its shape."""
        return self._get_registers(self._lower_graphs([graph], self.environment)[0])

    def _lower_graphs(self, graphs: Sequence[Tensor], values: dict[Tensor, Any]) -> list[Any]:
        return GraphInterpreter(graphs, [], values, self._build_step)({})

    def _get_registers(self, value: Any) -> Registers:
        return (
            value.registers if isinstance(value, TapeValue) else self.tape.allocate_constants(value)
        )

    def _build_step(self, node: Apply) -> Step:
        def run_step(*inputs: Any) -> Sequence[Any]:
            if isinstance(node.op, OpFromGraph):
                inner = node.op.fgraph
                values = dict(zip(inner.inputs, inputs, strict=True))
                return self._lower_graphs(inner.outputs, values)
            if not any(isinstance(x, TapeValue) for x in inputs):
                return build_numpy_step(node)(*inputs)
            if isinstance(node.op, Shape | Shape_i):
                return build_numpy_step(node)(inputs[0].registers)
            return [TapeValue(np.asarray(x)) for x in self._lower_node(node, list(inputs))]

        return run_step

    def _lower_node(self, node: Apply, inputs: list[Any]) -> list[Registers]:
        core_op, rule = get_core_op(node), get_op_rule(node)
        if is_complex(node):
            raise UnsupportedError("complex numbers")
        if isinstance(core_op, ps.ScalarOp):
            return [self._lower_elementwise(node, core_op, list(map(self._get_registers, inputs)))]
        if isinstance(core_op, CheckAndRaise):
            self.conditions += map(self._get_registers, inputs[1:])
            return [self._get_registers(inputs[0])]
        if rule and rule.kind is OpKind.INDEX_MAP:
            inputs[rule.operands] = map(self._get_registers, inputs[rule.operands])
            if any(isinstance(x, TapeValue) for x in inputs):
                raise UnsupportedError(f"{node.op} with a non-constant index or shape")
            return build_index_map(node, rule.operands)(*inputs)
        if rule is None or rule.kind not in _HANDLERS:
            raise UnsupportedError(str(core_op))
        handler = partial(_HANDLERS[rule.kind], self, core_op)
        if isinstance(node.op, Blockwise) and rule.kind not in BATCHED_KINDS:
            return [self._lower_batch_entries(node, handler, inputs)]
        return [handler(*inputs)]

    def _lower_batch_entries(
        self, node: Apply, handler: Callable[..., Registers], inputs: list[Any]
    ) -> Registers:
        """Apply `handler`, which supports only the core dimensions, to each entry of the batch."""
        ndim = node.op.batch_ndim(node)
        arrays = [x.registers if isinstance(x, TapeValue) else np.asarray(x) for x in inputs]
        batch_shape = np.broadcast_shapes(*(x.shape[:ndim] for x in arrays))
        if not 0 < prod(batch_shape) <= MAX_BATCH_LOOP:
            raise UnsupportedError(f"{node.op.core_op} on a batch of shape {batch_shape}")
        arrays = [np.broadcast_to(x, batch_shape + x.shape[ndim:]) for x in arrays]
        wrappers = [TapeValue if isinstance(x, TapeValue) else np.asarray for x in inputs]
        entries = [
            handler(*(wrap(x[(*index, ...)]) for wrap, x in zip(wrappers, arrays, strict=True)))
            for index in np.ndindex(batch_shape)
        ]
        return np.reshape(entries, batch_shape + entries[0].shape)

    def _lower_elementwise(self, node: Apply, core_op: Op, operands: list[Registers]) -> Registers:
        kinds = [np.dtype(x.dtype).kind for x in (*node.inputs, *node.outputs)]
        if isinstance(core_op, ps.Cast) and (kinds[1] == "f" or kinds[0] != "f"):
            return emit_nonzero(self.tape, operands[0]) if kinds[1] == "b" else operands[0]
        if isinstance(core_op, ps.Switch) and kinds[0] != "b":
            operands[0] = emit_nonzero(self.tape, operands[0])
        if type(core_op) not in SCALAR_OP_EMITTERS or (
            kinds[-1] == "b" and isinstance(core_op, ps.Add)
        ):
            raise UnsupportedError(str(core_op))
        if isinstance(core_op, ps.Invert) and kinds[0] == "i":  # two's complement
            return self.tape.emit_subtract(self.tape.allocate_constants(-1), operands[0])
        if isinstance(core_op, ps.AND | ps.OR | ps.Invert) and not _is_indicator(node.outputs[0]):
            raise UnsupportedError(f"bitwise {core_op} on integers")
        return SCALAR_OP_EMITTERS[type(core_op)](self.tape, *operands)

    def _lower_reduction(self, core_op: Op, value: TapeValue) -> Registers:
        tape, x = self.tape, value.registers
        axes = range(x.ndim) if core_op.axis is None else core_op.axis
        output_ndim = x.ndim - len(axes)
        x = np.moveaxis(x, axes, range(output_ndim, x.ndim))
        x = x.reshape(*x.shape[:output_ndim], prod(x.shape[output_ndim:]))
        if isinstance(core_op, math.Sum):
            is_long = x.size == x.shape[-1] > MAX_DENSE_SUM_LENGTH
            is_dense = is_long and (tape.get_dependency_classes(x) == LATENT).all()
            sums = self.field.reparametrise_cumsum(x) if is_dense else None
            return tape.emit_inner_product(x) if sums is None else sums[..., -1]
        if isinstance(core_op, math.All):
            return tape.emit_instruction(
                op.EQUAL, tape.emit_inner_product(tape.emit_instruction(op.EQUAL, x))
            )
        if isinstance(core_op, math.Any):
            return emit_nonzero(tape, tape.emit_inner_product(emit_nonzero(tape, x)))
        while (half := x.shape[-1] // 2) > 0:
            pairs = _PAIRWISE_REDUCTIONS[type(core_op)](
                tape, x[..., :half], x[..., half : 2 * half]
            )
            x = np.concatenate([pairs, x[..., 2 * half :]], axis=-1)
        return x[..., 0] if x.shape[-1] else np.full(x.shape[:-1], ONE)

    def _lower_cumulative(self, core_op: Op, value: TapeValue) -> Registers:
        tape, x = self.tape, np.moveaxis(value.registers, core_op.axis, -1).copy()
        is_long = x.shape[-1] > MAX_DENSE_CUMSUM_LENGTH
        sums = self.field.reparametrise_cumsum(x) if is_long else None
        if sums is not None:
            x[tape.get_dependency_classes(x) == LATENT] = ZERO
        combine, lag = tape.emit_add if core_op.mode == "add" else tape.emit_multiply, 1
        while lag < x.shape[-1]:  # a parallel prefix scan
            x[..., lag:], lag = combine(x[..., lag:], x[..., :-lag]), 2 * lag
        return np.moveaxis(x if sums is None else tape.emit_add(x, sums), -1, core_op.axis)

    def _lower_increment(
        self, core_op: Op, base: Any, increment: Any, *index_inputs: Any
    ) -> Registers:
        has_constant_index = not any(isinstance(x, TapeValue) for x in index_inputs)
        if not has_constant_index or getattr(core_op, "ignore_duplicates", False):
            raise UnsupportedError(str(core_op))
        x = self._get_registers(base)
        indices = compute_increment_indices(core_op, x.shape, index_inputs)
        indices, increments = np.broadcast_arrays(indices, self._get_registers(increment))
        segments, terms = (
            concatenate_registers([np.arange(x.size), indices]),
            concatenate_registers([x, increments]),
        )
        order = np.argsort(segments, kind="stable")
        return self.tape.emit_segment_sum(segments[order], terms[order], ONE, x.size).reshape(
            x.shape
        )

    def _lower_product(self, core_op: Op, left: Any, right: Any) -> Registers:
        tape = self.tape
        if sparse.issparse(right):
            return self._lower_product(core_op, right.T, TapeValue(left.registers.T)).T
        if sparse.issparse(left):
            matrix, columns = sparse.csr_array(left).tocoo(), np.atleast_2d(right.registers.T)
            entries, row_count = tape.allocate_constants(matrix.data), matrix.shape[0]
            products = [
                tape.emit_segment_sum(matrix.row, x[matrix.col], entries, row_count)
                for x in columns
            ]
            return np.transpose(products).reshape(row_count, *right.registers.shape[1:])
        left = self._get_registers(left)[..., :, None, :]
        right = self._get_registers(right).mT[..., None, :, :]
        if all((tape.get_dependency_classes(x) == LATENT).any() for x in (left, right)):
            return tape.emit_inner_product(
                tape.emit_multiply(left, right)
            )  # one register for each latent product
        return tape.emit_inner_product(left, right)

    def _lower_cholesky(self, core_op: Op, value: TapeValue) -> Registers:
        tape, matrix = self.tape, value.registers if core_op.lower else value.registers.mT
        if (n := matrix.shape[-1]) > MAX_CHOLESKY_SIZE:
            raise UnsupportedError(f"the Cholesky factor of a non-constant matrix of {n:,} rows")
        lower = np.full(matrix.shape, ZERO)
        for j in range(n):
            update = tape.emit_inner_product(lower[..., j:, :j], lower[..., j : j + 1, :j])
            column = tape.emit_subtract(matrix[..., j:, j], update)
            lower[..., j:, j] = tape.emit_divide(
                column, tape.emit_instruction(op.SQRT, column[..., :1])
            )
        return lower if core_op.lower else lower.mT

    def _lower_solve(self, core_op: Op, matrix: Any, rhs: Any) -> Registers:
        if not isinstance(core_op, SolveTriangular):
            raise UnsupportedError(str(core_op))
        tape, b = self.tape, self._get_registers(rhs)
        b = b[..., None] if core_op.b_ndim == 1 else b
        n = b.shape[-2]
        if isinstance(matrix, TapeValue):
            if n > MAX_CHOLESKY_SIZE:
                raise UnsupportedError(f"a solve with a non-constant matrix of {n:,} rows")
            A = matrix.registers
            x = np.full((*np.broadcast_shapes(A.shape[:-2], b.shape[:-2]), *b.shape[-2:]), ZERO)
            for j in range(n) if core_op.lower else reversed(range(n)):
                x[..., j, :] = tape.emit_subtract(
                    b[..., j, :], tape.emit_inner_product(x.mT, A[..., j : j + 1, :])
                )
                if not core_op.unit_diagonal:
                    x[..., j, :] = tape.emit_divide(x[..., j, :], A[..., j, j, None])
        else:
            flags = {"lower": core_op.lower, "unit_diagonal": core_op.unit_diagonal}
            inverse = linalg.solve_triangular(matrix.astype(float), np.eye(n), **flags)
            x = self._lower_product(core_op, inverse, TapeValue(b))
        return x[..., 0] if core_op.b_ndim == 1 else x


def _is_indicator(variable: Tensor) -> bool:
    """Whether its entries can only be 0 or 1."""
    if variable.dtype == "bool":
        return True
    if variable.owner is None:
        return hasattr(variable, "data") and bool(np.isin(variable.data, (0, 1)).all())
    is_logical = isinstance(get_core_op(variable.owner), ps.AND | ps.OR | ps.Cast | DimShuffle)
    return is_logical and all(map(_is_indicator, variable.owner.inputs))


_PAIRWISE_REDUCTIONS: dict[type, Callable[..., Registers]] = {
    math.Max: emit_maximum,
    math.Min: emit_minimum,
    math.Prod: Tape.emit_multiply,
}
_HANDLERS: dict[OpKind, Callable[..., Registers]] = {
    OpKind.INCREMENT: Lowering._lower_increment,
    OpKind.REDUCTION: Lowering._lower_reduction,
    OpKind.CUMULATIVE: Lowering._lower_cumulative,
    OpKind.MATRIX_PRODUCT: Lowering._lower_product,
    OpKind.SPARSE_PRODUCT: Lowering._lower_product,
    OpKind.SOLVE: Lowering._lower_solve,
    OpKind.CHOLESKY: Lowering._lower_cholesky,
}
