"""Results in ArviZ's forms: a DataTree of draws, and leave-one-out scores."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gausstwin.core.arrays import Array, Seed, check_memory_limit
from gausstwin.core.labels import OBSERVATION_DIM, Coords, convert_labels_for_netcdf
from gausstwin.inputs import validation

if TYPE_CHECKING:
    from xarray import DataTree

    from gausstwin.results.discrete import Discrete
    from gausstwin.results.elpd import ExactLOO
    from gausstwin.results.gaussian import Gaussian


def parse_chain_shape(draws: int, chains: int, size: int) -> tuple[int, int]:
    """Validate a request for draws of `size` values, and return (chains, draws)."""
    draws, chains = (
        validation.parse_integer("draws", draws, 1),
        validation.parse_integer("chains", chains, 1),
    )
    description = f"{chains} × {draws:,} draws of {size:,} values"
    remedy = "ask for fewer draws, or use .marginal first"
    check_memory_limit(chains * draws * size, description, remedy)
    return chains, draws


def draw_chains(result: Gaussian | Discrete, draws: int, chains: int, rng: Seed) -> NDArray[Any]:
    """Independent draws, of shape (chains, draws, *result.shape)."""
    chains, draws = parse_chain_shape(draws, chains, prod(result.shape))
    return result.sample(chains * draws, rng=rng).reshape(chains, draws, *result.shape)


def build_datatree(
    groups: Mapping[str, Mapping[str, Any]],
    *,
    dims: Mapping[str, Sequence[str]],
    coords: Coords,
    **attrs: str | float,
) -> DataTree:
    """A DataTree that saves as netCDF, from arrays by group and by name.

    Draws have shape (chain, draw, ...), and `dims` names the axes after those two.
    """
    from arviz_base import from_dict

    tree: DataTree = from_dict(
        groups,
        sample_dims=["chain", "draw"],
        dims={name: list(axes) for name, axes in dims.items()},
        coords={dim: convert_labels_for_netcdf(labels) for dim, labels in coords.items()},
        attrs={"posterior": {"inference_library": "gausstwin", **attrs}},
        check_conventions=False,
    )
    return tree


def build_elpd_data(pointwise: Array, coords: Coords, fitted: Array | None = None) -> ExactLOO:
    """Exact leave-one-out log densities, in the form that `arviz.compare` takes.

    `fitted` holds the observations' log densities with none held out. It gives the effective number
    of parameters, which is otherwise NaN.
    """
    import xarray as xr

    from gausstwin.results.elpd import ExactLOO

    if not len(pointwise):
        raise ValueError("y has no observation to leave out; every entry is missing")
    labels = {dim: convert_labels_for_netcdf(each) for dim, each in coords.items()}
    return ExactLOO(
        elpd=float(np.sum(pointwise)),
        se=float(np.sqrt(len(pointwise) * np.var(pointwise, ddof=int(len(pointwise) > 1)))),
        p=np.nan if fitted is None else float(np.sum(fitted - pointwise)),
        n_samples=0,
        n_data_points=len(pointwise),
        scale="log",
        warning=False,
        good_k=None,
        elpd_i=xr.DataArray(pointwise, labels, list(labels) or [OBSERVATION_DIM], name="y"),
    )
