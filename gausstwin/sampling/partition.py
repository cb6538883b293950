"""The split of a model's variables into hyperparameters θ, and x, which is Gaussian given θ."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.multivariate import ZeroSumNormalRV
from pymc.distributions.transforms import ZeroSumTransform
from pymc.logprob.transforms import LogOddsTransform, Transform
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors

from gausstwin.core.arrays import Array, Indices, split_by_shapes
from gausstwin.core.errors import UnsupportedError
from gausstwin.core.formatting import format_names
from gausstwin.graph.degree_analysis import (
    DegreeAnalysis,
    count_entries,
    find_conditioning_variables,
    find_non_gaussian_likelihoods,
)
from gausstwin.graph.interpreter import GraphInterpreter, Tensor
from gausstwin.graph.model import ModelGraph
from gausstwin.graph.stabilisation import stabilise_graphs
from gausstwin.graph.terms import CONSTRAINT_SD, ZERO_LOG_DENSITY
from gausstwin.transforms.whitening import WhiteningTransform

# The largest dimension of θ in which a mixture or a full covariance matrix is fitted.
MAX_HYPERPARAMETER_COUNT = 12

type Values = Mapping[str, Any]  # arrays by variable name, on the constrained scale


class UnconstrainedVariable(NamedTuple):
    """A hyperparameter's unconstrained input, and the graphs of its transform."""

    input: Tensor
    shape: tuple[int, ...]
    forward: Tensor  # the unconstrained value, from the graph's input for the variable
    backward: Tensor  # the variable's value, from `input`
    log_jacobian: Tensor
    transform: Transform | None


@dataclass(frozen=True)
class ModelPartition:
    """Without `non_gaussian_terms`, the model is Gaussian given the `hyperparameters`.

    Samplers move in u, the concatenation of the hyperparameters' unconstrained values.
    """

    model: pm.Model
    graph: ModelGraph
    hyperparameters: tuple[str, ...]
    non_gaussian_terms: tuple[str, ...] = ()

    @property
    def latent_variables(self) -> tuple[str, ...]:
        """The variables that are not hyperparameters."""
        return tuple(name for name in self.graph.inputs if name not in self.hyperparameters)

    @property
    def hyperparameter_count(self) -> int:
        """The number of entries of the hyperparameters."""
        return count_entries(self.graph, self.hyperparameters)

    @property
    def latent_count(self) -> int:
        """The number of entries of the latent variables."""
        return count_entries(self.graph, self.latent_variables)

    @cached_property
    def predictors(self) -> list[Tensor]:
        """The largest affine graphs through which x enters the non-Gaussian terms."""
        proof = DegreeAnalysis(self.graph, self.hyperparameters)
        terms = [self.graph.terms[name] for name in self.non_gaussian_terms]
        densities = [x for term in terms for x in term.graphs]
        # A density may hold its parameter several times over, so the parameters come first.
        nodes = [term.distribution.owner for term in terms if term.distribution is not None]
        used = set(ancestors(densities))
        parameters = ancestors([x for node in nodes for x in node.inputs])
        affine = {x for x in parameters if x in used and proof.compute_degree(x) == 1}
        reached = list(ancestors(densities, affine))
        if any(x.owner is None and x not in affine and proof.compute_degree(x) for x in reached):
            affine = {x for x in used if proof.compute_degree(x) == 1}
        return [x for x in ancestors(densities, affine) if x in affine]

    @cached_property
    def unconstrained(self) -> dict[str, UnconstrainedVariable]:
        """The unconstrained form of each hyperparameter, parents first."""
        return {name: self._build_unconstrained(name) for name in self.hyperparameters}

    @cached_property
    def coordinate_names(self) -> list[str]:
        """The hyperparameter to which each entry of u belongs."""
        return [name for name, x in self.unconstrained.items() for _ in range(prod(x.shape))]

    @cached_property
    def flat_variables(self) -> list[str]:
        """The free variables with a flat prior."""
        priors = {name: self.graph.terms[name].distribution for name in self.graph.inputs}
        return [
            k
            for k, x in priors.items()
            if x is not None and isinstance(x.owner.op, FlatRV | HalfFlatRV)
        ]

    def evaluate_graphs(self, graphs: list[Tensor], values: Values) -> Array:
        """Return the graphs' entries at these values of the free variables, concatenated."""
        known = {leaf: values[name] for name, leaf in self.graph.inputs.items()}
        results = GraphInterpreter(graphs, [], self.graph.constants | known)({})
        return np.concatenate([np.zeros(0), *map(np.ravel, results)])

    def unconstrain_values(self, values: Values) -> Array:
        """Return u."""
        return self.evaluate_graphs([x.forward for x in self.unconstrained.values()], values)

    def split_point(self, u: Any) -> dict[Tensor, Any]:
        """Return the part of u for each unconstrained input."""
        return split_by_shapes(u, {x.input: x.shape for x in self.unconstrained.values()})

    def get_entry_indices(self, names: tuple[str, ...]) -> Indices:
        """Return the indices of these variables' entries among those of all free variables."""
        indices: Any = np.arange(count_entries(self.graph, self.graph.inputs))
        parts = split_by_shapes(indices, self.graph.shapes)
        return np.concatenate([indices[:0], *(parts[name].ravel() for name in names)])

    def stabilise_graphs(self, graphs: list[Tensor]) -> list[Tensor]:
        """Apply PyTensor's rewrites for numerical stability, as PyMC does on compiling.

        The logistic function rounds to 1 beyond 37, so the rewrites must see it.
        """
        logistic = {
            self.graph.inputs[name]: x.backward
            for name, x in self.unconstrained.items()
            if getattr(x.transform, "name", "") == LogOddsTransform.name
        }
        graphs = graph_replace(graphs, logistic, strict=False) if logistic else graphs
        return stabilise_graphs(graphs)

    def _build_unconstrained(self, name: str) -> UnconstrainedVariable:
        graph, rv = self.graph, self.model[name]
        value, distribution = graph.inputs[name], graph.terms[name].distribution
        transform = self.model.rvs_to_transforms[rv]
        if transform is None and isinstance(distribution.owner.op, ZeroSumNormalRV):
            transform = ZeroSumTransform(range(-distribution.owner.op.ndim_supp, 0))
        if transform is None or isinstance(transform, WhiteningTransform):
            leaf = graph.add_input(value, name, graph.shapes[name])
            return UnconstrainedVariable(
                leaf, graph.shapes[name], value, leaf, graph.copy_graph(ZERO_LOG_DENSITY), None
            )

        def apply_method(method: Any, x: Tensor) -> Tensor:
            if not hasattr(rv.type, "dims"):
                return graph.copy_graph(method(x, *distribution.owner.inputs))
            from pytensor.xtensor import as_xtensor

            result = method(as_xtensor(x, dims=rv.type.dims), *rv.owner.inputs)
            return graph.copy_graph(
                result.transpose(*(d for d in rv.type.dims if d in result.dims))
            )

        forward = apply_method(transform.forward, value)
        if (shape := graph.get_shape(forward)) is None:
            raise UnsupportedError(f"the transform of {name} has no fixed shape")
        leaf = graph.add_input(forward, name, shape)
        backward = apply_method(transform.backward, leaf)
        log_jacobian = apply_method(transform.log_jac_det, leaf)
        if transform.name == LogOddsTransform.name:
            (log_jacobian,) = stabilise_graphs([log_jacobian])
        return UnconstrainedVariable(leaf, shape, forward, backward, log_jacobian, transform)


