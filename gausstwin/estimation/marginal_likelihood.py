"""Point estimates of unspecified scales, by maximum evidence (REML under a flat prior)."""

from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from gausstwin.core.arrays import EPS, Array, Floats
from gausstwin.core.errors import IllConditionedError
from gausstwin.estimation.scale_problem import NEGLIGIBLE_RATIO, ScaleProblem
from gausstwin.inputs.validation import MIN_SD
from gausstwin.linalg.systems import LogLikelihoodTerms

MIN_SCALE = MIN_SD / NEGLIGIBLE_RATIO**3  # leaves room for a ratio at the boundary
SWEEP_POINT_COUNT = 16  # as many as the filters evaluate side by side at the cost of one
POLYNOMIAL_DEGREE = 6  # interpolates a sweep's maximum to about 8 digits
PLATEAU_TOLERANCE = 1e-7  # log evidences that differ by less are equal
MAX_BOUNDARY_RISE = 1e-3  # per scan step, of a log evidence that has reached its limit
SCALE_MARGIN = 100  # a scale cannot usefully exceed the data's magnitude by more
TOO_ILL_CONDITIONED = (
    "The evidence is highest at hyperparameters that are too ill-conditioned to solve; give "
    "their values"
)


class HyperparameterEstimate(NamedTuple):
    """The hyperparameters by name, those that were estimated, and those on the boundary."""

    values: dict[str, Any]
    estimated: tuple[str, ...] = ()
    at_boundary: tuple[str, ...] = ()


class FactorEstimate(NamedTuple):
    """The two factors of a `ScaleProblem`, and the hyperparameters on the boundary."""

    noise: float = 1.0
    signal: float = 1.0
    at_boundary: tuple[str, ...] = ()


def estimate_common_scale(evidence: LogLikelihoodTerms, magnitude: float) -> Floats:
    """The common factor on all sds that maximises the evidence, for data of this magnitude.

    After a perfect fit that is zero, and a factor far below the data's rounding replaces it.
    """
    return np.maximum(
        np.sqrt(evidence.sum_of_squares / evidence.residual_dof), compute_min_scale(magnitude)
    )


def compute_min_scale(magnitude: float) -> float:
    """The scale that stands for 0, for data of this magnitude."""
    return max(magnitude * EPS**2, MIN_SCALE)


def is_rounding_error(scale: float, magnitude: float) -> bool:
    """Whether a scale is zero but for the rounding of data of this magnitude."""
    return scale <= max(4 * EPS * magnitude, MIN_SCALE)


