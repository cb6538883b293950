"""The result of `gt.exact`: given values, draws, labels, accuracy and memory."""

import pickle
import subprocess
import sys
import tracemalloc

import arviz as az
import mpmath
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.traversal import ancestors
from scipy import stats

import gausstwin as gt
from gausstwin import analytic
from gausstwin.graph.distributions import contains_smoothness_prior
from gausstwin.graph.model import ModelGraph

from .examples import GROUP, N, T, X, Y, build_example, compute_rbf
from .oracle import compute_errors, condition_gaussian
from .styles import add_likelihood, add_normal, add_scalar, build_model


@pytest.fixture
def hierarchy():
    with pm.Model(coords={"group": list("wxyz"), "row": range(N)}) as model:
        tau, sigma = pm.HalfNormal("tau"), pm.HalfNormal("sigma")
        theta = pm.Deterministic("theta", tau * pm.Normal("z", dims="group"), dims="group")
        pm.Deterministic("odds", pt.exp(theta), dims="group")
        pm.Deterministic("new", pm.Normal.dist(theta[0], sigma))
        group = pm.Data("membership", GROUP, dims="row")
        pm.Normal("y", theta[group], sigma, observed=Y, dims="row")
    return model


def test_given_values_can_change(hierarchy):
    first = gt.exact(hierarchy, given={"tau": 1, hierarchy["sigma"]: 0.5})
    second = first.at({"tau": 3})
    for posterior, variance in ((first, 1), (second, 9)):
        expected = condition_gaussian(0, variance, np.eye(4)[GROUP], Y, 0.25, theta=np.s_[:])
        assert max(compute_errors(posterior, expected)) < 1e-12
    with pytest.raises(ValueError, match="solved for"):
        first.at({"z": 0})


def test_a_given_child_is_matched_by_label_and_excluded_from_the_evidence():
    model = build_model(lambda: add_likelihood(pm.Normal("theta", add_scalar(), dims="g")[GROUP]))
    theta = pd.Series([1.0, 2, 3, 4], list("abcd"))
    posterior = gt.exact(model, given={"theta": theta[::-1]})
    assert posterior["a"].mean == pytest.approx(2)
    log_likelihood = stats.norm(theta.to_numpy()[GROUP], 0.5).logpdf(Y).sum()
    assert posterior.log_evidence == pytest.approx(log_likelihood, rel=1e-12)


def test_a_model_without_latent_variables_has_an_evidence():
    with pm.Model():
        gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.HalfNormal("length")))
        gp.marginal_likelihood("y", T[:, None], Y, sigma=0.5)
        posterior = gt.exact(given={"length": 0.7})
    marginal = stats.multivariate_normal(cov=compute_rbf(T, T, 0.7) + 0.250001 * np.eye(N))
    assert posterior.log_evidence == pytest.approx(marginal.logpdf(Y), rel=1e-10)
    assert repr(posterior) == "Exact posterior given length"


def test_posterior_shares_no_mutable_state_with_the_model(hierarchy):
    def take_snapshot():
        variables = list(ancestors(hierarchy.named_vars.values()))
        shared = [x for x in variables if isinstance(x, pytensor.compile.SharedVariable)]
        graph = pytensor.dprint(list(hierarchy.named_vars.values()), file="str")
        return variables, graph, [pickle.dumps(x.get_value()) for x in shared]

    before, given = take_snapshot(), {"tau": 1, "sigma": 0.5}
    posterior = gt.exact(hierarchy, given=given)
    posterior.to_datatree(draws=5)
    assert take_snapshot() == before
    pm.set_data({"membership": 3 - GROUP}, model=hierarchy)
    assert_allclose(gt.exact(hierarchy, given=given)["z"].mean[::-1], posterior["z"].mean)
    assert_allclose(posterior.at(given)["z"].mean, posterior["z"].mean)


def test_datatree_has_every_deterministic_and_works_with_arviz(hierarchy, tmp_path):
    posterior = gt.exact(hierarchy, given={"tau": 2, "sigma": 0.5})
    assert list(posterior) == ["z", "theta"]
    with pytest.raises(KeyError, match="to_datatree"):
        posterior["odds"]
    posterior.to_datatree(draws=500, rng=0).to_netcdf(tmp_path / "draws.nc")
    tree = xr.load_datatree(tmp_path / "draws.nc")
    assert_allclose(tree.posterior["odds"], np.exp(2 * tree.posterior["z"]))
    noise = tree.posterior["new"] - tree.posterior["theta"].sel(group="w")
    assert stats.kstest(noise.values.ravel(), stats.norm(0, 0.5).cdf).pvalue > 1e-4
    assert_allclose(tree.observed_data["y"], Y)
    assert set(tree.constant_data) == {"membership", "tau", "sigma"}
    assert az.summary(tree, ["z", "theta"]).index.equals(posterior.to_frame().index)
    assert gt.check(tree, posterior["theta"]).verdict == "pass"
    assert "theta[x]" in repr(posterior)


