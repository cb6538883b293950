"""Evaluation of the Ops in `op_rules` on quadratic forms."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from math import prod
from operator import add, mul, neg, sub
from typing import Any

import numpy as np
import pytensor.scalar as ps
from numpy.lib.stride_tricks import sliding_window_view
from pytensor.graph import Apply
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from scipy import sparse

from gausstwin.core.arrays import Array, Indices
from gausstwin.graph.forms import (
    QuadraticForm,
    check_coefficient_count,
    concatenate_forms,
    convert_to_form,
)
from gausstwin.graph.interpreter import Step, build_numpy_step
from gausstwin.graph.op_rules import (
    OpKind,
    build_index_map,
    compute_increment_indices,
    get_core_op,
    get_op_rule,
)

MAX_SOLVE_CONDITION_NUMBER = 1e9  # an upper bound above this may leave under 8 digits
MIN_TALL_BLOCK_RATIO = 4  # rows per column, above which a direct solve beats forming the inverse


def build_form_step(node: Apply) -> Step:
    """Return the node as a function of forms and arrays."""
    rule, numpy_step = get_op_rule(node), build_numpy_step(node)
    if rule is None:
        return numpy_step
    get_index_map = cache(lambda: build_index_map(node, rule.operands))

    def run_step(*inputs: Any) -> Sequence[Any]:
        if not any(isinstance(x, QuadraticForm) for x in inputs):
            return numpy_step(*inputs)
        if rule.kind is OpKind.INDEX_MAP:
            return _apply_index_map(get_index_map(), rule.operands, list(inputs))
        return [_HANDLERS[rule.kind](node, numpy_step, inputs)]

    return run_step


def shift_form(form: QuadraticForm, axis: int, lag: int) -> QuadraticForm:
    """Shift the entries by `lag` along an axis, filling with zeros."""
    indices = np.roll(form.row_indices, lag, axis)
    np.moveaxis(indices, axis, 0)[:lag] = -1
    return _gather_with_padding([form], indices)


def _gather_with_padding(forms: list[QuadraticForm], indices: Indices) -> QuadraticForm:
    """Gather from the concatenated forms. Index −1 gives 0."""
    padding = [convert_to_form(0.0)] if (indices < 0).any() else []
    return concatenate_forms(forms + padding).gather_entries(indices)


def _apply_index_map(index_map: Step, operands: slice, inputs: list[Any]) -> list[QuadraticForm]:
    forms = [convert_to_form(x) for x in inputs[operands]]
    starts = np.cumsum([1] + [form.offset.size for form in forms])  # index 0 means padding
    inputs[operands] = [f.row_indices + start for f, start in zip(forms, starts, strict=False)]
    return [_gather_with_padding(forms, indices - 1) for indices in index_map(*inputs)]


def _apply_elementwise(node: Apply, numpy_step: Step, inputs: Sequence[Any]) -> QuadraticForm:
    return _ELEMENTWISE_FUNCTIONS[type(get_core_op(node))](*map(convert_to_form, inputs))


def _apply_increment(node: Apply, numpy_step: Step, inputs: Sequence[Any]) -> QuadraticForm:
    base, increment = map(convert_to_form, inputs[:2])
    indices = compute_increment_indices(node.op, base.offset.shape, inputs[2:])
    increment = increment.broadcast_to(indices.shape)
    if getattr(node.op, "ignore_duplicates", False):  # only the last increment at an index applies
        indices, from_end = np.unique(indices.ravel()[::-1], return_index=True)
        increment = increment.gather_entries(increment.offset.size - 1 - from_end)
    return base + increment.scatter_add(indices, base.offset.shape)


def _apply_sum(node: Apply, numpy_step: Step, inputs: Sequence[Any]) -> QuadraticForm:
    return _sum_axes(inputs[0], node.op.axis)


def _sum_axes(form: QuadraticForm, axis: int | tuple[int, ...] | None) -> QuadraticForm:
    sums = form.offset.sum(axis, keepdims=True)
    return form.scatter_add(np.arange(sums.size).reshape(sums.shape), sums.squeeze(axis).shape)


def _apply_cumsum(node: Apply, numpy_step: Step, inputs: Sequence[Any]) -> QuadraticForm:
    form, lag = inputs[0], 1
    while lag < form.offset.shape[node.op.axis]:
        form, lag = form + shift_form(form, node.op.axis, lag), 2 * lag
    return QuadraticForm(numpy_step(inputs[0].offset)[0], form.blocks)


def _apply_matrix_product(node: Apply, numpy_step: Step, inputs: Sequence[Any]) -> QuadraticForm:
    left, right = inputs
    if not isinstance(left, QuadraticForm):
        columns = right.row_indices.mT[..., None, :, :]
        return _sum_weighted(left[..., :, None, :], right, columns, left @ right.offset)
    rows = left.row_indices[..., :, None, :]
    if not isinstance(right, QuadraticForm):
        return _sum_weighted(right.mT[..., None, :, :], left, rows, left.offset @ right)
    columns = right.row_indices.mT[..., None, :, :]
    return _sum_axes(left.gather_entries(rows) * right.gather_entries(columns), -1)


def _sum_weighted(
    weights: Array, form: QuadraticForm, indices: Indices, offset: Array
) -> QuadraticForm:
    """Return ∑ weights · form[indices] along the last axis, whose constant part is `offset`."""
    weights, indices = np.broadcast_arrays(weights, indices.astype(np.int32))
    check_coefficient_count(weights.size / 8)  # the mask takes one byte per entry
    is_nonzero = weights != 0
    indptr = np.append(0, np.cumsum(np.count_nonzero(is_nonzero, axis=-1)))
    check_coefficient_count(indptr[-1])
    is_dense = indptr[-1] == weights.size
    entries, columns = (x.ravel() if is_dense else x[is_nonzero] for x in (weights, indices))
    arrays = entries.astype(float), columns.copy(), indptr.astype(np.int32)
    operator = sparse.csr_array(arrays, (len(indptr) - 1, form.offset.size))
    return form.apply_operator(operator, offset)


def _apply_convolution(node: Apply, numpy_step: Step, inputs: Sequence[Any]) -> QuadraticForm:
    ndim, is_full_mode = get_core_op(node).ndim, np.all(inputs[2])
    axes = tuple(range(-ndim, 0))
    kernel, signal = sorted(map(convert_to_form, inputs[:2]), key=lambda f: f.offset.shape[-ndim:])
    batch_shape, window_shape = kernel.offset.shape[:-ndim], kernel.offset.shape[-ndim:]
    check_coefficient_count(signal.offset.size * prod(window_shape))
    padding = [(0, 0)] * signal.offset.ndim
    padding[-ndim:] = [(n - 1, n - 1) if is_full_mode else (0, 0) for n in window_shape]
    padded = np.pad(signal.row_indices, padding, constant_values=-1)
    windows = _gather_with_padding([signal], sliding_window_view(padded, window_shape, axes))
    taps = np.flip(kernel.row_indices, axes).reshape(batch_shape + (1,) * ndim + window_shape)
    return _sum_axes(windows * kernel.gather_entries(taps), axes)


def _apply_sparse_product(node: Apply, numpy_step: Step, inputs: Sequence[Any]) -> QuadraticForm:
    left, right = inputs
    if isinstance(right, QuadraticForm):
        form, offset = right, left @ right.offset
        operator = sparse.kron(left, sparse.eye_array(prod(offset.shape[1:])), "csr")
    else:
        form, offset = left, left.offset @ right
        operator = sparse.kron(sparse.eye_array(prod(offset.shape[:-1])), right.T, "csr")
    return form.apply_operator(sparse.csr_array(operator), offset)


def _apply_solve(node: Apply, numpy_step: Step, inputs: Sequence[Any]) -> QuadraticForm:
    op, matrix, rhs = get_core_op(node), np.asarray(inputs[0], float), convert_to_form(inputs[1])
    matrix_op = Blockwise(type(op)(**{**op._props_dict(), "b_ndim": 2}))
    placeholder = node.inputs[0].astype("float64").type()
    solve = build_numpy_step(matrix_op.make_node(placeholder, placeholder.type()))
    (offset,) = numpy_step(matrix, rhs.offset)
    is_tall = offset.ndim == 1 and all(
        MIN_TALL_BLOCK_RATIO * block.shape[1] < len(offset) for block in rhs.blocks.values()
    )
    if is_tall and isinstance(op, SolveTriangular):  # such as the mean of a Gaussian process
        return rhs.map_blocks(offset, lambda b: sparse.csr_array(solve(matrix, b.toarray())[0]))
    (inverse,) = solve(matrix, np.broadcast_to(np.eye(matrix.shape[-1]), matrix.shape))
    # An upper bound on the condition number under the best scaling of the solution.
    scales = abs(inverse).sum(axis=-1, keepdims=True)
    if (abs(inverse) @ (abs(matrix) @ scales) > MAX_SOLVE_CONDITION_NUMBER * scales).any():
        raise np.linalg.LinAlgError("or so ill-conditioned that under 8 digits would remain")
    if op.b_ndim == 1:
        return _sum_weighted(inverse, rhs, rhs.row_indices[..., None, :], offset)
    columns = rhs.row_indices.mT[..., None, :, :]
    return _sum_weighted(inverse[..., :, None, :], rhs, columns, offset)


_ELEMENTWISE_FUNCTIONS: dict[type, Callable[..., QuadraticForm]] = {
    ps.Cast: lambda x: x,
    ps.Identity: lambda x: x,
    ps.Add: lambda *terms: reduce(add, terms),
    ps.Sub: sub,
    ps.Neg: neg,
    ps.Mul: lambda *factors: reduce(mul, factors),
    ps.TrueDiv: lambda x, divisor: x.scale_entries(np.divide, divisor.offset),
    ps.Sqr: lambda x: x * x,
}
_HANDLERS: dict[OpKind, Callable[[Apply, Step, Sequence[Any]], QuadraticForm]] = {
    OpKind.ELEMENTWISE: _apply_elementwise,
    OpKind.INCREMENT: _apply_increment,
    OpKind.REDUCTION: _apply_sum,
    OpKind.CUMULATIVE: _apply_cumsum,
    OpKind.MATRIX_PRODUCT: _apply_matrix_product,
    OpKind.SPARSE_PRODUCT: _apply_sparse_product,
    OpKind.CONVOLUTION: _apply_convolution,
    OpKind.SOLVE: _apply_solve,
}
