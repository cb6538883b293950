"""`.plug_in`: at the maximum of the evidence, in any units, with its boundaries reported."""

import numpy as np
import pytest

from gausstwin import analytic
from gausstwin.kernels import (
    RBF,
    Constant,
    CubicSpline,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    Polynomial,
)

rng = np.random.default_rng(0)
T = np.sort(rng.uniform(0, 20, 60))
Y = np.sin(T) + 0.1 * T + 0.2 * rng.standard_normal(60)

KERNELS = [
    RBF(),
    Matern12(),
    Matern52(amplitude=2),
    CubicSpline(),
    Polynomial(3),
    Matern32() + Linear(),
    Periodic() * RBF(length_scale=50) + Linear(),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_estimates_maximise_the_evidence(kernel):
    fit = analytic.gp(T, Y, kernel=kernel).plug_in
    estimate = fit.hyperparameters["kernel"]
    values = estimate.parameters | {"noise_sd": fit.hyperparameters["noise_sd"]}

    def compute_log_evidence(point):
        changed = values | dict(zip(fit.estimated, point, strict=True))
        noise_sd, mean = changed.pop("noise_sd"), 0
        covariance = estimate.with_parameters(**changed)
        if "mean" in fit.hyperparameters:
            covariance, mean = covariance + Constant(10 * Y.std()), Y.mean()
        refit = analytic.gp(T, Y, kernel=covariance, noise_sd=noise_sd, mean=mean)
        return refit.log_restricted_likelihood

    best = np.array([values[name] for name in fit.estimated])
    maximum = compute_log_evidence(best)
    assert maximum == pytest.approx(fit.log_restricted_likelihood)
    for step in np.vstack([np.eye(len(best)), -np.eye(len(best))]):
        assert compute_log_evidence(best * (1 + 1e-3 * step)) <= maximum + 1e-7
    np.testing.assert_allclose(analytic.gp(T, Y, **fit.hyperparameters).mean, fit.mean, atol=1e-7)
    if "period_0" in values:
        assert values["period_0"] == pytest.approx(2 * np.pi, rel=0.03)
        assert values["amplitude_1"] == 1


@pytest.mark.parametrize("kernel", [RBF(), Matern32() + Linear(), CubicSpline()], ids=repr)
def test_units_of_x_and_y_do_not_matter(kernel):
    fit, other = analytic.gp(T, Y, kernel=kernel), analytic.gp(T * 1e7, Y * 1e-9, kernel=kernel)
    np.testing.assert_allclose(other.plug_in.sd * 1e9, fit.plug_in.sd, rtol=1e-4)


def test_evidence_equals_that_of_scikit_learn_with_restarts():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.ConstantKernel() * kernels.RBF() + kernels.WhiteKernel()
    peer = GaussianProcessRegressor(kernel, alpha=0, n_restarts_optimizer=5, random_state=0)
    expected = peer.fit(T[:, None], Y).log_marginal_likelihood_value_
    actual = analytic.gp(T, Y, kernel=RBF(), mean=0).plug_in.log_evidence
    assert actual == pytest.approx(expected, abs=1e-6)


def test_boundaries_are_reported():
    noise_free = analytic.gp(T, np.sin(T), kernel=Matern32()).plug_in
    assert noise_free.at_boundary == ("noise_sd",)
    np.testing.assert_allclose(noise_free.mean, np.sin(T), atol=1e-7)
    zigzag = (-1.0) ** np.arange(60)
    no_signal = analytic.gp(np.arange(60), zigzag, kernel=Matern32(length_scale=3), mean=0)
    assert no_signal.at_boundary == ("amplitude",)
    assert no_signal.hyperparameters["noise_sd"] == pytest.approx(1)


def test_a_signal_is_found_far_from_the_prior_mean_and_at_a_high_frequency():
    rng = np.random.default_rng(1)
    y = 1e6 + np.sin(T) + 0.1 * rng.standard_normal(60)
    offset = analytic.gp(T, y, kernel=Matern52(), mean=0)
    assert offset.hyperparameters["noise_sd"] == pytest.approx(0.1, rel=0.3)
    x = rng.uniform(0, 1000, 10_000)
    oscillating = analytic.gp(x, np.sin(x) + rng.standard_normal(len(x)), kernel=CubicSpline())
    assert oscillating.hyperparameters["noise_sd"] == pytest.approx(1, rel=0.03)
