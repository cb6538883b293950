"""The result of `gt.exact`: one joint Gaussian, indexed by the model's variable names."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING

import cloudpickle
import numpy as np

from gausstwin.core.arrays import Array, Data, Seed, get_batch_ranges
from gausstwin.core.errors import ImproperError
from gausstwin.core.formatting import TextTable
from gausstwin.graph.conditioning import compute_given_log_prior, parse_given
from gausstwin.graph.distributions import contains_smoothness_prior, is_normalised
from gausstwin.graph.export import OutputPlan
from gausstwin.graph.extraction import LinearSystemExtractor, Values
from gausstwin.graph.marginalisation import marginalise_latent_variables
from gausstwin.inputs import validation
from gausstwin.linalg.base import AffineSolver, Solver
from gausstwin.linalg.systems import LeastSquaresSystem
from gausstwin.results.gaussian import Gaussian
from gausstwin.results.summary import format_entry_labels

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import DataTree

MAX_DISPLAYED_ENTRIES = 8  # per variable, so that a model's table fits on a screen
MIN_BLAS_DENSITY = 1 / 8  # the fraction of non-zero entries above which a dense product is faster
DRAW_BATCH_ENTRY_COUNT = 2**24  # 128 MiB of draws at a time


class ExactPosterior(Mapping[str, Gaussian]):
    """The Gaussians of a model's free variables and affine Deterministics, by name.

    Attributes
    ----------
    free : tuple of str
        The free variables that were solved for.
    given : dict
        The values of the others.
    joint : Gaussian
        The free variables, flattened and concatenated in that order.
    log_normaliser : float
        PyMC's log density of the whole model minus that of `joint`, at any point.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self, extractor: LinearSystemExtractor, given: Values, previous_solver: Solver | None = None
    ) -> None:
        log_prior = compute_given_log_prior(extractor, given)
        self._extractor, self._graph, self.given = extractor, extractor.graph, dict(given)
        self._solver, log_integral = marginalise_latent_variables(extractor, given, previous_solver)
        self._log_integral = log_integral + extractor.compute_omitted_normaliser(given)
        self.log_normaliser = log_integral + log_prior
        # The evidence is conditional on a given child of a latent variable, which is not data.
        self._has_given_children = any(term.name in given for term in extractor.latent_terms)
        self.free = tuple(extractor.column_slices)
        affine = {k: x for k, x in self._graph.deterministics.items() if extractor.is_affine(x)}
        self._variables = {name: self._graph.inputs[name] for name in self.free} | affine
        self._gaussians: dict[str, Gaussian] = {}
        self.joint = Gaussian.from_solver(self._select_columns(slice(0, extractor.latent_count)))

    def __getitem__(self, name: str) -> Gaussian:
        name = getattr(name, "name", name)
        if name not in self._gaussians:
            self._gaussians[name] = self._build_gaussian(name)
        return self._gaussians[name]

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    @property
    def log_evidence(self) -> float:
        """log p(y | given), with any Potentials as they are written. It needs a proper prior."""
        if self._log_prior is None:
            raise ImproperError(
                "The prior is improper, so there is no evidence p(y). Use the restricted "
                "likelihood, .log_restricted_likelihood, to compare models that are flat in the "
                "same directions"
            )
        return self._log_integral - self._log_prior

    @property
    def log_restricted_likelihood(self) -> float:
        """log ∫ p(y | x) p(x) dx, with density 1 in the prior's flat directions.

        Under a proper prior this is the log evidence.
        """
        return self._log_integral - (self._log_prior or 0.0 if self._has_given_children else 0.0)

    def at(self, given: Mapping[str, Data]) -> ExactPosterior:
        """The posterior at new values of given variables, without analysing the graph again.

        Examples
        --------
        >>> import pymc as pm
        >>> from gausstwin import exact
        >>> with pm.Model():
        ...     y = pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=[1, 3])
        ...     posterior = exact(given={"sigma": 1})
        >>> [round(posterior.at({"sigma": sd}).log_evidence, 3) for sd in (1, 2, 4)]
        [-4.721, -4.344, -4.954]
        """
        values = parse_given(self._graph, given)
        if new := sorted(set(values) - set(self.given)):
            raise ValueError(f"given has {new[0]!r}, which was solved for; call gt.exact again")
        return ExactPosterior(self._extractor, self.given | values, self._solver)

    def to_frame(self, prob: float = 0.95) -> DataFrame:
        """A pandas table of every entry's mean, sd and central interval, named as ArviZ does.

        Examples
        --------
        >>> import pymc as pm
        >>> from gausstwin import exact
        >>> with pm.Model(coords={"side": ["left", "right"]}):
        ...     x = pm.Normal("x", 0, [1, 2], dims="side")
        ...     exact().to_frame()["sd"].to_dict()
        {'x[left]': 1.0, 'x[right]': 2.0}
        """
        return self._build_frame(prob, None)

    def to_datatree(self, draws: int = 1000, chains: int = 4, rng: Seed = None) -> DataTree:
        """Independent draws as `pm.sample` would return them, with every Deterministic.

        Examples
        --------
        >>> import pymc as pm
        >>> from gausstwin import exact
        >>> with pm.Model():
        ...     rate = pm.Deterministic("rate", pm.math.exp(pm.Normal("log_rate", shape=3)))
        ...     exact().to_datatree(draws=10).posterior["rate"].shape
        (4, 10, 3)
        """
        draws, chains = (
            validation.parse_integer("draws", draws, 1),
            validation.parse_integer("chains", chains, 1),
        )
        if not self:
            raise ValueError("The model has no free variable to draw; it has only .log_evidence")
        rng, graph = np.random.default_rng(rng), self._graph
        plan = OutputPlan(
            graph, (*self.free, *graph.deterministics), (), chains * draws, self.given
        )
        return plan.build_datatree(self.draw_variables(plan.names, draws, chains, rng), {}, rng)

    def draw_variables(
        self, names: Collection[str], draw_count: int, chain_count: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Return draws of shape (chain, draw, ...) of those `names` that are Gaussian."""
        maps = {
            k: self._extractor.extract_affine_map(x, self.given)
            for k, x in self._variables.items()
            if k in names
        }
        maps = {
            k: (A.toarray() if A.nnz > MIN_BLAS_DENSITY * prod(A.shape) else A, b)
            for k, (A, b) in maps.items()
        }
        field, count = Gaussian.from_solver(self._solver), chain_count * draw_count
        draws = {name: np.empty((count, offset.size)) for name, (_, offset) in maps.items()}
        for start, stop in get_batch_ranges(
            count, max(self._solver.size, 1), DRAW_BATCH_ENTRY_COUNT
        ):
            x = field.sample(stop - start, rng=rng)
            for name, (matrix, offset) in maps.items():
                draws[name][start:stop] = x @ matrix.T + offset.ravel()
        return {k: x.reshape(chain_count, draw_count, *maps[k][1].shape) for k, x in draws.items()}

    def draw_system_points(self, rng: np.random.Generator) -> tuple[LeastSquaresSystem, Array]:
        """Return the extracted system, its mean, a draw, and a draw with 3 times the sd."""
        mean, z = (
            self._solver.mean,
            rng.standard_normal((self._solver.noise_dimension, 3)) * [0, 1, 3],
        )
        return self._extractor.extract_system(self.given)[
            0
        ], mean + self._solver.apply_covariance_root(z).T

    def __getstate__(self) -> bytes:
        return bytes(cloudpickle.dumps(vars(self)))  # as for any PyMC model, which holds closures

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def __repr__(self) -> str:
        return self._build_table().format_text()

    def _repr_html_(self) -> str:
        return self._build_table().format_html()

    def _build_table(self) -> TextTable:
        title = "Exact posterior" + f" given {', '.join(self.given)}" * bool(self.given)
        if not self:
            return TextTable([], title)
        if any(prod(gaussian.shape) > MAX_DISPLAYED_ENTRIES for gaussian in self.values()):
            title += f" (the first {MAX_DISPLAYED_ENTRIES} entries of each variable)"
        frame = self._build_frame(0.95, MAX_DISPLAYED_ENTRIES)
        body = [[name, *(f"{x:.4g}" for x in row)] for name, *row in frame.itertuples()]
        return TextTable([["", *frame.columns], *body], title)

    def _build_frame(self, prob: float, max_entry_count: int | None) -> DataFrame:
        import pandas as pd

        frames = []
        for name, variable in self.items():
            indices = np.arange(prod(variable.shape))[:max_entry_count]
            frame = Gaussian.from_solver(variable.solver.select_marginal(indices)).to_frame(prob)
            labels = [f"{name}[{label}]" for label in format_entry_labels(variable, indices)]
            frames.append(frame.set_axis(labels if variable.shape else [name]))
        return pd.concat(frames)

    @cached_property
    def _log_prior(self) -> float | None:
        """The log density of what is conditioned on; None if the prior is improper."""
        graph, terms = self._graph, self._graph.terms.values()
        priors = {k: graph.terms[k] for k in self.free if graph.terms[k].kind == "prior"}
        if not self._has_given_children and all(map(is_normalised, priors.values())):
            return 0.0
        if any(map(contains_smoothness_prior, terms)):
            return None
        imputed = {name: np.zeros(graph.shapes[name]) for name in self.free if name not in priors}
        values = self.given | imputed
        # Potentials count as likelihood terms, unless the prior is improper without them.
        for kinds in (("observed", "potential"), ("observed",)):
            extractor = LinearSystemExtractor(
                graph, values, [t.name for t in terms if t.kind in kinds]
            )
            with suppress(ImproperError):
                log_integral = marginalise_latent_variables(extractor, values)[1]
                log_integral += extractor.compute_omitted_normaliser(values)
                return log_integral if self._has_given_children else 0.0
        return None

    def _select_columns(self, columns: slice) -> Solver:
        if columns == slice(0, self._solver.size):
            return self._solver
        return self._solver.select_marginal(np.arange(columns.start, columns.stop))

    def _build_gaussian(self, name: str) -> Gaussian:
        if name in self.free:
            solver, shape = (
                self._select_columns(self._extractor.column_slices[name]),
                self._graph.shapes[name],
            )
        elif name in self:
            matrix, offset = self._extractor.extract_affine_map(self._variables[name], self.given)
            solver, shape = AffineSolver(self._solver, matrix, offset.ravel()), offset.shape
        elif name in self._graph.deterministics:
            raise KeyError(f"{name} is not affine, so not Gaussian; .to_datatree() has its draws")
        elif name in self.given:
            raise KeyError(f"{name} was given; its value is in .given")
        else:
            raise KeyError(
                f"{name} is not a free variable or a Deterministic; those are {list(self)}"
            )
        gaussian = Gaussian.from_solver(solver, shape, self._graph.get_coords(name))
        vars(gaussian)["name"] = name
        return gaussian
