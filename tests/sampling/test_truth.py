"""Draws against reference posteriors that are independent of gausstwin's samplers."""

import json
import zipfile

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import gausstwin as gt
from gausstwin.autodiff import lowering
from gausstwin.sampling.log_density import TapeLogDensity

MAX_Z_SCORE = 4.5  # Monte Carlo standard errors: one false alarm in 150,000 comparisons


def sample_posterior(model, expected_method, **options):
    trace = gt.sample(model, random_seed=1, quiet=True, **options)
    assert trace.posterior.attrs["route"] == expected_method
    return trace.posterior


def assert_moments(draws, mean, sd, mean_error=0, sd_error=0):
    draws = np.asarray(draws)
    assert np.all(az.ess(draws) > 400)
    for actual, expected, error, statistic in [
        (draws.mean(axis=(0, 1)), mean, mean_error, "mean"),
        (draws.std(axis=(0, 1)), sd, sd_error, "sd"),
    ]:
        tolerance = MAX_Z_SCORE * np.hypot(az.mcse(draws, method=statistic), error)
        np.testing.assert_array_less(np.abs(actual - expected), tolerance)


def compute_moments(log_density, means, variances=0):
    """Return the mean and sd of a mixture over a grid, whose axes come first."""
    weights = special.softmax(log_density)
    means = means + np.zeros(weights.shape + np.shape(means)[weights.ndim :])
    mean = np.tensordot(weights, means, weights.ndim)
    return mean, np.sqrt(np.tensordot(weights, (means - mean) ** 2 + variances, weights.ndim))


def test_a_gaussian_posterior_gives_independent_draws():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), 1, observed=[1.0, 3.0])
    assert_moments(sample_posterior(model, "exact")["x"], 4 / 3, 3**-0.5)


@pytest.mark.parametrize("centred", [True, False])
def test_normal_inverse_gamma(centred):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3)) + 1
    y = X @ [1, -2, 0.5] + rng.normal(size=40)
    with pm.Model() as model:
        sd = pt.sqrt(pm.InverseGamma("variance", 3, 2))
        if centred:
            beta = pm.Normal("beta", 0, 2 * sd, shape=3)
        else:
            beta = pm.Deterministic("beta", 2 * sd * pm.Normal("z", shape=3))
        pm.Normal("y", X @ beta, sd, observed=y)
    cov = np.linalg.inv(X.T @ X + np.eye(3) / 4)
    mean = cov @ X.T @ y
    variance = stats.invgamma(3 + 20, scale=2 + (y @ y - y @ X @ mean) / 2)
    posterior = sample_posterior(model, "collapsed")
    assert_moments(posterior["variance"], variance.mean(), variance.std())
    assert_moments(posterior["beta"], mean, np.sqrt(variance.mean() * cov.diagonal()))


@pytest.mark.parametrize("formulation", ["walk", "sum", "marginal", "interpreted"])
def test_a_random_walk_whose_noise_may_vanish(formulation, monkeypatch):
    """Either scale can explain the data, so the posterior has long plateaus."""
    rng, n = np.random.default_rng(1), 15
    y = np.cumsum(rng.normal(0, 0.5, n)) + rng.normal(0, 0.4, n)
    K = np.minimum.outer(np.arange(n), np.arange(n)) + 1.0
    if formulation == "interpreted":
        monkeypatch.setattr(lowering, "MAX_CHOLESKY_SIZE", 0)
    with pm.Model() as model:
        step, noise = pm.HalfNormal("step"), pm.HalfNormal("noise")
        if formulation == "walk":
            x = pm.GaussianRandomWalk("x", 0, step, init_dist=pm.Normal.dist(0, step), shape=n)
        elif formulation == "sum":
            x = pm.Deterministic("x", step * pm.Normal("z", shape=n).cumsum())
        elif formulation == "interpreted":
            x = pm.MvNormal("x", 0, step**2 * K)
        if formulation == "marginal":
            pm.MvNormal("y", 0, step**2 * K + noise**2 * np.eye(n), observed=y)
        else:
            pm.Normal("y", x, noise, observed=y)
    steps, noises = np.meshgrid(*[np.linspace(-14, 2, 240)] * 2, indexing="ij")
    spectrum, axes = np.linalg.eigh(K)
    signal, noise_variance = np.exp(2 * steps)[..., None] * spectrum, np.exp(2 * noises)[..., None]
    log_density = stats.norm.logpdf(y @ axes, 0, np.sqrt(signal + noise_variance)).sum(axis=-1)
    log_density += steps + noises - (np.exp(2 * steps) + np.exp(2 * noises)) / 2
    gain = signal / (signal + noise_variance)

    posterior = sample_posterior(
        model, "collapsed", draws=400 if formulation == "interpreted" else 1000
    )
    assert_moments(np.log(posterior["step"]), *compute_moments(log_density, steps))
    assert_moments(np.log(posterior["noise"]), *compute_moments(log_density, noises))
    if formulation != "marginal":
        means, variances = gain * (y @ axes) @ axes.T, gain * noise_variance @ axes.T**2
        assert_moments(posterior["x"], *compute_moments(log_density, means, variances))


