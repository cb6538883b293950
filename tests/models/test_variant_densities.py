"""The variants' densities, against SciPy and against the closed forms at given scales."""

import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import integrate, special, stats
from twin_cases import DAYS, GAPPED, PRIOR, SOME_EXACT, Y8, Y43, A, T, X

import gausstwin as gt
from gausstwin import analytic, models
from gausstwin.analytic import kernels as k

COUNTS, SIZES = np.array([3, 0, 1, 4, np.nan, 2, 7, 5]), np.array([4, 1, 2, 9, np.nan, 3, 9, 6])
OBSERVED, ETA = ~np.isnan(COUNTS), np.linspace(-1, 1, 8)


def compute_log_density(model, name, **values):
    plain = remove_value_transforms(model)
    terms = plain.logp(plain[name], sum=False)
    function = plain.compile_fn(terms, inputs=plain.value_vars, on_unused_input="ignore")
    return function(build_unit_point(plain) | values)[0]


def build_unit_point(model):
    return {variable.name: np.ones(variable.shape.eval()) for variable in model.free_RVs}


def build_gamma(eta, y):
    return pm.Gamma.dist(alpha=3, beta=3 * pm.math.exp(-eta))


LIKELIHOODS = {
    "student_t": ({"noise_sd": 2, "nu": 4}, stats.t(4, ETA, 2).logpdf),
    "poisson": ({"exposure": SIZES}, stats.poisson(SIZES * np.exp(ETA)).logpmf),
    "negative_binomial": (
        {"exposure": 2, "alpha": 3},
        stats.nbinom(3, 3 / (3 + 2 * np.exp(ETA))).logpmf,
    ),
    "bernoulli": ({}, stats.bernoulli(special.expit(ETA)).logpmf),
    "binomial": ({"trials": SIZES}, stats.binom(SIZES, special.expit(ETA)).logpmf),
}
IDENTITIES = {
    "smooth": ({"precision": 1}, "x"),
    "regression": ({"X": np.eye(8), "prior_sd": 1}, "beta"),
    "linear_system": ({"A": np.eye(8), "prior_mean": 0, "prior_cov": 1}, "x"),
}


@pytest.mark.parametrize("twin", IDENTITIES)
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_likelihoods_are_scipys(twin, likelihood):
    (options, expected), (arguments, name) = LIKELIHOODS[likelihood], IDENTITIES[twin]
    if twin == "linear_system" and likelihood == "student_t":
        options = {"noise_cov": 4, "nu": 4}
    y = COUNTS % 2 if likelihood == "bernoulli" else COUNTS
    model = getattr(models, twin)(y=y, likelihood=likelihood, **arguments, **options)
    assert compute_log_density(model, "y", **{name: ETA}) == pytest.approx(expected(y)[OBSERVED])


def test_a_vector_with_student_t_noise_is_multivariate():
    cov, x = PRIOR["prior_cov"], ETA[:3]
    model = models.vector_mean(Y43, noise_cov=cov, likelihood="student_t", nu=5, **PRIOR)
    assert compute_log_density(model, "y", x=x) == pytest.approx(
        stats.multivariate_t(x, cov, 5).logpdf(Y43)
    )


@pytest.mark.parametrize(
    "likelihood",
    [
        build_gamma,
        lambda eta, y: pm.logp(build_gamma(eta, y), y),
        lambda eta, y: pm.Gamma("y", alpha=3, beta=3 * pm.math.exp(-eta), observed=y),
    ],
    ids=["a distribution", "log densities", "observed by the user"],
)
def test_a_likelihood_that_is_user_defined(likelihood):
    model = models.smooth(SIZES, likelihood=likelihood)
    expected = stats.gamma(3, scale=np.exp(ETA) / 3).logpdf(SIZES)[OBSERVED]
    assert compute_log_density(model, "y", x=ETA) == pytest.approx(expected)
    assert model.named_vars_to_dims["y"] == ("reading",)


