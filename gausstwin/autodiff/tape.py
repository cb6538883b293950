"""The builder of a tape: a list of scalar instructions, emitted one array at a time.

An array on the tape is an array of register indices, so indexing, reshaping and broadcasting are
NumPy's own and cost nothing at run time. Constants are folded as instructions are emitted.
"""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gausstwin.autodiff import instructions as op
from gausstwin.autodiff.instructions import TapeArrays, UnsignedIndices, run_forward_sweep
from gausstwin.core.arrays import Array, Indices, Mask
from gausstwin.core.errors import UnsupportedError

type Registers = NDArray[Any]  # register indices, signed or unsigned
type Operand = Registers | int  # broadcasts against other operands

ZERO, ONE = 0, 1  # registers that hold their own index
# A register's dependency class: on nothing, on the hyperparameters, or also on the latent field.
CONSTANT, VARYING, LATENT = range(3)
MAX_TAPE_SIZE = 30_000_000  # registers or operand pairs; about 2 GB while the tape is built


class _GrowableArray:
    """An array with amortised constant-time appending."""

    def __init__(self, initial_values: list[int], dtype: type) -> None:
        self._buffer: NDArray[Any] = np.array(initial_values, dtype)
        self.array = self._buffer

    def append_values(self, values: ArrayLike, count: int) -> None:
        size = len(self.array) + count
        _check_tape_size(size)
        if size > len(self._buffer):
            self._buffer = np.empty(2 * size + 4096, self._buffer.dtype)
            self._buffer[: len(self.array)] = self.array
        self._buffer[len(self.array) : size] = values
        self.array = self._buffer[:size]


