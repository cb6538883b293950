"""A user's table, and the values of a formula's expressions on its rows."""

import builtins
import copy
import pickle
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, Self

import cloudpickle
import narwhals as nw
import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from gausstwin import kernels
from gausstwin.core.arrays import Array, Data, Indices, Mask
from gausstwin.core.labels import Labels, convert_time_index, format_label_at
from gausstwin.formula.expressions import evaluate_code, is_rowwise, list_variables, parse_call
from gausstwin.inputs.containers import (
    convert_records_to_frame,
    is_series,
    parse_labelled_array,
    parse_time_index,
)

MAX_REPEATED_ROW_COUNT = 10**5  # larger weights are scaled down, which keeps their proportions
_KERNELS = {
    name: value
    for name, value in vars(kernels).items()
    if isinstance(value, type) and issubclass(value, kernels.Kernel)
}


class Scope(dict[str, Any]):
    """The caller's variables that a formula uses, and the state of transforms such as `scale`.

    `columns` are the names that came from the fitted table, or had one value for each of its rows.
    `factors` are those among them that hold labels, even if the labels are numbers.
    """

    def __init__(self) -> None:
        self.columns: set[str] = set()
        self.factors: set[str] = set()
        self.transform_state: dict[str, Any] = {}
        self.is_rowwise: dict[str, bool] = {}  # by expression

    def __reduce__(self) -> tuple[Any, ...]:
        # Modules and local functions need cloudpickle.
        return _restore_scope, (cloudpickle.dumps(dict(self)),), vars(self)


def _restore_scope(variables: bytes) -> Scope:
    scope = Scope()
    scope.update(pickle.loads(variables))
    return scope