@pytest.mark.parametrize(
    ("likelihood", "link"),
    [(build_gamma, np.log), (lambda eta, y: pm.Laplace.dist(eta, 1), np.array)],
)
def test_chains_start_near_the_observations_whatever_the_link(likelihood, link):
    model = models.smooth(340 + Y8, precision=1, likelihood=likelihood)
    assert remove_value_transforms(model).initial_point()["x"] == pytest.approx(
        link(340 + Y8), rel=0.01
    )


def compute_horseshoe_density(x):
    return np.exp(x**2 / 2) * special.exp1(x**2 / 2) / np.sqrt(2 * np.pi**3)


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        ("laplace", stats.laplace(0, 0.5**0.5).pdf),
        ("student_t", stats.t(3).pdf),
        ("horseshoe", compute_horseshoe_density),
    ],
)
def test_local_scales_integrate_to_the_named_prior(prior, density):
    coefficients = models.regression([1], [np.nan], noise_sd=1, prior_sd=2, prior=prior)
    curve = models.smooth([0, np.nan], noise_sd=1, precision=0.25, order=1, prior=prior)
    logs = np.linspace(-7, 12, 80)
    for model, name, value in ((coefficients, "beta", [1.4]), (curve, "x", [0, 1.4])):
        plain = remove_value_transforms(model)
        logp, (local,) = plain.compile_logp(plain.free_RVs), set(build_unit_point(plain)) - {name}
        log_densities = [
            logp({name: value, local: np.exp([log_scale])}) + log_scale for log_scale in logs
        ]
        assert integrate.trapezoid(np.exp(log_densities), logs) == pytest.approx(
            density(0.7) / 2, 1e-4
        )


NEAR = np.sort(np.r_[T[:6], 0.7 + 1e-9, 3.00001])
KERNELS = {
    "Matern12": (k.Matern12(), {}),
    "Matern32": (k.Matern32(), {"x": T + 1.7e9}),
    "Matern52": (k.Matern52(), {"x": T[::-1]}),
    "near ties": (k.Matern52(), {"x": NEAR}),
    "near ties, spline": (k.CubicSpline(), {"x": NEAR}),
    "ties": (k.Matern32(), {"x": T.round()}),
    "spline": (k.CubicSpline(), {}),
    "two chains": (k.Matern32() + k.Matern12() + k.CubicSpline(), {}),
    "amplitudes": (k.RBF(length_scale=1) + k.Linear(), {}),
    "RBF": (k.RBF(), {"mean": 2}),
    "two inputs": (k.Matern52(), {"x": X[:, :2]}),
    "product": (k.RBF(amplitude=1) * k.Periodic(period=2.2) + k.Polynomial(), {}),
    "spline and RBF": (k.CubicSpline() + k.RBF(), {}),
    "exact": (k.Matern32(), {"noise_sd": SOME_EXACT}),
    "noise-free features": (k.Linear(), {"noise_sd": SOME_EXACT}),
    "noise-free, fixed length": (k.RBF(length_scale=1), {"noise_sd": SOME_EXACT}),
    "distant clusters": (k.Matern52(), {"x": T + 1e6 * (T > 3)}),
    "all exact": (k.Matern32(), {"noise_sd": 0, "y": Y8}),
}


def assert_gaussian_given(model, given, exact):
    """The model's joint density at these scales is their prior times the exact twin's."""
    actual = gt.exact(model, given=given)
    assert actual[exact.name].mean == pytest.approx(exact.mean, abs=1e-6)
    assert actual[exact.name].sd == pytest.approx(exact.sd, abs=1e-6)
    assert actual.log_restricted_likelihood == pytest.approx(exact.log_restricted_likelihood, 1e-6)


