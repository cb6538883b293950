"""Validation of covariance matrices, and of the identifiability of variables with a flat prior."""

import numpy as np
from scipy.linalg import lapack

from gausstwin.core.arrays import EPS, TINY, Array, Mask
from gausstwin.core.labels import Labels
from gausstwin.linalg.null_space import build_improper_error, find_null_vector

# Both are relative to the sds, and admit the rounding errors of a computed inverse.
SYMMETRY_RTOL = 1e-8
MIN_CORRELATION_EIGENVALUE = -1e-10
SAMPLED_ROWS_PER_COLUMN = 8  # so many rows of a full-rank matrix usually have full rank too


def check_covariance(name: str, cov: Array) -> None:
    """Raise unless `cov` is symmetric and positive semi-definite, up to rounding error."""
    sd = np.sqrt(cov.diagonal())
    scale = np.outer(sd, sd)
    if (is_asymmetric := np.abs(cov - cov.T) > SYMMETRY_RTOL * scale).any():
        i, j = np.argwhere(is_asymmetric)[0]
        raise ValueError(
            f"{name} is not symmetric: entry ({i}, {j}) is {cov[i, j]:.10g} but ({j}, {i}) is "
            f"{cov[j, i]:.10g}. Pass the covariance itself, not a factor of it"
        )
    correlation = cov / np.where(scale > 0, scale, max(scale.max() * EPS, TINY))
    if not lapack.dpotrf(correlation)[1]:
        return
    if (min_eigenvalue := np.linalg.eigvalsh(correlation)[0]) < MIN_CORRELATION_EIGENVALUE:
        raise ValueError(
            f"{name} is not positive semi-definite: its correlation matrix has the eigenvalue "
            f"{min_eigenvalue:.3g}. Check that the correlations are consistent and within ±1"
        )


def check_identifiability(
    A: Array,
    is_observed: Mask,
    is_flat: Mask,
    name: str,
    labels: Labels,
    prior_name: str,
    intercept: bool = False,
) -> None:
    """Raise an `ImproperError` unless A[is_observed] has full rank in the columns `is_flat`.

    With `intercept`, a constant column with a flat prior precedes A. The message calls the variable
    `name`, with these `labels`, and the argument that sets its prior `prior_name`.
    """
    if not (intercept or is_flat.any()):
        return
    rows, flat_count = np.flatnonzero(is_observed), int(is_flat.sum()) + intercept
    for stride in (max(1, len(rows) // (SAMPLED_ROWS_PER_COLUMN * flat_count)), 1):
        block = A[np.ix_(rows[::stride], np.flatnonzero(is_flat))]
        block = np.column_stack([np.ones(len(block)), block]) if intercept else block
        null_vector = find_null_vector(block[:, : len(block) + 1])
        if null_vector is None:
            return
    assert null_vector is not None
    direction = np.zeros(len(labels))
    direction[np.flatnonzero(np.append([True] * intercept, is_flat))[: len(null_vector)]] = (
        null_vector
    )
    remedy = f"Add observations to y, or give a finite {prior_name}"
    raise build_improper_error(direction, name, labels, remedy)
