"""Conformance tests: every representation of a Gaussian agrees with its mean and covariance."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from gausstwin import analytic
from gausstwin.analytic import Gaussian
from gausstwin.analytic.kernels import (
    RBF,
    CubicSpline,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    Polynomial,
)
from gausstwin.core.arrays import convert_to_dense
from gausstwin.linalg.low_rank import LowRankUpdateSolver
from gausstwin.linalg.sparse.solver import SparseSolver
from gausstwin.linalg.systems import LeastSquaresSystem

rng = np.random.default_rng(0)
X, Y, T = (
    rng.standard_normal((7, 7)),
    rng.standard_normal(7),
    rng.permutation(7) + rng.random(7) / 2,
)


def fit_smooth(order=2):
    return analytic.smooth(np.where(Y > 1, np.nan, Y), noise_sd=0.5, precision=3, order=order)


def fit_gp(kernel):
    return analytic.gp(T, Y, kernel=kernel, noise_sd=0.4, mean=1)


REPRESENTATIONS = {
    "moments": lambda: Gaussian(Y, X @ X.T + np.eye(7)),
    "diagonal": lambda: Gaussian(Y, 1 + T),
    "dense": lambda: analytic.regression(X, Y, noise_sd=1, prior_sd=2),
    "random walk": fit_smooth,
    "random walk, order 1": lambda: fit_smooth(1),
    "sparse": lambda: Gaussian.from_solver(
        SparseSolver(LeastSquaresSystem(sparse.csr_array(X * (X > 0.5) + 3 * np.eye(7)), Y, 1 + T))
    ),
    "affine": lambda: X @ fit_smooth() + Y,
    "low-rank update": lambda: Gaussian.from_solver(
        LowRankUpdateSolver(fit_smooth().solver, LeastSquaresSystem(X[:2], Y[:2], T[:2]))
    ),
    "state space": lambda: fit_gp(Matern52(1, 2)),
    "state space, summed": lambda: fit_gp(CubicSpline(1) + Matern12(1, 2)).predict(T + 0.3),
    "noisy": lambda: fit_gp(Matern32(1, 2)).predict(T - 3, noise=True),
    "features": lambda: fit_gp(Polynomial(2, 1)).predict(T, noise=0.1),
    "kernel matrix": lambda: fit_gp(RBF(1, 0.7)),
}


@pytest.fixture(params=REPRESENTATIONS)
def gaussian(request):
    return REPRESENTATIONS[request.param]()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-10)


def test_root_and_its_transpose_give_the_covariance(gaussian):
    root = gaussian.solver.apply_covariance_root(np.eye(gaussian.solver.noise_dimension))
    assert_close(gaussian.solver.apply_covariance_root_transpose(np.eye(7)), root.T)
    assert_close(gaussian.cov, root @ root.T)
    assert_close(gaussian.sd**2, gaussian.cov.diagonal())


def test_triangular_form_whitens(gaussian):
    upper, sd, order = gaussian.solver.get_triangular_form()
    upper = convert_to_dense(upper)
    assert_close(np.tril(upper), np.eye(7))
    assert_close(upper @ gaussian.cov[np.ix_(order, order)] @ upper.T, np.diag(sd**2))


def test_density(gaussian):
    points = gaussian.sample(6, rng=1).reshape(2, 3, 7)
    assert_close(
        gaussian.logpdf(points),
        stats.multivariate_normal(gaussian.mean, gaussian.cov).logpdf(points),
    )


def test_draws(gaussian):
    whitened = np.linalg.solve(
        np.linalg.cholesky(gaussian.cov), (gaussian.sample(20_000, rng=2) - gaussian.mean).T
    )
    assert np.abs(whitened.mean(axis=1)).max() < 4.5 / np.sqrt(20_000)
    assert np.abs(np.cov(whitened) - np.eye(7)).max() < 4.5 * np.sqrt(2 / 20_000)
    np.testing.assert_array_equal(gaussian.sample(2, rng=3), gaussian.sample(2, rng=3))


def test_marginals_and_maps(gaussian):
    index = [5, 0, 2]
    marginal, mapped = gaussian.marginal(index), gaussian.map(sparse.csr_array(X[:3]), b=1)
    assert_close(marginal.mean, gaussian.mean[index])
    assert_close(marginal.cov, gaussian.cov[np.ix_(index, index)])
    assert_close(mapped.mean, X[:3] @ gaussian.mean + 1)
    assert_close(mapped.cov, X[:3] @ gaussian.cov @ X[:3].T)
    assert_close((X[:2, :3] @ mapped).sd ** 2, np.diag(X[:2, :3] @ mapped.cov @ X[:2, :3].T))
    assert_close((1 - 2 * gaussian).cov, 4 * gaussian.cov)


def test_conditioning_matches_the_dense_formula(gaussian):
    observed, others = [6, 1], [0, 2, 3, 4, 5]
    cross = gaussian.cov[np.ix_(observed, others)]
    gain = np.linalg.solve(gaussian.cov[np.ix_(observed, observed)], cross).T
    conditioned = gaussian.condition(observed, [0.5, -1])
    assert_close(
        conditioned.mean, gaussian.mean[others] + gain @ ([0.5, -1] - gaussian.mean[observed])
    )
    assert_close(conditioned.cov, gaussian.cov[np.ix_(others, others)] - gain @ cross)


def test_sequential_and_batch_updates_match_the_dense_formula(gaussian):
    A, noise = X[:3], np.array([0.5, 0, 2])
    gain = np.linalg.solve(A @ gaussian.cov @ A.T + np.diag(noise), A @ gaussian.cov).T
    chained = gaussian.update(A[:2], Y[:2], noise_cov=noise[:2]).update(A[2], Y[2], noise_cov=2)
    for updated in (gaussian.update(A, Y[:3], noise_cov=noise), chained):
        assert_close(updated.mean, gaussian.mean + gain @ (Y[:3] - A @ gaussian.mean))
        assert_close(updated.cov, gaussian.cov - gain @ A @ gaussian.cov)


def test_immutable_and_pickles(gaussian):
    with pytest.raises(AttributeError, match="immutable"):
        gaussian.shape = ()
    with pytest.raises(ValueError, match="read-only"):
        gaussian.mean[0] = 1
    assert_close(pickle.loads(pickle.dumps(gaussian)).cov, gaussian.cov)


def test_a_singular_gaussian_is_supported_on_its_subspace():
    line = Gaussian([1, 2], [[1, 2], [2, 4]])
    draws = line.sample(5, rng=0)
    assert_close(draws[:, 1], 2 * draws[:, 0])
    reference = stats.multivariate_normal(line.mean, line.cov, allow_singular=True)
    assert_close(line.logpdf(draws), reference.logpdf(draws))
    assert line.logpdf([1, 3]) == -np.inf
    conditioned = line.condition([0], [3])
    assert (conditioned.mean, conditioned.sd) == (6, 0)
    with pytest.raises(ValueError, match="contradict"):
        line.update(np.eye(2), [1, 3], noise_cov=0)


def test_duplicate_inputs_and_noise_free_observations_give_a_density_on_their_subspace():
    fit = analytic.gp([0, 1, 1, 2], [1, 2, 3, 0], kernel=Matern32(1, 1), noise_sd=[0, 1, 1, 1])
    draws = fit.sample(3, rng=0)
    assert_close(
        fit.logpdf(draws), stats.multivariate_normal(fit.mean, fit.cov, True).logpdf(draws)
    )
    assert np.isneginf(fit.logpdf(draws[0] + np.eye(4)[:2])).all()


@pytest.mark.parametrize("model_name", ["smooth", "gp"])
def test_a_long_series_never_needs_its_covariance(model_name):
    x = np.arange(100_000.0)
    y = np.sin(x / 500)
    if model_name == "smooth":
        fit = analytic.smooth(y, noise_sd=1, precision=1e4)
    else:
        fit = analytic.gp(x[::-1], y, kernel=Matern32(1, 50), noise_sd=1)
    assert np.isfinite([fit.logpdf(fit.sample(1, rng=0)[0]), fit.loo().elpd]).all()
    pair = fit.marginal([7, 9]).condition([1], [5.0])
    assert_close(fit.condition([9], [5.0]).marginal([7]).sd, pair.sd)
    with pytest.raises(ValueError, match=r"dense covariance of 100,000.*use \.sd"):
        _ = fit.cov


def test_entries_by_label():
    years = Gaussian(pd.Series([5.0, 6, 7], [1990, 1991, 1992]), 1)
    assert (years.marginal(1992).mean, years.marginal(0).mean) == (7, 5)
    from_one = Gaussian(pd.Series([5.0, 6, 7], [1, 2, 3]), 1)
    with pytest.raises(ValueError, match="positions or labels"):
        from_one.marginal([1])
    assert from_one.marginal(1.0).mean == 5
    days = Gaussian(pd.Series([5.0, 6, 7], pd.date_range("2020-01-01", periods=3)), 4)
    assert_close((days.marginal(slice("2020-01-02", "2020-01-03")) / 2).mean, [3, 3.5])
    named = Gaussian([0, 0], pd.DataFrame([[1, 0], [0, 4]], ["a", "b"], ["a", "b"]))
    assert named.marginal("b").sd == 2


def test_inputs_a_period_apart_are_duplicates_for_the_density():
    fit = analytic.gp([0, 0.7, 1.1, 3], [1, 0, 2, 0], kernel=Periodic(1, 0.7, 2.3), noise_sd=0.3)
    reference = stats.multivariate_normal(fit.mean, fit.cov, allow_singular=True)
    assert_close(fit.logpdf(fit.mean), reference.logpdf(fit.mean))
