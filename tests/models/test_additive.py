"""`models.additive`: its likelihoods, weights and priors, and prediction from its draws."""

import logging

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from formula_cases import EDGES, create_table, fit_given  # noqa: F401 (a formula uses EDGES)
from scipy import special, stats

import gausstwin as gt
from gausstwin import analytic, models
from gausstwin.additive.components.groups import GroupComponent

TABLE = create_table().assign(n=lambda table: 6 + table.t, k=lambda table: (table.t * table.w) % 6)
TABLE = TABLE.assign(positive=np.exp(TABLE.y), binary=TABLE.k > 2)
TABLE.loc[4, ["y", "k", "positive", "n"]] = np.nan


def build_laplace(eta, y):
    return pm.Laplace.dist(eta, 0.5)


LIKELIHOODS = {  # the response, the options, and SciPy's distribution given f and the table
    "normal": ("y", {"noise_sd": "w"}, lambda f, t: stats.norm(f, t.w)),
    "student_t": ("y", {"noise_sd": 0.5, "nu": 5}, lambda f, t: stats.t(5, f, 0.5)),
    "poisson": ("k", {"exposure": "n"}, lambda f, t: stats.poisson(np.exp(f) * t.n.values)),
    "negative_binomial": (
        "k",
        {"exposure": "n", "alpha": 3},
        lambda f, t: stats.nbinom(3, 3 / (3 + np.exp(f) * t.n.values)),
    ),
    "bernoulli": ("binary", {}, lambda f, t: stats.bernoulli(special.expit(f))),
    "binomial": ("k", {"trials": "n"}, lambda f, t: stats.binom(t.n, special.expit(f))),
    "gamma": ("positive", {"alpha": 3}, lambda f, t: stats.gamma(3, scale=np.exp(f) / 3)),
    build_laplace: ("y", {}, lambda f, t: stats.laplace(f, 0.5)),
}


def compute_log_density(model):
    point = model.initial_point(0)
    point = {key: 0.3 * np.cos(np.arange(x.size)).reshape(x.shape) for key, x in point.items()}
    return float(model.compile_logp()(point))


def create_draws(**variables):
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_a_likelihood_and_its_predictions_match_scipy(likelihood, caplog, capfd):
    response, options, build_expected = LIKELIHOODS[likelihood]
    formula, beta = f"{response} ~ z + offset(x / 9)", np.array([-1.0, 0.3])
    model = models.additive(formula, TABLE, likelihood=likelihood, weights="w", **options)
    rows = TABLE.dropna(subset=response)
    expected = build_expected((beta[0] + beta[1] * rows.z + rows.x / 9).values, rows)
    log_densities = (getattr(expected, "logpmf", None) or expected.logpdf)(1.0 * rows[response])
    assert model.compile_logp()({"beta": beta}) == pytest.approx(rows.w @ log_densities)

    draws = create_draws(beta=(("chain", "draw", "feature"), np.tile(beta, (1, 200, 1))))
    with caplog.at_level(logging.INFO, "pymc"):
        y = models.predict(model, draws, rows, noise=True, random_seed=0).predictions["y"]
    assert abs((y.mean(("chain", "draw")) - expected.mean()) / expected.std()).max() < 5 / 200**0.5
    assert (caplog.text, *capfd.readouterr()) == ("", "", "")


@pytest.mark.parametrize("likelihood", ["normal", "student_t", "negative_binomial"])
def test_weights_equal_repeated_rows_under_the_default_priors(likelihood):
    response = LIKELIHOODS[likelihood][0]
    formula = f"{response} ~ scale(z) + (z | g) + s(x, k=4) + rw(t)"
    table = TABLE.assign(w=(TABLE.w - 1) ** 2)
    table.loc[[1, 2], "y"] = 30.0, -9.0
    weighted = models.additive(formula, table, likelihood=likelihood, weights="w")
    repeated = models.additive(
        formula, table.loc[table.index.repeat(table.w)], likelihood=likelihood
    )
    assert compute_log_density(weighted) == pytest.approx(compute_log_density(repeated), rel=1e-10)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_every_likelihood_has_a_fast_route(likelihood):
    response, options, _ = LIKELIHOODS[likelihood]
    options = {key: value for key, value in options.items() if isinstance(value, str)}
    formula = f"{response} ~ z + offset(x / 9) + (1 | g)"
    model = models.additive(formula, TABLE, likelihood=likelihood, weights="w", **options)
    draws = gt.sample(model, 5, 1, 0, tune=20, quiet=True, compute_convergence_checks=False)
    assert draws.posterior.attrs["route"] == ("collapsed" if likelihood == "normal" else "whitened")


