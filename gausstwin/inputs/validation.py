"""Parsing and validation of each kind of argument. Every error names the argument."""

import numpy as np

from gausstwin.core.arrays import Array, Data, Indices, Mask, Matrix
from gausstwin.core.formatting import MAX_NAME_COUNT
from gausstwin.core.labels import (
    Labels,
    create_index,
    format_label_at,
    get_common_labels,
    get_label_indices,
    has_names,
)
from gausstwin.inputs.containers import LabelledArray as LabelledArray
from gausstwin.inputs.containers import get_series_name
from gausstwin.inputs.containers import parse_labelled_array as parse_labelled_array

# Within these bounds, a product of two variances neither overflows nor underflows.
MIN_SD, MAX_SD = 1e-70, 1e70


def raise_on_invalid_entry(name: str, table: LabelledArray, is_invalid: Mask, rule: str) -> None:
    """Raise for the first entry in `is_invalid`, naming its location, its value and the `rule`."""
    if not is_invalid.any():
        return
    index = tuple(int(i) for i in np.argwhere(is_invalid)[0])
    axes = zip(("row", "column"), (table.index, table.columns), index, strict=False)
    location = ", ".join(f"{axis} {format_label_at(labels, i)}" for axis, labels, i in axes)
    raise ValueError(
        f"{name} is {table.values[index]:g}{' at ' * bool(location)}{location}; {rule}"
    )


def parse_finite_array(name: str, data: Data) -> LabelledArray:
    """Parse an array whose entries must all be finite."""
    table = parse_labelled_array(name, data)
    _check_finite(name, table)
    return table


def _check_finite(name: str, table: LabelledArray) -> None:
    flat = table.values.ravel("K")
    with np.errstate(all="ignore"):
        if flat @ flat < MAX_SD**2:  # one BLAS call accepts the usual case
            return
    rule = f"it must be finite and within ±{MAX_SD:g}. Drop or replace that value"
    raise_on_invalid_entry(name, table, ~(np.abs(table.values) <= MAX_SD), rule)


def parse_observations(data: Data, ndim: int = 1, name: str = "y") -> LabelledArray:
    """Parse observations to an array of `ndim` dimensions, with NaN for the missing ones."""
    table = parse_labelled_array(name, data)
    y = table.values
    if y.size == 0:
        raise ValueError(f"{name} is empty, with shape {y.shape}; give at least one observation")
    if ndim == 1 and (y.ndim == 0 or y.shape[1:] == (1,)):
        table = LabelledArray(y.ravel(), table.index if y.ndim else range(1), range(0))
    elif ndim == 2 and y.ndim == 1:
        table = LabelledArray(y[None], range(1), table.index)
    elif y.ndim != ndim:
        remedy = "pass one series" if ndim == 1 else "pass one row per observation"
        raise ValueError(f"{name} must have {ndim} dimension(s), not shape {y.shape}; {remedy}")
    y = table.values
    if np.fmax.reduce(y, None) > MAX_SD or np.fmin.reduce(y, None) < -MAX_SD:
        rule = f"it must be finite and within ±{MAX_SD:g}. Mark a missing observation with NaN"
        raise_on_invalid_entry(name, table, np.abs(y) > MAX_SD, rule)
    return table


def parse_matrix(
    name: str, data: Data, *, vector_is: str = "column", sparse: bool = False
) -> LabelledArray:
    """Parse a finite matrix. A vector becomes one row or one column, according to `vector_is`."""
    if sparse and hasattr(data, "tocsr"):
        from scipy.sparse import csr_array

        values = csr_array(data, dtype=float, copy=True)
        parse_finite_array(f"a stored entry of {name}", values.data)
        return LabelledArray(values, range(values.shape[0]), range(values.shape[1]))
    values, index, columns = parse_finite_array(name, data)
    if values.ndim > 2 or values.size == 0:
        raise ValueError(f"{name} must be a non-empty matrix, not of shape {values.shape}")
    if values.ndim == 2:
        return LabelledArray(values, index, columns)
    index = index if values.ndim else range(1)
    if vector_is == "row":
        return LabelledArray(values.reshape(1, -1), range(1), index)
    title = get_series_name(data)
    return LabelledArray(values.reshape(-1, 1), index, create_index([title]) if title else range(1))


