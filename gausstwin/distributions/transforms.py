"""The transforms of the distributions, which `gt.exact` imports without loading Numba."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from gausstwin.core.arrays import Array


class SupportPreservingTransform(Transform):  # type: ignore[misc]
    """A bijection onto a variable's whole support, which therefore leaves the model unchanged."""


class ConstraintTransform(SupportPreservingTransform):
    """An isometry onto the vectors that are orthogonal to unit rows with disjoint supports.

    One Householder reflection for each row takes it to an axis, which is then dropped.
    """

    name = "centred"
    ndim_supp = 1

    def __init__(self, constraints: Array) -> None:
        pivots, normals = constraints.argmax(axis=1), constraints.copy()
        normals[np.arange(len(pivots)), pivots] += 1
        self.normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        self.free = np.delete(np.arange(constraints.shape[1]), pivots)

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """The free coordinates."""
        return self._reflect(value)[..., self.free]

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """The vector."""
        zeros = pt.zeros((*tuple(value.shape)[:-1], self.normals.shape[1]))
        return self._reflect(zeros[..., self.free].set(value))

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """0."""
        return pt.zeros_like(value.sum(axis=-1))

    def _reflect(self, value: TensorVariable) -> TensorVariable:
        return value - 2 * (value @ self.normals.T) @ self.normals


class NonCentredTransform(SupportPreservingTransform):
    """A sampler moves in z, where a `pm.Normal` is mu + sigma·z, and so meets no funnel."""

    name = "standardised"
    ndim_supp = 0

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """z."""
        return (value - inputs[-2]) / inputs[-1]

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """The variable."""
        return inputs[-2] + inputs[-1] * value

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """log sigma."""
        return pt.log(inputs[-1]) + pt.zeros_like(value)


class MultivariateNonCentredTransform(SupportPreservingTransform):
    """The same for the rows of a `pm.MvNormal` with the mean 0 and one covariance."""

    name = "standardised"
    ndim_supp = 1

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """z."""
        return pt.linalg.solve_triangular(self._build_root(inputs), value, lower=True, b_ndim=1)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """The variable."""
        return value @ self._build_root(inputs).T

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """log det L."""
        return pt.log(pt.diagonal(self._build_root(inputs))).sum() + pt.zeros_like(value[..., 0])

    def _build_root(self, inputs: Any) -> TensorVariable:
        return pt.linalg.cholesky(inputs[-1][(0,) * (inputs[-1].ndim - 2)])
