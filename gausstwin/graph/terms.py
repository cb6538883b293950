"""The factors of a model's density, as symbolic Gaussian residuals and a remainder."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.tensor.elemwise import DimShuffle

from gausstwin.graph.interpreter import Tensor

type TermKind = Literal["prior", "observed", "potential"]

CONSTRAINT_SD = pt.constant(0.0, "constraint_sd", dtype="float64")  # no other sd may be 0
ZERO_LOG_DENSITY = pt.constant(0.0, dtype="float64")


class DensityDecomposition(NamedTuple):
    """PyMC's log density is ∑ log N(residual | 0, sd²) over `residuals`, + ∑ `remainder`.

    `omitted_normaliser` is the part of the log normaliser that PyMC omits and the evidence needs.
    """

    residuals: tuple[tuple[Tensor, Tensor], ...]
    remainder: Tensor = ZERO_LOG_DENSITY
    omitted_normaliser: Tensor = ZERO_LOG_DENSITY

    def multiply_density(self, other: DensityDecomposition) -> DensityDecomposition:
        """Return the product of the two densities."""
        sums = (left.sum() + right.sum() for left, right in zip(self[1:], other[1:], strict=True))
        return DensityDecomposition(self.residuals + other.residuals, *sums)


@dataclass(frozen=True)
class DensityTerm:
    """The factor of one variable or Potential. A Potential has no `distribution` and no `value`."""

    name: str
    kind: TermKind
    residuals: tuple[tuple[Tensor, Tensor], ...]
    remainder: Tensor
    omitted_normaliser: Tensor = ZERO_LOG_DENSITY
    distribution: Tensor = None
    value: Tensor = None

    @property
    def graphs(self) -> list[Tensor]:
        """Each residual followed by its sd, then the remainder."""
        return [*(x for pair in self.residuals for x in pair), self.remainder]

    @property
    def logp(self) -> Tensor:
        """PyMC's own log density."""
        return pm.logp(self.distribution, self.value) if self.residuals else self.remainder


def add_parameter_check(value: Tensor, condition: Tensor, message: str) -> Tensor:
    """Return `value`, whose evaluation raises with `message` unless all of `condition` holds."""
    return CheckParameterValue(message)(value, pt.all(condition))


def drop_expanded_axes(matrix: Tensor) -> Tensor:
    """Remove the leading axes of length 1 that PyMC adds to match a batch."""
    while (node := matrix.owner) and isinstance(node.op, DimShuffle):
        if not node.op.is_left_expand_dims or node.inputs[0].ndim < 2:
            break
        matrix = node.inputs[0]
    return matrix
