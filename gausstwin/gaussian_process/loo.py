"""Leave-one-out for inputs with duplicates."""

import numpy as np

from gausstwin.core.arrays import Array, Indices
from gausstwin.estimation.loo import LooResiduals, compute_residuals_from_leverage
from gausstwin.gaussian_process.aggregation import compute_weighted_means, find_most_precise
from gausstwin.gaussian_process.base import GPBackend


def compute_loo_residuals(backend: GPBackend, y: Array, sd: Array) -> LooResiduals:
    """Hold out each input's whole group, then restore all but one of its observations y ± sd."""
    aggregated, (residual, residual_sd) = backend.observations, backend.compute_loo_residuals()
    if aggregated.group_index is None:
        return LooResiduals(residual, residual_sd)
    group, group_count = aggregated.group_index, len(aggregated.y)
    if group_count == len(y):
        return LooResiduals(residual[group], residual_sd[group])
    predicted = np.flatnonzero(np.isfinite(residual_sd))
    prediction = (aggregated.y - residual)[predicted]
    prediction_sd = np.sqrt(np.maximum(residual_sd**2 - aggregated.sd**2, 0))[predicted]

    def restore_observations(index: Indices) -> tuple[Array, Array]:
        values, sds = np.append(prediction, y[index]), np.append(prediction_sd, sd[index])
        return compute_weighted_means(np.append(predicted, group[index]), values, sds, group_count)

    # An observation that is not the most precise of its group has a leverage of at most ½.
    mean, fitted_sd = restore_observations(np.arange(len(y)))
    result = compute_residuals_from_leverage(y - mean[group], fitted_sd[group], sd)
    result.sd[sd == 0], result.residual[sd == 0] = 0, 0
    most_precise = find_most_precise(group, sd, group_count)
    mean, fitted_sd = restore_observations(np.setdiff1d(np.arange(len(y)), most_precise))
    result.residual[most_precise] = y[most_precise] - mean
    result.sd[most_precise] = np.hypot(fitted_sd, sd[most_precise])
    return result
