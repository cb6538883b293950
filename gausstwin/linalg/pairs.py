"""Differences and dot products of pairs of inputs, in float64 or double-double arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gausstwin.core.arrays import Array

type Numbers = Any  # an Array, or its counterpart in double-double arithmetic
type Conversion = Callable[[Any], Numbers]


@dataclass(frozen=True)
class Pairs:
    """Inputs a and b whose leading axes broadcast, and the conversion to the arithmetic in use."""

    a: Array
    b: Array
    convert: Conversion = np.asarray

    def differences(self) -> list[Numbers]:
        """a − b by coordinate. Subtracting first keeps the digits of inputs far from zero."""
        return [self.convert(self.a[..., i]) - self.b[..., i] for i in range(self.a.shape[-1])]

    def squared_distance(self) -> Numbers:
        """‖a − b‖²."""
        return sum_terms([gap * gap for gap in self.differences()])

    def dot(self) -> Numbers:
        """a·b."""
        total = self.convert(self.a[..., 0]) * self.b[..., 0]
        for i in range(1, self.a.shape[-1]):
            total = total + self.convert(self.a[..., i]) * self.b[..., i]
        return total


def sum_terms(terms: list[Numbers]) -> Numbers:
    """The sum, in the terms' own arithmetic."""
    return sum(terms[1:], start=terms[0])