def test_many_local_scales_go_to_nuts():
    """A normal whose variance is exponential is a Laplace prior."""
    y = np.linspace(-4, 4, 16)
    with pm.Model() as model:
        x = pm.Normal("x", 0, pt.sqrt(pm.Exponential("variance", 0.5, shape=16)))
        pm.Normal("y", x, 1, observed=y)
    grid = np.linspace(-12, 12, 4001)
    expected = [compute_moments(-np.abs(grid) - (grid - each) ** 2 / 2, grid) for each in y]
    assert_moments(sample_posterior(model, "collapsed")["x"], *np.transpose(expected))


def test_a_skewed_logistic_regression():
    x, y = np.array([-2, -1, 0, 0.5, 1, 3]), np.array([0, 0, 0, 1, 1, 1])  # separated
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * x, observed=y)
    a, b = np.meshgrid(*[np.linspace(-18, 18, 400)] * 2)
    eta = a[..., None] + b[..., None] * x
    log_density = special.log_expit((2 * y - 1) * eta).sum(axis=-1) - (a**2 + b**2) / 18
    posterior = sample_posterior(model, "whitened")
    assert_moments(posterior["a"], *compute_moments(log_density, a))
    assert_moments(posterior["b"], *compute_moments(log_density, b))


def test_a_softmax_whose_common_level_is_not_identified():
    counts = np.array([300, 500])
    with pm.Model() as model:
        logits = pm.Normal("logits", 0, 2, shape=2)
        pm.Categorical("y", logit_p=logits, observed=np.repeat([0, 1], counts))
    difference = np.linspace(-2, 2, 2001)
    log_density = counts @ special.log_expit([-difference, difference]) - difference**2 / 16
    logits = sample_posterior(model, "whitened")["logits"].values
    assert_moments(logits[..., 1] - logits[..., 0], *compute_moments(log_density, difference))
    assert_moments(logits.sum(axis=-1), 0, 8**0.5)


def test_heavy_tailed_observations_far_from_the_initial_point():
    y = 340 + np.array([-0.4, 0.1, 0.3, -0.2, 0.6, 0, -0.9, 12])
    with pm.Model() as model:
        pm.StudentT("y", nu=3, mu=pm.Flat("x"), sigma=pm.HalfNormal("sd", 2), observed=y)
    x, log_sd = np.meshgrid(np.linspace(332, 348, 800), np.linspace(-4, 3, 200))
    log_density = stats.t.logpdf(y, 3, x[..., None], np.exp(log_sd)[..., None]).sum(axis=-1)
    log_density += log_sd - np.exp(2 * log_sd) / 8
    posterior = sample_posterior(model, "whitened")
    assert_moments(posterior["x"], *compute_moments(log_density, x))
    assert_moments(np.log(posterior["sd"]), *compute_moments(log_density, log_sd))


@pytest.mark.parametrize("approximation", ["fitted", "perturbed"])
def test_a_funnel_under_counts_with_any_whitening(approximation, monkeypatch):
    y = np.array([0, 1, 1, 2, 0, 4, 1, 3])
    if approximation == "perturbed":
        original = TapeLogDensity.set_pseudo_observations
        monkeypatch.setattr(
            TapeLogDensity,
            "set_pseudo_observations",
            lambda self, weights, centres: original(self, weights / 3, centres + 1),
        )
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("x", 0, pm.HalfNormal("sd"), shape=8)), observed=y)
    log_sd, z = np.linspace(-14, 2, 300), np.linspace(-8, 8, 801)
    x = (np.exp(log_sd)[:, None] * z)[:, None]
    joint = y[:, None] * x - np.exp(x) - z**2 / 2  # by scale, group and z
    log_density = special.logsumexp(joint, -1).sum(axis=1) + log_sd - np.exp(2 * log_sd) / 2
    means, squares = ((special.softmax(joint, -1) * x**k).sum(axis=-1) for k in (1, 2))
    posterior = sample_posterior(model, "whitened", target_accept=0.9)
    assert_moments(np.log(posterior["sd"]), *compute_moments(log_density, log_sd))
    assert_moments(posterior["x"], *compute_moments(log_density, means, squares - means**2))


