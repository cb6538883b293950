"""Leave-one-out with the two scales integrated out.

p(yᵢ | y₋ᵢ) is the ratio of two evidences. At each shape, the evidence without yᵢ follows from its
leave-one-out residual, so one grid serves every observation whose removal leaves the posterior
on that grid. The others are refitted.
"""

from collections.abc import Callable

import numpy as np

from gausstwin.core.arrays import Array, Mask
from gausstwin.core.progress import track_progress
from gausstwin.estimation.loo import LooLogDensities, LooResiduals
from gausstwin.estimation.quadrature import (
    compute_alias_phase,
    compute_log_sum,
    estimate_aliasing_error,
)
from gausstwin.estimation.scale_integral import ScaleIntegral
from gausstwin.linalg.systems import LogLikelihoodTerms

MAX_GRID_ERROR = 5e-3  # relative; an observation with a larger estimate is refitted
EDGE_ERROR_FACTOR = 10  # the weight beyond an edge of the grid, per weight at that edge
MIN_SUM_FRACTION = 1e-3  # a smaller part of a sum of squares has lost digits by cancellation
TABLE_POINT_COUNT = 65  # interpolates the integral over u, against log_sums, to about 1e-3


def compute_integrated_loo(
    integral: ScaleIntegral, refit: Callable[[int], float]
) -> LooLogDensities:
    """The scores. `refit(i)` is the log evidence without observation i, under the same priors."""
    grid, slices, problem = integral.grid, integral.slices, integral.integrand.problem
    count, is_edge = problem.observation_count, grid.is_edge()
    held_out, fitted = np.full((2, count), -np.inf)
    edge_weight, alias, inaccurate = (
        np.zeros(count),
        np.zeros(count, complex),
        np.zeros(count, bool),
    )
    rows = np.flatnonzero(np.isfinite(grid.log_integrands[:, 0])).tolist()
    for row in track_progress(rows, "Leave-one-out"):
        log_scale = slices.log_scales[row, slices.log_terms[row, :, 0].argmax()]
        point = integral.integrand.build_points(slices.shapes[row], log_scale)[0].tolist()
        residuals, noise_sd = problem.compute_loo_residuals(problem.solve_node(*point), *point)
        if not (np.isfinite(residuals.sd) & (residuals.sd > 0)).all():
            return LooLogDensities(residuals.compute_log_density())  # infinite, whatever the scales
        term, cancelled = _integrate_scale(integral, row, log_scale, residuals, -1)
        held_out = np.logaddexp(held_out, term)
        fraction = np.exp(term - held_out)
        edge_weight += fraction * (is_edge[row] - edge_weight)
        alias += fraction * (compute_alias_phase(grid.indices[row]) - alias)
        inaccurate |= cancelled
        if not problem.has_noise_free_observations:
            replicates = residuals.compute_fitted(noise_sd)
            fitted = np.logaddexp(
                fitted, _integrate_scale(integral, row, log_scale, replicates, 1)[0]
            )
    if integral.integrand.has_shape:
        error = estimate_aliasing_error(np.abs(alias)) + EDGE_ERROR_FACTOR * edge_weight
        inaccurate |= error > MAX_GRID_ERROR
    total = compute_log_sum(grid.log_integrands[:, 0], axis=0)
    scores = total - held_out
    for index in track_progress(np.flatnonzero(inaccurate), "Refitting influential observations"):
        scores[index] = integral.log_evidence - refit(int(index))
    return LooLogDensities(scores, None if problem.has_noise_free_observations else fitted - total)


def _integrate_scale(
    integral: ScaleIntegral, row: int, log_scale: float, residuals: LooResiduals, power: int
) -> tuple[Array, Mask]:
    """One slice's integral times N(residual | 0, sd²) ** power; and where that is inaccurate."""
    integrand, slices = integral.integrand, integral.slices
    if not integrand.has_scale:
        terms = integral.grid.log_integrands[row, 0] + power * residuals.compute_log_density()
        return terms, np.zeros(len(terms), bool)
    sd, sum_of_squares = residuals.sd / np.exp(log_scale), slices.sum_of_squares[row]
    changed = sum_of_squares + power * np.square(residuals.residual / sd)
    # After a perfect fit the sum is rounding error, far below the scale, and negligible.
    is_significant = sum_of_squares > MIN_SUM_FRACTION * np.exp(2 * log_scale)
    cancelled = (changed < MIN_SUM_FRACTION * sum_of_squares) & is_significant
    log_sums = np.log(np.maximum(changed, MIN_SUM_FRACTION * sum_of_squares))
    table = np.linspace(log_sums.min(), log_sums.max(), TABLE_POINT_COUNT)
    evidence = LogLikelihoodTerms(
        np.exp(table), slices.log_det[row], integrand.degrees_of_freedom + power
    )
    tabulated = integrand.integrate_scale(np.full(len(table), slices.shapes[row]), evidence)
    log_masses = compute_log_sum(tabulated.log_terms[..., 0], axis=1)
    return np.interp(log_sums, table, log_masses) - power * np.log(sd), cancelled