def test_html_escapes_labels():
    with pm.Model(coords={"side": ["<b>"]}):
        pm.Normal("x", pm.Normal("<i>"), dims="side")
        html = gt.exact(given={"<i>": 0})._repr_html_()
    assert "&lt;b&gt;" in html
    assert "<i>" not in html


@pytest.mark.parametrize("name", ["zero_sum_effects", "custom_log_density", "recursion_in_a_scan"])
def test_posterior_survives_pickling(name):
    model, expected = build_example(name)
    assert max(compute_errors(pickle.loads(pickle.dumps(gt.exact(model))).at({}), expected)) < 1e-8


def test_a_nearly_singular_covariance_gives_eight_digits():
    cov, y = compute_rbf(T, T, 3) + 1e-12 * np.eye(N), np.sin(T)
    posterior = gt.exact(build_model(lambda: pm.MvNormal("y", add_scalar(), cov, observed=y)))
    with mpmath.workdps(50):
        marginal_cov, y = mpmath.matrix(cov.tolist()) + mpmath.ones(N), mpmath.matrix(y.tolist())
        weights = mpmath.lu_solve(marginal_cov, y)
        log_evidence = (
            -((y.T * weights)[0] + mpmath.log(mpmath.det(2 * mpmath.pi * marginal_cov))) / 2
        )
    assert posterior["a"].mean == pytest.approx(float(sum(weights)), rel=1e-8, abs=1e-8)
    assert posterior.log_evidence == pytest.approx(float(log_evidence), rel=1e-8)


def test_an_ill_conditioned_quadratic_form_raises():
    second = np.diff(np.eye(N), 2, axis=0)
    Q = 1e11 * second.T @ second
    with pytest.raises(ValueError, match="sum of squares"):
        gt.exact(
            build_model(lambda: pm.Potential("p", -(x := add_likelihood(add_normal())) @ Q @ x))
        )
    stiff_model = build_model(
        lambda: pm.Potential("p", -1e16 * ((second @ add_likelihood(add_normal())) ** 2).sum())
    )
    line = np.polyval(np.polyfit(np.arange(N), Y, 1), np.arange(N))
    assert_allclose(gt.exact(stiff_model)["x"].mean, 0.8 * line, rtol=1e-10)


def build_cumsum_walk(size):
    return pm.Deterministic("x", pm.Flat("first") + 0.1 * add_normal("z", size).cumsum())


def build_scan_walk(size):
    steps = pytensor.scan(
        lambda z, x: x + 0.1 * z, add_normal("z", size), pm.Flat("first"), return_updates=False
    )
    return pm.Deterministic("x", steps)


def build_random_walk(size):
    return pm.GaussianRandomWalk("x", sigma=0.1, init_dist=pm.Flat.dist(), shape=size)


@pytest.mark.parametrize("build_walk", [build_random_walk, build_cumsum_walk, build_scan_walk])
def test_a_long_walk_stays_sparse_however_it_is_written(build_walk):
    y = np.random.default_rng(0).normal(size=50_000).cumsum()
    model = build_model(lambda: pm.Normal("y", build_walk(len(y)), 2, observed=y))
    expected = analytic.smooth(y, noise_sd=2, precision=100, order=1)
    assert_allclose(gt.exact(model)["x"].mean, expected.mean, rtol=1e-8, atol=1e-8)
    tracemalloc.start()
    posterior = gt.exact(model)
    sd, (_, peak) = posterior["x"].sd, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2000 * len(y)
    assert_allclose(sd, expected.sd, rtol=1e-8)
    assert posterior.log_restricted_likelihood == pytest.approx(expected.log_restricted_likelihood)


def test_few_latent_variables_under_a_large_covariance():
    t = np.linspace(0, 6, 40)
    cov, design = compute_rbf(t, t, 1) + 0.1 * np.eye(40), np.resize(X, (40, 3))
    model = build_model(lambda: pm.MvNormal("y", design @ add_normal(shape=3), cov, observed=t))
    assert (
        max(compute_errors(gt.exact(model), condition_gaussian(0, 1, design, t, cov, x=np.s_[:])))
        < 1e-10
    )


def test_a_small_model_does_not_import_numba():
    code = """
import sys, pymc as pm, gausstwin as gt
with pm.Model():
    pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sd"), observed=[1, 3])
    gt.exact(given={"sd": 1})["mu"].sd
sys.exit("numba" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_smoothness_prior_is_recognised_inside_a_potential():
    with pm.Model() as model:
        x, precision = pm.Flat("x", shape=N), pm.HalfNormal("precision")
        pm.Potential("smoothness", pm.logp(gt.models.SmoothnessPrior.dist(precision, shape=N), x))
        pm.Potential("ridge", check_parameters(-x @ x, precision > 0, msg="precision > 0"))
    terms = ModelGraph(model).terms
    assert contains_smoothness_prior(terms["smoothness"])
    assert not contains_smoothness_prior(terms["ridge"])


def test_a_negative_smoothness_precision_has_zero_density():
    with pm.Model() as model:
        gt.models.SmoothnessPrior("x", pm.Normal("precision"), shape=N)
    compute_logp = model.compile_logp(mode="FAST_COMPILE")
    assert compute_logp({"precision": -1.0, "x": Y}) == -np.inf
