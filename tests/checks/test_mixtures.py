"""Both checks, against closed forms that integrate over hyperparameters.

The draws come from the conjugate model's own equations, on a grid that shares no code with them.
"""

from collections import Counter

import numpy as np
import pymc as pm
import pytest
from scipy import signal, special

import gausstwin as gt
from gausstwin import analytic, models

X = np.column_stack([np.linspace(-1, 1, 8), np.linspace(-1, 1, 8) + 0.3 * np.cos(np.arange(8))])
Y = np.array([0.9, -0.6, 1.4, -1.1, 0.3, 0.8, -0.7, 0.5])
ARGUMENTS = {"X": X, "y": Y, "prior_sd": np.inf}


def simulate_ar1(rng, phi, shape):
    z = rng.standard_normal(shape)
    z[:, 1:] *= np.sqrt(1 - phi**2)
    return signal.lfilter([1], [1, -phi], z, axis=1)


def simulate_posterior(rng, phi=0.0, draw_count=1000, prior_exponent=0):
    """Chains for the flat-prior regression, whose coefficients have tails like a Student t's.

    The prior of noise_sd is the default half Student-t, times noise_sd ** prior_exponent.
    """
    estimate, (residual_sum,), *_ = np.linalg.lstsq(X, Y)
    grid = np.geomspace(0.05, 500, 20_000)
    log_prior = -2 * np.log1p((grid / Y.std()) ** 2 / 3) + prior_exponent * np.log(grid)
    weights = np.exp(log_prior - (8 - 2 - 1) * np.log(grid) - residual_sum / grid**2 / 2)
    z = simulate_ar1(rng, phi, (4, draw_count, 3))
    noise_sd = np.interp(special.ndtr(z[..., 0]), weights.cumsum() / weights.sum(), grid)
    root = np.linalg.cholesky(np.linalg.inv(X.T @ X))
    return {"beta": estimate + noise_sd[..., None] * (z[..., 1:] @ root.T), "noise_sd": noise_sd}


def get_first_failure(result):
    assert result.verdict == "fail", result
    return next((finding.test, finding.where) for finding in result.findings if finding.failed)


@pytest.fixture(scope="module")
def truth():
    return analytic.regression(**ARGUMENTS)


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("phi", [0, 0.6, -0.5])
def test_correct_heavy_tailed_draws_pass(truth, phi):
    rng = np.random.default_rng(0)
    verdicts = Counter(gt.check(simulate_posterior(rng, phi), truth).verdict for _ in range(15))
    assert verdicts == {"pass": 15}


def test_the_integration_error_does_not_fail_a_very_long_run(truth):
    gt.check(simulate_posterior(np.random.default_rng(0), draw_count=50_000), truth).assert_passed()


def test_plug_in_draws_fail(truth, rng):
    draws = truth.plug_in.sample(4000, rng=rng).reshape(4, 1000, 2)
    assert get_first_failure(gt.check(draws, truth))[0] == "sd"


def test_gaussian_draws_with_the_correct_moments_fail(truth, rng):
    draws = rng.multivariate_normal(truth.mean, truth.cov, (4, 1000))
    assert gt.check(draws, truth).verdict == "fail"


@pytest.mark.parametrize("prior_exponent", [-1, 1])
def test_a_wrong_hyperprior_fails(truth, rng, prior_exponent):
    draws = simulate_posterior(rng, prior_exponent=prior_exponent)
    assert get_first_failure(gt.check(draws, truth)) == ("mean", "noise_sd")


@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_an_sd_that_is_off_by_a_tenth_fails(truth, rng, factor):
    draws = simulate_posterior(rng)
    draws["beta"] = truth.mean + (draws["beta"] - truth.mean) * factor
    assert get_first_failure(gt.check(draws, truth))[0] == "sd"


