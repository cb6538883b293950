"""Small inputs on which other libraries go wrong. Those that need PyMC are with the models."""

import numpy as np
import pytest

from gausstwin import analytic
from gausstwin.analytic.kernels import RBF, CubicSpline, Polynomial


def test_a_vague_prior_and_a_precise_observation():
    for fit in (
        analytic.scalar_mean([1], noise_sd=1e-3, prior_sd=1e6),
        analytic.gp([0], [1], kernel=RBF(1e6, 1), noise_sd=1e-3),
        analytic.Gaussian(0, 1e12).update(1, 1, noise_cov=1e-6),
    ):
        assert fit.sd**2 == pytest.approx(1e-6, rel=1e-12)


def test_a_low_rank_kernel_has_positive_sds():
    x = np.linspace(0, 30, 12)
    fit = analytic.gp(x, x**2, kernel=Polynomial(2, 1), noise_sd=1e-5)
    assert fit.predict(np.linspace(0, 30, 101)).sd.min() > 3e-6


def test_draws_from_a_singular_posterior_pass_through_the_data():
    y = np.array([0, 1, -1, 2, 0, 1.0])
    fit = analytic.gp(np.arange(6), y, kernel=RBF(1, 1), noise_sd=0)
    curve = fit.predict(np.append(np.arange(6), np.linspace(-3, 8, 80)))
    draws = curve.sample(4000, rng=0)
    np.testing.assert_array_equal(draws[:, :6], np.tile(y, (4000, 1)))
    np.testing.assert_allclose(draws.std(axis=0), curve.sd, rtol=0.05, atol=1e-12)


def test_ties_are_their_mean_with_double_weight():
    tied = analytic.gp([0, 1, 1, 2, 3, 4], [0, 1, 3, 2, 1, 0], kernel=CubicSpline(1), noise_sd=1)
    sd = [1, 0.5**0.5, 1, 1, 1]
    merged = analytic.gp(range(5), [0, 2, 2, 1, 0], kernel=CubicSpline(1), noise_sd=sd)
    np.testing.assert_allclose(tied.mean, merged.mean[[0, 1, 1, 2, 3, 4]])


def test_inputs_far_from_zero():
    x = [1.7e9, 1.7e9 + 1]
    assert RBF(1, 1)(x)[0, 1] == pytest.approx(0.60653, abs=1e-5)
    fit = analytic.gp(x, [1, np.nan], kernel=RBF(1, 1), noise_sd=0)
    assert fit.mean[1] == pytest.approx(np.exp(-0.5), rel=1e-14)


def test_heavy_smoothing_keeps_a_line():
    y = 3 + 0.1 * np.arange(200)
    np.testing.assert_allclose(analytic.smooth(y, noise_sd=1, precision=4e14).mean, y, rtol=1e-13)


def test_gaps_are_filled():
    fit = analytic.smooth([0, 1, 2, np.nan, np.nan, 5, 6, 7], noise_sd=1, precision=10)
    np.testing.assert_allclose(fit.mean[3:5], [3, 4])


def test_latent_or_noisy_prediction():
    fit = analytic.gp([0], [2], kernel=RBF(1, 1), noise_sd=1)
    assert fit.predict([0]).sd == pytest.approx(0.7071, abs=1e-4)
    assert fit.predict([0], noise=True).sd == pytest.approx(1.2247, abs=1e-4)


def test_an_unobserved_coefficient_keeps_its_prior():
    fit = analytic.regression(np.eye(2, 3), [1, 2], noise_sd=1, prior_sd=3)
    assert (fit.mean[2], fit.sd[2]) == (0, 3)


def test_the_intercept_is_uncertain_too():
    x, new = np.arange(1000, 1010), np.arange(1000, 1009.5, 0.5)
    fit = analytic.regression(x, np.sin(x), noise_sd=1, prior_sd=10, intercept=True)
    sd = fit.predict(new, noise=True).sd
    assert new[np.argmin(sd)] == 1004.5
    assert sd.min() == pytest.approx(np.sqrt(1.1))


def test_conditioning():
    fit = analytic.conditional([2, np.nan], mean=[0, 0], cov=[[1, 0.9], [0.9, 1]])
    assert (fit.mean[0], fit.cov[0, 0]) == pytest.approx((1.8, 0.19))


def test_evidence_and_leave_one_out():
    fit = analytic.scalar_mean([1, 3], noise_sd=1, prior_mean=0, prior_sd=1)
    assert fit.log_evidence == pytest.approx(-4.720516544, abs=1e-9)
    np.testing.assert_allclose(fit.loo().elpd_i, [-1.205004, -3.205004], atol=1e-6)


def test_one_observation_leaves_the_slope_free():
    with pytest.raises(ValueError, match="slope is left free"):
        analytic.smooth([np.nan, 1, np.nan, np.nan], noise_sd=1, precision=1)


def test_leave_one_out_of_sparse_observations_is_refitting():
    rng = np.random.default_rng(0)
    y, nodes = np.full(150, np.nan), np.sort(rng.choice(150, 10, replace=False))
    y[nodes] = rng.standard_normal(10)
    whole, *without = (
        analytic.smooth(np.where(np.arange(150) == node, np.nan, y), noise_sd=0.1, precision=900)
        for node in (-1, *nodes)
    )
    expected = [whole.log_restricted_likelihood - fit.log_restricted_likelihood for fit in without]
    np.testing.assert_allclose(whole.loo().elpd_i, expected, rtol=1e-9)
