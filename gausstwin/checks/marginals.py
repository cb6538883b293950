"""Tests of one coordinate at a time: mean, sd, skew and tails; quantiles; probabilities."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from gausstwin.checks.alignment import AlignedDraws
from gausstwin.checks.comparisons import ComparisonLog, LabelFormatter, TestStatistic
from gausstwin.checks.reference import Reference
from gausstwin.core.arrays import EPS, Array, Indices, Mask
from gausstwin.linalg.base import Solver
from gausstwin.results.discrete import Discrete
from gausstwin.results.gaussian import Gaussian

BLOCK_SIZE = 2**18  # values per block, so that the work stays in cache and memory is constant
MEAN_ABS = float(np.sqrt(2 / np.pi))  # E|z|
MIN_ROUNDING_ERROR = 4 * EPS  # relative: a float64 draw is the result of several operations
MIN_RESOLVED_SD = 4  # in rounding errors; a smaller sd cannot be distinguished from rounding
NEGLIGIBLE_SD = 64 * EPS  # relative to the model's sds: the rounding error of a constrained sd
# A deterministic coordinate may deviate by this many sds plus this many rounding errors.
MAX_SD_COUNT, MAX_ROUNDING_ERROR_COUNT = 8, 32
MAX_DENSE_WHITENING_SIZE = 2048  # a dense triangular factor of this size takes about a second
MAX_STANDARD_SCORE = 1e30  # its sixth power, which the skewness of a square needs, is finite
OUTLIER_FALSE_ALARM_RATE = 1e-6  # negligible beside the 0.1% of the whole check


def format_in_sds(error: float) -> str:
    """Format an error in a mean."""
    return f"{error:+.2g} sd"


def format_sd_percentage(error: float) -> str:
    """Format a relative error in a variance as the relative error in the sd."""
    return f"{np.sqrt(max(1 + error, 0)) - 1:+.1%}"


def format_tail_weight(error: float) -> str:
    """Format an error in the mean tail score."""
    return "heavier" if error > 0 else "lighter"


MEAN = TestStatistic("mean", format_in_sds, always_measured=True)
SD = TestStatistic("sd", format_sd_percentage, always_measured=True, is_variance=True)
SKEW = TestStatistic("skew", lambda error: "to the right" if error > 0 else "to the left")
TAILS = TestStatistic("tails", format_tail_weight)
QUANTILE = TestStatistic("fraction below a quantile", "{:+.2g}".format)
PROBABILITY = TestStatistic("probability", "{:+.2g}".format, always_measured=True)
ALL_MEANS = TestStatistic("all means", format_in_sds)
ALL_SDS = TestStatistic("all sds", format_sd_percentage, is_variance=True)
ALL_TAILS = TestStatistic("all tails", format_tail_weight)


def compute_tail_score(z: Array) -> Array:
    """Geary's measure of tail weight. Under N(0, 1) its mean is 0, to first order in the sd."""
    return MEAN_ABS / 2 * (np.abs(z) - 1 / MEAN_ABS) ** 2 + (MEAN_ABS - 1 / MEAN_ABS) / 2


def compute_skew_score(z: Array) -> Array:
    """An odd counterpart of the tail score, insensitive to the mean."""
    return z * (np.abs(z) - 2 * MEAN_ABS)


TAIL_SD = float(np.sqrt(1 - 3 / np.pi))
SKEW_SD = float(np.sqrt(3 - 8 / np.pi))
SQUARE_SD, SQUARE_SKEW = float(np.sqrt(2)), float(np.sqrt(8))
TAIL_SKEW = 1.76  # by quadrature


class ExpectedMoments(NamedTuple):
    """A variable's expected means and sds, flattened, and the rounding error of a draw.

    `is_fixed` marks an sd that is 0, as opposed to one that is below the rounding error.
    """

    mean: Array
    sd: Array
    rounding_error: Array
    is_fixed: Mask

    @property
    def is_varying(self) -> Mask:
        """The coordinates whose sd exceeds the rounding error. The rest are deterministic."""
        return self.sd > MIN_RESOLVED_SD * self.rounding_error

    @property
    def relative_rounding_error(self) -> Array:
        """The rounding error in sds, and 0 for a deterministic coordinate."""
        return self.rounding_error / np.where(self.is_varying, self.sd, np.inf)


