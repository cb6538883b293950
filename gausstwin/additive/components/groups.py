"""Group effects: each group's vector is N(0, LLᵀ), so L⁻¹ times it is standard normal."""

import numpy as np

from gausstwin.additive.components.base import Component, Prediction, Stencil, Values
from gausstwin.core.arrays import Array, Floats, Mask
from gausstwin.formula.design import INTERCEPT
from gausstwin.formula.terms.base import Rows
from gausstwin.formula.terms.groups import GroupTerm
from gausstwin.linalg.base import AffineSolver
from gausstwin.linalg.moments import DiagonalSolver

MIN_GUESS = 0.05  # of the residuals' sd; a smaller start could lie on the plateau towards 0


class GroupComponent(Component):
    """x holds the effects of one group after another."""

    def __init__(self, term: GroupTerm) -> None:
        self.term, self.group_count, self.width = term, term.shape[0], len(term.sd_names)
        self.size = self.rank = self.group_count * (k := self.width)
        pattern = np.tri(k) if term.correlation_names else np.eye(k)
        self.prior = Stencil(
            np.repeat(np.arange(self.size).reshape(-1, k), k, axis=0),
            np.tile(pattern, (self.group_count, 1)),
            np.tile(np.arange(k * k).reshape(k, k), (self.group_count, 1)),
        )

    def build_root(self, values: Values) -> Array:
        """L, of shape (..., k, k). Row i spends its variance on the earlier effects in turn."""
        term = self.term
        root = np.zeros((*np.shape(values[term.sd_names[0]]), self.width, self.width))
        for i, name in enumerate(term.sd_names):
            remainder = values[name]
            for j in range(i if term.correlation_names else 0):
                correlation = values[term.correlation_names[i, j]]
                root[..., i, j] = remainder * correlation
                remainder = remainder * np.sqrt((1 - correlation) * (1 + correlation))
            root[..., i, i] = remainder
        return root

    def compute_coefficients(self, values: Values) -> tuple[list[Floats], Floats]:
        """The entries of L⁻¹, by forward substitution, and −groups·log det L."""
        root = self.build_root(values)
        inverse, diagonal = np.zeros(root.shape), root.diagonal(axis1=-2, axis2=-1)
        for i in range(self.width):
            inverse[..., i, :] = -np.vecmat(root[..., i, :], inverse)
            inverse[..., i, i] = 1
            inverse[..., i, :] /= diagonal[..., i, None]
        coefficients = inverse.reshape(*root.shape[:-2], -1).T
        return [*coefficients], -self.group_count * np.log(diagonal).sum(axis=-1)

    def build_design(self, rows: Rows) -> Stencil:
        """Each row's covariates, in the columns of its group."""
        return Stencil(self.width * rows.index[:, None] + np.arange(self.width), rows.multipliers)

    def guess_sds(self, residuals: Array, weights: Array, observed: Mask) -> dict[str, float]:
        """For intercepts, the one-way analysis of variance."""
        index, total = self.term.rows.index[observed], weights.sum()
        residuals = residuals - weights @ residuals / total
        variance = weights @ residuals**2 / total
        if self.term.design.names != [INTERCEPT] or not variance:
            return {}
        counts, sums = np.bincount(index, weights), np.bincount(index, weights * residuals)
        excess = (np.square(sums[counts > 0]) / counts[counts > 0] - variance).sum() / total
        return {self.term.sd_names[0]: float(np.sqrt(np.maximum(excess, MIN_GUESS**2 * variance)))}

    def predict(self, rows: Rows, values: Values) -> Prediction:
        """A new group's effects are drawn from the prior, once for all its rows."""
        is_new = (rows.index >= self.group_count)[:, None]
        known = self.build_design(rows._replace(multipliers=rows.multipliers * ~is_new))
        if not is_new.any():
            return Prediction(known.build_matrix(self.size))
        loadings = rows.multipliers @ self.build_root(values) * is_new
        new = self.build_design(Rows(rows.index - self.group_count, multipliers=loadings))
        size = int(new.columns.max()) + 1
        innovation = AffineSolver(
            DiagonalSolver(np.zeros(size), np.ones(size)), new.build_matrix(size)
        )
        return Prediction(known.build_matrix(self.size), innovation)
