"""The Gaussian distribution, and its algebra."""

from collections.abc import Iterator
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from gausstwin.core.arrays import (
    Array,
    Data,
    Indices,
    Matrix,
    Seed,
    check_memory_limit,
    convert_to_dense,
)
from gausstwin.core.formatting import TextTable
from gausstwin.core.labels import Coords, Labels, get_unique_labels, select_labels
from gausstwin.inputs import validation
from gausstwin.inputs.indexing import resolve_indexer
from gausstwin.linalg.base import AffineSolver, Solver, build_selection_matrix
from gausstwin.linalg.covariance import build_decorrelated_system
from gausstwin.linalg.moments import DiagonalSolver, ExplicitCovarianceSolver
from gausstwin.linalg.sums import add_noise
from gausstwin.linalg.systems import LeastSquaresSystem
from gausstwin.results.bands import compute_simultaneous_band
from gausstwin.results.components import Component, iterate_draws
from gausstwin.results.export import build_datatree, draw_chains
from gausstwin.results.summary import (
    build_frame,
    build_summary_table,
    format_shape,
    select_shown_indices,
)
from gausstwin.results.updating import update_solver

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame
    from xarray import DataTree

type Shape = tuple[int, ...]


class Gaussian:
    """The distribution N(mean, cov). It is immutable, and pickles.

    Parameters
    ----------
    mean : array_like
        A number or an array. The labels of a pandas Series are kept.
    cov : array_like
        The covariance of the flattened mean: a matrix, its diagonal, or one variance for all.
        It may be singular.

    Examples
    --------
    >>> from gausstwin.analytic import Gaussian
    >>> pair = Gaussian([0, 0], [[1, 0.8], [0.8, 1]])
    >>> first = pair.condition([1], [1.0])
    >>> first.mean.round(12).tolist(), first.cov.round(12).tolist()
    ([0.8], [[0.36]])
    """

    solver: Solver
    shape: Shape
    coords: Coords
    __array_ufunc__ = None  # so that `matrix @ gaussian` comes here, not to NumPy

    def __init__(self, mean: Data, cov: Data) -> None:
        values, labels, _ = validation.parse_finite_array("mean", mean)
        if values.size == 0:
            raise ValueError("mean is empty; give at least one entry")
        labels = labels if values.ndim == 1 else range(values.size)
        if (
            isinstance(labels, range)
            and hasattr(cov, "columns")
            and len(cov.columns) == len(labels)
        ):
            labels = validation.parse_labelled_array("cov", cov).columns
        cov, flat = validation.parse_covariance("cov", cov, labels), values.ravel()
        solver = (
            ExplicitCovarianceSolver(flat, cov)
            if cov.ndim == 2
            else DiagonalSolver(flat, np.sqrt(cov))
        )
        coords = {"component": get_unique_labels(labels)} if values.ndim == 1 else {}
        vars(self).update(solver=solver, shape=values.shape, coords=coords)

    @staticmethod
    def from_solver(
        solver: Solver, shape: Shape | None = None, coords: Coords | None = None
    ) -> Gaussian:
        """The Gaussian that a solver stores, with a shape and with labels for its axes."""
        gaussian = object.__new__(Gaussian)
        shape = (solver.size,) if shape is None else tuple(shape)
        vars(gaussian).update(solver=solver, shape=shape, coords=coords or {})
        return gaussian

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a Gaussian is immutable; cannot set {name}")

    @property
    def size(self) -> int:
        """The number of entries."""
        return prod(self.shape)

    def iterate_components(self) -> Iterator[Component]:
        """Yield the distribution as a finite mixture, which for a Gaussian has one component."""
        yield Component(self.solver, np.ones(1), np.ones(1))

    @property
    def mean(self) -> Array:
        """The mean, of shape `shape`."""
        return freeze_array(self.solver.mean.reshape(self.shape))

    @property
    def sd(self) -> Array:
        """The marginal standard deviations, of shape `shape`."""
        return freeze_array(self.solver.sd.reshape(self.shape))

    @property
    def cov(self) -> Array:
        """The dense covariance of the flattened entries, built on request in O(size²) memory."""
        return freeze_array(self.solver.build_covariance())

    def interval(self, prob: float = 0.95) -> tuple[Array, Array]:
        """Lower and upper ends of each entry's central interval of probability `prob`.

        Examples
        --------
        >>> round(float(Gaussian(0, 1).interval(0.95)[1]), 6)
        1.959964
        """
        from scipy.special import ndtri

        score = ndtri((1 - validation.parse_probability("prob", prob)) / 2)
        lower, upper = self._compute_quantiles([score, -score])
        return lower, upper

    def quantile(self, prob: float) -> Array:
        """The value below which each entry lies with probability `prob`, of shape `shape`."""
        from scipy.special import ndtri

        return self._compute_quantiles([ndtri(validation.parse_probability("prob", prob))])[0]

    def _compute_quantiles(self, normal_scores: list[float]) -> list[Array]:
        return [self.mean + score * self.sd for score in normal_scores]

    def cdf(self, x: Data) -> Array:
        """Each entry's probability of being at most its value in x, of shape (..., *shape).

        Examples
        --------
        >>> Gaussian([0, 1], 1).cdf([0, 0]).round(4).tolist()
        [0.5, 0.1587]
        """
        points, batch_shape = self._parse_points(x)
        total = sum(component.compute_cdf(points) for component in self.iterate_components())
        return np.reshape(total, (*batch_shape, *self.shape))[()]

    def band(self, prob: float = 0.95, rng: Seed = 0) -> tuple[Array, Array]:
        """Lower and upper ends of the band that holds all entries with probability `prob`."""
        prob = validation.parse_probability("prob", prob)
        return compute_simultaneous_band(self, prob, np.random.default_rng(rng))

    def logpdf(self, x: Data) -> Array:
        """The log density −½((x − μ)ᵀΣ⁻¹(x − μ) + log det 2πΣ), for x of shape (..., *shape).

        A singular Gaussian has a density on its support, an affine subspace, and −∞ off it.

        Examples
        --------
        >>> Gaussian(0, 1).logpdf([0, 1]).round(4).tolist()
        [-0.9189, -1.4189]
        """
        points, batch_shape = self._parse_points(x)
        total = np.full(len(points), -np.inf)
        for component in self.iterate_components():
            total = np.logaddexp(total, component.compute_log_density(points))
        return freeze_array(total.reshape(batch_shape))

    def _parse_points(self, x: Data) -> tuple[Array, Shape]:
        """One flattened point per row, and the shape of the leading axes of `x`."""
        points, index, columns = validation.parse_finite_array("x", x)
        points = points.reshape(1) if points.ndim == 0 and self.shape == (1,) else points
        batch_shape = points.shape[: points.ndim - len(self.shape)]
        if (*batch_shape, *self.shape) != points.shape:
            raise ValueError(f"x must end in the shape {self.shape}, not have shape {points.shape}")
        if len(self.shape) == 1 and points.ndim <= 2:
            labels = (index, columns)[points.ndim - 1]
            points = validation.reorder_by_label("x", points, labels, self._labels)
        return points.reshape(-1, self.size), batch_shape

    def sample(self, n: int = 1, rng: Seed = None) -> Array:
        """n independent draws μ + S·z, of shape (n, *shape); `rng` is a seed or a Generator.

        Examples
        --------
        >>> Gaussian([0, 5], [1, 0]).sample(3, rng=0)[:, 1].tolist()
        [5.0, 5.0, 5.0]
        """
        description = f"n = {validation.parse_integer('n', n):,} draws of {self.size:,} entries"
        check_memory_limit(n * self.size, description, "draw fewer at a time")
        draws, rng = np.empty((n, self.size)), np.random.default_rng(rng)
        for indices, batch in iterate_draws(self.iterate_components(), n, rng):
            draws[indices] = batch
        return draws.reshape(n, *self.shape)

    def marginal(self, index: Data) -> Gaussian:
        """The entries at `index`, with the others integrated out (Theorem 1).

        Parameters
        ----------
        index : int, slice, array_like or labels
            Indices of the flattened entries, a mask, or labels. An integer that is the index of
            one entry and the label of another is rejected. A single entry gives a scalar.

        Examples
        --------
        >>> float(Gaussian([1, 2], [[4, 1], [1, 9]]).marginal(1).sd)
        3.0
        """
        return self._select_entries(resolve_indexer(self._labels, index))

    def condition(self, index: Data, values: Data) -> Gaussian:
        """The other entries, given that those at `index` equal `values` (Theorem 1).

        x₁ | x₂ ~ N(μ₁ + Σ₁₂Σ₂₂⁻¹(x₂ − μ₂), Σ₁₁ − Σ₁₂Σ₂₂⁻¹Σ₂₁), computed without the
        subtraction. `index` is as in `marginal`, and the cost as in `update`.
        """
        known = resolve_indexer(self._labels, index).ravel()
        labels = range(len(known)) if isinstance(self._labels, range) else self._labels[known]
        values = validation.parse_vector("values", values, labels, "entry of index")
        others = np.setdiff1d(np.arange(self.size), known)
        if not len(others):
            raise ValueError("index covers every entry; leave at least one to infer")
        constraints = LeastSquaresSystem(
            build_selection_matrix(known, self.size), values, np.zeros(len(known))
        )
        return self._observe(constraints)._select_entries(others)

    def update(self, A: Data, y: Data, *, noise_cov: Data, b: Data = 0) -> Gaussian:
        """The posterior after observing y ~ N(A·x + b, noise_cov), by Theorem 2. Updates chain.

        Parameters
        ----------
        A : array_like or sparse, shape (N, size)
        y : array_like, shape (N,)
            NaN is a missing observation.
        noise_cov : array_like
            One variance, N variances or an N × N matrix; 0 is noise-free.
        b : array_like, shape (N,), optional

        Notes
        -----
        The cost is O((N + size)·size²), or O(size·N²) for a few observations of a large Gaussian,
        which keeps its structure.

        Examples
        --------
        >>> once = Gaussian(0, 5).update(1, 3, noise_cov=1)
        >>> round(float(once.mean), 12), round(float(once.sd) ** 2, 4)
        (2.5, 0.8333)
        """
        observations = validation.parse_observations(y)
        A, index = self._parse_matrix(A, "column" if self.size == 1 else "row")
        labels = validation.align_row_labels("A", index, observations)
        target = observations.values - validation.parse_vector("b", b, labels, "observation")
        noise_cov = validation.parse_covariance("noise_cov", noise_cov, labels)
        return self._observe(build_decorrelated_system(convert_to_dense(A), target, noise_cov))

    def map(self, A: Data, b: Data = 0) -> Gaussian:
        """A·x + b ~ N(Aμ + b, AΣAᵀ), also written `A @ gaussian + b`. A may be sparse.

        A vector A gives a scalar Gaussian. Each output's sd takes one pass over the structure.

        Examples
        --------
        >>> total = [1, 1] @ Gaussian([1, 2], [[2, 1], [1, 5]])
        >>> float(total.mean), round(float(total.sd), 12)
        (3.0, 3.0)
        """
        matrix, labels = self._parse_matrix(A, "row")
        offset = validation.parse_vector("b", b, labels, "row of A")
        if np.ndim(A) < 2:
            return self._apply_map(matrix, offset, (), {})
        return self._apply_map(
            matrix, offset, (len(labels),), {"component": get_unique_labels(labels)}
        )

    def __rmatmul__(self, A: Data) -> Gaussian:
        return self.map(A)

    def __add__(self, b: Data) -> Gaussian:
        return self._map_elementwise(1.0, b)

    def __mul__(self, factor: Data) -> Gaussian:
        return self._map_elementwise(factor, 0.0)

    def __sub__(self, b: Data) -> Gaussian:
        return self + -self._parse_entries("the operand", b)

    def __rsub__(self, b: Data) -> Gaussian:
        return self._map_elementwise(-1.0, b)

    def __truediv__(self, divisor: Data) -> Gaussian:
        entries = self._parse_entries("the divisor", divisor)
        if not entries.all():
            raise ValueError("the divisor is 0; it must not be")
        return self * (1 / entries)

    def __neg__(self) -> Gaussian:
        return self * -1.0

    __radd__, __rmul__ = __add__, __mul__

    def _map_elementwise(self, factor: Data, b: Data) -> Gaussian:
        matrix = sparse.diags_array(self._parse_entries("the factor", factor))
        return self._apply_map(
            matrix, self._parse_entries("the operand", b), self.shape, self.coords
        )

    def _parse_entries(self, name: str, values: Data) -> Array:
        if isinstance(values, Gaussian):
            raise ValueError(f"{name} is a Gaussian; put both in one joint Gaussian and use .map")
        if np.ndim(values) > 1:
            values = np.broadcast_to(values, self.shape).ravel()
        return validation.parse_vector(name, values, self._labels, "entry")

    def _parse_matrix(self, A: Data, vector_is: str) -> tuple[Matrix, Labels]:
        matrix, index, columns = validation.parse_matrix("A", A, vector_is=vector_is, sparse=True)
        if matrix.shape[1] != self.size:
            raise ValueError(
                f"A has shape {matrix.shape}; it needs one column per entry ({self.size})"
            )
        return validation.reorder_by_label("A", matrix, columns, self._labels), index

    @property
    def _labels(self) -> Labels:
        labelled = len(self.shape) == len(self.coords) == 1
        return next(iter(self.coords.values())) if labelled else range(self.size)

    def _select_entries(self, indices: Indices) -> Gaussian:
        if not indices.ndim:
            return self._apply_selection(indices.ravel(), (), {})
        dim = next(iter(self.coords)) if len(self.coords) == len(self.shape) == 1 else "component"
        coords = {dim: select_labels(self._labels, indices)}
        return self._apply_selection(indices.ravel(), (indices.size,), coords)

    # Every operation above reduces to the next four, which a mixture overrides.

    def _apply_selection(self, indices: Indices, shape: Shape, coords: Coords) -> Gaussian:
        return Gaussian.from_solver(self.solver.select_marginal(indices), shape, coords)

    def _apply_map(self, matrix: Matrix, offset: Array, shape: Shape, coords: Coords) -> Gaussian:
        return Gaussian.from_solver(AffineSolver(self.solver, matrix, offset), shape, coords)

    def _add_noise(self, noise_sd: Array) -> Gaussian:
        return Gaussian.from_solver(add_noise(self.solver, noise_sd), self.shape, self.coords)

    def _observe(self, observations: LeastSquaresSystem) -> Gaussian:
        solver = update_solver(self.solver, observations)
        return Gaussian.from_solver(solver, self.shape, self.coords)

    def to_frame(self, prob: float = 0.95) -> DataFrame:
        """A pandas table of the means, sds and central intervals, by label."""
        return build_frame(self, prob)

    def to_datatree(self, draws: int = 1000, chains: int = 4, rng: Seed = None) -> DataTree:
        """Independent draws as a DataTree, for ArviZ."""
        samples = {"x": draw_chains(self, draws, chains, rng)}
        return build_datatree(
            {"posterior": samples}, dims={"x": list(self.coords)}, coords=self.coords
        )

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw on Matplotlib axes; `plots.plot` lists the options, such as MCMC `draws`."""
        from gausstwin.results.plots import plot

        return plot(self, ax=ax, **options)

    def _describe(self) -> tuple[str, list[str]]:
        """The title of the printed table, and the notes below it."""
        return f"Gaussian{format_shape(self.shape)}", []

    def _summarise(self) -> TextTable:
        shown = select_shown_indices(self.size)
        part = self if len(shown) == self.size else self._select_entries(shown)
        return build_summary_table(self, shown, part, *self._describe())

    def __repr__(self) -> str:
        return self._summarise().format_text()

    def _repr_html_(self) -> str:
        return self._summarise().format_html()


def freeze_array(values: Array) -> Array:
    """A read-only view; a NumPy number if it has no axes."""
    view = values.view()
    view.flags.writeable = False
    return view[()]
