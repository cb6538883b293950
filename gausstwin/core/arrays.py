"""Array types, the memory limit for a dense array, and splitting into batches."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]
# Any, since a union would need a cast wherever the caller knows which member it holds.
type Matrix = Any  # an Array, or a SciPy sparse array
type Floats = Any  # one float, or an Array
type Data = Any  # any supported container: lists, NumPy, pandas, polars, xarray
type Seed = int | np.random.Generator | None

MAX_BYTES = 2**31  # an algorithm holds several such arrays, which must fit in a laptop's memory
BATCH_OPERATIONS = 1e8  # about 0.1 s; compiled code is interruptible only between batches
BATCH_ENTRIES = 2**21  # 16 MiB of temporary floats: enough to amortise the cost of a call
EPS = float(np.finfo(float).eps)
TINY = 1e-300  # replaces a zero divisor; its reciprocal is still finite
LOG_2PI = float(np.log(2 * np.pi))


def check_memory_limit(entry_count: float, description: str, remedy: str) -> None:
    """Raise if `entry_count` floats would exceed `MAX_BYTES`. Call it before allocating them."""
    if 8 * entry_count > MAX_BYTES:
        raise ValueError(
            f"{description} would need {8 * entry_count / 2**30:,.1f} GiB, and the limit for one "
            f"array is {MAX_BYTES / 2**30:g} GiB; {remedy}"
        )


def convert_to_dense(matrix: Matrix) -> Array:
    """Convert a sparse matrix to a NumPy array, within the memory limit."""
    if isinstance(matrix, np.ndarray):
        return matrix
    row_count, column_count = matrix.shape
    check_memory_limit(
        row_count * column_count,
        f"A dense {row_count:,} × {column_count:,} matrix",
        "use fewer rows",
    )
    return np.asarray(matrix.toarray(), dtype=float)


def get_batch_ranges(
    item_count: int, item_cost: float, batch_cost: float = BATCH_OPERATIONS
) -> list[tuple[int, int]]:
    """Return (start, stop) ranges that cover the items, each costing at most `batch_cost`."""
    size = max(1, int(batch_cost / max(item_cost, 1)))
    return [(start, min(start + size, item_count)) for start in range(0, item_count, size)]


def split_by_shapes[K](flat: Array, shapes: Mapping[K, tuple[int, ...]]) -> dict[K, Array]:
    """Split the last axis of `flat` into consecutive arrays of these shapes.

    >>> split_by_shapes(np.arange(3.0), {"mu": (), "x": (2,)})
    {'mu': array(0.), 'x': array([1., 2.])}
    """
    parts, start = {}, 0
    for key, shape in shapes.items():
        stop = start + prod(shape)
        parts[key] = flat[..., start:stop].reshape((*flat.shape[:-1], *shape))
        start = stop
    return parts
