"""The models of the sampling benchmark, as a PyMC user would write them.

Each `build_*` function takes a parametrisation, which does not change the posterior.
"""

import json
import zipfile
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit

from gausstwin import analytic, models

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
CENTRED, NON_CENTRED, LIBRARY = "centred", "non-centred", "gausstwin.models"


def add_random_effects(name, sd, size, parametrisation):
    if parametrisation == CENTRED:
        return pm.Normal(name, 0, sd, shape=size)
    return pm.Deterministic(name, sd * pm.Normal(f"{name}_z", shape=size))


def add_trend(node_count, log_precision, parametrisation):
    """The smoothness prior of order 2, with an unknown precision."""
    precision = pm.LogNormal("precision", log_precision, 3)
    if parametrisation == CENTRED:
        x = pm.Flat("x", shape=node_count)
        pm.Potential("smooth", pm.logp(pm.Normal.dist(tau=precision), pt.diff(x, 2) / 2).sum())
        return x
    second_differences = 2 * pm.Normal("z", shape=node_count - 2) / pt.sqrt(precision)
    slopes = pt.cumsum(pt.concatenate([pm.Flat("rise", shape=1) / node_count, second_differences]))
    return pm.Deterministic("x", pt.cumsum(pt.concatenate([pm.Flat("level", shape=1), slopes])))


def compute_signal(node_count):
    t = np.linspace(0, 1, node_count)
    return np.sin(9 * t) + 0.5 * np.cos(23 * t * t)


def build_nile(parametrisation):
    y = pd.read_csv(files("gausstwin") / "catalogue/data/nile.csv")["volume"].to_numpy(float)
    if parametrisation == LIBRARY:
        priors = {"noise_sd": pm.HalfNormal.dist(300), "precision": pm.LogNormal.dist(-2, 3)}
        return models.smooth(y, **priors)
    with pm.Model() as model:
        pm.Normal(
            "y", add_trend(len(y), -2, parametrisation), pm.HalfNormal("noise_sd", 300), observed=y
        )
    return model


def build_poisson_trend(parametrisation):
    y = np.random.default_rng(1).poisson(np.exp(1.5 + compute_signal(1000)))
    if parametrisation == LIBRARY:
        return models.smooth(y, precision=pm.LogNormal.dist(12, 3), likelihood="poisson")
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(add_trend(len(y), 12, parametrisation)), observed=y)
    return model


def build_student_t_trend(parametrisation):
    y = compute_signal(1000) + 0.3 * np.random.default_rng(2).standard_t(4, 1000)
    if parametrisation == LIBRARY:
        priors = {"noise_sd": pm.HalfNormal.dist(1), "precision": pm.LogNormal.dist(12, 3)}
        return models.smooth(y, **priors, likelihood="student_t", nu=4)
    with pm.Model() as model:
        x, sd = add_trend(len(y), 12, parametrisation), pm.HalfNormal("noise_sd", 1)
        pm.StudentT("y", nu=4, mu=x, sigma=sd, observed=y)
    return model


def build_crossed_effects(parametrisation):
    rng = np.random.default_rng(3)
    i, j = rng.integers(300, size=(2, 20_000))
    y = 2 + rng.normal(0, 1, 300)[i] + rng.normal(0, 0.5, 300)[j] + rng.normal(size=len(i))
    with pm.Model() as model:
        a = add_random_effects("a", pm.HalfNormal("sd_a", 2), 300, parametrisation)
        b = add_random_effects("b", pm.HalfNormal("sd_b", 2), 300, parametrisation)
        pm.Normal("y", pm.Normal("mu", 0, 10) + a[i] + b[j], pm.HalfNormal("sd", 2), observed=y)
    return model


def build_matern_gp(parametrisation):
    rng = np.random.default_rng(4)
    x = np.sort(rng.uniform(0, 10, 1000))
    y = np.sin(x) + 0.5 * np.cos(0.3 * x * x) + 0.3 * rng.normal(size=len(x))
    if parametrisation == LIBRARY:
        kernel = analytic.kernels.Matern32(pm.HalfNormal.dist(2), pm.LogNormal.dist(0, 1))
        return models.gp(x, y, kernel=kernel, noise_sd=pm.HalfNormal.dist(1))
    with pm.Model() as model:
        amplitude, length = pm.HalfNormal("amplitude", 2), pm.LogNormal("length_scale", 0, 1)
        gp = pm.gp.Marginal(cov_func=amplitude**2 * pm.gp.cov.Matern32(1, length))
        gp.marginal_likelihood("y", x[:, None], y, sigma=pm.HalfNormal("noise_sd", 1))
    return model


