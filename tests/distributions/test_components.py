"""Each component as a distribution in a user's own model, against dense formulas."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from formula_cases import EDGES
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import interpolate, linalg, stats

from gausstwin import analytic, models
from gausstwin.distributions.groups import PartialCorrelation
from gausstwin.formula.arguments import parse_additive_arguments

SD, SIZE, DRAW_COUNT = 0.7, 7, 1000
IDENTITY, KNOTS = np.eye(SIZE), np.array([0, 1, 1.5, 3, 5, 5.5, 8])
CYCLIC_DIFFERENCE = IDENTITY - np.roll(IDENTITY, 1, axis=0)


def build_icar_covariance():
    blocks = [[[2, -1, -1, 0], [-1, 2, -1, 0], [-1, -1, 3, -1], [0, 0, -1, 1]], [[1, -1], [-1, 1]]]
    inverses = [np.linalg.pinv(block, 1e-10) for block in blocks]
    return linalg.block_diag(*(each / stats.gmean(each.diagonal()) for each in inverses), 1)


def build_spline_precision(period=None):
    ends = KNOTS if period is None else np.append(KNOTS, period)
    values = IDENTITY[np.arange(len(ends)) % SIZE]
    spline = interpolate.CubicSpline(ends, values, bc_type="periodic" if period else "natural")
    nodes, weights = np.polynomial.legendre.leggauss(2)
    half = np.diff(ends)[:, None] / 2
    rows = spline((ends[:-1, None] + half * (1 + nodes)).ravel(), 2)
    return rows.T * (half * weights).ravel() @ rows * ends[-1] ** 3 / (720 if period else 420)


def invert_gram(rows):
    return np.linalg.pinv(rows.T @ rows, 1e-10)


PROPER = {  # a function of the name and the keywords, and the covariance at sd 1
    "walk": (models.RandomWalk, {}, invert_gram(np.diff(IDENTITY, axis=0))),
    "cyclic walk": (
        models.RandomWalk,
        {"order": 2, "cyclic": True},
        invert_gram(CYCLIC_DIFFERENCE @ CYCLIC_DIFFERENCE),
    ),
    "periodic spline": (
        models.Spline,
        {"knots": KNOTS, "period": 9, "centred_at": KNOTS},
        np.linalg.pinv(build_spline_precision(9), 1e-10),
    ),
    "ar1": (models.AR1, {"rho": -0.6}, linalg.toeplitz((-0.6) ** np.arange(SIZE))),
    "icar": (models.ICAR, {"graph": EDGES}, build_icar_covariance()),
    "groups": (models.GroupEffects, {}, IDENTITY),
}
WINDOWS = sum(np.eye(SIZE - 2, SIZE, k) for k in range(3))
IMPROPER = {
    "walk": (models.RandomWalk, {"order": 2}, invert_gram(np.diff(IDENTITY, 2, axis=0))),
    "season": (models.Seasonal, {"period": 3}, invert_gram(WINDOWS)),
    "spline": (models.Spline, {"knots": KNOTS}, np.linalg.pinv(build_spline_precision(), 1e-10)),
}


def assert_covariance(draws, expected):
    """Within 5 standard errors in every entry."""
    variances = np.outer(expected.diagonal(), expected.diagonal()) + expected**2
    assert (
        abs(draws.T @ draws / len(draws) - expected) < 5 * np.sqrt(variances / len(draws))
    ).all()


@pytest.mark.parametrize("name", PROPER)
@pytest.mark.parametrize("keywords", [{"shape": SIZE}, {"dims": "entry"}])
def test_a_proper_density_and_its_transform(name, keywords):
    distribution, options, covariance = PROPER[name]
    with pm.Model(coords={"entry": range(SIZE)}) as model:
        x = distribution("x", sd=SD, **options, **keywords)
    ((key, start),) = model.initial_point().items()
    outputs = [*model.replace_rvs_by_values([x]), model.logp()]
    evaluate = pytensor.function(model.value_vars, outputs)
    matrix = np.array([evaluate(unit)[0] for unit in np.eye(len(start))]).T
    value, log_density = evaluate(np.sin(np.arange(len(start))))
    expected = stats.multivariate_normal(cov=SD**2 * covariance, allow_singular=True).logpdf(value)
    assert pm.logp(x, value).sum().eval() == pytest.approx(expected)
    assert log_density == pytest.approx(expected + np.linalg.slogdet(matrix.T @ matrix)[1] / 2)
    if transform := model.rvs_to_transforms[x]:
        free = transform.forward(pt.as_tensor(value), *x.owner.inputs).eval()
        np.testing.assert_allclose(free, np.sin(np.arange(len(start))), atol=1e-12, err_msg=key)


@pytest.mark.parametrize("name", PROPER)
def test_draws_have_the_covariance(name):
    distribution, options, covariance = PROPER[name]
    with pm.Model():
        x = distribution("x", sd=SD, shape=SIZE, **options)
    assert_covariance(pm.draw(x, DRAW_COUNT // 4, random_seed=0), SD**2 * covariance)


@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_density_has_the_penalty_and_the_rank(name):
    distribution, options, covariance = IMPROPER[name]
    with pm.Model(coords={"entry": range(SIZE)}):
        x = distribution("x", sd=SD, dims="entry", **options)
    value, rank = np.sin(np.arange(SIZE) - 3), np.linalg.matrix_rank(covariance, 1e-10)
    squares = value @ np.linalg.pinv(covariance, 1e-10) @ value / SD**2
    expected = -(squares + rank * np.log(2 * np.pi * SD**2)) / 2
    assert pm.logp(x, value).eval() == pytest.approx(expected)
    with pytest.raises(NotImplementedError, match="improper"):
        pm.draw(x)


@pytest.mark.parametrize("keywords", [{"shape": SIZE}, {"dims": "entry"}])
def test_bym2_and_a_process_have_their_covariances(keywords):
    with pm.Model(coords={"entry": range(SIZE)}):
        areas = models.BYM2("b", SD, 0.8, EDGES, **keywords)
        process = models.GaussianProcess("f", KNOTS, analytic.kernels.RBF(SD, 2), **keywords)
    draws = pm.draw([areas, process], DRAW_COUNT // 4, random_seed=0)
    assert_covariance(draws[0], SD**2 * (0.8 * build_icar_covariance() + 0.2 * IDENTITY))
    assert_covariance(draws[1], SD**2 * np.exp(-(np.subtract.outer(KNOTS, KNOTS) ** 2) / 8))


@pytest.mark.parametrize(
    ("distribution", "options"),
    [
        (models.ICAR, {"sd": 1, "graph": EDGES}),
        (models.BYM2, {"sd": 1, "phi": 0.5, "graph": EDGES}),
        (models.Spline, {"sd": 1, "knots": KNOTS}),
        (models.GaussianProcess, {"x": KNOTS, "kernel": analytic.kernels.RBF(1, 1)}),
    ],
)
def test_dims_of_another_length_are_refused(distribution, options):
    with pm.Model(coords={"entry": range(3)}), pytest.raises(ValueError, match="7 entries"):
        distribution("x", dims="entry", **options)


def build_correlation(partial):
    r10, r20, r21 = partial
    r21 = r21 * np.sqrt((1 - r10**2) * (1 - r20**2)) + r10 * r20
    return np.array([[1, r10, r20], [r10, 1, r21], [r20, r21, 1]])


@pytest.mark.parametrize("convert", [list, np.array, pt.as_tensor])
def test_correlated_group_effects(convert):
    sds, partial = [0.5, 2.0, 1.0], [0.3, -0.6, 0.8]
    covariance = np.outer(sds, sds) * build_correlation(partial)
    with pm.Model() as model:
        models.GroupEffects("u", convert(sds), convert(partial), shape=(4, 3))
    z = np.sin(np.arange(12)).reshape(4, 3)
    assert model.compile_logp()({"u_standardised__": z}) == pytest.approx(
        stats.norm.logpdf(z).sum()
    )
    expected = stats.multivariate_normal(cov=covariance).logpdf(z).sum()
    assert remove_value_transforms(model).compile_logp()({"u": z}) == pytest.approx(expected)


def test_the_partial_correlations_amount_to_lkj():
    table = dict(zip("yabc", np.random.default_rng(0).normal(size=(4, 20)), strict=True))
    data, _ = parse_additive_arguments("y ~ (a + b + c | g)", table | {"g": [0, 1] * 10}, {})
    (term,) = data.terms.values()
    priors = term.choose_priors(1.0)
    shapes = [priors[name].shape for name in term.correlation_names.values()]
    partial = pt.vector(shape=(6,))
    root = models.GroupEffects.build_root([1.0] * 4, partial)
    log_prior = sum(pm.logp(PartialCorrelation.dist(x), partial[i]) for i, x in enumerate(shapes))
    evaluate = pytensor.function([partial], [root @ root.T, log_prior])
    gaps = []
    for point in np.random.default_rng(0).uniform(-0.8, 0.8, (3, 6)):
        differences = [evaluate(point + h)[0] - evaluate(point - h)[0] for h in 1e-5 * np.eye(6)]
        jacobian = np.array(differences)[:, *np.tril_indices(4, -1)]
        correlation, value = evaluate(point)
        gaps.append(value - np.linalg.slogdet(jacobian)[1] - np.linalg.slogdet(correlation)[1])
    assert np.ptp(gaps) < 1e-6


@pytest.mark.parametrize("keywords", [{"shape": 2000}, {"dims": "entry"}])
def test_partial_correlation(keywords):
    with pm.Model(coords={"entry": range(2000)}) as model:
        r = PartialCorrelation("r", 2.5, **keywords)
    expected = stats.beta(2.5, 2.5, loc=-1, scale=2)
    assert model.initial_point()["r_interval__"].shape == (2000,)
    assert pm.logp(r, 0.3).eval() == pytest.approx(expected.logpdf(0.3))
    assert stats.kstest(pm.draw(r, random_seed=0), expected.cdf).pvalue > 1e-4
