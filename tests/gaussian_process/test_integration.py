"""The integrated result, against importance sampling from the priors with dense algebra."""

import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from gausstwin import analytic
from gausstwin.estimation import cubature_integral
from gausstwin.kernels import RBF, CubicSpline, Linear, Matern12, Matern32, Polynomial

X = np.array([0.0, 0.7, 0.7, 2.1, 3.0, 4.4, 5.2, 6.0])
Y = np.array([0.2, 0.9, 0.3, 1.1, -0.1, -1.3, -0.6, 0.1])
NEW = np.array([-1.0, 1.4, 9.0])


class Oracle(NamedTuple):
    """Draws of the hyperparameters from their priors, with each one's covariance of f."""

    log_values: np.ndarray
    covs: np.ndarray  # at X, then at NEW
    noise_sds: np.ndarray

    def solve(self, rows):
        """The log evidence, weights, and conditional means and variances, given Y[rows]."""
        cross = self.covs[:, rows]
        cov = cross[:, :, rows] + self.noise_sds[:, None, None] ** 2 * np.eye(len(rows))
        lower = np.linalg.cholesky(cov)
        inverse = np.linalg.inv(lower)
        residuals, gains = inverse @ (Y[rows] - Y.mean()), inverse @ cross
        log_weights = stats.norm.logpdf(residuals) - np.log(lower.diagonal(axis1=1, axis2=2))
        log_weights = log_weights.sum(axis=1)
        variances = self.covs.diagonal(axis1=1, axis2=2) - np.square(gains).sum(axis=1)
        log_evidence = special.logsumexp(log_weights) - np.log(len(cov))
        means = Y.mean() + np.vecmat(residuals, gains)
        return log_evidence, special.softmax(log_weights), means, variances


def build_oracle(has_product):
    """RBF(), or RBF() * Matern12(length_scale=5), whose second amplitude has the scale 1."""
    uniform = stats.qmc.Sobol(4, rng=0).random(2**14).T
    amplitude, noise_sd = Y.std() * stats.t.ppf((1 + uniform[:2]) / 2, 3)
    spacing, extent = np.ptp(X) / len(np.unique(X)), np.ptp(X)
    sigma = 0.5 + np.log(extent / spacing) / 4
    length_scale = stats.lognorm.ppf(uniform[2], sigma, scale=np.sqrt(spacing * extent))
    distances = np.abs(np.subtract.outer(*[np.append(X, NEW)] * 2))
    covs = np.exp(-0.5 * (distances / length_scale[:, None, None]) ** 2)
    values = [amplitude, length_scale, noise_sd]
    if has_product:
        values.insert(2, stats.t.ppf((1 + uniform[3]) / 2, 3))
        covs *= values[2][:, None, None] ** 2 * np.exp(-distances / 5)
    return Oracle(np.log(values).T, amplitude[:, None, None] ** 2 * covs + 100 * Y.var(), noise_sd)


def assert_moments(mean, sd, weights, means, variances, tolerance):
    expected_mean = weights @ means
    expected_sd = np.sqrt(weights @ (np.square(means - expected_mean) + variances))
    np.testing.assert_allclose((mean - expected_mean) / expected_sd, 0, atol=tolerance)
    np.testing.assert_allclose(sd, expected_sd, rtol=tolerance)


@pytest.fixture(scope="module")
def oracle():
    return build_oracle(has_product=False)


@pytest.mark.parametrize("has_product", [False, True])
def test_moments_and_evidence_equal_the_oracles(has_product):
    oracle, tolerance = build_oracle(has_product), 0.05 if has_product else 0.02
    log_evidence, weights, means, variances = oracle.solve(np.arange(len(X)))
    fit = analytic.gp(X, Y, kernel=RBF() * Matern12(length_scale=5) if has_product else RBF())
    assert fit.log_evidence == pytest.approx(log_evidence, abs=2 * tolerance)
    prediction = fit.predict(NEW)
    mean, sd = np.append(fit.mean, prediction.mean), np.append(fit.sd, prediction.sd)
    assert_moments(mean, sd, weights, means, variances, tolerance)
    noisy = fit.predict(NEW, noise=True)
    noisy_variances = variances[:, -3:] + oracle.noise_sds[:, None] ** 2
    assert_moments(noisy.mean, noisy.sd, weights, means[:, -3:], noisy_variances, tolerance)
    posteriors = list(fit.hyperparameter_posteriors.values())
    log_means, log_sds = np.transpose([(each.log_mean, each.log_sd) for each in posteriors])
    assert_moments(log_means, log_sds, weights, oracle.log_values, 0, tolerance)
    for posterior, column in zip(posteriors, oracle.log_values.T, strict=True):
        probabilities = [weights @ (column < np.log(end)) for end in posterior.interval(0.8)]
        np.testing.assert_allclose(probabilities, [0.1, 0.9], atol=tolerance / 2)


