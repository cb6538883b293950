"""Properties of a user's model that are read before its graph is copied."""

from collections.abc import Iterable
from typing import Any

import pymc as pm
from pymc.distributions.distribution import DiracDeltaRV, PartialObservedRV
from pymc.distributions.multivariate import ICARRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import NormalRV

from gausstwin.core.errors import InputError
from gausstwin.core.formatting import format_names
from gausstwin.graph.interpreter import Tensor


def check_icar_scales(model: pm.Model) -> None:
    """Reject an unknown `sigma` of `pm.ICAR`, unless a Potential may supply its normaliser."""
    for rv in model.basic_RVs:
        if not isinstance(rv.owner.op, ICARRV):
            continue
        scales = _find_parents(model, [rv.owner.op.dist_params(rv.owner)[1]])
        if scales and scales.isdisjoint(_find_parents(model, model.potentials)):
            name = format_names(scales)
            raise InputError(
                f"{rv.name} is a pm.ICAR whose sigma depends on {name}, but PyMC's density omits "
                f"the normaliser in sigma, so the posterior of {name} would be wrong. Scale a "
                f'standard field instead: {min(scales)} * pm.ICAR("{rv.name}", W=W)'
            )


def find_deferred_variables(model: pm.Model) -> set[str]:
    """Return the free variables that can be computed or drawn after the others.

    These are point masses, and non-Gaussian missing observations on which no term depends.
    """
    deferred = {rv.name for rv in model.free_RVs if isinstance(rv.owner.op, DiracDeltaRV)}
    observed = {rv.name for rv in model.observed_RVs}
    missing = {
        rv.name
        for rv in model.free_RVs
        if rv.name.removesuffix("_unobserved") + "_observed" in observed
        and rv.name.endswith("_unobserved")
        and not isinstance(rv.owner.op, NormalRV)  # these are part of the Gaussian field
        and not (isinstance(rv.owner.op, PartialObservedRV) and rv.owner.op.ndim_supp)
        and _can_be_drawn(rv)
    }
    if not missing:
        return deferred
    parameters = [x for rv in model.basic_RVs for x in rv.owner.inputs]
    data = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    return deferred | missing - _find_parents(model, parameters + data + model.potentials)


def _can_be_drawn(rv: Tensor) -> bool:
    """False for a `CustomDist` without a `random` function."""
    operations: list[Any] = [x.owner.op for x in ancestors([rv]) if x.owner]
    functions = [getattr(op, "_random_fn", None) for op in operations]
    return not any(
        getattr(getattr(f, "func", f), "__name__", "") == "default_not_implemented"
        for f in functions
    )


def _find_parents(model: pm.Model, graphs: Iterable[Tensor]) -> set[str]:
    """The names of the free variables that the graphs use directly."""
    free = set(model.free_RVs)
    return {x.name for x in ancestors(graphs, model.basic_RVs) if x in free}
