"""Covariance functions k(x, x′), for `analytic.gp` and `models.gp`. Combine them with + and *."""

from gausstwin.kernels import (
    RBF,
    CubicSpline,
    Features,
    Kernel,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    Polynomial,
)

__all__ = [
    "RBF",
    "CubicSpline",
    "Features",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "Polynomial",
]
