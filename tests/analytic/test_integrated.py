"""Closed forms with unspecified hyperparameters, against brute-force quadrature."""

from functools import cache

import brute_force
import numpy as np
import pytest
from brute_force import assert_matches
from interval_coverage import measure_coverage
from scipy import sparse, special, stats

from gausstwin import analytic
from gausstwin.estimation import scale_nodes

EIGHT_VALUES = [0.9, -0.6, 1.4, -1.1, 0.3, 0.8, -0.7, 0.5]
rng = np.random.default_rng(0)
X = rng.standard_normal((12, 2)) * [1, 300] + [5, 0]
Y = 2 + X @ [1, 0.001] + 0.5 * rng.standard_normal(12)
WIDE = rng.standard_normal((4, 6))
CURVE = np.array([0.1, 0.9, np.nan, 1.1, 0.2, -0.8, -1.2, 0.1])
BLUR = rng.random((8, 5))

MODELS = {
    "scalar_mean": (analytic.scalar_mean, brute_force.build_scalar_mean),
    "regression": (
        lambda *data, **given: analytic.regression(*data, intercept=True, **given),
        brute_force.build_regression,
    ),
    "smooth": (analytic.smooth, brute_force.build_smooth),
}
CASES = {
    "weak mean": ("scalar_mean", [EIGHT_VALUES], {}),
    "two observations": ("scalar_mean", [[1.0, 3.0]], {}),
    "mean, given noise": ("scalar_mean", [EIGHT_VALUES], {"noise_sd": 0.5}),
    "mean in conflict with its prior": ("scalar_mean", [Y], {"prior_sd": 0.9}),
    "regression": ("regression", [X, Y], {}),
    "regression, given noise": ("regression", [X, Y], {"noise_sd": 0.4}),
    "regression, given prior": ("regression", [X, Y], {"prior_sd": 2.0}),
    "more columns than rows": ("regression", [WIDE, Y[:4]], {}),
    "smooth": ("smooth", [CURVE], {}),
    "smooth, order 1": ("smooth", [CURVE], {"order": 1}),
    "smooth, given noise": ("smooth", [CURVE], {"noise_sd": 0.2}),
    "smooth, given precision": ("smooth", [CURVE], {"precision": 9.0}),
    "smooth through a matrix": ("smooth", [CURVE], {"A": BLUR}),
}


@cache
def build_case(name):
    model_name, data, given = CASES[name]
    fit, model = (function(*data, **given) for function in MODELS[model_name])
    return fit, model, model.integrate()


@pytest.mark.parametrize("name", CASES)
def test_moments_quantiles_and_evidence(name):
    fit, model, truth = build_case(name)
    assert_matches(fit, truth)
    jacobian = np.log(model.L.sum(axis=1)).sum() if fit.name == "beta" else 0
    assert fit.log_restricted_likelihood == pytest.approx(truth.log_evidence + jacobian, abs=1e-3)
    assert fit.integration_error < 3e-3


@pytest.mark.parametrize("name", CASES)
def test_hyperparameter_posteriors(name):
    fit, _, truth = build_case(name)
    values = {"noise_sd": truth.noise, "prior_sd": truth.signal, "precision": truth.signal**-2}
    assert tuple(fit.hyperparameter_posteriors) == fit.estimated
    for variable, posterior in fit.hyperparameter_posteriors.items():
        grid, inverse = np.unique(np.log(values[variable]), return_inverse=True)
        weights = np.bincount(inverse, truth.weights)
        log_mean, mean = weights @ grid, weights @ np.exp(grid)
        log_sd = np.sqrt(weights @ (grid - log_mean) ** 2)
        assert posterior.log_mean == pytest.approx(log_mean, abs=3e-3 * log_sd)
        assert posterior.log_sd == pytest.approx(log_sd, rel=3e-3)
        assert posterior.mean == pytest.approx(mean, rel=3e-3)
        sd = np.sqrt(weights @ (np.exp(grid) - mean) ** 2)
        assert posterior.sd == pytest.approx(sd, rel=1e-2)
        # The integral of the grid's sinc interpolant, whose error is as small as the grid's.
        probabilities = np.array([0.025, 0.5, 0.975])
        quantiles = posterior.quantile(probabilities)
        offsets = (np.log(quantiles)[:, None] - grid) / (grid[1] - grid[0])
        actual = (0.5 + special.sici(np.pi * offsets)[0] / np.pi) @ weights
        np.testing.assert_allclose(actual, probabilities, atol=2e-3)
        np.testing.assert_allclose(posterior.cdf(quantiles), probabilities, atol=1e-9)