class Tape:
    """Instructions in static single assignment form: instruction i writes register i.

    They are emitted in blocks, each of which reads only registers of earlier blocks.
    """

    def __init__(self) -> None:
        self._opcodes = _GrowableArray([op.LEAF] * 2, np.uint32)
        self._classes = _GrowableArray([CONSTANT] * 2, np.uint8)
        self._values = _GrowableArray([0, 1], np.float64)
        self._starts = _GrowableArray([0, 0, 0], np.uint32)
        self._left, self._right = _GrowableArray([], np.uint32), _GrowableArray([], np.uint32)
        self.block_starts = [2]

    def get_dependency_classes(self, registers: Registers) -> NDArray[np.uint8]:
        """Return the dependency class of each register."""
        return self._classes.array[registers]

    def get_opcodes(self, registers: Registers) -> NDArray[np.uint32]:
        """Return the opcode of the instruction that writes each register."""
        return self._opcodes.array[registers]

    def get_constant_values(self, registers: Registers) -> Array:
        """Return the values of constant registers, and NaN for the others."""
        return np.asarray(self._values.array[registers])

    def is_single_product(self, registers: Registers) -> Mask:
        """Whether each register is the product of one pair of operands."""
        pair_counts = self._starts.array[registers + 1] - self._starts.array[registers]
        is_product = self.get_opcodes(registers) <= op.LINEAR_COMBINATION
        return np.asarray((pair_counts == 1) & is_product)

    def get_operands(self, registers: Registers) -> tuple[Indices, Registers, Registers]:
        """Return each operand pair's index in `registers`, its left operand and its right."""
        starts = self._starts.array[registers].astype(np.intp)
        counts = self._starts.array[registers + 1] - starts
        _check_tape_size(int(counts.sum()))
        owners = np.repeat(np.arange(len(counts)), counts)
        pairs = np.arange(len(owners)) + (starts - np.cumsum(counts) + counts)[owners]
        left, right = (x.array[pairs].astype(np.intp) for x in (self._left, self._right))
        return owners, left, right

    def split_constant_factors(self, registers: Registers) -> tuple[Registers, Registers]:
        """Write each register as a non-constant register, or ONE, times a constant register."""
        is_constant = self.get_dependency_classes(registers) == CONSTANT
        varying = np.where(is_constant, ONE, registers)
        constants = np.where(is_constant, registers, ONE)
        is_linear = self.get_opcodes(varying) == op.LINEAR_COMBINATION
        is_scaled = is_linear & self.is_single_product(varying)
        _, varying[is_scaled], constants[is_scaled] = self.get_operands(varying[is_scaled])
        return varying, constants

    def allocate_leaves(self, shape: tuple[int, ...], dependency_class: int = VARYING) -> Registers:
        """Allocate input registers, which no instruction computes."""
        counts, empty = np.zeros(prod(shape), np.intp), np.zeros(0, np.intp)
        return self._append_block(op.LEAF, dependency_class, counts, empty, empty).reshape(shape)

    def allocate_constants(self, values: ArrayLike) -> Registers:
        """Return registers that hold these values."""
        array = np.asarray(values, float)
        registers, is_new = np.array(array == 1, np.intp), (array != 0) & (array != 1)
        registers[is_new] = allocated = self.allocate_leaves((int(is_new.sum()),), CONSTANT)
        self._values.array[allocated] = array[is_new]
        return registers

    def emit_instruction(self, opcode: int, left: Operand, right: Operand = ZERO) -> Registers:
        """Emit a unary or binary instruction, once for each distinct pair of operands."""
        keys = pack_pairs(left, right)
        distinct, inverse = np.unique(keys, return_inverse=True)
        results = self._emit_block(opcode, np.ones(len(distinct), int), *unpack_pairs(distinct))
        return results[inverse].reshape(keys.shape)

    def emit_segment_sum(
        self, segments: Indices, left: Operand, right: Operand, size: int, is_masked: bool = False
    ) -> Registers:
        """Emit ∑ left·right over each of `size` segments. The indices `segments` are sorted.

        With `is_masked`, `right` is 0 or 1, and a 0 cancels even a NaN.
        """
        segments, a, b = (np.ravel(x) for x in np.broadcast_arrays(segments, left, right))
        if not (is_nonzero := (a != ZERO) & (b != ZERO)).all():
            segments, a, b = segments[is_nonzero], a[is_nonzero], b[is_nonzero]
        if not is_masked:
            a, b = self._order_factors(a, b)
        opcode = op.MASKED_SUM if is_masked else op.SUM_OF_PRODUCTS
        counts = np.bincount(segments, minlength=size)
        results, is_single = np.zeros(size, np.intp), counts[segments] == 1
        results[segments[is_single]] = a[is_single]
        if (is_product := is_single & (b != ONE)).any():
            results[segments[is_product]] = self.emit_instruction(
                opcode, a[is_product], b[is_product]
            )
        if (is_sum := counts > 1).any():
            results[is_sum] = self._emit_block(opcode, counts[is_sum], a[~is_single], b[~is_single])
        return results

    def emit_inner_product(
        self, left: Operand, right: Operand = ONE, is_masked: bool = False
    ) -> Registers:
        """Emit ∑ left·right along the last axis."""
        *shape, length = np.broadcast_shapes(np.shape(left), np.shape(right))
        _check_tape_size(prod(shape) * length)
        segments = np.arange(prod(shape)).reshape(*shape, 1)
        return self.emit_segment_sum(segments, left, right, segments.size, is_masked).reshape(shape)

    def emit_reduce_sum(self, *arrays: Registers) -> Registers:
        """Emit the sum of all entries of all the arrays."""
        return self.emit_inner_product(concatenate_registers(arrays))

    def emit_add(self, *terms: Operand) -> Registers:
        """Emit the elementwise sum."""
        return self.emit_inner_product(_stack_operands(*terms))

    def emit_subtract(self, left: Operand, right: Operand) -> Registers:
        """Emit the elementwise difference."""
        return self.emit_inner_product(
            _stack_operands(left, right), self.allocate_constants([1, -1])
        )

    def emit_multiply(self, *factors: Registers) -> Registers:
        """Emit the elementwise product."""
        return reduce(self._multiply_pair, factors)

    def emit_scale(self, registers: Registers, factor: float) -> Registers:
        """Emit the product with a number."""
        return self.emit_multiply(registers, self.allocate_constants(factor))

    def emit_divide(self, left: Registers, right: Registers) -> Registers:
        """Emit the elementwise quotient."""
        return self.emit_multiply(left, self.emit_instruction(op.RECIPROCAL, right))

    def emit_select(
        self, condition: Registers, if_true: Registers, if_false: Registers
    ) -> Registers:
        """Emit the elementwise choice by a condition that is 0 or 1."""
        masks = _stack_operands(condition, self.emit_instruction(op.EQUAL, condition))
        branches = _stack_operands(if_true, if_false)
        # Latent branches are summed separately, or an infinite constant would enter their offset.
        is_latent = self.get_dependency_classes(branches) == LATENT
        parts = np.where(is_latent, branches, ZERO), np.where(is_latent, ZERO, branches)
        return self.emit_add(
            *(self.emit_inner_product(part, masks, is_masked=True) for part in parts)
        )

    def schedule_stages(self, *stages: Registers) -> Iterator[UnsignedIndices]:
        """Yield the instructions that each stage's outputs need and no earlier stage computes."""
        is_computed = (self._opcodes.array == op.LEAF) | (self._classes.array == CONSTANT)
        for outputs in stages:
            is_live = np.zeros(len(is_computed), bool)
            is_live[outputs] = True
            for stop, start in pairwise(self.block_starts[::-1]):
                if len(offsets := np.flatnonzero(is_live[start:stop] & ~is_computed[start:stop])):
                    _, left, right = self.get_operands(start + offsets)
                    is_live[left] = is_live[right] = True
            yield np.flatnonzero(is_live & ~is_computed).astype(np.uint32)
            is_computed |= is_live

    def build_arrays(self) -> TapeArrays:
        """Return the tape as the arrays that the kernels read and write."""
        arrays = self._opcodes, self._starts, self._left, self._right, self._values
        size = len(self._values.array)
        return TapeArrays._make([*(x.array for x in arrays), np.zeros(size), np.zeros(size)])

    def _order_factors(self, a: Registers, b: Registers) -> tuple[Registers, Registers]:
        """Put the factor of the higher dependency class on the left, and ONE on the right."""
        is_swapped = (self.get_dependency_classes(a) < self.get_dependency_classes(b)) | (a == ONE)
        return np.where(is_swapped, b, a), np.where(is_swapped, a, b)

    def _multiply_pair(self, a: Registers, b: Registers) -> Registers:
        left, right = self._order_factors(*np.broadcast_arrays(a, b))
        results = np.where(right == ZERO, ZERO, left)
        if (is_new := (results != ZERO) & (right != ONE)).any():
            results[is_new] = self.emit_instruction(op.SUM_OF_PRODUCTS, left[is_new], right[is_new])
        return results

    def _emit_block(
        self, opcode: int, pair_counts: Indices, left: Registers, right: Registers
    ) -> Registers:
        """Emit one instruction for each of `pair_counts`, and fold those that are constant."""
        if not len(pair_counts):
            return pair_counts
        starts = np.cumsum(pair_counts) - pair_counts
        left_classes = np.maximum.reduceat(self.get_dependency_classes(left), starts)
        right_classes = np.maximum.reduceat(self.get_dependency_classes(right), starts)
        opcodes: ArrayLike = opcode
        if opcode == op.SUM_OF_PRODUCTS:
            opcodes = np.where(right_classes == CONSTANT, op.LINEAR_COMBINATION, opcode)
        classes = np.maximum(left_classes, right_classes)
        registers = self._append_block(opcodes, classes, pair_counts, left, right)
        if (is_constant := classes == CONSTANT).any():
            run_forward_sweep(self.build_arrays(), registers[is_constant].astype(np.uint32))
            values = self.get_constant_values(registers)
            registers[values == 0], registers[values == 1] = ZERO, ONE
        return registers

    def _append_block(
        self,
        opcodes: ArrayLike,
        classes: ArrayLike,
        counts: Indices,
        left: Registers,
        right: Registers,
    ) -> Registers:
        size, start = len(counts), self.block_starts[-1]
        self._opcodes.append_values(opcodes, size)
        self._classes.append_values(classes, size)
        self._values.append_values(np.nan, size)
        self._starts.append_values(len(self._left.array) + np.cumsum(counts), size)
        self._left.append_values(left, len(left))
        self._right.append_values(right, len(right))
        self.block_starts += [start + size] * (size > 0)
        return np.arange(start, start + size)


def concatenate_registers(arrays: Iterable[Registers]) -> Registers:
    """Return the concatenation of the flattened arrays."""
    return np.concatenate([np.zeros(0, np.intp), *map(np.ravel, arrays)])


def pack_pairs(high: Operand, low: Operand) -> Indices:
    """Pack pairs of 32-bit indices into keys that sort lexicographically."""
    return np.asarray((np.asarray(high) << 32) + low)


def unpack_pairs(keys: Indices) -> tuple[Indices, Indices]:
    """Invert `pack_pairs`."""
    return keys >> 32, keys % 2**32


def _check_tape_size(size: int) -> None:
    if size > MAX_TAPE_SIZE:
        raise UnsupportedError(f"over {MAX_TAPE_SIZE:,} operations")


def _stack_operands(*operands: Operand) -> Registers:
    return np.stack(np.broadcast_arrays(*operands), axis=-1)
