"""Theorem 1: one block of a joint Gaussian, given the other."""

import numpy as np

from gausstwin import arguments
from gausstwin.core.arrays import Data
from gausstwin.linalg.covariance import build_decorrelated_system
from gausstwin.linalg.dense import DenseSolver
from gausstwin.linalg.systems import stack_systems
from gausstwin.results.linear import ConditionalPosterior
from gausstwin.results.posterior import Posterior


def conditional(y: Data, *, mean: Data, cov: Data) -> Posterior:
    """The unknown entries x₁ of a Gaussian vector, given the known ones x₂.

    x₁ | x₂ ~ N(μ₁ + Σ₁₂Σ₂₂⁻¹(x₂ − μ₂), Σ₁₁ − Σ₁₂Σ₂₂⁻¹Σ₂₁), computed without the inverse or the
    subtraction. The evidence is N(x₂ | μ₂, Σ₂₂).

    Parameters
    ----------
    y : array_like, shape (D,)
        The known values, with NaN at the unknown entries.
    mean : array_like, shape (D,)
    cov : array_like, shape (D, D)
        It may be singular.

    Returns
    -------
    Posterior
        Of `x`, the unknown entries alone, in O(D³) time.

    Examples
    --------
    >>> import numpy as np
    >>> from gausstwin import analytic
    >>> fit = analytic.conditional([np.nan, 1], mean=[0, 0], cov=[[1, 0.8], [0.8, 1]])
    >>> fit.mean.round(12).tolist(), fit.cov.round(12).tolist()
    ([0.8], [[0.36]])
    """
    data = arguments.parse_conditional_arguments(y, mean=mean, cov=cov)
    identity = np.eye(len(data.y))
    prior = build_decorrelated_system(identity, data.mean, data.cov)  # x ~ N(μ, Σ)
    observations = build_decorrelated_system(
        identity, data.y, np.zeros(len(data.y))
    )  # x₂ = y, without noise
    return ConditionalPosterior(DenseSolver(stack_systems(prior, observations)), data)
