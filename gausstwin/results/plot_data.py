"""What a plot shows besides the result: its horizontal axis, its observations and MCMC draws."""

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import pandas as pd

from gausstwin import arguments
from gausstwin.core.arrays import Array, Data, Indices
from gausstwin.core.formatting import format_label_column
from gausstwin.core.labels import DAY, create_index
from gausstwin.inputs import validation
from gausstwin.inputs.containers import parse_time_index
from gausstwin.results.summary import format_entry_labels, get_axis_labels

if TYPE_CHECKING:
    from gausstwin.results.discrete import Discrete
    from gausstwin.results.gaussian import Gaussian
    from gausstwin.results.posterior import Posterior

GRID_POINT_COUNT = 300  # a curve through fewer points shows its straight segments
MAX_LABEL_COLUMN_COUNT = 2  # whose values fit in one tick label


class CurvePlotData(NamedTuple):
    """A Gaussian along an `axis`, and observations `y` of it at `locations` on that axis."""

    result: Gaussian
    axis: pd.Index
    locations: pd.Index
    y: Array
    title: str
    has_text_labels: bool = False  # whether the axis holds indices instead of text labels


def build_curve_plot_data(result: Gaussian, x: Data, at: Data, *, sampled: bool) -> CurvePlotData:
    """The curve to draw: the entries themselves, or the function that they predict `at`."""
    data = getattr(result, "data", None)
    title = getattr(data or result, "title", "") or getattr(result, "name", "")
    if (table := getattr(result, "table", None)) is not None:  # the rows of an additive model
        x = table.find_only_input() if x is None else x
        x = table.get_column(x) if isinstance(x, str) else x
    if x is None and not sampled and hasattr(result, "build_fine_curve"):
        result = result.build_fine_curve()
    if at is None and x is None and not sampled:
        at = _build_fine_grid(data)
    if at is None:
        axis, (nodes, y) = _get_horizontal_axis(result, x), _get_node_observations(data)
        text = x is None and any(
            create_index(each).dtype.kind == "O" for each in result.coords.values()
        )
        return CurvePlotData(
            result, axis, axis[nodes], y, title, text and isinstance(axis, pd.RangeIndex)
        )
    if (fitted := _get_single_input(data)) is None or x is not None:
        raise ValueError(
            "at gives new inputs to a regression or gp on one input; for anything else, use "
            ".predict(new).plot(x=...)"
        )
    posterior = cast("Posterior", result)  # only a posterior has data
    data = posterior.data
    if isinstance(data, arguments.GPArguments):
        new = data.parse_new_inputs(at)
        axis = _convert_to_axis(new.x[:, 0] if new.dates is None else new.dates, fitted.name)
    else:
        axis, title = (
            _convert_to_axis(data.build_design_matrix(at)[0][:, -1], fitted.name),
            data.title or "y",
        )
    return CurvePlotData(
        posterior.predict(at), axis, fitted[data.observed], data.y[data.observed], title
    )


def order_intervals(result: Gaussian, is_labelled: bool) -> Indices:
    """The flat indices from top to bottom. A term's are by effect, and by mean if unlabelled."""
    indices = np.arange(result.size)
    if not is_formula_term(result):
        return indices
    by_effect = indices.reshape(result.shape[0], -1).T
    ranks = np.ravel(result.mean)[by_effect].argsort(axis=1, kind="stable")
    return (by_effect if is_labelled else np.take_along_axis(by_effect, ranks, axis=1)).ravel()


def is_formula_term(result: Gaussian) -> bool:
    """Whether it is one of the random terms of an additive model."""
    return hasattr(result, "plot_kind") and "feature" not in result.coords


def format_interval_labels(result: Gaussian, indices: Indices) -> list[str]:
    """The entries' labels. A table's rows are labelled by the few inputs that vary among them."""
    table = getattr(result, "table", None)
    names = [] if table is None else table.list_varying_inputs()
    if table is None or not 0 < len(names) <= MAX_LABEL_COLUMN_COUNT:
        return format_entry_labels(result, indices)
    columns = [format_label_column(table.get_column(name).iloc[indices]) for name in names]
    return [", ".join(labels) for labels in zip(*columns, strict=True)]


