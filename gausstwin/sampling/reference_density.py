"""PyMC's own log density of a model, evaluated without compiling it.

PyMC builds the graph from the user's model, and each Op's own `perform` method evaluates it. It
shares no simplification, decomposition or arithmetic with `graph` or `autodiff`.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pymc as pm
from pymc.distributions.multivariate import CARRV
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import ParameterValueError, replace_rvs_by_values
from pytensor.compile import SharedVariable
from pytensor.graph import graph_replace, rewrite_graph
from pytensor.graph.traversal import ancestors

from gausstwin.core.arrays import Array, split_by_shapes
from gausstwin.graph.interpreter import GraphInterpreter, Tensor, build_pytensor_step
from gausstwin.graph.stabilisation import stabilise_graphs
from gausstwin.sampling.compiler import build_log_densities
from gausstwin.sampling.partition import ModelPartition, Values

MAX_CAR_SIZE = 1000  # beyond this, the eigenvalues in PyMC's CAR density take seconds


class ReferenceLogDensity:
    """log p(u, x, y), as the sum of `terms`.

    `inputs` holds each free variable's leaf, which is unconstrained for a hyperparameter.
    """

    def __init__(
        self, partition: ModelPartition, terms: list[Tensor], inputs: Mapping[str, Tensor]
    ) -> None:
        self.partition, self._inputs = partition, inputs
        # A generator remains where a density takes the shape of an unnamed distribution.
        data = {x: x.get_value() for x in ancestors(terms) if isinstance(x, SharedVariable)}
        self._terms = GraphInterpreter(terms, inputs.values(), data, build_pytensor_step)
        graph = partition.graph
        self._own_terms = [
            x
            for name in _find_large_cars(partition)
            for x in build_log_densities(graph.terms[name])
        ]
        self._point_masses = {
            name: x
            for name, x in graph.deterministics.items()
            if name in inputs and graph.get_dependencies(x).issubset(graph.inputs)
        }

    @classmethod
    def from_distributions(cls, partition: ModelPartition) -> Self:
        """Use `pm.logp` of each variable given its parents' values, which is quicker to build."""
        model, terms, inputs, selected = partition.model, [], {}, _select_variables(partition)
        values = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}

        def substitute_values(rv: Tensor) -> Tensor:
            return graph_replace(rv, {x: y for x, y in values.items() if x is not rv}, strict=False)

        for rv in model.free_RVs + model.observed_RVs:
            distribution, variable = substitute_values(rv), partition.unconstrained.get(rv.name)
            if variable and variable.transform:
                inputs[rv.name], parameters = variable.input, distribution.owner.inputs
                values[rv] = variable.transform.backward(variable.input, *parameters)
                terms.append(variable.transform.log_jac_det(variable.input, *parameters))
            elif rv not in values:
                inputs[rv.name] = values[rv] = rv.type()
            if rv in selected:
                terms.append(pm.logp(distribution, values[rv], warn_rvs=False))
        return cls(partition, [*terms, *map(substitute_values, model.potentials)], inputs)

    @classmethod
    def from_rewritten_model(cls, partition: ModelPartition) -> Self:
        """Use the graph of `model.logp`, with the rewrites for stability that compiling applies."""
        model = partition.model
        values, transforms = dict(model.rvs_to_values), dict.fromkeys(model.basic_RVs)
        for rv in model.free_RVs:
            variable = partition.unconstrained.get(rv.name)
            transforms[rv] = variable and variable.transform
            if transforms[rv] is not model.rvs_to_transforms[rv]:
                values[rv] = (variable.input if variable else rv).type()
        mappings = {"rvs_to_values": values, "rvs_to_transforms": transforms}
        terms = transformed_conditional_logp(_select_variables(partition), **mappings)
        terms += replace_rvs_by_values(model.potentials, **mappings)
        terms = stabilise_graphs(rewrite_graph(terms, ("lower_xtensor",), clone=True))
        inputs = {rv.name: values[rv] for rv in model.free_RVs}
        return cls(partition, terms, inputs)

    def compute_log_density(self, u: Array, entries: Array, defaults: Values) -> float:
        """Return the log density at u and the variables' entries; `defaults` replace any NaN."""
        partition, parts = self.partition, split_by_shapes(entries, self.partition.graph.shapes)
        values: dict[str, Any] = {**defaults} | {
            k: x for k, x in parts.items() if np.isfinite(x).all()
        }
        for name, graph in self._point_masses.items():
            values[name] = partition.evaluate_graphs([graph], values).reshape(
                np.shape(values[name])
            )
        unconstrained = zip(partition.unconstrained, partition.split_point(u).values(), strict=True)
        arguments = values | dict(unconstrained)
        known = {x: np.asarray(arguments[name], x.dtype) for name, x in self._inputs.items()}
        try:
            total = sum(np.sum(term, dtype=float) for term in self._terms(known))
            return float(total + partition.evaluate_graphs(self._own_terms, values).sum())
        except ParameterValueError, np.linalg.LinAlgError:
            return -np.inf


def _select_variables(partition: ModelPartition) -> list[Tensor]:
    """The variables whose terms PyMC evaluates. Deferred variables have none."""
    names = set(partition.graph.terms).difference(_find_large_cars(partition))
    return [rv for rv in partition.model.basic_RVs if rv.name in names]


def _find_large_cars(partition: ModelPartition) -> list[str]:
    """The latent CAR variables for which our own sparse form of the density stands in."""
    return [
        name
        for name in partition.latent_variables
        if isinstance(partition.model[name].owner.op, CARRV)
        and partition.graph.shapes[name][-1] > MAX_CAR_SIZE
    ]
