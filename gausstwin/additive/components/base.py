"""The interface of a component: one block of the latent vector, with its prior."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gausstwin.core.arrays import LOG_2PI, Array, Floats, Indices, Mask, Matrix
from gausstwin.formula.terms.base import Rows
from gausstwin.linalg.base import Solver
from gausstwin.linalg.sparse.solver import SparseSolver
from gausstwin.linalg.systems import LeastSquaresSystem

type Values = Mapping[
    str, Floats
]  # every hyperparameter by name: numbers, or a batch of shape (m,)


class Stencil(NamedTuple):
    """A sparse matrix with the same number of entries in each row, of which some may be 0.

    In a prior's rows, the coefficient with the index `slots` multiplies each entry.
    """

    columns: Indices
    entries: Array
    slots: Indices | int = 0

    def build_matrix(self, size: int, coefficients: Array | None = None) -> Matrix:
        """The matrix, with `size` columns."""
        entries = self.entries if coefficients is None else self.entries * coefficients[self.slots]
        columns, entries = np.broadcast_arrays(self.columns, entries)
        is_stored = np.broadcast_to(self.entries != 0, columns.shape)
        starts = np.append(0, is_stored.sum(axis=1).cumsum()).astype(np.int32)
        arrays = entries[is_stored], columns[is_stored].astype(np.int32, copy=False), starts
        return sparse.csr_array(arrays, (len(columns), size))

    def build_dense(self, size: int, coefficients: Array) -> Array:
        """The same, as an array."""
        matrix, entries = (
            np.zeros((len(self.columns), size)),
            self.entries * coefficients[self.slots],
        )
        np.add.at(matrix, (np.arange(len(matrix))[:, None], self.columns), entries)
        return matrix


class Prediction(NamedTuple):
    """A term at new rows: `matrix` @ x, plus an independent part from what the fit has not seen."""

    matrix: Matrix
    innovation: Solver | None = None


class Component(ABC):
    """A vector x whose `prior` rows are standard normal, and for which `constraints` @ x = 0.

    Attributes
    ----------
    rank : int
        The dimension of the part of x that has a proper prior.
    pinned : ndarray
        Entries that, if known, would leave the others a proper prior without the constraints.
    flat_functionals : ndarray
        Rows that give the coordinates in which the prior has the density 1.
    """

    size: int
    rank: int
    prior: Stencil
    pinned: Indices = np.empty(0, np.intp)
    constraints: Matrix | None = None
    flat_functionals: Array | None = None

    @abstractmethod
    def compute_coefficients(self, values: Values) -> tuple[list[Floats], Floats]:
        """The factors of the prior's entries, and the log normaliser less `log_constant`."""

    @abstractmethod
    def build_design(self, rows: Rows) -> Stencil:
        """The map from x to the term's values at rows whose levels it has."""

    def predict(self, rows: Rows, values: Values) -> Prediction:
        """The term at any rows."""
        return Prediction(self.build_design(rows).build_matrix(self.size))

    def guess_sds(self, residuals: Array, weights: Array, observed: Mask) -> dict[str, float]:
        """Initial values of its sds, if the residuals of the fixed effects suggest any."""
        return {}

    def build_value_map(self) -> Matrix:
        """The map from x to the values that the term's coordinates label."""
        return sparse.eye_array(self.size, format="csr")

    @cached_property
    def log_constant(self) -> float:
        """The part of the log normaliser that depends on no hyperparameter."""
        return 0.0


class IntrinsicComponent(Component):
    """Rows of sd `sd_name` that leave some directions free, as differences leave the level."""

    sd_name: str

    def compute_coefficients(self, values: Values) -> tuple[list[Floats], Floats]:
        """1 / sd, and −rank·log sd."""
        return [1 / values[self.sd_name]], -self.rank * np.log(values[self.sd_name])

    @cached_property
    def log_constant(self) -> float:
        """Minus the log integral of the rows at sd 1, with the free directions held at 0."""
        rows = self.prior.build_matrix(self.size)
        held = [each for each in (self.constraints, self.flat_functionals) if each is not None]
        matrix = sparse.vstack([rows, *map(sparse.csr_array, held)], format="csr")
        sd = 1.0 * (np.arange(matrix.shape[0]) < rows.shape[0])
        log_integral = SparseSolver(LeastSquaresSystem(matrix, 0 * sd, sd)).log_integral
        return float(-log_integral - (rows.shape[0] - self.rank) * LOG_2PI / 2)


def select_entries(index: Indices) -> Stencil:
    """The design that copies one entry of x to each row."""
    return Stencil(index[:, None], np.ones((len(index), 1)))
