"""An unknown number, observed several times; or one for each of several groups."""

from typing import Unpack

import numpy as np
import pymc as pm

from gausstwin import arguments, default_priors
from gausstwin.core.arrays import Data
from gausstwin.models.densities.coords import create_model
from gausstwin.models.densities.hyperpriors import (
    Hyperparameters,
    add_hyperparameter,
    get_fixed_value,
    get_prior_or_value,
    get_validation_placeholder,
)
from gausstwin.models.densities.likelihoods import (
    Likelihood,
    LikelihoodOptions,
    get_noise_placeholder,
)
from gausstwin.models.densities.observations import ObservationModel
from gausstwin.models.densities.priors import add_latent_variable
from gausstwin.models.pooling import pool_means
from gausstwin.models.reparametrisation import reparametrise_scalar_mean


def build_scalar_mean_model(
    data: arguments.ScalarMeanArguments,
    observations: ObservationModel,
    hyperparameters: Hyperparameters,
) -> pm.Model:
    """x ~ N(μ₀, σ₀²), and each yᵢ ~ N(x, σ²)."""
    with create_model({}) as model:
        prior_sd = add_hyperparameter("prior_sd", hyperparameters)
        noise_sd = add_hyperparameter("noise_sd", hyperparameters)
        prior = pm.Normal.dist(data.prior_mean, prior_sd)
        x = add_latent_variable("x", prior, observations.constraints)
        observations.add_likelihood(pm.Normal.dist(x, noise_sd))
    return model


def scalar_mean(
    y: Data,
    *,
    noise_sd: Data = None,
    prior_mean: Data = None,
    prior_sd: Data = None,
    groups: Data = None,
    likelihood: Likelihood = "normal",
    **options: Unpack[LikelihoodOptions],
) -> pm.Model:
    """x ~ N(μ₀, σ₀²), and each observation yᵢ ~ N(x, σ²).

    Parameters
    ----------
    y : array_like of shape (N,)
        NaN is a missing observation.
    noise_sd : float, array_like of shape (N,) or a PyMC ``.dist()``, optional
        σ; 0 is noise-free. If unspecified, it has a weak default prior.
    prior_mean : float, optional
        μ₀, which is 0 by default. With `groups` it is unknown by default, and may be a prior.
    prior_sd : float or a PyMC ``.dist()``, optional
        σ₀; infinity is flat. If unspecified, it has a weak default prior.
    groups : array_like of shape (N,), optional
        Each observation's group. Every group then has an x of its own, drawn from the one prior,
        which pools them in part.
    likelihood, **options
        Another likelihood for the predictor x, with its keywords; see `smooth`.

    Returns
    -------
    pm.Model
        The latent variable is `x`, along `group` if there are groups. A gradient costs O(N).

    Examples
    --------
    >>> scalar_mean([1, 3], noise_sd=1, prior_mean=0, prior_sd=1).free_RVs
    [x]
    >>> scalar_mean([1, 3, 2, 6], noise_sd=1, groups=["a", "a", "b", "b"]).free_RVs
    [prior_mean, prior_sd, x]
    """
    fixed_mean = prior_mean if groups is None else get_fixed_value(prior_mean)
    data = arguments.parse_scalar_mean_arguments(
        y,
        noise_sd=get_noise_placeholder(noise_sd, likelihood),
        prior_mean=0 if fixed_mean is None else fixed_mean,
        prior_sd=get_validation_placeholder(prior_sd),
    )
    noise_sd = get_prior_or_value(noise_sd, data.noise_sd)
    prior_sd = get_prior_or_value(prior_sd, data.prior_sd)
    if groups is not None:
        prior_mean = prior_mean if fixed_mean is None else data.prior_mean
        return pool_means(data, groups, noise_sd, prior_mean, prior_sd, likelihood, options)

    ones = np.ones((len(data.y), 1))
    observations = ObservationModel(data, ones, noise_sd, likelihood, options)
    observations.check_separation(ones[:, [data.prior_sd == np.inf]], "x")
    gaussian = observations.approximate(data, prior_sd=get_fixed_value(prior_sd))
    defaults = default_priors.choose_scalar_mean_priors(gaussian, observations.min_scale)
    hyperparameters = observations.collect_hyperparameters(defaults, prior_sd=prior_sd)
    observations.handle_ties([ones], hyperparameters)
    model = build_scalar_mean_model(data, observations, hyperparameters)
    return reparametrise_scalar_mean(model, data, observations, hyperparameters)
