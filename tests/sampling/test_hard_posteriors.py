"""Posteriors with plateaus, several modes, constraints or unusual Ops, against quadrature."""

import warnings

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import gausstwin as gt
from gausstwin import models
from gausstwin.analytic import kernels
from gausstwin.sampling import laplace, nuts

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:gausstwin", "error:The chains")


def sample_posterior(model, route, seed=0, **options):
    posterior = gt.sample(model, random_seed=seed, quiet=True, **options).posterior
    assert posterior.attrs["route"] == route
    return posterior


def assert_matches_grid(draws, log_density, values):
    weights = special.softmax(log_density)
    mean = np.sum(weights * values)
    expected = gt.Reference(mean, np.sqrt(np.sum(weights * (values - mean) ** 2)))
    gt.check(np.asarray(draws), expected).assert_passed()


def compute_spectral_log_likelihood(projections, eigenvalues, signal_sd, noise_sd):
    variances = signal_sd[..., None] ** 2 * eigenvalues + noise_sd[..., None] ** 2
    return -(projections**2 / variances + np.log(variances)).sum(axis=-1) / 2


@pytest.mark.parametrize(("size", "seed"), [(150, 0), (150, 1), (2000, 2)])
def test_many_schools_without_a_group_effect(size, seed):
    y = np.random.default_rng(1).normal(8, 10, size)
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=size)
        pm.Normal("y", effect, 10, observed=y)
    tau = np.linspace(0.0005, 15, 15000)
    variance = 100 + tau**2
    log_density = stats.norm.logpdf(y.mean(), 0, np.sqrt(25 + variance / size))
    log_density -= (size * y.var() / variance + (size - 1) * np.log(variance)) / 2 + np.log(
        25 + tau**2
    )
    assert_matches_grid(
        sample_posterior(model, "collapsed", seed, var_names=["tau"])["tau"], log_density, tau
    )


T = np.arange(300)
CURVES = {
    "random walk": (100 + np.random.default_rng(0).normal(size=200).cumsum(), 1),
    "two length scales": (
        np.sin(T / 15) + 0.3 * np.sin(T / 1.2) + np.random.default_rng(0).normal(0, 0.03, 300),
        2,
    ),
}


@pytest.mark.parametrize("form", ["twin", "own model"])
@pytest.mark.parametrize("name", CURVES)
def test_a_curve_whose_noise_may_vanish(name, form):
    (y, order), size = CURVES[name], CURVES[name][0].std()
    log_range = np.log([1 / size**2, 100 * len(y) ** (2 * order - 1) / size**2])
    mu, sigma = log_range.mean(), 0.5 + np.ptp(log_range) / 4
    if form == "twin":
        model = models.smooth(y, order=order)
    else:  # with no informed initial point
        with pm.Model() as model:
            x = models.SmoothnessPrior(
                "x", pm.LogNormal("precision", mu, sigma), order, shape=len(y)
            )
            pm.Normal("y", x, pm.HalfStudentT("noise_sd", nu=3, sigma=size), observed=y)
    differences = np.diff(np.eye(len(y)), order, axis=0) / order
    eigenvalues, axes = np.linalg.eigh(differences @ differences.T)
    log_noise, log_precision = np.meshgrid(np.linspace(-16, 1, 200), np.linspace(-1, 10, 220))
    log_density = compute_spectral_log_likelihood(
        differences @ y @ axes, eigenvalues, np.exp(log_noise), np.exp(-log_precision / 2)
    )
    log_density += stats.t.logpdf(np.exp(log_noise), 3, 0, size) + log_noise
    log_density += stats.norm.logpdf(log_precision, mu, sigma)
    posterior = sample_posterior(model, "collapsed")
    assert_matches_grid(posterior["noise_sd"], log_density, np.exp(log_noise))
    assert_matches_grid(np.log(posterior["precision"]), log_density, log_precision)


