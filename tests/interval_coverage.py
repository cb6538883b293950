"""Simulations of how often 95% intervals contain the true value, for tests and a benchmark."""

import numpy as np

from gausstwin import analytic
from gausstwin.analytic.kernels import RBF

# Each simulation returns a fit, the entries to test, and their true values.


def simulate_scalar_mean(n, rng):
    return analytic.scalar_mean(0.3 + rng.standard_normal(n)), ..., 0.3


def simulate_regression(n, rng):
    x = rng.standard_normal(n)
    return analytic.regression(x, 0.3 * x + rng.standard_normal(n), intercept=True), 1, 0.3


def simulate_mixed_units(n, rng):
    income, treated = rng.normal(50_000, 15_000, n), np.arange(n) % 2
    y = income / 10_000 + treated + rng.standard_normal(n)
    return analytic.regression(np.column_stack([income, treated]), y, intercept=True), 2, 1.0


def simulate_sine(n, rng):
    x = np.linspace(0, 2 * np.pi, n)
    return x, np.sin(x) + 0.3 * rng.standard_normal(n)


def simulate_smooth(n, rng):
    x, y = simulate_sine(n, rng)
    return analytic.smooth(y), ..., np.sin(x)


def simulate_gp(n, rng):
    x, y = simulate_sine(n, rng)
    return analytic.gp(x, y, kernel=RBF()), ..., np.sin(x)


STUDIES = {
    "scalar_mean": ("`scalar_mean`: mean 0.3, noise 1", simulate_scalar_mean),
    "regression": ("`regression`: slope 0.3, noise 1", simulate_regression),
    "mixed_units": ("`regression`: a 0/1 effect of 1 beside an income", simulate_mixed_units),
    "smooth": ("`smooth`: one sine, noise 0.3", simulate_smooth),
    "gp": ("`gp` with `RBF()`: the same", simulate_gp),
}


def measure_coverage(name, observation_count, replicate_count):
    """The fractions of intervals that cover: of the integrated result, and of its plug-in."""
    rng, covered = np.random.default_rng(observation_count), []
    for _ in range(replicate_count):
        fit, entries, expected = STUDIES[name][1](observation_count, rng)
        intervals = np.array([fit.interval(), fit.plug_in.interval()])
        covered.append(
            [np.mean((a[entries] <= expected) & (expected <= b[entries])) for a, b in intervals]
        )
    return np.mean(covered, axis=0)