def test_loo_equals_the_ratio_of_evidences(oracle):
    rows, held_out = np.arange(len(X)), [0, 2, 5]
    without = [oracle.solve(np.delete(rows, i))[0] for i in held_out]
    actual = analytic.gp(X, Y, kernel=RBF()).loo().elpd_i[held_out]
    np.testing.assert_allclose(actual, oracle.solve(rows)[0] - np.array(without), atol=0.02)


def test_an_update_reweights_the_hyperparameters(oracle):
    _, weights, means, variances = oracle.solve(np.arange(len(X)))
    mean, total = means[:, -2], variances[:, -2] + 0.04
    weights = weights * stats.norm.pdf(1.5, mean, np.sqrt(total))
    gain = variances[:, -2] / total
    updated = analytic.gp(X, Y, kernel=RBF()).predict(NEW[1:2]).update(1, 1.5, noise_cov=0.04)
    conditional = mean + gain * (1.5 - mean), 0.04 * gain
    assert_moments(updated.mean, updated.sd, weights / weights.sum(), *conditional, 0.02)


def test_draws_follow_the_marginals():
    fit = analytic.gp(X, Y, kernel=Matern32())
    draws = fit.to_datatree(draws=250, rng=0).posterior
    for name, posterior in fit.hyperparameter_posteriors.items():
        assert stats.kstest(draws[name].values.ravel(), posterior.cdf).pvalue > 1e-3
    assert stats.kstest(draws["f"].values[..., 3].ravel(), fit.marginal(3).cdf).pvalue > 1e-3


def test_intervals_cover_from_eight_observations():
    rng, x = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 8)
    coverages = []
    for _ in range(10):
        fit = analytic.gp(x, np.sin(x) + 0.3 * rng.standard_normal(8), kernel=RBF())
        coverages.append(np.abs(fit.cdf(np.sin(x)) - 0.5) < 0.475)
    assert np.mean(coverages) >= 0.9


@pytest.mark.parametrize("kernel", [RBF(), Matern32(), CubicSpline(), Polynomial(3)], ids=repr)
def test_an_offset_and_the_unit_of_y_carry_over(kernel):
    x = np.linspace(0, 30, 60)
    y = np.sin(x) + 0.3 * np.random.default_rng(0).standard_normal(60)
    fit, moved = analytic.gp(x, y, kernel=kernel), analytic.gp(x, 1e3 * (y + 290), kernel=kernel)
    for expected, actual in (fit, moved), (fit.plug_in, moved.plug_in):
        np.testing.assert_allclose((actual.mean / 1e3 - 290 - expected.mean) / fit.sd, 0, atol=0.01)
        np.testing.assert_allclose(actual.sd / 1e3, expected.sd, rtol=0.01)


def test_exchangeable_terms_have_equal_posteriors():
    x = np.linspace(0, 10, 150)
    y = np.sin(x) + 0.5 * np.sin(9 * x) + np.random.default_rng(0).normal(0, 0.1, 150)
    posteriors = analytic.gp(x, y, kernel=Matern12() + Matern12()).hyperparameter_posteriors
    first, second = posteriors["length_scale_0"], posteriors["length_scale_1"]
    assert first.log_mean == pytest.approx(second.log_mean, abs=0.1 * first.log_sd)


def test_weights_reproduce_the_integrated_mean():
    fit = analytic.gp(X, Y, kernel=Polynomial(1) + Linear(), noise_sd=0.5, mean=0)
    features = fit.hyperparameters["kernel"].features(X)
    np.testing.assert_allclose(features @ fit.feature_weights.mean, fit.mean, atol=1e-8)
    np.testing.assert_allclose(Y - 0.25 * fit.representer_weights, fit.mean, atol=1e-8)
    assert analytic.gp(X, Y, kernel=Linear()).feature_weights.shape == (1,)
    with pytest.raises(ValueError, match="no short list of features"):
        _ = analytic.gp(X, Y, kernel=RBF()).feature_weights


def test_dates_and_pickling_change_nothing():
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(X, "D")
    dated, plain = analytic.gp(dates, Y, kernel=Matern32()), analytic.gp(X, Y, kernel=Matern32())
    np.testing.assert_allclose(dated.predict(dates[:2]).sd, plain.sd[:2], rtol=0.01)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(dated)).sd, dated.sd)


@pytest.mark.parametrize("kernel", [RBF(), Matern32(), Linear()], ids=repr)
def test_constant_data_give_that_constant(kernel):
    fit = analytic.gp(X, np.full(len(X), 3.0), kernel=kernel)
    np.testing.assert_allclose(fit.mean, 3)
    assert fit.sd.max() < 1e-4


def test_an_integral_that_misses_its_tolerance_warns(monkeypatch):
    monkeypatch.setattr(cubature_integral, "MAX_CHEAP_POINT_COUNT", 2**8)
    with pytest.warns(RuntimeWarning, match="estimated error of .* after 256 points"):
        assert analytic.gp(X, Y, kernel=Matern32() + Matern12()).integration_error > 0.05
