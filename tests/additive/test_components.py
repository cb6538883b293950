"""One conformance suite for every component: against dense formulas, and against its PyMC twin."""

import pickle

import additive_cases
import numpy as np
import pandas as pd
import pytest
from additive_cases import NEW, TERMS, get_knots, simulate_table, solve_by_kriging
from numpy.testing import assert_allclose
from scipy import stats

import gausstwin as gt
from gausstwin import analytic, models
from gausstwin.additive import system

TABLE, EDGES = simulate_table(60), additive_cases.EDGES  # formulas find the edges in this scope


def fit_additive(term, table, **options):
    return analytic.additive(f"y ~ {term}", table, **options)


def choose_values(term, seed):
    """Sds, correlations and fractions that are valid for every hyperparameter."""
    names, rng = fit_additive(term, TABLE).estimated, np.random.default_rng(seed)
    signs = [rng.choice([-1, 1]) if "corr" in name or "rho" in name else 1 for name in names]
    return dict(zip(names, signs * rng.uniform(0.2, 0.9, len(names)), strict=True))


def solve_densely(term, table, fit, values):
    *others, noise_sd = values.values()
    return solve_by_kriging(table, *TERMS[term](table, get_knots(fit), *others), noise_sd)


@pytest.mark.parametrize(("row_count", "max_dense_size"), [(60, 150), (330, 0)])
@pytest.mark.parametrize("term", TERMS)
def test_fit_prediction_and_likelihood(term, row_count, max_dense_size, monkeypatch):
    monkeypatch.setattr(system, "MAX_DENSE_SIZE", max_dense_size)
    table, gaps = simulate_table(row_count, seed=row_count), []
    for seed in range(2):
        fit = fit_additive(term, table, hyperparameters=(values := choose_values(term, seed)))
        mean, cov, log_likelihood = solve_densely(term, pd.concat([table, NEW]), fit, values)
        prediction, sd = fit.predict(NEW), np.sqrt(cov.diagonal())
        # The oracle subtracts variances of up to 10⁵.
        assert_allclose(np.append(fit.mean, prediction.mean), mean, rtol=1e-6, atol=1e-6)
        assert_allclose(np.append(fit.sd, prediction.sd), sd, rtol=1e-6)
        assert_allclose(prediction.cov, cov[row_count:, row_count:], rtol=1e-6, atol=1e-6)
        gaps.append(fit.log_restricted_likelihood - log_likelihood)
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-6)


@pytest.mark.parametrize("term", TERMS)
def test_terms_match_the_pymc_model(term):
    options = {"hyperparameters": choose_values(term, 0), "prior_sd": 2}
    options["weights"] = np.arange(len(TABLE)) % 3
    fit, exact = (
        fit_additive(term, TABLE, **options),
        gt.exact(models.additive(f"y ~ {term}", TABLE, **options)),
    )
    for name, expected in (fit.terms | {"f": fit}).items():
        assert_allclose(exact[name].mean, expected.mean, atol=1e-9)
        assert_allclose(exact[name].sd, expected.sd, atol=1e-9)
    if not fit.data.flat_dimension:
        assert exact.log_normaliser == pytest.approx(fit.log_evidence, abs=1e-8)


@pytest.mark.parametrize(
    "term",
    [
        "(z | g)",
        "rw(t, order=2) + icar(a, graph=EDGES)",
        "ar1(t)",
        "seasonal(t, period=4) + s(x, k=6)",
        "bym2(a, graph=EDGES)",
        "gp(x, kernel=Matern32(length_scale=2))",
    ],
)
def test_the_twins_agree_with_every_hyperparameter_unspecified(term):
    model, fit = models.additive(f"y ~ {term}", TABLE), fit_additive(term, TABLE)
    draws = gt.sample(model, random_seed=0, cores=1, quiet=True)
    assert draws.posterior.attrs["route"] == "collapsed"
    assert (result := gt.check(draws, fit)).verdict == "pass", result
    predictions = models.predict(model, draws, NEW, random_seed=0).predictions
    assert (result := gt.check(predictions["f"], fit.predict(NEW))).verdict == "pass", result
    name = next(iter(fit.data.terms))
    draws.posterior[name] = 1.2 * draws.posterior[name]
    assert gt.check(draws, fit).verdict == "fail"


