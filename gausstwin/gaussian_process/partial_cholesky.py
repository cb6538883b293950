"""The first steps of a Cholesky factorisation, in double-double arithmetic.

Digits are lost only where a variance falls far below its prior. So the observations that do that
are conditioned on first, to 32 digits, until no other could shrink a variance by more than a factor
of ten. What is left is a well-conditioned process, which float64 can finish.
"""

from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Indices, check_memory_limit
from gausstwin.core.errors import IllConditionedError
from gausstwin.core.tolerances import NOISE_FREE_RTOL
from gausstwin.gaussian_process.aggregation import AggregatedObservations
from gausstwin.kernels import Kernel
from gausstwin.linalg.double_double import (
    DoubleDouble,
    DoubleDoubleArray,
    forward_substitute,
    multiply_matrices,
)
from gausstwin.linalg.pairs import Pairs

MIN_VARIANCE_RATIO = 1e-21  # a variance this far below its prior still has ten of the 32 digits
ZERO_VARIANCE_RATIO = 1e-28  # a variance this far below its prior is rounding error
MAX_SHRINKAGE = 10  # an observation that could shrink a variance by more becomes a pivot


class FactoredInputs(NamedTuple):
    """Inputs x, with factors such that k(a, b) − left(a)·right(b) is the residual covariance."""

    x: Array
    left: DoubleDoubleArray
    right: DoubleDoubleArray

    def select(self, index: slice | Indices) -> FactoredInputs:
        """Some of the inputs."""
        return FactoredInputs(self.x[index], self.left[index], self.right[:, index])


