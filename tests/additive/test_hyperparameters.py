"""REML estimates and integrals over hyperparameters: against brute force, and against peers."""

import itertools
import json

import mpmath
import numpy as np
import pandas as pd
import pytest
from additive_cases import TERMS, get_knots, simulate_table, solve_by_kriging
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import gausstwin as gt
from gausstwin import analytic, models
from gausstwin.results.components import compute_moments

TABLE = simulate_table(36)
STRUCTURAL = "rw(time) + rw(time, order=2) + seasonal(time, period=12)"


@pytest.mark.parametrize(
    ("term", "name", "median"), [("(1 | g)", "1|g_sd", 1), ("rw(t)", "rw(t)_sd", (12 / 6) ** -0.5)]
)
def test_the_integral_matches_a_dense_grid(term, name, median):
    fit, scale = analytic.additive(f"y ~ {term}", TABLE), np.nanstd(TABLE.y)
    unit_cov, flat = TERMS[term](TABLE, None, 1.0)
    prior, grid = stats.t(3 if "|" in term else 1, scale=median * scale), []
    for sd, noise_sd in itertools.product(
        np.exp(np.arange(-11, 6, 0.3)), np.exp(np.arange(-1.2, 1, 0.08))
    ):
        mean, cov, log_likelihood = solve_by_kriging(TABLE, sd**2 * unit_cov, flat, noise_sd)
        grid.append([log_likelihood, sd, noise_sd, *mean, *cov.diagonal()])
    (log_likelihoods, sds, noise_sds), means, variances = np.split(np.transpose(grid), [3, 39])
    log_priors = (
        prior.logpdf(sds) + stats.t(3, scale=scale).logpdf(noise_sds) + np.log(4 * sds * noise_sds)
    )
    weights = special.softmax(log_likelihoods + log_priors)
    sd = np.sqrt((variances + means**2) @ weights - (means @ weights) ** 2)
    assert np.abs((fit.mean - means @ weights) / sd).max() < 0.02
    assert_allclose(fit.sd, sd, rtol=0.02)
    posterior = fit.hyperparameter_posteriors[name]
    assert abs(posterior.log_mean - weights @ np.log(sds)) < 0.02 * posterior.log_sd
    given = fit.fit_given({name: sds[0], "noise_sd": noise_sds[0]})[1].log_restricted_likelihood
    log_integral = special.logsumexp(log_likelihoods + log_priors) + np.log(0.3 * 0.08)
    expected = log_integral + given - log_likelihoods[0]
    assert fit.log_restricted_likelihood == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("terms", [["(z || g)", "s(x)"], ["ar1(t)"], ["rw(t)", "rw(t, order=2)"]])
def test_no_optimiser_finds_a_higher_restricted_likelihood(terms, seed):
    table = simulate_table(36, seed)
    fit = analytic.additive(f"y ~ {' + '.join(terms)}", table).plug_in
    knots, counts = get_knots(fit), [len(term.parameters) for term in fit.data.terms.values()]
    is_correlation = np.array([name.endswith("rho") for name in fit.estimated])

    def compute_deviance(values):
        groups = np.split(values[:-1], np.cumsum(counts)[:-1])
        parts = [TERMS[k](table, knots[-1:], *x) for k, x in zip(terms, groups, strict=True)]
        cov, flat = sum(part[0] for part in parts), np.hstack([part[1] for part in parts])
        return -solve_by_kriging(table, cov, flat, values[-1])[2]

    bounds = [(-0.999, 0.999) if each else (1e-4, 30) for each in is_correlation]
    starts = np.random.default_rng(seed).uniform(0.05, 0.9, (2, len(bounds)))
    best = min(optimize.minimize(compute_deviance, x, bounds=bounds).fun for x in starts)
    assert compute_deviance(np.array([fit.hyperparameters[k] for k in fit.estimated])) < best + 1e-4


