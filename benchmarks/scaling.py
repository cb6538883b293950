"""Every public call of the closed forms, at one size and at ten times that."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.closed_forms import get_moments, simulate_curve, simulate_uneven_curve
from benchmarks.timing import format_duration, format_table, measure_minimum_times
from gausstwin import analytic
from gausstwin.analytic import Gaussian
from gausstwin.analytic.kernels import RBF, CubicSpline, Matern32, Matern52, Polynomial


def build_calls(n):
    """Each closed form on n observations; the dense ones on n/50."""
    rng, m = np.random.default_rng(0), n // 50
    (y, _), (x, z, _), X = simulate_curve(n), simulate_uneven_curve(n), rng.standard_normal((n, 10))
    with_gaps = np.where(rng.random(n) < 0.9, np.nan, y)
    root, unit = rng.standard_normal((m, m)), np.eye(3)
    cov, half = root @ root.T / m + np.eye(m), np.where(np.arange(m) % 2, np.nan, y[:m])
    sensors = rng.uniform(1, 2, (n // 10, 1, 1)) * (unit + 0.5)
    states, order = rng.integers(3, size=n), rng.permutation(n)

    def gp(kernel, rows=slice(None), noise_sd=0.3):
        return lambda: analytic.gp(x[rows], z[rows], kernel=kernel, noise_sd=noise_sd)

    def vector_mean(y, noise_cov):
        return lambda: analytic.vector_mean(y, noise_cov=noise_cov, prior_mean=0, prior_cov=1)

    return {
        "`discrete`": lambda: analytic.discrete(
            states, prior=[0.5, 0.5], likelihood=unit[:2] / 4 + 0.25
        ),
        "`conditional`, n/50": lambda: analytic.conditional(half, mean=0, cov=cov),
        "`linear_system`, n/50": lambda: analytic.linear_system(
            root, y[:m], prior_mean=0, prior_cov=cov, noise_cov=cov
        ),
        "`scalar_mean`": lambda: analytic.scalar_mean(y, noise_sd=1, prior_sd=1),
        "`vector_mean`": vector_mean(X[:, :3], unit + 0.5),
        "`vector_mean`, n/10 sensors": vector_mean(X[: n // 10, :3], sensors),
        "`interpolate`": lambda: analytic.interpolate(with_gaps, precision=1),
        "`smooth`": lambda: analytic.smooth(y, noise_sd=0.3, precision=1e4),
        "`smooth`, integrated": lambda: analytic.smooth(y),
        "`regression`, 10 columns": lambda: analytic.regression(X, y, intercept=True),
        "`gp`, spline, unsorted": gp(CubicSpline(1), order),
        "`gp`, two Matérns": gp(Matern52(1, 9) + Matern32(1, 1)),
        "`gp`, Matérn, integrated": gp(Matern32(), noise_sd=None),
        "`gp`, cubic polynomial": gp(Polynomial(3, 1e-3)),
        "`gp`, RBF, n/50": gp(RBF(1, 1), slice(m)),
        "`gp`, RBF, n/50, noise 10⁻⁶": gp(RBF(1, m / 50), slice(m), 1e-6),
    }


def build_uses(fit):
    """Fitting, and then each use of a fresh fit."""
    if not isinstance(fit(), Gaussian):
        return fit, lambda: fit().loo(), lambda: fit().sample(10, rng=0), lambda: repr(fit())
    return (
        lambda: get_moments(fit()),
        lambda: fit().loo(),
        lambda: fit().sample(10, rng=0),
        lambda: repr(fit()),
    )


def section():
    small, large = build_calls(5000), build_calls(50_000)
    rows = []
    with threadpool_limits(1):
        for description in small:
            times = [
                measure_minimum_times(*build_uses(each[description]), budget=0.1)
                for each in (small, large)
            ]
            rows.append(
                [
                    description,
                    *(
                        f"{format_duration(a)} → {format_duration(b)}"
                        for a, b in zip(*times, strict=True)
                    ),
                ]
            )
    return f"""## Closed forms: growth

`scaling`. From n = 5,000 to n = 50,000, on one thread. Every column includes the fit.

{format_table(["call", "mean and sd", "`.loo()`", "10 draws", "printing"], rows)}
"""