def align_row_labels(name: str, index: Labels, y: LabelledArray) -> Labels:
    """Return the labels that `index`, the rows of the argument `name`, shares with `y`."""
    if len(index) != len(y.index):
        raise ValueError(
            f"{name} has {len(index)} rows but y has {len(y.index)} observations; "
            f"give one row of {name} per observation"
        )
    return get_common_labels(**{name: index, "y": y.index})


def parse_design(
    name: str, data: Data, y: Data, *, sparse: bool = False
) -> tuple[LabelledArray, LabelledArray]:
    """Parse a design matrix and its observations, and give both the row labels that they share."""
    observations = parse_observations(y)
    if hasattr(data, "variable") and data.ndim == 2 and data.dims[1:] == getattr(y, "dims", None):
        data = data.T  # xarray identifies axes by name, not by order
    has_many_rows = len(observations.index) > 1
    table = parse_matrix(name, data, vector_is="column" if has_many_rows else "row", sparse=sparse)
    labels = align_row_labels(name, table.index, observations)
    return table._replace(index=labels), observations._replace(index=labels)


def reorder_by_label(name: str, values: Matrix, value_labels: Labels, labels: Labels) -> Matrix:
    """Reorder the last axis from `value_labels` to `labels`, if both are named."""
    return (
        values[..., _find_permutation(name, value_labels, labels)]
        if _are_both_named(value_labels, labels)
        else values
    )


def _are_both_named(value_labels: Labels, labels: Labels) -> bool:
    """Return whether to align by label. A default index counts only against integer labels."""
    if isinstance(value_labels, range) or isinstance(labels, range):
        return False
    return has_names(value_labels) or (hasattr(labels, "equals") and labels.dtype.kind in "iu")


def _find_permutation(name: str, value_labels: Labels, labels: Labels) -> Indices:
    order = get_label_indices(name, labels, value_labels)
    if len(unused := np.setdiff1d(np.arange(len(value_labels)), order)):
        raise ValueError(
            f"{name} has the label {format_label_at(value_labels, unused[0])}, which matches "
            f"nothing; "
            f"the labels begin {list(labels[:MAX_NAME_COUNT])}. Drop it"
        )
    return order


def _align_vector(name: str, table: LabelledArray, labels: Labels, item_name: str) -> LabelledArray:
    """Validate a scalar or one value per label.

    Per-observation values must be in the order of `labels`; other values are reordered by name.
    """
    values, index, _ = table
    if values.ndim == 0:
        return table
    is_per_observation = item_name == "observation"
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if not is_per_observation and values.ndim == 1:
        values, index = reorder_by_label(name, values, index, labels), labels
    if values.shape != (len(labels),):
        raise ValueError(
            f"{name} must be one number or one per {item_name} ({len(labels)}), "
            f"not of shape {table.values.shape}"
        )
    if is_per_observation:
        index = get_common_labels(y=labels, **{name: index})
    return LabelledArray(values, index, range(0))


def parse_vector(name: str, data: Data, labels: Labels, item_name: str = "variable") -> Array:
    """Parse a finite scalar or vector, and broadcast it to one value per label."""
    values = _align_vector(name, parse_finite_array(name, data), labels, item_name).values
    return np.broadcast_to(values, len(labels)).copy()


def parse_float(name: str, data: Data) -> float:
    """Parse one finite number."""
    values = parse_finite_array(name, data).values
    if values.size != 1:
        raise ValueError(f"{name} must be one number, not of shape {values.shape}")
    return float(values.item())


def parse_positive_float(name: str, data: Data, maximum: float = MAX_SD) -> float:
    """Parse one number between 1/maximum and maximum."""
    values = parse_labelled_array(name, data).values
    if values.size != 1:
        raise ValueError(f"{name} must be one number, not of shape {values.shape}")
    if not 1 / maximum <= values.item() <= maximum:
        raise ValueError(
            f"{name} is {values.item():g}; it must be positive and finite, from {1 / maximum:g} "
            f"to {maximum:g}. Omit it to have it inferred"
        )
    return float(values.item())


