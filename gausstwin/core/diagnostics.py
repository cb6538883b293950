"""Effective sample size and split R-hat, for arrays of shape (series, chain, draw)."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from gausstwin.core.arrays import TINY, Array, Mask

BATCH_COUNT = (
    40  # over all chains: long batches, yet enough to estimate their variance to about 20%
)
MAX_LAG_ONE_CORRELATION = 0.99  # keeps the autocorrelation time of an AR(1) process finite
AR1_TIME_MARGIN = 1.25  # a time within this factor of an AR(1) process's is sampling error
MIN_VARIANCE_FRACTION = 1e-12  # keeps ratios finite when each half chain is constant


class ConvergenceDiagnostics(NamedTuple):
    """Convergence diagnostics, with one entry for each series."""

    ess: Array
    """The effective number of draws, by Geyer's initial monotone sequence."""
    conservative_ess: Array
    """A conservative `ess`, which allows for slow drift and is at most the number of draws."""
    dof: Array
    """The degrees of freedom of that estimate."""
    rhat: Array
    """Split R-hat."""
    variance_ratio: Array
    """The ratio of between- to within-half-chain variance, F-distributed at convergence."""
    is_constant: Mask
    """Whether the series is constant; the other fields are then as for independent draws."""


def count_batches_per_half_chain(chain_count: int, draw_count: int) -> int:
    """Return the number of batches in each half chain."""
    return min(max(2, BATCH_COUNT // (2 * chain_count)), draw_count // 2)


def compute_split_rhat(series: Array) -> Array:
    """Compute the classical split R-hat of each series, in one pass and without an FFT.

    A constant series gives 1, and chains that are constant at different values a large number.

    >>> compute_split_rhat(np.array([[[0.0, 2, 0, 2], [3, 5, 3, 5]]])).round(6)
    array([2.])
    """
    series_count, chain_count, draw_count = series.shape
    half_length = draw_count // 2
    centred = series[..., draw_count % 2 :] - series[:, :1, :1]
    halves = centred.reshape(series_count, 2 * chain_count, half_length)
    between, within = halves.mean(axis=2).var(axis=1, ddof=1), halves.var(axis=2).mean(axis=1)
    return np.sqrt(1 + between / np.maximum(within, MIN_VARIANCE_FRACTION * between + TINY))


def compute_convergence_diagnostics(series: Array) -> ConvergenceDiagnostics:
    """Compute the diagnostics of each series, at the cost of one FFT."""
    series_count, chain_count, draw_count = series.shape
    total_draws = chain_count * draw_count
    centred = series - series.mean(axis=(1, 2), keepdims=True)
    # Without padding, lags wrap round a chain's ends: that adds no bias and halves the work.
    spectrum = fft.rfft(centred)
    power = (spectrum.real**2 + spectrum.imag**2).sum(axis=1)
    covariance = fft.irfft(power, n=draw_count)[:, : 2 * (draw_count // 4)] / total_draws
    varies = (series != series[:, :1, :1]).any(axis=(1, 2))
    variance = np.where(varies, covariance[:, 0], np.inf)

    pairs = covariance[:, ::2] + covariance[:, 1::2]
    pairs = np.maximum(np.minimum.accumulate(pairs, axis=1), 0)
    geyer_time = np.maximum(2 * pairs.sum(axis=1) / variance - 1, 1 / np.log10(total_draws))
    lags = 2 * np.count_nonzero(pairs, axis=1)

    # Geyer's sum stops at the first negative pair, so it misses a weak, slow mode.
    # Batch means detect it.
    batch_count = count_batches_per_half_chain(chain_count, draw_count)
    batch_length = draw_count // (2 * batch_count)
    trimmed = centred[..., draw_count - 2 * batch_count * batch_length :]
    means = trimmed.reshape(series_count, 2 * chain_count, batch_count, batch_length).mean(axis=3)
    batch_time = batch_length * means.var(axis=(1, 2), ddof=1) / variance
    max_time = np.maximum(np.maximum(geyer_time, batch_time), 1)
    # Both underestimate such a mode, so the excess over an AR(1) process is counted twice.
    lag_one = np.clip(covariance[:, 1] / variance, 0, MAX_LAG_ONE_CORRELATION)
    ar1_bound = AR1_TIME_MARGIN * (1 + lag_one) / (1 - lag_one)
    conservative_time = max_time + np.maximum(max_time - ar1_bound, 0)

    halves = means.mean(axis=2)
    between = halves.var(axis=1, ddof=1)
    within = np.maximum(variance - halves.var(axis=1), MIN_VARIANCE_FRACTION * variance)
    half_mean_variance = means.var(axis=2, ddof=1).mean(axis=1) / batch_count
    return ConvergenceDiagnostics(
        ess=np.where(varies, total_draws / geyer_time, total_draws),
        conservative_ess=total_draws / conservative_time,
        dof=total_draws / (2 * lags + 1),
        rhat=np.sqrt(1 + between / within),
        variance_ratio=between / np.maximum(half_mean_variance, MIN_VARIANCE_FRACTION * variance),
        is_constant=~varies,
    )
