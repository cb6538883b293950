"""The errors of `gt.exact`, and their messages."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import gausstwin as gt
from gausstwin import models

from .examples import COV, GROUP, LAPLACIAN, N, T, X, Y
from .styles import add_likelihood, add_normal, add_scalar, build_model, insert_missing

double_op = pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda a: np.asarray(2 * a))
ORDERED = pm.distributions.transforms.ordered


def build_recurrence(step, *non_sequences):
    return pytensor.scan(step, add_normal(), pt.zeros(()), non_sequences, return_updates=False)


# The model, the expected message, and the variables to give.
NOT_GAUSSIAN = {
    "far minimum": (
        lambda: add_likelihood(pt.minimum(add_scalar(), 1e4)),
        "y: .* a through minimum",
        "a",
    ),
    "tiny cube": (
        lambda: add_likelihood((a := add_scalar()) + 1e-13 * a**3),
        "y: .* a through pow",
        "a",
    ),
    "unknown operation": (
        lambda: add_likelihood(double_op(add_scalar()) + add_normal()),
        "not proved affine",
        "a",
    ),
    "noise": (
        lambda: add_likelihood(add_normal(), pm.HalfNormal("s")),
        "y: its scale depends on s",
        "s",
    ),
    "log noise": (
        lambda: add_likelihood(add_normal(), pt.exp(add_scalar())),
        "y: its scale depends on a",
        "a",
    ),
    "hierarchy": (
        lambda: add_likelihood(pm.HalfCauchy("tau", 1) * add_normal(), pm.HalfNormal("s")),
        "tau: its HalfCauchy density",
        "tau s",
    ),
    "covariance": (
        lambda: add_likelihood(X @ pm.MvNormal("x", 0, pt.exp(add_scalar()) * COV)),
        "x: its scale depends on a",
        "a",
    ),
    "product": (
        lambda: add_likelihood(add_normal() * add_scalar()),
        "in x is multiplied by a term in a",
        "a",
    ),
    "autoregression": (
        lambda: add_likelihood(pm.AR("x", add_scalar(), init_dist=pm.Normal.dist(), shape=N)),
        "x: a term in a is multiplied",
        "a",
    ),
    "coefficient in a scan": (
        lambda: add_likelihood(build_recurrence(lambda z, x, a: a * x + z, add_scalar())),
        "y: a term in a is multiplied",
        "a",
    ),
    "nonlinearity in a scan": (
        lambda: add_likelihood(build_recurrence(lambda z, x: pt.tanh(x) + z)),
        "tanh",
        "x",
    ),
    "label": (lambda: add_likelihood(add_normal()[pm.Categorical("k", [0.5, 0.5])]), "k: ", "k"),
    "order": (
        lambda: add_likelihood(pm.Normal("x", shape=N, transform=ORDERED)),
        "x: its ordered transform",
        "x",
    ),
    "wide bounds": (
        lambda: add_likelihood(pm.Uniform("a", -1e9, 1e9)),
        "a: its Uniform density",
        "a",
    ),
    "half flat": (lambda: add_likelihood(pm.HalfFlat("a")), "a: its HalfFlat density", "a"),
    "nearly normal": (lambda: pm.StudentT("y", 1e12, mu=add_scalar(), observed=Y), "StudentT", "a"),
    "counts": (
        lambda: pm.Poisson("y", pt.exp(add_scalar()), observed=GROUP),
        "y: its Poisson",
        "a",
    ),
    "hard bound": (
        lambda: pm.Potential("p", pt.switch(add_likelihood(add_scalar()) > -1e9, 0, -np.inf)),
        "p: .* a through gt",
        "a",
    ),
    "quartic": (lambda: pm.Potential("p", -((add_likelihood(add_scalar()) ** 2) ** 2)), "p: ", "a"),
}


@pytest.mark.parametrize("name", NOT_GAUSSIAN)
def test_error_names_variable_reason_and_remedy(name):
    build, message, to_give = NOT_GAUSSIAN[name]
    model = build_model(build)
    with pytest.raises(gt.NotGaussianError, match=message) as caught:
        gt.exact(model)
    assert caught.value.to_give == tuple(to_give.split())
    assert f"{caught.value.variable}: " in str(caught.value)
    posterior = gt.exact(model, given=dict.fromkeys(caught.value.to_give, 1))
    assert np.isfinite(posterior.log_evidence)


def test_minibatch_raises_and_recommends_pm_sample():
    batch = pm.Minibatch(Y, batch_size=3)
    with pytest.raises(gt.NotGaussianError, match=r"random draw.*\. Use pm\.sample\.$"):
        gt.exact(build_model(lambda: pm.Normal("y", add_scalar(), observed=batch, total_size=N)))


INVALID_MODELS = {
    "confounded": (
        lambda: add_likelihood(pm.Flat("a") + pm.Flat("b", dims="g")[GROUP]),
        r"improper.*[+-]1·a [+-]1·b\[a\]",
    ),
    "unobserved": (
        lambda: (add_likelihood(add_scalar()), pm.Flat("x", dims="day")),
        r"x\[2020-01-01\]",
    ),
    "one observation": (
        lambda: add_likelihood(models.SmoothnessPrior("x", 3, shape=400)[7]),
        "improper.*slope along x",
    ),
    "singular form": (
        lambda: pm.Potential("p", -(x := pm.Flat("x", shape=N)) @ LAPLACIAN @ x),
        "improper.*all of x",
    ),
    "no mode": (
        lambda: pm.Potential("p", 1e3 * add_likelihood(add_scalar()) ** 2),
        "improper.*1·a",
    ),
    "singular tau": (
        lambda: add_likelihood(pm.MvNormal("x", 0, tau=LAPLACIAN)),
        "x .* tau is symmetric",
    ),
    "singular cov": (lambda: add_likelihood(pm.MvNormal("x", 0, X @ X.T)), "positive definite"),
    "factor as cov": (lambda: pm.MvNormal("x", 0, np.linalg.cholesky(COV)), "cov is symmetric"),
    "cov as factor": (lambda: pm.MvNormal("x", 0, chol=COV), "chol is lower triangular"),
    "zero sd": (lambda: add_likelihood(add_scalar(), 0), "y .* an sd is 0"),
    "negative sd": (lambda: add_likelihood(add_scalar(), -1), "y .* an sd is -1"),
    "missing input": (lambda: add_likelihood(add_scalar() * insert_missing(T)), "y .* NaN"),
    "near-singular solve": (
        lambda: add_likelihood(
            pt.linalg.solve(1 / (1 + np.add.outer(T, T)) + 1e-13 * np.eye(N), add_normal())
        ),
        "under 8 digits",
    ),
    "empty": (lambda: None, "no variables"),
}


@pytest.mark.parametrize("name", INVALID_MODELS)
def test_invalid_model_raises(name):
    build, message = INVALID_MODELS[name]
    with pytest.raises(ValueError, match=message):
        gt.exact(build_model(build))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"s_log__": 0}, "not a free variable; those are"),
        ({"y": Y}, "pm.do"),
        ({"s": -1, "k": 0}, r"given\['s'\] is -1.0, where its prior density is 0"),
        ({"s": [1, 2]}, r"shape \(2,\)"),
        ({"s": np.nan}, "finite"),
        ({"s": 1, "k": 0.5}, "give integers"),
        (["s"], "pass a dict"),
    ],
)
def test_invalid_given_values_raise(given, message):
    model = build_model(
        lambda: add_likelihood(add_scalar() + pm.Poisson("k", 2), pm.HalfNormal("s"))
    )
    with pytest.raises(ValueError, match=message):
        gt.exact(model, given=given)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_given_constraint_tolerance_is_independent_of_units(unit):
    model = build_model(
        lambda: add_likelihood(pm.ZeroSumNormal("effects", unit, shape=4)[GROUP] + add_scalar())
    )
    effects = unit * np.array([0.1, 0.2, 0.4, -0.7]) * (1 + 1e-13 * np.arange(4))
    assert np.isfinite(gt.exact(model, given={"effects": effects}).log_evidence)
    with pytest.raises(ValueError, match="prior density is 0"):
        gt.exact(model, given={"effects": effects + 1e-8 * unit})


def test_non_model_argument_raises():
    with pytest.raises(ValueError, match=r"must be a pm\.Model"):
        gt.exact("model")