class Table:
    """The argument `name`, whose columns become plain pandas Series when they are first used.

    Other names are looked up in `namespace` while fitting, and recorded in `scope` for new rows.
    `observation_rows` lists each row that has a response, as often as its weight.
    """

    def __init__(
        self, name: str, data: Data, scope: Scope, namespace: Mapping[str, Any] | None = None
    ) -> None:
        self.name, self.scope, self._namespace = name, scope, namespace
        self._frame, self._columns = _parse_frame(name, data), dict[str, pd.Series]()
        is_pandas = isinstance(self._frame, pd.DataFrame)
        self.labels: Labels = (
            convert_time_index(self._frame.index) if is_pandas else range(len(self._frame))
        )
        self._index, self._inputs = pd.RangeIndex(len(self._frame)), set[str]()
        self.observation_rows: Indices = np.arange(len(self))

    def __len__(self) -> int:
        return len(self._index)

    @property
    def column_names(self) -> list[str]:
        """The names that a formula can use."""
        return [name for name in self._frame.columns if isinstance(name, str)]

    def set_observations(self, observed: Mask, weights: Array | None) -> None:
        """Choose the rows that transforms, centring and default priors are fitted to."""
        self.observation_rows = rows = np.flatnonzero(observed)
        if weights is not None:
            fraction = min((len(rows) + MAX_REPEATED_ROW_COUNT) / weights[rows].sum(), 1)
            self.observation_rows = rows.repeat(np.ceil(fraction * weights[rows]).astype(np.intp))

    def release(self) -> Self:
        """Keep only the columns used so far, so that the table pickles and cannot change."""
        self._namespace, self._frame = None, pd.DataFrame(self._columns, self._index, copy=False)
        return self

    def list_varying_inputs(self) -> list[str]:
        """The columns that the terms use and that are not constant."""
        inputs = {name: x for name, x in self._columns.items() if name in self._inputs}
        return [name for name, x in inputs.items() if (x != x.iloc[0]).any()]

    def find_only_input(self) -> str | None:
        """The varying input, if there is just one and it holds quantities or times."""
        names = self.list_varying_inputs()
        if len(names) != 1 or names[0] in self.scope.factors:
            return None
        return names[0] if self._columns[names[0]].dtype.kind in "ifmM" else None

    def get_column(self, name: str) -> pd.Series:
        """A column that the formula uses."""
        if name not in self._columns:
            raise ValueError(f"x is {name!r}; give values, or one of {list(self._columns)}")
        return self._columns[name].rename(name)

    def collect_columns(
        self, codes: Iterable[str], allows_missing: bool = False
    ) -> dict[str, pd.Series]:
        """The columns that the expressions use."""
        columns = {}
        for code in codes:
            if self._namespace is not None and not code.isidentifier():
                self._record_functions(code)
            for name in list_variables(code):
                if (column := self._find_column(name, code)) is not None:
                    columns[name] = column
        for name, column in () if allows_missing else columns.items():
            self._inputs.add(name)
            if column.hasnans:
                rule = "drop those rows, or fill them in. Only the response may be missing"
                self.raise_on_invalid(f"column {name!r}", column, column.isna().to_numpy(), rule)
        return columns

    def compute_value(self, code: str, allows_missing: bool = False) -> Any:
        """An expression's value, which may be a matrix or a formulaic factor."""
        columns, scope = self.collect_columns([code], allows_missing), self.scope
        if code.strip("`") in columns:
            return columns[code.strip("`")]

        def evaluate_rows(rows: Any) -> Any:
            subset = {name: x.iloc[rows].reset_index(drop=True) for name, x in columns.items()}
            return evaluate_code(code, subset, scope, scope.transform_state)

        is_first_use = self._namespace is not None and code not in scope.is_rowwise
        if is_first_use and "(" in code and columns:  # fits any stateful transform
            is_present = np.all([column.notna() for column in columns.values()], axis=0)
            rows = self.observation_rows[is_present[self.observation_rows]]
            if len(rows) and not np.array_equal(rows, self._index):
                with suppress(ValueError):  # one that needs all rows has no state
                    evaluate_rows(rows)
        value = evaluate_code(code, columns, scope, scope.transform_state)
        if isinstance(getattr(value, "__wrapped__", value), str):
            raise ValueError(f"{code} in formula is text; write a column's name without quotes")
        if is_first_use and not allows_missing:
            scope.is_rowwise[code] = np.isscalar(value) or is_rowwise(value, evaluate_rows)
        elif self._namespace is None and not scope.is_rowwise.get(code, True):
            raise ValueError(
                f"{code} in formula depends on other rows of the fitted table, so it has no value "
                f"on {self.name}; make it a column of both, or use center(...) or scale(...)"
            )
        return value

    def evaluate(self, code: str, allows_missing: bool = False) -> pd.Series:
        """An expression's value on each row. It is missing wherever one of its columns is."""
        columns = self.collect_columns([code], allows_missing)
        if code.strip("`") in columns:
            return columns[code.strip("`")]
        value = self.compute_value(code, allows_missing)
        value = getattr(value, "__wrapped__", value)
        if np.ndim(value) > 1 or np.size(value) not in (1, len(self)) or not _is_data(value):
            raise ValueError(
                f"{code} in formula needs one value for each of the {len(self):,} rows of "
                f"{self.name}, but is a {type(value).__name__} of shape {np.shape(value)}"
            )
        is_missing = np.zeros(len(self), bool)
        for column in columns.values():
            is_missing |= column.isna().to_numpy()
        values = pd.Series(getattr(value, "array", value), self._index)
        is_invalid = values.isna().to_numpy() & ~is_missing
        self.raise_on_invalid(code, values, is_invalid, "correct those rows, or the expression")
        return values.mask(is_missing) if is_missing.any() else values

    def evaluate_numbers(self, code: str, allows_missing: bool = False) -> Array:
        """The same, as finite floats or NaN."""
        column = self.evaluate(code, allows_missing)
        values: Array = (
            column.to_numpy(float)
            if column.dtype.kind in "biuf"
            else parse_labelled_array(f"{code} in {self.name}", column).values
        )
        self.raise_on_invalid(code, column, np.isinf(values), "it must be finite")
        return values

    def evaluate_factor(self, code: str) -> pd.Series:
        """The same, for labels. `C(g)` stands for `g`."""
        call = parse_call(code)
        code = call.arguments[0] if call and call.function == "C" and call.arguments else code
        self.scope.factors.add(code.strip("`"))
        return self.evaluate(code)

    def evaluate_option(self, code: str) -> Any:
        """The value of a keyword argument of a term, in the caller's scope."""
        namespace = self._namespace or {}
        used = {name: namespace[name] for name in re.findall(r"\w+", code) if name in namespace}
        return evaluate_code(code, {}, _KERNELS | used, {})

    def raise_on_invalid(self, description: str, values: Any, is_invalid: Mask, rule: str) -> None:
        """Raise for the first invalid row."""
        if is_invalid.any():
            row, count = int(is_invalid.argmax()), int(is_invalid.sum())
            value = pd.Index(values)[row : row + 1]
            raise ValueError(
                f"{description} is {'missing' if value.hasnans else format_label_at(value, 0)} at "
                f"row {format_label_at(self.labels, row)} of {self.name}"
                f"{f', and invalid in {count - 1:,} more' * (count > 1)}; {rule}"
            )

    def _record_functions(self, code: str) -> None:
        """The formula's own functions win over a caller's variable of the same name, such as C."""
        assert self._namespace is not None
        for name in re.findall(r"(?<![\w.])(\w+)\(", code):
            if name not in TRANSFORMS and callable(function := self._namespace.get(name)):
                self.scope[name] = function

    def _find_column(self, name: str, code: str) -> pd.Series | None:
        """The column of this name, or None if it is a variable that does not vary by row."""
        if name in self._columns:
            return self._columns[name]
        is_fitting, names = self._namespace is not None, list(self._frame.columns)
        index_names = self.labels.names if isinstance(self.labels, pd.Index) else ()
        value: Any = (self._namespace or self.scope).get(name)
        if not is_fitting and name not in self.scope.columns and (name in self.scope):
            return None
        if names.count(name) > 1:
            raise ValueError(f"{self.name} has several columns named {name!r}; rename them")
        if name in names:
            column = self._frame[name]
        elif name in index_names:
            column = self.labels.get_level_values(name)
        elif is_fitting and _has_row_values(value, len(self)):
            if is_series(column := value) and not column.index.equals(pd.Index(self.labels)):
                raise ValueError(
                    f"formula uses the Series {name!r}, whose index is not that of {self.name}; "
                    "align it, or make it a column"
                )
        elif value is not None and code.strip("`") != name and name not in self.scope.columns:
            is_container = isinstance(
                value, list | dict | set | np.ndarray | pd.Series | pd.DataFrame
            )
            self.scope[name] = copy.deepcopy(value) if is_container else value
            return None
        elif code != name and (name in TRANSFORMS or hasattr(builtins, name)):
            return None
        else:
            dotted = [f"`{x}`" for x in self.column_names if x.startswith(f"{name}.")]
            matches = dotted or get_close_matches(name, [*map(str, names)], 1)
            raise ValueError(
                f"formula uses {name!r}, which is no column of {self.name}; "
                + (f"did you mean {matches[0]!r}?" if matches else f"it has {names[:20]}")
            )
        if is_fitting:
            self.scope.columns.add(name)
        self._columns[name] = _convert_column(column, self._index)
        return self._columns[name]


