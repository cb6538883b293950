"""Fixed effects: β is flat, or N(0, prior_sd²)."""

from functools import cached_property

import numpy as np
from scipy import linalg

from gausstwin.additive.components.base import Component, Stencil, Values
from gausstwin.core.arrays import Array, Floats, Matrix
from gausstwin.formula.terms.base import Rows

MAX_CONDITION_NUMBER = (
    100  # of the flat columns; beyond it, decorrelating them is worth the fill-in
)


class FixedComponent(Component):
    """β = `shift` + `basis` @ x. The change of variables only keeps the arithmetic accurate.

    `shift` is the least-squares fit of the flat coefficients alone. `basis` makes their columns
    orthonormal if they are ill-conditioned, as a year is beside the intercept.
    """

    def __init__(self, X: Array, y: Array, prior_sd: Array) -> None:
        flat, proper = np.flatnonzero(np.isinf(prior_sd)), np.flatnonzero(np.isfinite(prior_sd))
        self.size, self.rank, self.pinned = len(prior_sd), len(proper), np.arange(len(prior_sd))
        self.prior = Stencil(proper[:, None], 1 / prior_sd[proper, None])
        self.shift, self.basis = np.zeros(self.size), np.eye(self.size)
        if len(flat):
            upper = np.linalg.qr(np.column_stack([X[:, flat], y]), mode="r")[: len(flat)]
            inverse = linalg.lapack.dtrtri(upper[:, :-1])[0]
            self.shift[flat] = inverse @ upper[:, -1]
            condition_number = np.abs(
                np.linalg.norm(upper[:, :-1], axis=0)[:, None] * inverse
            ).max()
            if condition_number > MAX_CONDITION_NUMBER:
                self.basis[np.ix_(flat, flat)] = inverse

    def compute_coefficients(self, values: Values) -> tuple[list[Floats], Floats]:
        """The prior has no hyperparameter."""
        return [1.0], 0.0

    def build_design(self, rows: Rows) -> Stencil:
        """`rows.multipliers` is the design matrix."""
        return Stencil(np.arange(self.size), rows.multipliers @ self.basis)

    def build_value_map(self) -> Matrix:
        """From x to β − `shift`."""
        return Stencil(np.arange(self.size), self.basis).build_matrix(self.size)

    @cached_property
    def log_constant(self) -> float:
        """With the Jacobian of `basis`, so that the flat prior has the density 1 in β."""
        return float(np.log(self.prior.entries).sum() + np.log(abs(self.basis.diagonal())).sum())
