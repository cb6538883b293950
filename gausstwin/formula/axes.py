"""The input of a term as numbers: on a continuous axis, or on an even grid."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gausstwin.core.arrays import Array, Indices
from gausstwin.core.labels import DAY, Labels, compute_days_since, convert_to_days, is_duration
from gausstwin.formula.tables import Table
from gausstwin.inputs import validation

STEP_TOLERANCE = 0.05  # of a step; admits times such as 1959.08, rounded for export
MAX_NODE_COUNT = 10**7  # of a grid, or of a forecast
MAX_NODES_PER_TIME = 100  # a sparser grid is that of the times' rounding, not of the series
MIN_BUSINESS_DAY_SPAN = 28  # days without a weekend, beyond which that is no coincidence
MAX_DAY_OF_MONTH_RANGE = 6  # a month's end, its last business day and its third Friday each vary


class Axis(NamedTuple):
    """The expression `code`, whose dates or durations count days since `origin`."""

    code: str
    origin: Any = None

    @classmethod
    def from_table(cls, code: str, table: Table) -> Axis:
        """The axis of the fitted values."""
        values = table.evaluate(code)
        return cls(code, values.min() if values.dtype.kind in "mM" else None)

    def evaluate(self, table: Table) -> Array:
        """Each row's coordinate."""
        if self.origin is None:
            if (values := table.evaluate(self.code)).dtype.kind in "OmM":
                is_invalid = pd.to_numeric(values.astype(str), errors="coerce").isna().to_numpy()
                rule = "it must be a number, or in every table a time from pandas.to_datetime"
                table.raise_on_invalid(self.code, values, is_invalid, rule)
            return table.evaluate_numbers(self.code)
        return compute_days_since(self.code, _evaluate_times(self.code, table), self.origin)

    def build_labels(self, x: Array) -> Labels:
        """Coordinates in the user's own type."""
        return pd.Index(x if self.origin is None else self.origin + pd.to_timedelta(x, "D"))

    def parse_length(self, name: str, value: Any) -> float:
        """A positive length along the axis, which for times must be a time span."""
        if is_duration(value) != (self.origin is not None):
            expected = "a number" if self.origin is None else "a time span, as pd.Timedelta(days=7)"
            raise ValueError(f"{name} is {value!r}; {self.code} needs {expected}")
        return validation.parse_positive_float(
            name, value if self.origin is None else convert_to_days(value)
        )


def _evaluate_times(code: str, table: Table) -> Labels:
    values = table.evaluate(code)
    if values.dtype.kind not in "mM":
        raise ValueError(
            f"{code} must hold times in {table.name}, as it did in the fit; convert it with "
            "pandas.to_datetime"
        )
    return pd.Index(values)


class Grid:
    """Even steps from the first of the fitted times to the last, whatever is missing in between.

    Dates may step by months, business days or local days, which differ in length.
    """

    def __init__(self, code: str, table: Table, step: Any = None) -> None:
        self.axis = axis = Axis.from_table(code, table)
        self._count: Callable[[Grid, Table], Array] = Grid._count_units
        if isinstance(axis.origin, pd.Timestamp) and step is None:
            self._count = _choose_calendar(_evaluate_times(code, table).unique().sort_values())
        counts = self._count(self, table)
        distinct = np.unique(counts)
        if len(distinct) < 2:
            raise ValueError(f"{code} has one value in {table.name}; a series needs at least two")
        self.start, span = distinct[0], distinct[-1] - distinct[0]
        self.step = _find_step(distinct) if step is None else axis.parse_length("step", step)
        self.size = round(span / self.step) + 1
        if step is None and self.size > MAX_NODES_PER_TIME * len(distinct):
            raise ValueError(
                f"{code} is not evenly spaced: its {len(distinct):,} values need a grid of "
                f"{self.size:,} steps. Round it, give step=, or use s({code}) or gp({code})"
            )
        if step is None:
            _check_not_date_code(code, distinct)
            self.start, self.step = _fit_rounded_grid(distinct, self.step)
        self.index = self._convert_counts(counts, table)
        self.labels = self._build_labels(table.evaluate(code))

    def locate(self, table: Table) -> Indices:
        """Each row's node, which may lie before or after the grid."""
        return self._convert_counts(self._count(self, table), table)

    def parse_step_count(self, name: str, value: Any) -> int:
        """A number of steps, or a time span that is a multiple of the step."""
        if is_duration(value) and self._count in (Grid._count_units, Grid._count_local_days):
            count = self.axis.parse_length(name, value) / self.step
            value = round(count) if abs(count - round(count)) < STEP_TOLERANCE else value
        if not isinstance(value, int | float | np.number) or float(value) % 1 != 0 or value < 2:
            raise ValueError(
                f"{name} is {value!r}; give the number of steps of {self.axis.code} in one period, "
                "an integer of at least 2, such as 12 for months"
            )
        return int(value)

    def _convert_counts(self, counts: Array, table: Table) -> Indices:
        steps, code = (counts - self.start) / self.step, self.axis.code
        is_uneven = ~(np.abs(steps - np.rint(steps)) <= STEP_TOLERANCE)
        if is_uneven.any():
            rule = f"it lies between the steps of the series. Give step=, or use s or gp({code})"
            table.raise_on_invalid(code, table.evaluate(code), is_uneven, rule)
        if (is_far := np.abs(steps) > MAX_NODE_COUNT).any():
            rule = f"it is over {MAX_NODE_COUNT:,} steps from the start of the series"
            table.raise_on_invalid(code, table.evaluate(code), is_far, rule)
        return np.asarray(np.rint(steps), np.intp)

    def _build_labels(self, values: pd.Series) -> Labels:
        """The user's own times, with the gaps between them interpolated."""
        nodes, first = np.unique(self.index, return_index=True)
        known = pd.Index(values.iloc[first]).rename(None)
        if len(nodes) == self.size:
            return known
        gaps = np.setdiff1d(np.arange(self.size), nodes, assume_unique=True)
        previous = np.searchsorted(nodes, gaps) - 1
        counts = (gaps - nodes[previous]) * self.step
        if self._count is Grid._count_months:
            offset = pd.offsets.MonthEnd if known.is_month_end.all() else _offset_months
            filled = [known[i] + offset(round(k)) for i, k in zip(previous, counts, strict=True)]
        elif self._count is Grid._count_business_days:
            days = zip(previous, counts, strict=True)
            filled = [known[i] + pd.offsets.BusinessDay(round(k)) for i, k in days]
        elif self._count is Grid._count_local_days:
            filled = known[previous].tz_localize(None) + pd.to_timedelta(counts, "D").round("us")
            filled = filled.tz_localize(known.tz, np.ones(len(gaps), bool), "shift_forward")
        elif self.axis.origin is not None:
            filled = known[previous] + pd.to_timedelta(counts, "D").round("us")
        else:
            filled = known[previous] + (counts.round() if known.dtype.kind == "i" else counts)
        return known.append(pd.Index(filled).astype(known.dtype)).sort_values()

    def _count_units(self, table: Table) -> Array:
        return self.axis.evaluate(table)

    def _get_local_times(self, table: Table) -> Labels:
        times, zone = _evaluate_times(self.axis.code, table), self.axis.origin.tz
        self.axis.evaluate(table)  # raises unless both have a time zone, or neither
        return times.tz_convert(zone).tz_localize(None) if zone else times

    def _count_local_days(self, table: Table) -> Array:
        return np.asarray((self._get_local_times(table) - self.axis.origin.tz_localize(None)) / DAY)

    def _count_months(self, table: Table) -> Array:
        times = self._get_local_times(table)
        return np.asarray(12 * times.year + times.month, float)

    def _count_business_days(self, table: Table) -> Array:
        days = self._get_local_times(table).to_numpy().astype("datetime64[D]")
        counts = np.busday_count(np.datetime64(self.axis.origin.date()), days)
        return np.where(np.is_busday(days), counts, np.nan)


