"""The record of comparisons. Each is a series whose expectation is 0 if the draws are correct."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from gausstwin.core.arrays import Array, Indices
from gausstwin.core.diagnostics import compute_convergence_diagnostics

# Half of the promised 0.1%, because the critical values use approximate tail probabilities.
FALSE_ALARM_RATE = 5e-4
# No critical value is smaller, and autocorrelation only increases a standard error. A series that
# is within this many standard errors even as independent draws therefore needs no FFT.
MIN_CRITICAL_VALUE = 3.5
# A run that misses a long tail underestimates the mean, the sd and the skewness together.
ESTIMATED_SKEW_FACTOR = 4
# An autocorrelated chain's mean is up to this many times as skewed as its ESS implies.
AUTOCORRELATED_SKEW_FACTOR = 1.5
MIN_SERIES_SD = 1e-50  # avoids division by 0 for a constant series; its cube does not underflow

type LabelFormatter = Callable[[int], str]

ROW_DTYPE = np.dtype(
    [("source", int), ("index", int), ("is_constant", bool)]
    + [(name, float) for name in ("error", "se", "skew", "dof", "ess", "rhat", "variance_ratio")]
)


class TestStatistic(NamedTuple):
    """A kind of comparison.

    Attributes
    ----------
    always_measured : bool
        Whether every series gets convergence diagnostics, however small its error.
    is_variance : bool
        Whether the error is a relative error in a variance.
    is_conditional : bool
        Whether it tests whitened draws. Such a test is printed only if it fails.
    """

    name: str
    format_error: Callable[[float], str]
    always_measured: bool = False
    is_variance: bool = False
    is_conditional: bool = False


@dataclass
class ComparisonLog:
    """The comparisons made so far: their count, and a row for each that could fail.

    Three kinds of result are not averages, and are stored as messages: `violations` of
    deterministic values, `outliers` among the draws, and sds left `unresolved` by rounding.
    """

    comparison_count: int = 0
    deterministic_count: int = 0
    violations: list[str] = field(default_factory=list)
    outliers: list[str] = field(default_factory=list)
    unresolved: list[str] = field(default_factory=list)
    _rows: dict[TestStatistic, list[np.ndarray]] = field(default_factory=dict)
    _label_formatters: list[LabelFormatter] = field(default_factory=list)

    def add_series(
        self,
        test: TestStatistic,
        series: Array,
        format_label: LabelFormatter,
        indices: Indices | None = None,
        *,
        sd: Array | float | None = None,
        skew: Array | float = 0.0,
        truth_error: Array | float = 0.0,
    ) -> None:
        """Record series of shape (series, chain, draw), named by `format_label(index)`.

        `sd` and `skew` are those of one draw if the sampler is correct. Without `sd`, both are
        estimated. `truth_error` is the standard error of the expected value.
        """
        series_count, draw_count = len(series), series.shape[1] * series.shape[2]
        if not series_count:
            return
        self.comparison_count += series_count
        error = series.mean(axis=(1, 2))
        if sd is None:
            centred = series - error[:, None, None]
            squares = centred * centred
            sd = np.maximum(np.sqrt(squares.mean(axis=(1, 2))), MIN_SERIES_SD)
            skew = ESTIMATED_SKEW_FACTOR * (squares * centred).mean(axis=(1, 2)) / sd**3
        sds, skews, errors = (np.broadcast_to(a, series_count) for a in (sd, skew, truth_error))
        selected = np.arange(series_count)
        if not test.always_measured:
            distance = np.abs(error) / np.hypot(sds / np.sqrt(draw_count), errors)
            selected = np.flatnonzero(distance >= min(MIN_CRITICAL_VALUE, distance.max()))
            series = series[selected]
        diagnostics = compute_convergence_diagnostics(series)
        rows = np.empty(len(selected), ROW_DTYPE)
        rows["source"] = len(self._label_formatters)
        rows["index"] = selected if indices is None else indices[selected]
        rows["error"] = error[selected]
        rows["se"] = np.hypot(
            sds[selected] / np.sqrt(diagnostics.conservative_ess), errors[selected]
        )
        mean_skew = np.abs(skews[selected]) / np.sqrt(diagnostics.conservative_ess)
        rows["skew"] = AUTOCORRELATED_SKEW_FACTOR * mean_skew
        rows["dof"], rows["ess"] = diagnostics.dof, diagnostics.ess
        rows["rhat"], rows["variance_ratio"] = diagnostics.rhat, diagnostics.variance_ratio
        rows["is_constant"] = diagnostics.is_constant
        self._label_formatters.append(format_label)
        self._rows.setdefault(test, []).append(rows)

    def get_rows(self) -> dict[TestStatistic, np.ndarray]:
        """The rows of each test, as structured arrays."""
        return {
            test: np.concatenate(split_into_blocks)
            for test, split_into_blocks in self._rows.items()
        }

    def format_label(self, row: np.void) -> str:
        """The name of what a row compares."""
        return self._label_formatters[int(row["source"])](int(row["index"]))

    def compute_critical_values(self, rows: np.ndarray) -> Array:
        """The critical value of each row, in standard errors.

        Student's t allows for the estimated autocorrelation, Bonferroni's bound for the number
        of comparisons, and the Cornish–Fisher term for skew.
        """
        tail_probability = FALSE_ALARM_RATE / (2 * self.comparison_count)
        dofs, dof_indices = np.unique(rows["dof"], return_inverse=True)
        critical_values: Array = -special.stdtrit(dofs, tail_probability)[dof_indices]
        return critical_values + np.asarray(rows["skew"] * special.ndtri(tail_probability) ** 2 / 6)