@pytest.mark.parametrize("name", KERNELS)
def test_a_process_given_its_parameters_is_the_exact_twin(name):
    kernel, changes = KERNELS[name]
    arguments = {"x": T, "y": GAPPED, "noise_sd": 0.3} | changes
    unknown = [name for name, value in kernel.parameters.items() if value is None]
    given = dict(zip(unknown, [1.3, 2.1, 0.4, 0.9, 0.6], strict=False))
    model, fixed_kernel = models.gp(kernel=kernel, **arguments), kernel.with_parameters(**given)
    assert ("mean" in model.named_vars) == ("mean" not in arguments and not kernel.flat_dimension)
    if "mean" in model.named_vars:  # N(ȳ, (10s)²) is a constant term of the kernel
        fixed_kernel += k.Features(lambda x: np.ones(len(x)), 10 * np.nanstd(arguments["y"]))
        arguments["mean"] = np.nanmean(arguments["y"])
    assert_gaussian_given(model, given, analytic.gp(kernel=fixed_kernel, **arguments))


def test_a_long_process_is_a_chain():
    x = np.random.default_rng(0).uniform(0, 10, 3000)
    arguments = {"x": x, "y": np.sin(x), "kernel": k.Matern52(1, 2), "noise_sd": 0.3}
    model = models.gp(**arguments)
    assert [variable.name for variable in model.free_RVs] == ["states"]
    assert_gaussian_given(model, {}, analytic.gp(**arguments))


@pytest.mark.parametrize(
    ("twin", "arguments", "given"),
    [
        ("smooth", {"y": GAPPED}, {"noise_sd": 0.4, "precision": 9.0}),
        ("smooth", {"y": Y8, "A": X, "order": 1}, {"noise_sd": 0.4, "precision": 9.0}),
        ("interpolate", {"y": GAPPED}, {"precision": 9.0}),
        ("scalar_mean", {"y": GAPPED, "prior_mean": 3}, {"noise_sd": 0.4, "prior_sd": 2.0}),
        ("regression", {"X": X, "y": Y8, "intercept": True}, {"noise_sd": 0.4, "prior_sd": 2.0}),
        ("regression", {"X": X, "y": Y8, "noise_sd": SOME_EXACT}, {"prior_sd": 2.0}),
    ],
)
def test_a_model_given_its_scales_is_the_exact_twin(twin, arguments, given):
    model = getattr(models, twin)(**arguments)
    fixed = dict(given)
    if twin == "regression":  # prior_sd applies to the standardised columns
        fixed["prior_sd"] /= (
            X.std(axis=0) if "intercept" in arguments else np.sqrt(np.mean(X**2, 0))
        )
    assert_gaussian_given(model, given, getattr(analytic, twin)(**arguments, **fixed))


def test_a_users_prior_is_used_and_can_be_used_again():
    prior = pm.HalfNormal.dist(2)
    for model in [models.regression(X, Y8, noise_sd=prior, prior_sd=prior) for _ in range(2)]:
        for name in ("noise_sd", "prior_sd"):
            expected = stats.halfnorm(0, 2).logpdf(0.7)
            assert compute_log_density(model, name, **{name: 0.7}) == pytest.approx(expected)
    model = models.gp(DAYS, Y8, kernel=k.Matern12(1, prior), noise_sd=1)
    assert compute_log_density(model, "length_scale", length_scale=0.7) == pytest.approx(expected)


def test_a_model_needs_no_maximum_of_the_evidence():
    prior, given = pm.HalfNormal.dist(2), {"noise_sd": 0.4, "prior_sd": 2.0}
    assert models.regression(np.eye(8), Y8).named_vars.keys() >= given.keys()
    for y in ([2.0], [np.nan]):
        model = models.scalar_mean(y, noise_sd=prior, prior_sd=prior)
        assert_gaussian_given(model, given, analytic.scalar_mean(y, **given))


@pytest.mark.parametrize(
    ("build", "powers"),
    [
        (lambda y: models.smooth(y), {"noise_sd": 1, "precision": -2}),
        (lambda y: models.regression(X, y, likelihood="student_t"), {"noise_sd": 1, "prior_sd": 1}),
        (
            lambda y: models.gp(T * abs(y[0]), y, kernel=k.RBF()),
            {"amplitude": 1, "length_scale": 1},
        ),
    ],
)
def test_default_priors_follow_the_datas_units(build, powers):
    small, large = build(Y8), build(1e6 * Y8)
    for name, power in powers.items():
        expected = compute_log_density(small, name, **{name: 0.7}) - power * np.log(1e6)
        assert compute_log_density(large, name, **{name: 0.7 * 1e6**power}) == pytest.approx(
            expected
        )


