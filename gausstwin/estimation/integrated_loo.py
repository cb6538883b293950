"""Leave-one-out with the hyperparameters integrated out, by reweighting the nodes."""

from collections.abc import Callable

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.core.progress import track_progress
from gausstwin.estimation.cubature import sum_logarithms
from gausstwin.estimation.integral import Nodes
from gausstwin.estimation.loo import LooLogDensities, LooResiduals

MAX_DIVERGENCE = 0.25  # χ² from the posterior of θ: about half an sd of shift
MAX_EDGE_MASS = 1e-3  # of the reweighted posterior, at the smallest scale of the grid


def integrate_loo_scores(
    nodes: Nodes,
    get_residuals: Callable[[Array], tuple[LooResiduals, Array]],
    integrate_without: Callable[[int], float],
) -> LooLogDensities:
    """log p(yᵢ | y₋ᵢ) = −log E[1 / p(yᵢ | y₋ᵢ, θ)], where the expectation is over p(θ | y).

    `get_residuals` gives the residuals and the noise sds at a point. If holding out observation i
    moves θ beyond what the nodes resolve, its density is `integrate_without(i)` instead.
    """
    inverse, squared, outer, fitted = np.full((4, 1), -np.inf)
    has_noise = True
    for point, scales, weights in track_progress(list(zip(*nodes, strict=True)), "Leave-one-out"):
        (residual, sd), noise_sd = get_residuals(point)
        scores = LooResiduals(residual, scales[:, None] * sd).compute_log_densities(
            scales[:, None] * noise_sd
        )
        log_weights = np.log(weights)[:, None]
        with np.errstate(invalid="ignore"):
            terms = log_weights - scores.held_out
            total = sum_logarithms(terms)
            inverse = np.logaddexp(inverse, total)
            squared = np.logaddexp(squared, 2 * total - np.log(weights.sum()))
            outer = np.logaddexp(outer, terms[0] if len(scales) > 1 else -np.inf)
        if has_noise := has_noise and scores.fitted is not None:
            fitted = np.logaddexp(fitted, sum_logarithms(log_weights + scores.fitted))
    left_out = np.where(np.isnan(inverse), -np.inf, -inverse)
    with np.errstate(invalid="ignore"):
        is_influential = squared - 2 * inverse > np.log1p(MAX_DIVERGENCE)
        is_influential |= outer - inverse > np.log(MAX_EDGE_MASS)
    for index in np.flatnonzero(is_influential & np.isfinite(left_out)):
        left_out[index] = integrate_without(int(index))
    return LooLogDensities(left_out, np.asarray(fitted) if has_noise else None)
