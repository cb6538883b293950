import numpy as np
import pandas as pd
import pymc as pm
import pytest

import gausstwin as gt
from gausstwin import analytic, models
from gausstwin.analytic import kernels
from gausstwin.checks import density

Y = [1.0, 3.0]
EXACT = analytic.scalar_mean(Y, noise_sd=1, prior_mean=0, prior_sd=1)
LOG_EVIDENCE = -np.log(2 * np.pi) - np.log(3) / 2 - 7 / 3  # y ~ N(0, [[2, 1], [1, 2]])


def build_scalar_model(
    prior=lambda: pm.Normal("x"), noise=lambda x: pm.Normal("y", x, 1, observed=Y)
):
    with pm.Model() as model:
        noise(prior())
    return model


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Normal("x"),
        lambda: pm.Normal("x", initval=2.0),
        lambda: pm.Normal("theta"),
        lambda: pm.Deterministic("x", 3 + 0.25 * pm.Normal("z", -12, 4)),
        lambda: pm.Deterministic("x", pm.Normal("a", 1e3, 0.6) + pm.Normal("b", -1e3, 0.8)),
        lambda: pm.Deterministic("x", pm.Normal("z", 0, 0.5, shape=4).sum()),
    ],
)
def test_the_gap_is_the_log_evidence_however_the_model_is_written(prior):
    result = gt.check_density(build_scalar_model(prior), EXACT)
    result.assert_passed()
    assert result.gap == pytest.approx(LOG_EVIDENCE, abs=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        lambda: build_scalar_model(prior=lambda: pm.Normal("x", 1e-5)),
        lambda: build_scalar_model(prior=lambda: pm.Normal("x", 0, 1.00001)),
        lambda: build_scalar_model(prior=lambda: pm.TruncatedNormal("x", 0, 1, lower=0)),
        lambda: build_scalar_model(
            noise=lambda x: pm.StudentT("y", 1e4, mu=x, sigma=1, observed=Y)
        ),
    ],
)
def test_errors_below_monte_carlo_resolution_fail(model):
    assert gt.check_density(model(), EXACT).verdict == "fail"


def test_a_missing_constant_fails_only_where_there_is_an_evidence():
    model = build_scalar_model(
        noise=lambda x: pm.Potential("y", -((x - np.array(Y)) ** 2).sum() / 2)
    )
    assert "normalising constant" in gt.check_density(model, EXACT).reason
    gt.check_density(model, analytic.Gaussian(4 / 3, 1 / 3)).assert_passed()


def test_labels_are_matched():
    truth = analytic.Gaussian(pd.Series({"a": 1.0, "b": 5.0, "c": 9.0}), [1, 4, 9])
    with pm.Model(coords={"letter": list("cab")}) as model:
        pm.Normal("x", [9, 1, 5], [3, 1, 2], dims="letter")
    gt.check_density(model, truth).assert_passed()


def test_a_wrong_noise_free_observation_fails():
    model = models.interpolate([0, None, 1, None, 2], precision=3)
    exact = analytic.interpolate([0, None, 1.001, None, 2], precision=3)
    assert "cannot reach" in gt.check_density(model, exact).reason


def test_a_wrong_table_fails():
    table = {"y": [0], "likelihood": [[0.9, 0.1], [0.2, 0.8]]}
    model = models.discrete(prior=[0.5, 0.5], **table)
    for prior in ([0.5001, 0.4999], [1, 0]):
        assert gt.check_density(model, analytic.discrete(prior=prior, **table)).verdict == "fail"


def test_rounding_too_coarse_for_a_comparison_is_inconclusive():
    arguments = {"y": [1e9], "noise_sd": 1e-6, "prior_mean": 0, "prior_sd": np.inf}
    result = gt.check_density(models.scalar_mean(**arguments), analytic.scalar_mean(**arguments))
    assert result.verdict == "inconclusive"


def build_gp_arguments(kernel):
    x = np.linspace(0, 10, 60)
    return {"x": x, "y": np.sin(x), "kernel": kernel, "noise_sd": 0.1}


