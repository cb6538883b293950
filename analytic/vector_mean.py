"""An unknown vector, from noisy observations of it."""

import numpy as np

from gausstwin import arguments
from gausstwin.core.arrays import Data
from gausstwin.estimation.vectors import stack_observations
from gausstwin.linalg.covariance import build_decorrelated_system
from gausstwin.linalg.dense import DenseSolver
from gausstwin.linalg.systems import stack_systems
from gausstwin.results.linear import VectorPosterior
from gausstwin.results.posterior import Posterior


def vector_mean(y: Data, *, noise_cov: Data, prior_mean: Data, prior_cov: Data) -> Posterior:
    """The posterior of x ~ N(μ₀, Σ₀) given observations yᵢ ~ N(x, Rᵢ).

    It is N(μ_N, Σ_N), with Σ_N⁻¹ = Σ₀⁻¹ + ∑Rᵢ⁻¹ and μ_N = Σ_N(Σ₀⁻¹μ₀ + ∑Rᵢ⁻¹yᵢ).

    Parameters
    ----------
    y : array_like, shape (N, D)
        One observation per row. NaN marks a component that an observation lacks.
    noise_cov : array_like, shape (D, D) or (N, D, D)
        One covariance, or one per observation (sensor fusion).
    prior_mean : array_like, shape (D,)
    prior_cov : array_like, shape (D, D)
        An infinite variance is a flat prior.

    Returns
    -------
    Posterior
        Of `x`, shape (D,), in O(N·D³) time. `.loo()` leaves out whole observations.

    Examples
    --------
    >>> import numpy as np
    >>> from gausstwin import analytic
    >>> sensors = [0.05 * np.eye(2), 0.01 * np.eye(2)]
    >>> fit = analytic.vector_mean(
    ...     [[0, -1], [1, 0]], noise_cov=sensors, prior_mean=0, prior_cov=np.inf
    ... )
    >>> (6 * fit.mean).round(12).tolist()
    [5.0, -1.0]
    """
    data = arguments.parse_vector_mean_arguments(
        y, noise_cov=noise_cov, prior_mean=prior_mean, prior_cov=prior_cov
    )
    prior = build_decorrelated_system(
        np.eye(len(data.prior_mean)), data.prior_mean, data.prior_cov
    )  # x ~ N(μ₀, Σ₀)
    observations = stack_observations(data, np.arange(len(data.y)))  # yᵢ ~ N(x, Rᵢ)
    return VectorPosterior(
        DenseSolver(stack_systems(prior, observations)), data, prior, observations
    )
