"""The trapezoidal rule on a uniform lattice, for up to three hyperparameters.

A scan covers nearly all of the prior. The lattice then extends wherever the density at its edge is
not negligible, and halves its step along each axis until it resolves the log density's curvature.
A mode of any width is found if its basin of attraction spans a step of the scan.
"""

import numpy as np
from scipy import integrate, interpolate, ndimage

from .summaries import PROBABILITIES, Quadrature

INITIAL_STEPS = {1: 0.05, 2: 0.4, 3: 0.7}  # by dimension
MAX_CURVATURE = 1.5  # per squared step; the rule's error on such a Gaussian is 4e-6
# 10,000 observations give a mode at most half of this in the scan. Larger second differences
# come from the far tails, where rounding in a singular kernel imitates modes.
MAX_MODE_CURVATURE = 2e4
LOG_DENSITY_CUTOFFS = {1: 30, 2: 25, 3: 17}  # below the maximum, by dimension
PADDING = 4  # nodes evaluated beyond the region that the posterior reaches
MAX_NODE_COUNT = 2e7


class Lattice:
    """`log_densities` is NaN at the nodes that have not been evaluated."""

    def __init__(self, integrand, step, rng):
        self.integrand, self.priors = integrand, list(integrand.priors.values())
        starts, stops = np.transpose([prior.get_scan_range() for prior in self.priors])
        self.steps = step * rng.uniform(0.85, 1, len(starts))
        self.origins = starts - self.steps * rng.random(len(starts))
        self.log_densities = np.full(((stops - starts) / self.steps + 2).astype(int), np.nan)
        self.evaluate_nodes(np.isnan(self.log_densities))

    def get_coordinates(self, axis):
        return self.origins[axis] + self.steps[axis] * np.arange(self.log_densities.shape[axis])

    def get_nodes(self, mask):
        """The hyperparameters' values, and the log prior density of their coordinates."""
        columns, log_priors = [], 0.0
        for axis, (prior, indices) in enumerate(zip(self.priors, np.nonzero(mask), strict=True)):
            values, log_derivatives = prior.transform_coordinate(self.get_coordinates(axis))
            columns.append(values[indices])
            log_priors += (prior.distribution.logpdf(values) + log_derivatives)[indices]
        return columns, log_priors

    def evaluate_nodes(self, mask):
        columns, log_priors = self.get_nodes(mask)
        log_densities = log_priors + self.integrand.evaluate_nodes(columns)[0]
        self.log_densities[mask] = np.fmax(log_densities, -1e300)

    def compute_bounds(self):
        """An upper estimate of the log density near each node, and each axis's curvature there.

        A narrow mode can lie between nodes, so a maximum along an axis is raised by twice the most
        that a parabola could gain, if concavity allows that much: at a plateau's edge it does not.
        """
        bounds, curvatures = self.log_densities.copy(), []
        for axis in range(bounds.ndim):
            values = np.moveaxis(self.log_densities, axis, 0)
            margin = np.full((2, *values.shape[1:]), np.nan)
            slopes = np.diff(values, axis=0, prepend=margin, append=margin)
            far_before, before, after, far_after = (slopes[i : i + len(values)] for i in range(4))
            curvature = np.minimum(abs(before - after), MAX_MODE_CURVATURE)
            limit = np.fmax(np.minimum(before, -far_after), np.minimum(far_before, -after))
            is_maximum = (before >= 0) & (after <= 0) & (limit > 0)
            bounds += np.moveaxis(
                np.where(is_maximum, np.minimum(curvature / 4, limit), 0), 0, axis
            )
            curvatures.append(np.moveaxis(curvature, 0, axis))
        return bounds, curvatures

    def extend_region(self, active):
        """Evaluate the neighbours of `active`, on a box that is cropped or padded to fit."""
        box = ndimage.find_objects(active.view(np.int8))[0]
        padded = tuple(slice(part.start, part.stop + 2 * PADDING) for part in box)
        if np.prod([part.stop - part.start for part in padded]) > MAX_NODE_COUNT:
            raise MemoryError(
                f"the lattice needs more than MAX_NODE_COUNT={MAX_NODE_COUNT:g} nodes"
            )
        self.origins += self.steps * [part.start - PADDING for part in box]
        self.log_densities = np.pad(self.log_densities, PADDING, constant_values=np.nan)[padded]
        region = ndimage.maximum_filter(np.pad(active, PADDING)[padded], 2 * PADDING + 1)
        self.evaluate_nodes(region & np.isnan(self.log_densities))

    def has_neighbours(self, active):
        """Whether every node within two steps of `active` has been evaluated."""
        pending = np.isnan(self.log_densities)
        return not np.any(active & ndimage.maximum_filter(pending, 5, mode="constant", cval=True))

    def halve_step(self, axis, active):
        """Returns `active` on the finer lattice."""
        self.steps[axis] /= 2
        self.log_densities = np.repeat(self.log_densities, 2, axis=axis)
        np.moveaxis(self.log_densities, axis, 0)[1::2] = np.nan
        return np.repeat(active, 2, axis=axis)

    def compute_quantiles(self, axis, weights):
        masses = weights.sum(axis=tuple(set(range(weights.ndim)) - {axis}))
        coordinates = self.get_coordinates(axis)
        spline = interpolate.CubicSpline(coordinates, np.log(masses + 1e-12))
        fine = np.linspace(coordinates[0], coordinates[-1], 32 * len(coordinates))
        cumulative = integrate.cumulative_trapezoid(np.exp(spline(fine)), initial=0)
        quantiles = np.interp(PROBABILITIES, cumulative / cumulative[-1], fine)
        return self.priors[axis].transform_coordinate(quantiles)[0]


def integrate_on_lattice(integrand, level, rng):
    """Each `level` has a finer step and a lower cutoff. `rng` shifts and scales the lattice."""
    dimension = len(integrand.priors)
    lattice = Lattice(integrand, INITIAL_STEPS[dimension] * 0.7**level, rng)
    cutoff = LOG_DENSITY_CUTOFFS[dimension] + 3 * level
    while True:
        peak = np.nanmax(lattice.log_densities)
        bounds, curvatures = lattice.compute_bounds()
        active = bounds > peak - cutoff
        if not lattice.has_neighbours(active):
            lattice.extend_region(active)
            continue
        weights = np.exp(bounds[active] - bounds[active].max())
        means = [np.average(curvature[active], weights=weights) for curvature in curvatures]
        if max(means) <= MAX_CURVATURE * 0.5**level:
            break
        lattice.extend_region(lattice.halve_step(np.argmax(means), active))

    active = lattice.log_densities > peak - cutoff
    weights = np.where(active, np.exp(lattice.log_densities - peak), 0)
    log_evidence = peak + np.log(weights.sum() * lattice.steps.prod())
    weights /= weights.sum()
    quantiles = [lattice.compute_quantiles(axis, weights) for axis in range(weights.ndim)]
    return Quadrature(log_evidence, lattice.get_nodes(active)[0], weights[active], quantiles)
