"""The interface of `gt.sample`, under every sampling method."""

import os
import signal
import subprocess
import sys
import threading
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import gausstwin as gt
from gausstwin.graph.export import OutputPlan
from gausstwin.graph.model import ModelGraph
from gausstwin.sampling import dispatch, nuts
from gausstwin.sampling.convergence import warn_unless_converged
from gausstwin.sampling.partition import choose_partition

METHODS = ["exact", "collapsed", "whitened", "pymc"]
Y = np.array([2, 0, 3, 1, 5, 2])


def build_model(method):
    with pm.Model(coords={"site": list("abc"), "visit": range(10, 16)}) as model:
        site = pm.Data("site_of", np.arange(6) % 3, dims="visit")
        if method == "pymc":
            x = pm.Gamma("x", 2, 1, dims="site")
        else:
            x = pm.Normal("x", 0, 1 if method == "exact" else pm.HalfNormal("sd"), dims="site")
        rate = pm.Deterministic("rate", pt.exp(x), dims="site")
        if method in ("exact", "collapsed"):
            pm.Normal("y", x[site], 1, observed=Y, dims="visit")
        else:
            pm.Poisson("y", rate[site], observed=Y, dims="visit")
    return model


@pytest.mark.parametrize("method", METHODS)
def test_the_result_is_like_pymcs(method, capsys, tmp_path):
    with build_model(method) as model:
        before = dict(model.rvs_to_transforms), dict(model.named_vars)
        trace = gt.sample(draws=200, chains=3, random_seed=0, cores=1, progressbar=False)
    assert (model.rvs_to_transforms, model.named_vars) == before
    assert capsys.readouterr().err.count("gt.sample: ") == 1
    posterior = trace.posterior
    assert posterior.attrs["route"] == method
    assert set(posterior.data_vars) == {x.name for x in model.free_RVs} | {"rate"}
    assert posterior["rate"].sizes == {"chain": 3, "draw": 200, "site": 3}
    assert list(posterior["site"].values) == list("abc")
    np.testing.assert_allclose(posterior["rate"], np.exp(posterior["x"]))
    assert trace.observed_data["y"].sel(visit=14) == 5
    assert trace.constant_data["site_of"].dims == ("visit",)
    assert len(np.unique(posterior["x"][:, -1, 0])) == 3
    assert az.summary(trace)["r_hat"].max() < 1.05
    trace.to_netcdf(tmp_path / "trace.nc")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "trace.nc").posterior, posterior)


@pytest.mark.parametrize("method", METHODS[:3])
def test_a_seed_repeats_on_any_number_of_cores(method, capsys):
    first, repeated, other = (
        gt.sample(build_model(method), 50, 2, seed, cores=cores, quiet=True).posterior["x"]
        for seed, cores in [(1, 1), (1, 3), (2, 1)]
    )
    assert (first == repeated).all()
    assert (first != other).all()
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("method", METHODS[:3])
def test_one_draw_from_one_chain(method):
    assert gt.sample(build_model(method), 1, 1, quiet=True).posterior["x"].shape == (1, 1, 3)


