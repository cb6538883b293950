"""Conversion of any supported container to a new float array or a time index, with its labels."""

import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gausstwin.core.arrays import Array, Data, Matrix, convert_to_dense
from gausstwin.core.labels import Labels, convert_time_index, create_index, format_label_at

if TYPE_CHECKING:
    from collections.abc import Hashable

    import narwhals as nw
    import xarray as xr

_TIME_TYPES = datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64
_NON_REAL_TYPES = str | bytes | complex | _TIME_TYPES  # although float() accepts some of them


class LabelledArray(NamedTuple):
    """An array with the labels of its first two axes. An unlabelled axis has a range."""

    values: Matrix
    index: Labels
    columns: Labels


def parse_labelled_array(name: str, data: Data) -> LabelledArray:
    """Copy the argument `name` to floats, converting every missing-value marker to NaN."""
    if data is None:
        raise ValueError(f"{name} is None; give it a value")
    index = columns = None
    data = convert_records_to_frame(name, data)
    if isinstance(data, np.ndarray | list | tuple | range | float | int | np.generic):
        values = _convert_to_floats(name, data)
    elif hasattr(data, "data_vars"):
        raise ValueError(f"{name} is an xarray Dataset; pass one of {list(data.data_vars)}")
    elif hasattr(data, "dims"):
        values = _convert_to_floats(name, data.values)
        index, columns, *_ = [*(_get_dimension_labels(data, dim) for dim in data.dims), None, None]
    elif isinstance(data, dict):
        index = create_index(list(data))
        values = _convert_to_floats(name, list(data.values()), index)
    elif hasattr(data, "tocsr"):
        values = _convert_to_floats(name, convert_to_dense(data))
    else:
        values, index, columns = _parse_frame(name, data)
    row_count, column_count, *_ = (*values.shape, 0, 0)
    return LabelledArray(
        values,
        range(row_count) if index is None else convert_time_index(index),
        range(column_count) if columns is None else convert_time_index(columns),
    )


def convert_records_to_frame(name: str, data: Data) -> Data:
    """Convert a dict of columns, a list of labelled rows or a structured array to a DataFrame.

    Any other container is returned unchanged.
    """
    if isinstance(data, np.ndarray):
        is_tabular = data.dtype.names is not None
    elif isinstance(data, list | tuple) and data:
        is_tabular = isinstance(data[0], dict) or is_series(data[0])
    else:
        is_tabular = isinstance(data, dict) and any(
            isinstance(value, dict) or np.ndim(value) for value in data.values()
        )
    if not is_tabular:
        return data
    import pandas as pd

    try:
        frame = pd.DataFrame(data)
    except (TypeError, ValueError, pd.errors.InvalidIndexError) as error:
        raise ValueError(f"{name} is not a table ({error}); pass a DataFrame") from None
    return frame


def is_series(data: Data) -> bool:
    """Return whether `data` is a pandas Series."""
    return hasattr(data, "iloc") and data.ndim == 1


def get_column_names(data: Data) -> list[Any] | None:
    """Return the column names of a pandas, polars or Arrow table, and None for other data."""
    if not hasattr(data, "columns"):
        return None
    return list(data.column_names if hasattr(type(data), "column_names") else data.columns)


def get_series_name(data: Data) -> str:
    """Return the name of a series, or of a table's one column beside its dates; else ""."""
    names = get_column_names(data)
    if names is None:
        names = [getattr(data, "name", "")]
    if len(names) == 2:
        names = [name for name in names if parse_time_index(data[name]) is None]
    return names[0] if len(names) == 1 and isinstance(names[0], str) else ""


def _get_dimension_labels(array: xr.DataArray, dim: Hashable) -> Labels | None:
    """Return the index of `dim`, or else its only datetime coordinate."""
    times = [
        coord for coord in array.coords.values() if coord.dims == (dim,) and coord.dtype.kind == "M"
    ]
    return array.indexes.get(dim, times[0].to_index() if len(times) == 1 else None)


def _convert_to_floats(name: str, data: Data, row_labels: Labels | None = None) -> Array:
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, _convert_to_floats(name, data.filled(0)))
    row_types = set(map(type, data)) if isinstance(data, list | tuple) else ()
    if any(issubclass(row_type, np.ma.MaskedArray) for row_type in row_types):
        data = [_convert_to_floats(name, row) for row in data]  # np.asarray would drop the masks
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError(f"{name} has rows of unequal length; pad them with NaN") from None
    if array.dtype.kind in "biuf":
        return np.array(array, dtype=float, order="K")
    entries = array if array.dtype.kind in "mM" else np.array(data, object)
    return _convert_objects(name, entries, row_labels)


def _convert_objects(name: str, entries: NDArray[Any], row_labels: Labels | None) -> Array:
    import pandas as pd

    values, is_present = np.full(entries.shape, np.nan), ~np.asarray(pd.isna(entries))
    numbers = list(map(_convert_scalar, entries[is_present]))
    if None in numbers:
        index = tuple(np.argwhere(is_present)[numbers.index(None)])
        entry, location = entries[index], _format_row(row_labels, *index[:1])
        remedy = "with pandas.to_numeric or to_datetime" if isinstance(entry, str) else "first"
        raise ValueError(
            f"{name} must hold real numbers, but has {entry!r:.60}{location}; convert it {remedy}"
        )
    values[is_present] = numbers
    return values


