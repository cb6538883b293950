"""The three rules of probability on a discrete table, each also under a further condition.

A table holds probabilities or counts, with one axis per variable. Axes go by position, or by name
in a pandas table (`pandas.crosstab`) or an xarray DataArray; labelled tables give labelled results.
"""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gausstwin.core.arrays import Data
from gausstwin.inputs import validation

if TYPE_CHECKING:
    from xarray import DataArray

type Axes = int | str | Sequence[int | str]


def marginalise(table: Data, over: Axes, *, given: Axes = ()) -> Any:
    """Sum variables out: f(x | z) = ∑ f(x, y | z), over y.

    Parameters
    ----------
    table : array
        The joint probabilities, or counts.
    over : axis or axes
        The variables to sum out, whose axes are dropped.
    given : axis or axes
        A further condition. The result sums to 1 for each of its values.

    Examples
    --------
    >>> marginalise([[1, 3], [2, 4]], over=1)
    array([0.4, 0.6])
    """
    joint, summed_dims, given_dims = _parse_table(table, over=over, given=given)
    return _convert_to_input_type(table, _normalise_table(joint.sum(summed_dims), given_dims))


def condition(table: Data, on: Axes, value: Any = None) -> Any:
    """Slice and renormalise: f(y | x, z) = f(x, y | z) / f(x | z).

    Parameters
    ----------
    table : array
        The joint probabilities, or counts.
    on : axis or axes
        The conditioning variables. Name several for a further condition.
    value : label, or one per axis of `on`
        Their values. If omitted, the result has the table's shape and holds the
        conditional for every value, with NaN where a value has probability 0.

    Examples
    --------
    >>> condition([[1, 3], [2, 2]], on=0)
    array([[0.25, 0.75],
           [0.5 , 0.5 ]])
    >>> condition([[1, 3], [2, 2]], on=1, value=1)
    array([0.6, 0.4])
    """
    joint, given_dims = _parse_table(table, on=on)
    result = _normalise_table(joint, given_dims)
    if value is None:
        return _convert_to_input_type(table, result)
    try:
        result = result.sel(dict(zip(given_dims, _convert_to_list(value), strict=True)), drop=True)
    except KeyError, IndexError, TypeError, ValueError:
        raise ValueError(
            f"value is {value!r}; give one of the table's labels for each axis in on={on!r}"
        ) from None
    if result.isnull().any():
        raise ValueError(f"value is {value!r}, which has probability 0; choose another")
    return _convert_to_input_type(table, result)


def factorise(table: Data, first: Axes, *, given: Axes = ()) -> tuple[Any, Any]:
    """Factorise a joint distribution: f(x, y | z) = f(x | z) f(y | x, z).

    Parameters
    ----------
    table : array
        The joint probabilities, or counts.
    first : axis or axes
        The variables of the first factor, x.
    given : axis or axes
        A further condition, z.

    Returns
    -------
    marginal, conditional
        For a plain array the marginal keeps axes of length 1, so that the two multiply.

    Examples
    --------
    >>> f_x, y_given_x = factorise([[1, 3], [2, 4]], first=0)
    >>> f_x * y_given_x
    array([[0.1, 0.3],
           [0.2, 0.4]])
    """
    joint, first_dims, given_dims = _parse_table(table, first=first, given=given)
    other_dims = [axis for axis in joint.dims if axis not in first_dims + given_dims]
    marginal = _normalise_table(joint.sum(other_dims, keepdims=not _is_labelled(table)), given_dims)
    return _convert_to_input_type(table, marginal), _convert_to_input_type(
        table, _normalise_table(joint, first_dims + given_dims)
    )


def _normalise_table(joint: DataArray, given_dims: list[Hashable]) -> DataArray:
    """Scale the table to sum to 1 for each value of `given_dims`."""
    total = joint.sum([axis for axis in joint.dims if axis not in given_dims])
    return joint / total.where(total > 0)


def _parse_table(table: Data, **arguments: Axes) -> tuple[Any, ...]:
    """Return the table as a DataArray, followed by the dims that each argument selects."""
    import xarray as xr

    parsed = validation.parse_finite_array("table", table)
    validation.raise_on_invalid_entry(
        "table", parsed, parsed.values < 0, "a probability or a count cannot be negative"
    )
    if not parsed.values.any():
        raise ValueError("table has no positive entry; give probabilities or counts")
    is_labelled = _is_labelled(table)
    joint = (
        xr.DataArray(table).copy(data=parsed.values) if is_labelled else xr.DataArray(parsed.values)
    )
    dim_by_axis: dict[Any, Hashable] = {name: name for name in joint.dims}
    dim_by_axis |= {i: joint.dims[i] for i in range(-joint.ndim, joint.ndim)}
    selections: list[list[Hashable]] = []
    for argument, axes in arguments.items():
        selections.append([dim_by_axis.get(axis) for axis in _convert_to_list(axes)])
        selected_dims = [name for selection in selections for name in selection]
        if None in selected_dims or len(set(selected_dims)) < len(selected_dims):
            choices = list(joint.dims if is_labelled else range(joint.ndim))
            raise ValueError(f"{argument} is {axes!r}; name each axis once at most, from {choices}")
    return joint, *selections


def _convert_to_list(value: Any) -> list[Any]:
    return list(value) if np.ndim(value) else [value]


def _is_labelled(table: Data) -> bool:
    return hasattr(table, "dims") or hasattr(table, "iloc")


def _convert_to_input_type(table: Data, result: DataArray) -> Any:
    if not _is_labelled(table):
        return result.values[()]
    return result if hasattr(table, "dims") else result.to_pandas()
