"""Each closed form against the textbook in high precision, on ordinary and on stiff problems."""

import itertools

import numpy as np
import precise
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.linalg import block_diag

from gausstwin import analytic

seeds = st.integers(0, 2**32)


def draw_covariance(rng, size, rank=None):
    root = rng.integers(-4, 5, (size, rank or size + 2)).astype(float)
    return root @ root.T + (0 if rank else np.eye(size))


@given(seeds, st.sampled_from([1, 2]), st.integers(-8, 14), st.integers(-6, 2))
def test_smooth(seed, order, log_precision, log_noise):
    rng = np.random.default_rng(seed)
    y = 100 + rng.standard_normal(14).cumsum()
    y[rng.choice(14, 5, replace=False)] = np.nan
    noise_sd = 10.0**log_noise * rng.choice([0, 0.1, 1, 1, 1, 30], 14)
    fit = analytic.smooth(y, noise_sd=noise_sd, precision=10.0**log_precision, order=order)
    precise.assert_agrees(
        fit, precise.solve_smooth(y, noise_sd, 10.0**log_precision, order), min_digits=9
    )


@pytest.mark.parametrize("order", [1, 2])
def test_interpolate(order):
    y = np.full(20, np.nan)
    y[[2, 3, 9, 15]] = [1, -2, 0.5, 4]
    fit = analytic.interpolate(y, precision=30, order=order)
    precise.assert_agrees(fit, precise.solve_smooth(y, 0, 30, order))
    assert not fit.sd[[2, 3, 9, 15]].any()


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_smooth_through_a_matrix(order, convert):
    rng = np.random.default_rng(0)
    A, y = rng.random((8, 15)) * (rng.random((8, 15)) < 0.4), rng.standard_normal(8)
    y[3], noise_sd = np.nan, np.append(0, np.full(7, 0.3))
    fit = analytic.smooth(y, A=convert(A), noise_sd=noise_sd, precision=50, order=order)
    precise.assert_agrees(fit, precise.solve_smooth(y, noise_sd, 50, order, A))


def test_a_long_sparse_selection_is_the_grid_with_gaps():
    rng = np.random.default_rng(1)
    nodes, y = np.sort(rng.choice(3000, 400, replace=False)), np.full(3000, np.nan)
    y[nodes] = np.sin(nodes / 200) + 0.1 * rng.standard_normal(400)
    plain = analytic.smooth(y)
    mapped = analytic.smooth(y[nodes], A=sparse.eye_array(3000, format="csr")[nodes])
    assert mapped.hyperparameters == pytest.approx(plain.hyperparameters, rel=1e-5)
    np.testing.assert_allclose(mapped.sd, plain.sd, rtol=1e-5)
    np.testing.assert_allclose(mapped.loo().elpd_i, plain.loo().elpd_i, atol=1e-4)


@given(seeds, st.integers(3, 12), st.integers(1, 7), st.integers(-6, 1), st.integers(-3, 6))
def test_regression(seed, count, size, log_noise, log_prior):
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((count, size)) + 30) * 10.0 ** rng.integers(-3, 4, size)
    y, noise_sd = rng.standard_normal(count), 10.0**log_noise * rng.uniform(0.5, 2, count)
    fit = analytic.regression(X, y, noise_sd=noise_sd, prior_sd=10.0**log_prior, intercept=True)
    prior_sd = np.append(np.inf, np.full(size, 10.0**log_prior))
    expected_fit = precise.solve_regression(
        np.column_stack([np.ones(count), X]), y, noise_sd, prior_sd
    )
    precise.assert_agrees(fit, expected_fit, min_digits=9)


def solve_normal_equations(X, y, noise_sd, prior_sd):
    X, y = precise.convert_to_mpf(X), precise.convert_to_mpf(y)
    precision = X.T @ X / noise_sd**2 + precise.convert_to_mpf(np.eye(X.shape[1]) / prior_sd**2)
    cov, _ = precise.invert_matrix(precision)
    return precise.convert_to_float(cov @ (X.T @ y) / noise_sd**2), precise.convert_to_float(
        cov.diagonal()
    ) ** 0.5