def compute_expected_moments(
    truth: Gaussian | Reference, dtype: np.dtype, sd_norm: float, is_derived: bool
) -> ExpectedMoments:
    """The moments of a variable drawn in `dtype`, in a model whose sds have the norm `sd_norm`."""
    mean, sd = np.ravel(truth.mean), np.ravel(truth.sd)
    eps = max(float(np.finfo(dtype).eps) if dtype.kind == "f" else 0, MIN_ROUNDING_ERROR)
    # A constrained value inherits the rounding error of its terms, in the draws and in its sd.
    is_fixed, is_negligible = sd == 0, sd <= NEGLIGIBLE_SD * sd_norm
    if np.any(is_negligible & ~is_fixed) and (is_derived or _is_singular(truth)):
        is_fixed = is_negligible
    rounding_error = eps * (np.abs(mean) + 4 * sd + sd_norm * is_fixed) + sd * is_fixed
    return ExpectedMoments(mean, sd, rounding_error, is_fixed)


def _is_singular(truth: Gaussian | Reference) -> bool:
    if isinstance(truth, Reference):
        return False
    solver = next(truth.iterate_components()).solver  # all have the same constraints
    return not (can_whiten(solver) and solver.get_triangular_form().sd.all())


def can_whiten(solver: Solver) -> bool:
    """Whether the triangular form is available, or cheap enough to compute densely."""
    return solver.size <= MAX_DENSE_WHITENING_SIZE or solver.has_triangular_form