def parse_noise_sd(data: Data, y: LabelledArray) -> float | Array | None:
    """Parse one noise sd, or one per observation. Entries at missing observations are ignored."""
    if data is None:
        return None
    table = _align_vector(
        "noise_sd", parse_labelled_array("noise_sd", data), y.index, "observation"
    )
    if table.values.ndim and not _is_in_sd_range(table.values):
        table.values[np.isnan(y.values)] = 1.0
    remedy = "Use 0 for a noise-free observation, and NaN in y for a missing one"
    return _validate_sds("noise_sd", table, remedy)


def parse_prior_sd(data: Data, labels: Labels) -> float | Array | None:
    """Parse one prior sd, or one per variable. 0 fixes a variable, and infinity is a flat prior."""
    if data is None:
        return None
    table = _align_vector("prior_sd", parse_labelled_array("prior_sd", data), labels, "variable")
    return _validate_sds("prior_sd", table, "Use np.inf for a flat prior", flat=True)


def _is_in_sd_range(sd: Array) -> bool:
    return bool(sd.min() >= MIN_SD and sd.max() <= MAX_SD)


def _validate_sds(
    name: str, table: LabelledArray, remedy: str, *, flat: bool = False
) -> float | Array:
    sd: Array = table.values
    if not (MIN_SD <= float(sd) <= MAX_SD if sd.ndim == 0 else _is_in_sd_range(sd)):
        is_valid = ((sd >= MIN_SD) & (sd <= MAX_SD)) | (sd == 0) | (flat & (sd == np.inf))
        rule = f"an sd must be 0 or positive, from {MIN_SD:g} to {MAX_SD:g}. {remedy}"
        raise_on_invalid_entry(name, table, ~is_valid, rule)
    return sd if sd.ndim else float(sd)


def parse_covariance(name: str, data: Data, labels: Labels, *, flat: bool = False) -> Array:
    """Parse a covariance: to shape (n,) from one variance or a diagonal, else to (n, n).

    With `flat`, an infinite variance on the diagonal is a flat prior.
    """
    from gausstwin.inputs.covariances import check_covariance  # defers the import of SciPy

    table, size = parse_labelled_array(name, data), len(labels)
    cov = table.values
    if cov.shape not in ((), (size,), (size, size)):
        raise ValueError(
            f"{name} must be one variance, {size} variances or a {size} × {size} matrix, "
            f"not of shape {cov.shape}"
        )
    axes = (table.index, table.columns)[: cov.ndim]
    named_labels = next(filter(has_names, axes), table.index)  # one named axis labels both
    labels = named_labels if isinstance(labels, range) and has_names(named_labels) else labels
    for axis, value_labels in enumerate(axes):
        if _are_both_named(
            value_labels := value_labels if has_names(value_labels) else named_labels, labels
        ):
            cov = cov.take(_find_permutation(name, value_labels, labels), axis)
    table = LabelledArray(cov, labels, labels)
    is_diagonal = np.eye(size, dtype=bool) if cov.ndim == 2 else np.True_
    is_invalid = ~(np.abs(cov) <= MAX_SD**2) & ~(flat & is_diagonal & (cov == np.inf))
    raise_on_invalid_entry(
        name, table, is_invalid, "a covariance must be finite" + flat * ", except a flat variance"
    )
    raise_on_invalid_entry(name, table, is_diagonal & (cov < 0), "a variance cannot be negative")
    if cov.ndim < 2:
        return np.broadcast_to(cov, size).copy()
    is_flat = np.isinf(cov.diagonal())
    rule = "a variable with a flat prior has no covariance with the others. Set it to 0"
    raise_on_invalid_entry(
        name, table, ~is_diagonal & (is_flat | is_flat[:, None]) & (cov != 0), rule
    )
    check_covariance(name, np.where(np.isinf(cov), 1.0, cov))
    return np.asarray((cov + cov.T) / 2)


def parse_integer(name: str, value: object, minimum: int = 0) -> int:
    """Validate an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} is {value!r}; it must be an integer, at least {minimum}")
    return int(value)


def parse_probability(name: str, value: Data) -> float:
    """Parse a probability strictly between 0 and 1."""
    prob = parse_float(name, value)
    if not 0 < prob < 1:
        raise ValueError(f"{name} is {prob:g}; it must lie between 0 and 1, such as 0.95")
    return prob