@pytest.mark.parametrize("twin", ["scalar_mean", "regression", "smooth", "gp"])
def test_the_other_twins_take_the_gamma_likelihood(twin):
    y, inputs = TABLE.positive.values[:8], [np.arange(8.0)] * (twin in ("regression", "gp"))
    options = {"kernel": analytic.kernels.Matern32()} if twin == "gp" else {}
    model = getattr(models, twin)(*inputs, y, likelihood="gamma", **options)
    assert "alpha" in model.named_vars
    assert np.isfinite(model.compile_logp()(model.initial_point()))


def observe_laplace(eta, y):
    pm.Laplace("y", eta, 0.5, observed=y)


@pytest.mark.parametrize(
    "likelihood", [observe_laplace, lambda eta, y: pm.logp(build_laplace(eta, y), y)]
)
def test_each_form_of_a_custom_likelihood_takes_weights(likelihood):
    actual, expected = (
        compute_log_density(models.additive("y ~ z", TABLE, likelihood=each, weights="w"))
        for each in (likelihood, build_laplace)
    )
    assert actual == pytest.approx(expected)


def test_new_sizes_come_from_a_column_or_a_keyword():
    model = models.additive("k ~ 1", TABLE, likelihood="binomial", trials="n")
    draws = create_draws(beta=(("chain", "draw", "feature"), [[[50.0]]]))
    for options, expected in ({}, 3), ({"trials": "m"}, 8), ({"trials": 5}, 5):
        result = models.predict(model, draws, {"n": [3], "m": [8]}, noise=True, **options)
        assert result.predictions["y"].item() == expected
    with pytest.raises(ValueError, match="'n', which is no column of new"):
        models.predict(model, draws, {"m": [8]}, noise=True)
    with pytest.raises(ValueError, match=r"^k is 2 at row 3; bernoulli"):
        models.additive("k ~ 1", TABLE.assign(k=2 * (TABLE.index == 3)), likelihood="bernoulli")


def test_priors_are_given_by_keyword_or_by_name():
    prior, rho = pm.Exponential.dist(2), pm.Uniform.dist(0, 1)
    by_keyword = models.additive("y ~ ar1(t, sd=prior, rho=rho)", TABLE, noise_sd=prior)
    given = {"ar1(t)_sd": prior, "ar1(t)_rho": rho, "noise_sd": prior}
    by_name = models.additive("y ~ ar1(t)", TABLE, hyperparameters=given)
    assert compute_log_density(by_keyword) == compute_log_density(by_name)
    assert by_name.str_repr().count("Exponential") == 2
    process = models.additive("y ~ gp(t, kernel=RBF(prior, 2))", TABLE)
    assert "gp(t)_amplitude ~ Exponential" in process.str_repr()
    with pytest.raises(ValueError, match=r"use models\.additive"):
        analytic.additive("y ~ ar1(t, sd=prior)", TABLE)
    with pytest.raises(ValueError, match="noise_sd"):
        analytic.additive("y ~ ar1(t)", TABLE, hyperparameters={"noise_sd": prior})
    with pytest.raises(ValueError, match="given both"):
        models.additive("y ~ ar1(t, sd=1)", TABLE, hyperparameters=given)
    with pytest.raises(ValueError, match="given both"):
        models.additive("y ~ ar1(t)", TABLE, noise_sd=1, hyperparameters=given)
    with pytest.raises(ValueError, match="given both"):
        models.additive("y ~ x", TABLE, noise_sd=rho, hyperparameters={"noise_sd": 1})


