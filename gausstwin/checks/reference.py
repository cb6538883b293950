"""A non-Gaussian reference posterior: summaries from quadrature, or from a long trusted run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gausstwin.core.arrays import Array, Data


class Reference:
    """The mean and sd of a posterior of any shape, with their own errors.

    `gausstwin.check` takes one as the truth, or a dict of them by variable name, and adds these
    errors in quadrature to the Monte Carlo errors of the draws.

    Parameters
    ----------
    mean, sd : array_like
        Of the variable's shape.
    mean_error, sd_error : array_like
        The standard errors of `mean` and `sd`: a run's MCSE, or how far a quadrature moves on a
        finer grid.
    quantiles : mapping, optional
        Probability to quantile, for a continuous variable. They test the shape and the tails, and
        are assumed to be estimated from (sd / mean_error)² independent draws.
    coords : mapping, optional
        Dimension to labels, in axis order. The draws are matched to them.

    Examples
    --------
    >>> Reference([1.0, 2.0], 0.5, mean_error=0.005, quantiles={0.5: [0.9, 1.9]})
    Reference(mean=[1. 2.], sd=[0.5 0.5])
    """

    def __init__(
        self,
        mean: Data,
        sd: Data,
        *,
        mean_error: Data = 0.0,
        sd_error: Data = 0.0,
        quantiles: Mapping[float, Data] | None = None,
        coords: Mapping[str, Any] | None = None,
    ) -> None:
        self.shape: tuple[int, ...] = np.shape(mean)
        self.mean = self._parse_array("mean", mean)
        self.sd = self._parse_array("sd", sd, minimum=0)
        self.mean_error = self._parse_array("mean_error", mean_error, minimum=0)
        self.sd_error = self._parse_array("sd_error", sd_error, minimum=0)
        self.quantiles = {
            p: self._parse_array("quantiles", q) for p, q in (quantiles or {}).items()
        }
        self.coords = dict(coords or {})
        if not all(0 < p < 1 for p in self.quantiles):
            raise ValueError(
                f"quantiles has the keys {list(self.quantiles)}; use probabilities between 0 and 1"
            )
        if self.coords and tuple(map(len, self.coords.values())) != self.shape:
            raise ValueError(f"coords must label each axis of mean, which has shape {self.shape}")

    def _parse_array(self, name: str, value: Data, minimum: float = -np.inf) -> Array:
        array = np.array(value, dtype=float)
        if array.shape not in ((), self.shape):
            raise ValueError(
                f"{name} has shape {array.shape}; give one number, or mean's shape {self.shape}"
            )
        is_invalid = ~np.isfinite(array) | (array < minimum)
        if is_invalid.any():
            rule = "finite and not negative" if minimum == 0 else "finite"
            raise ValueError(f"{name} holds {array[is_invalid].flat[0]}; it must be {rule}")
        return np.broadcast_to(array, self.shape)

    def __repr__(self) -> str:
        return f"Reference(mean={self.mean}, sd={self.sd})"
