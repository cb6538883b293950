"""The results of `additive`: the linear predictor, with each term and with predictions."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from math import prod
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from gausstwin.additive.components.base import Values
from gausstwin.core.arrays import Array, Data, Seed, check_memory_limit, convert_to_dense
from gausstwin.core.formatting import TextTable, format_count
from gausstwin.core.labels import Coords, get_unique_labels
from gausstwin.estimation.loo import LooLogDensities, LooResiduals, compute_residuals_from_leverage
from gausstwin.estimation.marginal_likelihood import HyperparameterEstimate
from gausstwin.formula.arguments import BETA, MAX_STORED_ROW_COUNT, AdditiveArguments, read_column
from gausstwin.formula.tables import Table
from gausstwin.formula.terms.base import Rows
from gausstwin.formula.terms.spline import SplineTerm
from gausstwin.inputs import validation
from gausstwin.linalg.base import AffineSolver, Solver
from gausstwin.linalg.sums import SumSolver, add_noise
from gausstwin.results import export
from gausstwin.results.components import iterate_scaled_draws
from gausstwin.results.gaussian import Gaussian
from gausstwin.results.integrated import IntegratedPosterior
from gausstwin.results.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree

    from gausstwin.results.additive_model import AdditiveModel

CURVE_POINT_COUNT = 300  # of a spline in a plot
MIN_LEVERAGE_COMPLEMENT = 1e-9  # below it, the other rows leave a row's predictor free


class Query(NamedTuple):
    """The sum of some terms at new rows, and of an offset. `has_noise` adds the model's noise."""

    rows: dict[str, Rows]
    offset: Array
    coords: Coords
    has_noise: bool = False


