"""Each term of a formula as a variable of the current model, and its values on the table's rows."""

from collections.abc import Mapping
from functools import singledispatch
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from gausstwin.core.arrays import Array
from gausstwin.distributions.areas import BYM2, ICAR
from gausstwin.distributions.groups import GroupEffects
from gausstwin.distributions.spline import Spline
from gausstwin.distributions.time_series import AR1, RandomWalk, Seasonal
from gausstwin.formula.terms import time_series
from gausstwin.formula.terms.areas import BYM2Term, ICARTerm
from gausstwin.formula.terms.base import Rows
from gausstwin.formula.terms.groups import GroupTerm
from gausstwin.formula.terms.process import ProcessTerm
from gausstwin.formula.terms.spline import SplineTerm
from gausstwin.models.densities.hyperpriors import Value
from gausstwin.models.densities.process_term import GaussianProcess

type Values = Mapping[str, Value]


def add_fixed_effects(prior_sd: Array, initial_value: Array) -> TensorVariable:
    """β, with a flat prior wherever `prior_sd` is infinite."""
    options = {"dims": "feature", "initval": initial_value}
    if (is_flat := np.isinf(prior_sd)).all():
        return pm.Flat("beta", **options)
    if not is_flat.any():
        return pm.Normal("beta", 0, prior_sd, **options)
    beta = pm.Flat("beta", **options)
    proper = np.flatnonzero(~is_flat)
    pm.Potential("beta_prior", pm.logp(pm.Normal.dist(0, prior_sd[proper]), beta[proper]))
    return beta


def build_spline_basis(term: SplineTerm, rows: Rows) -> Array:
    """The map from a spline's values at its knots to its values on these rows."""
    basis = Spline.build_basis(rows.x, term.knots, 1 if term.is_periodic else None)
    return basis * rows.multipliers[:, None]


@singledispatch
def add_term(term: Any, values: Values) -> TensorVariable:
    """Add a term's variable, given the hyperparameters' `values`, and return it on the rows."""
    raise NotImplementedError(type(term))


@add_term.register
def _add_group_effects(term: GroupTerm, values: Values) -> TensorVariable:
    sds, dims = [values[name] for name in term.sd_names], tuple(term.coords)
    index, covariates = term.rows.index, term.rows.multipliers
    if len(sds) == 1:
        effects = GroupEffects(term.name, sds[0], dims=dims)[index]
        return effects if (covariates == 1).all() else effects * covariates[:, 0]
    correlations = [values[name] for name in term.correlation_names.values()] or None
    effects = GroupEffects(term.name, sds, correlations, dims=dims)
    return (effects[index] * covariates).sum(axis=1)


@add_term.register
def _add_spline(term: SplineTerm, values: Values) -> TensorVariable:
    period, sd = 1 if term.is_periodic else None, values[term.sd_name]
    at_knots = Spline(term.name, sd, term.knots, period, term.centred_x, dims=tuple(term.coords))
    return build_spline_basis(term, term.rows) @ at_knots


@add_term.register
def _add_random_walk(term: time_series.RandomWalkTerm, values: Values) -> TensorVariable:
    sd, dims = values[term.sd_name], tuple(term.coords)
    walk = RandomWalk(term.name, sd, term.order, term.is_cyclic, term.span, dims=dims)
    return walk[term.rows.index]


@add_term.register
def _add_autoregression(term: time_series.AutoregressiveTerm, values: Values) -> TensorVariable:
    series = AR1(term.name, values[term.sd_name], values[term.rho_name], dims=tuple(term.coords))
    return series[term.rows.index]


@add_term.register
def _add_season(term: time_series.SeasonalTerm, values: Values) -> TensorVariable:
    season = Seasonal(term.name, values[term.sd_name], term.period, dims=tuple(term.coords))
    return season[term.rows.index]


@add_term.register
def _add_icar(term: ICARTerm, values: Values) -> TensorVariable:
    effects = ICAR(term.name, values[term.sd_name], term.graph, dims=tuple(term.coords))
    return effects[term.rows.index]


@add_term.register
def _add_bym2(term: BYM2Term, values: Values) -> TensorVariable:
    sd, phi = values[term.sd_name], values[term.phi_name]
    return BYM2(term.name, sd, phi, term.graph, dims=tuple(term.coords))[term.rows.index]


@add_term.register
def _add_process(term: ProcessTerm, values: Values) -> TensorVariable:
    kernel = term.build_kernel(values)
    f = GaussianProcess(term.name, term.x, kernel, tuple(term.coords), term.ends)
    return f[term.rows.index]