def test_a_weak_mean_keeps_its_uncertainty():
    fit = build_case("weak mean")[0]
    assert (fit.mean, fit.sd) == pytest.approx((0.097, 0.248), abs=1e-3)
    assert fit.plug_in.sd < 1e-5


@pytest.mark.parametrize(
    "name",
    ["weak mean", "regression, given noise", "smooth, given noise", "more columns than rows"],
)
def test_loo_equals_refitting_under_the_same_prior(name):
    fit, model, truth = build_case(name)
    expected = [truth.log_evidence - model.drop(i).integrate().log_evidence for i in (0, 2, -1)]
    np.testing.assert_allclose(fit.loo().elpd_i[[0, 2, -1]], expected, atol=5e-3)


@pytest.mark.parametrize("model_name", MODELS)
@pytest.mark.parametrize("outlier", [4, 300])
def test_loo_of_an_influential_observation(model_name, outlier):
    y = np.array(EIGHT_VALUES) + np.eye(8)[3] * outlier
    data = [X[:8], y] if model_name == "regression" else [y]
    fit, model = (function(*data) for function in MODELS[model_name])
    log_evidence = model.integrate().log_evidence
    expected = [log_evidence - model.drop(i).integrate().log_evidence for i in (0, 3)]
    np.testing.assert_allclose(fit.loo().elpd_i[[0, 3]], expected, atol=5e-3)


def test_loo_counts_the_effective_parameters():
    fit, model, truth = build_case("regression")
    fitted = truth.map(model.A, noise_sd=truth.noise)
    sds = np.sqrt(fitted.covs.diagonal(axis1=1, axis2=2))
    expected = np.log(truth.weights @ stats.norm.pdf(Y, fitted.means, sds)).sum() - fit.loo().elpd
    assert fit.loo().p == pytest.approx(expected, abs=1e-2)


def test_loo_raises_if_the_other_observations_are_fitted_exactly():
    with pytest.raises(ValueError, match=r"at 3 has no leave-one-out density.*improper"):
        analytic.scalar_mean([1, 1, 1, 5]).loo()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_of_the_stack_loss_data_ties_with_psis_on_posterior_draws():
    import arviz as az
    import xarray as xr
    from statsmodels.datasets import stackloss

    data = stackloss.load()
    fit = analytic.regression(data.exog, data.endog, intercept=True)
    tree = fit.to_datatree(rng=0)
    beta, noise_sd = tree.posterior.beta.values, tree.posterior.noise_sd.values[..., None]
    pointwise = stats.norm.logpdf(data.endog, beta @ np.c_[np.ones(21), data.exog].T, noise_sd)
    tree["log_likelihood"] = xr.Dataset({"y": (("chain", "draw", "reading"), pointwise)})
    exact, sampled = fit.loo(), az.loo(tree)
    assert exact.elpd == pytest.approx(sampled.elpd, abs=0.5)
    assert exact.p == pytest.approx(sampled.p, abs=0.5)
    assert fit.plug_in.loo().elpd > exact.elpd + 1