def _offset_months(count: int) -> Any:
    return pd.DateOffset(months=count)


def _choose_calendar(times: Labels) -> Callable[[Grid, Table], Array]:
    """The unit in which these distinct, sorted times are evenly spaced."""
    local = times.tz_localize(None)
    has_one_per_month = np.diff(12 * local.year + local.month).all()
    if has_one_per_month and np.ptp(local.day) <= MAX_DAY_OF_MONTH_RANGE:
        return Grid._count_months
    if (local - local.normalize()).nunique() > 1:  # such as every 6 hours, by the clock or not
        local_step, step = (np.gcd.reduce(np.diff(each.asi8)) for each in (local, times))
        return Grid._count_local_days if local_step > step else Grid._count_units
    days = np.asarray((local - local[0]) / DAY)
    is_daily = days[-1] >= MIN_BUSINESS_DAY_SPAN and np.median(np.diff(days)) == 1
    is_business = is_daily and local.day_of_week.max() < 5
    return Grid._count_business_days if is_business else Grid._count_local_days


def _check_not_date_code(code: str, distinct: Array) -> None:
    """Refuse integers such as 202012 and 202101, which are one step apart and not 89."""
    for pattern, divisor in ("%Y%m", 100), ("%Y%m%d", 10_000):
        is_in_range = distinct[0] / divisor >= 1800 and distinct[-1] / divisor < 2200
        if is_in_range and np.ptp(distinct // 100) and (distinct % 1 == 0).all():
            text = distinct.astype(np.int64).astype(str)
            if pd.to_datetime(text, format=pattern, errors="coerce").notna().all():
                raise ValueError(
                    f"{code} holds dates as numbers, such as {text[0]}; convert it with "
                    f"pandas.to_datetime(..., format={pattern!r}), or give step=1"
                )


def _fit_rounded_grid(distinct: Array, step: float) -> tuple[float, float]:
    """The start and the step by least squares, if the times are rounded, as the first may be."""
    steps = (distinct - distinct[0]) / step
    if not 1e-6 < np.abs(steps - np.rint(steps)).max() <= 4 * STEP_TOLERANCE:
        return distinct[0], step
    slope, intercept = np.polyfit(np.rint(steps), steps, 1)
    return distinct[0] + intercept * step, slope * step


def _find_step(distinct: Array) -> float:
    """The greatest common divisor of integers; otherwise the smallest gap, without its rounding."""
    gaps = np.diff(distinct)
    gaps = gaps[gaps > 1e-9 * gaps.max()]  # the same time, computed in two ways
    if (gaps == np.rint(gaps)).all():
        return float(np.gcd.reduce(gaps.astype(np.int64)))
    step = gaps[gaps < 1.5 * gaps.min()].mean()
    return float(gaps.sum() / np.rint(gaps / step).sum())