@pytest.mark.parametrize("seed", range(2))
def test_a_process_with_two_length_scales_finds_the_heavier(seed):
    x = np.linspace(0, 100, 60)
    y = np.sin(x / 15) + 0.35 * np.sin(x / 1.3) + np.random.default_rng(1).normal(0, 0.05, 60)
    size, log_lengths = np.sqrt(np.mean(y**2)), np.linspace(0.5, 5, 60)
    log_amplitude, log_noise = np.meshgrid(np.linspace(-2, 2, 40), np.linspace(-13, 0, 70))
    log_density = stats.t.logpdf(np.exp(log_amplitude), 3, 0, size) + log_amplitude
    log_density += stats.t.logpdf(np.exp(log_noise), 3, 0, y.std()) + log_noise
    profile = []
    for length in np.exp(log_lengths):
        u = np.sqrt(5) * abs(x - x[:, None]) / length
        eigenvalues, axes = np.linalg.eigh((1 + u + u**2 / 3) * np.exp(-u))
        terms = compute_spectral_log_likelihood(
            y @ axes, eigenvalues.clip(0), np.exp(log_amplitude), np.exp(log_noise)
        )
        profile.append(special.logsumexp(terms + log_density))
    profile += stats.norm.logpdf(log_lengths, np.log(100 / 60**0.5), 0.5 + np.log(60) / 4)
    posterior = sample_posterior(
        models.gp(x, y, kernel=kernels.Matern52(), mean=0), "collapsed", seed
    )
    assert_matches_grid(
        np.minimum(posterior["length_scale"], 7), profile, np.minimum(np.exp(log_lengths), 7)
    )


PERIODIC_X = np.sort(np.random.default_rng(0).uniform(0, 100, 30))
PERIODIC_Y = np.sin(2 * np.pi * PERIODIC_X / 7) + np.random.default_rng(1).normal(0, 0.3, 30)


def test_a_periodic_kernel_finds_the_period():
    kernel = kernels.Periodic(amplitude=1, length_scale=1.5)
    model = models.gp(PERIODIC_X, PERIODIC_Y, kernel=kernel, noise_sd=0.3)
    assert np.median(
        sample_posterior(model, "collapsed", draws=50, chains=2)["period"]
    ) == pytest.approx(7, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_period_with_no_informed_start_is_found(seed):
    with pm.Model() as model:
        phase = 2 * np.pi * PERIODIC_X / pm.LogNormal("period", 3, 1.3)
        mean = pm.Normal("a") * pt.sin(phase) + pm.Normal("b") * pt.cos(phase)
        pm.Normal("y", mean, 0.3, observed=PERIODIC_Y)
    periods = np.geomspace(1, 100, 20_000)
    H = np.exp(2j * np.pi * PERIODIC_X / periods[:, None])[..., None].view(float) / 0.3
    precision, score = np.eye(2) + H.mT @ H, H.mT @ PERIODIC_Y / 0.3
    log_density = np.vecdot(score, np.linalg.solve(precision, score[..., None])[..., 0]) / 2
    log_density += stats.norm.logpdf(np.log(periods), 3, 1.3) - np.linalg.slogdet(precision)[1] / 2
    assert_matches_grid(sample_posterior(model, "collapsed", seed)["period"], log_density, periods)


def test_a_quadratic_form_has_no_spurious_mode_at_zero_noise():
    y, ring = np.sin(np.arange(12.0)), np.roll(np.eye(12), 1, 0) + np.roll(np.eye(12), -1, 0)
    with pm.Model() as model:
        x = pm.Flat("x", shape=12)
        pm.Potential("prior", -0.5 * x @ (3 * np.eye(12) - ring) @ x)
        pm.Normal("y", x, pm.HalfNormal("noise"), observed=y)
    precisions, axes = np.linalg.eigh(3 * np.eye(12) - ring)
    grid = np.linspace(0.0005, 3, 3000)
    log_density = compute_spectral_log_likelihood(y @ axes, 1 / precisions, np.array(1.0), grid)
    assert_matches_grid(
        sample_posterior(model, "collapsed", 3)["noise"], log_density - grid**2 / 2, grid
    )


def test_a_point_mass_is_its_value():
    y = np.array([1.0, 2.0, 0.5, 1.5])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 10), pm.DiracDelta("sd", 5.0), observed=y)
    posterior, variance = sample_posterior(model, "exact"), 1 / (0.01 + 4 / 25)
    assert (posterior["sd"] == 5).all()
    gt.check(
        posterior["mu"].values, gt.Reference(variance * y.sum() / 25, variance**0.5)
    ).assert_passed()


