"""Initial values lie in the dominant mode, and plain `pm.sample` finds the right posterior."""

import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from twin_cases import GAPPED, Y8, T

import gausstwin as gt
from gausstwin import analytic, models
from gausstwin.analytic import kernels as k

X, STEPS = np.linspace(0, 100, 60), np.arange(300)


def generate_two_scale_arguments(twin, seed):
    """A slow and a fast sine. The fast one is signal in the dominant mode, and noise in another."""
    rng = np.random.default_rng(seed)
    if twin == "smooth":
        return {"y": np.sin(STEPS / 15) + 0.3 * np.sin(STEPS / 1.2) + rng.normal(0, 0.03, 300)}
    y = np.sin(X / 15) + 0.35 * np.sin(X / 1.3) + rng.normal(0, 0.05, 60)
    return {"x": X, "y": y, "kernel": k.Matern52(), "mean": 0}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("twin", ["gp", "smooth"])
def test_initial_values_lie_in_the_dominant_mode(twin, seed):
    arguments = generate_two_scale_arguments(twin, seed)
    point = remove_value_transforms(getattr(models, twin)(**arguments)).initial_point()
    for name, posterior in getattr(analytic, twin)(**arguments).hyperparameter_posteriors.items():
        low, high = posterior.interval(0.999)
        assert low < point[name] < high, name


def test_plain_nuts_crosses_the_funnel_of_a_vanishing_noise_sd():
    arguments = generate_two_scale_arguments("smooth", 0)
    model = models.smooth(**arguments)
    draws = pm.sample(
        500, model=model, chains=2, cores=1, random_seed=0, quiet=True, backend="numba"
    )
    gt.check(draws, analytic.smooth(**arguments)).assert_passed()
    assert draws.posterior["noise_sd"].mean() == pytest.approx(0.004, abs=0.001)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda model: pm.do(model, {"noise_sd": 0.3}, make_interventions_shared=False),
        lambda model: pm.observe(model, {"noise_sd": 0.3}),
    ],
)
def test_the_whitening_follows_a_noise_sd_that_pymc_fixes(rewrite):
    model = rewrite(models.smooth(GAPPED, precision=30))
    logp, z = model.compile_logp(), np.linspace(-1, 2, 8)
    assert logp({"x_whitened__": z}) - logp({"x_whitened__": 0 * z}) == pytest.approx(-z @ z / 2)


def test_the_whitening_is_not_part_of_the_printed_model():
    assert "x ~ SmoothnessPrior(f(precision), 2)" in models.smooth(GAPPED).str_repr()


def test_an_unknown_mean_starts_on_the_scale_of_y():
    y = 290 + 1e-4 * Y8
    model = models.gp(T, y, kernel=k.Matern32())
    (jittered,) = model.replace_rvs_by_values([model["mean"]])
    assert jittered.eval({"mean_whitened__": 1.0}) == pytest.approx(y.mean() + y.std(), abs=1e-9)


@pytest.mark.parametrize(
    ("prior", "expected"), [(pm.HalfNormal.dist(50), 4.66), (pm.Uniform.dist(20, 40), 30)]
)
def test_a_users_prior_starts_at_the_estimate_unless_it_excludes_it(prior, expected):
    arguments = generate_two_scale_arguments("gp", 1) | {"kernel": k.Matern52(length_scale=prior)}
    point = remove_value_transforms(models.gp(**arguments)).initial_point()
    assert point["length_scale"] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("y", "kernel"),
    [
        (np.sin(X / 20), k.RBF()),
        (1e3 + np.sin(X / 8) + np.cos(X**2) / 9, k.CubicSpline() + k.RBF()),
        (np.sin(X / 5) + np.cos(X**2) / 9, k.Periodic(1, 1)),
    ],
    ids=["noise-free", "offset under a flat prior", "period on a grid"],
)
def test_a_process_starts_near_its_observations(y, kernel):
    model = models.gp(X[::2], y[::2], kernel=kernel)
    outputs = [model.logp(), *model.replace_rvs_by_values([model["f"]])]
    logp, f = model.compile_fn(outputs)(model.initial_point())
    assert logp > -200
    assert f == pytest.approx(y[::2], abs=0.5)
