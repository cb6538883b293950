"""The coefficients of the latent variables in a tape's registers, emitted on the same tape."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from gausstwin.autodiff import instructions as op
from gausstwin.autodiff.tape import (
    LATENT,
    ONE,
    ZERO,
    Operand,
    Registers,
    Tape,
    concatenate_registers,
    pack_pairs,
)
from gausstwin.core.arrays import Indices, Mask
from gausstwin.core.errors import UnsupportedError


class SymbolicSparseMatrix(NamedTuple):
    """A sparse matrix in coordinate format, whose entries are registers.

    A column is the register of a latent variable or of a product of two, or ONE for the offset.
    """

    rows: Indices
    columns: Registers
    entries: Registers

    def select_entries(self, selection: Mask | Indices) -> SymbolicSparseMatrix:
        """Return the selected entries."""
        return SymbolicSparseMatrix(
            self.rows[selection], self.columns[selection], self.entries[selection]
        )

    def select_rows(self, mask: Mask) -> SymbolicSparseMatrix:
        """Return the selected rows, renumbered from 0."""
        matrix = self.select_entries(mask[self.rows])
        return matrix._replace(rows=np.cumsum(mask)[matrix.rows] - 1)

    @staticmethod
    def concatenate_entries(matrices: list[SymbolicSparseMatrix]) -> SymbolicSparseMatrix:
        """Return a matrix with the entries of all of these."""
        return SymbolicSparseMatrix(*map(concatenate_registers, zip(*matrices, strict=True)))


class LatentField:
    """The latent Gaussian variables of a tape, with changes of variable that preserve sparsity.

    Attributes
    ----------
    free_registers : array of registers
        The latent variables that have not been eliminated, in increasing order.
    log_jacobians : list of registers
        What the changes of variable add to the log density.
    has_signed_weights : bool
        Whether `extract_squares` has returned weights of both signs.
    """

    def __init__(self, tape: Tape) -> None:
        self.tape, self.free_registers = tape, np.zeros(0, np.intp)
        self.log_jacobians: list[Registers] = []
        self.has_signed_weights = False
        self._substitutions = np.full(1, -1)  # by register; −1 unless it has been eliminated

    def add_variables(self, shape: tuple[int, ...]) -> Registers:
        """Allocate new latent variables."""
        registers = self.tape.allocate_leaves(shape, LATENT)
        self.free_registers = concatenate_registers([self.free_registers, registers])
        new_count = self.tape.block_starts[-1] + 1 - len(self._substitutions)
        self._substitutions = np.append(self._substitutions, np.full(new_count, -1))
        return registers

    def extract_coefficients(self, registers: Registers) -> SymbolicSparseMatrix:
        """Return one row of coefficients per register, by a reverse sweep over the blocks."""
        tape, registers = self.tape, np.ravel(registers)
        frontier = SymbolicSparseMatrix(
            np.arange(len(registers)), registers, np.full(len(registers), ONE)
        )
        finished, pending = [], frontier.select_entries(np.zeros(0, np.intp))
        while True:
            frontier = frontier._replace(columns=self._apply_substitutions(frontier.columns))
            is_latent = tape.get_dependency_classes(frontier.columns) == LATENT
            rows, values, coefficients = frontier.select_entries(~is_latent)
            offsets = tape.emit_multiply(values, coefficients) if len(rows) else rows
            finished.append(SymbolicSparseMatrix(rows, np.full(len(rows), ONE), offsets))
            frontier = frontier.select_entries(is_latent)
            is_leaf = tape.get_opcodes(frontier.columns) == op.LEAF
            is_terminal = is_leaf | self._is_latent_product(frontier.columns)
            finished.append(frontier.select_entries(is_terminal))
            pending = SymbolicSparseMatrix.concatenate_entries(
                [pending, frontier.select_entries(~is_terminal)]
            )
            if not len(pending.rows):
                return self.sum_duplicates(SymbolicSparseMatrix.concatenate_entries(finished))
            start = tape.block_starts[bisect_right(tape.block_starts, pending.columns.max()) - 1]
            block = self.sum_duplicates(pending.select_entries(pending.columns >= start))
            pending = pending.select_entries(pending.columns < start)
            if (tape.get_opcodes(block.columns) > op.MASKED_SUM).any():
                raise UnsupportedError("a non-linear function of a Gaussian variable")
            owners, left, right = tape.get_operands(block.columns)
            # Constants are multiplied last, so that a column of X @ (sd * z) shares one factor.
            pairs = zip(*map(tape.split_constant_factors, (block.entries, right)), strict=True)
            entries = tape.emit_multiply(*(tape.emit_multiply(a[owners], b) for a, b in pairs))
            frontier = SymbolicSparseMatrix(block.rows[owners], left, entries)

    def emit_values(self, registers: Registers) -> Registers:
        """Emit the same values as functions of the free latent variables alone."""
        return self.tape.emit_segment_sum(
            *self.extract_coefficients(registers), registers.size
        ).reshape(registers.shape)

    def find_pivots(
        self, registers: Registers
    ) -> tuple[SymbolicSparseMatrix, SymbolicSparseMatrix] | None:
        """Split each register's row into a pivot, whose column no other row has, and the remainder.

        Returns None if some row has no pivot or is not affine.
        """
        matrix = self.extract_coefficients(registers)
        if self._is_latent_product(matrix.columns).any():
            return None
        is_singleton = (matrix.columns != ONE) & (np.bincount(matrix.columns)[matrix.columns] == 1)
        indices = np.full(registers.size, -1)
        indices[matrix.rows[is_singleton]] = np.flatnonzero(is_singleton)
        if (indices < 0).any():
            return None
        return matrix.select_entries(indices), matrix.select_entries(
            np.delete(np.arange(len(matrix.rows)), indices)
        )

    def eliminate_variables(
        self, pivots: SymbolicSparseMatrix, remainder: SymbolicSparseMatrix, rhs: Operand
    ) -> None:
        """Eliminate the pivots' variables by the equations pivots + remainder = rhs."""
        tape = self.tape
        reduced_rhs = tape.emit_subtract(rhs, tape.emit_segment_sum(*remainder, len(pivots.rows)))
        self._substitutions[pivots.columns] = tape.emit_divide(reduced_rhs, pivots.entries)
        self.free_registers = np.setdiff1d(self.free_registers, pivots.columns)
        log_pivots = tape.emit_instruction(op.LOG, tape.emit_instruction(op.ABS, pivots.entries))
        self.log_jacobians.append(tape.emit_scale(tape.emit_reduce_sum(log_pivots), -1))

    def reparametrise_cumsum(self, increments: Registers) -> Registers | None:
        """Replace the `increments` as latent variables by their cumulative sums on the last axis.

        The differences are bidiagonal, where the sums would be a dense triangle. Only latent
        increments are summed. Returns None if they have no pivots.
        """
        is_latent = self.tape.get_dependency_classes(increments) == LATENT
        if not is_latent.any() or not (split := self.find_pivots(increments[is_latent])):
            return None
        sums = np.full(increments.shape, ZERO)
        sums[is_latent] = self.add_variables((int(is_latent.sum()),))
        sums = np.maximum.accumulate(sums, axis=-1)
        previous = np.roll(sums, 1, axis=-1)
        previous[..., 0] = ZERO
        self.eliminate_variables(
            *split, self.tape.emit_subtract(sums[is_latent], previous[is_latent])
        )
        return sums

    def extract_squares(self, registers: Registers) -> tuple[Registers, Registers, Registers]:
        """Return residuals r, weights w and a constant c; the registers sum to c − ½∑wr²."""
        tape, matrix = self.tape, self.extract_coefficients(self.tape.emit_reduce_sum(registers))
        is_offset = matrix.columns == ONE
        constant, (_, a, weights) = matrix.entries[is_offset], matrix.select_entries(~is_offset)
        b, is_product = np.full(len(a), ONE), self._is_latent_product(a)
        _, a[is_product], b[is_product] = tape.get_operands(a[is_product])
        for factor in a, b:  # so that (c·r)·r is recognised as a square
            while (is_scaled := tape.is_single_product(factor) & (a != b)).any():
                _, factor[is_scaled], scales = tape.get_operands(factor[is_scaled])
                weights[is_scaled] = tape.emit_multiply(weights[is_scaled], scales)
        is_square = a == b
        self.has_signed_weights |= not is_square.all()
        a, b, roots = a[~is_square], b[~is_square], a[is_square]
        halves = tape.emit_scale(weights[~is_square], 0.5)
        residuals = (
            roots,
            tape.emit_add(a, b),
            tape.emit_subtract(a, b),
        )  # 4ab = (a + b)² − (a − b)²
        signed_weights = (
            tape.emit_scale(weights[is_square], -2),
            tape.emit_scale(halves, -1),
            halves,
        )
        return concatenate_registers(residuals), concatenate_registers(signed_weights), constant

    def sum_duplicates(self, matrix: SymbolicSparseMatrix) -> SymbolicSparseMatrix:
        """Return the matrix in canonical form: sorted, without duplicate or zero entries."""
        keys = pack_pairs(matrix.rows, matrix.columns)
        order = np.argsort(keys, kind="stable")
        matrix, is_first = matrix.select_entries(order), np.diff(keys[order], prepend=-1) > 0
        if not is_first.all():
            sums = self.tape.emit_segment_sum(
                np.cumsum(is_first) - 1, matrix.entries, ONE, int(is_first.sum())
            )
            matrix = matrix.select_entries(is_first)._replace(entries=sums)
        return matrix.select_entries(matrix.entries != ZERO)

    def _apply_substitutions(self, registers: Registers) -> Registers:
        while ((substitutes := self._substitutions.take(registers, mode="clip")) >= 0).any():
            registers = np.where(substitutes >= 0, substitutes, registers)
        return registers

    def _is_latent_product(self, registers: Registers) -> Mask:
        mask = np.array(self.tape.get_opcodes(registers) == op.SUM_OF_PRODUCTS)
        owners, _, right = self.tape.get_operands(registers[mask])
        mask[mask] = np.bincount(owners, self.tape.get_dependency_classes(right) == LATENT) > 0
        return mask