def _has_row_values(value: Any, row_count: int) -> bool:
    if isinstance(value, str | dict | type) or not hasattr(value, "__len__"):
        return False
    return len(value) == row_count and np.ndim(value) == 1


def _is_data(value: Any) -> bool:
    return not (callable(value) or isinstance(value, dict))


def _parse_frame(name: str, data: Data) -> Any:
    """A pandas or a Narwhals frame."""
    if isinstance(data, dict) and not any(map(np.ndim, data.values())):
        data = [data]
    frame = convert_records_to_frame(name, data)
    if not isinstance(frame, pd.DataFrame):
        frame = nw.from_native(frame, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError(f"{name} is a lazy frame; collect or compute it first")
    if not isinstance(frame, pd.DataFrame | nw.DataFrame):
        raise ValueError(
            f"{name} is a {type(data).__name__}; pass a pandas or polars DataFrame, or a dict of "
            "columns"
        )
    if not len(frame):
        raise ValueError(f"{name} has no rows; give at least one")
    return frame


def _convert_column(column: Any, index: pd.RangeIndex) -> pd.Series:
    """A copy as 64-bit numbers, booleans or times, as text, or as categories that all occur."""
    if isinstance(column, nw.Series):
        if isinstance(column.dtype, nw.Enum):
            column = pd.Categorical(column.to_list(), list(column.dtype.categories))
        elif column.dtype.is_temporal():
            column = parse_time_index(column.to_native())
        else:
            column = column.to_numpy()
    series = pd.Series(getattr(column, "array", column), index, copy=True)
    if series.dtype in (np.bool_, np.int64, np.float64):
        return series
    if (times := parse_time_index(series)) is not None:
        return pd.Series(times, index)
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.remove_unused_categories()
    if series.dtype == object:
        series = series.convert_dtypes()
    if series.dtype.kind == "b" and not series.hasnans:
        return series.astype(bool)
    if series.dtype.kind in "biuf" or pd.api.types.infer_dtype(series) == "decimal":
        is_integer = series.dtype.kind in "iu" and not series.hasnans
        return series.astype(np.int64 if is_integer else float)
    return series.astype("str")


def factorise_labels(values: pd.Series) -> tuple[Indices, Labels]:
    """Each row's index among the levels that occur, which are sorted, or in category order."""
    index, levels = pd.factorize(values, sort=True)
    return index, pd.Index(np.asarray(levels) if levels.dtype == "category" else levels)


def match_labels(levels: Labels, values: Labels) -> Indices:
    """Each value's index among `levels`, or −1. Across types, '7' and '07' both match 7."""
    if levels.dtype.kind == values.dtype.kind == "M" and bool(levels.tz) != bool(values.tz):
        raise ValueError(
            f"the labels {levels[0]} and {values[0]} must both have a time zone, or neither; use "
            ".tz_localize"
        )
    index = np.asarray(levels.get_indexer(values))
    for convert in _convert_to_text, _convert_to_numbers:
        if (index < 0).any() and not levels.dtype == values.dtype == "str":
            converted = convert(levels)
            known = np.flatnonzero(~converted.duplicated(keep=False) & converted.notna())
            found = np.append(known, -1)[converted[known].get_indexer(convert(values))]
            index = np.where(index < 0, found, index)
    return index


def _convert_to_text(labels: Labels) -> Labels:
    return pd.Index(labels).astype(str).str.removesuffix(".0")


def _convert_to_numbers(labels: Labels) -> Labels:
    text = _convert_to_text(labels.astype(int) if labels.dtype == bool else labels)
    return pd.Index(pd.to_numeric(text, errors="coerce"))
