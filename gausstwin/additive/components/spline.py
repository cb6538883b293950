"""A cubic spline in the basis of B-splines, where both the design and the penalty are banded."""

import numpy as np

from gausstwin.additive.components.base import IntrinsicComponent, Stencil
from gausstwin.core.arrays import Array, Indices, Matrix
from gausstwin.formula.terms.base import Rows
from gausstwin.formula.terms.spline import SplineTerm

# If f″ is white noise on [0, 1], these are the reciprocals of the mean square of f about its line,
# and about its mean if it is periodic.
NATURAL_ROUGHNESS, PERIODIC_ROUGHNESS = 420, 720
GAUSS_NODES = 0.5 + np.array([-0.5, 0.5]) / 3**0.5  # exact for f″², a quadratic between knots


class SplineComponent(IntrinsicComponent):
    """x holds one coefficient for each knot.

    There are two more B-splines than knots. The outer two repeat those at the other end if the
    spline is periodic, and otherwise follow from f″ = 0 at the ends.
    """

    def __init__(self, term: SplineTerm) -> None:
        knots, self.term, self.sd_name = term.knots, term, term.sd_name
        self.size, self.pinned = len(knots), np.array([0, len(knots) - 1][: 2 - term.is_periodic])
        self.rank = self.size - len(self.pinned)
        if term.is_periodic:
            self._knots = np.tile(knots, 5)[2 * self.size - 3 : 3 * self.size + 4]
            self._knots = self._knots + np.arange(-3, self.size + 4) // self.size
        else:
            self._knots = np.concatenate([[0, 0, 0], knots, [1, 1, 1]])
        gaps = np.diff(self._knots[3:-3])
        nodes = (self._knots[3:-4, None] + gaps[:, None] * GAUSS_NODES).ravel()
        columns, entries, _ = self._evaluate(nodes, derivative=2)
        roughness = PERIODIC_ROUGHNESS if term.is_periodic else NATURAL_ROUGHNESS
        self.prior = Stencil(columns, entries * np.sqrt(gaps.repeat(2) / 2 / roughness)[:, None])
        if term.centred_x is not None:
            columns, entries, _ = self._evaluate(term.centred_x)
            sums = np.bincount(columns.ravel(), entries.ravel(), self.size)
            self.constraints = sums[None] / len(columns)
        ends = np.eye(self.size)[self.pinned]  # a natural spline's values there
        level = ends[: int(term.centred_x is None)]
        self.flat_functionals = np.vstack([level, np.diff(ends, axis=0)])

    def build_design(self, rows: Rows) -> Stencil:
        """Beyond the knots, the tangent at the nearer end."""
        inside = np.clip(rows.x, 0, 1)
        columns, entries, _ = self._evaluate(inside)
        if len(outside := np.flatnonzero(inside != rows.x)):
            slopes = self._evaluate(inside[outside], derivative=1).entries
            entries[outside] += slopes * (rows.x - inside)[outside, None]
        return Stencil(columns, entries * rows.multipliers[:, None])

    def build_value_map(self) -> Matrix:
        """The values at the knots."""
        return self._evaluate(self.term.knots).build_matrix(self.size)

    def _evaluate(self, t: Array, derivative: int = 0) -> Stencil:
        """A derivative of the four basis functions that are not 0 at each point."""
        knots, size = self._knots, self.size
        first = np.clip(np.searchsorted(knots, t, "right") - 4, 0, len(knots) - 8)
        entries = _evaluate_b_splines(knots, first, t, derivative)
        columns = first[:, None] + np.arange(-1, 3)
        if self.term.is_periodic:
            if size == 3:  # the first and the last are the same function
                entries[:, 0], entries[:, 3] = entries[:, 0] + entries[:, 3], 0
            return Stencil(columns % size, entries)
        # In terms of the end value c₀ and the coefficient c₂, f″ = 0 gives c₁ = (1 − w)·c₀ + w·c₂.
        for side, gaps in (slice(None), knots[4:6]), (slice(None, None, -1), 1 - knots[-5:-7:-1]):
            index = columns[:, side] if side.step is None else size - 1 - columns[:, side]
            weight, view = gaps[0] / gaps.sum(), entries[:, side]
            rows = np.flatnonzero(index[:, 0] == -1)
            view[rows, 2] += weight * view[rows, 1]
            view[rows, 1] = (1 - weight) * view[rows, 1] + view[rows, 0]
            view[rows, 0] = 0
            rows = np.flatnonzero(index[:, 0] == 0)
            view[rows, 1] += weight * view[rows, 0]
            view[rows, 0] *= 1 - weight
        return Stencil(columns.clip(0, size - 1), entries)


def _evaluate_b_splines(knots: Array, first: Indices, t: Array, derivative: int) -> Array:
    """The Cox-de Boor recursion, for the cubic B-splines `first` to `first` + 3."""
    basis = np.ones((len(t), 1))
    for degree in 1, 2, 3:
        index = first[:, None] + np.arange(4 - degree, 4)
        left, right = knots[index], knots[index + degree]
        scaled, basis = basis / (right - left), np.zeros((len(t), degree + 1))
        is_differentiated = degree > 3 - derivative
        basis[:, :-1] = scaled * (-degree if is_differentiated else right - t[:, None])
        basis[:, 1:] += scaled * (degree if is_differentiated else t[:, None] - left)
    return basis
