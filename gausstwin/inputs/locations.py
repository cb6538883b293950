"""Input locations at which a function is observed or predicted: numbers, named columns or dates."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Data
from gausstwin.core.labels import (
    Coords,
    Labels,
    compute_days_since,
    convert_time_index,
    create_index,
    get_common_labels,
    get_label_indices,
    get_unique_labels,
    has_names,
)
from gausstwin.inputs import validation
from gausstwin.inputs.containers import (
    convert_records_to_frame,
    get_column_names,
    get_series_name,
    is_series,
    parse_time_index,
)
from gausstwin.inputs.dummies import check_no_unseen_levels

if TYPE_CHECKING:
    import pandas as pd

MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this


class InputLocations(NamedTuple):
    """Input locations `x`, of shape (N, d). If they were `dates`, x is days since `origin`."""

    x: Array
    index: Labels
    columns: Labels
    dates: Labels | None = None
    origin: pd.Timestamp | pd.Timedelta | None = None

    def build_coords(self) -> Coords:
        """Return the locations as labels if they are scalar and unique, else the row labels."""
        x = self.x[:, 0]
        if self.x.shape[1] > 1 or not ((x[1:] > x[:-1]).all() or np.diff(np.sort(x)).all()):
            return {"point": get_unique_labels(self.index)}
        return {"point": x if self.dates is None else self.dates}


def parse_new_rows(
    new: Data, columns: Labels, fitted_matrix: Array | None = None
) -> tuple[Array, Labels]:
    """Parse new rows for a fitted matrix, matching named columns; return them and their labels."""
    new = _select_fitted_columns(new, columns, fitted_matrix)
    values, index, new_columns = validation.parse_matrix(
        "new", new, vector_is="column" if len(columns) == 1 else "row"
    )
    if len(columns) > 1 and not isinstance(new_columns, range) and not isinstance(columns, range):
        column_indices, names = get_label_indices("new", columns, new_columns), list(new_columns)
        check_no_unseen_levels(
            names, lambda name: values[:, names.index(name)], list(columns), fitted_matrix
        )
        values = values[:, column_indices]
    if values.shape[1] != len(columns):
        raise ValueError(
            f"new has {values.shape[1]} column(s) but the fit has {len(columns)}; give one row "
            "per point, with the same columns"
        )
    return values, index


def _select_fitted_columns(new: Data, columns: Labels, fitted_matrix: Array | None) -> Data:
    """Select `columns` from a table or a labelled row. The other columns may be of any type."""
    new = convert_records_to_frame("new", new)
    if not has_names(columns):
        return new
    if isinstance(new, dict) or (
        is_series(new) and isinstance(columns[0], str) and columns[0] in list(new.index)
    ):
        new = convert_records_to_frame("new", [dict(new)])
    if (names := get_column_names(new)) is None:
        return new
    selected = [names[index] for index in get_label_indices("new", columns, names)]
    check_no_unseen_levels(names, new.__getitem__, selected, fitted_matrix)
    return new.select(selected) if hasattr(type(new), "column_names") else new[selected]


def parse_locations(name: str, data: Data, fitted: InputLocations | None = None) -> InputLocations:
    """Parse input locations. New ones take their columns and their origin from `fitted`."""
    if fitted is not None:
        data = _select_fitted_columns(data, fitted.columns, fitted.x)
    dates = parse_time_index(data, name)
    if fitted is not None and _describe_type(dates) != _describe_type(fitted.dates):
        remedy = "" if fitted.dates is None else "; convert text with pandas.to_datetime"
        raise ValueError(
            f"{name} must hold {_describe_type(fitted.dates)}, as the fitted x did{remedy}"
        )
    if dates is not None:
        origin, title = dates.min() if fitted is None else fitted.origin, get_series_name(data)
        days = validation.parse_matrix(name, compute_days_since(name, dates, origin))
        index = convert_time_index(data.index) if hasattr(data, "iloc") else days.index
        return InputLocations(
            days.values, index, create_index([title]) if title else range(1), dates, origin
        )
    if fitted is None:
        locations = InputLocations(*validation.parse_matrix(name, data))
    else:
        locations = InputLocations(*parse_new_rows(data, fitted.columns, fitted.x), fitted.columns)
    if np.abs(locations.x).max() > MAX_EXACT_INTEGER and np.asarray(data).dtype.kind in "iu":
        raise ValueError(
            f"{name} has integers beyond 2⁵³, which float64 would round; subtract an "
            "origin, or convert timestamps with pandas.to_datetime"
        )
    return locations


def _describe_type(dates: Labels | None) -> str:
    return "numbers" if dates is None else "dates" if dates.dtype.kind == "M" else "durations"


def check_same_order(x: Data, locations: InputLocations, y_labels: Labels) -> None:
    """Raise if y is labelled by the input locations themselves, but in another order."""
    x_labels = convert_time_index(x) if hasattr(x, "nlevels") else locations.dates
    if x_labels is None or not has_names(y_labels) or x_labels.equals(y_labels):
        return
    is_sortable = x_labels.dtype.kind == y_labels.dtype.kind != "O"
    if is_sortable and x_labels.sort_values().equals(y_labels.sort_values()):
        get_common_labels(x=x_labels, y=y_labels)
