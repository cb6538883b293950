"""The records that solvers take and return."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import LOG_2PI, Array, Floats, Indices, Matrix, convert_to_dense


class LeastSquaresSystem(NamedTuple):
    """A weighted least-squares system: the function f(x) = ∏ᵢ N(rhsᵢ | matrixᵢ·x, sdᵢ²).

    Priors and observations both contribute rows. A row with sd 0 is an equality constraint, and
    a flat prior contributes none.
    """

    matrix: Matrix
    rhs: Array
    sd: Array


@dataclass(frozen=True)
class LogLikelihoodTerms:
    """The terms of a Gaussian log likelihood, −½(RSS + log_det + dof·log 2π).

    RSS is the weighted residual sum of squares, and dof the residual degrees of freedom. The first
    two terms may be arrays, with one entry per hyperparameter setting.
    """

    sum_of_squares: Floats
    log_det: Floats
    residual_dof: int

    @property
    def log_likelihoods(self) -> Floats:
        """The log likelihood at each hyperparameter setting."""
        return -0.5 * (self.sum_of_squares + self.log_det + self.residual_dof * LOG_2PI)

    @property
    def log_likelihood(self) -> float:
        """The log likelihood, for a single setting."""
        return float(self.log_likelihoods)

    def scale_sds(self, scale: Floats) -> LogLikelihoodTerms:
        """Return the terms of the same system with every sd multiplied by `scale`."""
        log_det = self.log_det + 2 * self.residual_dof * np.log(scale)
        return LogLikelihoodTerms(self.sum_of_squares / scale**2, log_det, self.residual_dof)

    def add_terms(self, other: LogLikelihoodTerms) -> LogLikelihoodTerms:
        """Return the terms of the product of two likelihoods."""
        return LogLikelihoodTerms(
            self.sum_of_squares + other.sum_of_squares,
            self.log_det + other.log_det,
            self.residual_dof + other.residual_dof,
        )


class TriangularForm(NamedTuple):
    """A Gaussian in triangular form: upper @ (x − mean)[order] = sd · z, with z standard normal.

    `upper` is unit upper triangular, dense or sparse. `sd` holds the conditional sds, and is 0
    in a row that is an equality constraint.
    """

    upper: Matrix
    sd: Array
    order: Indices


def stack_systems(*systems: LeastSquaresSystem) -> LeastSquaresSystem:
    """Stack systems into a dense one, which multiplies their functions of x."""
    matrices, rhs, sd = zip(*systems, strict=True)
    matrix = np.concatenate([*map(convert_to_dense, matrices)])
    return LeastSquaresSystem(matrix, np.concatenate(rhs), np.concatenate(sd))


def build_contradiction_error(residual: float) -> ValueError:
    """Build the error for equality constraints that have no solution."""
    return ValueError(
        "y is impossible under the model: noise-free observations contradict each other, or the "
        f"prior, by {residual:.3g}. Correct them, or give them a positive noise sd"
    )
