"""A Gaussian process as f = Λz, with ΛΛᵀ = K, so that K may be singular."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from gausstwin.additive.components.base import Component, Prediction, Stencil, Values
from gausstwin.core.arrays import Array, Floats, Indices, Matrix, check_memory_limit
from gausstwin.formula.terms.base import Rows
from gausstwin.formula.terms.process import ProcessTerm
from gausstwin.kernels import CubicSpline, Kernel
from gausstwin.linalg.base import AffineSolver, Solver
from gausstwin.linalg.pairs import Pairs

MIN_PIVOT = 1e-14  # of the largest variance; a smaller conditional variance is rounding error


class KernelRoot(NamedTuple):
    """Λ, whose rows `pivots` form a lower triangle. The columns after those are 0."""

    root: Array
    pivots: Indices


class ProcessComponent(Component):
    """x holds f at the distinct inputs, then any flat slope. Its solver has z in place of f."""

    def __init__(self, term: ProcessTerm) -> None:
        self.term, self.rank = term, len(term.x)
        self.size = self.rank + term.kernel.flat_dimension // 2
        self.prior = Stencil(np.empty((0, 1), np.intp), np.empty((0, 1)))
        self.pinned = np.arange(self.rank, self.size)

    def compute_coefficients(self, values: Values) -> tuple[list[Floats], Floats]:
        """The prior of z is standard normal."""
        return [1.0], 0.0

    def build_root(self, values: Values) -> KernelRoot:
        """The pivoted Cholesky factor of K."""
        x = self.term.x
        return _factorise(self._evaluate(self.term.build_kernel(values), x[:, None], x[None]))

    def build_design(self, rows: Rows) -> Stencil:
        """The map from f, and from the slope."""
        slope = self.term.build_slope(self.term.x)[rows.index]
        columns = np.column_stack([rows.index, np.broadcast_to(self.pinned, slope.shape)])
        return Stencil(columns, np.column_stack([np.ones(len(slope)), slope]))

    def build_value_map(self) -> Matrix:
        """f, with any slope added."""
        return self.build_design(Rows(np.arange(self.rank))).build_matrix(self.size)

    def predict(self, rows: Rows, values: Values) -> Prediction:
        """The map from z. At a new input, f is its regression on z, plus a residual."""
        (root, pivots), kernel, x = (
            self.build_root(values),
            self.term.build_kernel(values),
            self.term.x,
        )
        new = rows.x.reshape(-1, x.shape[1])
        check_memory_limit(len(rows.index) * self.size, "This prediction", "predict in batches")
        loadings = np.zeros((len(new), self.rank))
        loadings[:, : len(pivots)] = linalg.solve_triangular(
            root[pivots, : len(pivots)],
            self._evaluate(kernel, x[pivots, None], new[None]),
            lower=True,
        ).T
        matrix = np.hstack(
            [np.vstack([root, loadings]), self.term.build_slope(np.vstack([x, new]))]
        )
        if not len(new):
            return Prediction(matrix[rows.index])
        selection = Stencil(
            rows.index[:, None] - self.rank, (rows.index >= self.rank)[:, None].astype(float)
        )
        residual = _ResidualSolver(self, kernel, new, loadings)
        return Prediction(
            matrix[rows.index], AffineSolver(residual, selection.build_matrix(len(new)))
        )

    def _evaluate(self, kernel: Kernel, a: Array, b: Array) -> Array:
        """k(a, b). A cubic spline's generalised covariance is that of f less its chord."""
        total = np.zeros(np.broadcast_shapes(a.shape, b.shape)[:-1])
        for part in kernel.terms:
            total += part.evaluate_pairs(Pairs(a, b))
            if isinstance(part, CubicSpline):
                ends = self.term.ends
                weights_a, weights_b = ((ends[::-1] - x) / (ends[::-1] - ends) for x in (a, b))
                to_a, to_b, between = (
                    part.evaluate_pairs(Pairs(x[..., None], ends[:, None]))
                    for x in (a, b, ends[:, None])
                )
                total += np.vecdot(weights_a @ between - to_a, weights_b) - np.vecdot(
                    weights_a, to_b
                )
        return total


def _factorise(covariance: Array, scale: float = 0.0) -> KernelRoot:
    tolerance = MIN_PIVOT * max(covariance.diagonal().max(), scale)
    lower, order, rank, _ = linalg.lapack.dpstrf(covariance, tolerance, lower=True)
    lower[:, rank:] = 0
    return KernelRoot(np.tril(lower)[np.argsort(order)], order[:rank] - 1)


class _ResidualSolver(Solver):
    """The part of f at new inputs that z does not explain. Only joint results are cubic."""

    def __init__(
        self, component: ProcessComponent, kernel: Kernel, x: Array, loadings: Array
    ) -> None:
        self._component, self._kernel, self._x, self._loadings = component, kernel, x, loadings
        self.size = self.noise_dimension = len(x)

    @property
    def mean(self) -> Array:
        return np.zeros(self.size)

    @cached_property
    def sd(self) -> Array:
        variance = self._component._evaluate(self._kernel, self._x, self._x)
        return np.asarray(np.sqrt(np.maximum(variance - np.square(self._loadings).sum(axis=1), 0)))

    @cached_property
    def _root(self) -> Array:
        check_memory_limit(self.size**2, "Joint draws at these inputs", "use .sd, or fewer rows")
        prior = self._component._evaluate(self._kernel, self._x[:, None], self._x[None])
        return _factorise(prior - self._loadings @ self._loadings.T, prior.diagonal().max()).root

    def apply_covariance_root(self, z: Array) -> Array:
        return self._root @ z

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        return self._root.T @ v
