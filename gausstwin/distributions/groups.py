"""Effects that vary by group."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.distributions.transforms import Interval, _default_transform
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from gausstwin.core.arrays import Array
from gausstwin.distributions.transforms import MultivariateNonCentredTransform, NonCentredTransform


class PartialCorrelationRV(RandomVariable):  # type: ignore[misc]
    """Beta(shape, shape), stretched over (−1, 1)."""

    name = "partial_correlation"
    signature = "()->()"
    dtype = "floatX"
    _print_name = ("PartialCorrelation", "\\operatorname{PartialCorrelation}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, shape: Array, size: Any) -> Array:
        """Draw."""
        return np.asarray(2 * rng.beta(shape, shape, size) - 1)


class PartialCorrelation(Continuous):  # type: ignore[misc]
    """p(r) ∝ (1 − r²)^(concentration − 1): one factor of the LKJ prior."""

    rv_op = PartialCorrelationRV()

    @classmethod
    def dist(cls, concentration: float, **kwargs: Any) -> TensorVariable:
        """The distribution, outside any model."""
        return super().dist([pt.as_tensor(np.float64(concentration))], **kwargs)

    def support_point(rv, size: Any, concentration: Any) -> TensorVariable:
        """0."""
        return pt.zeros_like(concentration) if rv_size_is_none(size) else pt.zeros(size)

    def logp(value, concentration: Any) -> TensorVariable:
        """The log density."""
        return pm.logp(pm.Beta.dist(concentration, concentration), (1 + value) / 2) - np.log(2)


@_default_transform.register(PartialCorrelationRV)  # type: ignore[untyped-decorator]
def _choose_transform(op: PartialCorrelationRV, rv: TensorVariable) -> Interval:
    return Interval(-1.0, 1.0)


class GroupEffects:
    """One row of effects for each group, N(0, Σ), which samplers see in the non-centred form.

    A density costs O(groups·k²) for k effects.

    Parameters
    ----------
    sd : float, tensor, or sequence of k
        The effects' sds. One number gives a vector with one entry for each group.
    correlations : sequence, optional
        The partial correlations of effects (1, 0), (2, 0), (2, 1), …, each given the effects before
        both. They may take any values in (−1, 1). By default they are 0.
    shape, dims
        (group,) or (group, effect), as for any distribution.

    Examples
    --------
    >>> import pymc as pm
    >>> from gausstwin import models
    >>> with pm.Model():
    ...     sd, corr = pm.HalfNormal("sd", shape=2), pm.Uniform("corr", -1, 1)
    ...     effects = models.GroupEffects("effects", sd=sd, correlations=[corr], shape=(18, 2))
    >>> effects.type.shape
    (18, 2)
    """

    def __new__(cls, name: str, sd: Any, correlations: Any = None, **kwargs: Any) -> Any:
        """Add the variable to the current model."""
        if correlations is None:
            sd = pt.stack(sd) if isinstance(sd, list | tuple) else sd
            return pm.Normal(name, 0, sd, default_transform=NonCentredTransform(), **kwargs)
        root, transform = cls.build_root(sd, correlations), MultivariateNonCentredTransform()
        mean = pt.zeros(root.type.shape[0])
        return pm.MvNormal(name, mean, chol=root, default_transform=transform, **kwargs)

    @staticmethod
    def build_root(sd: Any, correlations: Any) -> TensorVariable:
        """The Cholesky factor of Σ."""
        sds, correlations = list(sd), list(correlations)
        if len(correlations) != len(sds) * (len(sds) - 1) // 2:
            raise ValueError(
                f"correlations has {len(correlations)} entries; give one for each pair of the "
                f"{len(sds)} sds"
            )
        rows = []
        for i in range(len(sds)):
            partial = [pt.as_tensor(correlations.pop(0)).astype("float64") for _ in range(i)]
            unexplained = [pt.sqrt(1 - each**2) for each in partial]
            entries = [pt.mul(1.0, x, *unexplained[:j]) for j, x in enumerate([*partial, 1.0])]
            rows.append(sds[i] * pt.stack(entries + [0.0] * (len(sds) - 1 - i)).astype("float64"))
        return pt.stack(rows)
