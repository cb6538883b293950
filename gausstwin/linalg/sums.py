"""The sum of independent Gaussian vectors, which preserves the structure of each."""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from gausstwin.core.arrays import Array, Indices
from gausstwin.linalg.base import Solver
from gausstwin.linalg.moments import DiagonalSolver


class SumSolver(Solver):
    """The distribution of the sum of one independent draw from each of `parts`."""

    def __init__(self, parts: Sequence[Solver]) -> None:
        self.parts, self.size = parts, parts[0].size
        self._stops = np.cumsum([part.noise_dimension for part in parts])
        self.noise_dimension = int(self._stops[-1])

    @cached_property
    def mean(self) -> Array:
        """The mean."""
        return reduce(np.add, (part.mean for part in self.parts))

    @cached_property
    def sd(self) -> Array:
        """The marginal sds."""
        return reduce(np.hypot, (part.sd for part in self.parts))

    def apply_covariance_root(self, z: Array) -> Array:
        """Compute S z."""
        pairs = zip(self.parts, np.split(z, self._stops[:-1]), strict=True)
        return reduce(np.add, (part.apply_covariance_root(block) for part, block in pairs))

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Compute Sᵀv."""
        return np.vstack([part.apply_covariance_root_transpose(v) for part in self.parts])

    def select_marginal(self, index: Indices) -> Solver:
        """Select the same entries of each part."""
        return SumSolver([part.select_marginal(index) for part in self.parts])


def add_noise(base: Solver, noise_sd: Array) -> Solver:
    """The distribution of x + ε, for x from `base` and independent εᵢ ~ N(0, noise_sdᵢ²)."""
    return SumSolver([base, DiagonalSolver(np.zeros(base.size), noise_sd)])
