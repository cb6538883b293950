"""The generated problems as users would write them: calls of the twins, and PyMC models."""

import operator
from functools import reduce

import pymc as pm
import pytensor.tensor as pt

from gausstwin import analytic, models


def add_prior(name, specification):
    """An InverseGamma is the prior of the variance `<name>_squared`; its root is returned."""
    distribution, *parameters = specification
    if distribution == "InverseGamma":
        return pt.sqrt(pm.InverseGamma(f"{name}_squared", *parameters))
    return getattr(pm, distribution)(name, *parameters)


def add_intercepts(count, mu, tau, centred):
    mu, tau = add_prior("mu", mu), add_prior("tau", tau)
    if centred:
        return pm.Normal("x", mu, tau, shape=count)
    return pm.Deterministic("x", mu + tau * pm.Normal("z", shape=count))


def add_schools(y, errors, **hierarchy):
    pm.Normal("y", add_intercepts(len(y), **hierarchy), errors, observed=y)


def add_random_intercepts(y, groups, sigma, **hierarchy):
    x = add_intercepts(len(set(groups)), **hierarchy)
    pm.Normal("y", x[groups], add_prior("sigma", sigma), observed=y)


def add_random_walk(y, mu, tau, sigma, centred):
    tau = add_prior("tau", tau)
    if centred:
        x = pm.GaussianRandomWalk("x", sigma=tau, init_dist=pm.Normal.dist(*mu[1:]), shape=len(y))
    else:
        steps = pt.concatenate([[0.0], tau * pm.Normal("z", shape=len(y) - 1)])
        x = pm.Deterministic("x", add_prior("mu", mu) + steps.cumsum())
    pm.Normal("y", x, add_prior("sigma", sigma), observed=y)


def add_autoregression(y, mu, rho, tau, sigma):
    rho, tau = add_prior("rho", rho), add_prior("tau", tau)
    stationary = pm.Normal.dist(0, tau / pt.sqrt(1 - rho**2))
    deviation = pm.AR("deviation", rho[None], sigma=tau, init_dist=stationary, shape=len(y))
    x = pm.Deterministic("x", add_prior("mu", mu) + deviation)
    pm.Normal("y", x, add_prior("sigma", sigma), observed=y)


def add_counts(y, sizes, likelihood, **hierarchy):
    x = add_intercepts(len(y), **hierarchy)
    if likelihood == "poisson":
        pm.Poisson("y", sizes * pt.exp(x), observed=y)
    else:
        pm.Binomial("y", sizes, logit_p=x, observed=y)


def add_student_t_mean(y, nu, mu, sigma):
    pm.StudentT("y", nu=nu, mu=add_prior("mu", mu), sigma=add_prior("sigma", sigma), observed=y)


USER_MODELS = {
    "schools": add_schools,
    "random_intercepts": add_random_intercepts,
    "random_walk": add_random_walk,
    "autoregression": add_autoregression,
    "counts": add_counts,
    "student_t_mean": add_student_t_mean,
}


def call_twin(package, problem):
    arguments = dict(problem.arguments)
    if "kernel" in arguments:
        terms = (getattr(analytic.kernels, name)(**given) for name, given in arguments["kernel"])
        arguments["kernel"] = reduce(operator.add, terms)
    return getattr(package, problem.model_name)(**arguments)


def has_closed_form(problem):
    """Only the PyMC twin of `scalar_mean` takes groups."""
    return problem.model_name not in USER_MODELS and "groups" not in problem.arguments


def fit_closed_form(problem):
    return call_twin(analytic, problem)


def build_model(problem):
    if problem.model_name not in USER_MODELS:
        return call_twin(models, problem)
    with pm.Model() as model:
        USER_MODELS[problem.model_name](**problem.arguments)
    return model
