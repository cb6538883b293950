"""The algebra of a mixture over hyperparameters, against brute-force quadrature."""

import pickle

import brute_force
import numpy as np
import pytest
import xarray as xr
from brute_force import assert_matches
from scipy import stats

from gausstwin import analytic
from gausstwin.results import components

rng = np.random.default_rng(1)
X = rng.standard_normal((7, 2))
Y = 1 + X @ [1, -0.5] + 0.5 * rng.standard_normal(7)
NEW = rng.standard_normal((2, 2))
DESIGN, IDENTITY = np.c_[np.ones(2), NEW], np.eye(3)
MODEL = brute_force.build_regression(X, Y)


@pytest.fixture(scope="module")
def fit():
    return analytic.regression(X, Y, intercept=True)


@pytest.fixture(scope="module")
def truth():
    return MODEL.integrate()


def test_it_is_an_immutable_posterior_that_pickles(fit):
    assert isinstance(fit, analytic.Posterior)
    assert isinstance(fit.marginal(0), analytic.Gaussian)
    with pytest.raises(AttributeError, match="immutable"):
        fit.mean = 0
    for values in fit.mean, fit.sd, fit.cov:
        assert not values.flags.writeable
    for result in fit, 2 * fit.predict(NEW, noise=0.1).update([1, 1], 0, noise_cov=1):
        np.testing.assert_array_equal(result.sd, pickle.loads(pickle.dumps(result)).sd)


def test_marginals_maps_and_arithmetic(fit, truth):
    assert_matches(fit.marginal([2, 0]), truth.map(IDENTITY[[2, 0]]))
    assert_matches(DESIGN @ fit + [1, 2], truth.map(DESIGN, [1, 2]))
    assert_matches((3 - fit / 2).marginal(1), truth.map(-IDENTITY[[1]] / 2, 3))


def test_predictions_use_each_components_noise(fit, truth):
    assert_matches(fit.predict(NEW), truth.map(DESIGN))
    assert_matches(fit.predict(NEW, noise=True), truth.map(DESIGN, noise_sd=truth.noise))
    assert_matches(fit.predict(NEW, noise=0.7), truth.map(DESIGN, noise_sd=0.7))


def test_a_prediction_does_not_alias_its_inputs(fit):
    new = NEW.copy()
    prediction = fit.predict(new)
    new[:] = 0
    np.testing.assert_array_equal(prediction.mean, fit.predict(NEW).mean)


@pytest.mark.parametrize("value", [1.0, 40.0], ids=["typical", "extreme"])
def test_condition_and_update_move_the_hyperparameters(fit, value):
    expected = MODEL.observe(IDENTITY[1], value, 1e-8).integrate()
    assert_matches(fit.condition([1], [value]), expected.map(IDENTITY[[0, 2]]))
    expected = MODEL.observe(DESIGN, [value, 0], 0.3).integrate()
    updated = fit.update(DESIGN, [value, 0], noise_cov=0.09)
    assert_matches(updated, expected)
    log_noise = updated.hyperparameter_posteriors["noise_sd"].log_mean
    assert log_noise == pytest.approx(expected.weights @ np.log(expected.noise), abs=3e-3)


def test_updates_chain_through_maps_and_predictions(fit):
    expected = MODEL.observe(DESIGN, [3, 0], 0.3).integrate()
    once = fit.update(DESIGN[0], 3, noise_cov=0.09)
    assert_matches(
        (2 * once + 1).update(DESIGN[1], DESIGN[1].sum(), noise_cov=0.36),
        expected.map(2 * IDENTITY, 1),
    )
    repeated = fit.update(np.repeat(DESIGN, 4, axis=0), np.repeat([3, 0], 4), noise_cov=0.36)
    assert_matches(repeated, expected)
    second = fit.predict(NEW, noise=0.3).condition([0], [3])
    expected = MODEL.observe(DESIGN[0], 3, 0.3).integrate()
    assert_matches(second, expected.map(DESIGN[[1]], noise_sd=0.3))


def test_an_update_finds_a_distant_mode_of_the_noise_sd():
    y = 1 + np.random.default_rng(0).standard_normal(30)
    expected = brute_force.build_scalar_mean(y).observe([1.0], 51, 3).integrate()
    assert 0.01 < expected.weights @ (expected.noise > 10) < 0.99
    actual = analytic.scalar_mean(y).update(1, 51, noise_cov=9)
    assert (actual.mean, actual.sd) == pytest.approx((*expected.mean, *expected.sd), rel=1e-3)


def test_implied_observations_add_nothing_and_impossible_ones_raise():
    curve = analytic.interpolate([0, np.nan, 1, np.nan, 0, np.nan, 2])
    expected = curve.condition([1], [0.9]).marginal([2, 4])
    actual = curve.condition([0, 1], [0, 0.9]).marginal(slice(1, 4, 2))
    np.testing.assert_allclose([actual.mean, actual.sd], [expected.mean, expected.sd], rtol=1e-3)
    with pytest.raises(ValueError, match="impossible"):
        curve.condition([0], [1])


