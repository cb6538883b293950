"""The tape's density against PyMC's own, with a numerical Jacobian for the change of variables."""

import mpmath
import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special

from gausstwin import models
from gausstwin.autodiff import instructions
from gausstwin.autodiff.tape import Tape
from gausstwin.core.arrays import split_by_shapes
from gausstwin.graph.model import ModelGraph
from gausstwin.sampling.initial_points import compute_initial_values
from gausstwin.sampling.log_density import GraphLogDensity, TapeLogDensity
from gausstwin.sampling.partition import choose_partition

PYTHON_MODE = pytensor.compile.Mode("py", None)
RNG = np.random.default_rng(0)
N = 12
T = np.linspace(0, 3, N)
X = RNG.normal(size=(N, 3))
Y = np.sin(T) + RNG.normal(0, 0.3, N)
COUNTS, GROUP = RNG.poisson(2, N), np.arange(N) % 4
RING = np.roll(np.eye(N, dtype=int), 1, 0) + np.roll(np.eye(N, dtype=int), -1, 0)


def add_scale(name="sd"):
    return pm.HalfNormal(name)


def add_likelihood(mean):
    return pm.Normal("y", mean, add_scale("noise"), observed=Y)


def build_linear_predictor():
    return X @ pm.Normal("beta", 0, add_scale(), shape=3)


def add_innovations():
    return pm.Normal("z", shape=N)


def build_quadratic_form():
    x, Q = pm.Flat("x", shape=N), 3.0 * np.eye(N) - RING
    pm.Potential("prior", -0.5 * add_scale() * x @ Q @ x + 0.3 * x.sum())
    return x


def build_penalty():
    x = pm.Flat("x", shape=N)
    pm.Potential("prior", -0.5 * (add_scale() * pt.diff(x, 2) * pt.diff(x, 2)).sum())
    return x


def build_correlated_slopes():
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    u = pm.MvNormal("u", 0, chol=chol, shape=(4, 2))
    return u[GROUP, 0] + u[GROUP, 1] * T


def build_latent_gp(**options):
    gp = pm.gp.Latent(cov_func=add_scale() ** 2 * pm.gp.cov.Matern32(1, pm.Gamma("length", 4, 4)))
    return gp.prior("f", T[:, None], **options)


def build_hsgp():
    cov = add_scale() ** 2 * pm.gp.cov.ExpQuad(1, pm.InverseGamma("length", 5, 5))
    return pm.gp.HSGP(m=[4], c=2, cov_func=cov).prior("f", T[:, None])


def build_tall_regression():
    design = np.random.default_rng(1).normal(size=(60, 3))
    mean = pm.Normal("a") + design @ (add_scale() * pm.Normal("z", shape=3))
    pm.Normal("y", mean, add_scale("noise"), observed=design.sum(axis=1) + np.arange(60) % 3)


def build_long_sum():
    x = pm.Normal("x", 0, add_scale(), shape=210)
    pm.Normal("y", x.sum(), 0.5, observed=3.0)


