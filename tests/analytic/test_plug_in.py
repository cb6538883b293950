"""Maximum-evidence estimates: at the true maximum, in any units, and reported."""

from functools import partial

import numpy as np
import pytest
from scipy.optimize import minimize

from gausstwin import analytic

rng = np.random.default_rng(0)
T = np.sort(rng.uniform(0, 20, 60))
Y = np.sin(T) + 0.1 * T + 0.2 * rng.standard_normal(60)
X = rng.standard_normal((60, 8))
Z = X @ rng.standard_normal(8) + 2 * rng.standard_normal(60)
BLUR = np.exp(-0.5 * (np.arange(60)[:, None] / 2 - np.arange(30)) ** 2)

CASES = {
    "smooth": (analytic.smooth, Y),
    "order 1": (partial(analytic.smooth, order=1), Y + 0.2 * X[:, 0]),
    "blurred": (partial(analytic.smooth, A=BLUR), Y),
    "interpolate": (analytic.interpolate, np.where(X[:, 0] > 0, Y, np.nan)),
    "regression": (partial(analytic.regression, X * 10.0 ** np.arange(8), intercept=True), Z),
    "scalar": (analytic.scalar_mean, Y),
}


@pytest.mark.parametrize("name", CASES)
def test_estimates_maximise_the_evidence_jointly_and_singly(name):
    closed_form, y = CASES[name]
    fit = closed_form(y)
    estimates = fit.hyperparameters
    assert (fit.estimated, fit.at_boundary) == (tuple(estimates), ())

    def compute_loss(log_factors):
        factors = zip(estimates, np.exp(log_factors), strict=True)
        values = {name: factor * estimates[name] for name, factor in factors}
        return -closed_form(y, **values).log_restricted_likelihood

    for shift in (0.01, -1.5):
        optimum = minimize(compute_loss, np.full(len(estimates), shift), method="Nelder-Mead")
        assert -optimum.fun <= fit.plug_in.log_restricted_likelihood + 1e-7
    for given, value in estimates.items():
        for other, actual in closed_form(y, **{given: value}).hyperparameters.items():
            np.testing.assert_allclose(actual, estimates[other], rtol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_passing_the_hyperparameters_back_reproduces_the_plug_in(name):
    closed_form, y = CASES[name]
    fit = closed_form(y)
    given = closed_form(y, **fit.hyperparameters)
    assert given.plug_in is given
    assert fit.plug_in.plug_in is fit.plug_in
    np.testing.assert_allclose([given.mean, given.sd], [fit.plug_in.mean, fit.plug_in.sd], 1e-10)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("unit", [1e-30, 1e25])
def test_units_of_y_do_not_matter(name, unit):
    closed_form, y = CASES[name]
    scaled, fit = closed_form(y * unit), closed_form(y)
    np.testing.assert_allclose(scaled.plug_in.sd / unit, fit.plug_in.sd, rtol=1e-6)
    np.testing.assert_allclose(scaled.sd / unit, fit.sd, rtol=1e-3)


def test_a_flat_prior_gives_the_classical_estimates():
    import statsmodels.api as sm

    ols = sm.OLS(Z, sm.add_constant(X)).fit()
    fit = analytic.regression(X, Z, prior_sd=np.inf, intercept=True)
    np.testing.assert_allclose([fit.plug_in.mean, fit.plug_in.sd], [ols.params, ols.bse], 1e-11)
    with pytest.raises(ValueError, match="log_restricted_likelihood"):
        _ = fit.log_evidence


def test_smooth_finds_scipys_reml_parameter():
    from scipy.signal import whittaker_henderson

    estimates = analytic.smooth(Y).hyperparameters
    expected = whittaker_henderson(Y, lamb="reml").lamb
    actual = estimates["precision"] * estimates["noise_sd"] ** 2 / 4
    assert actual == pytest.approx(expected, rel=1e-3)


def test_estimates_on_the_boundary_give_the_limit_and_are_reported():
    steps = np.arange(40.0)
    zigzag = steps + (-1) ** steps
    line = analytic.smooth(zigzag).plug_in
    assert line.at_boundary == ("precision",)
    expected = np.polyval(np.polyfit(steps, zigzag, 1), steps)
    np.testing.assert_allclose(line.mean, expected, atol=1e-7)
    noiseless = analytic.smooth(np.sin(steps / 5)).plug_in
    assert noiseless.at_boundary == ("noise_sd",)
    np.testing.assert_allclose(noiseless.mean, np.sin(steps / 5), atol=1e-9)
    walk = np.random.default_rng(2).standard_normal(10**6 + 1)
    walk = (walk[1:] + 0.01 * walk[:-1]).cumsum()  # positively correlated steps exclude noise
    assert analytic.smooth(walk, order=1).at_boundary == ("noise_sd",)
    no_effect = analytic.regression(np.ones(40), (-1) ** steps)
    assert no_effect.at_boundary == ("prior_sd",)
    assert no_effect.hyperparameters["noise_sd"] == pytest.approx(1)
    assert "boundary" in repr(no_effect.plug_in)


@pytest.mark.parametrize("level", [0.0, 3.0])
def test_constant_data_give_that_constant(level):
    y = np.full(20, level)
    for fit in analytic.smooth(y), analytic.scalar_mean(y, prior_sd=np.inf):
        assert "noise_sd" in fit.at_boundary
        for posterior in fit, fit.plug_in:
            np.testing.assert_allclose(posterior.mean, level, atol=1e-7)
            assert np.max(posterior.sd) < 1e-6
