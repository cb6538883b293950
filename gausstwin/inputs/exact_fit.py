"""Whether a linear model fits the observations exactly, up to rounding errors."""

from math import prod

import numpy as np
from scipy import linalg, sparse

from gausstwin.core.arrays import EPS, Array, Indices, Matrix

EXACT_FIT_TOLERANCE = 1e-11  # residuals below this fraction of the sd of y are rounding errors
MAX_DENSE_FIT_OPERATIONS = 1e8  # above this, a sparse least-squares fit is iterative
MAX_FIT_ITERATIONS = 300  # LSMR needs far fewer for rows that repeat or interpolate nodes


def compute_rounding_tolerance(y: Array) -> float:
    """The size below which a residual of the observed values `y` is a rounding error."""
    return max(EXACT_FIT_TOLERANCE * compute_rms(y - y.mean()), 8 * EPS * compute_rms(y))


def is_fitted_exactly(design: Matrix, y: Array, *, intercept: bool = False) -> bool:
    """Whether y = design @ x for some x, with positive residual degrees of freedom.

    The likelihood then grows at least as fast as 1 / noise_sd towards 0. A few rows are tried
    first, so noisy data cost O(N + P³), and only an exact fit costs O(NP²).
    """
    if not len(y):
        return False
    max_residual_norm = np.sqrt(len(y)) * compute_rounding_tolerance(y)
    step = max(len(y) // (2 * design.shape[1] + 8), 1)
    for rows in [slice(None, None, step)] * (step > 1) + [slice(None)]:
        residual, overdetermined = _fit_least_squares(design[rows], y[rows], intercept)
        if np.linalg.norm(residual) > max_residual_norm:
            return False
    return overdetermined


def are_duplicates_equal(x: Array | Indices, y: Array) -> bool:
    """Whether `x` has duplicate rows, and `y` is the same at all duplicates of a row."""
    first, inverse = index_unique_rows(x)
    residual_rms = compute_rms(y - y[first][inverse])
    return len(first) < len(y) and residual_rms <= compute_rounding_tolerance(y)


def compute_rms(values: Array) -> float:
    """The root mean square, without overflow in the squares."""
    return float(linalg.norm(values, check_finite=False) / np.sqrt(values.size))


def _fit_least_squares(design: Matrix, y: Array, intercept: bool) -> tuple[Array, bool]:
    """The residual, and whether the design's rank is below its row count."""
    if intercept:  # subtracting one row eliminates the intercept, and leaves an exact fit exact
        design, y = design[1:] - design[0], y[1:] - y[0]
    if not min(design.shape):
        return y, len(y) > 0
    if sparse.issparse(design):
        if prod(design.shape) * min(design.shape) > MAX_DENSE_FIT_OPERATIONS:
            return _fit_sparse_least_squares(design, y)
        design = design.toarray()
    magnitudes = abs(design).max(axis=0)
    design = design / np.where(magnitudes > 0, magnitudes, 1.0)
    residual, cutoff = y, EPS * max(design.shape)
    for _ in range(2):  # one step of iterative refinement
        solution, _, rank, _ = linalg.lstsq(design, residual, cutoff, lapack_driver="gelsy")
        if rank == len(y):
            return np.zeros(len(y)), False
        residual = residual - design @ solution
    return residual, True


def _fit_sparse_least_squares(design: Matrix, y: Array) -> tuple[Array, bool]:
    """The same by LSMR. A design of full row rank would fit random values too."""

    def compute_residual(target: Array) -> Array:
        solution = sparse.linalg.lsmr(
            design, target, atol=EPS, btol=EPS, maxiter=MAX_FIT_ITERATIONS
        )
        return np.asarray(target - design @ solution[0])

    random_residual = compute_residual(np.random.default_rng(0).standard_normal(len(y)))
    return compute_residual(y), bool(np.linalg.norm(random_residual) > np.sqrt(EPS * len(y)))


def index_unique_rows(x: Array | Indices) -> tuple[Indices, Indices]:
    """The index of each distinct row's first occurrence, and each row's index among those."""
    rows = x[:, 0] if x.shape[1] == 1 else x  # a vector sorts much faster
    return np.unique(rows, axis=0, return_index=True, return_inverse=True)[1:]