def build_coal_mining(parametrisation):
    years = pd.read_csv(DATA_DIRECTORY / "classic" / "coal.csv")["date"].to_numpy(int)
    y = np.bincount(years - years.min())
    with pm.Model() as model:
        sd = pm.HalfNormal("sd", 1)
        if parametrisation == CENTRED:
            x = pm.GaussianRandomWalk("x", sigma=sd, init_dist=pm.Normal.dist(0, 3), shape=len(y))
        else:
            steps = [pm.Normal("first", 0, 3, shape=1), sd * pm.Normal("z", shape=len(y) - 1)]
            x = pm.Deterministic("x", pt.cumsum(pt.concatenate(steps)))
        pm.Poisson("y", pt.exp(x), observed=y)
    return model


def build_eight_schools(parametrisation):
    y, sd = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]  # Rubin (1981)
    with pm.Model() as model:
        theta = pm.Normal("mu", 0, 5) + add_random_effects(
            "effect", pm.HalfCauchy("tau", 5), 8, parametrisation
        )
        pm.Normal("y", theta, sd, observed=y)
    return model


def build_kidiq(parametrisation):
    with zipfile.ZipFile(DATA_DIRECTORY / "posteriordb" / "kidiq.json.zip") as archive:
        data = json.loads(archive.read("kidiq.json"))
    school, iq = np.array(data["mom_hs"]), np.array(data["mom_iq"])
    X = np.column_stack([np.ones(len(iq)), school, iq, school * iq])
    with pm.Model() as model:
        mean = X @ pm.Flat("beta", shape=4)
        pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=data["kid_score"])
    return model


def build_logistic_regression(parametrisation):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(200, 4))
    y = rng.random(200) < expit(0.5 + X @ [1, -1, 0.5, 0])
    with pm.Model() as model:
        eta = pm.Normal("intercept", 0, 5) + X @ pm.Normal("beta", 0, 2.5, shape=4)
        pm.Bernoulli("y", logit_p=eta, observed=y)
    return model


def build_ridge_regression(parametrisation):
    rng = np.random.default_rng(6)
    X = rng.normal(size=(5000, 30)) + rng.normal(size=(5000, 1))
    y = X @ rng.normal(0, 0.2, 30) + rng.normal(size=len(X))
    with pm.Model() as model:
        beta = add_random_effects("beta", pm.HalfNormal("prior_sd", 1), 30, parametrisation)
        pm.Normal("y", X @ beta, pm.HalfNormal("noise_sd", 2), observed=y)
    return model


def build_group_rates(parametrisation):
    rng = np.random.default_rng(7)
    group, x = rng.integers(60, size=600), rng.normal(size=600)
    y = rng.binomial(5, expit(-1 + 0.7 * x + rng.normal(0, 0.6, 60)[group]))
    with pm.Model() as model:
        u = add_random_effects("u", pm.HalfNormal("sd", 1), 60, parametrisation)
        eta = pm.Normal("intercept", 0, 5) + pm.Normal("slope", 0, 5) * x + u[group]
        pm.Binomial("y", 5, logit_p=eta, observed=y)
    return model


def build_autoregression(parametrisation):
    rng = np.random.default_rng(8)
    x = np.zeros(500)
    for t in range(1, len(x)):
        x[t] = 0.9 * x[t - 1] + 0.3 * rng.normal()
    with pm.Model() as model:
        rho, sd = pm.Uniform("rho", -1, 1, shape=1), pm.HalfNormal("sd", 1)
        state = pm.AR("x", rho, sigma=sd, init_dist=pm.Normal.dist(), shape=len(x))
        pm.Normal("y", state, pm.HalfNormal("noise_sd", 1), observed=x + rng.normal(0, 0.5, len(x)))
    return model
