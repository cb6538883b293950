import numpy as np
import pandas as pd
import precise
import pytest
from scipy.interpolate import CubicSpline as ScipySpline
from scipy.interpolate import make_smoothing_spline

from gausstwin import analytic
from gausstwin.analytic.kernels import (
    RBF,
    CubicSpline,
    Features,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    Polynomial,
)

BACKENDS = [
    (Matern12(1.5, 2), "MarkovBackend"),
    (Matern32(1.5, 2), "MarkovBackend"),
    (Matern52(1.5, 2), "MarkovBackend"),
    (CubicSpline(0.7), "MarkovBackend"),
    (Matern52(2, 30) + Matern12(0.1, 0.5) + Matern32(1, 3), "MarkovBackend"),
    (Matern32(0.5, 1) + CubicSpline(0.2) + CubicSpline(0.1), "MarkovBackend"),
    (Polynomial(2, 0.1) + Matern32(1, 1), "MarkovBackend"),
    (Polynomial(3, 0.5) * Linear(0.1) + Linear(2), "FeatureBackend"),
    (RBF(1.5, 0.7), "DenseBackend"),
    (Periodic(1, 0.8, 2.7) * Matern32(1, 9) + Linear(0.3), "DenseBackend"),
    (CubicSpline(0.3) + RBF(0.5, 0.5), "DenseBackend"),
]
KERNELS = [kernel for kernel, _ in BACKENDS]


