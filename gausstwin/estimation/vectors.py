"""Vector observations yᵢ ~ N(x, Rᵢ) as independent rows."""

from collections.abc import Iterator

import numpy as np

from gausstwin import arguments
from gausstwin.core.arrays import Indices
from gausstwin.linalg.covariance import compute_decorrelating_transforms
from gausstwin.linalg.systems import LeastSquaresSystem, stack_systems


def iterate_groups(
    data: arguments.VectorMeanArguments, indices: Indices
) -> Iterator[tuple[Indices, LeastSquaresSystem]]:
    """Yield groups of G observations with the same k components, and their decorrelated rows.

    The targets have shape (G, k). Under one shared covariance, the rest has 1 in place of G.
    """
    observed, groups = ~np.isnan(data.y[indices]), [indices]
    if not (observed == observed[:1]).all():
        pattern = np.unique(observed, axis=0, return_inverse=True)[1].ravel()
        ordered = indices[np.argsort(pattern, kind="stable")]
        groups = np.split(ordered, np.bincount(pattern).cumsum()[:-1])
    for group in groups:
        if len(group) and (mask := ~np.isnan(data.y[group[0]])).any():
            cov = data.noise_cov[group] if data.noise_cov.ndim == 3 else data.noise_cov[None]
            combinations, sd = compute_decorrelating_transforms(cov[:, mask][:, :, mask])
            targets = np.matvec(combinations, data.y[group][:, mask])
            yield group, LeastSquaresSystem(combinations @ np.eye(len(mask))[mask], targets, sd)


def stack_observations(data: arguments.VectorMeanArguments, indices: Indices) -> LeastSquaresSystem:
    """The lecture's stacked system: an identity matrix for each observation at `indices`."""
    size = data.y.shape[1]
    parts = [LeastSquaresSystem(np.empty((0, size)), np.empty(0), np.empty(0))]
    for _, (matrix, targets, sd) in iterate_groups(data, indices):
        matrix = np.broadcast_to(matrix, (*targets.shape, size)).reshape(-1, size)
        parts.append(
            LeastSquaresSystem(matrix, targets.ravel(), np.broadcast_to(sd, targets.shape).ravel())
        )
    return stack_systems(*parts)
