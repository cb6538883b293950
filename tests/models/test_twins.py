"""The PyMC twins against the closed forms. The catalogue's tests sample them."""

import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from twin_cases import CALLS, DAYS, GAPPED, Y8, T, X

import gausstwin as gt
from gausstwin import analytic, models
from gausstwin.analytic import kernels


def build_twins(twin, arguments):
    return getattr(models, twin)(**arguments), getattr(analytic, twin)(**arguments)


@pytest.mark.parametrize("name", CALLS)
def test_density_is_the_exact_posterior_times_the_evidence(name):
    result = gt.check_density(*build_twins(*CALLS[name]))
    assert result.verdict == "pass", result


@pytest.mark.parametrize("name", ["smooth: usual", "interpolate: usual", "regression: intercept"])
def test_the_sampler_sees_a_standard_normal(name):
    model, _ = build_twins(*CALLS[name])
    logp, ((key, start),) = model.compile_logp(), model.initial_point().items()
    z = np.random.default_rng(0).normal(size=start.shape)
    assert start == pytest.approx(0, abs=1e-9)
    assert logp({key: z}) - logp({key: start}) == pytest.approx(-z @ z / 2)


def test_a_wrong_closed_form_only_slows_the_sampler(monkeypatch):
    arguments = CALLS["smooth: usual"][1]
    expected, wrong = analytic.smooth(**arguments), analytic.smooth(Y8, noise_sd=1, precision=2)
    monkeypatch.setattr(analytic, "smooth", lambda *_, **__: wrong)
    model = models.smooth(**arguments)
    assert model.rvs_to_transforms[model["x"]].mean == pytest.approx(wrong.mean)
    draws = pm.sample(model=model, chains=4, cores=1, random_seed=0, quiet=True, backend="numba")
    assert gt.check_density(model, expected).verdict == "pass"
    assert gt.check(draws, expected).verdict == "pass"
    assert gt.check(draws, wrong).verdict == "fail"


@pytest.mark.parametrize(
    ("twin", "arguments", "value"),
    [
        ("scalar_mean", {"y": [1, 2], "noise_sd": [0, 1], "prior_sd": 1}, 1),
        ("scalar_mean", {"y": [1, 2], "noise_sd": 1, "prior_mean": 5, "prior_sd": 0}, 5),
        ("interpolate", {"y": [1, 4, 2], "precision": 1}, [1, 4, 2]),
        ("conditional", {"y": [2, np.nan], "mean": 0, "cov": [[1, 3], [3, 9]]}, [6]),
    ],
)
def test_a_latent_variable_that_the_observations_fix_is_constant(twin, arguments, value):
    x = gt.exact(getattr(models, twin)(**arguments))["x"]
    assert x.mean == pytest.approx(value)
    assert x.sd == pytest.approx(0)


def test_inputs_far_from_zero_keep_their_covariance():
    model = models.gp([1.7e9, 1.7e9 + 1], [np.nan] * 2, kernel=kernels.RBF(1, 1), noise_sd=1)
    assert gt.exact(model)["f"].cov[0, 1] == pytest.approx(0.60653066)


def test_ties_count_as_one_observation_of_double_weight():
    spline = kernels.CubicSpline(1)
    tied = models.gp([0, 1, 1, 2, 3, 4], [0, 1, 3, 2, 1, 0], kernel=spline, noise_sd=1)
    merged = analytic.gp(range(5), [0, 2, 2, 1, 0], kernel=spline, noise_sd=[1, 0.5**0.5, 1, 1, 1])
    assert gt.exact(tied)["f"].mean == pytest.approx(merged.mean[[0, 1, 1, 2, 3, 4]])


def test_one_observation_leaves_the_slope_free():
    with pytest.raises(ValueError, match="slope is left free"):
        models.smooth([np.nan, 1, np.nan], noise_sd=1, precision=1)


def test_a_long_interpolation_stays_banded():
    y = np.where(np.arange(100_000) % 50, np.nan, 1.0)
    model = models.interpolate(y, precision=100)
    assert len(model.rvs_to_transforms[model["x_free"]].upper[2]) <= 2 * len(y)


def test_labels_become_coordinates():
    frame, y = pd.DataFrame(X, DAYS, ["c", "a", "b"]), pd.Series(GAPPED, DAYS)
    model = models.regression(frame, y, intercept=True, prior="laplace")
    assert model.coords["feature"] == ("intercept", "c", "a", "b")
    assert model.coords["weight"] == ("c", "a", "b")
    assert list(model.coords["reading"]) == list(y.dropna().index)
    assert model.named_vars_to_dims["beta"] == ("feature",)
    assert list(models.smooth(y).coords["node"]) == list(DAYS)
    assert list(models.gp(DAYS, y, kernel=kernels.Matern12()).coords["point"]) == list(DAYS)


def test_a_twin_joins_no_enclosing_model():
    with pm.Model() as outer:
        inner = models.smooth(GAPPED)
    assert not outer.named_vars
    assert set(inner.named_vars) == {"precision", "x", "noise_sd", "y"}


@pytest.mark.parametrize("kernel", [kernels.Matern32(), kernels.RBF()])
def test_a_model_can_be_sent_to_another_process(kernel):
    model = models.gp(T, GAPPED, kernel=kernel, noise_sd=0.3)
    copy, point = pickle.loads(cloudpickle.dumps(model)), model.initial_point()
    assert copy.compile_logp()(point) == pytest.approx(model.compile_logp()(point))


@pytest.mark.parametrize("order", [1, 2])
def test_the_smoothness_prior_carries_its_normaliser(order):
    x, precision = np.stack([Y8, Y8**2]), 7.0
    differences = np.diff(x, order) / order
    prior = models.SmoothnessPrior.dist(precision, order, shape=x.shape)
    expected = stats.norm.logpdf(differences, 0, precision**-0.5).sum(axis=1)
    assert pm.logp(prior, x).eval() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"order": 3, "shape": 5}, "order must be"), ({}, "number of nodes"), ({"shape": 1}, "least")],
)
def test_the_smoothness_prior_rejects(arguments, message):
    with pytest.raises(ValueError, match=message):
        models.SmoothnessPrior.dist(1.0, **arguments)