def choose_partition(model: pm.Model, graph: ModelGraph) -> ModelPartition:
    """Return the partition with the most latent variables, or raise `UnsupportedError`."""
    best = ModelPartition(model, graph, find_conditioning_variables(graph))
    if best.hyperparameters and (terms := find_non_gaussian_likelihoods(graph)):
        other = ModelPartition(model, graph, find_conditioning_variables(graph, terms), terms)
        is_collapsible = best.hyperparameter_count <= MAX_HYPERPARAMETER_COUNT and _is_observed(
            best
        )
        if other.latent_count > best.latent_count and not is_collapsible:
            best = other
    discrete = [name for name in best.hyperparameters if "float" not in graph.inputs[name].dtype]
    if discrete:
        verb = "is" if len(discrete) == 1 else "are"
        raise UnsupportedError(f"{format_names(discrete)} {verb} discrete")
    if not (best.latent_count or _is_already_marginalised(graph)):
        raise UnsupportedError("no variable is Gaussian")
    if best.hyperparameter_count > max(MAX_HYPERPARAMETER_COUNT, 3 * best.latent_count):
        raise UnsupportedError("few of its variables are Gaussian")
    _check_constraints(best)
    return best


def _check_constraints(partition: ModelPartition) -> None:
    """Reject an equality constraint that neither the Gaussian field nor a transform enforces."""
    for term in partition.graph.terms.values():
        constraints = [residual for residual, sd in term.residuals if sd is CONSTRAINT_SD]
        names = frozenset().union(*map(partition.graph.get_dependencies, constraints))
        is_linear = term.name not in partition.non_gaussian_terms
        if not names or (is_linear and not names.isdisjoint(partition.latent_variables)):
            continue
        variable = partition.unconstrained.get(term.name)
        if variable is None or getattr(variable.transform, "name", "") != ZeroSumTransform.name:
            raise UnsupportedError(
                f"{term.name} puts an equality constraint on {format_names(names)}"
            )


def _is_observed(partition: ModelPartition) -> bool:
    """Whether any observation depends on a latent variable."""
    graph = partition.graph
    terms = [term for term in graph.terms.values() if term.kind != "prior"]
    return any(
        not graph.get_term_dependencies(term).isdisjoint(partition.latent_variables)
        for term in terms
    )


def _is_already_marginalised(graph: ModelGraph) -> bool:
    """Whether the user integrated a Gaussian process out, as `pm.gp.Marginal` does."""
    terms = [term for term in graph.terms.values() if term.kind == "observed" and term.residuals]
    return any(term.distribution.owner.op.ndim_supp for term in terms)
