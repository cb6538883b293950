"""Prediction from draws, against closed forms and dense formulas."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from twin_cases import DAYS, GAPPED, Y8, T, X

import gausstwin as gt
from gausstwin import analytic, models
from gausstwin.analytic import kernels
from gausstwin.catalogue.quadrature import integrate_over_grid

COUNTS, SIZES = np.array([3, 0, 1, 14, 2, 7, 5]), np.array([4, 1, 2, 20, 3, 9, 6])


def draw_posterior(model, **options):
    return gt.sample(model, random_seed=0, cores=1, quiet=True, **options)


def wrap_draws(**values):
    """Draws of shape (count, ...), as two chains."""
    dims = {"f": ["point"], "beta": ["feature"]}
    variables = {
        name: (
            ["chain", "draw", *dims.get(name, [f"{name}_dim"])][: x.ndim + 1],
            x.reshape(2, -1, *x.shape[1:]),
        )
        for name, x in values.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize(
    ("twin", "arguments", "new"),
    [
        (
            "regression",
            {"X": pd.DataFrame(X, columns=list("abc")), "prior_sd": 2, "intercept": True},
            pd.DataFrame(X[:2] + 1, columns=list("cab")),
        ),
        ("gp", {"x": T, "kernel": kernels.RBF(1, 2), "mean": 1}, [-1, 2.5, 3.3, 8]),
        (
            "gp",
            {"x": DAYS, "kernel": kernels.Matern32(1, pd.Timedelta(days=60))},
            DAYS[-3:] + pd.Timedelta(days=20),
        ),
    ],
)
def test_predictions_are_the_exact_ones(twin, arguments, new, noise):
    arguments = arguments | {"y": GAPPED, "noise_sd": 0.3}
    model, exact = getattr(models, twin)(**arguments), getattr(analytic, twin)(**arguments)
    drawn = models.predict(model, draw_posterior(model, draws=300), new, noise=noise, random_seed=1)
    values = drawn.predictions["y" if noise else "f"].values
    gt.check(values, exact.predict(new, noise=noise)).assert_passed()


def test_predictions_average_over_an_unknown_length():
    new, prior = [1.8, 7.0], stats.lognorm(0.5)

    def evaluate_node(length):
        fit = analytic.gp(T, GAPPED, kernel=kernels.Matern32(1, length), noise_sd=0.3)
        f = fit.predict(new)
        return fit.log_evidence + prior.logpdf(length), {"f": (f.mean, f.sd)}

    model = models.gp(
        T, GAPPED, kernel=kernels.Matern32(1, pm.LogNormal.dist(0, 0.5)), noise_sd=0.3
    )
    drawn = models.predict(model, draw_posterior(model, draws=400), new, random_seed=1)
    expected = integrate_over_grid(evaluate_node, length=np.geomspace(0.05, 20, 41))["f"]
    gt.check(drawn.predictions["f"].values, expected).assert_passed()


def test_new_counts_take_their_own_exposure():
    model = models.regression(T[:7], COUNTS, likelihood="poisson", exposure=SIZES, intercept=True)
    draws = draw_posterior(model, draws=100)
    with pytest.raises(ValueError, match="pass exposure for the new ones"):
        models.predict(model, draws, [1, 2], noise=True)
    new = models.predict(model, draws, [1, 2], noise=True, exposure=[1e6, 1e8]).predictions
    assert (new["y"] / [1e6, 1e8]).values == pytest.approx(np.exp(new["f"].values), rel=0.02)


def test_new_observations_follow_a_likelihood_that_is_user_defined():
    def likelihood(eta, y):
        return pm.Gamma.dist(alpha=50, beta=50 * pm.math.exp(-eta))

    model = models.regression(T[:7], SIZES, likelihood=likelihood, intercept=True)
    new = models.predict(model, draw_posterior(model, draws=300), [1, 2], noise=True, random_seed=1)
    ratio = (new.predictions["y"] / np.exp(new.predictions["f"])).values
    gt.check(ratio, gt.Reference([1, 1], 50**-0.5)).assert_passed()


def test_predict_rejects_other_models_and_draws():
    model, other = (models.regression(X[:, :p], Y8, noise_sd=1, prior_sd=1) for p in (3, 2))
    with pytest.raises(ValueError, match="draws has other labels"):
        models.predict(model, draw_posterior(other, draws=5), X)
    with pytest.raises(ValueError, match="pad y with NaN"):
        models.predict(models.smooth(Y8), None, [1])


CORRELATIONS = {
    kernels.RBF: lambda r: np.exp(-(r**2) / 2),
    kernels.Matern12: lambda r: np.exp(-r),
    kernels.Matern52: lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
}


@pytest.mark.parametrize(
    ("kernel_type", "count", "noise_sd"),
    [
        (kernels.RBF, 12, 0.3),
        (kernels.RBF, 120, 0.01),
        (kernels.Matern12, 12, 0.3),
        (kernels.Matern52, 120, 0.01),
    ],
)
def test_predictions_follow_the_dense_formula_at_each_draws_hyperparameters(
    kernel_type, count, noise_sd
):
    rng = np.random.default_rng(count)
    x = np.sort(rng.uniform(0, 10, count))
    x[1] = x[0] + 1e-9
    y, new = 290 + np.sin(x) + rng.normal(0, noise_sd, count), np.array([-1, 4.2, 10.5, 14])
    inputs, draw_count = np.r_[x, new], 100
    # Two settings of (amplitude, length_scale, mean), one in each chain.
    settings, f, moments = np.array([[1.0, 1.5, 290.0], [3.0, 4.0, 285.0]]), [], []
    for amplitude, length, mean in settings:
        K = amplitude**2 * CORRELATIONS[kernel_type](abs(inputs[:, None] - inputs) / length)
        gain = np.linalg.solve(K[:count, :count] + noise_sd**2 * np.eye(count), K[:count]).T
        centre, cov = mean + gain @ (y - mean), K - gain @ K[:count]
        f.append(rng.multivariate_normal(centre, cov, draw_count, method="eigh")[:, :count])
        moments.append((centre[count:], np.sqrt(cov.diagonal()[count:])))
    values = dict(
        zip(["amplitude", "length_scale", "mean"], settings.repeat(draw_count, 0).T, strict=True)
    )
    model = models.gp(x, y, kernel=kernel_type(), noise_sd=noise_sd)
    drawn = models.predict(model, wrap_draws(f=np.vstack(f), **values), new, random_seed=1)
    means, sds = np.transpose(moments, (1, 0, 2))[:, :, None]
    z = (drawn.predictions["f"].values - means) / sds
    assert abs(z.mean(axis=1)).max() < 4 / np.sqrt(draw_count)
    assert abs(z.std(axis=1) - 1).max() < 4 / np.sqrt(2 * draw_count)


@pytest.mark.parametrize(
    "kernel",
    [
        kernels.Matern32(1, 2),
        kernels.RBF(1, 1),
        kernels.CubicSpline(1),
        kernels.Polynomial(2, 1),
        kernels.CubicSpline(1) + kernels.RBF(1, 1),
    ],
)
def test_a_prediction_at_a_fitted_input_is_the_draw_itself(kernel):
    model = models.gp(T, Y8, kernel=kernel, noise_sd=0.3, mean=5)
    draws = draw_posterior(model, draws=10)
    actual = models.predict(model, draws, T).predictions["f"].values
    assert actual == pytest.approx(draws.posterior["f"].values, abs=1e-9)


def test_new_observations_use_the_draws_of_a_custom_likelihoods_vector():
    def likelihood(eta, y):
        return pm.Normal.dist(eta, pm.HalfNormal("s", 10, shape=(1,)))

    model = models.regression(T, Y8, prior_sd=1, likelihood=likelihood)
    draws = wrap_draws(beta=np.zeros((400, 1)), s=np.full((400, 1), 0.1))
    y = models.predict(model, draws, [1, 2], noise=True, random_seed=0).predictions["y"]
    gt.check(y.values, gt.Reference([0, 0], 0.1)).assert_passed()
    with pytest.raises(ValueError, match="no posterior for s"):
        models.predict(model, wrap_draws(beta=np.zeros((4, 1))), [1, 2], noise=True)


PER_ROW_LIKELIHOODS = [
    lambda eta, y: pm.Normal.dist(eta, 1 + T),
    lambda eta, y: pm.Normal.dist(eta, pm.HalfNormal("s", shape=8)),
    lambda eta, y: pm.Normal.dist(eta, pm.HalfNormal("s", shape=len(y))),
]


@pytest.mark.parametrize("new", [T[:3], T + 1])
@pytest.mark.parametrize("likelihood", PER_ROW_LIKELIHOODS)
def test_a_likelihood_with_one_value_per_row_has_no_new_observations(likelihood, new):
    model = models.regression(T, Y8, prior_sd=1, likelihood=likelihood)
    draws = wrap_draws(beta=np.zeros((4, 1)), s=np.ones((4, 8)))
    assert models.predict(model, draws, new).predictions.sizes["point"] == len(new)
    with pytest.raises(ValueError, match="likelihood holds one value for each fitted observation"):
        models.predict(model, draws, new, noise=True)


@pytest.mark.parametrize("likelihood", PER_ROW_LIKELIHOODS[:2])
def test_a_likelihood_with_one_value_per_row_names_the_missing_rows(likelihood):
    with pytest.raises(ValueError, match=r"likelihood holds one value .* 5 rows that are not NaN"):
        models.smooth(GAPPED, likelihood=likelihood)


def test_predict_names_a_mismatch_of_draws_or_keywords():
    normal = models.regression(T, Y8, noise_sd=1, prior_sd=1)
    robust = models.regression(T, Y8, noise_sd=1, prior_sd=1, likelihood="student_t")
    draws, robust_draws = (
        wrap_draws(beta=np.zeros((4, 1))),
        wrap_draws(beta=np.zeros((4, 1)), nu=np.ones(4)),
    )
    with pytest.raises(ValueError, match="posterior for nu, which is no variable of model"):
        models.predict(normal, robust_draws, [1])
    with pytest.raises(ValueError, match="no posterior for nu"):
        models.predict(robust, draws, [1])
    with pytest.raises(ValueError, match="other observed values of y"):
        models.predict(
            models.regression(T, -Y8, noise_sd=1, prior_sd=1), draw_posterior(normal, draws=2), [1]
        )
    for noise in (False, True):
        with pytest.raises(TypeError, match="unexpected keyword argument 'noise_std'"):
            models.predict(normal, draws, [1], noise=noise, noise_std=1)
        with pytest.raises(ValueError, match="exposure does not apply"):
            models.predict(normal, draws, [1], noise=noise, exposure=1)


def test_a_dummy_column_that_the_fit_never_saw_is_rejected():
    X = pd.get_dummies(pd.DataFrame({"g": list("abcabcab")}), drop_first=True)
    new = pd.get_dummies(pd.DataFrame({"g": list("abcd")}), drop_first=True)
    model = models.regression(X, Y8, noise_sd=1, prior_sd=1)
    with pytest.raises(ValueError, match="g_d"):
        models.predict(model, draw_posterior(model, draws=2), new)