def test_separation_names_the_effect():
    table = TABLE.assign(k=TABLE.k * (TABLE.g != "c"))
    with pytest.raises(ValueError, match=r"along g\[T.c\]: .* prior_sd"):
        models.additive("k ~ z + g", table, likelihood="poisson")
    models.additive("k ~ z + g", table, likelihood="poisson", prior_sd={"g[T.c]": 2})


@pytest.mark.parametrize(
    "terms",
    [
        "(z + x | g/h) + offset(z)",
        "h + s(x, by=h, k=4) + s(z, period=3, k=4)",
        "rw(t, order=2) + seasonal(t, period=3) + ar1(t)",
        "bym2(a, graph=EDGES) + gp(x, kernel=Matern32())",
    ],
)
def test_predictions_match_the_closed_form_and_draws_are_saved(terms, tmp_path):
    fit, model = (fit_given(f"y ~ {terms}", TABLE, x) for x in (analytic.additive, models.additive))
    new = TABLE[:4].assign(x=[-2, 5, 13, 13], g=[*"aqqr"], t=[-3, 4, 15, 20])
    for index, draws in enumerate(
        [gt.sample(model, random_seed=0, quiet=True), fit.to_datatree(rng=0)]
    ):
        draws.to_netcdf(path := tmp_path / f"{index}.nc")
        for selected in None, list(fit.terms)[-1]:
            actual = models.predict(
                model, xr.load_datatree(path), new, terms=selected, random_seed=0
            )
            expected = fit.predict(new, terms=selected)
            assert gt.check(actual.predictions["f"], expected).verdict == "pass"


def test_labels_of_any_type_are_saved(tmp_path):
    dates = pd.Timestamp("2021-03-20", tz="Europe/Berlin") + pd.to_timedelta(TABLE.t, "D")
    table = TABLE.assign(**{"day/date": dates, "y": TABLE.z, "chain": TABLE.g.astype("category")})
    formula = (
        "y ~ I(x / 2) + rw(`day/date`) + (1 | binary) + (h | chain) + s(`day/date`, period=week)"
    )
    fit, model = (
        fit_given(formula, table, twin, {"week": pd.Timedelta(days=7)})
        for twin in (analytic.additive, models.additive)
    )
    for index, draws in enumerate([fit.to_datatree(5), gt.sample(model, 5, quiet=True)]):
        draws.to_netcdf(path := tmp_path / f"{index}.nc")
        actual = models.predict(model, xr.load_datatree(path), table).predictions["f"]
        np.testing.assert_allclose(actual, draws.posterior["f"], atol=1e-9)


def test_a_defect_in_the_closed_form_fails_the_check(monkeypatch):
    formula, build_root = "y ~ z + (z | g)", GroupComponent.build_root
    expected = fit_given(formula, TABLE)
    assert gt.check_density(fit_given(formula, TABLE, models.additive), expected).verdict == "pass"
    monkeypatch.setattr(GroupComponent, "build_root", lambda *args: 1.1 * build_root(*args))
    model, wrong = fit_given(formula, TABLE, models.additive), fit_given(formula, TABLE)
    assert gt.check_density(model, wrong).verdict == "fail"


def test_pymc_samples_the_model():
    model = models.additive("y ~ (z | g) + rw(t)", TABLE)
    options = {"nuts_sampler": "pymc", "compute_convergence_checks": False, "quiet": True}
    draws = pm.sample(3, tune=3, chains=1, model=model, nuts={"max_treedepth": 2}, **options)
    np.testing.assert_allclose(draws.posterior["rw(t)"].sum("t"), 0, atol=1e-9)


def test_the_model_prints_its_terms():
    model = models.additive("y ~ s(x) + rw(t) + icar(a, graph=EDGES)", TABLE)
    assert "rw(t) ~ IntrinsicNormal(rw(t)_sd, " in model.str_repr()