def test_a_zero_sum_holds_without_its_transform():
    y = np.array([1.0, 3.0])
    with pm.Model() as model:
        effect = pm.ZeroSumNormal("effect", shape=2, default_transform=None)
        pm.Normal("y", pm.Normal("x", shape=2), pt.exp(effect), observed=y)
    effect, grid = sample_posterior(model, "collapsed")["effect"].values, np.linspace(-5, 5, 2001)
    np.testing.assert_allclose(effect.sum(axis=-1), 0, atol=1e-12)
    sds = np.sqrt(1 + np.exp(2 * np.outer(grid, [1, -1])))
    assert_matches_grid(effect[..., 0], stats.norm.logpdf(y, 0, sds).sum(axis=1) - grid**2, grid)


ROWS = np.arange(12.0).reshape(4, 3)
GRID = np.linspace(-6, 6, 4800)


def increment_by_scan(b):
    step = lambda row, b: row[0].inc(b)  # noqa: E731
    return pytensor.scan(step, [pt.as_tensor(ROWS)], non_sequences=[b], return_updates=False)


# The mean as a graph of b, and the same in NumPy.
UNUSUAL_MEANS = {
    "batched increment": (
        lambda b: pt.vectorize(lambda row, b: row[0].inc(b), signature="(n),()->(n)")(
            pt.as_tensor(ROWS), b
        ),
        lambda b: ROWS + np.array([b, 0, 0]),
    ),
    "increment in a scan": (increment_by_scan, lambda b: ROWS + np.array([b, 0, 0])),
    "complex modulus": (lambda b: pt.abs(b * (1 + 1j) + 2j) ** 2, lambda b: b**2 + (b + 2) ** 2),
    "bitwise not": (lambda b: b + ~(b > 0).astype("int64"), lambda b: b - 1 - (b > 0)),
    "bitwise and": (
        lambda b: b + ((2 + (b > 0)) & (1 + 2 * (b > 1))),
        lambda b: b + ((2 + (b > 0)) & (1 + 2 * (b > 1))),
    ),
    "crossed clip": (lambda b: b + pt.clip(b, 1, -1), lambda b: b + (1 if b < 1 else -1)),
    "zero to a power": (lambda b: b + pt.as_tensor(0.0) ** (b > 0), lambda b: b + (b <= 0)),
}


@pytest.mark.parametrize("name", UNUSUAL_MEANS)
def test_an_unusual_op_has_pytensors_meaning(name):
    build_mean, compute_mean = UNUSUAL_MEANS[name]
    y = np.asarray(compute_mean(0.7), float)
    with pm.Model() as model:
        mean = build_mean(pm.Normal("b")) + pm.Normal("x", shape=y.shape)
        pm.Normal("y", mean, 1, observed=y)
    log_density = [-np.sum((y - compute_mean(b)) ** 2) / 4 - b**2 / 2 for b in GRID]
    assert_matches_grid(sample_posterior(model, "collapsed", draws=400)["b"], log_density, GRID)


def test_exact_rejects_complex_arithmetic():
    with pm.Model() as model:
        pm.Potential("penalty", -(pt.abs(pm.Normal("b") * (1 + 1j) + 2j) ** 2))
    with pytest.raises(gt.NotGaussianError):
        gt.exact(model)


def test_a_prior_concentrated_at_its_bounds_keeps_both_tails():
    with pm.Model() as model:
        pm.Beta("p", 0.05, 0.05)
        pm.Normal("y", pm.Normal("x"), 1, observed=0.0)
    draws = sample_posterior(model, "collapsed", draws=4000)["p"].values
    gt.check(draws, gt.Reference(0.5, stats.beta.std(0.05, 0.05))).assert_passed()


def test_an_icar_scale_needs_its_normaliser():
    W = np.eye(40, k=1, dtype=int) + np.eye(40, k=-1, dtype=int)
    y = np.random.default_rng(0).normal(0, 0.4, 40).cumsum()
    with pm.Model() as model:
        s = pm.HalfNormal("s")
        pm.Normal("y", pm.Flat("level") + pm.ICAR("u", W=W, sigma=s), 0.2, observed=y)
    with pytest.raises(ValueError, match=r's \* pm.ICAR\("u", W=W\)'):
        gt.sample(model)
    with model:
        pm.Potential("normaliser", -39 * pt.log(s))
    differences, grid = np.diff(np.eye(40), axis=0), np.linspace(0.01, 1.5, 1000)
    eigenvalues, axes = np.linalg.eigh(differences @ differences.T)
    log_density = compute_spectral_log_likelihood(
        np.diff(y) @ axes, eigenvalues, np.array(0.2), grid
    )
    assert_matches_grid(sample_posterior(model, "collapsed")["s"], log_density - grid**2 / 2, grid)


