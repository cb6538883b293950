"""Row and column labels: their alignment, and the conversion of times to numbers."""

import datetime
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from gausstwin.core.arrays import Array, Indices, Mask
from gausstwin.core.formatting import MAX_NAME_COUNT, format_label

if TYPE_CHECKING:
    import pandas as pd

type Labels = Any  # a pandas Index, or a range where the data had none
type Coords = dict[str, Labels]

OBSERVATION_DIM = "reading"  # the documented name of the dimension of y
DAY = datetime.timedelta(days=1)
MAX_NANOSECOND_DAYS = 1e5  # the range of a pandas Timedelta with a resolution of nanoseconds
MAX_DURATION_DAYS = 4e7  # about 100,000 years, which is within its range in microseconds


def create_index(values: Any) -> Labels:
    """Create a pandas Index, importing pandas only when it is needed."""
    import pandas as pd

    return pd.Index(values)


def convert_time_index(labels: Labels) -> Labels:
    """Convert Arrow-backed or categorical times to a NumPy-backed index; keep other labels.

    Only that index has pandas' calendar attributes, such as `tz`, `freq` and `month`.
    """
    dtype = getattr(labels, "dtype", None)
    if hasattr(dtype, "categories") and labels.categories.dtype.kind in "mM":
        return convert_time_index(labels.astype(labels.categories.dtype))
    if not hasattr(dtype, "pyarrow_dtype") or labels.dtype.kind not in "mM":
        return labels
    times = labels.array.__arrow_array__().to_pandas(date_as_object=False)
    return create_index(times).rename(labels.name)


def select_labels(labels: Labels, indices: Indices | Mask) -> Labels:
    """Select labels by indices or by a mask."""
    if isinstance(labels, range):
        return np.flatnonzero(indices) if indices.dtype == bool else indices
    return labels[indices]


def get_unique_labels(labels: Labels) -> Labels:
    """Return the labels if they are valid ArviZ coordinates (unique, one level), else a range."""
    is_usable = isinstance(labels, range) or (labels.is_unique and labels.nlevels == 1)
    return labels if is_usable else range(len(labels))


def convert_labels_for_netcdf(labels: Labels) -> Labels:
    """Convert labels to a type that netCDF stores: numbers, text, or naive times in UTC."""
    import pandas as pd

    index = pd.Index(labels)
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(index.to_numpy())
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if index.inferred_type in ("date", "datetime", "datetime64"):
        index = pd.to_datetime(index, utc=True).tz_localize(None)
    values = index.to_numpy()
    return pd.Index(values if values.dtype.kind in "iufmM" else list(map(str, index)))


def format_label_at(labels: Labels, index: int) -> str:
    """Format `labels[index]` for an error message."""
    return format_label(labels[index], quote=True)


def has_names(labels: Labels) -> bool:
    """Return whether the labels differ from the default 0, 1, 2, …."""
    return not (
        isinstance(labels, range) or create_index(labels).equals(create_index(range(len(labels))))
    )


def get_common_labels(**labels_by_argument: Labels) -> Labels:
    """Return the labels that all labelled arguments share; raise if any two differ."""
    named = [
        (name, labels)
        for name, labels in labels_by_argument.items()
        if not isinstance(labels, range)
    ]
    if not named:
        return next(iter(labels_by_argument.values()))
    (first_name, first_labels), *others = named
    for name, labels in others:
        if labels.equals(first_labels):
            continue
        codes = create_index([*first_labels, *labels]).factorize()[0].reshape(2, -1)
        for row in np.flatnonzero(codes[0] != codes[1])[:1]:
            raise ValueError(
                f"{first_name} and {name} have different labels: at position {row}, {first_name} "
                f"has {format_label_at(first_labels, row)} and {name} has "
                f"{format_label_at(labels, row)}; align "
                "them with .reindex, or pass .to_numpy() to match by position"
            )
    return first_labels


def get_label_indices(name: str, requested: Labels, labels: Labels) -> Indices:
    """Return the index of each requested label among the `labels` of the argument `name`."""
    if len(requested) == len(labels) and create_index(requested).equals(create_index(labels)):
        return np.arange(len(labels))
    index_by_label = {label: index for index, label in enumerate(labels)}
    counts: Counter[Any] = Counter(labels)
    for index, label in enumerate(requested):
        if counts[label] != 1:
            problem = "more than one entry" if counts[label] else "nothing"
            raise ValueError(
                f"{name} has {problem} labelled {format_label_at(requested, index)}; its labels "
                f"begin {list(labels[:MAX_NAME_COUNT])}. Give it once, or pass .to_numpy() to "
                "match by position"
            )
    return np.array([index_by_label[label] for label in requested], dtype=np.intp)


def is_duration(value: object) -> bool:
    """Return whether `value` is a timedelta of Python, NumPy or pandas."""
    return isinstance(value, datetime.timedelta | np.timedelta64)


def convert_to_days(duration: datetime.timedelta | np.timedelta64) -> float:
    """Convert a duration to days."""
    import pandas as pd

    if isinstance(duration, np.timedelta64) and np.datetime_data(duration.dtype)[0] in "YM":
        raise ValueError(f"{duration!r} has no fixed length; give the time span in days")
    return float(pd.Timedelta(duration) / DAY)


def convert_to_duration(days: float) -> pd.Timedelta:
    """Convert days to a duration, clipped to `MAX_DURATION_DAYS`."""
    import pandas as pd

    if days < MAX_NANOSECOND_DAYS:
        return pd.Timedelta(days=days)
    return pd.Timedelta(int(min(days, MAX_DURATION_DAYS)), "D")


def compute_days_since(name: str, dates: Labels, origin: pd.Timestamp | pd.Timedelta) -> Array:
    """Convert dates to days since `origin`. The subtraction is exact, so no dates merge."""
    if (getattr(dates, "tz", None) is None) != (getattr(origin, "tz", None) is None):
        raise ValueError(
            f"{name} and the fitted dates must both have a time zone, or neither; use .tz_localize"
        )
    return np.asarray((dates - origin) / DAY, dtype=float)
