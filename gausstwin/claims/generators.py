"""Random instances for claims: round numbers for display, and generic ones for detection."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gausstwin.core.arrays import Array, Indices

POPULATION_SIZE = 1000  # every generated probability is a multiple of 1 / POPULATION_SIZE
MIN_SINGULAR_VALUE = 0.3  # keeps a design well conditioned, so that rounding cannot fail a formula


@dataclass(frozen=True)
class InstanceGenerator:
    """A source of random inputs.

    Inputs are independent: except by chance, means are non-zero, variances unequal, and matrices
    neither square nor commuting. This exposes errors that symmetric examples mask.
    """

    rng: np.random.Generator
    size_range: int
    use_round_numbers: bool

    def sample_size(self, minimum: int = 1) -> int:
        """An integer from `minimum` to `minimum + size_range`."""
        return minimum + int(self.rng.integers(self.size_range + 1))

    def choose_option(self, *options: Any) -> Any:
        """One of the options."""
        return options[self.rng.integers(len(options))]

    def sample_real(self, *shape: int) -> Any:
        """Numbers of either sign; a scalar if no shape is given."""
        values = (
            self.rng.integers(-2, 4, shape)
            if self.use_round_numbers
            else self.rng.normal(0, 2, shape)
        )
        return np.asarray(values, dtype=float)[()]

    def sample_positive(self, *shape: int) -> Any:
        """Positive numbers; a scalar if no shape is given."""
        if self.use_round_numbers:
            return np.asarray(self.rng.integers(1, 6, shape), dtype=float)[()]
        return np.asarray(10 ** self.rng.uniform(-1, 1, shape))[()]

    def sample_correlation(self) -> float:
        """A correlation of either sign, not zero."""
        magnitude = (
            self.choose_option(0.5, 0.6, 0.8)
            if self.use_round_numbers
            else self.rng.uniform(0.1, 0.9)
        )
        return float(self.choose_option(-1, 1) * magnitude)

    def sample_covariance(self, size: int) -> Array:
        """A positive definite matrix."""
        root = (
            self.rng.integers(-1, 2, (size, size))
            if self.use_round_numbers
            else self.sample_real(size, size)
        )
        return np.asarray(root @ root.T + np.diag(self.sample_positive(size)), dtype=float)

    def sample_design(
        self, row_count: int, column_count: int, *, right_factor: Array | None = None
    ) -> Array:
        """A well-conditioned matrix, or one whose product with `right_factor` is."""
        while True:
            matrix: Array = self.sample_real(row_count, column_count)
            product = matrix if right_factor is None else matrix @ right_factor
            if np.linalg.svd(product, compute_uv=False)[-1] > MIN_SINGULAR_VALUE:
                return matrix

    def sample_table(self, *shape: int) -> Array:
        """Positive probabilities that sum to 1."""
        cell_count = int(np.prod(shape))
        total = (
            next(n for n in (10, 20, 100, POPULATION_SIZE) if n > cell_count)
            if self.use_round_numbers
            else POPULATION_SIZE
        )
        counts = 1 + self.rng.multinomial(
            total - cell_count, self.rng.dirichlet(np.ones(cell_count))
        )
        return counts.reshape(shape) / total

    def sample_nodes(self, size: int, count: int) -> Indices:
        """`count` distinct indices below `size`, sorted."""
        return np.sort(self.rng.choice(size, count, replace=False))
