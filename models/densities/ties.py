"""Observations that a model fits exactly, which can make the posterior improper.

If m of n observations are fitted exactly with r free parameters, the likelihood of σ = noise_sd
behaves like σ^(ν(n − m) − (m − r)) as σ → 0. Normal noise has ν = ∞.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy import linalg, sparse
from scipy.sparse.csgraph import structural_rank

from gausstwin.core.arrays import Array, Mask, Matrix
from gausstwin.inputs import validation
from gausstwin.inputs.exact_fit import compute_rounding_tolerance
from gausstwin.models.densities import hyperpriors
from gausstwin.models.densities.hyperpriors import Hyperparameter, Value

MIN_NU_WITH_TIES = 1.0  # the Cauchy distribution, which is proper unless most of y is tied
MAX_SEARCH_ROW_COUNT = 500  # beyond 4 per column; a sample of this size shows a large subset
ELEMENTAL_FIT_COUNT = 200  # finds a subset of half the rows under 5 columns 998 times in 1,000
MAX_ELEMENTAL_COLUMN_COUNT = 8  # with more, a random set of rows is rarely within the subset
REWEIGHTING_STEP_COUNT = 12  # enough for least absolute deviations to separate the outliers


class ExactSubset(NamedTuple):
    """`size` observations that are fitted exactly with `rank` free parameters."""

    size: int
    rank: int

    def compute_critical_nu(self, observation_count: int, prior_exponent: float) -> float:
        """The largest ν that is improper under a prior proportional to σ^`prior_exponent`."""
        excess = self.size - self.rank - 1 - prior_exponent
        if self.size == observation_count:
            return np.inf if excess >= 0 else 0.0
        return max(excess / (observation_count - self.size), 0.0)


def choose_min_nu(
    y: Array, designs: Iterable[Matrix], noise_sd: Hyperparameter, nu: Value | None
) -> float:
    """The lower bound that the default prior of `nu` needs for a proper posterior, or 0.

    `designs` span the predictors that the prior can reach as `noise_sd` tends to 0. If no
    ordinary bound suffices, or `nu` is the user's and too small, this raises a ValueError.
    """
    tolerance = compute_rounding_tolerance(y)
    subsets = [each for design in designs for each in _find_exact_subsets(design, y, tolerance)]
    subsets = [each for each in subsets if each.size > each.rank]
    if not subsets:
        return 0.0
    exponent = _compute_prior_exponent(noise_sd, tolerance or validation.MIN_SD)
    subset = max(subsets, key=lambda each: each.compute_critical_nu(len(y), exponent))
    critical_nu = subset.compute_critical_nu(len(y), exponent)
    if nu is None:
        min_nu = MIN_NU_WITH_TIES
    else:
        min_nu = hyperpriors.get_lower_bound(nu) if hyperpriors.is_prior(nu) else float(nu)
    if not critical_nu:
        return 0.0
    if critical_nu < min_nu:
        return min_nu
    remedy = f", or keep nu above {critical_nu:.3g}" if critical_nu < np.inf else ""
    raise ValueError(
        f"y has ties: the model fits {subset.size} of its {len(y)} observations exactly, which "
        "makes the posterior improper at noise_sd = 0. Give noise_sd "
        f"a value or a prior with a positive lower bound, such as the resolution of y{remedy}"
    )


def _compute_prior_exponent(noise_sd: Hyperparameter, near_zero: float) -> float:
    """d log p(σ) / d log σ at σ = `near_zero`; infinite outside the prior's support."""
    points = near_zero * np.exp([0, 1])
    if noise_sd.given is None:
        assert noise_sd.default is not None
        low, high = noise_sd.default.compute_log_density(points)
    else:
        hyperpriors.check_scalar_prior("noise_sd", noise_sd.given)
        low, high = hyperpriors.evaluate_tensors([pm.logp(noise_sd.given, points)])[0]
    return round(float(high - low), 3) if low > -np.inf else np.inf


def _find_exact_subsets(design: Matrix, y: Array, tolerance: float) -> Iterator[ExactSubset]:
    """Candidates for the largest subset. They include it if the distinct rows are independent."""
    rng = np.random.default_rng(0)
    magnitudes = abs(design).sum(axis=0)
    design = design * (1 / np.where(magnitudes > 0, magnitudes, 1.0))
    if sparse.issparse(design):
        design = sparse.csr_array(design)
        groups = design @ rng.random(design.shape[1])  # a hash of each row
    else:
        groups = (design * rng.random(design.shape[1])).sum(axis=1)
    first = np.unique(groups, return_index=True)[1]
    compute_rank = structural_rank if sparse.issparse(design) else np.linalg.matrix_rank
    if len(first) <= design.shape[1] and compute_rank(design[first]) == len(first):
        counts = pd.DataFrame({"group": groups, "y": np.rint(y / (tolerance or 1))}).value_counts()
        yield ExactSubset(int(counts.groupby("group").max().sum()), len(first))
    elif not sparse.issparse(design) and design.shape[1]:
        sample = rng.permutation(len(y))[: MAX_SEARCH_ROW_COUNT + 4 * design.shape[1]]
        for rows in _propose_subsets(design[sample], y[sample], tolerance, rng):
            coefficients = _solve_least_squares(design[sample[rows]], y[sample[rows]])
            fitted = abs(y - design @ coefficients) <= tolerance
            if fitted.any():
                yield ExactSubset(int(fitted.sum()), int(np.linalg.matrix_rank(design[fitted])))


def _propose_subsets(
    design: Array, y: Array, tolerance: float, rng: np.random.Generator
) -> Iterator[Mask]:
    """The commonest value, the best half under least absolute deviations, and RANSAC's choice."""
    values, counts = np.unique(y, return_counts=True)
    yield y == values[np.argmax(counts)]
    weights = np.ones(len(y))
    for _ in range(REWEIGHTING_STEP_COUNT):
        errors = abs(y - design @ _solve_least_squares(design * weights[:, None], y * weights))
        weights = np.maximum(errors, tolerance or 1) ** -0.5
    yield errors <= np.median(errors)
    if design.shape[1] <= MAX_ELEMENTAL_COLUMN_COUNT:
        rows = rng.integers(len(y), size=(ELEMENTAL_FIT_COUNT, design.shape[1]))
        coefficients = np.matvec(np.linalg.pinv(design[rows]), y[rows])
        fitted = abs(y - coefficients @ design.T) <= tolerance
        if fitted.any():
            yield fitted[np.argmax(fitted.sum(axis=1))]


def _solve_least_squares(design: Array, y: Array) -> Array:
    return np.asarray(linalg.lstsq(design, y, lapack_driver="gelsy")[0])
