"""The variants' draws, against references that need no sampler."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats
from twin_cases import GAPPED, Y8

import gausstwin as gt
from gausstwin import analytic, models
from gausstwin.catalogue import CASES
from gausstwin.catalogue.cases.variants import VARIANTS
from gausstwin.catalogue.quadrature import integrate_over_grid, run_forward_backward

VARIANT_CASES = {case.name: case for case in VARIANTS.cases if case.reference}


def draw_posterior(model, **options):
    return gt.sample(model, random_seed=0, cores=1, quiet=True, **options)


@pytest.mark.parametrize("name", VARIANT_CASES)
def test_a_variant_matches_quadrature_and_not_its_parent(name):
    run, parent = CASES[name].run(), CASES[f"{name}-conjugate"].build_truth()
    run.checks["draws"].assert_passed()
    variable = next(iter(run.truth))
    assert run.truth[variable].sd_error.max() < 1e-3 * run.truth[variable].sd.min()
    assert gt.check(run.draws.posterior[variable].values, parent).verdict == "fail"


def test_the_chain_quadrature_has_the_conjugate_limit():
    levels, exact = np.linspace(-4, 4, 201), analytic.smooth(Y8, noise_sd=0.5, precision=9, order=1)
    likelihood = stats.norm.pdf(Y8[:, None], levels, 0.5)
    log, moments = run_forward_backward(levels, stats.norm(0, 1 / 3).pdf, likelihood)
    assert np.ravel(moments["x"]) == pytest.approx(np.r_[exact.mean, exact.sd])
    assert log + np.log(levels[1] - levels[0]) == pytest.approx(exact.log_restricted_likelihood)


def test_plain_nuts_learns_the_niles_scales():
    case = CASES["unknown-scales"]
    draws = pm.sample(
        model=case.build_model(), chains=4, cores=1, random_seed=0, quiet=True, backend="numba"
    )
    gt.check(draws, case.build_truth()).assert_passed()
    assert az.ess(draws, var_names="precision")["precision"] > 1000


def test_unknown_noise_gives_the_normal_inverse_gamma():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 2)), rng.normal(size=20)
    draws = draw_posterior(models.regression(X, y, noise_sd=pm.HalfFlat.dist(), prior_sd=np.inf))
    beta, (residual_sum_of_squares,), *_ = np.linalg.lstsq(X, y)
    shape, scale = (20 - 2 - 1) / 2, residual_sum_of_squares / 2  # of σ², under a flat prior on σ
    variance, sd = scale / (shape - 1), np.sqrt(scale) / special.poch(shape - 0.5, 0.5)
    expected = {
        "beta": gt.Reference(beta, np.sqrt(variance * np.linalg.inv(X.T @ X).diagonal())),
        "noise_sd": gt.Reference(sd, np.sqrt(variance - sd**2)),
    }
    gt.check(draws, expected).assert_passed()


COUNTS, SIZES = np.array([3, 0, 1, 14, 2, 7, 5]), np.array([4, 1, 2, 20, 3, 9, 6])


@pytest.mark.parametrize(
    ("options", "shape", "rate"),
    [({"exposure": SIZES}, COUNTS.sum(), SIZES.sum()), ({}, COUNTS.sum(), len(COUNTS))],
)
def test_a_poisson_rate_is_gamma(options, shape, rate):
    draws = draw_posterior(
        models.scalar_mean(COUNTS, prior_sd=np.inf, likelihood="poisson", **options)
    )
    expected = gt.Reference(
        special.digamma(shape) - np.log(rate), special.polygamma(1, shape) ** 0.5
    )
    gt.check(draws, {"x": expected}).assert_passed()


def test_a_binomial_probability_is_beta():
    draws = draw_posterior(
        models.scalar_mean(COUNTS, prior_sd=np.inf, likelihood="binomial", trials=SIZES)
    )
    sums = COUNTS.sum(), (SIZES - COUNTS).sum()
    expected = gt.Reference(
        special.digamma(sums) @ [1, -1], special.polygamma(1, sums).sum() ** 0.5
    )
    gt.check(draws, {"x": expected}).assert_passed()


def test_unknown_dispersion_matches_quadrature():
    def evaluate_node(x, alpha):
        log = stats.nbinom.logpmf(COUNTS, alpha, alpha / (alpha + np.exp(x))).sum() - x**2 / 8
        return log + stats.gamma.logpdf(alpha, 4), {"x": (x, 0), "alpha": (alpha, 0)}

    expected = integrate_over_grid(
        evaluate_node, x=np.linspace(-1.5, 4.5, 61), alpha=np.geomspace(0.05, 30, 31)
    )
    alpha = pm.Gamma.dist(4, 1)
    model = models.scalar_mean(COUNTS, prior_sd=2, likelihood="negative_binomial", alpha=alpha)
    gt.check(draw_posterior(model), expected).assert_passed()


@pytest.mark.parametrize("likelihood", ["student_t", "custom"])
def test_a_variant_has_its_conjugate_limit(likelihood):
    options = {"likelihood": "student_t", "nu": 1e7, "noise_sd": 0.3}
    if likelihood == "custom":
        options = {"likelihood": lambda eta, y: -(((y - eta) / 0.3) ** 2) / 2}
    draws = draw_posterior(models.smooth(GAPPED, precision=30, **options))
    gt.check(draws, analytic.smooth(GAPPED, precision=30, noise_sd=0.3)).assert_passed()


def test_loo_is_the_exact_one_and_prefers_the_right_likelihood():
    rng, t = np.random.default_rng(0), np.linspace(0, 3, 60)
    y = np.sin(t) + 0.2 * rng.standard_t(2, 60)
    y[5], fits = np.nan, {}
    for likelihood in ("normal", "student_t"):
        model = models.smooth(y, likelihood=likelihood)
        fits[likelihood] = draw_posterior(model, draws=250)
        pm.compute_log_likelihood(fits[likelihood], model=model, progressbar=False)
    assert az.compare(fits).index[0] == "student_t"
    replicas = pm.sample_posterior_predictive(fits["student_t"], model, progressbar=False)
    assert replicas.posterior_predictive["y"].sizes == {"chain": 4, "draw": 250, "reading": 59}

    known = {"noise_sd": 1, "precision": 1e4}
    model = models.smooth(y, **known)
    loo = az.loo(pm.compute_log_likelihood(draw_posterior(model), model=model, progressbar=False))
    assert loo.elpd == pytest.approx(analytic.smooth(y, **known).loo().elpd, abs=0.2)