COLLAPSED = {
    "ridge": lambda: add_likelihood(build_linear_predictor()),
    "tall": build_tall_regression,
    "long sum": build_long_sum,
    "cumsum": lambda: add_likelihood(pm.Flat("level") + add_scale() * pt.cumsum(add_innovations())),
    "double sum": lambda: add_likelihood(
        pt.cumsum(pm.Normal("slope") + pt.cumsum(add_scale() * add_innovations()))
    ),
    "local trend": lambda: add_likelihood(
        pt.cumsum(
            add_scale() * pt.cumsum(add_innovations()) + add_scale("jump") * pm.Normal("e", shape=N)
        )
    ),
    "cumsum from a constant": lambda: add_likelihood(
        pt.cumsum(pt.concatenate([[1.0], add_scale() * pm.Normal("z", shape=N - 1)]))
    ),
    "cumsum of shared increments": lambda: add_likelihood(pt.cumsum(build_linear_predictor())),
    "smoothness": lambda: add_likelihood(models.SmoothnessPrior("x", add_scale(), shape=N)),
    "penalty": lambda: add_likelihood(build_penalty()),
    "quadratic form": lambda: add_likelihood(build_quadratic_form()),
    "autoregression": lambda: add_likelihood(
        pm.AR(
            "x", pm.Uniform("rho", -1, 1, shape=1), add_scale(), init_dist=pm.Normal.dist(), shape=N
        )
    ),
    "correlated slopes": lambda: add_likelihood(build_correlated_slopes()),
    "gp": lambda: add_likelihood(build_latent_gp()),
    "centred gp": lambda: add_likelihood(build_latent_gp(reparameterize=False)),
    "basis functions": lambda: add_likelihood(build_hsgp()),
    "sparse": lambda: add_likelihood(
        pytensor.sparse.structured_dot(
            pytensor.sparse.as_sparse(sparse.csr_matrix(RING * 1.0)),
            add_scale() * add_innovations()[:, None],
        )[:, 0]
    ),
    "increments": lambda: add_likelihood(pt.zeros(N)[GROUP].inc(add_scale() * add_innovations())),
    "decay": lambda: add_likelihood(
        pm.Normal("a") * pt.exp(-pm.Beta("rate", 2, 2) * T) + pm.Flat("b")
    ),
    "switch": lambda: add_likelihood(
        pt.switch(pm.Uniform("at", 1.4, 1.6) < T, pm.Normal("a"), 2 * build_linear_predictor())
    ),
    "simplex": lambda: add_likelihood(
        X @ (pm.Dirichlet("w", np.ones(3)) * pm.Normal("beta", shape=3))
    ),
    "scale with a latent mean": lambda: pm.Normal(
        "y", build_linear_predictor(), pm.LogNormal("noise", pm.Normal("typical")), observed=Y
    ),
    "dependent bounds": lambda: add_likelihood(pm.Uniform("b", 0, add_scale()) * add_innovations()),
    "horseshoe": lambda: add_likelihood(
        pm.HalfCauchy("local", 1, shape=N) * add_scale() * add_innovations()
    ),
}
LIKELIHOODS = {
    "poisson": lambda eta: pm.Poisson("y", pt.exp(eta), observed=COUNTS),
    "bernoulli": lambda eta: pm.Bernoulli("y", logit_p=eta, observed=Y > 0.5),
    "probit": lambda eta: pm.Bernoulli("y", pm.math.invprobit(eta), observed=Y > 0.5),
    "binomial": lambda eta: pm.Binomial("y", 9, pm.math.sigmoid(eta), observed=COUNTS),
    "negative binomial": lambda eta: pm.NegativeBinomial(
        "y", mu=pt.exp(eta), alpha=add_scale("alpha"), observed=COUNTS
    ),
    "student": lambda eta: pm.StudentT(
        "y", nu=pm.Gamma("nu", 2, 0.1), mu=eta, sigma=add_scale("noise"), observed=Y
    ),
    "laplace": lambda eta: pm.Laplace("y", eta, 1, observed=Y),
    "gamma": lambda eta: pm.Gamma("y", 3, 3 * pt.exp(-eta), observed=np.exp(Y)),
    "weibull": lambda eta: pm.Weibull("y", add_scale("shape"), pt.exp(eta), observed=np.exp(Y)),
    "beta": lambda eta: pm.Beta("y", mu=pm.math.sigmoid(eta), nu=5, observed=(Y + 2) / 5),
    "volatility": lambda eta: pm.Normal("y", pm.Normal("mean"), pt.exp(eta), observed=Y),
    "censored": lambda eta: pm.Censored(
        "y", pm.Normal.dist(eta), 0, None, observed=np.maximum(Y - 0.5, 0)
    ),
    "truncated": lambda eta: pm.TruncatedNormal("y", eta, 1, lower=-2, upper=3, observed=Y),
    "zero-inflated": lambda eta: pm.ZeroInflatedPoisson(
        "y", pm.Beta("psi", 2, 2), pt.exp(eta), observed=COUNTS
    ),
    "categorical": lambda eta: pm.Categorical(
        "y", logit_p=eta[:, None] * np.arange(3), observed=COUNTS % 3
    ),
    "ordered": lambda eta: pm.OrderedLogistic("y", eta, np.array([-1, 1.0]), observed=COUNTS % 3),
    "potential": lambda eta: pm.Potential("y", -pt.log1p(pt.tanh(eta - Y) ** 2) + pt.sin(eta)),
}


def compile_tape(build):
    with pm.Model() as model:
        build()
    density = TapeLogDensity(choose_partition(model, ModelGraph(model)))
    density.set_pseudo_observations(9.0, 0.1)
    return model, density


def get_initial_point(density):
    return density.partition.unconstrain_values(compute_initial_values(density.partition, {}))


def estimate_gradient(function, point, step=1e-6):
    offsets = step * np.eye(len(point))
    return (function(point + offsets) - function(point - offsets)) / (2 * step)


