"""A PyMC model as the terms of its density, in a copy that shares no mutable state with it."""

from collections.abc import Collection

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import DiracDeltaRV, PartialObservedRV
from pymc.distributions.multivariate import ZeroSumNormalRV
from pymc.distributions.transforms import ZeroSumTransform
from pymc.logprob.transforms import Transform
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle

from gausstwin.core.errors import NotGaussianError
from gausstwin.core.formatting import format_entry_name
from gausstwin.core.labels import Coords, create_index
from gausstwin.distributions.transforms import SupportPreservingTransform
from gausstwin.graph.distributions import decompose_density
from gausstwin.graph.frozen import RANDOM_DEPENDENCY, FrozenGraph
from gausstwin.graph.interpreter import Tensor
from gausstwin.graph.terms import ZERO_LOG_DENSITY, DensityTerm, TermKind


class ModelGraph(FrozenGraph):
    """A snapshot of the model, with one input for each free variable's value.

    The free variables named in `deferred` get no input and no term: they count as Deterministics,
    whose graphs are their distributions. Each must be a point mass, or have no dependent term.

    Attributes
    ----------
    inputs, shapes : dict
        Each free variable's input, on the constrained scale, and its shape.
    terms : dict
        The factor of each variable and Potential.
    support_restrictions : dict
        For each free variable whose support is not the whole space, the reason.
    deterministics, observed, data, dims, coords : dict
        The names, values and labels for the output.
    """

    def __init__(self, model: pm.Model | None, deferred: Collection[str] = ()) -> None:
        model = pm.Model.get_context(error_if_none=False) if model is None else model
        if not isinstance(model, pm.Model):
            raise ValueError(f"model must be a pm.Model, not {type(model).__name__}")
        super().__init__()
        distributions = self._replace_variables(model, deferred)
        free = [rv for rv in model.free_RVs if rv.name not in deferred]
        self.inputs = {rv.name: self.copies[rv] for rv in free}
        self.shapes = {name: self.get_shape(x) or () for name, x in self.inputs.items()}
        self.support_restrictions = {
            rv.name: reason
            for rv in free
            if (reason := _find_support_restriction(distributions[rv], model.rvs_to_transforms[rv]))
        }
        terms = [self._build_term(rv, distributions[rv], False) for rv in free]
        terms += [self._build_term(rv, distributions[rv], True) for rv in model.observed_RVs]
        terms += [
            DensityTerm(x.name, "potential", (), self.copy_graph(x)) for x in model.potentials
        ]
        self.terms = {term.name: term for term in terms}
        for term in terms:
            if RANDOM_DEPENDENCY in self.get_term_dependencies(term):
                reason = "it contains a random draw that is not a model variable"
                raise _build_unsupported_error(term.name, reason)
        derived = [rv for rv in model.free_RVs if rv.name in deferred] + model.deterministics
        self.deterministics = {x.name: self.copy_graph(x) for x in derived}
        self.observed = {rv.name: self.copies[rv] for rv in model.observed_RVs}
        self.data = {x.name: self.copy_graph(x) for x in model.data_vars}
        self.dims, self.coords = dict(model.named_vars_to_dims), dict(model.coords)
        self.copies = {x: x for x in self.copies.values()}  # releases the user's graph

    def get_term_dependencies(self, term: DensityTerm) -> frozenset[str]:
        """Return the free variables on which a term depends."""
        return frozenset().union(*map(self.get_dependencies, term.graphs))

    def get_coords(self, name: str) -> Coords:
        """Return the labels of each axis of a named variable, if it has dims."""
        variable = {**self.data, **self.observed, **self.deterministics, **self.inputs}.get(name)
        dims, shape = self.dims.get(name, ()), () if variable is None else self.get_shape(variable)
        coords: Coords = {}
        for axis, (dim, length) in enumerate(zip(dims, shape or (), strict=False)):
            labels = self.coords.get(dim)
            is_labelled = labels is not None and len(labels) == length
            dim = f"{name}_dim_{axis}" if dim is None or dim in coords else dim
            coords[dim] = create_index(labels) if is_labelled else range(length)
        return coords

    def format_entry(self, name: str, flat_index: int) -> str:
        """Name one entry of a free variable as ArviZ does, such as `beta[GNP]`."""
        axes = self.get_coords(name).values() or map(range, self.shapes[name])
        return format_entry_name(name, axes, flat_index)

    def _replace_variables(
        self, model: pm.Model, deferred: Collection[str]
    ) -> dict[Tensor, Tensor]:
        """Copy each variable's distribution, then substitute its value in its descendants."""
        distributions, variables = {}, set(model.basic_RVs)
        observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        for node in toposort([*model.basic_RVs, *observed.values()]):
            for rv in filter(variables.__contains__, node.outputs):
                try:
                    distributions[rv] = self.copy_graph(rv)
                except NotImplementedError as error:
                    raise _build_unsupported_error(rv.name, str(error)) from error
                if rv in observed:
                    self.copies[rv] = self.copy_graph(observed[rv])
                elif rv.name in deferred:
                    self.copies[rv] = self._inline_point_mass(distributions[rv])
                elif (shape := self.get_shape(distributions[rv])) is None:
                    raise _build_unsupported_error(rv.name, "its shape is not fixed")
                else:
                    self.copies[rv] = self.add_input(distributions[rv], rv.name, shape)
        return distributions

    def _inline_point_mass(self, distribution: Tensor) -> Tensor:
        node = distribution.owner
        if not isinstance(node.op, DiracDeltaRV):
            return distribution
        return self.copy_graph(node.op.fgraph.bind(node.inputs)[0])

    def _build_term(self, rv: Tensor, distribution: Tensor, is_observed: bool) -> DensityTerm:
        value = self.copies[rv]
        if isinstance(rv.owner.op, PartialObservedRV):
            # One joint term covers the imputed and the observed entries.
            if not is_observed:
                return DensityTerm(rv.name, "observed", (), self.copy_graph(ZERO_LOG_DENSITY))
            distribution, mask = distribution.owner.inputs
            if not rv.owner.op.ndim_supp and RANDOM_DEPENDENCY in self.get_dependencies(
                self.copies[rv.owner.outputs[1]]
            ):
                return self._build_masked_term(rv.name, distribution, mask, value)
            value = pt.zeros(self.get_shape(distribution))[~mask].set(value)
            value = self.copy_graph(value[mask].set(self.copies[rv.owner.outputs[1]]))
        try:
            residuals, remainder, omitted = decompose_density(distribution, value, self)
        except NotImplementedError as error:
            raise _build_unsupported_error(rv.name, "PyMC has no density for it") from error
        residuals = tuple(
            (self.copy_graph(residual), self.copy_graph(sd)) for residual, sd in residuals
        )
        kind: TermKind = "observed" if is_observed else "prior"
        return DensityTerm(
            rv.name,
            kind,
            residuals,
            self.copy_graph(remainder),
            self.copy_graph(omitted),
            distribution,
            value,
        )

    def _build_masked_term(
        self, name: str, full: Tensor, missing: Tensor, value: Tensor
    ) -> DensityTerm:
        """Return the term of the observed entries of `full`, whose entries are independent."""
        filled = pt.full(self.get_shape(full), value[0], dtype=value.dtype)[~missing].set(value)
        log_density = self.copy_graph(pm.logp(full, filled, warn_rvs=False)[~missing])
        return DensityTerm(
            name, "observed", (), log_density, self.copy_graph(ZERO_LOG_DENSITY), full, value
        )


def _find_support_restriction(distribution: Tensor, transform: Transform | None) -> str | None:
    if not distribution.dtype.startswith("float"):
        return "it is discrete"
    if transform is None or isinstance(transform, SupportPreservingTransform):
        return None
    if transform.name == ZeroSumTransform.name:  # pymc.dims has an unrelated class for it
        axes = getattr(transform, "dims", None) or transform.zerosum_axes
        ops = (x.owner.op for x in ancestors([distribution]) if x.owner)
        op = next(op for op in ops if not isinstance(op, DimShuffle))
        if isinstance(op, ZeroSumNormalRV) and op.ndim_supp == len(axes):
            return None
    return f"its {transform.name} transform restricts the values that it can take"


def _build_unsupported_error(name: str, reason: str) -> NotGaussianError:
    return NotGaussianError(f"{name} cannot be proved Gaussian: {reason}", name)