def test_terms_add_up_to_the_predictor():
    fit = fit_additive("offset(z) + (1 | g) + s(x) + rw(t)", TABLE).plug_in
    parts = {name: fit.predict(TABLE, terms=name).mean for name in fit.terms}
    assert_allclose(sum(parts.values()) + TABLE.z, fit.mean, atol=1e-12)
    assert_allclose(parts["rw(t)"], fit["rw(t)"].mean[TABLE.t], atol=1e-12)
    assert_allclose([parts["s(x)"][TABLE.y.notna()].sum(), fit["rw(t)"].mean.sum()], 0, atol=1e-10)
    noisy, noise_sd = fit.predict(NEW, noise=True), fit.hyperparameters["noise_sd"]
    assert_allclose(noisy.sd, np.hypot(fit.predict(NEW).sd, noise_sd))


def test_a_process_beside_a_wide_sparse_block():
    table, terms = simulate_table(330), ["(z || g)", "rw(t)", "gp(x, z, kernel=Matern32())"]
    table[["x", "z"]] = (table[["x", "z"]] / [2, 1]).round()
    whole, gaps = pd.concat([table, NEW]), []
    for seed in range(2):
        values = [choose_values(term, seed) for term in terms]
        fit = fit_additive(
            " + ".join(terms), table, hyperparameters=values[0] | values[1] | values[2]
        )
        parts = [
            TERMS[k](whole, None, *list(x.values())[:-1])
            for k, x in zip(terms, values, strict=True)
        ]
        cov, flat = sum(part[0] for part in parts), parts[1][1]
        mean, cov, log_likelihood = solve_by_kriging(whole, cov, flat, values[2]["noise_sd"])
        assert_allclose(fit.predict(whole).mean, mean, atol=1e-6)
        assert_allclose(fit.predict(whole).sd ** 2, cov.diagonal(), rtol=1e-6)
        gaps.append(fit.log_restricted_likelihood - log_likelihood)
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-6)


def test_leave_one_out_equals_refitting():
    options = {
        "hyperparameters": {"1|g_sd": 0.5, "ar1(t)_sd": 0.6, "ar1(t)_rho": 0.7},
        "noise_sd": 0.4,
    }
    fit = fit_additive("z + (1 | g) + ar1(t)", TABLE, **options)
    for row in 0, 1, 20:
        without = fit_additive("z + (1 | g) + ar1(t)", TABLE.assign(y=TABLE.y.drop(row)), **options)
        expected = stats.norm.logpdf(
            TABLE.y[row], without.mean[row], np.hypot(without.sd[row], 0.4)
        )
        assert fit.loo().elpd_i.sel(reading=row) == pytest.approx(expected, abs=1e-9)


def test_weights_equal_repeated_rows():
    table = TABLE.assign(count=np.arange(len(TABLE)) % 3 + 1)
    repeated = table.loc[table.index.repeat(table["count"])]
    weighted, expected = (
        fit_additive("z + (1 | g)", table, weights="count"),
        fit_additive("z + (1 | g)", repeated),
    )
    for actual, fit in (weighted, expected), (weighted.plug_in, expected.plug_in):
        assert_allclose(actual["1|g"].sd, fit["1|g"].sd, rtol=1e-6)
        assert actual.log_restricted_likelihood == pytest.approx(fit.log_restricted_likelihood)


def test_results_pickle_and_their_draws_pass_the_check():
    fit = fit_additive("s(x, k=6) + rw(t)", TABLE)
    copies = pickle.loads(pickle.dumps([fit["s(x)"], fit.predict(NEW), fit.plug_in]))
    for copy, original in zip(copies, [fit["s(x)"], fit.predict(NEW), fit.plug_in], strict=True):
        assert_allclose(copy.sd, original.sd)
    for each in fit, fit.plug_in:
        assert gt.check(each.to_datatree(draws=400, rng=0), each).verdict == "pass"
