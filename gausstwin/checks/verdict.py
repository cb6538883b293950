"""The verdict on a log of comparisons, with its table and plots."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from scipy import special

from gausstwin.checks import dependence, marginals
from gausstwin.checks.comparisons import FALSE_ALARM_RATE, ComparisonLog, TestStatistic
from gausstwin.checks.result import COLOURS, Result, Verdict
from gausstwin.core.arrays import Array
from gausstwin.core.diagnostics import count_batches_per_half_chain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_TYPICAL_ESS = 400  # the usual minimum for a reliable Monte Carlo standard error
# The minimum of many noisy estimates is low by chance alone, so it has a lower threshold.
MIN_COORDINATE_ESS = 150
# The first applies where an F test shows that the chains differ, and the second everywhere.
MAX_SIGNIFICANT_RHAT, MAX_RHAT = 1.01, 1.05
# An error this many standard errors beyond its limit is caught 95% of the time, even though the
# standard error is itself estimated.
POWER_MARGIN = 2.0

# Simplest first: an error in a mean also fails later tests, and should be reported as the cause.
REPORT_ORDER = (
    marginals.MEAN,
    marginals.SD,
    marginals.PROBABILITY,
    marginals.QUANTILE,
    marginals.ALL_MEANS,
    marginals.ALL_SDS,
    dependence.CORRELATION,
    marginals.SKEW,
    marginals.TAILS,
    marginals.ALL_TAILS,
    dependence.JOINT_SIZE,
    dependence.CONDITIONAL_MEAN,
    dependence.CONDITIONAL_SD,
    dependence.ALL_CONDITIONAL_SDS,
    dependence.CONDITIONAL_CORRELATION,
    dependence.ALL_CONDITIONAL_CORRELATIONS,
    dependence.ALL_CONDITIONAL_TAILS,
)
DETECTABLE_ERROR_FORMATS = {
    marginals.MEAN: "a mean off by {:.2g} sd",
    marginals.SD: "an sd off by {:.1%}",
    marginals.PROBABILITY: "a probability off by {:.2g}",
    dependence.CORRELATION: "a correlation off by {:.2g}",
    dependence.ALL_CONDITIONAL_SDS: "all sds off by {:.2%}",
}


class WorstComparison(NamedTuple):
    """The worst comparison of one test. `distance` and `limit` are in standard errors."""

    test: str
    where: str
    off_by: str
    distance: float
    limit: float

    @property
    def failed(self) -> bool:
        """Whether the error is beyond its limit."""
        return not self.distance <= self.limit


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class DrawsResult(Result):
    """The verdict on a sampler's draws.

    Attributes
    ----------
    findings : tuple of WorstComparison
        The worst comparison of each test, with `.test`, `.where` and `.failed`.
    detectable : dict
        By test, the smallest error that would have been caught 95% of the time, in a coordinate
        taken at random: in sds for a mean, and relative for an sd.
    ess, rhat : float
        The minimum effective sample size and the largest split R-hat, over means and variances.
    errors : dict
        By test, each coordinate's error divided by its critical value.
    """

    findings: tuple[WorstComparison, ...] = ()
    detectable: dict[str, float] = field(default_factory=dict)
    ess: float = np.nan
    rhat: float = np.nan
    errors: dict[str, Array] = field(default_factory=dict)

    def plot(self, ax: Axes | None = None, by: Literal["test", "coordinate"] = "test") -> Axes:
        """Plot each error divided by its critical value. Correct draws stay in the green band.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; by default a new figure. It is returned.
        by : {"test", "coordinate"}
            The worst comparison of each test, or the mean and sd of each coordinate.
        """
        from matplotlib import pyplot

        from gausstwin.checks.plots import plot_errors_by_coordinate, plot_errors_by_test

        if by not in ("test", "coordinate"):
            raise ValueError(f"by is {by!r}; use 'test' or 'coordinate'")
        ax = ax or pyplot.subplots(layout="constrained")[1]
        if by == "test":
            ratios = {finding.test: finding.distance / finding.limit for finding in self.findings}
            plot_errors_by_test(ax, ratios)
        else:
            plot_errors_by_coordinate(ax, self.errors)
        ax.set_title(self.verdict, color=COLOURS[self.verdict], loc="left")
        return ax


def build_draws_result(
    log: ComparisonLog, chain_count: int, draw_count: int, sampler_failure: str, notes: list[str]
) -> DrawsResult:
    """Decide the verdict. A deterministic value fails whether or not the chains converged."""
    all_rows = log.get_rows()
    rows = {test: all_rows[test] for test in REPORT_ORDER if test in all_rows}
    critical_values = {test: log.compute_critical_values(rows[test]) for test in rows}
    error_ratios = {
        test: rows[test]["error"] / rows[test]["se"] / critical_values[test] for test in rows
    }
    findings = tuple(
        _find_worst_comparison(log, test, rows[test], critical_values[test], error_ratios[test])
        for test in rows
    )
    failures = [finding for finding in findings if finding.failed]
    measured_rows = {test: rows[test] for test in rows if test.always_measured}
    ess = min(
        (part["ess"].min() for part in measured_rows.values()), default=chain_count * draw_count
    )
    rhat = max((part["rhat"].max() for part in measured_rows.values()), default=1.0)
    convergence_failure = sampler_failure or _find_convergence_failure(
        log, measured_rows, chain_count, draw_count
    )

    verdict: Verdict
    if log.violations:
        verdict, reason = "fail", log.violations[0]
    elif convergence_failure:
        verdict, reason = "inconclusive", convergence_failure
    elif failures:
        test, where, off_by, distance, limit = failures[0]
        verdict = "fail"
        reason = (
            f"The draws are off in {test}: {where} ({off_by}), by {distance:.3g} standard errors "
            f"where chance explains {limit:.2g}."
        )
    elif log.outliers:
        verdict, reason = "fail", log.outliers[0]
    elif log.unresolved:
        verdict, reason = "inconclusive", log.unresolved[0]
    else:
        verdict = "pass"
        suffix = f", {log.deterministic_count:,} of them exact" if log.deterministic_count else ""
        total_count = log.comparison_count + log.deterministic_count
        reason = f"The draws match the truth in all {total_count:,} comparisons{suffix}."

    detectable = {
        test: _compute_detectable_error(test, rows[test], critical_values[test])
        for test in DETECTABLE_ERROR_FORMATS
        if test in rows
    }
    if dependence.ALL_CONDITIONAL_SDS in detectable:
        smallest_error = min(detectable[dependence.ALL_CONDITIONAL_SDS], detectable[marginals.SD])
        detectable[dependence.ALL_CONDITIONAL_SDS] = smallest_error
    lines = [
        f"{chain_count} × {draw_count:,} draws; minimum ESS {ess:,.0f}, largest R-hat {rhat:.3f}."
    ]
    if detectable and not convergence_failure:
        errors_text = ", ".join(
            DETECTABLE_ERROR_FORMATS[test].format(size) for test, size in detectable.items()
        )
        lines.append(f"It would have caught {errors_text}.")
    table = [
        (f.test, f.where, f.off_by, f"{f.distance:.1f}", f"{f.limit:.1f}", "✗" * f.failed)
        for test, f in zip(rows, findings, strict=True)
        if f.failed or not test.is_conditional
    ]
    header = [("test", "worst at", "off by", "MCSEs", "limit", "")] if table else []
    return DrawsResult(
        verdict,
        reason,
        (*header, *table),
        (*lines, *notes),
        findings=findings,
        detectable={test.name: size for test, size in detectable.items()},
        ess=float(ess),
        rhat=float(rhat),
        errors={test.name: error_ratios[test] for test in measured_rows},
    )


def _find_worst_comparison(
    log: ComparisonLog,
    test: TestStatistic,
    rows: np.ndarray,
    critical_values: Array,
    error_ratios: Array,
) -> WorstComparison:
    worst = int(np.argmax(np.abs(error_ratios)))
    row = rows[worst]
    distance = float(abs(row["error"]) / row["se"])
    off_by = test.format_error(row["error"])
    return WorstComparison(
        test.name, log.format_label(row), off_by, distance, float(critical_values[worst])
    )


def _compute_detectable_error(
    test: TestStatistic, rows: np.ndarray, critical_values: Array
) -> float:
    # Among very many coordinates, a few have a standard error that is overestimated by far.
    error = float(np.quantile((critical_values + POWER_MARGIN) * rows["se"], 0.95, method="higher"))
    if test.is_variance:
        # A larger variance is also estimated more noisily.
        return float(np.sqrt(1 + error * (1 + error)) - 1)
    return error


def _find_convergence_failure(
    log: ComparisonLog, tests: dict[TestStatistic, np.ndarray], chain_count: int, draw_count: int
) -> str:
    """Why the Monte Carlo errors cannot be trusted, if they cannot."""
    if not tests:
        return ""
    rows = np.concatenate(list(tests.values()))
    means = tests.get(marginals.MEAN, rows[:0])
    if len(constant_rows := means[means["is_constant"]]):
        return f"{log.format_label(constant_rows[0])} is constant, so it has no effective draws."
    # Among many coordinates, some exceed 1.01 by chance. The F test identifies the others.
    within_dof = 2 * chain_count * (count_batches_per_half_chain(chain_count, draw_count) - 1)
    critical_f = special.fdtri(
        2 * chain_count - 1, within_dof, 1 - 2 * FALSE_ALARM_RATE / len(rows)
    )
    unconverged = rows[
        rows["rhat"] > np.where(rows["variance_ratio"] > critical_f, MAX_SIGNIFICANT_RHAT, MAX_RHAT)
    ]
    if len(unconverged):
        worst = unconverged[np.argmax(unconverged["rhat"])]
        return (
            f"The chains disagree: R-hat is {worst['rhat']:.3f} at {log.format_label(worst)}. "
            "Run them for longer, or reparameterise."
        )
    min_ess_row = rows[np.argmin(rows["ess"])]
    median_ess = min(np.median(next(iter(tests.values()))["ess"]), chain_count * draw_count)
    if min_ess_row["ess"] < MIN_COORDINATE_ESS:
        return (
            f"{log.format_label(min_ess_row)} has {min_ess_row['ess']:.0f} effective draws, and "
            f"every coordinate needs {MIN_COORDINATE_ESS}. Draw more."
        )
    if median_ess < MIN_TYPICAL_ESS:
        return (
            f"There are {median_ess:.0f} effective draws, and {MIN_TYPICAL_ESS} are needed. "
            "Draw more."
        )
    return ""
