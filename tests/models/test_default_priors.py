"""The default priors: their densities, their invariances, and the switch after an exact fit."""

import numpy as np
import pytest
from scipy import sparse, stats

from gausstwin import arguments, default_priors
from gausstwin.default_priors import HalfStudentT, InverseGamma, LogNormal, Normal
from gausstwin.kernels import RBF, CubicSpline, Linear, Matern32, Periodic

PROBABILITIES = np.array([1e-6, 0.1, 0.5, 0.9, 1 - 1e-6])


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (LogNormal(0.3, 2.0), stats.lognorm(2.0, scale=np.exp(0.3))),
        (InverseGamma(1.5, 0.2), stats.invgamma(1.5, scale=0.2)),
        (Normal(-1.0, 3.0), stats.norm(-1.0, 3.0)),
    ],
)
def test_densities_and_quantiles_match_scipy(prior, expected):
    values = prior.compute_quantile(PROBABILITIES)
    np.testing.assert_allclose(values, expected.ppf(PROBABILITIES), rtol=1e-9)
    np.testing.assert_allclose(prior.compute_log_density(values), expected.logpdf(values))


def test_a_period_on_a_grid_is_at_least_two_steps():
    x = 0.5 * np.array([0, 2, 5, 6, 11, 20, 23])
    prior = choose_gp_priors(x, np.sin(x), Periodic())["period"]
    expected = stats.truncnorm(-prior.mu / prior.sigma, np.inf, prior.mu, prior.sigma)
    values = prior.compute_quantile(PROBABILITIES)
    np.testing.assert_allclose(np.log(values), expected.ppf(PROBABILITIES), atol=1e-8)
    log_densities = expected.logpdf(np.log(values)) - np.log(values)
    np.testing.assert_allclose(prior.compute_log_density(values), log_densities)
    assert prior.compute_log_density(0.99) == -np.inf
    assert choose_gp_priors(np.sqrt(x), np.sin(x), Periodic())["period"].lower == 0


def test_the_half_student_t_matches_scipy():
    prior, whole = HalfStudentT(2.5), stats.t(3, scale=2.5)
    values = prior.compute_quantile(PROBABILITIES)
    np.testing.assert_allclose(2 * whole.cdf(values) - 1, PROBABILITIES, rtol=1e-8)
    np.testing.assert_allclose(prior.compute_log_density(values), np.log(2 * whole.pdf(values)))


@pytest.mark.parametrize("intercept", [False, True])
def test_column_scales_follow_the_units_of_the_observed_rows(intercept):
    rng = np.random.default_rng(0)
    X, y = rng.normal(5, 1, (20_000, 3)) * [1e-6, 1, 1e9], rng.normal(size=20_000)
    y[:50] = np.nan
    scales = default_priors.compute_column_scales(
        arguments.parse_regression_arguments(X, y, intercept=intercept)
    )
    expected = X[50:].std(axis=0) if intercept else np.sqrt(np.mean(X[50:] ** 2, axis=0))
    np.testing.assert_allclose(scales, expected)


def test_a_constant_column_is_scaled_by_its_magnitude():
    X = [[0.1, 0, 0], [0.1, 0, 0], [0.1, 0, 0], [0.1, 0, 6]]
    data = arguments.parse_regression_arguments(X, [1, 2, 4, np.nan], intercept=True)
    np.testing.assert_allclose(default_priors.compute_column_scales(data), [0.1, 1, 3])


def choose_gp_priors(x, y, kernel):
    return default_priors.choose_gp_priors(
        arguments.parse_gp_arguments(x, y, kernel=kernel, mean=None)
    )


def choose_regression_priors(X, y, intercept=True):
    return default_priors.choose_regression_priors(
        arguments.parse_regression_arguments(X, y, intercept=intercept)
    )


def choose_smooth_priors(y, A=None):
    return default_priors.choose_smooth_priors(arguments.parse_smooth_arguments(y, A=A))


@pytest.mark.parametrize(
    "choose",
    [
        choose_regression_priors,
        lambda x, y: choose_smooth_priors(y),
        lambda x, y: choose_gp_priors(x, y, RBF() * Periodic(amplitude=2) + Linear()),
        lambda x, y: choose_gp_priors(x, y, CubicSpline()),
    ],
)
def test_no_default_depends_on_an_offset_in_y(choose):
    x = np.arange(40.0)
    y = 1e-3 * np.random.default_rng(0).normal(size=40)
    expected, actual = choose(x, y), choose(x, y + 1e9)
    for name, prior in expected.items():
        assert type(actual[name]) is type(prior)
        np.testing.assert_allclose(actual[name], prior, rtol=1e-3)


@pytest.mark.parametrize("count", [6, 300, 5000])
@pytest.mark.parametrize("noise_sd", [0, 1e-7])
def test_only_an_exact_fit_switches_the_noise_prior(count, noise_sd):
    rng = np.random.default_rng(count)
    X, noise = rng.normal(2000, 1, (count, 2)), rng.normal(0, noise_sd, count)
    nodes = np.arange(count) // 2
    A, paired = sparse.eye_array(count // 2, format="csr")[nodes], np.sin(nodes) + noise
    for priors in [
        default_priors.choose_scalar_mean_priors(
            arguments.parse_scalar_mean_arguments(0.1 + noise)
        ),
        choose_regression_priors(X, X @ [0.1, -0.3] + 7 + noise),
        choose_regression_priors(X, X @ [0.1, -0.3] + noise, intercept=False),
        choose_smooth_priors(0.1 * np.arange(count) + 1e6 + noise),
        choose_smooth_priors(paired, A),
        choose_gp_priors(nodes, paired, Matern32()),
        choose_gp_priors(nodes, 0.3 * nodes + 1 + noise, Linear()),
        choose_gp_priors(X[:, 0], 0.3 * X[:, 0] + noise, CubicSpline()),
    ]:
        assert isinstance(priors["noise_sd"], HalfStudentT if noise_sd else InverseGamma)


def test_interpolation_without_degrees_of_freedom_is_no_exact_fit():
    rng = np.random.default_rng(0)
    for priors in [
        choose_regression_priors(rng.normal(size=(5, 9)), rng.normal(size=5)),
        choose_smooth_priors(rng.normal(size=2000), sparse.eye_array(2000, format="csr")),
        choose_gp_priors(np.arange(5), rng.normal(size=5), RBF()),
    ]:
        assert isinstance(priors["noise_sd"], HalfStudentT)
