"""Batches of likelihoods, with and without a constant mean, against a dense Gaussian density."""

import pickle

import numpy as np
import pytest
from scipy import stats

from gausstwin import analytic, arguments
from gausstwin.core.errors import IllConditionedError
from gausstwin.gaussian_process.likelihood import GPLikelihood
from gausstwin.kernels import RBF, CubicSpline, Linear, Matern12, Matern32, Periodic, Polynomial


def generate_data(count):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, count)
    x[[3, 7]] = x[0]
    return x, 5 + np.sin(x) + 0.3 * rng.standard_normal(count), rng


@pytest.mark.parametrize("mean", [None, 1.0])
@pytest.mark.parametrize(
    "kernel",
    [Matern32(), Matern12() + Linear(), Polynomial(2) + Linear(), Periodic() * RBF()],
    ids=repr,
)
def test_batches_equal_the_dense_density(kernel, mean):
    x, y, rng = generate_data(12)
    likelihood = GPLikelihood(arguments.parse_gp_arguments(x, y, kernel=kernel, mean=mean))
    values = np.exp(rng.uniform(-1, 1, (4, len(likelihood.names))))
    terms = likelihood.compute_terms(values, digits=8)
    actual = terms.compute_log_evidence(np.full(4, 3.0), likelihood.mean_sd)
    for row, log_evidence in zip(values, actual, strict=True):
        parameters = dict(zip(likelihood.names[:-1], row[:-1], strict=True))
        cov = 9 * (kernel.with_parameters(**parameters)(x) + row[-1] ** 2 * np.eye(len(x)))
        cov += 100 * y.var() * (mean is None)
        expected = stats.multivariate_normal(np.full(len(x), mean or y.mean()), cov).logpdf(y)
        assert log_evidence == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("count", [12, 9000])
def test_batches_of_splines_equal_single_fits(count):
    x, y, _ = generate_data(count)
    likelihood = GPLikelihood(arguments.parse_gp_arguments(x, y, kernel=CubicSpline()))
    values = np.array([[1e-3, 0.5], [30, 0.1]])
    actual = likelihood.compute_terms(values, digits=8).compute_log_evidence(np.ones(2), 0)
    fits = [analytic.gp(x, y, kernel=CubicSpline(a), noise_sd=sd) for a, sd in values]
    np.testing.assert_allclose(actual, [fit.log_restricted_likelihood for fit in fits], rtol=1e-10)


def test_noise_free_observations_may_determine_the_constant():
    x, y = np.arange(1.0, 7), np.array([3, 4.2, 4.9, 6, 7.3, 7.7])
    fit = analytic.gp(x, y, kernel=Linear(), noise_sd=[0, 1, 0.5, 0, 1, 2])
    np.testing.assert_allclose(fit.plug_in.mean, x + 2)
    np.testing.assert_allclose(fit.mean, x + 2)
    assert np.isfinite(fit.log_evidence)


def test_the_ill_conditioning_error_can_be_unpickled():
    x = np.linspace(0, 5, 60)
    with pytest.raises(IllConditionedError) as raised:
        analytic.gp(x, np.sin(x), kernel=RBF(1, 1), noise_sd=0)
    restored = pickle.loads(pickle.dumps(raised.value))
    assert (type(restored), str(restored)) == (IllConditionedError, str(raised.value))