def test_modes_of_the_conditioning_variables_get_their_true_masses():
    with pm.Model() as model:
        root = pm.Normal("root", 0.2, 1)
        pm.Normal("y", root**2 + pm.Normal("x", 0, 0.1), 0.1, observed=4.0)
    grid = np.linspace(-3, 3, 6001)
    log_density = stats.norm.logpdf(grid, 0.2) + stats.norm.logpdf(4, grid**2, 0.02**0.5)
    assert_moments(
        sample_posterior(model, "collapsed")["root"], *compute_moments(log_density, grid)
    )


@pytest.mark.parametrize(("chains", "centre"), [(1, 0), (4, 0), (4, 3)])
def test_modes_of_the_latent_variables_get_their_true_masses(chains, centre):
    y = np.array([95, 104, 101])
    with pm.Model() as model:
        pm.Poisson("y", 25 * (pm.Normal("x", 0.8, 2) - centre) ** 2, observed=y)
    offsets = np.linspace(-3, 3, 6000)
    grid, log_likelihoods = centre + offsets, stats.poisson.logpmf(y[:, None], 25 * offsets**2)
    log_density = log_likelihoods.sum(axis=0) - (grid - 0.8) ** 2 / 8
    posterior = sample_posterior(model, "whitened", chains=chains, draws=2000 // chains)
    assert_moments(posterior["x"], *compute_moments(log_density, grid))


def build_blr(data):
    mean = np.array(data["X"]) @ pm.Normal("beta", 0, 10, shape=data["D"])
    pm.Normal("y", mean, pm.HalfNormal("sigma", 10), observed=data["y"])


def build_kidiq(data):
    school, iq, beta = np.array(data["mom_hs"]), np.array(data["mom_iq"]), pm.Flat("beta", shape=4)
    mean = beta[0] + beta[1] * school + beta[2] * iq + beta[3] * school * iq
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=data["kid_score"])


def build_kilpisjarvi(data):
    alpha, beta = pm.Normal("alpha", 9.31290322580645, 100), pm.Normal("beta", 0, 1 / 30)
    pm.Normal("y", alpha + beta * np.array(data["x"]), pm.HalfFlat("sigma"), observed=data["y"])


def build_eight_schools(data):
    theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
    pm.Normal("y", pm.Deterministic("theta", theta), data["sigma"], observed=data["y"])


def build_kernel():
    return pm.HalfNormal("alpha", 2) ** 2 * pm.gp.cov.ExpQuad(1, pm.Gamma("rho", 25, 4))


def build_gp_regression(data):
    x, sd = np.array(data["x"], float)[:, None], pt.sqrt(pm.HalfNormal("sigma", 1))
    pm.gp.Marginal(cov_func=build_kernel()).marginal_likelihood(
        "y", x, np.array(data["y"]), sigma=sd
    )


def build_gp_poisson(data):
    x = np.array(data["x"], float)[:, None]
    f = pm.gp.Latent(cov_func=build_kernel()).prior("f", x, jitter=1e-10)
    pm.Poisson("k", pt.exp(f), observed=data["k"])


POSTERIORS = {
    "sblrc-blr": (build_blr, "collapsed"),
    "kidiq-kidscore_interaction": (build_kidiq, "collapsed"),
    "kilpisjarvi_mod-kilpisjarvi": (build_kilpisjarvi, "collapsed"),
    "eight_schools-eight_schools_noncentered": (build_eight_schools, "collapsed"),
    "gp_pois_regr-gp_regr": (build_gp_regression, "collapsed"),
    "gp_pois_regr-gp_pois_regr": (build_gp_poisson, "whitened"),
}


@pytest.mark.parametrize("name", POSTERIORS)
def test_posteriordb(name, reference_directory):
    directory, (build_model, method) = (
        reference_directory / "data" / "posteriordb",
        POSTERIORS[name],
    )
    with (
        zipfile.ZipFile(directory / f"{name.split('-')[0]}.json.zip") as archive,
        pm.Model() as model,
    ):
        build_model(json.loads(archive.read(archive.namelist()[0])))
    posterior = sample_posterior(model, method)
    table = pd.read_csv(directory / "reference_summaries.csv").query("posterior == @name")
    assert len(table) >= 3
    for row in table.itertuples():
        variable, _, index = row.parameter.rstrip("]").partition("[")
        draws = posterior[variable][..., int(index) - 1] if index else posterior[variable]
        assert_moments(draws, row.mean, row.sd, row.mcse_mean, row.mcse_sd)
