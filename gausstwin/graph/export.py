"""Conversion of draws of a model's free variables to the DataTree that `pm.sample` would return."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorType

from gausstwin.core.arrays import check_memory_limit, get_batch_ranges
from gausstwin.core.errors import InputError, UnsupportedError
from gausstwin.core.labels import convert_labels_for_netcdf, create_index
from gausstwin.graph.frozen import RANDOM_DEPENDENCY
from gausstwin.graph.interpreter import GraphInterpreter, Tensor
from gausstwin.graph.model import ModelGraph
from gausstwin.graph.stabilisation import stabilise_graphs

if TYPE_CHECKING:
    from xarray import DataTree

type Arrays = Mapping[str, Any]
type OutputKey = tuple[str, str]  # a group of the DataTree, and a name in it

BATCH_ENTRY_COUNT = 2**21  # of the largest intermediate array, over a batch of draws
VECTORISATION_RTOL = 1e-8  # of the largest entry; far above a change in summation order
_MEMORY_REMEDY = "exclude it with var_names=, or ask for fewer draws"


class OutputPlan:
    """What a run will store. The constructor raises if an output would be too large.

    Attributes
    ----------
    names : tuple of str
        The free variables and Deterministics of the posterior group.
    required : tuple of str
        The free variables from whose draws all outputs can be computed.
    """

    def __init__(
        self,
        graph: ModelGraph,
        names: Sequence[str],
        likelihood_names: Sequence[str],
        draw_count: int,
        given: Arrays | None = None,
    ) -> None:
        self.graph, self.names, self.given = graph, tuple(names), given or {}
        self.draw_count, variables = draw_count, graph.inputs | graph.deterministics
        self._outputs = {("posterior", name): variables[name] for name in names}
        for name in likelihood_names:
            (log_density,) = stabilise_graphs([graph.terms[name].logp])
            self._outputs["log_likelihood", name] = graph.copy_graph(log_density)
        dependencies = frozenset().union(*map(graph.get_dependencies, self._outputs.values()))
        self.required = tuple(
            name for name in graph.inputs if name in dependencies and name not in self.given
        )
        for key, output in self._outputs.items():
            self._check_size(_describe_output(key), graph.get_shape(output) or ())
        for name in self.required:
            self._check_size(f"{name}, which a requested variable needs,", graph.shapes[name])

    def check_outputs(self, values: Arrays) -> None:
        """Raise if an output cannot be stored, by evaluating a few draws along the first axis."""
        draws = {self.graph.inputs[name]: values[name] for name in self.required}
        for key, output in self._outputs.items():
            if output in draws or not draws:
                continue
            try:
                results = [
                    x
                    for _, (x,) in self._evaluate_singly([output], draws, np.random.default_rng(0))
                ]
            except Exception as error:
                raise UnsupportedError(f"{_describe_output(key)} raised {error!r}") from error
            if len(shapes := set(map(np.shape, results))) > 1:
                raise InputError(
                    f"The shape of {_describe_output(key)} changes between draws, so it cannot be "
                    "stored; exclude it with var_names="
                )
            for shape in shapes:
                self._check_size(_describe_output(key), shape)

    def build_datatree(
        self, draws: Arrays, statistics: Arrays, rng: np.random.Generator
    ) -> DataTree:
        """Return the outputs with the dims and data. Draws have shape (chain, draw, ...)."""
        from arviz_base import from_dict

        graph = self.graph
        groups = {"posterior": {}, "sample_stats": dict(statistics), "log_likelihood": {}}
        results = self._compute_outputs(draws, statistics, rng)
        for group, name in filter(results.__contains__, self._outputs):
            groups[group][name] = results[group, name]
        observed, data = (
            {
                name: graph.evaluate_constant(x)
                for name, x in variables.items()
                if not graph.get_dependencies(x)
            }
            for variables in (graph.observed, graph.data)
        )
        data = {name: value for name, value in data.items() if isinstance(value, np.ndarray)}
        groups |= {"observed_data": observed, "constant_data": data | dict(self.given)}
        labels = {name: graph.get_coords(name) for name in graph.dims}
        tree: DataTree = from_dict(
            {name: group for name, group in groups.items() if group},
            sample_dims=["chain", "draw"],
            dims={name: list(coords) for name, coords in labels.items()},
            coords={
                dim: _convert_labels(x) for coords in labels.values() for dim, x in coords.items()
            },
            attrs={"posterior": {"inference_library": "gausstwin"}},
            check_conventions=False,
        )
        return tree

    def _check_size(self, description: str, shape: tuple[int, ...]) -> None:
        try:
            check_memory_limit(
                self.draw_count * prod(shape),
                f"{self.draw_count:,} draws of {description}",
                _MEMORY_REMEDY,
            )
        except ValueError as error:
            raise InputError(str(error)) from None

    def _compute_outputs(
        self, draws: Arrays, statistics: Arrays, rng: np.random.Generator
    ) -> dict[OutputKey, Any]:
        graph, sample_shape = self.graph, next(iter({**draws, **statistics}.values())).shape[:2]
        variables = graph.inputs | graph.deterministics
        flat_draws = {
            variables[name]: x.reshape(self.draw_count, *x.shape[2:]) for name, x in draws.items()
        }
        results = {key: flat_draws[x] for key, x in self._outputs.items() if x in flat_draws}
        pending = {key: x for key, x in self._outputs.items() if key not in results}
        if batched := {
            key: x for key, x in pending.items() if self._is_vectorisable(x, flat_draws)
        }:
            with suppress(Exception):  # not every Op can be vectorised
                results |= self._collect_batches(batched, flat_draws, rng)
        pending = {key: x for key, x in pending.items() if key not in results}
        try:  # together, since they may share a random draw
            results |= self._collect_outputs(
                pending,
                self._evaluate_singly([*pending.values()], flat_draws, rng, self.draw_count),
            )
        except Exception:
            for key, x in pending.items():
                try:
                    results |= self._collect_outputs(
                        {key: x}, self._evaluate_singly([x], flat_draws, rng, self.draw_count)
                    )
                except Exception as error:  # keep the other outputs
                    message = (
                        f"{_describe_output(key)} is not stored, since it failed at a draw: {error}"
                    )
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
        return {key: x.reshape(sample_shape + x.shape[1:]) for key, x in results.items()}

    def _is_vectorisable(self, output: Tensor, draws: Mapping[Tensor, Any]) -> bool:
        """Whether it is not random, and its intermediate arrays are dense and of fixed shape."""
        arrays = [x for x in ancestors([output], draws) if hasattr(x.type, "shape")]
        return RANDOM_DEPENDENCY not in self.graph.get_dependencies(output) and all(
            type(x.type) is TensorType and self.graph.get_shape(x) is not None for x in arrays
        )

    def _collect_batches(
        self,
        outputs: dict[OutputKey, Tensor],
        draws: Mapping[Tensor, Any],
        rng: np.random.Generator,
    ) -> dict[OutputKey, Any]:
        """Return the outputs of a vectorised graph that match the original's at two draws."""
        graphs = [*outputs.values()]
        stacked = {x: pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in draws}
        interpreter = GraphInterpreter(
            vectorize_graph(graphs, stacked), stacked.values(), self._get_constants()
        )
        max_entry_count = max(
            (
                prod(self.graph.get_shape(x) or ())
                for x in ancestors(graphs, draws)
                if self.graph.get_dependencies(x)
            ),
            default=1,
        )
        rows = [
            slice(*endpoints)
            for endpoints in get_batch_ranges(
                self.draw_count, max(max_entry_count, 1), BATCH_ENTRY_COUNT
            )
        ]
        results = self._collect_outputs(
            outputs,
            (
                (batch, interpreter({stacked[x]: y[batch] for x, y in draws.items()}))
                for batch in rows
            ),
        )
        endpoints = {x: y[[0, -1]] for x, y in draws.items()}
        for i, expected in self._evaluate_singly(graphs, endpoints, rng, 2):
            for key, value in zip(outputs, expected, strict=True):
                if key in results and not np.allclose(
                    results[key][-i],
                    value,
                    atol=VECTORISATION_RTOL * np.abs(value).max(initial=0),
                    equal_nan=True,
                ):
                    del results[key]
        return results

    def _evaluate_singly(
        self,
        outputs: list[Tensor],
        draws: Mapping[Tensor, Any],
        rng: np.random.Generator,
        draw_count: int | None = None,
    ) -> Iterator[tuple[int, list[Any]]]:
        if not outputs:
            return
        generators = [x for x in ancestors(outputs, draws) if x in self.graph.generators]
        interpreter = GraphInterpreter(outputs, [*draws, *generators], self._get_constants())
        for i in range(len(next(iter(draws.values()))) if draw_count is None else draw_count):
            rng_streams = dict(zip(generators, rng.spawn(len(generators)), strict=True))
            yield i, interpreter({x: values[i] for x, values in draws.items()} | rng_streams)

    def _collect_outputs(
        self, outputs: dict[OutputKey, Tensor], parts: Iterator[tuple[Any, list[Any]]]
    ) -> dict[OutputKey, Any]:
        results: dict[OutputKey, Any] = {}
        for rows, values in parts:
            for (key, output), value in zip(outputs.items(), map(np.asarray, values), strict=True):
                shape = value.shape[value.ndim - output.ndim :]
                if key not in results:
                    results[key] = np.empty((self.draw_count, *shape), value.dtype)
                if shape != results[key].shape[1:]:
                    raise ValueError(f"its shape changes from {results[key].shape[1:]} to {shape}")
                results[key][rows] = value
        return results

    def _get_constants(self) -> dict[Tensor, Any]:
        return self.graph.constants | {self.graph.inputs[k]: x for k, x in self.given.items()}


def _describe_output(key: OutputKey) -> str:
    group, name = key
    return name if group == "posterior" else f"the log likelihood of {name}"


def _convert_labels(labels: Any) -> Any:
    """Return the labels as in PyMC's own groups, which cannot store tuples."""
    index = create_index(labels)
    return convert_labels_for_netcdf(index) if index.nlevels > 1 else index
