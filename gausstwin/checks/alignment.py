"""Pair each variable of the draws with its truth, axis by axis and label by label."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray

from gausstwin.checks.reference import Reference
from gausstwin.checks.truth import (
    Distribution,
    HyperparameterTruth,
    Truth,
    get_free_names,
    get_variable_name,
    name_truths,
    validate_truth,
)
from gausstwin.core.arrays import Array, Data
from gausstwin.core.formatting import format_entry_name
from gausstwin.core.labels import (
    Coords,
    Labels,
    convert_labels_for_netcdf,
    create_index,
    get_label_indices,
)
from gausstwin.results.gaussian import Gaussian


@dataclass(frozen=True)
class AlignedDraws:
    """Draws of shape (chain, draw, size), in the order of the flattened truth."""

    name: str
    values: Array
    truth: Distribution
    labels: list[Labels]

    def format_label(self, index: int) -> str:
        """One coordinate as ArviZ would name it, such as `beta[GNP]`."""
        return format_entry_name(self.name, self.labels, index)


def align_draws(draws: Data, truth: Truth) -> tuple[list[AlignedDraws], list[str]]:
    """The variables to compare, and the names of those in the draws that have no truth."""
    validate_truth(truth)
    arrays = {
        name: _convert_to_chain_major(name, array)
        for name, array in _extract_arrays(draws, truth).items()
    }
    parts = name_truths(truth, {name: array.shape[2:] for name, array in arrays.items()}, "draws")
    variables = [_align_variable(name, arrays[name], part) for name, part in parts.items()]
    lengths = {variable.name: variable.values.shape[:2] for variable in variables}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"draws must have one number of chains and of draws, but has {lengths}")
    return variables, [name for name in arrays if name not in parts]


def find_sampler_failure(draws: Data, variables: list[AlignedDraws]) -> str:
    """Describe the run's divergences or duplicate chains; return "" if it has none."""
    stats = draws.children.get("sample_stats") if isinstance(draws, xarray.DataTree) else None
    if (
        stats is not None
        and "diverging" in stats
        and (divergence_count := int(stats["diverging"].sum()))
    ):
        return (
            f"{divergence_count:,} of the transitions diverged. Raise target_accept, or "
            "reparameterise."
        )
    for variable in variables:
        sd = 1.0 if isinstance(variable.truth, HyperparameterTruth) else variable.truth.sd
        if variable.values.dtype.kind == "f" and np.any(sd):
            chains = variable.values[..., np.argmax(sd)]
            varying_chains = chains[np.ptp(chains, axis=1) > 0]
            if len({chain.tobytes() for chain in varying_chains}) < len(varying_chains):
                return "Some chains are copies of each other. Give each its own seed."
    return ""


def _extract_arrays(draws: Data, truth: Truth) -> dict[str, Data]:
    if isinstance(draws, xarray.DataTree) and (groups := draws.children):
        if "posterior" not in groups:
            raise ValueError(f"draws has no posterior, only {list(groups)}; pass one of those")
        draws = groups["posterior"]
    if isinstance(draws, xarray.DataTree):
        draws = draws.data_vars
    if isinstance(draws, Mapping):
        if not draws:
            raise ValueError("draws has no variables; pass what the sampler returned")
        return dict(draws)
    name = str(draws.name or "") if isinstance(draws, xarray.DataArray) else ""
    if not isinstance(truth, Mapping):
        return {name or get_variable_name(truth) or "x": draws}
    names = get_free_names(truth) or list(truth)
    if name not in truth and len(names) != 1:
        raise ValueError(
            f"draws is one array, but truth has the variables {list(truth)}; pass "
            "{name: array}, or one variable's truth[name]"
        )
    return {name or names[0]: draws}


def _convert_to_chain_major(name: str, array: Data) -> Data:
    if not isinstance(array, xarray.DataArray):
        try:
            return np.ma.filled(array, np.nan) if np.ma.is_masked(array) else np.asarray(array)
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"draws of {name!r} do not form an array; cut the chains to one length"
            ) from error
    if not {"chain", "draw"} <= set(array.dims):
        raise ValueError(f"draws of {name!r} have dims {array.dims}; they need chain and draw")
    return array.transpose("chain", "draw", ...)


def _align_variable(name: str, array: Data, truth: Distribution) -> AlignedDraws:
    coords: Coords = truth.coords if isinstance(truth, Gaussian | Reference) else {}
    labels = list(coords.values()) or [range(length) for length in truth.shape]
    if array.dtype.kind not in "biuf":
        raise ValueError(f"draws of {name!r} have dtype {array.dtype}; they must be real numbers")
    if isinstance(array, xarray.DataArray) and array.ndim == 2 + len(truth.shape):
        other_dims = iter(dim for dim in array.dims[2:] if dim not in coords)
        dims = [dim if dim in array.dims else next(other_dims) for dim in coords] or array.dims[2:]
        array = array.transpose("chain", "draw", *dims)
        if array.shape[2:] == truth.shape:
            for axis, dim in enumerate(map(str, dims)):
                array, labels[axis] = _align_axis(name, array, dim, labels[axis], dim in coords)
    if array.ndim < 2 or _squeeze_shape(array.shape[2:]) != _squeeze_shape(truth.shape):
        raise ValueError(
            f"draws of {name!r} have shape {array.shape}, but the truth has shape {truth.shape}; "
            "the axes must be (chain, draw, *that shape). For one chain, pass draws[None]"
        )
    size = int(np.prod(truth.shape))
    return AlignedDraws(name, np.asarray(array).reshape(*array.shape[:2], size), truth, labels)


def _align_axis(
    name: str, array: Data, dim: str, expected: Labels, is_same_dim: bool
) -> tuple[Data, Labels]:
    """The draws in the truth's order along one axis, and the more informative labels."""
    actual, expected = (
        create_index(convert_labels_for_netcdf(array.get_index(dim))),
        create_index(convert_labels_for_netcdf(expected)),
    )
    default_labels = create_index(range(len(actual)))
    if actual.equals(expected):
        return array, expected
    is_permutation = actual.is_unique and expected.is_unique and expected.isin(actual).all()
    # 0, 1, 2, … are the default labels of an unlabelled axis.
    if actual.equals(default_labels) and not (
        is_permutation and is_same_dim and dim in array.coords
    ):
        return array, expected
    if expected.equals(default_labels) and not is_permutation:
        return array, actual
    order = get_label_indices(f"The draws' {name!r}, along {dim!r},", expected, actual)
    if not is_permutation:
        raise ValueError(f"{name!r} has repeated labels along {dim!r}; pass the draws as an array")
    return array.isel({dim: order}), expected


def _squeeze_shape(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]
