"""Series in which a fixed combination of consecutive values is white noise."""

from abc import abstractmethod

import numpy as np
from scipy import sparse

from gausstwin.additive.components.base import (
    Component,
    IntrinsicComponent,
    Prediction,
    Stencil,
    Values,
    select_entries,
)
from gausstwin.core.arrays import Array, Floats, check_memory_limit
from gausstwin.formula.terms.base import Rows
from gausstwin.formula.terms.time_series import AutoregressiveTerm, RandomWalkTerm, SeasonalTerm
from gausstwin.linalg.base import AffineSolver
from gausstwin.linalg.sparse.solver import SparseSolver
from gausstwin.linalg.systems import LeastSquaresSystem


class SeriesComponent(Component):
    """∑ⱼ aⱼ·xₜ₊ⱼ ~ N(0, 1). The same holds with time reversed, so it extends both ways."""

    @abstractmethod
    def compute_filter(self, values: Values) -> Array:
        """The coefficients a, oldest first."""

    def build_design(self, rows: Rows) -> Stencil:
        """Each row's node."""
        return select_entries(rows.index)

    def predict(self, rows: Rows, values: Values) -> Prediction:
        """Outside the grid, the recursion continues from the nearest nodes."""
        size, index = self.size, rows.index
        before, after = max(-int(index.min()), 0), max(int(index.max()) + 1 - size, 0)
        if not before + after:
            return super().predict(rows, values)
        a = self.compute_filter(values)
        check_memory_limit(
            (before + after) * len(a), "A forecast this long", "predict nearer times"
        )
        # The new nodes are numbered after the grid: first the future, then the past, going back.
        future = np.arange(size - len(a) + 1, size + after)
        past = np.append(np.arange(len(a) - 1)[::-1], size + after + np.arange(before))
        windows = [
            nodes[np.arange(count)[:, None] + np.arange(len(a))]
            for nodes, count in [(future, after), (past, before)]
        ]
        recursion = Stencil(np.vstack(windows), a).build_matrix(size + before + after)
        known, new = recursion[:, :size], recursion[:, size:]
        used = np.unique(known.indices)
        gain = -sparse.linalg.spsolve_triangular(new, known[:, used].toarray())
        selection = select_entries(np.where(index < 0, size + after - 1 - index, index))
        selection = selection.build_matrix(size + before + after)
        matrix = selection[:, :size] + selection[:, size:] @ Stencil(used, gain).build_matrix(size)
        zeros = np.zeros(before + after)
        innovations = SparseSolver(LeastSquaresSystem(new, zeros, zeros + 1))
        return Prediction(matrix, AffineSolver(innovations, selection[:, size:]))


class FilterComponent(SeriesComponent, IntrinsicComponent):
    """The filter is `weights` / sd, and the first values have a flat prior."""

    def __init__(
        self, term: RandomWalkTerm | SeasonalTerm, weights: Array, is_cyclic: bool
    ) -> None:
        self.sd_name, self.size, self._weights = term.sd_name, term.grid.size, weights
        free_count = 1 if is_cyclic else len(weights) - 1
        self.rank, self.pinned = self.size - free_count, self.size - 1 - np.arange(free_count)
        starts = np.arange(self.size if is_cyclic else self.rank)
        self.prior = Stencil((starts[:, None] + np.arange(len(weights))) % self.size, weights)

    def compute_filter(self, values: Values) -> Array:
        """The weights over the sd."""
        return np.asarray(self._weights / values[self.sd_name])


class RandomWalkComponent(FilterComponent):
    """First or second differences."""

    def __init__(self, term: RandomWalkTerm) -> None:
        weights = np.array([-1.0, 1.0] if term.order == 1 else [1.0, -2.0, 1.0])
        super().__init__(term, weights, term.is_cyclic)
        self.constraints = np.zeros((1, self.size))
        self.constraints[0, term.span.start : term.span.stop] = 1 / len(term.span)
        if len(self.pinned) == 2:  # the two ends, which is better conditioned than two neighbours
            self.pinned = np.array([0, self.size - 1])
            self.flat_functionals = np.zeros((1, self.size))
            self.flat_functionals[0, :2] = -1, 1


class SeasonalComponent(FilterComponent):
    """Sums over one period."""

    def __init__(self, term: SeasonalTerm) -> None:
        super().__init__(term, np.ones(term.period), is_cyclic=False)
        self.flat_functionals = np.eye(term.period - 1, self.size)


class AutoregressiveComponent(SeriesComponent):
    """x₀ ~ N(0, sd²), and xₜ ~ N(ρ·xₜ₋₁, (1 − ρ²)·sd²)."""

    def __init__(self, term: AutoregressiveTerm) -> None:
        self.term, self.size, self.rank = term, term.grid.size, term.grid.size
        columns = np.arange(self.size)[:, None] + [-1, 0]
        self.prior = Stencil(
            columns.clip(0), (columns >= 0).astype(float), np.where(columns[:, 1:], [0, 1], 2)
        )

    def compute_filter(self, values: Values) -> Array:
        """(−ρ, 1) over the sd of an innovation."""
        sd, rho = values[self.term.sd_name], values[self.term.rho_name]
        return np.asarray([-rho, 0 * rho + 1] / (sd * np.sqrt((1 - rho) * (1 + rho))))

    def compute_coefficients(self, values: Values) -> tuple[list[Floats], Floats]:
        """The filter, then the first node's 1 / sd."""
        (lagged, current), first = self.compute_filter(values), 1 / values[self.term.sd_name]
        return [lagged, current, first], (self.size - 1) * np.log(current) + np.log(first)
