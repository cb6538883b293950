"""The numbers worked out for the lectures, from the formulas and from the closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy import array, eye, nan

from gausstwin import analytic
from gausstwin.analytic import population
from gausstwin.claims import MISPRINTS
from gausstwin.claims.lectures import (
    correlation,
    joint,
    noisy,
    probability,
    processes,
    smoothness,
    systems,
)

L3, ONE, RAMP = smoothness.build_second_differences(3), eye(1), array([0.0, 1, 2])
FIXED_ENDS = (L3[:, [1]], L3[:, [0, 2]], array([0.0, 0]))
UNIT = (ONE, array([0.0]), array([2.0]), array([0.0]), ONE, ONE)
CORRELATED_NOISE = (np.zeros(2), eye(2), array([[1, 0.8], [0.8, 1]]), array([[1.0, 0]]))
RIDGE = (ONE, array([2.0]), 4, 1)


def flatten_values(value):
    value = list(value.values()) if isinstance(value, dict) else value
    return (
        np.hstack([np.ravel(v) for v in value])
        if isinstance(value, tuple | list)
        else np.ravel(value)
    )


@pytest.mark.parametrize(
    ("name", "correct_formula", "inputs", "printed", "expected"),
    [
        ("swapped-weights", systems.update_from_one_observation, (0, 5, 1, 3), [0.5], [2.5, 5 / 6]),
        ("noise-precision-as-cov", systems.compute_scalar_posterior, (0, 1, 4, array([1.0])),
         [0.2, 1.25], [0.8, 5]),
        ("scale-by-lambda", smoothness.absorb_precision, (*FIXED_ENDS, 4), [0, 1 / 16], [0, 1 / 4]),
        ("lambda-dropped", noisy.compute_noisy_posterior, (eye(3), L3, array([0, 1, 0]), 1, 2),
         [0.2, 0.6, 0.2], [0.25, 0.5, 0.25]),
        ("theorem-2-sigma-y", systems.compute_linear_posterior, UNIT, [2 / 3, 2 / 3], [1, 0.5]),
        ("posterior-reversed", systems.compute_linear_posterior, UNIT, [2, 1], [1, 0.5]),
        ("indexed-unknown", systems.compute_scalar_posterior,
         (0, 1, 1, array([0, 2])), [0, 1], [2 / 3, 3]),
        ("stacked-noise-diag", systems.compute_matrix_weighted_mean,
         CORRELATED_NOISE, [0.5, 0], [25 / 42, -5 / 21]),
        ("tikhonov-same-lambda", noisy.compute_tikhonov_amplitude,
         (100, 1, 0.1), [0.9998], [0.5033]),
        ("tau-as-sigma-ridge", processes.minimise_ridge_objective, RIDGE, [1], [0.4, 3.2]),
        ("min-for-argmin", processes.minimise_ridge_objective, RIDGE, [0.8], [0.4, 3.2]),
        ("tau-as-sigma-flat", processes.compute_flat_prior_limit, RIDGE[:2], [1], [2]),
        ("tau-as-sigma-gp", processes.compute_gp_predictive, (ONE, array([1]), 1, array([2]), 4, 1),
         [1, 2], [0.4, 0.8]),
        ("k00-as-k0", processes.compute_gp_predictive, (ONE, array([0.5]), 1, array([0]), 1, 1),
         [0, 0.375], [0, 0.875]),
        ("transpose-as-inverse", correlation.compute_population_coefficients,
         (ONE, ONE / 2), [2], [0.5]),
        ("arrow-as-bar", correlation.compute_population_moments,
         (array([[-1], [1]]), array([-1, 1])),
         [0], [1]),
        ("hidden-count", smoothness.is_interpolation_proper, (5, 2), [-3], [1, 3]),
    ],
)  # fmt: skip
def test_misprints_on_their_known_counterexamples(name, correct_formula, inputs, printed, expected):
    assert flatten_values(MISPRINTS[name].formula(*inputs))[: len(printed)] == pytest.approx(
        printed, abs=5e-5
    )
    assert flatten_values(correct_formula(*inputs))[: len(expected)] == pytest.approx(
        expected, abs=5e-5
    )


def test_first_and_second_differences_disagree_on_a_ramp():
    assert MISPRINTS["map-wrong-order"].formula(eye(3), RAMP, 1, 1) == pytest.approx(
        [2 / 3, 1, 4 / 3]
    )
    assert noisy.find_map_estimate(eye(3), L3, RAMP, 1, 1) == pytest.approx(RAMP)
    assert noisy.find_first_difference_map(RAMP, 1, 1)[0] == pytest.approx([2 / 3, 1, 4 / 3])
    assert analytic.smooth(RAMP, noise_sd=1, precision=1, order=1).mean == pytest.approx(
        [0.5, 1, 1.5]
    )


def test_the_posterior_inverts_a_cube():
    claim = next(c for c in probability.registry.claims if c.id == "bayes-as-inversion")
    assert claim.solve({"y": 8})["mean"].value == pytest.approx(1.9999, abs=5e-5)


def test_the_bivariate_figure():
    assert joint.condition_bivariate(0, 0, 1, 1, 0.8, 1) == pytest.approx((0.8, 0.36))
    assert flatten_values(joint.compute_95_percent_ellipse(CORRELATED_NOISE[2])) == pytest.approx(
        [2.4477, 3.284, 1.095, 1], abs=5e-4
    )
    for (_, variance), max_density in (
        (MISPRINTS["marginal-sd-as-var"].formula(0, 2), 0.2821),
        (joint.marginalise_bivariate(0, 2, 0.8), 0.1995),
    ):
        density = joint.compute_mvn_density(np.zeros(1), np.zeros(1), variance * ONE)
        assert density == pytest.approx(max_density, abs=5e-5)


@pytest.mark.parametrize(("radius", "probability"), [(2, 0.8647), (2.4477, 0.95), (6**0.5, 0.9502)])
def test_the_probability_inside_an_ellipse(radius, probability):
    pair, r = analytic.Gaussian([0, 0], CORRELATED_NOISE[2]), np.linspace(0, radius, 2001)
    root = np.linalg.cholesky(pair.cov)
    rings = 2 * np.pi * r * np.linalg.det(root) * np.exp(pair.logpdf(np.outer(r, root[:, 0])))
    assert np.trapezoid(rings, r) == pytest.approx(probability, abs=5e-5)


@pytest.mark.parametrize(("prior_var", "posterior"), [(1, (1.5, 0.5)), (5, (2.5, 5 / 6))])
def test_the_scalar_update_figure(prior_var, posterior):
    fit = analytic.scalar_mean([3], noise_sd=1, prior_mean=0, prior_sd=prior_var**0.5)
    assert (fit.mean, fit.sd**2) == pytest.approx(posterior)


def test_the_vector_update_figure():
    R = 0.1 * array([[2, 1], [1, 1]])
    fit = analytic.vector_mean(np.full((10, 2), 0.5), noise_cov=R, prior_mean=0, prior_cov=0.1)
    assert fit.cov == pytest.approx(array([[21, 10], [10, 11]]) / 1310)


@pytest.mark.parametrize(
    ("sensors", "mean", "cov"),
    [
        ([eye(2), eye(2)], [1 / 2, -1 / 2], eye(2) / 200),
        ([5 * eye(2), eye(2)], [5 / 6, -1 / 6], eye(2) / 120),
        ([[[10, 1], [1, 1]], [[1, 1], [1, 10]]], [11 / 13, -11 / 13], (9 * eye(2) + 2) / 1300),
    ],
)
def test_the_sensor_fusion_figure(sensors, mean, cov):
    noise_cov = 0.01 * array(sensors)
    fit = analytic.vector_mean([[0, -1], [1, 0]], noise_cov=noise_cov, prior_mean=0, prior_cov=1e10)
    assert flatten_values([fit.mean, fit.cov]) == pytest.approx(flatten_values([mean, cov]))


def test_the_prior_on_three_nodes():
    precision = smoothness.evaluate_smoothness_prior(RAMP, 1)[1]
    assert np.linalg.eigvalsh(precision) == pytest.approx([0, 0, 3 / 2])
    without_the_half = smoothness.compute_interpolation_posterior(
        2 * FIXED_ENDS[0], 2 * FIXED_ENDS[1], FIXED_ENDS[2], 1
    )
    assert without_the_half[1].item() == pytest.approx(1 / 4)


def test_the_demos_jitter_shrinks_the_mean_towards_zero():
    observed, L = np.arange(150) % 15 == 7, smoothness.build_second_differences(150)
    jittered = np.linalg.solve(36 * L.T @ L + 0.001 + np.diag(observed), observed)
    assert jittered.mean() == pytest.approx(0.21, abs=5e-3)
    assert analytic.smooth(
        np.where(observed, 1, nan), noise_sd=1, precision=36
    ).mean == pytest.approx(1)


def test_the_feature_and_kernel_views_give_the_lectures_weights():
    H, y = np.random.default_rng(0).normal(size=(4, 3)), array([1.0, 0, 2, -1])
    fit = analytic.gp(H, y, kernel=analytic.kernels.Linear(2), noise_sd=3)
    c = processes.compute_representer_form(H @ H.T, H @ H[0], y, noise_var=9, prior_var=4)["c"]
    assert 4 * fit.representer_weights == pytest.approx(c)
    assert 2 * fit.feature_weights.mean == pytest.approx(H.T @ c)


def test_correlation_needs_centring():
    x, y = RAMP + 1, 3 - RAMP
    assert x @ y / np.sqrt((x @ x) * (y @ y)) == pytest.approx(5 / 7)
    assert correlation.compute_centred_cosine(x, y) == pytest.approx(-1)


@pytest.mark.parametrize(("D", "variance"), [(3, 1), (11, 85), (21, 670), (41, 5340)])
def test_the_middle_variance_between_fixed_ends(D, variance):
    fit = analytic.interpolate([0, *[nan] * (D - 2), 0], precision=1)
    assert fit.sd[D // 2] ** 2 == pytest.approx(variance)


def test_variance_is_no_function_of_distance():
    exact = analytic.interpolate([0, 0, nan, nan, nan, nan, 0, nan], precision=1)
    assert exact.sd[[7, 3]] ** 2 == pytest.approx([7.64, 5.75], abs=5e-3)
    noisy_fit = analytic.smooth([0, nan, nan, nan, 0], noise_sd=1, precision=30)
    assert noisy_fit.sd**2 == pytest.approx([1, 0.74, 0.70, 0.74, 1], abs=5e-3)


@pytest.mark.parametrize(
    ("precision", "half_width"), [(3600, 0.41), (36, 4.07), (30, 4.45), (0.01, 244)]
)
def test_the_captions_precisions_do_not_give_the_figure(precision, half_width):
    y = np.where(np.arange(150) % 15 == 7, 0, nan)
    sd = analytic.interpolate(y, precision=precision).sd[74]
    assert 2 * sd == pytest.approx(half_width, abs=5e-3, rel=2e-3)


def test_the_books_system_for_the_mean_has_no_exact_solution():
    mean = analytic.interpolate([0, nan, 1, nan, 0], precision=1).mean
    assert mean[[1, 3]] == pytest.approx([2 / 3, 2 / 3])
    assert smoothness.compute_innovations(mean) == pytest.approx([1 / 6, 1 / 3, 1 / 6])


@pytest.mark.parametrize("A", [[[0, 1, 0], [0, 1, 0]], [[0, 1, 0], [1, 1, 1]]])
def test_two_observations_can_leave_the_posterior_improper(A):
    assert not noisy.is_noisy_posterior_proper(array(A))
    with pytest.raises(ValueError, match="slope"):
        analytic.smooth([1, 2], A=A, noise_sd=1, precision=1)


def test_a_far_too_wide_prior_overfits():
    assert processes.compute_expected_error(0.01 * ONE, 1, 1e6) == (
        True,
        pytest.approx(9803, abs=0.5),
    )
    assert processes.compute_expected_error(0.01 * ONE, 1, 1) == (False, pytest.approx(0.9999))


def test_galtons_sons_regress_to_the_mean_and_so_do_their_fathers(reference_directory):
    families = pd.read_csv(reference_directory / "data/classic/GaltonFamilies.csv")
    pairs = families.query("gender == 'male'")[["father", "childHeight"]]
    father, son = pairs.to_numpy().T
    heights = population.moments(pairs)
    rho = population.correlation(heights)[0, 1]
    assert len(pairs) == 481
    assert 0 < rho < 1
    assert rho == pytest.approx(pairs.corr().iloc[0, 1])
    assert correlation.compute_centred_cosine(father, son) == pytest.approx(rho)
    for predictor, x, y in (("father", father, son), ("childHeight", son, father)):
        line = population.regression(heights, [predictor])
        assert [line.slope.item(), line.intercept.item()] == pytest.approx(np.polyfit(x, y, 1))
        assert line.slope.item() * x.std() / y.std() == pytest.approx(rho)
        assert line.residual_cov.item() / y.var() == pytest.approx(1 - rho**2)
