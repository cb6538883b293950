"""Reference computations that use none of the lectures' algebra."""

from collections.abc import Callable

import numpy as np

from gausstwin.core.arrays import Array

# Computed values below this are zero: instances are of order 1, and accurate to about 1e-13.
ZERO_TOLERANCE = 1e-9

type Objective = Callable[[Array], float]


def compute_hessian(quadratic: Objective, size: int) -> Array:
    """The Hessian by finite differences, which are exact for a quadratic."""
    steps = np.eye(size)
    single_steps = np.array([quadratic(step) for step in steps])
    double_steps = np.array([[quadratic(a + b) for a in steps] for b in steps])
    return np.asarray(
        double_steps - single_steps - single_steps[:, None] + quadratic(np.zeros(size))
    )


def find_minimiser(quadratic: Objective, size: int) -> Array:
    """The minimiser of a quadratic, found from its values alone by one Newton step."""
    gradient = np.array([quadratic(step) - quadratic(-step) for step in np.eye(size)]) / 2
    return np.asarray(np.linalg.solve(compute_hessian(quadratic, size), -gradient), dtype=float)


def build_population(cov: Array) -> Array:
    """The rows of a small population whose mean is 0 and whose covariance is exactly `cov`."""
    scaled_root = np.sqrt(len(cov)) * np.linalg.cholesky(cov).T
    return np.vstack([scaled_root, -scaled_root])


def compute_grid_moments(points: Array, weights: Array) -> tuple[float, float]:
    """The mean and variance of an unnormalised density on an even grid."""
    mean = np.average(points, weights=weights)
    return float(mean), float(np.average((points - mean) ** 2, weights=weights))


def is_posterior_proper(build_posterior: Callable[[], object]) -> bool:
    """Whether `build_posterior` returns without a ValueError."""
    try:
        build_posterior()
    except ValueError:
        return False
    return True