@pytest.mark.parametrize("income_unit", [1, 1e-3, 1e9])
def test_a_columns_units_do_not_erase_another_columns_effect(income_unit):
    rng = np.random.default_rng(3)
    income, treated = rng.normal(50_000, 15_000, 50), np.arange(50) % 2
    y = income / 10_000 + treated + rng.standard_normal(50)
    fit, reference = (
        analytic.regression(np.c_[income * unit, treated], y, intercept=True)
        for unit in (income_unit, 1e-4)
    )
    for actual, expected in (fit, reference), (fit.plug_in, reference.plug_in):
        assert actual.mean[2] == pytest.approx(expected.mean[2], rel=1e-5)
        assert actual.sd[2] == pytest.approx(0.3, abs=0.05)
        assert actual.mean[2] == pytest.approx(1, abs=2 * actual.sd[2])


@pytest.mark.parametrize("name", ["scalar_mean", "regression", "smooth"])
def test_intervals_cover_with_eight_observations(name):
    integrated, plug_in = measure_coverage(name, observation_count=8, replicate_count=40)
    assert integrated > 0.85 > 0.65 > plug_in


def test_the_posterior_exists_where_the_evidence_has_no_maximum():
    fit = analytic.regression(np.eye(3), [1, -2, 0.5])
    with pytest.raises(ValueError, match="cannot determine noise_sd and prior_sd"):
        _ = fit.plug_in
    y = np.array([1, -2, 0.5])
    priors = brute_force.HalfStudentT(y.std()), brute_force.HalfStudentT(np.sqrt(np.mean(y**2)))
    assert_matches(fit, brute_force.Model(np.eye(3), y, np.eye(3) / 3**0.5, *priors).integrate())
    assert "noise_sd, integrated out" in repr(fit)


def test_noise_free_observations():
    fit = analytic.interpolate(y := np.where(np.arange(8) % 3 == 1, np.nan, CURVE))
    unknown = np.flatnonzero(np.isnan(y))
    truth = brute_force.build_smooth(y, noise_sd=1e-9).integrate()
    assert_matches(fit.marginal(unknown), truth.map(np.eye(8)[unknown]))
    assert fit.log_restricted_likelihood == pytest.approx(truth.log_evidence, abs=1e-3)
    for values in (fit.mean, *fit.interval(), fit.sample(1, rng=0)[0]):
        np.testing.assert_array_equal(np.delete(values, unknown), np.delete(y, unknown))


def test_contradictory_observations_raise_in_the_call():
    with pytest.raises(ValueError, match="contradict"):
        analytic.regression([1, 1], [1, 2], noise_sd=0)
    with pytest.raises(ValueError, match="contradict"):
        analytic.smooth([1, 2, 3, 4], A=np.eye(3)[[0, 0, 1, 2]], noise_sd=[0, 0, 1, 1])


@pytest.mark.parametrize("noise_sd", [None, np.linspace(0.1, 0.3, 8), np.arange(8) % 3 / 5])
def test_observing_the_nodes_through_the_identity_changes_nothing(noise_sd):
    direct, mapped = (analytic.smooth(CURVE, noise_sd=noise_sd, A=A) for A in (None, np.eye(8)))
    np.testing.assert_allclose([direct.mean, direct.sd], [mapped.mean, mapped.sd], 1e-3, 1e-9)
    np.testing.assert_allclose(direct.loo().elpd_i, mapped.loo().elpd_i, atol=2e-3)
    assert direct.log_restricted_likelihood == pytest.approx(mapped.log_restricted_likelihood)


def test_a_sparse_matrix_with_the_precision_on_its_plateau():
    nodes, y = np.arange(0, 1200, 12), np.full(1200, np.nan)
    y[nodes] = nodes / 100 + np.random.default_rng(1).normal(0, 0.1, 100)
    mapped = analytic.smooth(y[nodes], A=sparse.eye_array(1200, format="csr")[nodes])
    np.testing.assert_allclose(mapped.sd, analytic.smooth(y).sd, rtol=2e-3)


