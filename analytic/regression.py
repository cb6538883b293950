"""Bayesian linear regression."""

import numpy as np

from gausstwin import arguments
from gausstwin.core.arrays import Array, Data
from gausstwin.default_priors import choose_regression_priors, compute_column_scales
from gausstwin.estimation.regression import (
    DiagonalPrior,
    InterceptMatrix,
    RegressionProblem,
    build_observation_rows,
)
from gausstwin.linalg.systems import LeastSquaresSystem
from gausstwin.results.posterior import Posterior
from gausstwin.results.scale_model import RegressionPosterior, ScaleModel


def regression(
    X: Data, y: Data, *, noise_sd: Data = None, prior_sd: Data = None, intercept: bool = False
) -> Posterior:
    """The posterior of β ~ N(0, τ²I) given y ~ N(Xβ, σ²I).

    It is N((XᵀX + λI)⁻¹Xᵀy, σ²(XᵀX + λI)⁻¹) with λ = σ²/τ², so its mean is the ridge estimate.
    With a flat prior and σ unspecified, `.plug_in` has the classical estimates and standard errors.

    Parameters
    ----------
    X : array_like, shape (N, P)
        Column names label the coefficients.
    y : array_like, shape (N,)
        NaN is a missing observation.
    noise_sd : float or array_like, optional
        σ: one number or one per observation; 0 is noise-free.
        If None, it is integrated out.
    prior_sd : float or array_like, optional
        τ: one number or one per column of X; `np.inf` is flat. If None, one τ on the
        standardised columns is integrated out, so that no column's units matter.
    intercept : bool
        Whether to put an intercept, with a flat prior, before the other coefficients.

    Returns
    -------
    Posterior
        Of `beta`, shape (P,) or (P + 1,), in O(N·P·min(N, P)) time.

    Examples
    --------
    >>> import numpy as np
    >>> from gausstwin import analytic
    >>> fit = analytic.regression([0, 1, 2], [1, 2, 6], prior_sd=np.inf, intercept=True)
    >>> fit.plug_in.mean.tolist(), fit.plug_in.sd.round(4).tolist()
    ([0.5, 2.5], [1.118, 0.866])
    >>> round(float(fit.predict([3]).mean[0]), 9)
    8.0
    """
    data = arguments.parse_regression_arguments(
        X, y, noise_sd=noise_sd, prior_sd=prior_sd, intercept=intercept
    )
    prior = build_prior(data, compute_column_scales(data) if data.prior_sd is None else None)
    problem = RegressionProblem(prior, build_observations(data), data.noise_sd)
    model = ScaleModel(data, problem, choose_regression_priors, RegressionPosterior)
    return model.build_posterior()


def build_prior(data: arguments.RegressionArguments, column_scales: Array | None) -> DiagonalPrior:
    """βⱼ ~ N(0, τ²), or N(0, (τ / column_scales[j])²) with τ unspecified. An intercept is flat."""
    sd = np.asarray(data.prior_sd if column_scales is None else 1 / column_scales)
    sd = np.append([np.inf] * data.intercept, np.broadcast_to(sd, len(data.columns)))
    return DiagonalPrior(np.zeros(len(sd)), sd, unspecified=data.prior_sd is None)


def build_observations(data: arguments.RegressionArguments) -> LeastSquaresSystem:
    """y ~ N(Xβ, σ²I)."""
    rows = build_observation_rows(data.X, data.y, data.noise_sd)
    return rows._replace(matrix=InterceptMatrix(rows.matrix)) if data.intercept else rows
