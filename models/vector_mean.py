"""An unknown vector, observed several times or by several sensors."""

from typing import Unpack

import numpy as np
import pymc as pm

from gausstwin import arguments
from gausstwin.core.arrays import Data, check_memory_limit
from gausstwin.models.densities.coords import create_model
from gausstwin.models.densities.likelihoods import Likelihood, LikelihoodOptions
from gausstwin.models.densities.priors import add_latent_variable
from gausstwin.models.densities.vector_observations import (
    VectorObservationModel,
    get_noise_cov_placeholder,
)
from gausstwin.models.reparametrisation import reparametrise_vector_mean


def build_vector_mean_model(
    data: arguments.VectorMeanArguments, observations: VectorObservationModel
) -> pm.Model:
    """x ~ N(μ₀, Σ₀), and each yᵢ ~ N(x, Rᵢ)."""
    with create_model(data.coords) as model:
        prior = pm.MvNormal.dist(data.prior_mean, data.prior_cov)
        x = add_latent_variable("x", prior, observations.constraints, dims="component")
        observations.add_likelihood(pm.MvNormal.dist(x, data.noise_cov))
    return model


def vector_mean(
    y: Data,
    *,
    noise_cov: Data = None,
    prior_mean: Data,
    prior_cov: Data,
    likelihood: Likelihood = "normal",
    **options: Unpack[LikelihoodOptions],
) -> pm.Model:
    """x ~ N(μ₀, Σ₀), and each observation yᵢ ~ N(x, Rᵢ).

    Parameters
    ----------
    y : array_like of shape (N, D)
        NaN marks an entry that is missing.
    noise_cov : array_like of shape (D, D) or (N, D, D)
        R, or one per observation. It may be singular.
    prior_mean, prior_cov : array_like of shapes (D,) and (D, D)
        μ₀ and Σ₀, which may be singular. An infinite variance is a flat prior.
    likelihood, **options
        Another likelihood, with its keywords; see `smooth`. Exposure and trials are one number.

    Returns
    -------
    pm.Model
        The latent variable is `x`, along `component`. A gradient costs O(ND²).

    Examples
    --------
    >>> vector_mean([[0, -1], [1, 0]], noise_cov=0.01, prior_mean=0, prior_cov=100).free_RVs
    [x]
    """
    noise_cov = get_noise_cov_placeholder(noise_cov, likelihood)
    data = arguments.parse_vector_mean_arguments(
        y, noise_cov=noise_cov, prior_mean=prior_mean, prior_cov=prior_cov
    )
    count, size = int(data.observed.sum()), data.y.shape[1]
    check_memory_limit(
        count * size**2, f"Stacking {count:,} observations", "use analytic.vector_mean"
    )
    observations = VectorObservationModel(data, np.eye(size), np.zeros(size), likelihood, options)
    model = build_vector_mean_model(data, observations)
    return reparametrise_vector_mean(model, data, observations)