class AdditiveResult(Posterior):
    """The linear predictor `f` at the rows of the table. `fit[name]` is one term's values."""

    name = "f"
    data: AdditiveArguments
    __iter__ = None  # or Python would iterate by indexing with integers

    @abstractmethod
    def _derive_result(self, extract: Callable[[AdditivePosterior], Gaussian]) -> Gaussian:
        """`extract` of the Gaussian posterior, mixed over any unspecified hyperparameters."""

    def _derive_term(self, name: str) -> Gaussian:
        return self._derive_result(methodcaller("_select_term", name))

    @property
    def terms(self) -> dict[str, Gaussian]:
        """The fixed effects `beta` and each term, by their names in the PyMC model."""
        return {name: self[name] for name in self.data.term_coords}

    @cached_property
    def _terms(self) -> dict[str, Gaussian]:
        return {}

    def __getitem__(self, name: str) -> Gaussian:
        """The fixed effects, a term's group effects, or its values at its times, areas or knots.

        Examples
        --------
        >>> from gausstwin import analytic
        >>> table = {"y": [1.0, 2, 4, 5], "g": ["a", "a", "b", "b"]}
        >>> fit = analytic.additive("y ~ (1 | g)", table, noise_sd=1, hyperparameters={"1|g_sd": 1})
        >>> fit["beta"].mean.round(9).tolist(), fit["(1 | g)"].mean.round(9).tolist()
        ([3.0], [-1.0, 1.0])
        """
        if (name := self.data.find_term(name)) not in self._terms:
            result = self._terms[name] = self._derive_term(name)
            term = self.data.terms.get(name)
            vars(result).update(
                name=name, plot_kind="curve" if term and term.is_curve else "intervals"
            )
            if isinstance(term, SplineTerm):
                vars(result).update(build_fine_curve=partial(self._build_fine_curve, name))
        return self._terms[name]

    def predict(self, new: Data, noise: bool | Data = False, *, terms: Data = None) -> Gaussian:
        """The joint distribution of the linear predictor at the rows of a new table.

        A new group, time or location has the uncertainty that its term's prior gives it.

        Parameters
        ----------
        new : table
            It needs the columns of the requested terms.
        noise : bool, float or array_like
            True adds the model's noise, and numbers are the new observations' own noise sds.
        terms : str or list of str, optional
            The terms to add up; by default all, with the offsets. "beta" alone is the population.

        Examples
        --------
        >>> from gausstwin import analytic
        >>> table = {"y": [1.0, 2, 4, 5], "g": ["a", "a", "b", "b"]}
        >>> fit = analytic.additive("y ~ (1 | g)", table, noise_sd=1, hyperparameters={"1|g_sd": 1})
        >>> fit.predict({"g": ["b", "new"]}).mean.round(9).tolist()
        [4.0, 3.0]
        """
        data, table = self.data, self.data.parse_new_table(new)
        rows = {
            name: Rows(multipliers=data.design.build_matrix(table))
            if name == BETA
            else data.terms[name].locate(table)
            for name in data.select_terms(terms)
        }
        offsets = map(table.evaluate_numbers, data.offsets if terms is None else [])
        has_noise = isinstance(noise, bool | np.bool_) and bool(noise)
        if has_noise and data.noise_sd is not None:
            if np.ndim(data.noise_sd) and "noise_sd" not in data.columns:
                raise ValueError(
                    "noise is True, but each fitted observation has its own noise_sd; pass the new "
                    "observations' sds as noise instead"
                )
            column = data.columns.get("noise_sd")
            noise, has_noise = read_column(table, column) if column else data.noise_sd, False
        coords = {"point": get_unique_labels(table.labels)}
        query = Query(rows, sum(offsets, np.zeros(len(table))), coords, has_noise)
        result = self._derive_result(methodcaller("_answer", query))
        if not isinstance(noise, bool | np.bool_):
            sd = validation.parse_vector("noise", noise, coords["point"], "new row")
            if (sd < 0).any():
                raise ValueError(f"noise is {sd.min():g}; an sd cannot be negative")
            result = result._add_noise(sd)
        vars(result).update(table=table.release(), title=data.title)
        return result

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """`f` and the data along the column `x`, by default the only one.

        With no such column it is the fixed effects, or the first term if they are just one.
        """
        if options.get("x") is None and self.data.table.find_only_input() is None:
            names = [BETA] if len(self.data.design.names) > 1 else [*self.data.terms, BETA]
            return self[names[0]].plot(ax, **options)
        return super().plot(ax, **options)

    @property
    def table(self) -> Table:
        """The columns that `plot` can use as its horizontal axis."""
        return self.data.table

    def to_datatree(self, draws: int = 1000, chains: int = 4, rng: Seed = None) -> DataTree:
        """Independent draws of the terms and the hyperparameters, and of `f` up to 5,000 rows."""
        coords = self.data.term_coords
        if self.size <= MAX_STORED_ROW_COUNT:
            coords[self.name] = self.coords
        shapes = {name: [*map(len, axes.values())] for name, axes in coords.items()}
        chains, draws = export.parse_chain_shape(draws, chains, sum(map(np.prod, shapes.values())))
        variables = self._draw_terms(shapes, chains * draws, np.random.default_rng(rng))
        posterior = {k: x.reshape(chains, draws, *x.shape[1:]) for k, x in variables.items()}
        coords["y"] = self.data.observation_coords
        return export.build_datatree(
            {"posterior": posterior, "observed_data": {"y": self.data.y[self.data.observed]}},
            dims={name: list(axes) for name, axes in coords.items()},
            coords={dim: labels for axes in coords.values() for dim, labels in axes.items()},
        )

    @abstractmethod
    def _draw_terms(
        self, shapes: dict[str, list[int]], count: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Joint draws of the variables with these shapes, and of any hyperparameters."""

    def _build_fine_curve(self, name: str) -> Gaussian:
        term = cast(SplineTerm, self.data.terms[name])
        t, ((dim, _),) = np.linspace(0, 1, CURVE_POINT_COUNT), term.coords.items()
        rows = {name: Rows(x=t, multipliers=np.ones(len(t)))}
        query = Query(rows, 0 * t, {dim: term.build_labels(t).rename(term.axis.code.strip("`"))})
        return self._derive_result(methodcaller("_answer", query))

    def _format_title(self, kind: str) -> str:
        source = format_count(self.observation_count, "observation")
        return f"{kind} posterior of {self.data.formula}, from {source}"

    def _summarise(self) -> TextTable:
        """The fixed effects, with the hyperparameters below them."""
        (title, notes), names = self._describe(), list(self.data.terms)
        rows = self[BETA]._summarise().rows if self.data.design.names else []
        return TextTable(rows, title, notes + [f"Terms: {', '.join(names)}"] * bool(names))


class AdditivePosterior(AdditiveResult):
    """The result, given every hyperparameter."""

    _model: AdditiveModel
    _latent: Solver
    _roots: dict[str, Array]
    _values: Values

    def __init__(
        self, model: AdditiveModel, values: Values, estimate: HyperparameterEstimate
    ) -> None:
        system = model.system
        latent, roots = system.solve(values)
        solver = AffineSolver(latent, system.apply_roots(system.design, roots), system.offset)
        state = {"_model": model, "_values": values, "_latent": latent, "_roots": roots}
        super().__init__(
            solver, system.data, estimate, proper=not system.data.flat_dimension, **state
        )

    def _derive_result(self, extract: Callable[[AdditivePosterior], Gaussian]) -> Gaussian:
        return extract(self)

    def _compute_log_integral(self) -> float:
        likelihood = self._model.likelihood
        terms = likelihood.compute_terms({k: np.array([x]) for k, x in self._values.items()})
        return float(terms.log_likelihoods[0] + likelihood.log_constant)

    def _get_map(self, name: str) -> tuple[Any, Any]:
        """The matrix and the offset that take the solver's vector to a term, or to `f`."""
        system = self._model.system
        if name == self.name:
            return cast(AffineSolver, self.solver).matrix, system.offset
        matrix = system.apply_roots(system.get_value_map(name), self._roots)
        return matrix, system.fixed.shift if name == BETA else 0.0

    def _select_term(self, name: str) -> Gaussian:
        coords = self.data.term_coords[name]
        solver = AffineSolver(self._latent, *self._get_map(name))
        return Gaussian.from_solver(solver, tuple(map(len, coords.values())), coords)

    def _stack_terms(self) -> Gaussian:
        maps = [self._get_map(name) for name in self.data.term_coords]
        offset = np.concatenate([np.resize(offset, matrix.shape[0]) for matrix, offset in maps])
        stack = np.vstack if self._model.system.is_dense else sparse.vstack
        return Gaussian.from_solver(AffineSolver(self._latent, stack([x for x, _ in maps]), offset))

    def _answer(self, query: Query) -> Gaussian:
        system, offset = self._model.system, query.offset
        predictions = {
            name: system.components[name].predict(rows, self._values)
            for name, rows in query.rows.items()
        }
        if system.is_dense:
            check_memory_limit(len(offset) * system.size, "This prediction", "predict in batches")
            matrix = np.zeros((len(offset), system.size))
            for name, prediction in predictions.items():
                matrix[:, system.blocks[name]] = convert_to_dense(prediction.matrix)
        else:
            blocks = [system.embed(name, each.matrix) for name, each in predictions.items()]
            matrix = sum(blocks[1:], blocks[0])
        if BETA in query.rows:
            offset = offset + query.rows[BETA].multipliers @ system.fixed.shift
        innovations = [each.innovation for each in predictions.values() if each.innovation]
        solver: Solver = SumSolver([AffineSolver(self._latent, matrix, offset), *innovations])
        if query.has_noise:
            solver = add_noise(solver, np.full(solver.size, self._values["noise_sd"]))
        return Gaussian.from_solver(solver, coords=query.coords)

    @cached_property
    def _loo_residuals(self) -> tuple[LooResiduals, Array]:
        """The held-out residuals, and the noise sds."""
        if self.data.weights is not None:
            raise ValueError(
                "weights makes a row several observations, so leaving one out is ambiguous; repeat "
                "the rows of table instead"
            )
        observed = self.data.observed
        sd = self._model.system.observations.sd * self._values.get("noise_sd", 1.0)
        fitted_sd = self.solver.sd[observed]
        result = compute_residuals_from_leverage(
            (self.data.y - self.solver.mean)[observed], fitted_sd, sd
        )
        is_free = 1 - np.square(fitted_sd / sd) < MIN_LEVERAGE_COMPLEMENT
        result.residual[is_free], result.sd[is_free] = 0, np.inf
        return result, sd

    def _compute_loo(self) -> LooLogDensities:
        residuals, noise_sd = self._loo_residuals
        return residuals.compute_log_densities(noise_sd)

    def _draw_terms(
        self, shapes: dict[str, list[int]], count: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        draws = {name: np.empty((count, *shape)) for name, shape in shapes.items()}
        self._fill_draws(draws, np.arange(count), np.ones(count), rng)
        return draws

    def _fill_draws(
        self, draws: dict[str, Array], indices: Any, scales: Array, rng: np.random.Generator
    ) -> None:
        maps = {name: self._get_map(name) for name in draws}
        for rows, batch in iterate_scaled_draws(self._latent, indices, scales, rng):
            for name, (matrix, offset) in maps.items():
                draws[name][rows] = ((matrix @ batch.T).T + offset).reshape(
                    -1, *draws[name].shape[1:]
                )


class IntegratedAdditivePosterior(AdditiveResult, IntegratedPosterior):
    """The result, with the unspecified hyperparameters integrated out."""

    def _derive_result(self, extract: Callable[[AdditivePosterior], Gaussian]) -> Gaussian:
        return self._extract(extract)

    def _derive_term(self, name: str) -> Gaussian:
        """All terms get their moments together, since a large model's fits are not cached."""
        result, start = super()._derive_term(name), 0
        for other, coords in self.data.term_coords.items():
            if other == name:
                break
            start += prod(map(len, coords.values()))
        vars(result).update(_container=(self._stacked_terms, slice(start, start + result.size)))
        return result

    @cached_property
    def _stacked_terms(self) -> Gaussian:
        return self._extract(methodcaller("_stack_terms"))

    def _compute_log_integral(self) -> float:
        model = cast("AdditiveModel", self._derivation.model)
        return float(self._integral.log_evidence + model.likelihood.log_constant)

    def _draw_terms(
        self, shapes: dict[str, list[int]], count: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        values, points, point_indices, scales = self._integral.draw(count, rng)
        draws = {name: np.empty((count, *shape)) for name, shape in shapes.items()}
        for index in np.unique(point_indices):
            fit = cast(AdditivePosterior, self._derivation.model.get_fit(points[index]))
            selected = np.flatnonzero(point_indices == index)
            fit._fill_draws(draws, selected, scales[selected], rng)
        return draws | values