def test_variables_of_pymc_dims_with_transforms():
    with pm.Model(coords={"site": list("abc")}) as model:
        sd = pmd.HalfNormal("sd", 2, dims="site")
        pmd.Uniform("offset", 1, 3)
        pmd.Dirichlet("share", pmd.as_xtensor([1.0, 2, 3], dims=("site",)), core_dims="site")
        pmd.Normal("x", 0, sd, dims="site")
    concentration = np.array([1, 2, 3]) / 6
    expected = {
        "sd": gt.Reference([stats.halfnorm.mean(0, 2)] * 3, stats.halfnorm.std(0, 2)),
        "offset": gt.Reference(2, 3**-0.5),
        "share": gt.Reference(concentration, np.sqrt(concentration * (1 - concentration) / 7)),
    }
    gt.check(sample_posterior(model, "collapsed"), expected).assert_passed()


@pytest.mark.parametrize("psi", [1, 0.8], ids=["poisson", "zero-inflated"])
def test_missing_counts_are_drawn_after_the_field(psi):
    y = np.random.default_rng(0).poisson(np.exp(1 + np.sin(np.arange(40) / 6))).astype(float)
    y[[5, 20, 21]] = np.nan
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        x = pm.GaussianRandomWalk("x", sigma=0.2, init_dist=pm.Normal.dist(0, 3), shape=40)
        if psi == 1:
            pm.Poisson("y", pt.exp(x), observed=y)
        else:
            pm.ZeroInflatedPoisson("y", psi, pt.exp(x), observed=y)
    posterior = sample_posterior(model, "whitened", draws=300)
    counts, rate = posterior["y"].values, np.exp(posterior["x"].values[..., np.isnan(y)])
    assert (counts[..., ~np.isnan(y)] == y[~np.isnan(y)]).all()
    np.testing.assert_array_equal(counts[..., np.isnan(y)], posterior["y_unobserved"])
    residuals = (posterior["y_unobserved"].values - psi * rate) / np.sqrt(
        psi * rate * (1 + (1 - psi) * rate)
    )
    gt.check(residuals, gt.Reference([0] * 3, 1)).assert_passed()


def test_a_misclassified_outlier_does_not_truncate_the_posterior():
    x = np.append(np.random.default_rng(0).normal(size=2000), 30)
    y = np.append(np.random.default_rng(1).random(2000) < special.expit(2 * x[:-1]), False)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("slope", 0, 3) * x, observed=y)
    grid = np.linspace(1, 3, 500)
    log_density = special.log_expit(np.outer(grid, (2 * y - 1) * x)).sum(axis=1) - grid**2 / 18
    assert_matches_grid(sample_posterior(model, "whitened")["slope"], log_density, grid)


def test_a_linearised_whitening_that_diverges_is_replaced(monkeypatch):
    """A spline's sd has a long lower tail, in which the first-order whitening is far off."""
    run_chains, divergence_counts = nuts.run_chains, []

    def linearise_always(exact, rng):
        (linear := exact.copy()).linearise_whitening()
        return linear

    def count_divergences(*arguments, **options):
        chains = run_chains(*arguments, **options)
        divergence_counts.append(sum(each.statistics["diverging"].sum() for each in chains))
        return chains

    monkeypatch.setattr(laplace, "linearise_if_faster", linearise_always)
    monkeypatch.setattr(nuts, "run_chains", count_divergences)
    x = np.linspace(0, 1, 40)
    table = {"x": x, "y": np.random.default_rng(0).poisson(np.exp(2 + 0.3 * np.sin(6 * x)))}
    model = models.additive("y ~ s(x, k=10)", table, likelihood="poisson")
    gt.sample(model, 500, random_seed=0, quiet=True)
    assert divergence_counts[0] > 0
    assert divergence_counts[-1] == 0
