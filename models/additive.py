"""Mixed, additive, spatial and time-series models from one formula."""

from collections.abc import Mapping
from typing import Unpack, cast

import numpy as np
import pymc as pm

from gausstwin.core.arrays import Array, Data
from gausstwin.formula.arguments import (
    MAX_STORED_ROW_COUNT,
    AdditiveArguments,
    build_flat_columns,
    capture_namespace,
    choose_additive_priors,
    parse_additive_arguments,
)
from gausstwin.models.densities.coords import add_dim, create_model
from gausstwin.models.densities.hyperpriors import (
    Hyperparameters,
    add_hyperparameter,
    get_prior_or_value,
    is_prior,
)
from gausstwin.models.densities.likelihoods import (
    Likelihood,
    LikelihoodOptions,
    get_noise_placeholder,
)
from gausstwin.models.densities.observations import ObservationModel
from gausstwin.models.densities.terms import add_fixed_effects, add_term
from gausstwin.models.prediction import PredictionContext


def build_additive_model(
    data: AdditiveArguments, observations: ObservationModel, hyperparameters: Hyperparameters
) -> pm.Model:
    """f = offset + Xβ + ∑ₖ Zₖuₖ, where each term uₖ has its own prior, and y ~ N(f, σ²I)."""
    coords = {dim: labels for axes in data.term_coords.values() for dim, labels in axes.items()}
    with create_model(coords) as model:
        values = {name: add_hyperparameter(name, hyperparameters) for name in hyperparameters}
        f, X = data.offset, data.design.matrix
        if X.shape[1]:
            f = f + X @ add_fixed_effects(data.prior_sd, _fit_least_squares(data, observations))
        for term in data.terms.values():
            f = f + add_term(term, values)
        if len(data.y) <= MAX_STORED_ROW_COUNT:
            pm.Deterministic("f", f, dims=add_dim("point", data.coords["point"]))
        observations.add_likelihood(pm.Normal.dist(f, values["noise_sd"]))
        observations.add_weights(data.weights)
    return model


def additive(
    formula: str,
    table: Data,
    *,
    noise_sd: Data = None,
    prior_sd: Data = None,
    weights: Data = None,
    hyperparameters: Mapping[str, Data] | None = None,
    likelihood: Likelihood = "normal",
    **options: Unpack[LikelihoodOptions],
) -> pm.Model:
    """f = Xβ + ∑ₖ Zₖuₖ, where each term uₖ has a Gaussian prior, and y ~ N(f, σ²I).

    Parameters
    ----------
    formula, table, prior_sd, weights
        As in `analytic.additive`.
    noise_sd : float, array_like, column name or a PyMC ``.dist()``, optional
        σ. If unspecified, it has a weak default prior.
    hyperparameters : dict, optional
        Numbers or PyMC ``.dist()`` priors by name. A call takes its own as keywords too.
    likelihood, **options
        Another likelihood for the predictor f, with its keywords; see `smooth`. `exposure` and
        `trials` may name a column.

    Returns
    -------
    pm.Model
        Its variables are `beta`, one for each term and each unspecified hyperparameter, and for up
        to 5,000 rows `f`. A gradient is linear in the rows. Sample it with `gausstwin.sample`, and
        pass the draws to `predict` for new rows.

    Examples
    --------
    >>> table = {"cases": [2, 5, 0, 1, 7, 9], "herd": [1, 1, 2, 2, 3, 3], "size": [20] * 6}
    >>> additive("cases ~ (1 | herd)", table, likelihood="binomial", trials="size").free_RVs
    [1|herd_sd, beta, 1|herd]
    """
    given = dict(hyperparameters) if isinstance(hyperparameters, Mapping) else hyperparameters
    if isinstance(given, dict) and "noise_sd" in given:
        if noise_sd is None or noise_sd is given["noise_sd"]:
            noise_sd = given.pop("noise_sd")
        elif is_prior(noise_sd):  # whose placeholder could equal the other value
            raise ValueError("noise_sd is given both in hyperparameters and elsewhere; omit one")
    data, columns = parse_additive_arguments(
        formula,
        table,
        capture_namespace(),
        noise_sd=get_noise_placeholder(noise_sd, likelihood),
        prior_sd=prior_sd,
        weights=weights,
        hyperparameters=given,
        **options,
    )
    noise_sd, X = get_prior_or_value(noise_sd, data.noise_sd), data.design.matrix
    options, rows = cast(LikelihoodOptions, columns), data.table.observation_rows
    observations = ObservationModel(data, X, noise_sd, likelihood, options, rows, data.title)
    observations.check_separation(*build_flat_columns(data.design, data.prior_sd, data.terms))
    defaults = choose_additive_priors(observations.approximate(data), observations.min_scale)
    given = {name: parameter.given for name, parameter in data.parameters.items()}
    priors = observations.collect_hyperparameters(defaults, **given)
    observations.handle_ties([X], priors)
    model = build_additive_model(data, observations, priors)
    model.prediction_context = PredictionContext(data, observations)
    return model


def _fit_least_squares(data: AdditiveArguments, observations: ObservationModel) -> Array:
    """An initial value of β, since a flat prior would start it at 0 however large y is."""
    X, y = data.design.matrix[data.observed], (observations.pseudo_y - data.offset)[data.observed]
    is_flat, beta = np.isinf(data.prior_sd), np.zeros(X.shape[1])
    norms = np.linalg.norm(X[:, is_flat], axis=0)
    beta[is_flat] = np.linalg.lstsq(X[:, is_flat] / norms, y)[0] / norms
    return beta
