"""Arrays whose entries are affine or quadratic in the latent vector, with sparse coefficients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from operator import add

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from gausstwin.core.arrays import Array, Indices, Matrix, check_memory_limit

# A sparse product uses BLAS only above both sizes, where converting to dense arrays is repaid.
MIN_BLAS_ENTRY_COUNT = 10_000
MIN_BLAS_OPERATION_COUNT = 1e7
BLAS_SPEEDUP = 20  # per multiplication, over SciPy's sparse product


@dataclass(frozen=True, eq=False)
class AffineProduct:
    """The elementwise product of two affine forms of one shape."""

    left: QuadraticForm
    right: QuadraticForm


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    """offset + blocks[None] @ x + ∑ blocks[product] @ product, with a row for each entry.

    Products stay unexpanded, so that the residuals of a sum of squares can be recovered.
    """

    offset: Array
    blocks: dict[AffineProduct | None, Matrix]

    @staticmethod
    def from_columns(shape: tuple[int, ...], columns: slice, column_count: int) -> QuadraticForm:
        """Return x[columns] in this shape, where x has `column_count` entries."""
        selection = sparse.eye_array(prod(shape), column_count, k=columns.start, format="csr")
        return QuadraticForm(np.zeros(shape), {None: selection})

    @property
    def row_indices(self) -> Indices:
        """The row of each entry, in the shape of the form."""
        return np.arange(self.offset.size).reshape(self.offset.shape)

    @cached_property
    def is_finite(self) -> bool:
        """Whether the offset and all the coefficients are finite."""
        arrays = [self.offset, *(block.data for block in self.blocks.values())]
        return all(np.isfinite(array).all() for array in arrays)

    def get_linear_coefficients(self, column_count: int) -> Matrix:
        """Return the matrix that multiplies x."""
        if None in self.blocks:
            return self.blocks[None]
        return sparse.csr_array((self.offset.size, column_count))

    def map_blocks(self, offset: Array, function: Callable[[Matrix], Matrix]) -> QuadraticForm:
        """Return a form with a new offset, and `function` applied to every block."""
        blocks = {key: function(block) for key, block in self.blocks.items()}
        return QuadraticForm(np.asarray(offset), blocks)

    def gather_entries(self, indices: Indices) -> QuadraticForm:
        """Return the entries at these flat indices, in the shape of `indices`."""
        rows = indices.ravel()
        if len(rows) == self.offset.size and np.array_equal(rows, self.row_indices.ravel()):
            return QuadraticForm(self.offset.reshape(indices.shape), self.blocks)
        for block in self.blocks.values():
            check_coefficient_count(np.diff(block.indptr)[rows].sum())
        return self.map_blocks(self.offset.ravel()[indices], lambda block: block[rows])

    def broadcast_to(self, shape: tuple[int, ...]) -> QuadraticForm:
        """Return the form broadcast to `shape`."""
        if shape == self.offset.shape:
            return self
        return self.gather_entries(np.broadcast_to(self.row_indices, shape))

    def apply_operator(self, operator: Matrix, offset: Array) -> QuadraticForm:
        """Return operator @ entries, whose constant part `offset` the caller has computed."""
        return self.map_blocks(offset, lambda block: _multiply_sparse(operator, block))

    def scatter_add(self, indices: Indices, shape: tuple[int, ...]) -> QuadraticForm:
        """Add each entry at its flat index in `indices` to a zero array of this shape."""
        rows = np.broadcast_to(indices, self.offset.shape).ravel()
        coordinates = rows, np.arange(len(rows))
        operator = sparse.csr_array((np.ones(len(rows)), coordinates), (prod(shape), len(rows)))
        return self.apply_operator(operator, (operator @ self.offset.ravel()).reshape(shape))

    def scale_entries(self, ufunc: np.ufunc, constant: Array) -> QuadraticForm:
        """Apply `np.multiply` or `np.divide` with a constant second operand."""
        offset = np.asarray(ufunc(self.offset, constant))
        factors = np.broadcast_to(constant, offset.shape).ravel()

        def scale_block(block: Matrix) -> Matrix:
            entries = ufunc(block.data, np.repeat(factors, np.diff(block.indptr)))
            return sparse.csr_array((entries, block.indices, block.indptr), block.shape)

        return self.broadcast_to(offset.shape).map_blocks(offset, scale_block)

    def __add__(self, other: QuadraticForm) -> QuadraticForm:
        offset = np.asarray(self.offset + other.offset)
        terms = [form.broadcast_to(offset.shape).blocks for form in (self, other) if form.blocks]
        keys = dict.fromkeys(key for term in terms for key in term)
        blocks = {key: reduce(add, [term[key] for term in terms if key in term]) for key in keys}
        return QuadraticForm(offset, blocks)

    def __neg__(self) -> QuadraticForm:
        return self.map_blocks(-self.offset, lambda block: -block)

    def __sub__(self, other: QuadraticForm) -> QuadraticForm:
        return self + -other

    def __mul__(self, other: QuadraticForm) -> QuadraticForm:
        if not other.blocks:
            return self.scale_entries(np.multiply, other.offset)
        if not self.blocks:
            return other.scale_entries(np.multiply, self.offset)
        shape = np.broadcast_shapes(self.offset.shape, other.offset.shape)
        product = AffineProduct(self.broadcast_to(shape), other.broadcast_to(shape))
        identity = sparse.eye_array(prod(shape), format="csr")
        return QuadraticForm(np.zeros(shape), {product: identity})


def convert_to_form(value: QuadraticForm | ArrayLike) -> QuadraticForm:
    """Return a form unchanged, or an array as a constant form."""
    if isinstance(value, QuadraticForm):
        return value
    return QuadraticForm(np.asarray(value, float), {})


def concatenate_forms(forms: Sequence[QuadraticForm]) -> QuadraticForm:
    """Return the concatenation of the flattened forms."""
    column_counts = {key: block.shape[1] for form in forms for key, block in form.blocks.items()}
    blocks = {}
    for key, column_count in column_counts.items():
        parts = [
            f.blocks[key] if key in f.blocks else sparse.csr_array((f.offset.size, column_count))
            for f in forms
        ]
        blocks[key] = parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")
    return QuadraticForm(np.concatenate([form.offset.ravel() for form in forms]), blocks)


def check_coefficient_count(coefficient_count: float) -> None:
    """Raise if so many coefficients would exceed the memory limit."""
    remedy = "write the model so that each entry depends on fewer latent variables"
    check_memory_limit(coefficient_count, "The model's coefficients", remedy)


def _multiply_sparse(operator: Matrix, block: Matrix) -> Matrix:
    """Return operator @ block, through BLAS where both are nearly dense."""
    shape = operator.shape[0], block.shape[1]
    if (np.diff(block.indptr) == 1).all() and (np.diff(block.indices) > 0).all():
        # A scaled selection matrix only renumbers the operator's columns.
        rows = operator.indices
        entries = operator.data if (block.data == 1).all() else operator.data * block.data[rows]
        return sparse.csr_array((entries, block.indices[rows], operator.indptr), shape)
    is_large = block.nnz > MIN_BLAS_ENTRY_COUNT
    columns = np.flatnonzero(np.bincount(block.indices)) if is_large else None
    sparse_cost = np.diff(block.indptr)[operator.indices].sum()
    max_entry_count = operator.shape[0] * (block.nnz if columns is None else len(columns))
    check_coefficient_count(min(sparse_cost, max_entry_count))
    dense_cost = max_entry_count * operator.shape[1] / BLAS_SPEEDUP
    if columns is None or sparse_cost < max(MIN_BLAS_OPERATION_COUNT, dense_cost):
        return operator @ block
    product = sparse.csr_array(operator.toarray() @ block[:, columns].toarray())
    return sparse.csr_array((product.data, columns[product.indices], product.indptr), shape)
