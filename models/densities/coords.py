"""Models whose dims carry the user's labels, in a form that samplers and netCDF accept."""

import pymc as pm

from gausstwin.core.labels import Coords, Labels, convert_labels_for_netcdf


def create_model(coords: Coords) -> pm.Model:
    """An empty model, which is not nested in another even if built inside its `with` block."""
    return pm.Model(
        coords={dim: convert_labels_for_netcdf(labels) for dim, labels in coords.items()},
        model=None,
    )


def add_dim(dim: str, labels: Labels) -> str:
    """Add a dimension to the current model, and return its name."""
    pm.modelcontext(None).add_coord(dim, convert_labels_for_netcdf(labels))
    return dim
