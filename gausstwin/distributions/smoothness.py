"""The lecture's smoothness prior, as a PyMC distribution."""

from typing import Any

import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.logprob.utils import CheckParameterValue
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import get_underlying_scalar_constant_value
from pytensor.tensor.random.op import RandomVariable

from gausstwin.core.arrays import LOG_2PI


class SmoothnessPrecisionCheck(CheckParameterValue):  # type: ignore[misc]
    """The check of the prior's precision, whose type identifies the prior inside a Potential."""


def compute_differences(x: TensorVariable, order: int) -> TensorVariable:
    """The lecture's Lx (order 2) or Gx (order 1), along the last axis."""
    if order == 1:
        return x[..., 1:] - x[..., :-1]
    return x[..., 1:-1] - 0.5 * (x[..., :-2] + x[..., 2:])


class SmoothnessRV(RandomVariable):  # type: ignore[misc]
    """A curve, given one precision for each of its differences, and their order."""

    name = "smoothness_prior"
    signature = "(m),()->(n)"
    dtype = "floatX"
    _print_name = ("SmoothnessPrior", "\\operatorname{SmoothnessPrior}")

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> Any:
        precision, order = dist_params
        differences = precision.shape[-1] if param_shapes is None else param_shapes[0][-1]
        return (differences + int(get_underlying_scalar_constant_value(order)),)

    @classmethod
    def rng_fn(cls, *arguments: Any) -> None:
        """Raise, as `pm.Flat` does."""
        raise NotImplementedError(
            "The smoothness prior is improper (it leaves the curve's level free), so it has no "
            "draws. Sample the posterior instead."
        )


class SmoothnessPrior(Continuous):  # type: ignore[misc]
    """A curve on an even grid, each node close to what its neighbours suggest.

    With D nodes, log p(x) = ½(D − order)·log(λ/2π) − ½λ‖Lx‖², where (Lx)ⱼ is
    xⱼ − ½(xⱼ₋₁ + xⱼ₊₁) at order 2 and xⱼ₊₁ − xⱼ at order 1. The level, and at order 2 the
    slope, are flat, so the prior is improper and has no draws. The normaliser lets λ be
    unknown. A density or a gradient costs O(D).

    Parameters
    ----------
    precision : float or tensor
        λ: one number, or one for each of the D − order differences along the last axis.
    order : {1, 2}
        The order of the differences.
    shape, dims
        As for any distribution. The last axis is the grid; earlier axes hold separate curves.

    Examples
    --------
    >>> import pymc as pm
    >>> from gausstwin import models
    >>> with pm.Model(coords={"year": range(1871, 1971)}):
    ...     precision = pm.LogNormal("precision", 0, 3)
    ...     trend = models.SmoothnessPrior("trend", precision=precision, dims="year")
    >>> trend.ndim
    1
    """

    rv_op = SmoothnessRV()

    @classmethod
    def dist(
        cls, precision: Any, order: int = 2, *, shape: Any = None, **kwargs: Any
    ) -> TensorVariable:
        """The distribution, outside any model."""
        if order not in (1, 2):
            raise ValueError(f"order must be 1 or 2, not {order!r}")
        if shape is None:
            raise ValueError("SmoothnessPrior needs the number of nodes: give shape= or dims=")
        shape = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        if isinstance(shape[-1], int) and shape[-1] < order:
            raise ValueError(f"order {order} needs at least {order} nodes, but shape is {shape}")
        precision = pt.atleast_1d(pt.as_tensor(precision).astype("floatX"))
        precision = pt.broadcast_to(precision, (*precision.shape[:-1], shape[-1] - order))
        return super().dist([precision, int(order)], shape=shape, **kwargs)

    def support_point(rv, size: Any, precision: Any, order: Any) -> TensorVariable:
        """The zero curve, where samplers start."""
        curves = precision.shape[:-1] if rv_size_is_none(size) else size
        return pt.zeros((*curves, precision.shape[-1] + order.flatten()[0]))

    def logp(value, precision: Any, order: Any) -> TensorVariable:
        """The log density: every difference is N(0, 1/λ)."""
        differences = compute_differences(value, int(get_underlying_scalar_constant_value(order)))
        terms = 0.5 * (pt.log(precision) - LOG_2PI) - 0.5 * precision * differences**2
        check = SmoothnessPrecisionCheck("precision > 0", can_be_replaced_by_ninf=True)
        return check(terms.sum(axis=-1), pt.all(precision > 0))