def test_a_spline_among_many_groups_has_the_dense_likelihood():
    """The spline's coefficients are hubs, which the factorisation moves to its border."""
    table, gaps = simulate_table(900).assign(g=np.arange(900) // 3), []
    for group_sd, spline_sd in (0.1, 3), (2, 0.2):
        given = {"1|g_sd": group_sd, "s(x)_sd": spline_sd}
        fit = analytic.additive("y ~ (1 | g) + s(x)", table, noise_sd=0.5, hyperparameters=given)
        spline_cov, flat = TERMS["s(x)"](table, get_knots(fit)[-1:], spline_sd)
        cov = TERMS["(1 | g)"](table, None, group_sd)[0] + spline_cov
        mean, _, log_likelihood = solve_by_kriging(table, cov, flat, 0.5)
        assert_allclose(fit.mean, mean, atol=1e-7)
        gaps.append(fit.log_restricted_likelihood - log_likelihood)
    assert np.ptp(gaps) < 1e-6


@pytest.mark.parametrize("row_count", [36, 300])
def test_the_terms_moments_are_those_of_their_own_components(row_count):
    table = simulate_table(row_count)
    fit = analytic.additive("y ~ x + (z | g) + rw(t, sd=0.3)", table, noise_sd=0.5)
    for term in fit.terms.values():
        mean, sd = compute_moments(term.iterate_components())
        assert_allclose([term.mean.ravel(), term.sd.ravel()], [mean, sd], atol=1e-9)


def test_an_absent_effect_is_on_the_boundary():
    table = pd.DataFrame({"g": np.arange(24) // 4, "y": np.tile([1.0, 2, 4, 7], 6)})
    fit = analytic.additive("y ~ (1 | g)", table.assign(y=table.y + table.g / 100)).plug_in
    assert fit.at_boundary == ("1|g_sd",)
    assert fit.hyperparameters["1|g_sd"] < 1e-3


def test_a_stiff_walk_with_a_large_trend_keeps_its_likelihood():
    """The precision matrix has a condition number of 10¹⁷."""
    t, y = np.arange(40), np.random.default_rng(0).normal(size=40)
    gaps = []
    for sd in 1e-8, 1e-4, 0.1:
        table = {"t": t, "y": y + 1e6 * t}
        fit = analytic.additive("y ~ rw(t, order=2, sd=sd)", table, noise_sd=1)
        with mpmath.workdps(40):
            D = mpmath.matrix(np.diff(np.eye(40), 2, axis=0))
            cov, contrasts = (
                D * D.T + mpmath.mpf(sd) ** 2 * mpmath.eye(38),
                D * mpmath.matrix(table["y"]),
            )
            deviance = (contrasts.T * mpmath.lu_solve(cov, contrasts))[0] + mpmath.log(
                mpmath.det(cov)
            )
        gaps.append(fit.log_restricted_likelihood + float(deviance) / 2)
    assert np.ptp(gaps) < 1e-6


def test_a_covariate_far_from_zero_changes_no_estimate():
    formula = "y ~ z + I(z**2) + (1 | g)"
    fit, shifted = (
        analytic.additive(formula, TABLE.assign(z=TABLE.z + c)).plug_in for c in (0, 2000)
    )
    assert_allclose(shifted.mean, fit.mean, atol=1e-7)
    assert shifted.log_restricted_likelihood == pytest.approx(
        fit.log_restricted_likelihood, abs=1e-6
    )


@pytest.mark.parametrize("effects", ["t", "t + z"])
def test_group_slopes_on_years_change_no_estimate(effects):
    table, formula = simulate_table(120), f"y ~ t + ({effects} | g)"
    table["y"] += np.cos(2 * table.g) * (table.t - 20) / 10
    fit, shifted = (analytic.additive(formula, table.assign(t=table.t + c)) for c in (-20, 20_000))
    assert_allclose(shifted.plug_in.mean, fit.plug_in.mean, atol=1e-4)
    # The Jacobian that the integral uses, against finite differences.
    density = shifted._derivation.model.density
    point = np.random.default_rng(0).normal(size=len(density.directions))
    steps = 1e-5 * np.eye(len(point))
    jacobian = density.compute_log_values(point + steps) - density.compute_log_values(point - steps)
    expected = np.linalg.slogdet(jacobian[:, :-1] / 2e-5).logabsdet
    assert density._transform(point)[1] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("term", ["s(x)", "x + (1 | g)"])
def test_an_exact_fit_by_the_terms_is_an_error(term):
    fit = analytic.additive(
        f"y ~ {term}", TABLE.assign(y=2 * TABLE.x + np.sin(TABLE.g) * ("g" in term))
    )
    for name in "mean", "plug_in":
        with pytest.raises(ValueError, match="fit y exactly"):
            getattr(fit, name)


def test_integrated_leave_one_out_equals_the_ratio_of_evidences():
    table = TABLE.assign(y=TABLE.y.mask(TABLE.index == 0, 6))  # an outlier, which needs a refit
    fit = analytic.additive("y ~ (1 | g)", table)
    log_joints, held_out = [], []
    for sd, noise_sd in itertools.product(
        np.exp(np.arange(-9, 4, 0.6)), np.exp(np.arange(-1, 1.3, 0.14))
    ):
        log_prior, given = fit.fit_given({"1|g_sd": sd, "noise_sd": noise_sd})
        log_joints.append(log_prior + np.log(sd * noise_sd) + given.log_restricted_likelihood)
        held_out.append(given.loo().elpd_i.values)
    expected = -special.logsumexp(special.log_softmax(log_joints) - np.transpose(held_out), axis=1)
    assert_allclose(fit.loo().elpd_i, expected, atol=0.05)


@pytest.fixture(scope="module")
def load(reference_directory):
    directory = reference_directory / "data" / "applied"
    peers = json.loads((directory / "peer_results.json").read_text())
    return lambda key: (
        pd.read_csv(next(directory.glob(f"{key.split('/')[0]}.csv*"))),
        peers.get(key),
    )


@pytest.mark.parametrize(
    ("key", "formula"),
    [
        ("sleepstudy/lmer", "Reaction ~ Days + (Days | Subject)"),
        ("sleepstudy/lmer_uncorrelated", "Reaction ~ Days + (Days || Subject)"),
        ("Penicillin/lmer", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
        ("InstEval/lmer", "y ~ service + (1 | s) + (1 | d) + (1 | dept)"),
        ("meuse/gls_exponential", "np.log(zinc) ~ np.sqrt(dist) + gp(x, y, kernel=Matern12())"),
    ],
)
def test_estimates_match_lme4_and_nlme(key, formula, load):
    table, peer = load(key)
    fit = analytic.additive(formula, table).plug_in
    expected = [[each["estimate"], each["se"]] for each in peer["fixed"].values()]
    assert_allclose(np.transpose([fit["beta"].mean, fit["beta"].sd]), expected, rtol=1e-4)
    assert fit.log_restricted_likelihood == pytest.approx(peer["loglik"], abs=1e-4)
    actual, variance = [fit.hyperparameters[name] for name in fit.estimated], peer["variance"]
    if "range" in variance:
        total = np.hypot(actual[0], actual[2])
        actual = [actual[1], (actual[2] / total) ** 2, total]
    assert_allclose(actual, list(variance.values()), rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "response"), [("co2", "co2"), ("AirPassengers", "np.log(passengers)")]
)
def test_estimates_match_the_structural_model_of_statsmodels(name, response, load):
    table, peer = load(f"{name}/statsmodels")
    fit = analytic.additive(f"{response} ~ {STRUCTURAL}", table).plug_in
    noise, *others = peer["polished"]["variance"].values()
    actual = [fit.hyperparameters[name] for name in fit.estimated]
    assert_allclose(actual, np.sqrt([*others, noise]), rtol=1e-4, atol=1e-6)
    # statsmodels gives each of the 13 diffuse states the density of a standard normal's mode.
    expected = peer["polished"]["loglik"] + 13 * np.log(2 * np.pi) / 2
    assert fit.log_restricted_likelihood == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("key", ["mcycle/gam", "mcycle/gam_cr"])
def test_a_spline_is_near_that_of_mgcv(key, load):
    table, peer = load(key)
    fit = analytic.additive("accel ~ s(times)", table)
    for mean in fit.mean, fit.plug_in.mean:
        assert np.abs((mean - peer["linear_predictor"]) / peer["linear_predictor_se"]).max() < 0.5


def test_a_disease_map_is_near_that_of_mgcv(load):
    (table, peer), (edges, _) = load("scotland/gam_icar"), load("scotland_adjacency")
    formula = "Counts ~ I(X / 10) + offset(np.log(E)) + icar(Region, graph=edges)"
    model = models.additive(formula, table, likelihood="poisson")
    mean = gt.sample(model, 500, random_seed=0, quiet=True).posterior["f"].mean(["chain", "draw"])
    assert np.abs((mean - peer["linear_predictor"]) / peer["linear_predictor_se"]).max() < 0.5
    assert len(edges) == 132
