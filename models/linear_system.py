"""Theorem 2: a Gaussian vector, observed through a linear map with Gaussian noise."""

from typing import Unpack

import numpy as np
import pymc as pm

from gausstwin import arguments
from gausstwin.core.arrays import Data
from gausstwin.models.densities.coords import create_model
from gausstwin.models.densities.likelihoods import Likelihood, LikelihoodOptions
from gausstwin.models.densities.priors import add_latent_variable
from gausstwin.models.densities.vector_observations import (
    VectorObservationModel,
    get_noise_cov_placeholder,
)
from gausstwin.models.reparametrisation import reparametrise_linear_system


def build_linear_system_model(
    data: arguments.LinearSystemArguments, observations: VectorObservationModel
) -> pm.Model:
    """x ~ N(μ, Σ), and y ~ N(Ax + b, R), where a diagonal R is stored as a vector."""
    with create_model(data.coords) as model:
        prior = pm.MvNormal.dist(data.prior_mean, data.prior_cov)
        x = add_latent_variable("x", prior, observations.constraints, dims="component")
        mean, R = data.A @ x + data.b, data.noise_cov
        y = pm.MvNormal.dist(mean, R) if R.ndim == 2 else pm.Normal.dist(mean, np.sqrt(R))
        observations.add_likelihood(y)
    return model


def linear_system(
    A: Data,
    y: Data,
    *,
    b: Data = 0,
    prior_mean: Data,
    prior_cov: Data,
    noise_cov: Data = None,
    likelihood: Likelihood = "normal",
    **options: Unpack[LikelihoodOptions],
) -> pm.Model:
    """x ~ N(μ, Σ), and y ~ N(Ax + b, R).

    Parameters
    ----------
    A, y, b : array_like of shapes (N, D), (N,) and (N,)
        NaN in y is a missing observation.
    prior_mean, prior_cov : array_like of shapes (D,) and (D, D)
        μ and Σ, which may be singular. An infinite variance is a flat prior.
    noise_cov : array_like of shape (N, N) or (N,), or float
        R, which may be singular. Omit it for a likelihood that has no noise scale.
    likelihood, **options
        Another likelihood for the predictor Ax + b, with its keywords; see `smooth`.

    Returns
    -------
    pm.Model
        The latent variable is `x`, along `component`. A gradient costs O(ND + D²), and O(N²) more
        for correlated noise.

    Examples
    --------
    >>> linear_system([[1, 1]], [2], prior_mean=0, prior_cov=1, noise_cov=0.1).free_RVs
    [x]
    """
    noise_cov = get_noise_cov_placeholder(noise_cov, likelihood)
    data = arguments.parse_linear_system_arguments(
        A, y, b=b, prior_mean=prior_mean, prior_cov=prior_cov, noise_cov=noise_cov
    )
    observations = VectorObservationModel(data, data.A, data.b, likelihood, options)
    model = build_linear_system_model(data, observations)
    return reparametrise_linear_system(model, data, observations)
