"""Simultaneous bands, which hold a whole curve where an interval holds one node."""

from typing import TYPE_CHECKING

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.core.progress import ProgressTask
from gausstwin.results.components import iterate_draws

if TYPE_CHECKING:
    from gausstwin.results.gaussian import Gaussian

EXCEEDANCE_COUNT = 200  # draws outside the band, whose fraction then has a relative error of 7%
MAX_DRAW_COUNT = 2_000_000


def compute_simultaneous_band(
    result: Gaussian, prob: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The band mean ± c·sd that holds every entry at once with probability `prob`.

    c is that quantile of max |x − mean|/sd over draws: 4,000 for a 95% band, whose coverage then
    has a standard error of 0.35%. Memory stays linear in the size.
    """
    draw_count = round(EXCEEDANCE_COUNT / min(prob, 1 - prob, 0.05))
    if draw_count > MAX_DRAW_COUNT:
        limit = EXCEEDANCE_COUNT / MAX_DRAW_COUNT
        raise ValueError(f"prob is {prob:g}; a simulated band needs it from {limit} to {1 - limit}")
    mean, sd = np.ravel(result.mean), np.ravel(result.sd)
    lower, upper = result.interval(prob)
    if (uncertain_count := np.count_nonzero(sd)) <= 1:
        return lower, upper
    maxima = np.empty(draw_count)
    with ProgressTask("Simulating curves", draw_count) as task:
        for indices, draws in iterate_draws(result.iterate_components(), draw_count, rng):
            maxima[indices] = compute_max_deviations(draws - mean, sd)
            task.advance(len(indices))
    half_width = np.quantile(maxima, prob) * result.sd
    # The true band lies between the pointwise intervals and their Bonferroni correction.
    lowest, highest = result.interval(1 - (1 - prob) / uncertain_count)
    return (
        np.clip(result.mean - half_width, lowest, lower),
        np.clip(result.mean + half_width, upper, highest),
    )


def compute_max_deviations(deviations: Array, sd: Array) -> Array:
    """Each row's largest absolute entry, in sds. Entries with an sd of 0 do not count."""
    inverse_sd = np.divide(1, sd, where=sd > 0, out=np.zeros(len(sd)))
    return np.asarray(np.abs(deviations * inverse_sd).max(axis=1))