def _refine_maximum(
    objective: Callable[[Array], Array], low: float, high: float
) -> tuple[float, float]:
    """The value and location of a maximum: two sweeps, then an interpolating polynomial."""
    for _ in range(2):
        step = (high - low) / (SWEEP_POINT_COUNT + 1)
        values = objective(grid := low + step * np.arange(1, SWEEP_POINT_COUNT + 1))
        best = int(np.argmax(values))
        low, high = grid[best] - step, grid[best] + step
    term_count = POLYNOMIAL_DEGREE + 1
    start = min(max(best - term_count // 2, 0), SWEEP_POINT_COUNT - term_count)
    near = start + np.arange(term_count)
    polynomial = np.linalg.solve(np.vander(near - best), values[near] - values[best])
    roots = np.roots(np.polyder(polynomial)).real
    roots = np.append(roots[np.abs(roots) < 1], 0)
    gains = np.vander(roots, term_count) @ polynomial
    return values[best] + gains.max(), grid[best] + step * roots[np.argmax(gains)]


def _maximise_scale(
    log_evidence: Callable[[Array], Array], low: float, high: float, term_count: int
) -> tuple[float, int | None]:
    """The best scale from `low` to `high`, and −1, 0 or 1 if it lies at an end or inside.

    The whole range is scanned, by factors of ten at most, since the evidence often has several
    modes. If it is constant, the second result is None.
    """

    def compute_objective(log_ratio: Array) -> Array:
        return log_evidence(low * np.exp(log_ratio))

    def is_equal(value: float, best: float) -> bool:
        rounding = 1e-13 * abs(best) + 8 * EPS * term_count**1.5
        return bool(value >= best - PLATEAU_TOLERANCE - rounding)

    grid = np.linspace(0, np.log(high / low), 8 * (1 + int(abs(np.log10(high / low)) + 1) // 8))
    values = compute_objective(grid)
    if not len(solved := np.flatnonzero(np.isfinite(values))):
        raise IllConditionedError(TOO_ILL_CONDITIONED)
    truncated = {-1: solved[0] > 0, 1: solved[-1] < len(grid) - 1}
    grid, values = grid[solved], values[solved]
    maximum, best = float(values.max()), float(grid[np.argmax(values)])
    if is_equal(values.min(), maximum):
        return low, None
    inner = values[1:-1]
    for i in 1 + np.flatnonzero((inner >= values[:-2]) & (inner >= values[2:])):
        if not is_equal(min(values[i - 1], values[i + 1]), values[i]):
            refined = _refine_maximum(compute_objective, grid[i - 1], grid[i + 1])
            maximum, best = max((maximum, best), refined)
    for side, end in ((-1, 0), (1, -1)):
        if is_equal(values[end], maximum):
            if truncated[side] and values[end] - values[end - side] > MAX_BOUNDARY_RISE:
                raise IllConditionedError(TOO_ILL_CONDITIONED)
            return float(low * np.exp(grid[end])), side
    return float(low * np.exp(best)), 0


def compute_scan_limits(problem: ScaleProblem) -> tuple[float, float]:
    """The range of the one unspecified factor, or of signal / noise if both are unspecified."""
    limits, given = problem.search_range, problem.given_sds
    low, high, magnitude = limits.min_ratio, limits.max_ratio, max(limits.magnitude, MIN_SD)
    if not len(given):
        return low, high
    if problem.noise_sd is None:
        lowest = max(min(1 / high, magnitude * NEGLIGIBLE_RATIO), magnitude * EPS)
        return lowest, max(SCALE_MARGIN * magnitude, 10 / low)
    highest = SCALE_MARGIN * max(magnitude, given.max()) / limits.min_gain
    return low * min(given.min(), magnitude), highest


def estimate_factors(problem: ScaleProblem) -> FactorEstimate:
    """The factors that maximise the evidence. That of a given sd is 1."""
    if not (names := problem.unspecified):
        return FactorEstimate()
    limits, one = problem.search_range, np.ones(1)
    magnitude = max(limits.magnitude, MIN_SD)

    def maximise(log_evidence: Callable[[Array], Array]) -> tuple[float, int | None]:
        return _maximise_scale(
            log_evidence, *compute_scan_limits(problem), limits.observation_count
        )

    def compute_profile(ratios: Array) -> Floats:
        evidence = problem.compute_evidence(one, ratios)
        return evidence.scale_sds(estimate_common_scale(evidence, magnitude)).log_likelihoods

    if len(names) == 2:
        ratio, side = maximise(compute_profile)
        if side is None:
            raise ValueError(
                f"y cannot determine {' and '.join(names)}: the evidence is the same for all "
                "their ratios; give one of them"
            )
        noise = float(
            estimate_common_scale(problem.compute_evidence(one, ratio * one), magnitude)[0]
        )
        at_boundary = (
            side == 1 or is_rounding_error(noise, magnitude),
            side == -1 or is_rounding_error(noise * ratio * limits.min_gain, magnitude),
        )
        return FactorEstimate(noise, noise * ratio, tuple(compress(names, at_boundary)))
    if len(problem.given_sds) and problem.noise_sd is None:
        scale, side = maximise(lambda noise: problem.compute_evidence(noise, one).log_likelihoods)
    elif len(problem.given_sds):
        scale, side = maximise(lambda signal: problem.compute_evidence(one, signal).log_likelihoods)
    elif (
        evidence := problem.compute_evidence(one, one)
    ).residual_dof:  # the only scale: a closed form
        scale = float(estimate_common_scale(evidence, magnitude)[0])
        side = -int(is_rounding_error(scale, magnitude))
    else:
        side = None
    if side is None:
        raise ValueError(
            f"y cannot determine {names[0]}: the evidence is the same for all its values; give it"
        )
    noise, signal = (scale, 1.0) if problem.noise_sd is None else (1.0, scale)
    return FactorEstimate(noise, signal, names if side else ())
