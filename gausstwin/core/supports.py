"""The range of a scalar hyperparameter, and its map to the real line."""

from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Floats


class Support(NamedTuple):
    """An open interval. Its unconstrained value is the logit, or the logarithm for (0, ∞)."""

    lower: float = 0.0
    upper: float = np.inf

    def constrain(self, value: Floats) -> Floats:
        """Map unconstrained values into the interval."""
        if self.upper == np.inf:
            return np.exp(value)
        return self.lower + (self.upper - self.lower) * np.exp(-np.logaddexp(0, -value))

    def unconstrain(self, value: Floats) -> Floats:
        """The inverse of `constrain`. A value outside the interval is taken to its nearer end."""
        tiny = np.finfo(float).tiny
        log_distance = np.log(np.maximum(value - self.lower, tiny, dtype=float))
        if self.upper == np.inf:
            return log_distance
        return log_distance - np.log(np.maximum(self.upper - value, tiny, dtype=float))

    def compute_log_jacobian(self, value: Floats) -> Floats:
        """The logarithm of the derivative of `constrain`."""
        if self.upper == np.inf:
            return value
        return np.log(self.upper - self.lower) + value - 2 * np.logaddexp(0, value)

    def describe(self) -> str:
        """The condition on a value, for a message."""
        if self.upper == np.inf:
            return "positive and finite"
        return f"strictly between {self.lower:g} and {self.upper:g}"


POSITIVE, CORRELATION, FRACTION = Support(), Support(-1.0, 1.0), Support(0.0, 1.0)