def generate_messy_data(seed=0, count=14):
    """Unsorted, with duplicates and a missing observation."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, count)
    x[[3, 7, 9]] = x[[0, 0, 5]]
    y = np.sin(x) + 0.3 * rng.standard_normal(count)
    y[2] = np.nan
    return x, y, np.array([-2, x[4], 12, 5.5, x[4], x[0], 5.5001])


@pytest.mark.parametrize(("kernel", "backend"), BACKENDS, ids=repr)
def test_messy_data_agree_with_the_textbook(kernel, backend):
    x, y, new = generate_messy_data()
    noise_sd = np.geomspace(0.02, 1, len(x))
    fit = analytic.gp(x, y, kernel=kernel, noise_sd=noise_sd, mean=0.5)
    assert type(fit.backend).__name__ == backend
    expected = precise.solve_gp(x, y, kernel, noise_sd, new, mean=0.5)
    precise.assert_agrees(fit, expected, prediction=fit.predict(new))
    precise.assert_agrees(fit, precise.solve_gp(x, y, kernel, noise_sd, x, mean=0.5))
    np.testing.assert_allclose(fit.representer_weights[~np.isnan(y)], expected.weights, rtol=1e-8)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("noise_sd_value", [0, 1e-8])
def test_precise_observations_among_noisy_ones(kernel, noise_sd_value):
    x, y, new = generate_messy_data(1)
    noise_sd = np.full(len(x), 0.2)
    noise_sd[[0, 4, 10]] = noise_sd_value
    fit = analytic.gp(x, y, kernel=kernel, noise_sd=noise_sd)
    precise.assert_agrees(
        fit, precise.solve_gp(x, y, kernel, noise_sd, new), prediction=fit.predict(new)
    )


@pytest.mark.parametrize(
    "kernel",
    [
        Matern32(1e3, 1e4),
        Matern52(1e3, 1e3),
        Matern52(1, 1e-3),
        CubicSpline(1e-6),
        CubicSpline(1e4),
        RBF(1e3, 300),
        RBF(1, 2),
        Periodic(3, 4, 6.1),
    ],
    ids=repr,
)
def test_ill_conditioned_kernels_are_accurate(kernel):
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 10, 25)
    y, new = np.sin(x) + 1e-4 * rng.standard_normal(25), np.array([-1, x[0], 4.4, 11])
    fit = analytic.gp(x, y, kernel=kernel, noise_sd=1e-4)
    precise.assert_agrees(
        fit, precise.solve_gp(x, y, kernel, 1e-4, new), prediction=fit.predict(new), min_digits=9
    )


@pytest.mark.parametrize("kernel", [CubicSpline(1), Matern52(1, 1), RBF(1, 1)], ids=repr)
def test_inputs_that_differ_by_rounding_alone(kernel):
    x, y = np.array([0.3, 0.1 + 0.2, 1, 2, 3, 3 + 4e-16]), np.array([1, 2, 0, 1, 3, 2.0])
    fit = analytic.gp(x, y, kernel=kernel, noise_sd=0.5)
    precise.assert_agrees(fit, precise.solve_gp(x, y, kernel, 0.5, x))
    fit = analytic.gp(x[2:], y[2:], kernel=kernel, noise_sd=0.5)
    new = np.array([1 - 1e-16, 1 + 3e-16, 2.5])
    precise.assert_agrees(
        fit, precise.solve_gp(x[2:], y[2:], kernel, 0.5, new), fit.predict(new), loo=False
    )


@pytest.mark.parametrize(
    "kernel",
    [RBF(2, 0.8), Matern12(1, 2), Matern52(1, 2) * Periodic(1, 1, 3), Polynomial(2, 0.5)],
    ids=repr,
)
@pytest.mark.parametrize("noise_sd", [0.1, 1e-6])
def test_three_dimensions(kernel, noise_sd):
    rng = np.random.default_rng(3)
    x = rng.standard_normal((16, 3))
    x[5] = x[1]
    y = x[:, 0] * x[:, 1] + noise_sd * rng.standard_normal(16)
    new = np.vstack([x[:2], rng.standard_normal((3, 3))])
    fit = analytic.gp(x, y, kernel=kernel, noise_sd=noise_sd)
    expected = precise.solve_gp(x, y, kernel, noise_sd, new)
    precise.assert_agrees(fit, expected, prediction=fit.predict(new), min_digits=9)


@pytest.mark.parametrize("kernel", [Matern32(1, 2), CubicSpline(1), RBF(1, 1), RBF(1, 4)], ids=repr)
def test_density_of_a_prediction(kernel):
    x, y, _ = generate_messy_data()
    new = np.array([7.5, -1, 3, 3.2, 3.3, 3.45])
    at = analytic.gp(x, y, kernel=kernel, noise_sd=0.3).predict(new)
    f = at.sample(1, rng=0)[0]
    noise_sd = np.append(np.full(len(x), 0.3), np.zeros(len(new)))
    joint = precise.solve_gp(np.append(x, new), np.append(y, f), kernel, noise_sd, new[:2])
    expected = joint.log_evidence - precise.solve_gp(x, y, kernel, 0.3, new[:2]).log_evidence
    assert at.logpdf(f) == pytest.approx(expected, abs=1e-8)


def test_a_long_series_crosses_the_filters_blocks():
    from celerite2 import GaussianProcess, terms

    rng = np.random.default_rng(4)
    x = np.sort(rng.uniform(0, 4000, 40_000))
    y, new = np.sin(x) + rng.standard_normal(len(x)), rng.uniform(-5, 4005, 50)
    peer = GaussianProcess(terms.RealTerm(a=4, c=1 / 3), t=x, diag=1.0)
    fit = analytic.gp(x, y, kernel=Matern12(2, 3), noise_sd=1)
    assert fit.log_evidence == pytest.approx(peer.log_likelihood(y), rel=1e-12)
    mean, variance = peer.predict(y, np.sort(new), return_var=True)
    np.testing.assert_allclose(fit.predict(np.sort(new)).mean, mean, atol=1e-10)
    np.testing.assert_allclose(fit.predict(np.sort(new)).sd ** 2, variance, rtol=1e-9)


def test_cubic_spline_is_scipys_spline():
    x = np.sort(np.random.default_rng(5).uniform(0, 10, 30))
    y, new = np.sin(x), np.linspace(x[0], x[-1], 50)
    smoothing = analytic.gp(x, y, kernel=CubicSpline(0.5), noise_sd=0.2).predict(new)
    np.testing.assert_allclose(
        smoothing.mean, make_smoothing_spline(x, y, lam=0.16)(new), atol=1e-8
    )
    through = analytic.gp(x, y, kernel=CubicSpline(1), noise_sd=0).predict(new)
    np.testing.assert_allclose(through.mean, ScipySpline(x, y, bc_type="natural")(new), atol=1e-10)


def test_feature_and_kernel_views_give_one_mean():
    x, y, new = generate_messy_data()
    kernel = Features(lambda x: np.column_stack([np.sin(x), np.cos(x), x]), amplitude=2)
    fit = analytic.gp(x, y, kernel=kernel, noise_sd=0.3)
    mean = fit.predict(new).mean
    np.testing.assert_allclose(kernel(new, x) @ fit.representer_weights, mean, atol=1e-9)
    np.testing.assert_allclose(kernel.features(new[:, None]) @ fit.feature_weights.mean, mean)


def test_noise_free_observations_a_period_apart_count_once():
    kernel, x = Periodic(1, 1, 4), np.arange(12.0)
    fit = analytic.gp(x, x % 4, kernel=kernel, noise_sd=0)
    once = analytic.gp(x[:4], x[:4], kernel=kernel, noise_sd=0)
    np.testing.assert_allclose(fit.predict([0.5, 21.5]).sd, once.predict([0.5, 21.5]).sd)
    assert fit.log_evidence == pytest.approx(once.log_evidence)


@pytest.mark.parametrize("kernel", [RBF(2, 1), Matern32(2, 1), Linear(2)], ids=repr)
def test_no_observations_leave_the_prior(kernel):
    fit = analytic.gp([1.0, 2.0], [np.nan, np.nan], kernel=kernel, noise_sd=1, mean=3)
    assert fit.log_evidence == 0
    np.testing.assert_allclose(fit.mean, 3)
    np.testing.assert_allclose(fit.cov, kernel([1, 2]))


def test_unsolvable_problems_raise():
    x = np.linspace(0, 5, 60)
    with pytest.raises(ValueError, match="rounding errors would dominate"):
        analytic.gp(x, np.sin(x), kernel=RBF(1, 1), noise_sd=0)
    with pytest.raises(ValueError, match="contradict"):
        analytic.gp([0, 0], [1, 2], kernel=Matern32(1, 1), noise_sd=0)
    with pytest.raises(ValueError, match=r"200,000 inputs.*Matérn"):
        analytic.gp(np.arange(200_000), np.zeros(200_000), kernel=RBF(), noise_sd=1)
    with pytest.raises(ValueError, match="without it the posterior is improper"):
        analytic.gp([0, 0, 1], [1, 2, 3], kernel=CubicSpline(1), noise_sd=1).loo()


def test_dates_take_and_report_time_spans():
    days = np.sort(np.random.default_rng(6).choice(400, 60, replace=False))
    dates, y = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"), np.sin(days / 30)
    dated = analytic.gp(dates, y, kernel=Matern32(amplitude=1), noise_sd=0.1)
    plain = analytic.gp(days, y, kernel=Matern32(amplitude=1), noise_sd=0.1)
    kernel = dated.hyperparameters["kernel"]
    expected = plain.hyperparameters["kernel"].length_scale
    assert kernel.length_scale / pd.Timedelta(days=1) == pytest.approx(expected, rel=1e-5)
    again = analytic.gp(dates, y, kernel=kernel, noise_sd=0.1)
    np.testing.assert_allclose(again.mean, plain.plug_in.mean, atol=1e-6)
    np.testing.assert_allclose(dated.mean, plain.mean, atol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "offset"),
    [
        (Polynomial(4, 1), 2000),
        (Polynomial(2, 0.2) + Polynomial(2, 0.6), 1.7e9),
        (Polynomial(3, 1e-6) + Matern32(1, 1), 2000),
    ],
    ids=repr,
)
def test_powers_of_inputs_far_from_zero(kernel, offset):
    x, y, new = generate_messy_data()
    fit = analytic.gp(x + offset, y, kernel=kernel, noise_sd=1e-3)
    expected = precise.solve_gp(x + offset, y, kernel, 1e-3, new + offset)
    precise.assert_agrees(fit, expected, prediction=fit.predict(new + offset))
