"""Both cubature rules and the compression, on densities whose moments are known."""

import numpy as np
import pytest
from scipy import special, stats

from gausstwin.estimation.compression import compress_nodes
from gausstwin.estimation.cubature import Evaluations
from gausstwin.estimation.lattice import integrate_on_lattice, subdivide_cells
from gausstwin.estimation.modes import LaplaceApproximation, find_modes, fit_laplace_approximation
from gausstwin.estimation.quasi_monte_carlo import integrate_by_sampling


def compute_curved_ridge(points):
    """x₀ ~ N(0, 1) and x₁ ~ N(x₀²/2, 0.3²); the rest are logarithms of unit exponentials."""
    x, y, rest = points[:, 0], points[:, 1], points[:, 2:]
    ridge = stats.norm.logpdf(x) + stats.norm.logpdf(y, x**2 / 2, 0.3)
    return ridge + (rest - np.exp(rest)).sum(axis=1)


def compute_two_modes(points):
    narrow = np.log(0.1) + stats.norm.logpdf(points, 4, 0.2).sum(axis=1)
    return np.logaddexp(narrow, np.log(0.9) + stats.norm.logpdf(points).sum(axis=1))


def integrate_density(log_density, size):
    starts = np.array([np.full(size, -1.0), np.full(size, 0.5), np.full(size, 3.8)])
    maxima = find_modes(log_density, np.ones_like, starts, starts[:0])
    modes = [
        fit_laplace_approximation(log_density, np.ones_like, *each)
        for each in zip(*maxima, strict=True)
    ]
    modes.sort(key=lambda mode: -mode.log_mass)

    def evaluate(points):
        return Evaluations(log_density(points), points, np.zeros_like(points))

    if size <= 2:
        return integrate_on_lattice(evaluate, modes, np.ones(size))
    prior = LaplaceApproximation(np.zeros(size), 9 * np.eye(size), 0.0)
    return integrate_by_sampling(evaluate, modes, prior, tolerance=0.01, max_point_count=2**14)


def assert_moments(cubature, expected_mean, expected_sd):
    tolerance = 0.005 if cubature.indices is not None else 0.05
    mean, sd = cubature.evaluations.compute_moments(cubature.weights)
    assert abs(cubature.log_integral) < tolerance
    np.testing.assert_allclose((mean - expected_mean) / expected_sd, 0, atol=tolerance)
    np.testing.assert_allclose(sd, expected_sd, rtol=tolerance)


@pytest.mark.parametrize("size", [2, 4])
def test_a_curved_ridge_with_plateaus(size):
    mean = np.append([0, 0.5], np.full(size - 2, special.digamma(1)))
    sd = np.append([1, np.sqrt(0.59)], np.full(size - 2, np.pi / np.sqrt(6)))
    assert_moments(integrate_density(compute_curved_ridge, size), mean, sd)


def test_correlated_plateaus_in_ten_dimensions():
    def compute_log_density(points):
        increments = np.diff(points, prepend=0)
        return (increments - np.exp(increments)).sum(axis=1)

    counts = np.arange(1, 11)
    expected = counts * special.digamma(1), np.pi * np.sqrt(counts / 6)
    assert_moments(integrate_density(compute_log_density, 10), *expected)


def test_the_error_estimate_reports_an_unresolved_ridge():
    cubature = integrate_density(compute_curved_ridge, 8)
    assert cubature.error > max(0.01, abs(cubature.log_integral) / 3)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_each_mode_gets_its_mass(size):
    assert_moments(
        integrate_density(compute_two_modes, size), 0.4, np.sqrt(0.9 + 0.1 * 16.04 - 0.16)
    )


def test_subdivided_cells_give_quantiles():
    _, weights, points = subdivide_cells(integrate_density(compute_curved_ridge, 2))
    for probability in (0.01, 0.3, 0.9):
        actual = weights @ (points[:, 0] < stats.norm.ppf(probability))
        assert actual == pytest.approx(probability, abs=0.003)


def test_few_nodes_integrate_smooth_functions():
    points = stats.norm.ppf(stats.qmc.Sobol(2, rng=0).random(2048))
    indices, weights = compress_nodes(points, np.full(2048, 1 / 2048), np.zeros(2048), 0.003)
    assert len(indices) < 80
    assert weights.min() > 0
    values = np.column_stack([np.cos(points @ [1, 0.5]), np.tanh(points[:, 0] - 1)])
    np.testing.assert_allclose(weights @ values[indices], values.mean(axis=0), atol=0.01)
