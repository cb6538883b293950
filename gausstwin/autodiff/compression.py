"""QR compression of tall blocks of rows to a few rows with the same sum of squares."""

import numpy as np

from gausstwin.autodiff.latent_field import LatentField, SymbolicSparseMatrix
from gausstwin.autodiff.tape import Registers, Tape, concatenate_registers, pack_pairs, unpack_pairs

MAX_UNCOMPRESSED_ROW_COUNT = 20  # smaller blocks cost less than the overhead of an evaluation
MIN_ASPECT_RATIO = 2  # rows per column, so that compression at least halves the rows
MIN_DENSITY = 0.1  # the triangular factor of a sparser block could have more entries than it


def compress_tall_blocks(
    field: LatentField, matrix: SymbolicSparseMatrix, weights: Registers
) -> tuple[SymbolicSparseMatrix, Registers]:
    """Replace each tall block of rows that share a weight by its R factor; return the weights too.

    A block qualifies if its entries are constants times a few registers, as in X @ (sd * z).
    """
    is_kept, blocks, block_weights = np.ones(len(weights), bool), [], []
    distinct_weights, row_counts = np.unique(weights, return_counts=True)
    for weight in distinct_weights[row_counts > MAX_UNCOMPRESSED_ROW_COUNT]:
        is_member = weights == weight
        block = matrix.select_rows(is_member)
        if factor := _compute_r_factor(field.tape, block, int(is_member.sum())):
            blocks.append(field.sum_duplicates(factor))
            block_weights.append(np.full(factor.rows.max(initial=-1) + 1, weight))
            is_kept[is_member] = False
    blocks.insert(0, matrix.select_rows(is_kept))
    block_weights.insert(0, weights[is_kept])
    starts = np.cumsum([0, *map(len, block_weights)])
    shifted = [x._replace(rows=x.rows + start) for x, start in zip(blocks, starts, strict=False)]
    return SymbolicSparseMatrix.concatenate_entries(shifted), concatenate_registers(block_weights)


def _compute_r_factor(
    tape: Tape, block: SymbolicSparseMatrix, row_count: int
) -> SymbolicSparseMatrix | None:
    """Return None unless the block is tall and dense."""
    factors, coefficients = tape.split_constant_factors(block.entries)
    # Negated, so that the offset is the last column.
    keys, columns = np.unique(-pack_pairs(block.columns, factors), return_inverse=True)
    is_sparse = len(columns) < MIN_DENSITY * row_count * len(keys)
    if is_sparse or row_count < MIN_ASPECT_RATIO * len(keys):
        return None
    matrix = np.zeros((row_count, len(keys)))
    matrix[block.rows, columns] = tape.get_constant_values(coefficients)
    upper = np.linalg.qr(matrix, mode="r")
    rows, columns = np.nonzero(upper)
    latent, factors = unpack_pairs(-keys[columns])
    return SymbolicSparseMatrix(
        rows, latent, tape.emit_multiply(tape.allocate_constants(upper[rows, columns]), factors)
    )
