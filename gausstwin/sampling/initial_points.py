"""Where optimisers and chains start: the model's initial point, `initvals`, and the prior."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pymc.initial_point import convert_str_to_rv_dict, make_initial_point_expression
from pymc.util import get_untransformed_name, is_transformed_name
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan

from gausstwin.core.arrays import Array
from gausstwin.core.errors import InputError
from gausstwin.graph.frozen import FrozenGraph
from gausstwin.graph.interpreter import GraphInterpreter, Tensor
from gausstwin.sampling.partition import ModelPartition, Values

type InitialValues = Mapping[Any, Any] | Sequence[Mapping[Any, Any] | None] | None

PRIOR_DRAW_COUNT = 16  # enough for the order of magnitude of a prior's spread
DEFAULT_SPREAD = 2.0  # on the unconstrained scale, for a prior that cannot be drawn from
MAX_LOG_SPREAD = 10.0  # a wider prior on a log scale says nothing about where to look
EXTREME_SD_COUNT = 4.0  # prior sds from the prior's centre to either end of a scale


class PriorRange(NamedTuple):
    """The approximate centre and sd of the prior of each entry of u."""

    centre: Array
    sd: Array

    @property
    def bounds(self) -> Array:
        """The lower and the upper end of each entry, of shape (2, d)."""
        return np.asarray(self.centre + EXTREME_SD_COUNT * np.outer([-1, 1], self.sd))

    def draw_points(self, point_count: int, rng: np.random.Generator) -> Array:
        """Return points spread over the prior, of shape (point_count, d)."""
        return self.centre + self.sd * rng.uniform(-2.5, 2.5, (point_count, len(self.sd)))


def parse_initvals(model: pm.Model, initvals: InitialValues, chain_count: int) -> list[Any]:
    """Return the overrides for all chains or for each, keyed by random variable."""
    entries = [initvals] if initvals is None or isinstance(initvals, Mapping) else initvals
    is_valid = isinstance(entries, list | tuple) and all(
        isinstance(x, Mapping | None) for x in entries
    )
    if not is_valid or (entries is initvals and len(entries) != chain_count):
        raise InputError(
            f"initvals is {initvals!r:.80}; give one dict of values by variable name, or a list of "
            f"{chain_count}, one for each chain"
        )
    names = [rv.name for rv in model.free_RVs]
    for key in (key for entry in entries for key in entry or ()):
        name = getattr(key, "name", key)
        if (get_untransformed_name(name) if is_transformed_name(str(name)) else name) not in names:
            raise InputError(f"initvals has {name!r}, which is not a free variable; use {names}")
    return [convert_str_to_rv_dict(model, entry or {}) for entry in entries]


def compute_initial_values(partition: ModelPartition, overrides: Mapping[Tensor, Any]) -> Values:
    """Return the point from which `pm.sample` would start, before its jitter."""
    model, copies = partition.model, FrozenGraph()
    for rv, value in overrides.items():
        shape = partition.graph.shapes.get(rv.name, np.shape(value))
        if not isinstance(value, str) and not hasattr(value, "owner") and np.shape(value) != shape:
            raise InputError(
                f"initvals[{rv.name!r}] has shape {np.shape(value)}; give shape {shape}"
            )
    graphs = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=dict.fromkeys(model.free_RVs),
        initval_strategies={**model.rvs_to_initial_values, **overrides},
    )
    graphs = [copies.copy_graph(x) for x in graphs]
    generators = {x: np.random.default_rng(i) for i, x in enumerate(copies.generators)}
    results = GraphInterpreter(graphs, [], generators)({})
    values = {rv.name: x for rv, x in zip(model.free_RVs, results, strict=True)}
    for name in (rv.name for rv in overrides):
        forward = [partition.unconstrained[name].forward] if name in partition.unconstrained else []
        if not np.isfinite(
            [*np.ravel(values[name]), *partition.evaluate_graphs(forward, values)]
        ).all():
            raise InputError(
                f"initvals[{name!r}] is {values[name]}; give a finite value inside its support"
            )
    return values


def estimate_prior_range(
    partition: ModelPartition, initial_values: Values, rng: np.random.Generator
) -> PriorRange:
    """Estimate each hyperparameter's prior from draws, given its parents' initial values."""
    graph, centre = partition.graph, partition.unconstrain_values(initial_values)
    sd, owners = np.full(len(centre), DEFAULT_SPREAD), np.array(partition.coordinate_names)
    for name, variable in partition.unconstrained.items():
        distribution, leaf = graph.terms[name].distribution, graph.inputs[name]
        if _contains_scan([distribution]):  # a rejection sampler, which would have to be compiled
            continue
        known = graph.constants | {
            x: initial_values[k] for k, x in graph.inputs.items() if k != name
        }
        with suppress(Exception):  # an improper or extremely diffuse prior has no draws
            draw = GraphInterpreter([distribution], graph.generators, known)
            unconstrain = GraphInterpreter([variable.forward], [leaf], known)
            values = [
                draw(
                    {x: rng.spawn(1)[0] for x in ancestors([distribution]) if x in graph.generators}
                )[0]
                for _ in range(PRIOR_DRAW_COUNT)
            ]
            points = np.array([np.ravel(unconstrain({leaf: x})[0]) for x in values])
            spread = points.std(axis=0)
            if np.all((spread > 0) & (spread < (MAX_LOG_SPREAD if variable.transform else np.inf))):
                centre[owners == name], sd[owners == name] = points.mean(axis=0), spread
    return PriorRange(centre, sd)


def generate_jittered_points(
    point: Array, rng: np.random.Generator, sign: int = 1
) -> Iterator[Array]:
    """Yield points within ±1 of `point` as PyMC does, then ever closer, for a narrow support."""
    for radius in *np.ones(10), *0.5 ** np.arange(1, 12), 0:
        yield point + sign * radius * rng.uniform(-1, 1, point.shape)


def _contains_scan(graphs: Sequence[Tensor]) -> bool:
    operations = [x.owner.op for x in ancestors(graphs) if x.owner]
    return any(
        isinstance(op, Scan) or _contains_scan(getattr(op, "inner_outputs", ()))
        for op in operations
    )