def _convert_scalar(entry: Any) -> float | None:
    try:
        return None if isinstance(entry, _NON_REAL_TYPES) else float(entry)
    except TypeError, ValueError, OverflowError:
        return None


def _format_row(labels: Labels | None, row: int | None = None) -> str:
    return (
        "" if row is None else f" at row {row if labels is None else format_label_at(labels, row)}"
    )


def _parse_frame(name: str, data: Data) -> tuple[Array, Labels | None, Labels | None]:
    """Return the values, index and columns of a data frame or series from any library."""
    import narwhals as nw

    try:
        frame = nw.from_native(data, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        duplicate = data.columns[data.columns.duplicated()][0]
        raise ValueError(f"{name} has several columns named {duplicate!r}; rename them") from None
    if isinstance(frame, nw.LazyFrame):
        raise ValueError(f"{name} is a lazy frame; collect or compute it first")
    if isinstance(frame, nw.Series):
        return _parse_column(name, frame, index := nw.maybe_get_index(frame)), index, None
    if not isinstance(frame, nw.DataFrame):
        return _convert_to_floats(name, data), None, None
    index, columns = nw.maybe_get_index(frame), frame.columns
    date_columns = [key for key, dtype in frame.schema.items() if dtype in (nw.Date, nw.Datetime)]
    if name == "y" and len(date_columns) == 1:  # polars has no index, so dates are a column
        index = parse_time_index(frame.get_column(date_columns[0]).to_native(), name)
        columns = [column for column in columns if column != date_columns[0]]
    values = np.empty((len(frame), len(columns)), order="F")
    for j, column in enumerate(columns):
        description = f"column {column!r} of {name}"
        values[:, j] = _parse_column(description, frame.get_column(column), index)
    return values, index, create_index(columns)


def _parse_column(name: str, column: nw.Series[Any], row_labels: Labels | None) -> Array:
    import narwhals as nw

    if (dtype := column.dtype).is_numeric() or dtype == nw.Boolean:
        floats = column if dtype == nw.Float64 else column.cast(nw.Float64)
        return _convert_to_floats(name, floats.to_numpy())
    if dtype in (nw.Object, nw.Unknown) or column.null_count() == len(column):
        return _convert_to_floats(name, column.to_list(), row_labels)
    content, remedy = type(dtype).__name__, "encode it with pandas.get_dummies"
    if dtype.is_temporal():
        remedy = "convert it to days since an origin"
    elif dtype == nw.String:
        import pandas as pd

        # One non-numeric entry in a file makes its whole column text, so report that entry.
        text = pd.Series(column.to_list())
        row = int((pd.to_numeric(text, errors="coerce").isna() & text.notna()).argmax())
        content = f"text ({text[row]!r:.60}{_format_row(row_labels, row)})"
        remedy = f"convert it with pandas.to_numeric or to_datetime, {remedy}"
    raise ValueError(f"{name} holds {content}, not numbers; {remedy}, or drop it")


def parse_time_index(data: Data, name: str = "x") -> Labels | None:
    """Convert one series of times to a DatetimeIndex or TimedeltaIndex; other data give None."""
    if (columns := get_column_names(data)) is not None:
        return parse_time_index(data[columns[0]], name) if len(columns) == 1 else None
    if hasattr(data, "to_pylist"):  # Arrow, whose scalars are not Python's
        data = data.to_pandas()
    if getattr(getattr(data, "dtype", None), "kind", "O") in "biuf":
        return None
    if hasattr(data, "dims"):
        data = data.to_index() if data.ndim == 1 else data.values
    if isinstance(data, np.ndarray) and data.shape[1:] in ((), (1,)):
        data = data.ravel()
    entries: Any = data if hasattr(data, "__len__") else [data]
    if isinstance(data, dict | set) or not _starts_with_time(entries):
        return None
    import pandas as pd

    if hasattr(entries, "to_physical"):  # polars, whose NumPy conversion is in UTC
        index = pd.Index(entries.to_numpy(), name=entries.name or None)
        if time_zone := getattr(entries.dtype, "time_zone", None):
            index = index.tz_localize("UTC").tz_convert(time_zone)
    else:
        index = convert_time_index(pd.Index(entries))
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    try:
        return index if index.dtype.kind in "mM" else pd.DatetimeIndex(index)
    except TypeError, ValueError:
        raise ValueError(
            f"{name} mixes time types or time zones; use pandas.to_datetime({name}, utc=True)"
        ) from None


def _starts_with_time(entries: Data) -> bool:
    """Return whether the first entry that is not missing is a date, a duration or a period."""
    if getattr(getattr(entries, "dtype", None), "kind", "O") in "mM":
        return bool(len(entries)) and np.ndim(entries) == 1
    first = next((entry for entry in entries if entry is not None and entry is not np.nan), None)
    return isinstance(first, _TIME_TYPES) or hasattr(first, "freqstr")