@pytest.mark.parametrize("offset", [0, 30, 1e4, 1e8])
@pytest.mark.parametrize("noise_sd", [1, 2.0**-30])
def test_many_rows_keep_their_digits_by_whichever_method(offset, noise_sd):
    rng = np.random.default_rng(2)
    X = rng.standard_normal((1500, 6)) + offset
    y = X @ np.arange(1.0, 7) + noise_sd * rng.standard_normal(1500)
    fit = analytic.regression(X, y, noise_sd=noise_sd, prior_sd=64)
    mean, sd = solve_normal_equations(X, y, noise_sd, 64)
    np.testing.assert_allclose(fit.mean, mean, rtol=1e-10)
    np.testing.assert_allclose(fit.sd, sd, rtol=1e-10)


def test_far_more_columns_than_rows():
    rng = np.random.default_rng(3)
    X, y = rng.standard_normal((8, 20_000)), rng.standard_normal(8)
    fit = analytic.regression(X, y, noise_sd=0.5, prior_sd=2)
    marginal = 4 * X @ X.T + 0.25 * np.eye(8)
    gain = np.linalg.solve(marginal, 4 * X)
    np.testing.assert_allclose(fit.mean, y @ gain, atol=1e-13)
    np.testing.assert_allclose(fit.sd**2, 4 - 4 * (gain * X).sum(axis=0))
    assert fit.log_evidence == pytest.approx(stats.multivariate_normal(cov=marginal).logpdf(y))
    np.testing.assert_allclose(fit.predict(X[:2]).sd, 0.5, rtol=1e-4)


@given(seeds, st.sampled_from([None, 2]), st.sampled_from(["full", "diagonal", "exact"]))
def test_linear_system(seed, rank, noise):
    rng = np.random.default_rng(seed)
    A, y, mean = rng.standard_normal((5, 4)), rng.standard_normal(5), rng.standard_normal(4)
    prior_cov, noise_cov, y[1] = draw_covariance(rng, 4, rank), draw_covariance(rng, 5), np.nan
    if noise != "full":
        noise_cov = np.diag(noise_cov.diagonal() * [noise != "exact", 1, 1, 1, 1])
    fit = analytic.linear_system(
        A, y + 2, b=2, prior_mean=mean, prior_cov=prior_cov, noise_cov=noise_cov
    )
    precise.assert_agrees(
        fit, precise.solve_linear_system(A, y, mean, prior_cov, noise_cov), min_digits=9
    )


@given(seeds)
def test_conditional(seed):
    rng = np.random.default_rng(seed)
    y, mean, cov = rng.standard_normal(6), rng.standard_normal(6), draw_covariance(rng, 6)
    y[unknown := np.sort(rng.choice(6, 3, replace=False))] = np.nan
    expected_fit = precise.solve_linear_system(np.eye(6), y, mean, cov, np.zeros((6, 6)))
    expected_fit = expected_fit._replace(
        mean=expected_fit.mean[unknown],
        sd=expected_fit.sd[unknown],
        cov=expected_fit.cov[np.ix_(unknown, unknown)],
    )
    precise.assert_agrees(analytic.conditional(y, mean=mean, cov=cov), expected_fit)


@pytest.mark.parametrize("noise_sd", [0.7, [1, 0, 2, 3], [1e-9, 1, 1, 1e9]])
def test_scalar_mean(noise_sd):
    y = np.array([1, 2.5, np.nan, -1])
    fit = analytic.scalar_mean(y, noise_sd=noise_sd, prior_mean=3, prior_sd=2)
    noise_cov = np.diag(np.broadcast_to(np.square(noise_sd), 4))
    precise.assert_agrees(fit, precise.solve_linear_system(np.ones((4, 1)), y, 3, [[4]], noise_cov))
    assert fit.mean.shape == ()


