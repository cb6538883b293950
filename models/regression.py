"""Bayesian linear regression."""

from typing import Unpack

import numpy as np
import pymc as pm

from gausstwin import arguments, default_priors
from gausstwin.core.arrays import Data
from gausstwin.models.densities.coords import create_model
from gausstwin.models.densities.hyperpriors import (
    Hyperparameters,
    add_hyperparameter,
    add_local_scales,
    get_fixed_value,
    get_prior_or_value,
    get_validation_placeholder,
    multiply_sd,
)
from gausstwin.models.densities.likelihoods import (
    Likelihood,
    LikelihoodOptions,
    get_noise_placeholder,
)
from gausstwin.models.densities.observations import ObservationModel
from gausstwin.models.densities.priors import add_latent_variable
from gausstwin.models.prediction import PredictionContext
from gausstwin.models.reparametrisation import reparametrise_regression


def build_regression_model(
    data: arguments.RegressionArguments,
    observations: ObservationModel,
    hyperparameters: Hyperparameters,
    prior: str = "normal",
) -> pm.Model:
    """β ~ N(0, τ²I), and y ~ N(Xβ, σ²I). Local scales give β heavy tails."""
    X = observations.design
    with create_model(data.coords) as model:
        prior_sd = add_hyperparameter("prior_sd", hyperparameters) * np.ones(len(data.columns))
        noise_sd = add_hyperparameter("noise_sd", hyperparameters)
        if data.prior_sd is None:  # τ applies to the standardised columns
            prior_sd /= default_priors.compute_column_scales(data)
        if prior != "normal":
            prior_sd = multiply_sd(prior_sd, add_local_scales(prior, "weight", data.columns))
        if data.intercept:  # which has a flat prior
            prior_sd = pm.math.concatenate([np.array([np.inf]), prior_sd])
        beta = add_latent_variable(
            "beta",
            pm.Normal.dist(0, prior_sd, shape=X.shape[1]),
            observations.constraints,
            dims="feature",
        )
        observations.add_likelihood(pm.Normal.dist(X @ beta, noise_sd))
    return model


def regression(
    X: Data,
    y: Data,
    *,
    noise_sd: Data = None,
    prior_sd: Data = None,
    intercept: bool = False,
    prior: str = "normal",
    likelihood: Likelihood = "normal",
    **options: Unpack[LikelihoodOptions],
) -> pm.Model:
    """β ~ N(0, τ²I), and y ~ N(Xβ, σ²I).

    Parameters
    ----------
    X, y : array_like of shapes (N, P) and (N,)
        NaN in y is a missing observation.
    noise_sd : float, array_like of shape (N,) or a PyMC ``.dist()``, optional
        σ; 0 is noise-free. If unspecified, it has a weak default prior.
    prior_sd : float, array_like of shape (P,) or a PyMC ``.dist()``, optional
        τ; infinity is flat. If unspecified, it has a weak default prior and applies to the
        standardised columns, so that their units do not matter.
    intercept : bool
        Whether to add a first coefficient, "intercept", with a flat prior.
    prior : {"normal", "laplace", "student_t", "horseshoe"}
        The distribution of each coefficient, which τ scales.
    likelihood, **options
        Another likelihood for the predictor Xβ, with its keywords; see `smooth`.

    Returns
    -------
    pm.Model
        The latent variable is `beta`, along `feature`. Building costs O(NP² + P³), and a gradient
        O(NP + P²). `predict` takes the model and its draws to new rows.

    Examples
    --------
    >>> regression([0, 1, 2], [1, 3, 4], noise_sd=1, prior_sd=10, intercept=True).free_RVs
    [beta]
    >>> regression(np.eye(3), [0, 1, 1], likelihood="bernoulli", prior="horseshoe").free_RVs
    [prior_sd, local_scale, beta]
    """
    data = arguments.parse_regression_arguments(
        X,
        y,
        noise_sd=get_noise_placeholder(noise_sd, likelihood),
        prior_sd=get_validation_placeholder(prior_sd),
        intercept=intercept,
    )
    noise_sd = get_prior_or_value(noise_sd, data.noise_sd)
    prior_sd = get_prior_or_value(prior_sd, data.prior_sd)
    X = data.build_design_matrix()[0]
    sd = np.broadcast_to(1.0 if data.prior_sd is None else data.prior_sd, len(data.columns))
    sd = np.append([np.inf] * data.intercept, sd)
    observations = ObservationModel(data, X, noise_sd, likelihood, options)
    observations.check_separation(X[:, sd == np.inf], "beta")
    gaussian = observations.approximate(data, prior_sd=get_fixed_value(prior_sd))
    defaults = default_priors.choose_regression_priors(gaussian, observations.min_scale)
    hyperparameters = observations.collect_hyperparameters(defaults, prior_sd=prior_sd)
    observations.handle_ties([X if sd.all() else X[:, sd > 0]], hyperparameters)
    model = build_regression_model(data, observations, hyperparameters, prior)
    model.prediction_context = PredictionContext(data, observations)
    return reparametrise_regression(model, data, observations, hyperparameters)
