"""Detection of dummy-coded levels that the fit never saw.

Prediction ignores columns that were not fitted. If such a column is another level of a fitted
categorical variable, ignoring it would silently predict its rows at the baseline level.
"""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from gausstwin.core.arrays import Array, Data, Mask
from gausstwin.core.formatting import format_label, format_names

type _Indicators = dict[Hashable, Mask]

_SEPARATOR = re.compile(r"[\W_]")  # between a variable's name and its level
_FLAG_PREFIXES = ("is_", "has_")  # by convention, these start the names of unrelated flags


def check_no_unseen_levels(
    columns: Sequence[Hashable],
    get_column: Callable[[Hashable], Data],
    fitted_columns: Sequence[Hashable],
    fitted_matrix: Array | None = None,
) -> None:
    """Raise if an unfitted column of `new` is another level of some fitted dummy columns.

    It is one if it and they hold only 0 and 1, no row has 1 in two of them, and either their
    names share a prefix, as in site_a and site_b, or they are adjacent and have no prefix.

    Parameters
    ----------
    columns, get_column
        The column names of `new`, which include `fitted_columns`, and a function that gets one.
    fitted_columns, fitted_matrix
        The fit's column names and, if they are available, its values.
    """
    fitted_indices = {column: index for index, column in enumerate(fitted_columns)}
    unfitted = _find_indicators([key for key in columns if key not in fitted_indices], get_column)
    if not any(indicator.any() for indicator in unfitted.values()):
        return
    dummies = _find_indicators(fitted_columns, get_column)
    fitted_dummies = dummies
    if fitted_matrix is not None:
        fitted_dummies = _find_indicators(
            list(dummies), lambda column: fitted_matrix[:, fitted_indices[column]]
        )
        dummies = {column: dummies[column] for column in fitted_dummies}
    for column, indicator in unfitted.items():
        if not indicator.any():
            continue
        adjacent_levels = _find_adjacent_levels(column, columns, dummies, unfitted)
        for levels in (*_find_prefixed_levels(column, dummies), adjacent_levels):
            if (
                levels
                and _are_exclusive([indicator, *(dummies[level] for level in levels)])
                and _are_exclusive([fitted_dummies[level] for level in levels])
            ):
                names = format_names([format_label(level, quote=True) for level in levels])
                raise ValueError(
                    f"new has the column {format_label(column, quote=True)}, a level that the fit "
                    f"never saw, beside the dummy column(s) {names}; its rows would be predicted "
                    "at the baseline level. Refit with that level or remove those rows. If the "
                    "column is the baseline level, or is unrelated, drop it"
                )


def _find_indicators(
    columns: Sequence[Hashable], get_column: Callable[[Hashable], Data]
) -> _Indicators:
    """Return the columns that hold only 0, 1 and NaN, as masks of their ones."""
    indicators = {}
    for column in columns:
        values = np.asarray(get_column(column))
        if values.ndim == 1 and values.dtype.kind in "biuf":
            is_one = values == 1
            if (is_one | (values == 0) | np.isnan(values)).all():
                indicators[column] = is_one
    return indicators


def _are_exclusive(indicators: list[Mask]) -> bool:
    return bool(np.sum(indicators, axis=0).max(initial=0) <= 1)


def _get_prefixes(column: Hashable) -> list[str]:
    """Return each prefix of a name that ends with a separator, since a level may contain one."""
    name = column if isinstance(column, str) else ""
    return [name[: separator.end()] for separator in _SEPARATOR.finditer(name)]


def _find_common_prefix(columns: list[Hashable]) -> str:
    shared = set.intersection(*(set(_get_prefixes(column)) for column in columns))
    return max(shared, key=len, default="")


def _find_prefixed_levels(column: Hashable, dummies: _Indicators) -> Iterator[list[Hashable]]:
    """Yield the dummy columns that share each prefix of `column`, longest prefix first."""
    for prefix in reversed(_get_prefixes(column)):
        levels = [level for level in dummies if str(level).startswith(prefix)]
        if not levels or prefix.lower() in _FLAG_PREFIXES:
            continue
        # A longer common prefix suggests another variable: home_site_a and home_site_b beside
        # home_owner. Then require what `get_dummies` gives, that each level occurs in some row.
        has_longer_prefix = len(levels) > 1 and _find_common_prefix(levels) != prefix
        if not has_longer_prefix or all(dummies[level].any() for level in levels):
            yield levels


def _find_adjacent_levels(
    column: Hashable, columns: Sequence[Hashable], dummies: _Indicators, unfitted: _Indicators
) -> list[Hashable]:
    """Find the mutually exclusive dummy columns around `column`, as `get_dummies(series)` gives.

    Their names are no evidence, so at least two are required, and each must occur in some row.
    """
    levels, index, is_covered = [], columns.index(column), unfitted[column]
    for neighbours in (reversed(columns[:index]), columns[index + 1 :]):
        for neighbour in neighbours:
            indicator = dummies.get(neighbour, unfitted.get(neighbour))
            if indicator is None or (indicator & is_covered).any():
                break
            is_covered = is_covered | indicator
            if neighbour in dummies and indicator.any():
                levels.append(neighbour)
    return [] if len(levels) < 2 or _find_common_prefix(levels) else levels