@pytest.mark.parametrize("kernel", [kernels.RBF(1, 0.3), kernels.Matern52(1, 4)], ids=str)
def test_an_ill_conditioned_kernel_passes(kernel):
    arguments = build_gp_arguments(kernel)
    gt.check_density(models.gp(**arguments), analytic.gp(**arguments)).assert_passed()


@pytest.mark.parametrize("kernel", [kernels.RBF(1, 2), kernels.Matern52(1, 30)], ids=str)
def test_a_numerically_singular_kernel_passes_the_check_that_the_message_recommends(kernel):
    arguments = build_gp_arguments(kernel)
    model, exact = models.gp(**arguments), analytic.gp(**arguments)
    result = gt.check_density(model, exact)
    assert (result.verdict, result.reason) == ("inconclusive", density.ROUNDING_REASON)
    gt.check(gt.sample(model, random_seed=0, quiet=True), exact).assert_passed()


def test_a_long_interpolation_needs_no_dense_matrix():
    y = np.where(np.arange(30_000) % 50, np.nan, np.sin(np.arange(30_000)))
    exact = analytic.interpolate(y, precision=100)
    gt.check_density(models.interpolate(y, precision=100), exact).assert_passed()
    assert gt.check_density(models.interpolate(y, precision=101), exact).verdict == "fail"


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2020", periods=4, freq="M"),
        pd.date_range("2020", periods=4, tz="Asia/Tokyo"),
    ],
)
def test_periods_and_time_zones_are_labels_for_both_checks(index):
    arguments = {"y": pd.Series([1, 3, 2, 5], index), "noise_sd": 1, "precision": 3}
    exact = analytic.smooth(**arguments)
    gt.check_density(models.smooth(**arguments), exact).assert_passed()
    gt.check(exact.to_datatree(rng=0), exact).assert_passed()


def test_what_exact_returns_is_a_truth_for_both_checks():
    with pm.Model(coords={"group": list("abc")}) as model:
        sigma = pm.HalfNormal("sigma")
        level, effect = pm.Normal("level", 0, 5), pm.ZeroSumNormal("effect", dims="group")
        pm.Deterministic("total", effect.sum())
        pm.Deterministic("odds", pm.math.exp(level))
        mean = pm.Deterministic("mean", level + effect, dims="group")
        pm.Normal("y", mean[[0, 1, 2, 2]], sigma, observed=[1, 2, 4, 5])
    exact = gt.exact(model, given={"sigma": 0.5})
    gt.check_density(model, exact).assert_passed()
    draws = exact.to_datatree(rng=0)
    gt.check(draws, exact).assert_passed()
    # Each variable keeps its own distribution, and loses its dependence on the others.
    decoupled = {name: draws.posterior[name] for name in exact.free}
    decoupled["level"] = decoupled["level"].roll(draw=1)
    assert "level with effect" in gt.check(decoupled, exact).reason


def test_invalid_input_raises_with_the_remedy():
    unknown_noise_model = build_scalar_model(
        noise=lambda x: pm.Normal("y", x, pm.HalfNormal("sigma"), observed=Y)
    )
    nonlinear_model = build_scalar_model(prior=lambda: pm.Deterministic("x", pm.Normal("z") ** 3))
    laplace_sum = build_scalar_model(
        lambda: pm.Deterministic("x", pm.Normal("a") + pm.Laplace("b", 0, 1))
    )
    for model, truth, message in [
        (laplace_sum, EXACT, "apart from at most 1,024 Gaussian values"),
        (EXACT, build_scalar_model(), "pass a pm.Model"),
        (build_scalar_model(), gt.Reference(0, 1), "no density"),
        (unknown_noise_model, EXACT, "leaves sigma free"),
        (nonlinear_model, EXACT, "not a one-to-one affine"),
        (build_scalar_model(), analytic.Gaussian([0, 0], 1), "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            gt.check_density(model, truth)
