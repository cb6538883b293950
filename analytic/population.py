"""Regression, correlation and shrinkage, computed from the covariance of a population."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from gausstwin.analytic.linear_system import linear_system
from gausstwin.analytic.regression import regression as fit_regression
from gausstwin.core.arrays import Array, Data
from gausstwin.core.labels import format_label_at, get_unique_labels
from gausstwin.inputs import validation
from gausstwin.inputs.indexing import resolve_indexer
from gausstwin.linalg.base import AffineSolver
from gausstwin.linalg.moments import DiagonalSolver
from gausstwin.results.gaussian import Gaussian

# A covariance is rounded at 1e-16, so a residual sd below about √1e-16 is effectively 0.
COLLINEARITY_RTOL = 1e-7


class Regression(NamedTuple):
    """y = intercept + slope·x + ε, where ε is independent of x. The lecture calls the slope A.

    So (x, y − slope·x) has the covariance blockdiag(`predictor_cov`, `residual_cov`).
    """

    intercept: Array
    slope: Array
    predictor_cov: Array
    residual_cov: Array


def moments(data: Data) -> Gaussian:
    """Compute the Gaussian with the mean and covariance (divisor N) of a population.

    Parameters
    ----------
    data : shape (N, D)
        One row per member. Column names become the result's labels. Costs O(ND²).

    Examples
    --------
    >>> moments([[1, 3], [2, 2], [3, 1]]).cov.round(3)
    array([[ 0.667, -0.667],
           [-0.667,  0.667]])
    """
    values, _, columns = validation.parse_matrix("data", data)
    mean = values[0] + (values - values[0]).mean(axis=0)  # exact for a constant column
    root = np.linalg.qr(values - mean, mode="r").T / np.sqrt(len(values))
    white_noise = DiagonalSolver(np.zeros(root.shape[1]), np.ones(root.shape[1]))
    return Gaussian.from_solver(
        AffineSolver(white_noise, root, mean), None, {"component": get_unique_labels(columns)}
    )


def correlation(joint: Gaussian) -> Array:
    """Compute the correlation matrix, ρᵢⱼ = Σᵢⱼ/(σᵢσⱼ), of shape (D, D).

    Examples
    --------
    >>> correlation(moments([[1, 3], [2, 2], [3, 1]])).round(12)
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    sd = _check_gaussian(joint).solver.sd
    if not sd.all():
        label = format_label_at(joint._labels, int(np.argmin(sd)))
        raise ValueError(f"joint's entry {label} is constant, so has no correlation; drop it")
    return np.asarray(np.clip(joint.cov / sd / sd[:, None], -1, 1))


def regression(joint: Gaussian, predictors: Data) -> Regression:
    """Regress the other entries y on some entries x: slope = Σ_yx Σ_xx⁻¹.

    This is the limit of least squares on a large sample. It takes one QR factorisation of a root
    of Σ, in O(D³), and subtracts no variances.

    Parameters
    ----------
    joint : Gaussian
        The population, perhaps from `moments`.
    predictors : positions or labels
        The entries x, as in `Gaussian.marginal`.

    Returns
    -------
    Regression
        `slope` has one row per entry of y and one column per predictor.

    Examples
    --------
    >>> line = regression(Gaussian([0, 1], [[4, 2], [2, 2]]), [0])
    >>> line.intercept.round(12), line.slope.round(12), line.residual_cov.round(12)
    (array([1.]), array([[0.5]]), array([[1.]]))
    """
    solver, x = _check_gaussian(joint).solver, resolve_indexer(joint._labels, predictors).ravel()
    y, n = np.setdiff1d(np.arange(solver.size), x), len(x)
    if not len(y):
        raise ValueError("predictors covers every entry; leave at least one to predict")
    root = solver.select_marginal(np.r_[x, y]).apply_covariance_root_transpose(np.eye(n + len(y)))
    R = np.linalg.qr(np.vstack([root, np.zeros((n, root.shape[1]))]), mode="r")
    if (is_collinear := np.abs(R.diagonal()[:n]) <= COLLINEARITY_RTOL * solver.sd[x]).any():
        raise ValueError(
            f"predictor {format_label_at(joint._labels, x[np.argmax(is_collinear)])} is constant, "
            f"or "
            "collinear with those before it, so the slope is not identifiable; drop it"
        )
    slope, residual = solve_triangular(R[:n, :n], R[:n, n:]).T, R[n:, n:]
    intercept = solver.mean[y] - slope @ solver.mean[x]
    return Regression(intercept, slope, R[:n, :n].T @ R[:n, :n], residual.T @ residual)


