"""Validation that an index is an evenly spaced grid, which detects shuffled and dropped rows."""

import calendar
import re
import warnings

import numpy as np

from gausstwin.core.arrays import Array, Mask
from gausstwin.core.labels import Labels, format_label_at

STEP_RTOL = 1e-3  # admits labels that were rounded for export, and barely affects the prior
MAX_ROUNDING_ULPS = 2  # two steps differ by the rounding errors of four labels, half an ulp each
MAX_ROUNDING_FRACTION = 0.5  # of a step; beyond it, rounding could conceal a dropped row
MIN_ORDINAL_FRACTION = 0.75  # of labels like dates or numbers; the others are then rows like Total
_POSITIONAL_REMEDY = "or pass .to_numpy() if the rows are already an even grid"


def check_even_grid(name: str, labels: Labels) -> None:
    """Raise if dates or numbers are out of order or skip a step. Calendar steps count as even."""
    if isinstance(labels, range) or len(labels) < 3:
        return
    if labels.nlevels > 1:
        raise ValueError(
            f"{name} has an index of {labels.nlevels} levels; pass one series under one level, "
            + _POSITIONAL_REMEDY
        )
    axis = _parse_axis(name, labels)
    if not (labels if axis is None else axis).is_unique or labels.hasnans:
        row = int(np.argmax((labels if axis is None else axis).duplicated() | labels.isna()))
        raise ValueError(
            f"{name} has a repeated or missing label, {format_label_at(labels, row)}, at row "
            f"{row}; a "
            "grid has one row per node. Use gp for duplicate inputs"
        )
    if axis is None:
        return
    if not (axis.is_monotonic_increasing or axis.is_monotonic_decreasing):
        raise ValueError(f"{name}'s index is out of order; use .sort_index(), {_POSITIONAL_REMEDY}")
    if not (_has_equal_steps(axis) or _has_calendar_steps(axis)):
        row = int(np.argmax(_compute_steps(axis)))
        raise ValueError(
            f"{name}'s index is not evenly spaced: it jumps from {format_label_at(labels, row)} "
            f"to {format_label_at(labels, row + 1)}. Restore dropped rows as NaN with .asfreq or "
            f".reindex, use gp for uneven inputs, {_POSITIONAL_REMEDY}"
        )


def _compute_steps(axis: Labels) -> Array:
    values: Array = axis.asi8 if hasattr(axis, "asi8") else axis.to_numpy(float)
    return np.abs(np.diff(values))


def _has_equal_steps(axis: Labels) -> bool:
    steps = _compute_steps(axis)
    min_step = steps.min()
    rounding = min(MAX_ROUNDING_ULPS * _compute_ulp(axis), MAX_ROUNDING_FRACTION * min_step)
    return bool(steps.max() - min_step <= STEP_RTOL * min_step + rounding)


def _compute_ulp(axis: Labels) -> float:
    """Return the unit in the last place of the largest label, or 0 for integers and times."""
    if axis.dtype.kind != "f":
        return 0.0
    values = axis.to_numpy(float)
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    # Fractional values that are all exact in float32 have been converted from it.
    is_single = axis.dtype.itemsize <= 4 or ((single == values).all() and (values % 1).any())
    return float(np.spacing(np.abs(single if is_single else values).max()))


def _has_calendar_steps(axis: Labels) -> bool:
    """Return whether the steps are a declared frequency, months, local days or business days."""
    if not hasattr(axis, "month") or hasattr(axis, "to_timestamp"):  # periods have integer steps
        return False
    if axis.freq is not None:
        return True
    month_steps = np.diff(axis.year * 12 + axis.month)
    # A month's end, its last business day and its third Friday each vary by less than a week.
    if month_steps[0] != 0 and np.ptp(month_steps) == 0 and np.ptp(axis.day) < 7:
        return True
    if axis.dtype.kind != "M":
        return False
    local_times = axis.tz_localize(None).sort_values()
    days = local_times.to_numpy().astype("datetime64[D]")
    are_business_days = np.is_busday(days).all() and np.all(
        np.busday_count(days[:-1], days[1:]) == 1
    )
    has_fixed_time = (local_times - local_times.normalize()).nunique() == 1
    return bool(has_fixed_time and (_has_equal_steps(local_times) or are_business_days))


def _parse_axis(name: str, labels: Labels) -> Labels | None:
    """Convert the labels to numbers or times. Return None for names that imply no spacing."""
    import pandas as pd

    if labels.dtype.kind in "iuf" or hasattr(labels, "asi8"):
        return labels
    if isinstance(labels, pd.IntervalIndex):
        return labels.mid
    text = labels.dropna().astype(str)
    is_ordinal = text.str.contains(r"\d") | _is_calendar_name(text)
    if labels.hasnans or is_ordinal.mean() < MIN_ORDINAL_FRACTION:
        return None
    if not is_ordinal.all():
        raise ValueError(
            f"{name}'s index has the label {format_label_at(labels, int(is_ordinal.argmin()))} "
            f"among "
            f"dates or numbers; drop that row, {_POSITIONAL_REMEDY}"
        )
    # "t1", "t2", … number their rows, and dates that begin with the year are unambiguous.
    prefix = re.split(r"[\d-]", text[0], maxsplit=1)[0]
    axis = pd.to_numeric(text.str.removeprefix(prefix), errors="coerce")
    if axis.hasnans and text.str.match(r"\d{4}[-/Q]").all():
        with warnings.catch_warnings(action="ignore"):  # pandas warns when it infers the format
            axis = pd.to_datetime(text, errors="coerce", utc=True)
    if axis.hasnans:
        raise ValueError(
            f"{name}'s index is text, such as {format_label_at(labels, 0)}, whose spacing is "
            f"unknown; "
            f"convert it with pandas.to_datetime, {_POSITIONAL_REMEDY}"
        )
    return axis


def _is_calendar_name(text: Labels) -> Mask:
    return np.asarray(text.str[:3].str.title().isin([*calendar.month_abbr, *calendar.day_abbr]))