def test_wrong_dependence_under_correct_marginals_fails(truth, rng):
    draws = simulate_posterior(rng)
    shuffled = draws | {"noise_sd": np.roll(draws["noise_sd"], 1, axis=1)}
    test, where = get_first_failure(gt.check(shuffled, truth))
    assert (test, where.endswith("with noise_sd")) == ("joint size", True)
    flipped = truth.mean + (draws["beta"] - truth.mean) * [1, -1]
    assert get_first_failure(gt.check(flipped, truth)) == ("correlation", "beta[0] with beta[1]")


def test_any_subset_of_the_variables_is_checked(truth):
    draws = simulate_posterior(np.random.default_rng(0))
    result = gt.check(draws["beta"], truth)
    result.assert_passed()
    assert "draws omits them: noise_sd" in result.notes[-1]
    result = gt.check({"noise_sd": draws["noise_sd"]}, truth)
    result.assert_passed()
    assert "draws omits them: beta" in result.notes[-1]
    renamed = {"sigma": truth.hyperparameter_posteriors["noise_sd"], "w": truth}
    gt.check({"sigma": draws["noise_sd"], "w": draws["beta"]}, renamed).assert_passed()
    wrong = {"sigma": draws["noise_sd"] ** 2, "w": draws["beta"]}
    assert get_first_failure(gt.check(wrong, renamed))[1] == "sigma"
    assert "cannot occur" in gt.check(draws | {"noise_sd": -draws["noise_sd"]}, truth).reason


def test_predictions_are_checked(truth, rng):
    draws, new = simulate_posterior(rng), np.array([[0.5, 1], [-2, 0], [0, 0], [1, 2]])
    function = draws["beta"] @ new.T
    gt.check(function, truth.predict(new)).assert_passed()
    noise = draws["noise_sd"][..., None] * rng.standard_normal(function.shape)
    gt.check(function + noise, truth.predict(new, noise=True)).assert_passed()
    assert "known exactly" in gt.check(function + noise, truth.predict(new)).reason


def test_a_rough_series_with_correct_marginals_fails():
    rng = np.random.default_rng(0)
    truth = analytic.smooth(np.sin(np.arange(300) / 40) + 0.3 * rng.standard_normal(300))
    draws = truth.sample(2000, rng=rng).reshape(4, 500, 300)
    gt.check(draws, truth).assert_passed()
    result = gt.check(draws + 0.03 * truth.sd * rng.standard_normal(draws.shape), truth)
    assert get_first_failure(result)[0] == "conditional sd"


@pytest.mark.parametrize(
    ("model_name", "arguments"),
    [
        ("scalar_mean", {"y": Y}),
        ("regression", {"X": X * [1, 1e4], "y": Y, "intercept": True}),
        ("smooth", {"y": Y}),
        ("interpolate", {"y": [0.9, None, 1.4, -1.1, None, 0.8, -0.7, None, 0.5]}),
    ],
)
def test_the_joint_density_of_each_model_passes(model_name, arguments):
    model, truth = (getattr(package, model_name)(**arguments) for package in (models, analytic))
    gt.check_density(model, truth).assert_passed()


def build_regression_model(nu=3, name="noise_sd"):
    with pm.Model() as model:
        noise_sd = pm.HalfStudentT(name, nu=nu, sigma=Y.std())
        pm.Normal("y", X @ pm.Flat("beta", shape=2), noise_sd, observed=Y)
    return model


def test_the_density_check_detects_a_slightly_wrong_hyperprior(truth):
    gt.check_density(build_regression_model(), truth).assert_passed()
    assert gt.check_density(build_regression_model(nu=3.001), truth).verdict == "fail"


def test_the_density_check_names_the_remedy_where_it_cannot_apply(truth):
    with pytest.raises(ValueError, match="integrates over noise_sd, but the model's free"):
        gt.check_density(build_regression_model(name="sigma"), truth)
    with pytest.raises(ValueError, match="pass the closed form's result itself"):
        gt.check_density(build_regression_model(), truth.marginal([0, 1]))
