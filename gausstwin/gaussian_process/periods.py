"""Candidate periods, from periodograms. The evidence has too many modes to be scanned."""

from collections.abc import Iterator

import numpy as np

from gausstwin.core.arrays import EPS, Array, Indices
from gausstwin.default_priors import find_grid_spacing

PEAK_COUNT = 8  # the peaks that each periodogram contributes
FREQUENCY_OVERSAMPLING = 8  # frequencies per cycle over the span; a peak is about one cycle wide
BINS_PER_CYCLE = 4  # at the highest frequency, where binning then loses a fifth of the power
CYCLES_PER_INPUT = 32  # uneven inputs have no Nyquist limit; the default prior ends well before
MIN_CYCLE_LIMIT, MAX_CYCLE_LIMIT = 2**11, 2**17  # the largest transform takes a tenth of a second
CYCLE_PENALTY = 2.0  # times log(cycles): among many short periods, some fit by chance
MIN_CYCLE_DIFFERENCE = 0.3  # over the span; closer frequencies belong to one peak
MIN_INPUT_COUNT = 5  # a sinusoid and a constant have four parameters


def find_period_candidates(x: Array, y: Array) -> Array:
    """Periods at which the evidence of y (n,) at inputs x (n, d) may have a mode, best first.

    They are the highest peaks of least-squares periodograms, and multiples of those, in case a
    peak is a harmonic. No period is shorter than twice the spacing of inputs on a grid.
    """
    return rank_period_candidates(x, y)[0]


def rank_period_candidates(x: Array, y: Array) -> tuple[Array, Indices]:
    """The same periods, with each one's rank among the peaks of its periodogram."""
    spacing, extent = find_grid_spacing(x), float(np.linalg.norm(np.ptp(x, axis=0))) or 1.0
    found = [(1, -np.inf, extent * fraction) for fraction in (1, 1 / 3)]  # rank, score, period
    for column in x.T:
        if len(np.unique(column)) < MIN_INPUT_COUNT:
            continue
        order, span = np.argsort(column, kind="stable"), float(np.ptp(column))
        t = (column[order] - column.min()) / span
        limit = np.clip(CYCLES_PER_INPUT * len(t), MIN_CYCLE_LIMIT, MAX_CYCLE_LIMIT)
        limit = min(limit, span / spacing / 2) if spacing else limit
        for cycles, scores in _find_peaks(t, _remove_trends(t, y[order]), limit):
            found += zip(range(len(cycles)), scores, span / cycles, strict=True)
            found += [(k, scores[0], k * span / cycles[0]) for k in (2, 3) if k < cycles[0]]
    ranks, _, periods = np.array(sorted(found, key=lambda each: (each[0], -each[1]))).T
    periods = np.maximum(periods, 2 * spacing * (1 + np.sqrt(EPS)))  # inside the prior's support
    cycles = extent / periods
    is_repeat = np.tril(np.abs(cycles[:, None] - cycles) < MIN_CYCLE_DIFFERENCE, -1).any(axis=1)
    return periods[~is_repeat], ranks[~is_repeat].astype(np.intp)


def _remove_trends(t: Array, y: Array) -> list[Array]:
    """y about its mean, about a parabola, and about its neighbours, for ever rougher trends."""
    y = y - y.mean()
    basis = np.vander(2 * t - 1, 3)
    about_neighbours = y - np.convolve(np.pad(y, 1, "edge"), [0.5, 0, 0.5], "valid")
    return [y, y - basis @ np.linalg.lstsq(basis, y)[0], about_neighbours]


def _find_peaks(t: Array, series: list[Array], max_cycles: float) -> Iterator[tuple[Array, Array]]:
    """Each series' best frequencies, in cycles over 0 ≤ t ≤ 1, and penalised log likelihoods.

    A sinusoid and a constant are fitted at every frequency, by FFTs of the binned inputs.
    """
    from scipy import fft

    bin_count = fft.next_fast_len(int(max(BINS_PER_CYCLE * max_cycles, MIN_CYCLE_LIMIT)) + 1, True)
    length, bins = FREQUENCY_OVERSAMPLING * bin_count, np.rint(t * bin_count).astype(np.intp)
    index = np.arange(FREQUENCY_OVERSAMPLING // 2, int(FREQUENCY_OVERSAMPLING * max_cycles) + 1)
    window = fft.rfft(np.bincount(bins), length) / len(t)
    # The variance and the pseudo-variance of exp(−iωt) give the normal equations.
    variance, pseudo = 1 - np.abs(window[index]) ** 2, window[2 * index] - window[index] ** 2
    determinant = np.maximum(variance**2 - np.abs(pseudo) ** 2, np.sqrt(EPS))
    for y in series:
        signal = fft.rfft(np.bincount(bins, y - y.mean()), length)[index] / len(t)
        explained = 2 * (variance * np.abs(signal) ** 2 - (pseudo.conj() * signal**2).real)
        power = np.clip(explained / determinant / (y.var() or 1.0), 0, 1 - np.sqrt(EPS))
        padded = np.pad(power, 1, "edge")
        peaks = np.flatnonzero((power >= padded[:-2]) & (power >= padded[2:]))
        cycles = index[peaks] / FREQUENCY_OVERSAMPLING
        scores = -(len(t) - 3) / 2 * np.log1p(-power[peaks]) - CYCLE_PENALTY * np.log1p(cycles)
        best = np.argsort(-scores)[:PEAK_COUNT]
        below, at, above = (padded[peaks[best] + offset] for offset in range(3))
        shift = (above - below) / np.maximum(2 * (2 * at - above - below), EPS)  # by a parabola
        yield cycles[best] + shift / FREQUENCY_OVERSAMPLING, scores[best]