def block_diagonalise(cov: Data, first: Data) -> Regression:
    """Find A = Σ₂₁Σ₁₁⁻¹, for which x₁ and x₂ − A·x₁ are uncorrelated, and their covariances.

    Parameters
    ----------
    cov : shape (D, D)
    first : positions or labels
        The entries of x₁. The cost is that of `regression`.

    Examples
    --------
    >>> blocks = block_diagonalise([[1, 0.8], [0.8, 1]], [0])
    >>> blocks.slope.round(12), blocks.predictor_cov.round(12), blocks.residual_cov.round(12)
    (array([[0.8]]), array([[1.]]), array([[0.36]]))
    """
    labels = validation.parse_matrix("cov", cov).index
    solver = Gaussian(np.zeros(len(labels)), cov).solver
    return regression(
        Gaussian.from_solver(solver, None, {"component": get_unique_labels(labels)}), first
    )


def regression_to_mean(x: Data, *, correlation: Data, mean: Data = 0, sd: Data = 1) -> Gaussian:
    """Predict a second measurement from the first: y | x ~ N(μ + ρ(x − μ), σ²(1 − ρ²)).

    Parameters
    ----------
    x : number or array
        First measurements, such as fathers' heights. The result has their shape and labels.
    correlation : float
        ρ, from −1 to 1.
    mean, sd : float
        μ and σ, which the two measurements share.

    Examples
    --------
    >>> son = regression_to_mean(75, correlation=0.6, mean=70, sd=2.5)
    >>> float(son.mean), float(son.sd)
    (73.0, 2.0)
    """
    rho, mean = (
        validation.parse_float("correlation", correlation),
        validation.parse_float("mean", mean),
    )
    sd, (x, labels, _) = validation.parse_float("sd", sd), validation.parse_finite_array("x", x)
    if abs(rho) > 1:
        raise ValueError(f"correlation is {rho:g}; it must lie from −1 to 1")
    if sd < 0:
        raise ValueError(f"sd is {sd:g}; it cannot be negative")
    forecast = Gaussian(mean + rho * (x - mean), sd**2 * (1 - rho) * (1 + rho))
    coords = {"component": get_unique_labels(labels)} if x.ndim == 1 else {}
    return Gaussian.from_solver(forecast.solver, x.shape, coords)


def shrinkage_weight(*, prior_cov: Data, noise_cov: Data, readings: int = 1) -> Array:
    """Compute the weight W = Σ₀(Σ₀ + R/N)⁻¹ of the data in the posterior mean, W·ȳ + (I − W)·μ₀.

    Parameters
    ----------
    prior_cov, noise_cov : variances, or shape (D, D)
        Σ₀ and R. An infinite prior variance is flat. Two numbers give a number.
    readings : int
        The number of observations, N. The cost is O(D⁴), independent of N.

    Examples
    --------
    >>> round(float(shrinkage_weight(prior_cov=5, noise_cov=1)), 4)
    0.8333
    """
    prior, noise = (
        validation.parse_labelled_array("prior_cov", prior_cov),
        validation.parse_labelled_array("noise_cov", noise_cov),
    )
    labels = max(prior.index, noise.index, range(1), key=len)
    prior_cov = validation.parse_covariance("prior_cov", prior_cov, labels, flat=True)
    observation_count = validation.parse_integer("readings", readings, 1)
    cov = validation.parse_covariance("noise_cov", noise_cov, labels) / observation_count
    identity = np.eye(len(labels))
    posterior_means = [
        linear_system(identity, y, prior_mean=0, prior_cov=prior_cov, noise_cov=cov).mean
        for y in identity
    ]
    weight = np.column_stack(posterior_means)
    return weight if prior.values.ndim or noise.values.ndim else weight[0, 0]


def ridge(X: Data, y: Data, *, penalty: Data, intercept: bool = False) -> Array:
    """Minimise ‖y − Xβ‖² + λ‖β‖², by computing the posterior mode when σ²/τ² = λ.

    Parameters
    ----------
    X, y, intercept
        As in `analytic.regression`, which also gives the uncertainty. No intercept is penalised.
    penalty : float
        λ. Zero gives least squares.

    Examples
    --------
    >>> ridge([[1]], [2], penalty=4).round(12)
    array([0.4])
    """
    penalty = validation.parse_float("penalty", penalty)
    if penalty < 0:
        raise ValueError(f"penalty is {penalty:g}; it cannot be negative")
    prior_sd = penalty**-0.5 if penalty else np.inf
    return fit_regression(X, y, noise_sd=1, prior_sd=prior_sd, intercept=intercept).mean


def _check_gaussian(joint: Gaussian) -> Gaussian:
    if not isinstance(joint, Gaussian):
        raise ValueError(
            f"joint is a {type(joint).__name__}; pass Gaussian(mean, cov), or moments(data)"
        )
    return joint