def test_density_and_distribution_function(fit, truth):
    points = truth.mean + truth.sd * np.array([[0, 0, 0], [1, -1, 0.5], [-2, 0, 1]])
    for point in points:
        np.testing.assert_allclose(fit.cdf(point), truth.compute_cdf(point), atol=1e-3)
        deviations = point - truth.means
        distances = np.vecdot(
            deviations, np.linalg.solve(truth.covs, deviations[..., None])[..., 0]
        )
        densities = np.exp(-(distances + np.linalg.slogdet(2 * np.pi * truth.covs).logabsdet) / 2)
        assert fit.logpdf(point) == pytest.approx(np.log(truth.weights @ densities), abs=0.02)
    for prob in 1e-9, 0.3, 0.999:
        np.testing.assert_allclose(fit.cdf(fit.quantile(prob)), prob, rtol=1e-7)


def test_quantiles_in_blocks_equal_those_in_one_pass(monkeypatch):
    curve = analytic.smooth(np.random.default_rng(0).standard_normal(40).cumsum())
    expected = curve.interval()
    monkeypatch.setattr(components, "BATCH_ENTRY_COUNT", 64)
    np.testing.assert_allclose(curve.interval(), expected, rtol=1e-12)


def test_draws_and_bands_have_the_mixtures_tails(fit):
    draws = fit.sample(20_000, rng=0)
    for uniform in fit.cdf(draws).T:
        assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert stats.kstest(draws[:10_000, 0], draws[10_000:, 0]).pvalue > 1e-3
    lower, upper = fit.band(0.95)
    assert ((lower < draws) & (draws < upper)).all(axis=1).mean() == pytest.approx(0.95, abs=0.012)


def test_exported_draws_are_joint(fit, truth, tmp_path):
    fit.to_datatree(5000, rng=0).to_netcdf(tmp_path / "fit.nc")
    draws = xr.load_datatree(tmp_path / "fit.nc").posterior
    assert set(draws.data_vars) == {"beta", "noise_sd", "prior_sd"}
    for name, posterior in fit.hyperparameter_posteriors.items():
        assert stats.kstest(draws[name].values.ravel(), posterior.cdf).pvalue > 1e-3
    scores = np.square(draws.beta.values[..., 0] - fit.mean[0]) / draws.noise_sd.values**2
    squares = np.square(truth.means[:, 0] - fit.mean[0]) + truth.covs[:, 0, 0]
    assert scores.mean() == pytest.approx(truth.weights @ (squares / truth.noise**2), rel=0.04)


def test_tables_show_the_mixtures_quantiles_and_the_hyperparameters(fit):
    np.testing.assert_array_equal(fit.to_frame(0.5).upper, fit.interval(0.5)[1])
    lines = repr(fit).splitlines()
    assert lines[0] == "Exact posterior of beta, of shape (3,), from 7 observations"
    assert float(lines[2].split()[-1]) == pytest.approx(fit.quantile(0.975)[0], abs=1e-3)
    median = fit.hyperparameter_posteriors["noise_sd"].median
    for text in repr(fit), fit._repr_html_():
        assert f"noise_sd, integrated out: median {median:.3g}" in text
    assert repr(fit.plug_in).startswith("Plug-in posterior")


def test_plots_show_the_mixtures_density_and_ellipse(fit):
    from matplotlib.figure import Figure
    from matplotlib.path import Path

    slope, pair = fit.marginal(1), fit.marginal([0, 1])
    x, density = slope.plot(Figure().subplots()).lines[0].get_data()
    np.testing.assert_allclose(np.trapezoid(density, x), 1, atol=2e-3)
    assert density.max() > 1.1 * stats.norm.pdf(0, scale=slope.sd)
    outline = Path(pair.plot(Figure().subplots(), kind="ellipse", prob=0.8).lines[0].get_xydata())
    assert outline.contains_points(pair.sample(20_000, rng=1)).mean() == pytest.approx(
        0.8, abs=0.01
    )


def test_fit_given_is_the_joint_density(fit):
    log_prior, given = fit.fit_given({"noise_sd": 0.5, "prior_sd": 2})
    assert log_prior == pytest.approx(MODEL.noise_prior.logpdf([0.5, 2]).sum())
    expected = analytic.regression(X, Y, noise_sd=0.5, prior_sd=2 / X.std(axis=0), intercept=True)
    assert given.log_restricted_likelihood == pytest.approx(expected.log_restricted_likelihood)
    with pytest.raises(ValueError, match=r"give \['noise_sd', 'prior_sd'\]"):
        fit.fit_given({"noise_sd": 1})
