"""The oracle against known integrals, and its likelihoods against dense textbook formulas."""

import ast
import pickle
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, special, stats

from generated import oracle
from generated.oracle import integrands, kernels, spectral
from generated.oracle.counts import integrate_intercepts
from generated.oracle.importance import integrate_by_importance
from generated.oracle.priors import HalfStudentT, Prior, build_named_prior
from generated.oracle.random_walk import DIFFUSE_VARIANCE, evaluate_random_walk
from generated.oracle.summaries import PROBABILITIES, SCORES
from generated.problems import FAMILIES, generate_problem, get_family


def test_oracle_imports_neither_gausstwin_nor_pymc():
    packages = set()
    for path in Path(oracle.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                packages |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                packages.add("." * node.level + (node.module or "").split(".")[0])
    assert packages - sys.stdlib_module_names == {"numba", "numpy", "scipy"}


def test_problems_depend_only_on_their_seed():
    for seed in range(100):
        assert pickle.dumps(generate_problem(seed)) == pickle.dumps(generate_problem(seed))
    percentages = {name: percentage for name, (_, percentage) in FAMILIES.items()}
    assert Counter(map(get_family, range(250, 350))) == percentages


def test_half_student_t_matches_scipy():
    prior, values = HalfStudentT(2.5), np.array([0.01, 1, 300])
    assert prior.logpdf(values) == pytest.approx(np.log(2) + stats.t.logpdf(values, 3, scale=2.5))
    assert prior.ppf(2 * stats.t.cdf(values, 3, scale=2.5) - 1) == pytest.approx(values)


@pytest.mark.parametrize("size", [5, 10_000])
def test_normal_inverse_gamma_posterior(size):
    y = np.random.default_rng(0).normal(3, 0.01, size)
    spectrum = spectral.decompose_groups(y, np.zeros(size, dtype=int), 1.0, [0], 0.0)

    def evaluate(values, with_latents):  # the mean's prior sd is 1000 noise sds
        return spectral.evaluate_spectrum(spectrum, 1e3 * values["s"], values["s"], with_latents)

    priors, latents = {"s": ("InverseGamma", 2.0, 1e-4)}, [("x", None)]
    truth = oracle.integrate_posterior(integrands.build_user_integrand(priors, evaluate, latents))
    count, shape = size + 1e-6, 2 + size / 2
    scale = 1e-4 + (size * y.var() + size * 1e-6 / count * y.mean() ** 2) / 2
    log_evidence = special.gammaln(shape) + 2 * np.log(1e-4) - shape * np.log(scale)
    log_evidence += (np.log(1e-6 / count) - size * np.log(2 * np.pi)) / 2
    assert truth.log_evidence == pytest.approx(log_evidence, abs=1e-4)

    log_variance, mean = truth.marginals["log s_squared", None], truth.marginals["x", None]
    assert log_variance.mean == pytest.approx(np.log(scale) - special.digamma(shape), abs=1e-4)
    assert log_variance.sd == pytest.approx(special.polygamma(1, shape) ** 0.5, rel=1e-3)
    quantiles = np.log(stats.invgamma.ppf(PROBABILITIES, shape, scale=scale))
    assert log_variance.compute_scores(quantiles) == pytest.approx(SCORES, abs=0.01)
    expected = stats.t(2 * shape, y.sum() / count, np.sqrt(scale / shape / count))
    assert (mean.mean, mean.sd) == pytest.approx((expected.mean(), expected.std()), rel=1e-4)
    assert mean.compute_scores(expected.ppf(PROBABILITIES)) == pytest.approx(SCORES, abs=0.01)


def build_mixture_integrand(dimension, weights, centres, widths, **options):
    """Standard log-normal priors and a Gaussian-mixture likelihood in the logs; and the truth."""
    weights, centres, widths = map(np.array, (weights, centres, widths))
    names = [f"scale_{axis}" for axis in range(dimension)]

    def evaluate(values, with_latents):
        logs = np.log([values[name] for name in names])[..., None]
        log_terms = stats.norm.logpdf(logs, centres, widths).sum(axis=0)
        return (special.logsumexp(log_terms, axis=1, b=weights),)

    masses = weights * stats.norm.pdf(centres, 0, np.hypot(1, widths)) ** dimension
    means, variances = centres / (1 + widths**2), widths**2 / (1 + widths**2)
    mean = np.average(means, weights=masses)
    sd = np.average(variances + (means - mean) ** 2, weights=masses) ** 0.5
    priors = dict.fromkeys(names, build_named_prior(("LogNormal", 0, 1)))
    return integrands.Integrand(priors, evaluate, **options), np.log(masses.sum()), mean, sd


@pytest.mark.parametrize(
    ("dimension", "weights", "centres", "widths"),
    [
        (1, [1, 1], [0, 2.2], [0.3, 0.01]),  # a mode much narrower than the scan's step
        (2, [1, 30], [-1, 2.2], [0.3, 0.02]),
        (1, [1], [12], [0.1]),  # outside the scan
        (3, [1, 1], [-1, 1.5], [0.4, 0.3]),
        (5, [1, 1], [-0.7, 0.8], [0.4, 0.3]),
    ],
)
def test_every_mode_gets_its_weight(dimension, weights, centres, widths):
    integrand, log_evidence, mean, sd = build_mixture_integrand(dimension, weights, centres, widths)
    truth = oracle.integrate_posterior(integrand)
    tolerance = oracle.LATTICE_TOLERANCE if dimension <= 3 else oracle.SAMPLING_TOLERANCE
    assert truth.error <= tolerance
    assert truth.log_evidence == pytest.approx(log_evidence, abs=tolerance)
    for marginal in truth.marginals.values():
        assert (marginal.mean, marginal.sd) == pytest.approx((mean, sd), abs=tolerance * sd)


def test_period_scan_finds_every_alias():
    """A von Mises comb in frequency, against a fine midpoint rule."""

    def evaluate(values, with_latents):
        return (
            30 * (np.cos(2 * np.pi * (0.1 / values["period"] - 0.2)) - 1) + 0 * values["other"],
        )

    prior = Prior(stats.lognorm(1.2, scale=0.2))
    integrand = integrands.Integrand(
        {"other": prior, "period": prior}, evaluate, period=("period", 1)
    )
    actual = integrate_by_importance(integrand, 0, np.random.default_rng(0))
    periods = prior.distribution.ppf((np.arange(10**5) + 0.5) / 10**5)
    likelihoods = np.exp(evaluate({"period": periods, "other": 0}, False)[0])
    assert actual.log_evidence == pytest.approx(np.log(likelihoods.mean()), abs=0.01)
    expected = np.average(np.log(periods), weights=likelihoods)
    assert actual.weights @ np.log(actual.columns[1]) == pytest.approx(expected, abs=0.01)


def assert_matches_dense_formulas(actual, y, A, covariance, flat, noise_sd, indices):
    """y ~ N(Ax, noise_sd²), where x = flat @ β + N(0, covariance) and β has density 1."""
    inverse, B = (
        np.linalg.inv(A @ covariance @ A.T + np.diag(np.ones(len(y)) * noise_sd**2)),
        A @ flat,
    )
    information, gain = B.T @ inverse @ B, covariance @ A.T @ inverse
    beta = np.linalg.solve(information, B.T @ inverse @ y)
    residual, remainder = y - B @ beta, flat - gain @ B
    deviance = residual @ inverse @ residual + (len(y) - len(beta)) * np.log(2 * np.pi)
    deviance += np.linalg.slogdet(information)[1] - np.linalg.slogdet(inverse)[1]
    posterior = (
        covariance - gain @ A @ covariance + remainder @ np.linalg.solve(information, remainder.T)
    )
    assert actual[0][0] == pytest.approx(-deviance / 2)
    assert actual[1][0, : len(indices)] == pytest.approx((flat @ beta + gain @ residual)[indices])
    assert actual[2][0, : len(indices)] == pytest.approx(np.diag(posterior)[indices])


@pytest.mark.parametrize("order", [1, 2])
def test_random_walk_matches_dense_formulas(order):
    y = np.random.default_rng(0).normal(size=12)
    y[[0, 1, 5, 6, 11]] = np.nan
    observed, indices = ~np.isnan(y), np.arange(12)
    actual = evaluate_random_walk(
        y, order, np.array([0.7]), np.array([0.4]), DIFFUSE_VARIANCE, indices
    )
    root = 0.7 * np.linalg.matrix_power(np.tri(12), order)[:, order:]
    prior = root @ root.T, np.vander(np.arange(12.0), order)
    assert_matches_dense_formulas(actual, y[observed], np.eye(12)[observed], *prior, 0.4, indices)


@pytest.mark.parametrize("column_count", [3, 15])
def test_regression_matches_dense_formulas(column_count):
    rng = np.random.default_rng(0)
    X, y = rng.normal(2, 3, (9, column_count)), rng.normal(size=9)
    integrand = integrands.build_regression(X, y, intercept=True)
    actual = integrand.evaluate_nodes([np.array([0.4]), np.array([0.7])], True)
    prior = np.diag([0, *(0.7**2 / X.var(axis=0))]), np.eye(column_count + 1)[:, :1]
    indices = [index for _, index in integrand.latents]
    assert_matches_dense_formulas(actual, y, np.column_stack([np.ones(9), X]), *prior, 0.4, indices)


def test_groups_match_dense_formulas():
    rng = np.random.default_rng(0)
    y, groups, errors = rng.normal(size=9), np.arange(9) % 4, rng.uniform(1, 2, 9)
    spectrum = spectral.decompose_groups(y, groups, errors, [0, 3], 2.0)
    actual = spectral.evaluate_spectrum(spectrum, np.array([0.7]), np.array([0.4]), True)
    prior = 4 + np.diag([0.49] * 4 + [0]), np.zeros((5, 0))
    assert_matches_dense_formulas(actual, y, np.eye(5)[groups], *prior, 0.4 * errors, [0, 3, 4])


@pytest.mark.parametrize("term_count", [1, 2])  # by the spectrum, and by Cholesky
@pytest.mark.parametrize("name", kernels.KERNEL_NAMES)
def test_gp_matches_dense_formulas(name, term_count):
    rng = np.random.default_rng(0)
    x, y = np.sort(rng.uniform(1, 4, 9)), rng.normal(size=9)
    distance, y = abs(x[:, None] - x), y - y.mean()
    if name.startswith("Matern"):
        nu = int(name[-2]) / 2
        u = np.sqrt(2 * nu) * distance / 0.7 + 1e-30
        covariance = 2 ** (1 - nu) / special.gamma(nu) * u**nu * special.kv(nu, u)
    else:
        covariance = {
            "RBF": np.exp(-(distance**2) / 0.98),
            "Periodic": np.exp((np.cos(2 * np.pi * distance / 1.3) - 1) / 0.49),
            "Linear": np.outer(x, x),
            "CubicSpline": distance**3 / 12,
        }[name]
    is_flat = name == "CubicSpline"
    kernel = [(name, {"period": 1.3} if name == "Periodic" else {})] * term_count
    integrand = integrands.build_gp(x, y, kernel, noise_sd=0.4)
    actual = integrand.evaluate_nodes([np.array([0.7])] * len(integrand.priors), True)
    prior = 0.49 * term_count * covariance + 100 * y.var(), np.vander(x, 2 * is_flat)
    assert_matches_dense_formulas(actual, y, np.eye(9), *prior, 0.4, integrands.select_indices(9))


@pytest.mark.parametrize("likelihood", ["poisson", "binomial"])
@pytest.mark.parametrize(("count", "tau"), [(0, 5.0), (3, 0.01), (20, 2.0)])
def test_intercept_integral_matches_simpsons_rule(likelihood, count, tau):
    def compute_density(z):
        x = tau * z - 1
        if likelihood == "poisson":
            return stats.norm.pdf(z) * stats.poisson.pmf(count, 20 * np.exp(x))
        return stats.norm.pdf(z) * stats.binom.pmf(count, 20, special.expit(x))

    grid = np.linspace(-8, 8, 4001)
    expected = np.log(integrate.simpson(compute_density(grid), x=grid))
    actual = integrate_intercepts(
        *map(np.atleast_1d, (count, 20)), likelihood, -np.ones(1), np.full(1, tau)
    )
    assert actual[0].item() == pytest.approx(expected, abs=1e-4)
