"""Observations at the same input, aggregated into one."""

from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Indices
from gausstwin.core.tolerances import NOISE_FREE_RTOL
from gausstwin.linalg.systems import LogLikelihoodTerms, build_contradiction_error


class AggregatedObservations(NamedTuple):
    """Observations y ± sd at sorted, unique inputs x (n, d).

    `within_group` is the evidence of the duplicates' deviations from their means. `group_index`
    gives each original observation's row here, and is None if no row has moved.
    """

    x: Array
    y: Array
    sd: Array
    within_group: LogLikelihoodTerms
    group_index: Indices | None

    def scale_noise(self, factor: float) -> AggregatedObservations:
        """A copy with every noise sd multiplied by `factor`."""
        if factor == 1:
            return self
        return self._replace(sd=factor * self.sd, within_group=self.within_group.scale_sds(factor))


def find_unique_rows(x: Array) -> tuple[Array, Indices | None]:
    """The sorted, unique rows, and each row's index among them; None if that is the identity."""
    if x.shape[1] > 1:
        points, inverse = np.unique(x, axis=0, return_inverse=True)
    elif (x[1:] > x[:-1]).all():
        return x, None
    else:
        points, inverse = np.unique(x[:, 0], return_inverse=True)
    return points.reshape(-1, x.shape[1]), inverse.ravel()


def find_most_precise(group: Indices, sd: Array, group_count: int) -> Indices:
    """The index of each group's observation of smallest sd; −1 for an empty group."""
    min_sd, index = np.full(group_count, np.inf), np.full(group_count, -1)
    np.minimum.at(min_sd, group, sd)
    candidates = np.flatnonzero(sd == min_sd[group])
    index[group[candidates]] = candidates
    return index


def compute_weighted_means(
    group: Indices, y: Array, sd: Array, group_count: int
) -> tuple[Array, Array]:
    """Each group's precision-weighted mean and its sd, which is infinite for an empty group."""
    index = find_most_precise(group, sd, group_count)
    centre, min_sd = np.append(y, 0)[index], np.append(sd, np.inf)[index]
    weight = np.square(np.divide(min_sd[group], sd, out=np.ones(len(sd)), where=sd > 0))
    total = np.maximum(np.bincount(group, weight, group_count), 1)
    mean = centre + np.bincount(group, weight * (y - centre[group]), group_count) / total
    return mean, min_sd / np.sqrt(total)


def aggregate_duplicate_inputs(x: Array, y: Array, sd: Array) -> AggregatedObservations:
    """Sort the observations y ± sd at inputs x, and merge duplicates. None may be missing."""
    points, group = find_unique_rows(x)
    if group is None:
        return AggregatedObservations(points, y, sd, LogLikelihoodTerms(0, 0, 0), None)
    if len(points) == len(x):
        order = np.empty_like(group)
        order[group] = np.arange(len(group))
        return AggregatedObservations(
            points, y[order], sd[order], LogLikelihoodTerms(0, 0, 0), group
        )
    mean, mean_sd = compute_weighted_means(group, y, sd, len(points))
    deviation, noisy = np.abs(y - mean[group]), sd > 0
    if (conflict := ~noisy & (deviation > NOISE_FREE_RTOL * (abs(y) + abs(mean[group])))).any():
        raise build_contradiction_error(2 * float(deviation[conflict].max()))
    noisy_mean_sd = mean_sd[mean_sd > 0]
    within_group = LogLikelihoodTerms(
        np.square(deviation[noisy] / sd[noisy]).sum(),
        2 * (np.log(sd[noisy]).sum() - np.log(noisy_mean_sd).sum()),
        int(noisy.sum()) - len(noisy_mean_sd),
    )
    return AggregatedObservations(points, mean, mean_sd, within_group, group)