def test_an_outlier_does_not_set_the_default_priors():
    large, larger = (
        compute_log_density(models.smooth(np.r_[Y8, each], likelihood="student_t"), "precision")
        for each in (1e3, 1e9)
    )
    assert large == larger


@pytest.mark.parametrize(
    "build",
    [
        lambda: models.scalar_mean([2, 2, 2]),
        lambda: models.regression(T, 1 + 2 * T, intercept=True),
        lambda: models.scalar_mean([1, 1, 3, 3], groups=list("aabb")),
    ],
)
def test_an_exact_fit_keeps_a_proper_posterior(build):
    with pytest.warns(UserWarning, match="fitted exactly"):
        model = build()
    assert compute_log_density(model, "noise_sd", noise_sd=1e-12) < -1e5


@pytest.mark.parametrize("kernel", [k.Matern32(1.5), k.RBF(1.5)])
def test_a_process_has_prior_draws(kernel):
    kernel = kernel.with_parameters(length_scale=pm.LogNormal.dist(0, 1e-9))
    f = pm.draw(models.gp(T[:3], Y8[:3], kernel=kernel, noise_sd=1)["f"], 1000, random_seed=0)
    expected = analytic.Gaussian(np.zeros(3), kernel.with_parameters(length_scale=1)(T[:3]))
    assert gt.check(f.reshape(2, 500, 3), expected).verdict == "pass"


POISSON, BINOMIAL = {"likelihood": "poisson"}, {"likelihood": "binomial"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"likelihood": "weibull"}, "likelihood is 'weibull'; use one of"),
        ({"prior": "cauchy"}, "prior is 'cauchy'"),
        ({"exposure": 2}, "exposure does not apply"),
        ({"noise_sd": 1} | POISSON, "noise_sd does not apply"),
        ({"y": [1, 2.5, 3]} | POISSON, "y is 2.5 at row 1"),
        ({"y": [1, -2, 3]} | POISSON, "y is -2 at row 1"),
        ({"y": [0, 0, 0]} | POISSON, "free to run to infinity"),
        ({"y": [0, 0, 1, 1], "likelihood": "bernoulli"}, "free to run to infinity"),
        ({"exposure": 0} | POISSON, "exposure is 0"),
        ({"exposure": [1, 2]} | POISSON, "exposure must be one number or one per observation"),
        (BINOMIAL, "needs trials"),
        ({"trials": 6} | BINOMIAL, "y is 7 at row 6"),
        ({"likelihood": "bernoulli"}, "0 or 1"),
        ({"likelihood": "student_t", "nu": 0}, "nu is 0"),
        ({"noise_sd": pm.Normal.dist(1)}, "not confined to the positive"),
        ({"noise_sd": pm.Uniform.dist(-1, 1)}, "not confined to the positive"),
        ({"precision": pm.HalfNormal.dist(shape=3)}, "one continuous number"),
        ({"likelihood": lambda eta, y: None}, "likelihood returned None"),
    ],
)
def test_a_bad_variant_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        models.smooth(**{"y": COUNTS} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": "ab"}, "one label per observation"),
        ({"groups": ["a", None, "b"]}, "groups is missing at row 1"),
        ({"prior_sd": 0}, "pools all or nothing"),
        ({"noise_sd": [0, 1, 1]}, "must be positive"),
    ],
)
def test_bad_pooling_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        models.scalar_mean([1, 2, 4], **{"groups": list("aab")} | arguments)


def test_counts_have_no_noise_covariance():
    with pytest.raises(ValueError, match="noise_cov does not apply"):
        models.linear_system(A, [1, 2, 0, 3], noise_cov=1, likelihood="poisson", **PRIOR)
