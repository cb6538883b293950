"""Resolution of an indexer (positions, a slice, a mask or labels) to integer indices."""

from numbers import Integral

import numpy as np

from gausstwin.core.arrays import Data, Indices
from gausstwin.core.labels import Labels, create_index, get_label_indices


def resolve_indexer(labels: Labels, index: Data) -> Indices:
    """Return the integer indices that `index` selects, with the shape of `index`."""
    size = len(labels)
    if isinstance(index, slice):
        if not all(
            bound is None or isinstance(bound, Integral) for bound in (index.start, index.stop)
        ):
            index = create_index(labels).slice_indexer(index.start, index.stop, index.step)
        indices = np.arange(size)[index]
    elif (requested := np.asarray(index)).dtype.kind not in "biu" and requested.size:
        indices = create_index(labels).get_indexer(requested.ravel())
        if (indices < 0).any():
            indices = get_label_indices("the Gaussian", requested.ravel().tolist(), labels)
        indices = indices.reshape(requested.shape)
    else:
        indices = _resolve_integers(labels, requested)
    if not np.size(indices) or np.ndim(indices) > 1:
        raise ValueError(f"index is {index!r}; give some labels, or positions from 0 to {size - 1}")
    return np.asarray(indices, dtype=np.intp)


def _resolve_integers(labels: Labels, requested: Data) -> Indices:
    """Resolve a mask, or integers that may be positions or labels; raise if ambiguous."""
    try:
        indices = np.arange(len(labels))[requested]
    except IndexError:
        indices = np.arange(0)
    if (
        requested.dtype == bool
        or not hasattr(labels, "get_indexer")
        or labels.dtype.kind not in "iu"
    ):
        return indices
    label_indices = labels.get_indexer(requested.ravel()).reshape(requested.shape)
    if (label_indices < 0).any():
        return indices
    if np.size(indices) and not np.array_equal(indices, label_indices):
        raise ValueError(
            f"index is {requested.tolist()!r}, which could be positions or labels, and they "
            "differ; give a mask or a slice of positions, or the labels as floats"
        )
    return np.asarray(label_indices)
