"""What the two rules for integrating a density share: `lattice` and `quasi_monte_carlo`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Indices


class Evaluations(NamedTuple):
    """An unnormalised log density at m points, and k quantities whose moments must converge.

    The quantities have conditional `means` and `variances` at each point: (m, k).
    """

    log_densities: Array
    means: Array
    variances: Array

    def append(self, other: Evaluations) -> Evaluations:
        """These points, then the other's."""
        return Evaluations(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))

    def compute_moments(self, weights: Array) -> tuple[Array, Array]:
        """Each quantity's mean and sd, under `weights` that sum to 1."""
        means = weights @ self.means
        return means, np.sqrt(weights @ (np.square(self.means - means) + self.variances))

    def standardise(self, weights: Array) -> Array:
        """The conditional means as z-scores, under `weights` that sum to 1."""
        means, sds = self.compute_moments(weights)
        return np.asarray((self.means - means) / np.where(sds > 0, sds, 1))

    def compute_importance(self, weights: Array) -> Array:
        """1 + z² for the most extreme quantity: rare points can dominate a variance."""
        return np.asarray(1 + np.square(self.standardise(weights)).max(axis=1))


type Integrand = Callable[[Array], Evaluations]


class Cubature(NamedTuple):
    """Points (N, d) with weights that sum to 1, the log integral, and its estimated error.

    A lattice also gives the points' integer `indices`, for interpolation.
    """

    points: Array
    weights: Array
    evaluations: Evaluations
    log_integral: float
    error: float
    indices: Indices | None = None


def sum_logarithms(values: Array) -> Array:
    """log ∑ exp along the first axis. SciPy's logsumexp takes ten times as long on small arrays."""
    largest = np.maximum(values.max(axis=0), np.finfo(float).min)
    with np.errstate(divide="ignore"):
        return np.asarray(largest + np.log(np.exp(values - largest).sum(axis=0)))
