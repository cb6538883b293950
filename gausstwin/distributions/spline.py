"""A penalised cubic spline, in terms of its values at the knots."""

from functools import cached_property
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from gausstwin.core.arrays import Array, Data, check_memory_limit
from gausstwin.distributions.intrinsic import IntrinsicNormal, Penalty
from gausstwin.inputs import validation


class Spline(IntrinsicNormal):
    """The values of a cubic spline at its knots, with p(f) ∝ exp(−∫f″² / (2c·sd²)).

    c makes `sd` the root mean square of the curve about its straight line, which is flat, or about
    its mean if it is periodic. `Spline.build_basis` maps the values to the curve at any inputs. A
    density costs O(k²) for k knots.

    Parameters
    ----------
    sd : float or tensor
    knots : array_like of shape (k,)
        Increasing. Beyond them the spline is a straight line, unless it has a `period`.
    period : float, optional
    centred_at : array_like, optional
        Inputs at which the curve sums to 0. By default its level is flat.

    Examples
    --------
    >>> import pymc as pm
    >>> from gausstwin import models
    >>> x, knots = np.linspace(0, 9, 50), np.arange(10)
    >>> with pm.Model():
    ...     values = models.Spline("values", sd=pm.HalfCauchy("sd", 1), knots=knots, centred_at=x)
    ...     curve = models.Spline.build_basis(x, knots) @ values
    >>> curve.type.shape
    (50,)
    """

    rv_op = IntrinsicNormal.rv_op

    @classmethod
    def dist(  # type: ignore[override]
        cls, sd: Any, knots: Data, period: Data = None, centred_at: Data = None, **kwargs: Any
    ) -> TensorVariable:
        """The distribution, outside any model."""
        interpolant = _Interpolant(knots, period)
        gaps, size = np.diff(interpolant.ends), interpolant.size
        # f″ is linear between knots, so ∫f″² = ∑ gap·(mean² + change²/12).
        curvatures = interpolant.spline(interpolant.ends, 2)
        means, changes = (curvatures[1:] + curvatures[:-1]) / 2, np.diff(curvatures, axis=0)
        rows = np.vstack([means, changes / 12**0.5]) * np.tile(gaps, 2)[:, None] ** 0.5
        rank = size - (2 if period is None else 1)
        _, singular_values, directions = np.linalg.svd(rows, full_matrices=False)
        # The mean square of twice integrated white noise is length³/420, or /720 on a circle.
        scale = np.sqrt(gaps.sum() ** 3 / (420 if period is None else 720))
        weights = scale * singular_values[:rank, None] * directions[:rank]
        constraints = np.empty((0, size))
        if centred_at is not None:
            constraints = interpolant.evaluate(centred_at).sum(axis=0, keepdims=True)
        indices = np.tile(np.arange(size), (rank, 1))
        return super().dist(sd, Penalty(indices, weights, constraints, rank), **kwargs)

    @staticmethod
    def build_basis(x: Data, knots: Data, period: Data = None) -> Array:
        """The matrix of shape (n, k) that takes the values at the knots to the curve at x."""
        return _Interpolant(knots, period).evaluate(x)


class _Interpolant:
    """The splines that are 1 at one knot and 0 at the others."""

    def __init__(self, knots: Data, period: Data) -> None:
        self.ends = knots = validation.parse_finite_array("knots", knots).values
        self.size, self.is_periodic = knots.size, period is not None
        if self.is_periodic:
            self.ends = np.append(
                knots, knots.min() + validation.parse_positive_float("period", period)
            )
        if knots.ndim != 1 or self.size < 3 or (np.diff(self.ends) <= 0).any():
            raise ValueError("knots must be at least 3 increasing numbers, within one period")

    @cached_property
    def spline(self) -> Any:
        from scipy.interpolate import CubicSpline

        values = np.eye(self.size)[np.arange(len(self.ends)) % self.size]
        return CubicSpline(self.ends, values, bc_type="periodic" if self.is_periodic else "natural")

    def evaluate(self, x: Data) -> Array:
        x = validation.parse_finite_array("x", x).values.ravel()
        check_memory_limit(len(x) * self.size, "The basis of a spline", "use fewer knots")
        inside = x if self.is_periodic else np.clip(x, self.ends[0], self.ends[-1])
        basis, outside = self.spline(inside), x != inside
        basis[outside] += (x - inside)[outside, None] * self.spline(inside[outside], 1)
        return np.asarray(basis)