class PartialCholesky:
    """The process given its pivot observations. Unless `is_active`, there are none: all is float64.

    Two `anchors`, the end observations, determine a line with a flat prior. `index` holds the
    other pivots, `pivots` their conditional variances, `implied` the noise-free observations
    that follow from those, and `remaining` all the others.
    """

    def __init__(
        self, kernel: Kernel, observations: AggregatedObservations, is_active: bool
    ) -> None:
        self.kernel, self.observations, self.is_active = kernel, observations, is_active
        self.anchors = np.array(
            [0, len(observations.y) - 1] if kernel.flat_dimension else [], dtype=np.intp
        )
        self.remaining = np.setdiff1d(np.arange(len(observations.y)), self.anchors)
        self.index = self.implied = self.remaining[:0]
        self.pivots = np.empty(0, complex)
        self._lower = np.zeros((2 * kernel.flat_dimension, 2 * kernel.flat_dimension), complex)
        self.remaining_inputs = self.factor_inputs(observations.x[self.remaining])
        if is_active:
            self._eliminate()

    def _evaluate_kernel(self, a: Array, b: Array) -> DoubleDouble:
        covariance: DoubleDouble = self.kernel.evaluate_pairs(Pairs(a, b, DoubleDouble))
        return covariance

    def _build_line_rows(self, x: Array) -> DoubleDoubleArray:
        """With P the line through the anchors, f − P·f has covariance k − PᵀG − GᵀP: (G; P)."""
        if not len(self.anchors):
            return np.empty((0, len(x)), complex)
        ends, sd = self.observations.x[self.anchors], self.observations.sd[self.anchors]
        P = ((DoubleDouble(x.T) - ends[::-1]) / (DoubleDouble(ends) - ends[::-1])).values
        anchor_covariance = (
            self._evaluate_kernel(ends[:, None], ends[None]) + np.diag(sd**2)
        ) * 0.5
        G = self._evaluate_kernel(ends[:, None], x[None]) - multiply_matrices(
            anchor_covariance.values, P
        )
        return np.vstack([G.values, P])

    def _build_left_factor(self, right: DoubleDoubleArray) -> DoubleDoubleArray:
        flat = len(self.anchors)
        scaled = (DoubleDouble(right[2 * flat :]) / self.pivots[:, None]).values
        return np.vstack([right[flat : 2 * flat], right[:flat], scaled]).T

    def factor_inputs(self, x: Array) -> FactoredInputs:
        """Inputs with their factors."""
        if not self.is_active:
            return FactoredInputs(x, np.empty((len(x), 0)), np.empty((0, len(x))))
        right = self._build_line_rows(x)
        if len(self.index):
            with_leading = self._evaluate_kernel(
                self.observations.x[self.index, None], x[None]
            ).values
            right = forward_substitute(self._lower, np.vstack([right, with_leading]))
        return FactoredInputs(x, self._build_left_factor(right), right)

    def compute_covariance(self, a: FactoredInputs, b: FactoredInputs) -> Array:
        """The residual covariance matrix of f."""
        if not self.is_active:
            return np.asarray(self.kernel.evaluate_pairs(Pairs(a.x[:, None], b.x[None])))
        prior = self._evaluate_kernel(a.x[:, None], b.x[None])
        return np.asarray((prior - multiply_matrices(a.left, b.right)).values.real)

    def compute_variance(self, a: FactoredInputs) -> Array:
        """The residual variances of f."""
        if not self.is_active:
            return np.asarray(self.kernel.evaluate_pairs(Pairs(a.x, a.x)))
        return np.asarray(self._compute_double_double_variance(a).values.real)

    def _compute_double_double_variance(self, a: FactoredInputs) -> DoubleDouble:
        terms = (DoubleDouble(a.left.T) * a.right).values
        variance: DoubleDouble = (
            self._evaluate_kernel(a.x, a.x) - multiply_matrices(np.ones((1, len(terms))), terms)[0]
        )
        return variance

    def compute_coefficients(self, targets: Array) -> DoubleDoubleArray:
        """For targets (n, k): left(x)·these is the mean given the pivots."""
        ends = targets[self.anchors]
        rows = np.vstack([ends, np.zeros_like(ends), targets[self.index]])
        return forward_substitute(self._lower, rows) if self.is_active else rows

    def compute_residuals(self, targets: Array, coefficients: DoubleDoubleArray) -> Array:
        """The remaining observations' targets minus that mean."""
        if not self.is_active:
            return targets
        explained = multiply_matrices(self.remaining_inputs.left, coefficients)
        return np.asarray((DoubleDouble(targets[self.remaining]) - explained).values.real)

    def _eliminate(self) -> None:
        """Pivoted elimination. Column j of the work arrays belongs to observation `order[j]`."""
        x, y, sd = self.observations[:3]
        order, lines = self.remaining.copy(), len(self._lower)
        right = np.zeros((lines + len(order), len(order)), complex)
        right[:lines] = self.remaining_inputs.right
        variance = self._compute_double_double_variance(self.remaining_inputs).values
        prior = np.maximum(variance.real, self._evaluate_kernel(x[order], x[order]).values.real)
        self.pivots, lower, j = np.empty(0, complex), [], 0
        while j < len(order):
            noise = sd[order[j:]] ** 2
            eligible = variance[j:].real * (
                variance[j:].real
                > np.maximum(MAX_SHRINKAGE * noise, ZERO_VARIANCE_RATIO * prior[j:])
            )
            if not eligible.any():
                break
            description = f"Observations this precise, at {len(order):,} inputs,"
            check_memory_limit(
                2 * j * len(order), description, "give a larger noise_sd, or use fewer inputs"
            )
            pivot_index = j + int(np.argmax(eligible))
            for each in (order, variance, prior, right[: lines + j].T):
                each[[j, pivot_index]] = each[[pivot_index, j]]
            left = self._build_left_factor(right[: lines + j, j : j + 1])
            row = (
                self._evaluate_kernel(x[order[j], None], x[order[j:]])
                - multiply_matrices(left, right[: lines + j, j:])[0]
            )
            pivot = (DoubleDouble(row.values[:1]) + sd[order[j]] ** 2).values
            if pivot.real < MIN_VARIANCE_RATIO * prior[j]:
                raise IllConditionedError
            right[lines + j, j:], variance[j:] = (
                row.values,
                (variance[j:] - row * row / pivot).values,
            )
            self.pivots, j = np.append(self.pivots, pivot), j + 1
            lower.append(left[0])
        self.index, self.remaining, right = order[:j], order[j:], right[: lines + j, j:]
        self._lower = np.zeros((lines + j, lines + j), complex)
        for i, left in enumerate(lower, lines):
            self._lower[i, :i] = left
        self.remaining_inputs = FactoredInputs(
            x[self.remaining], self._build_left_factor(right), right.copy()
        )
        # Other observations can imply a noise-free one, such as one a whole period later.
        redundant = sd[self.remaining] ** 2 < MIN_VARIANCE_RATIO * prior[j:]
        residuals = self.compute_residuals(y[:, None], self.compute_coefficients(y[:, None]))[
            redundant
        ]
        tolerance = NOISE_FREE_RTOL * np.abs(y).max()
        if sd[self.remaining[redundant]].any() or (np.abs(residuals) > tolerance).any():
            raise IllConditionedError
        self.implied = self.remaining[redundant]
        self.remaining, self.remaining_inputs = (
            self.remaining[~redundant],
            self.remaining_inputs.select(np.flatnonzero(~redundant)),
        )