@pytest.mark.parametrize("has_separate_covariances", [False, True])
def test_vector_mean_leaves_out_whole_observations(has_separate_covariances):
    rng = np.random.default_rng(4)
    y, prior_cov = rng.standard_normal((4, 3)), draw_covariance(rng, 3)
    y[1, 0], noises = np.nan, [draw_covariance(rng, 3) for _ in range(4)]
    noises = noises if has_separate_covariances else noises[:1] * 4
    noise_cov = noises if has_separate_covariances else noises[0]
    fit = analytic.vector_mean(y, noise_cov=noise_cov, prior_mean=1, prior_cov=prior_cov)

    def solve_precisely(y):
        A = np.tile(np.eye(3), (4, 1))
        return precise.solve_linear_system(A, y.ravel(), 1, prior_cov, block_diag(*noises))

    precise.assert_agrees(fit, solve_precisely(y), loo=False)
    without = [
        solve_precisely(np.where(np.arange(4)[:, None] == i, np.nan, y)).log_evidence
        for i in range(4)
    ]
    np.testing.assert_allclose(
        fit.loo().elpd_i, solve_precisely(y).log_evidence - np.array(without)
    )


def test_effective_parameters_are_what_arviz_estimates_from_draws():
    rng = np.random.default_rng(5)
    X, y = rng.standard_normal((30, 3)), rng.standard_normal(30)
    fit = analytic.regression(X, y, noise_sd=1, prior_sd=1)
    likelihood = stats.norm(fit.sample(200_000, rng=0) @ X.T).pdf(y)
    assert fit.loo().p == pytest.approx(
        np.log(likelihood.mean(axis=0)).sum() - fit.loo().elpd, abs=0.02
    )


def test_dask_chunks_combine_into_the_fit_of_the_whole():
    import dask
    import dask.array as da

    rng = da.random.default_rng(6)
    X = rng.standard_normal((20_003, 5), chunks=(4000, 5)) + 1e3
    y = X @ np.arange(5.0) + rng.standard_normal(20_003, chunks=4000)
    blocks = zip(X.to_delayed().ravel(), y.to_delayed(), strict=True)
    chunks = [dask.delayed(analytic.Chunk)(*block, intercept=True) for block in blocks]
    combined = dask.delayed(analytic.combine)(chunks).compute()
    whole = analytic.regression(*dask.compute(X, y), intercept=True)
    for name, expected in whole.hyperparameters.items():
        np.testing.assert_allclose(combined.hyperparameters[name], expected, rtol=1e-6)
    np.testing.assert_allclose(combined.mean, whole.mean, rtol=1e-7)
    np.testing.assert_allclose(combined.sd, whole.sd, rtol=1e-6)


def test_fits_combine_in_any_order_with_the_prior_counted_once():
    rng = np.random.default_rng(7)
    X, y, sd = rng.standard_normal((9, 4)), rng.standard_normal(9), rng.uniform(0.1, 2, 9)
    parts = [slice(0, 1), slice(1, 4), slice(4, 9)]
    fits = [analytic.regression(X[part], y[part], noise_sd=sd[part], prior_sd=2) for part in parts]
    for first, second, third in itertools.permutations(fits):
        combined = analytic.combine([analytic.combine([first, second]), third])
        precise.assert_agrees(combined, precise.solve_regression(X, y, sd, 2), loo=False)
    with pytest.raises(ValueError, match="differ in prior_sd"):
        analytic.combine([fits[0], analytic.Chunk(X, y, noise_sd=1, prior_sd=3)])


def test_a_sensor_that_is_noise_free_in_one_direction():
    y, noises = np.array([[1, 2.0], [0, 1], [3, 1]]), [np.eye(2), np.ones((2, 2)), np.eye(2) + 1]
    fit = analytic.vector_mean(y, noise_cov=noises, prior_mean=0, prior_cov=4)
    references = [
        precise.solve_linear_system(
            np.tile(np.eye(2), (3, 1)), observed_y.ravel(), 0, 4 * np.eye(2), block_diag(*noises)
        )
        for observed_y in (np.where(np.arange(3)[:, None] == i, np.nan, y) for i in (-1, 0, 1, 2))
    ]
    precise.assert_agrees(fit, references[0], loo=False)
    expected = [
        references[0].log_evidence - expected_fit.log_evidence for expected_fit in references[1:]
    ]
    np.testing.assert_allclose(fit.loo().elpd_i, expected)
    with pytest.raises(ValueError, match=r"noise_cov\[1\] is not positive"):
        analytic.vector_mean(y[:2], noise_cov=[np.eye(2), 2 - np.eye(2)], prior_mean=0, prior_cov=1)