@pytest.mark.parametrize("level", [0, 2])
def test_exactly_fitted_data_give_the_inverse_gamma_priors_posterior(level):
    """With a flat prior on x, 1/noise_sd is Gamma(N, β), for the prior InverseGamma(1, β)."""
    fit = analytic.scalar_mean(np.full(40, level), prior_sd=np.inf)
    expected = stats.invgamma(40, scale=1e-6 * (level or 1))
    posterior = fit.hyperparameter_posteriors["noise_sd"]
    assert (posterior.mean, posterior.sd) == pytest.approx(
        (expected.mean(), expected.std()), 1e-4, 0
    )
    assert fit.sd == pytest.approx(np.sqrt(expected.moment(2) / 40), rel=1e-3, abs=0)


def test_a_given_noise_sd_far_below_the_residuals_still_determines_the_prior_sd():
    fits = [analytic.scalar_mean(Y, noise_sd=noise_sd) for noise_sd in (1e-3, 1e-12)]
    expected, actual = (fit.hyperparameter_posteriors["prior_sd"].median for fit in fits)
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "given", [{}, {"intercept": True}, {"prior_sd": [1, 0, np.inf]}, {"noise_sd": 0.4}], ids=str
)
@pytest.mark.parametrize("noise", [0, 0.5])
def test_combined_chunks_have_the_default_priors_of_the_whole(given, noise):
    columns = np.c_[X, np.full(12, 7.0)]
    y = 3 * X[:, 0] + noise * np.random.default_rng(2).standard_normal(12)
    y[4] = np.nan
    parts = [slice(0, 4), slice(4, 5), slice(5, 12)]
    combined = analytic.combine(analytic.Chunk(columns[at], y[at], **given) for at in parts)
    whole = analytic.regression(columns, y, **given)
    np.testing.assert_allclose(combined.sd, whole.sd, rtol=1e-4)
    np.testing.assert_allclose(combined.mean, whole.mean, rtol=1e-6, atol=1e-4 * whole.sd.max())
    assert combined.log_restricted_likelihood == pytest.approx(whole.log_restricted_likelihood)
    for result in combined, combined.plug_in, analytic.combine([combined.plug_in]):
        assert "from 11 observations" in repr(result)


@pytest.mark.parametrize("signal", ["none", "sine", "two frequencies", "random walk"])
def test_a_few_nodes_reproduce_the_whole_grid(signal, monkeypatch):
    rng, t = np.random.default_rng(4), np.arange(200)
    y = {
        "none": rng.standard_normal(200),
        "sine": np.sin(t / 15) + rng.normal(0, 0.3, 200),
        "two frequencies": np.sin(t / 15) + 0.3 * np.sin(t / 1.2) + rng.normal(0, 0.1, 200),
        "random walk": rng.standard_normal(200).cumsum(),
    }[signal]
    y[::9] = np.nan
    fit = analytic.smooth(y, order=1 + (signal != "random walk"))
    actual, node_count = (
        np.array([fit.mean, fit.sd, *fit.interval()]),
        len(list(fit.iterate_components())),
    )
    monkeypatch.setattr(scale_nodes, "MAX_UNCONDENSED_SIZE", 200)
    grid = analytic.smooth(y, order=fit.data.order)
    assert 2 * node_count <= len(list(grid.iterate_components()))
    np.testing.assert_allclose(
        (actual - [grid.mean, grid.sd, *grid.interval()]) / grid.sd, 0, atol=0.01
    )


def test_memory_does_not_grow_with_the_node_count():
    import tracemalloc

    y = np.random.default_rng(0).standard_normal(50_000)  # the precision is on its plateau
    fit = analytic.smooth(y)
    assert sum(1 for _ in fit.iterate_components()) >= 6
    tracemalloc.start()
    _ = analytic.smooth(y).sd
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 16 * y.nbytes
