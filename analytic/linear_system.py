"""Theorem 2: Bayes' rule for a linear Gaussian system."""

import numpy as np

from gausstwin import arguments
from gausstwin.core.arrays import Data
from gausstwin.linalg.covariance import build_decorrelated_system
from gausstwin.linalg.dense import DenseSolver
from gausstwin.linalg.systems import stack_systems
from gausstwin.results.linear import LinearPosterior
from gausstwin.results.posterior import Posterior


def linear_system(
    A: Data, y: Data, *, b: Data = 0, prior_mean: Data, prior_cov: Data, noise_cov: Data
) -> Posterior:
    """The posterior of x ~ N(μ, Σ) given y ~ N(A·x + b, R).

    It is N(m, S), with S⁻¹ = Σ⁻¹ + AᵀR⁻¹A and m = S(AᵀR⁻¹(y − b) + Σ⁻¹μ). The evidence is
    N(y | Aμ + b, R + AΣAᵀ). No inverse is formed, so both covariances may be singular.

    Parameters
    ----------
    A : array_like, shape (N, D)
    y : array_like, shape (N,)
        NaN is a missing observation.
    b : array_like, shape (N,), optional
    prior_mean : array_like, shape (D,)
    prior_cov : array_like
        Σ: a D × D matrix, its diagonal, or one variance. An infinite variance is a flat prior.
    noise_cov : array_like
        R: an N × N matrix, its diagonal, or one variance. A zero variance is noise-free.

    Returns
    -------
    Posterior
        Of `x`, shape (D,), in O((N + D)·D²) time; a full R adds O(N³).

    Examples
    --------
    >>> from gausstwin import analytic
    >>> fit = analytic.linear_system([[1]], [2], prior_mean=0, prior_cov=1, noise_cov=1)
    >>> fit.mean.tolist(), fit.cov.round(12).tolist()
    ([1.0], [[0.5]])
    """
    data = arguments.parse_linear_system_arguments(
        A, y, b=b, prior_mean=prior_mean, prior_cov=prior_cov, noise_cov=noise_cov
    )
    prior = build_decorrelated_system(
        np.eye(len(data.prior_mean)), data.prior_mean, data.prior_cov
    )  # x ~ N(μ, Σ)
    observations = build_decorrelated_system(
        data.A, data.y - data.b, data.noise_cov
    )  # y ~ N(A·x + b, R)
    return LinearPosterior(
        DenseSolver(stack_systems(prior, observations)), data, prior, observations
    )