@pytest.mark.parametrize("method", METHODS[1:3])
def test_progress_is_shown_in_a_terminal(method, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    gt.sample(build_model(method), 50, 1)
    assert "Sampling" in capsys.readouterr().err


@pytest.mark.parametrize("method", METHODS[1:3])
def test_ctrl_c_stops_every_thread(method, monkeypatch):
    main, threads = threading.get_ident(), threading.active_count()
    timer = threading.Timer(0.2, signal.pthread_kill, [main, signal.SIGINT])
    monkeypatch.setattr(dispatch, "print_status", lambda message: timer.start())
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    with pytest.raises(KeyboardInterrupt):
        gt.sample(build_model(method), 400_000)
    signal.signal(signal.SIGINT, handler)
    timer.join()
    assert threading.active_count() == threads


def add_discrete_variable():
    pm.Normal("y", pm.Normal("x") * pm.Bernoulli("on", 0.5), 1, observed=Y)


def add_mostly_non_gaussian_variables():
    pm.Normal(
        "y", pm.Normal("x") + pm.Laplace("effects", 0, 1, shape=(20, 1)), 1, observed=[Y] * 20
    )


def add_unsupported_op():
    pm.Poisson("y", pt.i0(pm.Normal("x")), observed=Y)


def add_unknown_autocorrelation():
    W = np.roll(np.eye(6), 1, 0) + np.roll(np.eye(6), -1, 0)
    x = pm.CAR("x", np.zeros(6), W, pm.Uniform("alpha", 0, 1), 1)
    pm.Poisson("y", pt.exp(x), observed=Y)


def add_minibatch():
    pm.Normal("y", pm.Normal("x"), 1, observed=pm.Minibatch(Y * 1.0, batch_size=2), total_size=6)


@pytest.mark.parametrize(
    ("add_variables", "reason"),
    [
        (add_discrete_variable, "on is discrete"),
        (add_mostly_non_gaussian_variables, "few of its variables"),
        (add_unsupported_op, "the density of y needs i0"),
        (add_minibatch, "cannot be proved Gaussian"),
        (add_unknown_autocorrelation, "the density of x needs the log determinant of a sparse"),
    ],
)
def test_anything_else_goes_to_pymc_with_the_reason(add_variables, reason, capsys, monkeypatch):
    calls, empty = [], xr.DataTree.from_dict({"posterior": None})
    monkeypatch.setattr(pm, "sample", lambda *args, **kwargs: calls.append(kwargs) or empty)
    with pm.Model() as model:
        add_variables()
    assert gt.sample(model, chains=3, tune=77).posterior.attrs["route"] == "pymc"
    assert reason in capsys.readouterr().err
    assert [(x["model"], x["chains"], x["tune"]) for x in calls] == [(model, 3, 77)]


def test_missing_observations_are_imputed():
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        y = np.array([1.0, np.nan, 3.0, 2.0])
        pm.Normal("y", pm.Normal("x", 0, 10), pm.HalfNormal("sd"), observed=y)
    posterior = gt.sample(model, random_seed=0, quiet=True).posterior
    assert (posterior["y"][..., 2] == 3).all()
    assert posterior["y"][..., 1].std() > 1.5 * posterior["x"].std()


@pytest.mark.parametrize("likelihood", ["known", "unknown", "poisson"])
def test_an_improper_posterior_is_rejected_by_name(likelihood):
    with pm.Model() as model:
        mean = 0.1 * pm.Flat("left") + 0.3 * pm.Flat("right") + pm.Normal("fine", shape=6)
        if likelihood == "poisson":
            pm.Poisson("y", pt.exp(mean), observed=Y)
        else:
            pm.Normal("y", mean, 1 if likelihood == "known" else pm.HalfNormal("sd"), observed=Y)
    with pytest.raises(ValueError, match=r"improper.*left.*right") as raised:
        gt.sample(model, quiet=True)
    assert "fine" not in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "x"}, "model must be a pm.Model or a bambi.Model, not str"),
        ({"model": None}, "model must be a pm.Model"),
        ({"model": pm.Model()}, "no free variable"),
        ({"draws": 0}, "draws is 0"),
        ({"chains": 1.5}, "chains is 1.5"),
        ({"tune": -1}, "tune is -1"),
        ({"cores": 0}, "cores is 0"),
        ({"target_accept": 1.2}, "target_accept is 1.2"),
        ({"draws": 10**10}, "fewer draws"),
        ({"var_names": ["y"]}, r"var_names is \['y'\]"),
        ({"initvals": {"rate": 1}}, "initvals has 'rate'"),
        ({"initvals": {"sd": -1}}, r"initvals\['sd'\] is -1"),
        ({"initvals": {"x": [1, 2]}}, r"initvals\['x'\] has shape"),
        ({"initvals": [{}, {}]}, "a list of 4"),
        ({"idata_kwargs": {"coords": {}}}, "idata_kwargs is"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        gt.sample(**{"model": build_model("collapsed")} | arguments)


@pytest.mark.parametrize("method", METHODS)
def test_the_common_arguments_of_pymc(method):
    options = {"initvals": {"x": np.ones(3)}, "idata_kwargs": {"log_likelihood": True}}
    trace = gt.sample(build_model(method), 30, 2, 0, var_names=["rate"], quiet=True, **options)
    assert list(trace.posterior.data_vars) == ["rate"]
    assert trace.sample_stats["diverging"].shape == (2, 30)
    rate = trace.posterior["rate"].values[..., np.arange(6) % 3]
    is_normal = method in ("exact", "collapsed")
    expected = stats.norm.logpdf(Y, np.log(rate)) if is_normal else stats.poisson.logpmf(Y, rate)
    np.testing.assert_allclose(trace.log_likelihood["y"], expected)
    assert trace.log_likelihood["y"].dims == ("chain", "draw", "visit")


def test_initvals_lead_to_a_mode_that_no_search_finds():
    with pm.Model() as model:
        location = pm.Normal("location")
        pm.Potential("spike", 60 * pt.exp(-(((location - 2.345678) / 1e-5) ** 2)))
        pm.Normal("y", pm.Normal("x"), 1, observed=Y)
    trace = gt.sample(model, 200, random_seed=0, initvals={"location": 2.34568}, quiet=True)
    np.testing.assert_allclose(trace.posterior["location"], 2.345678, atol=1e-4)


@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize(
    "labels",
    [
        [True, False],
        pd.date_range("2020", periods=2, tz="Europe/Paris"),
        pd.period_range("2020", periods=2, freq="M"),
    ],
    ids=["bools", "zoned", "periods"],
)
def test_coordinates_align_with_pymcs_later_groups(method, labels):
    with (
        pm.Model(coords={"row": labels}) as model,
        pytensor.config.change_flags(mode="FAST_COMPILE"),
    ):
        sd = 1 if method == "exact" else pm.HalfNormal("sd")
        pm.Normal("y", pm.Normal("x", dims="row"), sd, observed=[1, 2], dims="row")
        trace = gt.sample(model, 5, 1, 0, quiet=True)
        replicates = pm.sample_posterior_predictive(trace, progressbar=False).posterior_predictive
    assert (replicates["y"] - trace.observed_data["y"] - trace.posterior["x"]).shape == (1, 5, 2)


@pytest.mark.parametrize("method", METHODS[:3])
def test_deterministics_that_cannot_be_vectorised_are_recorded(method):
    with build_model(method) as model:
        x = model["x"]
        pm.Deterministic("positive", x[x > 0].sum())
        pm.Deterministic("signed", pytensor.ifelse(x[0] > 0, x, -x))
        pm.Deterministic("distinct", pt.unique(x).sum())
    posterior = gt.sample(model, 40, 2, 0, quiet=True).posterior
    x = posterior["x"].values
    assert posterior.attrs["route"] == method
    np.testing.assert_allclose(posterior["positive"], np.maximum(x, 0).sum(axis=-1))
    np.testing.assert_allclose(posterior["signed"], x * np.sign(x[..., :1]))
    np.testing.assert_allclose(posterior["distinct"], x.sum(axis=-1))


@pytest.mark.parametrize("method", METHODS)
def test_an_oversized_deterministic_is_rejected_before_sampling(method, capsys):
    with build_model(method) as model:
        pm.Deterministic("grid", model["x"][0] * np.ones(70_000))
    with pytest.raises(ValueError, match=r"draws of grid.*var_names="):
        gt.sample(model)
    assert capsys.readouterr().err == ""


def test_var_names_saves_the_memory_of_a_large_field():
    with pm.Model() as model:
        x = pm.Normal("x", 0, pm.HalfNormal("sd"), shape=70_000)
        pm.Normal("y", x[:6], 1, observed=Y)
    graph = ModelGraph(model)
    with pytest.raises(ValueError, match="var_names="):
        OutputPlan(graph, ["sd", "x"], [], 4000)
    assert OutputPlan(graph, ["sd"], [], 4000).required == ("sd",)


def test_a_deterministic_of_changing_shape_is_rejected_before_sampling(capsys):
    with build_model("collapsed") as model:
        pm.Deterministic("ragged", pt.arange((1e4 * model["sd"]).astype(int)))
    with pytest.raises(ValueError, match=r"shape of ragged.*var_names="):
        gt.sample(model)
    assert capsys.readouterr().err == ""


def test_a_deterministic_that_fails_at_a_rare_draw_loses_no_other():
    with build_model("exact") as model:
        x = model["x"]
        pm.Deterministic("table", pt.arange(2)[(abs(x[0] - 1) // 0.9).astype(int)])
    with pytest.warns(RuntimeWarning, match="table is not stored"):
        posterior = gt.sample(model, random_seed=0, quiet=True).posterior
    assert set(posterior.data_vars) == {"x", "rate"}


def test_a_scan_gives_the_same_draws_under_any_thread_schedule():
    inputs, interval = np.sin(np.arange(12.0)), sys.getswitchinterval()
    with pm.Model() as model:
        filtered = pytensor.scan(
            lambda value, previous, rate: value + rate * previous,
            sequences=[pt.as_tensor(inputs)],
            outputs_info=[pt.zeros(())],
            non_sequences=[pm.Beta("rate", 2, 2)],
            return_updates=False,
        )
        pm.Normal("y", pm.Normal("b") * filtered, 1, observed=np.cumsum(inputs))
    expected = gt.sample(model, 40, 2, 0, cores=1, quiet=True).posterior
    sys.setswitchinterval(2e-5)
    try:
        actual = gt.sample(model, 40, 2, 0, cores=3, quiet=True).posterior
    finally:
        sys.setswitchinterval(interval)
    assert actual.attrs["route"] == "collapsed"
    xr.testing.assert_equal(actual, expected)


def test_the_default_core_count_follows_the_affinity(monkeypatch):
    counts, original = [], dispatch.WorkerPool
    monkeypatch.setattr(os, "process_cpu_count", lambda: 7)
    monkeypatch.setattr(
        dispatch, "WorkerPool", lambda *args: counts.append(args[0]) or original(*args)
    )
    gt.sample(build_model("exact"), 1, 1, quiet=True)
    assert counts == [7]


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import pymc as pm, gausstwin as gt\n"
        "print('started', flush=True)\n"
        "with pm.Model():\n"
        "    pm.Normal('y', pm.Bernoulli('on', 0.5), 1, observed=1.0)\n"
        "    trace = gt.sample(draws=5, chains=2, tune=5, cores=2, quiet=True)\n"
        "print(trace.posterior['on'].shape)\n"
    )
    environment = os.environ | {"PYTENSOR_FLAGS": "mode=FAST_COMPILE"}
    result = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, env=environment
    )
    assert result.stdout == "started\n(2, 5)\n", result.stderr


def test_nuts_uses_the_public_interface_if_nutpies_constructor_changes(monkeypatch):
    expected = gt.sample(build_model("whitened"), 30, 1, 0, quiet=True).posterior
    assert nuts._supports_c_callbacks
    monkeypatch.setattr(nuts, "_supports_c_callbacks", None)
    monkeypatch.setattr("nutpie.compile_pymc.CompiledPyMCModel", lambda changed: None)
    actual = gt.sample(build_model("whitened"), 30, 1, 0, quiet=True).posterior
    assert nuts._supports_c_callbacks is False
    xr.testing.assert_allclose(actual, expected)


def add_unidentified_scale():
    pm.Normal("y", pm.Normal("x", pm.Flat("mu"), pm.HalfFlat("scale"), shape=2), 1, observed=[1, 3])


def add_exact_fit():
    pm.Normal("y", pm.Normal("x"), pm.HalfNormal("scale"), observed=np.full(7, 0.3))


@pytest.mark.parametrize(
    ("add_variables", "limit"), [(add_unidentified_scale, "upper"), (add_exact_fit, "lower")]
)
def test_an_improper_hyperparameter_is_rejected_by_name(add_variables, limit):
    with pm.Model() as model:
        add_variables()
    with pytest.raises(ValueError, match=f"improper.*scale approaches its {limit} limit"):
        gt.sample(model, random_seed=0, quiet=True)


@pytest.mark.parametrize("seed", range(3))
def test_separated_classes_under_a_flat_prior_are_rejected(seed):
    with pm.Model() as model:
        eta = pm.Normal("intercept") + pm.Flat("slope") * np.array([-2, -1, 1, 2])
        pm.Bernoulli("y", logit_p=eta, observed=[0, 0, 1, 1])
    with pytest.raises(ValueError, match="improper: the prior of slope is flat"):
        gt.sample(model, random_seed=seed, quiet=True)


@pytest.mark.parametrize(("name", "cause"), [("flat", "may be improper"), ("proper", "mix slowly")])
def test_chains_that_disagree_are_named_with_the_cause(name, cause):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("flat") + pm.Normal("proper"), pm.HalfNormal("sd"), observed=Y)
    draws = {key: np.random.default_rng(0).normal(size=(4, 200)) for key in ("flat", "proper")}
    draws[name][0] += 2
    with pytest.warns(RuntimeWarning, match=f"disagree on {name}, .*{cause}"):
        warn_unless_converged(
            choose_partition(model, ModelGraph(model)), draws, np.zeros((4, 200), bool)
        )
