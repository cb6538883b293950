"""Null-space vectors, which are the cause of an improper posterior."""

import numpy as np
from scipy.linalg import lapack

from gausstwin.core.arrays import TINY, Array
from gausstwin.core.errors import ImproperError
from gausstwin.core.formatting import MAX_NAME_COUNT
from gausstwin.core.labels import Labels, format_label_at

GRAM_SHIFT = 1e-9  # far above a Gram matrix's rounding: definite after this shift means full rank
RANK_RTOL = 1e-14  # a smaller singular value, relative to the largest, is rounding error
NULL_VECTOR_RTOL = 1e-8  # a smaller entry of a computed null vector is rounding error


def find_null_vector(matrix: Array) -> Array | None:
    """Find v with matrix·v = 0 up to rounding and largest entry 1; return None at full rank."""
    column_count = matrix.shape[1]
    column_scale = np.abs(matrix).max(axis=0, initial=0)
    if not column_scale.all():
        return np.eye(1, column_count, int(np.argmin(column_scale))).ravel()
    scaled = matrix / column_scale
    scaled /= np.maximum(np.abs(scaled).max(axis=1, initial=0, keepdims=True), TINY)
    gram = scaled.T @ scaled
    if not column_count or not lapack.dpotrf(gram - GRAM_SHIFT * np.diag(gram.diagonal()))[1]:
        return None
    _, singular_values, right_vectors = np.linalg.svd(np.linalg.qr(scaled, mode="r"))
    if (
        len(singular_values) == column_count
        and singular_values[-1] > RANK_RTOL * singular_values[0]
    ):
        return None
    vector = right_vectors[-1]
    vector = np.where(np.abs(vector) > NULL_VECTOR_RTOL, vector, 0) / column_scale
    return np.asarray(vector / vector[np.argmax(np.abs(vector))])


def build_improper_error(
    direction: Array,
    name: str = "x",
    labels: Labels | None = None,
    remedy: str = "Add observations, or a proper prior",
) -> ImproperError:
    """Build the error that lists the non-zero entries of `direction`, a null vector of `name`."""
    labels = range(len(direction)) if labels is None else labels
    indices = np.flatnonzero(direction)
    terms = [
        f"{direction[i]:+.3g}·{name}[{format_label_at(labels, int(i))}]"
        for i in indices[:MAX_NAME_COUNT]
    ]
    return ImproperError(
        "The posterior is improper: too few observations, or collinear ones, leave the direction "
        f"{' '.join(terms)}{' …' * (len(indices) > MAX_NAME_COUNT)} free under a flat prior. "
        f"{remedy}",
        direction,
    )