def assert_matches_pymc(model, density):
    """Compare in PyMC's unconstrained coordinates, which the tape's points map to one to one."""
    logp = model.compile_logp(mode=PYTHON_MODE)
    forward = [
        transform.forward(rv, *rv.owner.inputs) if transform else rv + 0
        for rv in model.free_RVs
        for transform in [model.rvs_to_transforms[rv]]
    ]
    forward = pytensor.function(model.free_RVs, forward, mode=PYTHON_MODE, accept_inplace=True)

    def unconstrain_points(points):
        shapes = density.partition.graph.shapes
        return [
            forward(*split_by_shapes(x, shapes).values())
            for x in density.compute_joint(points).values
        ]

    def unconstrain_and_flatten(points):
        return np.array(
            [np.concatenate([np.ravel(x) for x in xs]) for xs in unconstrain_points(points)]
        )

    centre = np.append(get_initial_point(density), np.zeros(density.latent_count))
    points, expected = centre + np.random.default_rng(1).normal(0, 0.3, (3, len(centre))), []
    log_densities, gradients, _ = density.compute_gradients(points)
    for point, values, gradient in zip(points, unconstrain_points(points), gradients, strict=True):
        pymc_log_density = logp(
            {x.name: value for x, value in zip(model.value_vars, values, strict=True)}
        )
        expected.append(
            pymc_log_density
            + np.linalg.slogdet(estimate_gradient(unconstrain_and_flatten, point)).logabsdet
        )
        np.testing.assert_allclose(
            gradient, estimate_gradient(density.compute_log_density, point), rtol=1e-5, atol=1e-5
        )
    assert np.ptp(expected - log_densities) < 1e-5


@pytest.mark.parametrize("name", COLLAPSED)
def test_conditionally_gaussian_density_matches_pymc(name):
    model, density = compile_tape(COLLAPSED[name])
    assert not density.partition.non_gaussian_terms
    assert_matches_pymc(model, density)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_non_gaussian_likelihood_density_matches_pymc(name):
    model, density = compile_tape(
        lambda: LIKELIHOODS[name](add_scale() * pt.cumsum(add_innovations()))
    )
    assert density.partition.non_gaussian_terms == ("y",)
    assert_matches_pymc(model, density)


def test_linearised_whitening_density_matches_pymc():
    model, density = compile_tape(
        lambda: LIKELIHOODS["student"](X @ (add_scale() * add_innovations()[:3]))
    )
    density.linearise_whitening()
    assert_matches_pymc(model, density)


CONSTRAINED = {
    "zero sum": lambda: add_likelihood(
        pm.ZeroSumNormal("x", add_scale(), shape=4)[GROUP] + pm.Flat("mean")
    ),
    "long zero sum": lambda: add_likelihood(pm.ZeroSumNormal("x", add_scale(), shape=300)[:N]),
    "zero sums": lambda: add_likelihood(
        pm.ZeroSumNormal("x", add_scale(), n_zerosum_axes=2, shape=(3, 4)).ravel()
    ),
    "icar": lambda: add_likelihood(add_scale() * pm.ICAR("x", RING)),
}


@pytest.mark.parametrize("name", COLLAPSED | CONSTRAINED)
def test_marginal_matches_the_graph_interpreter_for_any_draw(name):
    _, density = compile_tape((COLLAPSED | CONSTRAINED)[name])
    rng = np.random.default_rng(2)
    points = get_initial_point(density) + rng.normal(0, 0.5, (4, density.hyperparameter_count))
    expected = GraphLogDensity(density.partition).compute_log_density(points)
    assert np.ptp(density.compute_log_density(points) - expected) < 1e-7
    assert np.ptp(density.draw_variables(points, rng, np.arange(0))[0] - expected) < 1e-7


@given(st.integers(0, 2**32), st.integers(1, 25), st.floats(0.02, 0.9))
def test_any_sparsity_pattern_gives_the_dense_marginal(seed, size, density):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(N * 4, size)) * (rng.random((N * 4, size)) < density)
    y, sds = rng.normal(size=len(A)), rng.uniform(0.2, 3, (3, 2))

    def build():
        x = pm.Normal("x", 0, pm.HalfFlat("sd"), shape=size)
        pm.Normal("y", A @ x, pm.HalfFlat("noise"), observed=y)

    covariances = [sd**2 * A @ A.T + noise**2 * np.eye(len(y)) for sd, noise in sds]
    expected = [-(y @ np.linalg.solve(C, y) + np.linalg.slogdet(C)[1]) / 2 for C in covariances]
    actual = compile_tape(build)[1].compute_log_density(np.log(sds)) - np.log(sds).sum(axis=1)
    assert np.ptp(actual - expected) < 1e-8


