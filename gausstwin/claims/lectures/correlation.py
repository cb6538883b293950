"""Claims about least squares, correlation and regression to the mean."""

import numpy as np
from numpy.linalg import inv, norm

from gausstwin import analytic
from gausstwin.analytic import Gaussian, population
from gausstwin.claims.claim import ClaimRegistry, Values
from gausstwin.claims.generators import InstanceGenerator
from gausstwin.claims.oracles import build_population, find_minimiser
from gausstwin.core.arrays import Array

registry = ClaimRegistry("Regression and correlation")


def generate_tall_design(generator: InstanceGenerator) -> Values:
    """A regression that least squares can solve, with variances for claims that need a prior."""
    column_count = generator.sample_size()
    row_count = generator.sample_size(column_count)
    variances = {"noise_var": generator.sample_positive(), "prior_var": generator.sample_positive()}
    return {
        "X": generator.sample_design(row_count, column_count),
        "Y": generator.sample_real(row_count),
    } | variances


def _minimise_squared_error(X: Array, Y: Array) -> Values:
    """Numerical minimisation of the squared error."""
    return {"beta": find_minimiser(lambda beta: np.sum((Y - X @ beta) ** 2), X.shape[1])}


@registry.register_claim("least-squares", "L11", generate_tall_design, _minimise_squared_error)
def solve_least_squares(X: Array, Y: Array) -> Array:
    """If X has full column rank, the squared error is least at β = (XᵀX)⁻¹XᵀY."""
    return inv(X.T @ X) @ X.T @ Y


def _generate_centred_rows(generator: InstanceGenerator) -> Values:
    rows = generator.sample_real(generator.sample_size(), generator.sample_size() + 1)
    rows = np.vstack([rows, -rows.sum(0)])
    return {"X": rows[:, :-1], "Y": rows[:, -1]}


def _compute_covariances(X: Array, Y: Array) -> Values:
    """The covariance of the population whose members are the rows."""
    cov = population.moments(np.column_stack([X, Y])).cov
    return {"cov_xx": cov[:-1, :-1], "cov_xy": cov[:-1, -1]}


@registry.register_claim("population-moments", "L11", _generate_centred_rows, _compute_covariances)
def compute_population_moments(X: Array, Y: Array) -> tuple[Array, Array]:
    """Over a population of N centred rows, Σxx = XᵀX/N and Σxy = XᵀY/N, with divisor N."""
    return X.T @ X / len(X), X.T @ Y / len(X)


def _generate_joint_covariance(generator: InstanceGenerator) -> Values:
    n = generator.sample_size()
    cov = generator.sample_covariance(n + generator.sample_size())
    return {"cov": cov, "cov_xx": cov[:n, :n], "cov_xy": cov[:n, n:]}


def _fit_population(cov: Array, cov_xx: Array) -> Values:
    """Least squares on a population that has exactly these covariances."""
    X, Y = np.split(build_population(cov), [len(cov_xx)], axis=1)
    return {"beta": np.linalg.lstsq(X, Y)[0]}


@registry.register_claim(
    "population-regression", "L11", _generate_joint_covariance, _fit_population
)
def compute_population_coefficients(cov_xx: Array, cov_xy: Array) -> Array:
    """Over a population, least squares gives β = Σxx⁻¹Σxy = Aᵀ, where E[y|x] = Ax."""
    A = cov_xy.T @ inv(cov_xx)
    return A.T


def _generate_paired_data(generator: InstanceGenerator) -> Values:
    n = generator.sample_size(3)
    while True:
        x, y = generator.sample_real(2, n)
        if min(np.ptp(x), np.ptp(y)) > 0.3:
            return {"x": x, "y": y}


def _compute_correlation(x: Array, y: Array) -> Values:
    """The signed geometric mean of the slopes of y on x and of x on y."""
    y_on_x, x_on_y = np.polyfit(x, y, 1)[0], np.polyfit(y, x, 1)[0]
    return {"rho": np.sign(y_on_x) * np.sqrt(abs(y_on_x * x_on_y))}


@registry.register_claim(
    "correlation-standardised", "F, L11", _generate_paired_data, _compute_correlation
)
def compute_standardised_covariance(x: Array, y: Array) -> float:
    """ρ = Cov(x, y)/(σₓσ_y): the covariance after each variable is standardised."""
    return float(np.mean((x - x.mean()) / x.std() * (y - y.mean()) / y.std()))


@registry.register_claim("correlation-cosine", "L11", _generate_paired_data, _compute_correlation)
def compute_centred_cosine(x: Array, y: Array) -> float:
    """ρ is the cosine of the angle θ between the data vectors, once both are centred."""
    x, y = x - x.mean(), y - y.mean()
    return float(x @ y / (norm(x) * norm(y)))


def _generate_standard_pair(generator: InstanceGenerator) -> Values:
    return {
        "rho": generator.sample_correlation(),
        "x": generator.choose_option(-1, 1) * generator.sample_positive(),
    }


def _condition_on_x(rho: float, x: float) -> Values:
    """The closed form `analytic.conditional`."""
    y = analytic.conditional([x, np.nan], mean=[0, 0], cov=[[1, rho], [rho, 1]])
    return {"mean": y.mean[0], "variance": y.sd[0] ** 2}


@registry.register_claim(
    "standardised-conditional", "L11", _generate_standard_pair, _condition_on_x
)
def condition_standardised_pair(rho: float, x: float) -> tuple[float, float]:
    """If x and y are standardised and jointly Gaussian, y|x ~ N(ρx, 1 − ρ²)."""
    return rho * x, 1 - rho**2


def _compute_residual_fraction(x: Array, y: Array) -> Values:
    """The residual variance of `population.regression`, as a fraction of y's."""
    moments = population.moments(np.column_stack([x, y]))
    fraction = population.regression(moments, [0]).residual_cov[0, 0] / moments.sd[1] ** 2
    return dict.fromkeys(["unexplained", "sine_squared", "norm_ratio", "variance_ratio"], fraction)


@registry.register_claim(
    "unexplained-variance", "L11", _generate_paired_data, _compute_residual_fraction
)
def compute_unexplained_variance(x: Array, y: Array) -> tuple[float, ...]:
    """If e is the residual of centred y on centred x, 1 − ρ² = sin²θ = ‖e‖²/‖y‖² = Var e/Var y."""
    rho = compute_centred_cosine(x, y)
    x, y = x - x.mean(), y - y.mean()
    e = y - (x @ y) / (x @ x) * x
    theta = np.arccos(np.clip(rho, -1, 1))
    return 1 - rho**2, np.sin(theta) ** 2, norm(e) ** 2 / norm(y) ** 2, e.var() / y.var()


def _condition_on_each(rho: float, x: float) -> Values:
    """`Gaussian.condition` on either member of the pair."""
    pair = Gaussian([0, 0], [[1, rho], [rho, 1]])
    son, father = (pair.condition([index], [x]).mean[0] for index in (0, 1))
    return {"son": son, "father": father, "nearer": abs(son) < abs(x), "variance": pair.sd[1] ** 2}


@registry.register_claim("regression-to-mean", "L11", _generate_standard_pair, _condition_on_each)
def predict_regression_to_mean(rho: float, x: float) -> tuple[float, float, bool, float]:
    """A father at x forecasts a son at ρx, nearer the mean, and a son at x forecasts such a father.

    Yet the sons' variance stays 1: forecasts give ρ² of it, and residuals the rest.
    """
    return rho * x, rho * x, True, rho**2 + (1 - rho**2)
