"""Results as printed tables and as pandas tables."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gausstwin.core.arrays import Indices
from gausstwin.core.formatting import TextTable, format_label_column
from gausstwin.core.labels import Coords, Labels

if TYPE_CHECKING:
    from pandas import DataFrame

    from gausstwin.results.gaussian import Gaussian

MAX_ROW_COUNT = 20  # a longer table is printed as its first and last EDGE_ROW_COUNT rows
EDGE_ROW_COUNT = 5
MIN_RELATIVE_SD = 1e-13  # an sd below this fraction of the mean is rounding error
FIXED_POINT_DECIMALS = range(-5, 9)  # beyond these, scientific notation is shorter


def select_shown_indices(size: int) -> Indices:
    """The rows to print, out of `size`."""
    if size <= MAX_ROW_COUNT:
        return np.arange(size)
    return np.concatenate([np.arange(EDGE_ROW_COUNT), np.arange(size - EDGE_ROW_COUNT, size)])


def insert_ellipsis(rows: list[list[str]], size: int) -> list[list[str]]:
    """Mark the rows that `select_shown_indices` omitted."""
    if len(rows) == size:
        return rows
    return [*rows[:EDGE_ROW_COUNT], ["…"] * len(rows[0]), *rows[EDGE_ROW_COUNT:]]


def build_summary_table(
    result: Gaussian, shown: Indices, marginal: Gaussian, title: str, notes: list[str]
) -> TextTable:
    """The printed form of `result`, whose entries at `shown` have the distribution `marginal`."""
    statistics = np.reshape([marginal.mean, marginal.sd, *marginal.interval()], (4, -1)).T
    entries = zip(format_entry_labels(result, shown), statistics, strict=True)
    body = [[name, *_format_statistics(*values)] for name, values in entries]
    axis_names = ", ".join(_get_axis_name(*axis) for axis in result.coords.items())
    header = [axis_names, "mean", "sd", "2.5%", "97.5%"]
    return TextTable([header, *insert_ellipsis(body, result.size)], title, notes)


def build_frame(result: Gaussian, prob: float) -> DataFrame:
    """A pandas table with one row per entry: its mean, sd, and central interval."""
    import pandas as pd

    lower, upper = result.interval(prob)
    axes = get_axis_labels(result)
    if len(axes) > 1:
        index = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
    else:
        dim, labels = next(iter(axes.items()), ("variable", [getattr(result, "name", "x")]))
        index = pd.Index(labels).rename(_get_axis_name(dim, labels))
    columns = {"mean": result.mean, "sd": result.sd, "lower": lower, "upper": upper}
    return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()}, index)


def get_axis_labels(result: Gaussian) -> Coords:
    """The labels of every axis, with indices where it has none."""
    if len(result.coords) == len(result.shape):
        return result.coords
    return {f"axis_{axis}": range(length) for axis, length in enumerate(result.shape)}


def _get_axis_name(dim: str, labels: Labels) -> str:
    return str(getattr(labels, "name", None) or dim)


def format_entry_labels(result: Gaussian, flat_indices: Indices) -> list[str]:
    """The labels of some of the flattened entries, as text."""
    if not result.shape:
        return [getattr(result, "name", "")]
    axes = zip(
        get_axis_labels(result).values(), np.unravel_index(flat_indices, result.shape), strict=True
    )
    columns = [format_label_column(labels[i] for i in indices) for labels, indices in axes]
    return [", ".join(labels) for labels in zip(*columns, strict=True)]


def format_shape(shape: tuple[int, ...]) -> str:
    """The clause of a title that gives the shape; empty for a scalar."""
    return f", of shape {shape}" if shape else ""


def _format_statistics(mean: float, sd: float, lower: float, upper: float) -> list[str]:
    """Round all four to the decimal of the sd's third significant digit."""
    values = (mean, sd, lower, upper)
    if sd <= MIN_RELATIVE_SD * abs(mean):
        return [f"{value + 0.0:.12g}" for value in values]
    decimals = 2 - int(np.floor(np.log10(sd)))
    if decimals in FIXED_POINT_DECIMALS:
        return [f"{value:z.{max(decimals, 0)}f}" for value in values]
    digits = 2 + int(np.log10(max(abs(mean) / sd, 1)))
    return [f"{value:.{2 if column == 1 else digits}e}" for column, value in enumerate(values)]


def format_hyperparameters(values: Mapping[str, Any]) -> list[str]:
    """One line with all but the matrices among `values`, or no line if there are none."""
    items = [
        f"{name} = {_format_value(each)}" for name, each in values.items() if np.ndim(each) < 2
    ]
    return [", ".join(items)] if items else []


def _format_value(value: object) -> str:
    if not isinstance(value, float | np.ndarray):
        return str(value)
    low, high = np.nanmin(value), np.nanmax(value)
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"