def _build_fine_grid(data: Any) -> Data:
    """A fine grid through the inputs of a Gaussian process that has few of them."""
    if (
        not isinstance(data, arguments.GPArguments)
        or data.x.shape[1] > 1
        or len(data.x) > GRID_POINT_COUNT
    ):
        return None
    grid = np.linspace(data.x.min(), data.x.max(), GRID_POINT_COUNT)
    if (dates := data.points.dates) is None:
        return np.union1d(grid, data.x)
    return dates.append(pd.Index([data.points.origin + DAY * days for days in grid[1:-1]]))


def _get_single_input(data: Any) -> pd.Index | None:
    if isinstance(data, arguments.GPArguments) and data.x.shape[1] == 1:
        (column,), dates = data.points.columns, data.points.dates
        return _convert_to_axis(data.x[:, 0] if dates is None else dates, column or None)
    if isinstance(data, arguments.RegressionArguments) and data.X.shape[1] == 1:
        return _convert_to_axis(data.X[:, 0], data.columns[0] or None)
    return None


def _get_horizontal_axis(result: Gaussian, x: Data) -> pd.Index:
    size, data, axes = result.size, getattr(result, "data", None), get_axis_labels(result)
    if x is not None:
        dates = parse_time_index(x)
        labels = validation.parse_finite_array("x", x).values.ravel() if dates is None else dates
        if len(labels) != size:
            raise ValueError(f"x has {len(labels)} values; give one for each of the {size} entries")
        return _convert_to_axis(labels, getattr(x, "name", None))
    if isinstance(data, arguments.GPArguments) and (fitted := _get_single_input(data)) is not None:
        return fitted
    dim, labels = next(iter(axes.items())) if len(axes) == 1 else ("entry", range(size))
    axis = _convert_to_axis(labels, None)
    return axis.rename(axis.name or (None if axis.dtype.kind == "M" else dim))


def _convert_to_axis(labels: Any, name: Any) -> pd.Index:
    """Numbers or dates; indices, if the labels are neither."""
    axis = pd.Index(labels)
    name = name or axis.name
    if axis.dtype.kind == "O" and (dates := parse_time_index(axis)) is not None:
        axis = dates
    if axis.dtype.kind == "m":
        axis, name = axis / DAY, "days"
    return (axis if axis.dtype.kind in "iufM" else pd.RangeIndex(len(axis))).rename(name)


def _get_node_observations(data: Any) -> tuple[Any, Array]:
    """The observations that are each of one node, and those nodes."""
    has_node_rows = isinstance(data, arguments.SmoothArguments | arguments.GPArguments)
    if not has_node_rows and not hasattr(data, "formula"):
        return [], np.empty(0)
    if (A := getattr(data, "A", None)) is None:
        return data.observed, data.y[data.observed]
    single = np.flatnonzero(data.observed & ((A != 0).sum(axis=1) == 1))
    return A[single].nonzero()[1], data.y[single] / A[single].sum(axis=1)


def parse_draws(draws: Any, result: Gaussian | Discrete) -> Array | None:
    """One flattened draw of the Gaussian's variable to a row."""
    if draws is None:
        return None
    if hasattr(draws, "data_vars"):
        draws = _find_variable(draws.get("posterior", draws.get("predictions", draws)), result)
    if {"chain", "draw"} <= set(getattr(draws, "dims", ())):
        draws = draws.transpose("chain", "draw", ...)
    elif "sample" in getattr(draws, "dims", ()):  # as from arviz.extract
        draws = draws.transpose("sample", ...)
    values: Array = validation.parse_finite_array("draws", draws).values
    leading = values.ndim - len(result.shape)
    if leading not in (1, 2) or values.shape[leading:] != result.shape or not values.size:
        raise ValueError(
            f"draws has shape {values.shape}; give (chain, draw) or (draw,) and then {result.shape}"
        )
    return values.reshape(-1, int(np.prod(result.shape)))


def _find_variable(group: Any, result: Gaussian | Discrete) -> Any:
    def get_shape(draws: Any) -> tuple[int, ...]:
        return tuple(n for dim, n in draws.sizes.items() if dim not in ("chain", "draw", "sample"))

    names = [name for name, draws in group.data_vars.items() if get_shape(draws) == result.shape]
    name = getattr(result, "name", "f")
    if name not in names and len(names) != 1:
        raise ValueError(
            f"draws has {len(names)} variables of shape {result.shape} among "
            f"{list(group.data_vars)}; pass one, as draws.posterior[name]"
        )
    return group[name if name in names else names[0]]
