"""Random walks, seasonal patterns and autoregressions on an even grid."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import convert_dims, shape_from_dims
from pytensor.tensor import TensorVariable

from gausstwin.core.arrays import Data
from gausstwin.distributions.intrinsic import IntrinsicNormal, Penalty, get_length
from gausstwin.inputs import validation


class RandomWalk(IntrinsicNormal):
    """A centred series whose differences of `order` 1 or 2 are N(0, sd²).

    At order 2 its slope is flat, unless it is `cyclic`. A density costs O(n).

    Parameters
    ----------
    sd : float or tensor
    order : {1, 2}
    cyclic : bool
        Whether the first entry follows the last.
    centred_on : array_like of indices, optional
        The entries that sum to 0; by default all.
    shape, dims
        One axis, as for any distribution.

    Examples
    --------
    >>> import pymc as pm
    >>> from gausstwin import models
    >>> walk = pm.draw(models.RandomWalk.dist(sd=1, shape=50), random_seed=0, mode="FAST_COMPILE")
    >>> bool(abs(walk.sum()) < 1e-9)
    True
    """

    rv_op = IntrinsicNormal.rv_op

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        sd: Any,
        order: int = 1,
        cyclic: bool = False,
        centred_on: Data = slice(None),
        *,
        shape: Any = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """The distribution, outside any model."""
        size = get_length("RandomWalk", shape)
        if order not in (1, 2) or size <= order:
            raise ValueError(f"order is {order!r}; it must be 1 or 2, and below the length {size}")
        nodes = np.arange(size)
        lagged = np.column_stack([np.roll(nodes, lag) for lag in range(order + 1)])
        indices, centring = lagged if cyclic else lagged[order:], np.zeros((1, size))
        centring[0, centred_on] = 1
        weights = np.tile(np.array([1.0, -1] if order == 1 else [1.0, -2, 1]), (len(indices), 1))
        penalty = Penalty(indices, weights, centring, size - (1 if cyclic else order))
        return super().dist(sd, penalty, **kwargs)


class Seasonal(IntrinsicNormal):
    """A series whose sums over `period` consecutive entries are N(0, sd²).

    The patterns that repeat exactly and sum to 0 have a flat prior. A density costs O(n·period).

    Parameters
    ----------
    sd : float or tensor
    period : int
    shape, dims
        One axis, as for any distribution.

    Examples
    --------
    >>> import pymc as pm
    >>> from gausstwin import models
    >>> with pm.Model():
    ...     season = models.Seasonal("season", sd=pm.HalfNormal("sd"), period=12, shape=144)
    >>> season.type.shape
    (144,)
    """

    rv_op = IntrinsicNormal.rv_op

    @classmethod
    def dist(  # type: ignore[override]
        cls, sd: Any, period: int, *, shape: Any = None, **kwargs: Any
    ) -> TensorVariable:
        """The distribution, outside any model."""
        size, period = get_length("Seasonal", shape), validation.parse_integer("period", period, 2)
        if size < period:
            raise ValueError(f"period is {period}, but the series has only {size} entries")
        windows = np.lib.stride_tricks.sliding_window_view(np.arange(size), period).copy()
        penalty = Penalty(windows, np.ones(windows.shape), np.empty((0, size)), len(windows))
        return super().dist(sd, penalty, **kwargs)


class AR1:
    """A stationary autoregression: x₀ ~ N(0, sd²), and xₜ ~ N(rho·xₜ₋₁, (1 − rho²)·sd²).

    A density costs O(n).

    Parameters
    ----------
    sd, rho : float or tensor
        The marginal sd, and the correlation of neighbours.
    shape, dims
        One axis, as for any distribution.

    Examples
    --------
    >>> import pymc as pm
    >>> from gausstwin import models
    >>> with pm.Model() as model:
    ...     x = models.AR1("x", sd=2, rho=pm.Uniform("rho", -1, 1), shape=30)
    >>> model.free_RVs
    [rho, x]
    """

    def __new__(cls, name: str, sd: Any, rho: Any, dims: Any = None, **kwargs: Any) -> Any:
        """Add the variable to the current model."""
        model, dims = pm.modelcontext(None), convert_dims(dims)
        shape = kwargs.pop("shape", dims and shape_from_dims(dims, model))
        return model.register_rv(cls.dist(sd, rho, shape=shape), name, dims=dims, **kwargs)

    @classmethod
    def dist(cls, sd: Any, rho: Any, *, shape: Any = None) -> TensorVariable:
        """The distribution, outside any model."""
        sd, rho = (pt.as_tensor(each).astype("float64") for each in (sd, rho))
        return pm.AR.dist(
            rho=pt.stack([rho]),
            sigma=sd * pt.sqrt(1 - rho**2),
            init_dist=pm.Normal.dist(0, sd),
            ar_order=1,
            shape=(get_length("AR1", shape),),
        )