def split_into_blocks(indices: Indices, variable: AlignedDraws) -> Iterator[Indices]:
    """The indices, a cache-sized block at a time."""
    step = max(1, BLOCK_SIZE // (variable.values.shape[0] * variable.values.shape[1]))
    return (indices[start : start + step] for start in range(0, len(indices), step))


def compute_deviations(values: Array, mean: Array, indices: Indices) -> Array:
    """Draws minus expected means at `indices`, with shape (index, chain, draw)."""
    # Indexing, since np.take would first copy the whole of an array that is not contiguous.
    selected = np.moveaxis(values[..., indices], 2, 0)
    return np.subtract(selected, mean[indices, None, None], order="C")


def standardise_deviations(deviation: Array, sd: Array) -> Array:
    """Deviations in sds, capped where their powers would overflow."""
    return np.clip(deviation / sd[:, None, None], -MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)


def compute_deterministic_bound(sd: Array, rounding_error: Array) -> Array:
    """The largest deviation allowed where the sd is below the rounding error."""
    return MAX_SD_COUNT * sd + MAX_ROUNDING_ERROR_COUNT * rounding_error


def compare_deterministic(
    log: ComparisonLog,
    deviation: Array,
    bound: Array,
    format_label: LabelFormatter,
    indices: Indices,
) -> None:
    """Record a violation if a deterministic series deviates by more than its `bound`."""
    log.deterministic_count += len(deviation)
    max_deviation = np.abs(deviation).max(axis=(1, 2))
    if (violating := np.flatnonzero(max_deviation > bound)).size:
        row = violating[np.argmax(max_deviation[violating])]
        log.violations.append(
            f"{format_label(indices[row])} is known exactly, but a draw is off by "
            f"{max_deviation[row]:.3g}."
        )


def compare_constants(
    log: ComparisonLog, variable: AlignedDraws, moments: ExpectedMoments
) -> Iterator[int]:
    """Test every coordinate that does not vary. Yields the size of each finished block."""
    for block in split_into_blocks(np.flatnonzero(~moments.is_varying), variable):
        bound = compute_deterministic_bound(moments.sd[block], moments.rounding_error[block])
        deviation = compute_deviations(variable.values, moments.mean, block)
        compare_deterministic(log, deviation, bound, variable.format_label, block)
        yield len(block)

    varies_in_float64 = moments.sd > MIN_RESOLVED_SD * MIN_ROUNDING_ERROR * np.abs(moments.mean)
    unresolved = np.flatnonzero(varies_in_float64 & ~moments.is_varying & ~moments.is_fixed)
    if unresolved.size:
        log.unresolved.append(
            f"The sd of {variable.format_label(unresolved[0])} is too small for draws of "
            f"{variable.values.dtype} to resolve. Sample in float64, or centre the variable."
        )


def _iterate_standard_scores(
    variable: AlignedDraws, moments: ExpectedMoments
) -> Iterator[tuple[Indices, Array]]:
    for block in split_into_blocks(np.flatnonzero(moments.is_varying), variable):
        deviation = compute_deviations(variable.values, moments.mean, block)
        yield block, standardise_deviations(deviation, moments.sd[block])


def compare_gaussian(
    log: ComparisonLog, variable: AlignedDraws, moments: ExpectedMoments
) -> Iterator[int]:
    """Test every coordinate that varies. Yields the size of each finished block."""
    blocks = _iterate_standard_scores(variable, moments)
    return compare_normal_scores(log, variable, blocks, moments.relative_rounding_error)


def compare_normal_scores(
    log: ComparisonLog,
    variable: AlignedDraws,
    blocks: Iterable[tuple[Indices, Array]],
    rounding_error: Array,
    integration_error: float = 0.0,
) -> Iterator[int]:
    """Test that each block's scores, and their averages, follow N(0, 1). Yields its size.

    `blocks` holds indices, and scores of shape (index, chain, draw). `rounding_error`, by index,
    shifts the scores. `integration_error` also changes their sd and shape. Both are in sds.
    """
    mean_error, square_error = rounding_error + integration_error, 2 * integration_error
    sums, count, error_sum = np.zeros((3, 1, *variable.values.shape[:2])), 0, 0.0
    for block, z in blocks:
        centred = z - z.mean(axis=(1, 2), keepdims=True)
        squares = centred * centred
        # Standardised again, so that an error in the mean or sd is not reported as one of shape.
        shape = centred / np.sqrt(squares.mean(axis=(1, 2), keepdims=True) + EPS)
        for test, series, sd, skew, error in (
            (MEAN, z, 1, 0, mean_error[block]),
            (SD, squares - 1, SQUARE_SD, SQUARE_SKEW, square_error),
            (SKEW, compute_skew_score(shape), SKEW_SD, 1, integration_error),
            (TAILS, compute_tail_score(shape), TAIL_SD, TAIL_SKEW, TAIL_SD * square_error),
        ):
            log.add_series(
                test, series, variable.format_label, block, sd=sd, skew=skew, truth_error=error
            )
        _find_outliers(log, variable, z, block)
        sums += np.stack([z.sum(0), (z * z - 1).sum(0), compute_tail_score(z).sum(0)])[:, None]
        count, error_sum = count + len(block), error_sum + rounding_error[block].sum()
        yield len(block)

    if count > 1:
        tests = (ALL_MEANS, ALL_SDS, ALL_TAILS)
        errors = error_sum / count + np.array([1, 2, 2 * TAIL_SD]) * integration_error
        for test, series, error in zip(tests, sums / count, errors, strict=True):
            log.add_series(test, series, lambda _: variable.name, truth_error=error)


def compare_reference(
    log: ComparisonLog, variable: AlignedDraws, truth: Reference, moments: ExpectedMoments
) -> Iterator[int]:
    """Test the mean, sd and quantiles of every coordinate that varies. Yields each block's size."""
    for block, z in _iterate_standard_scores(variable, moments):
        sd, format_label = moments.sd[block], variable.format_label
        mean_error = (moments.rounding_error[block] + truth.mean_error.flat[block]) / sd
        square_error = 2 * truth.sd_error.flat[block] / sd
        centred = z - z.mean(axis=(1, 2), keepdims=True)
        log.add_series(MEAN, z, format_label, block, truth_error=mean_error)
        log.add_series(SD, centred * centred - 1, format_label, block, truth_error=square_error)
        _compare_quantiles(log, variable, truth, block, mean_error)
        yield len(block)


def _find_outliers(log: ComparisonLog, variable: AlignedDraws, z: Array, block: Indices) -> None:
    max_distance = np.abs(z).max(axis=(1, 2))
    # Bonferroni's bound holds however the draws are correlated.
    if max_distance.max() > -special.ndtri(OUTLIER_FALSE_ALARM_RATE / (2 * variable.values.size)):
        log.outliers.append(
            f"{variable.format_label(block[np.argmax(max_distance)])} has a draw "
            f"{max_distance.max():.3g} sd from its mean, which chance does not explain. "
            "Was warm-up left in?"
        )


def _compare_quantiles(
    log: ComparisonLog, variable: AlignedDraws, truth: Reference, block: Indices, error: Array
) -> None:
    for p, quantile in truth.quantiles.items():
        below = compute_deviations(variable.values, quantile.ravel(), block) <= 0
        series = below.astype(float) - p
        sd = np.sqrt(p * (1 - p))

        def format_label(index: int, p: float = p) -> str:
            return f"{variable.format_label(index)} at {p:.3g}"

        skew = (1 - 2 * p) / sd
        log.add_series(
            QUANTILE, series, format_label, block, sd=sd, skew=skew, truth_error=sd * error
        )


def compare_states(log: ComparisonLog, variable: AlignedDraws, truth: Discrete) -> None:
    """Test how often a discrete variable takes each value."""
    p, values = truth.probabilities, variable.values[..., 0]
    impossible = values[~np.isin(values, np.flatnonzero(p > 0))]
    if impossible.size:
        log.violations.append(f"{variable.name} = {impossible[0]:g} was drawn, but cannot occur.")
    log.deterministic_count += int(np.sum(p == 1))
    for block in split_into_blocks(np.flatnonzero((p > 0) & (p < 1)), variable):
        series = (values == block[:, None, None]) - p[block, None, None]
        sd = np.sqrt(p[block] * (1 - p[block]))
        skew = (1 - 2 * p[block]) / sd
        log.add_series(
            PROBABILITY, series, lambda k: f"{variable.name} = {k}", block, sd=sd, skew=skew
        )