def test_crossed_effects_keep_their_relative_accuracy_far_in_the_tails():
    """The least Cholesky pivot falls from 10⁻⁶ to 10⁻¹⁴ of its diagonal entry."""
    size, noise_sds = 20, np.logspace(0, -4, 9)
    y, (i, j) = np.random.default_rng(0).normal(size=(size, size)), np.indices((size, size))

    def build():
        a, b = pm.Normal("a", 0, 200, shape=size), pm.Normal("b", 0, 200, shape=size)
        pm.Normal("y", a[i] + b[j], pm.HalfFlat("noise"), observed=y)

    # The eigenspaces of a balanced design's covariance are those of the analysis of variance.
    main_effects = y.mean(axis=0) + y.mean(axis=1)[:, None] - 2 * y.mean()
    squares = [np.square(x * np.ones_like(y)).sum() for x in (y.mean(), main_effects)]
    squares.append(np.square(y).sum() - sum(squares))
    variances = noise_sds[:, None] ** 2 + 200**2 * size * np.array([2, 1, 0])
    log_dets = np.log(variances) @ [1, 2 * (size - 1), (size - 1) ** 2]
    expected = np.log(noise_sds) - ((squares / variances).sum(axis=1) + log_dets) / 2
    actual = compile_tape(build)[1].compute_log_density(np.log(noise_sds)[:, None])
    np.testing.assert_allclose(actual - actual[0], expected - expected[0], rtol=1e-8)


def test_cumulative_sums_stay_sparse():
    def build():
        x = pt.cumsum(pt.cumsum(add_scale() * pm.Normal("z", shape=5000)))
        pm.Poisson("y", pt.exp(x), observed=np.ones(5000))

    assert len(compile_tape(build)[1].state.workspace.values) < 10 * 5000


def test_stiff_smoothness_prior_is_accurate_at_a_large_offset():
    def build(level):
        x = models.SmoothnessPrior("x", pm.HalfFlat("precision"), shape=200)
        pm.Normal("y", x, 1, observed=level + np.random.default_rng(3).normal(size=200))

    # At these precisions x is linear, so only the log transform's Jacobian changes.
    log_precisions = np.array([[36.0], [38.0], [40.0]])
    actual = compile_tape(lambda: build(1e3))[1].compute_log_density(log_precisions)
    np.testing.assert_allclose(np.diff(actual), 2, atol=1e-4)


TAIL_LOG_SCALES = np.array([0.0, -10, -20, -30, -36, -40, -60, -150])


def assert_tail_matches(build, compute_expected):
    density, u = compile_tape(build)[1], TAIL_LOG_SCALES[:, None]
    expected = np.array([compute_expected(sd) for sd in np.exp(TAIL_LOG_SCALES)]) + TAIL_LOG_SCALES
    at_draws = density.draw_variables(u, np.random.default_rng(0), np.arange(0))[0]
    for actual in density.compute_log_density(u), at_draws:
        np.testing.assert_allclose(actual - actual[0], expected - expected[0], atol=1e-3)


@pytest.mark.parametrize("size", [8, 150, 5000])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_marginal_is_accurate_as_a_group_scale_vanishes(size, offset):
    y = np.random.default_rng(1).normal(8, 10, size)

    def build():
        effect = pm.Normal("effect", pm.Flat("mu"), pm.HalfFlat("tau"), shape=size)
        pm.Normal("y", effect, 10, observed=y + offset)

    def compute_expected(tau):
        return -(size * y.var() / (100 + tau**2) + (size - 1) * np.log(100 + tau**2)) / 2

    assert_tail_matches(build, compute_expected)


@pytest.mark.parametrize("density", [0.1, 1])
def test_the_marginal_is_accurate_as_the_noise_vanishes(density):
    rng = np.random.default_rng(2)
    A = np.eye(40, 60) + rng.normal(size=(40, 60)) * (rng.random((40, 60)) < density)
    y, (variances, eigenvectors) = A @ rng.normal(size=60), np.linalg.eigh(A @ A.T)

    def build():
        pm.Normal("y", A @ pm.Normal("x", shape=60), pm.HalfFlat("noise"), observed=y)

    def compute_expected(noise):
        return (
            -((y @ eigenvectors) ** 2 / (variances + noise**2) + np.log(variances + noise**2)).sum()
            / 2
        )

    assert_tail_matches(build, compute_expected)


def test_special_functions_match_their_references():
    x, tape = np.array([-7.3, -0.4, 1e-6, 0.3, 1.46, 9.9, 24.9, 25.1, 1e3, 1e9]), Tape()
    leaves = tape.allocate_leaves(x.shape)
    erfcx, log_gamma = (
        tape.emit_instruction(opcode, leaves)
        for opcode in (instructions.ERFCX, instructions.GAMMALN)
    )
    (stage,), arrays = tape.schedule_stages(np.append(erfcx, log_gamma)), tape.build_arrays()
    arrays.values[leaves] = x
    instructions.run_forward_sweep(arrays, stage)
    np.testing.assert_allclose(arrays.values[erfcx], special.erfcx(x), rtol=1e-12)
    np.testing.assert_allclose(
        arrays.derivatives[log_gamma], [float(mpmath.digamma(v)) for v in x], atol=1e-12, rtol=1e-12
    )
