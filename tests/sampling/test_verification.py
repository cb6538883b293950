"""A defect in our density, gradient or graph code ends in `pm.sample`, never in wrong draws."""

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
import xarray as xr

import gausstwin as gt
from gausstwin.autodiff import elementwise
from gausstwin.graph import distributions
from gausstwin.graph.terms import DensityDecomposition
from gausstwin.sampling import dispatch
from gausstwin.sampling.log_density import TapeLogDensity

Y = np.array([2, 0, 3, 1, 5, 2])


def build_model(route):
    with pm.Model() as model:
        sd = 1 if route == "exact" else pm.HalfNormal("sd")
        x = pm.Normal("x", 0, sd, shape=6)
        if route == "whitened":
            pm.Poisson("y", pt.exp(x), observed=Y)
        else:
            pm.Normal("y", x * (pt.i0(sd) if route == "interpreted" else 1), 1, observed=Y)
    return model


@pytest.fixture
def get_fallback_reason(monkeypatch, capsys):
    monkeypatch.setattr(pm, "sample", lambda *_, **__: xr.DataTree.from_dict({"posterior": None}))

    def get_reason(model):
        assert gt.sample(model, 20, 1, 0).posterior.attrs["route"] == "pymc"
        return capsys.readouterr().err

    return get_reason


@pytest.mark.parametrize("route", ["exact", "collapsed", "interpreted", "whitened"])
def test_a_wrong_decomposition_is_caught(route, monkeypatch, get_fallback_reason):
    def decompose_wrongly(op, node, value, graph):
        mu, sigma = op.dist_params(node)
        return DensityDecomposition(((mu - value, 1.01 * sigma),))

    monkeypatch.setitem(distributions._DECOMPOSITIONS, type(pm.Normal.rv_op), decompose_wrongly)
    assert "log density differs from PyMC's" in get_fallback_reason(build_model(route))


@pytest.mark.parametrize("route", ["collapsed", "whitened"])
def test_a_wrong_instruction_is_caught(route, monkeypatch, get_fallback_reason):
    exp = elementwise.SCALAR_OP_EMITTERS[ps.Exp]
    monkeypatch.setitem(
        elementwise.SCALAR_OP_EMITTERS, ps.Exp, lambda t, x: exp(t, t.emit_scale(x, 1.01))
    )
    assert "log density differs from PyMC's" in get_fallback_reason(build_model(route))


@pytest.mark.parametrize("entries", [slice(1), slice(1, None)], ids=["hyperparameter", "latent"])
def test_a_wrong_gradient_is_caught(entries, monkeypatch, get_fallback_reason):
    original = TapeLogDensity.compute_gradients

    def compute_wrongly(*arguments):
        log_densities, gradients, values = original(*arguments)
        gradients[:, entries] += 1
        return log_densities, gradients, values

    monkeypatch.setattr(TapeLogDensity, "compute_gradients", compute_wrongly)
    assert "gradient differs from PyMC's" in get_fallback_reason(build_model("whitened"))


def test_an_exception_in_our_graph_code_is_reported(monkeypatch, get_fallback_reason):
    monkeypatch.setattr(dispatch, "choose_partition", lambda *_: {}["defect"])
    assert "KeyError: 'defect'" in get_fallback_reason(build_model("collapsed"))


def test_a_failed_evaluation_is_never_a_draw(monkeypatch, get_fallback_reason):
    original = TapeLogDensity.draw_variables

    def fail_once(*arguments):
        log_densities, values = original(*arguments)
        values[0] = np.nan
        return log_densities, values

    monkeypatch.setattr(TapeLogDensity, "draw_variables", fail_once)
    assert "failed at a draw" in get_fallback_reason(build_model("collapsed"))
