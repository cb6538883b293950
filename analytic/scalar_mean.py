"""An unknown number, from noisy observations of it."""

import numpy as np

from gausstwin import arguments
from gausstwin.core.arrays import Data
from gausstwin.default_priors import choose_scalar_mean_priors
from gausstwin.estimation.regression import DiagonalPrior, RegressionProblem, build_observation_rows
from gausstwin.results.posterior import Posterior
from gausstwin.results.scale_model import ScaleModel


def scalar_mean(
    y: Data, *, noise_sd: Data = None, prior_mean: Data = 0, prior_sd: Data = None
) -> Posterior:
    """The posterior of x ~ N(μ₀, 1/λ₀) given observations yᵢ ~ N(x, 1/λ_y).

    It is N(μ_N, 1/λ_N), with λ_N = λ₀ + Nλ_y and μ_N = (Nλ_y·ȳ + λ₀μ₀)/λ_N.

    Parameters
    ----------
    y : array_like, shape (N,)
        NaN is a missing observation.
    noise_sd : float or array_like, optional
        1/√λ_y: one number or one per observation; 0 is noise-free.
        If None, it is integrated out.
    prior_mean : float
    prior_sd : float, optional
        1/√λ₀; `np.inf` is flat. If None, it is integrated out.

    Returns
    -------
    Posterior
        Of the scalar `x`, in O(N) time.

    Examples
    --------
    >>> from gausstwin import analytic
    >>> fit = analytic.scalar_mean([3], noise_sd=1, prior_mean=0, prior_sd=1)
    >>> float(fit.mean), round(float(fit.sd) ** 2, 12)
    (1.5, 0.5)
    """
    data = arguments.parse_scalar_mean_arguments(
        y, noise_sd=noise_sd, prior_mean=prior_mean, prior_sd=prior_sd
    )
    unspecified = data.prior_sd is None
    sd = np.array([1.0 if unspecified else data.prior_sd])
    prior = DiagonalPrior(np.array([data.prior_mean]), sd, unspecified)
    observations = build_observation_rows(np.ones((len(data.y), 1)), data.y, data.noise_sd)
    problem = RegressionProblem(prior, observations, data.noise_sd)
    return ScaleModel(data, problem, choose_scalar_mean_priors).build_posterior()
