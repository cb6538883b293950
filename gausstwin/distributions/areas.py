"""Effects of the areas of a map."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from gausstwin.core.arrays import Data, check_memory_limit
from gausstwin.distributions.intrinsic import IntrinsicNormal, Penalty
from gausstwin.distributions.transforms import NonCentredTransform


class ICAR(IntrinsicNormal):
    """p(u) ∝ exp(−½ ∑ s²·(uᵢ − uⱼ)² / sd²) over the pairs of neighbours.

    Each connected component sums to 0, and has the s that makes `sd` the geometric mean of its
    marginal sds. An island is N(0, sd²). Unlike `pm.ICAR` it is normalised, so `sd` may be unknown.
    A density costs O(edges + areas·components).

    Parameters
    ----------
    sd : float or tensor
    graph : table of edges, or adjacency matrix
        The entries follow the sorted labels of the edges, or the rows of the matrix.

    Examples
    --------
    >>> import pymc as pm
    >>> from gausstwin import models
    >>> u = models.ICAR.dist(sd=1, graph=[("a", "b"), ("b", "c"), ("d", "d")])
    >>> bool(abs(pm.draw(u, random_seed=0, mode="FAST_COMPILE")[:3].sum()) < 1e-9)
    True
    """

    rv_op = IntrinsicNormal.rv_op

    @classmethod
    def dist(cls, sd: Any, graph: Data, **kwargs: Any) -> TensorVariable:  # type: ignore[override]
        """The distribution, outside any model."""
        from gausstwin.formula.graphs import parse_graph

        graph = parse_graph(graph, allows_unlabelled=True)
        size, count = len(graph.components), len(graph.scales)
        check_memory_limit(size * count, f"A map of {count:,} components", "join some of them")
        islands = np.flatnonzero(graph.components < 0)
        indices = np.vstack([graph.edges, np.column_stack([islands, islands])])
        scales = np.append(graph.scales, 1)[graph.components[indices[:, 0]]]
        weights = np.column_stack([scales, -scales * (indices[:, 0] != indices[:, 1])])
        sums = 1.0 * (graph.components == np.arange(count)[:, None])
        return super().dist(sd, Penalty(indices, weights, sums, size - count), **kwargs)


class BYM2:
    """b ~ N(sd·√phi·u, (1 − phi)·sd²), where u is an `ICAR` of sd 1 named "{name}_structured".

    So `sd` is the typical sd of an area, and `phi` the fraction of its variance that is spatial.

    Parameters
    ----------
    sd, phi : float or tensor
    graph : table of edges, or adjacency matrix
    shape, dims : optional
        One axis, as for any distribution.

    Examples
    --------
    >>> import pymc as pm
    >>> from gausstwin import models
    >>> with pm.Model() as model:
    ...     b = models.BYM2("b", sd=1, phi=pm.Uniform("phi"), graph=[(1, 2), (2, 3), (3, 4)])
    >>> model.free_RVs
    [phi, b_structured, b]
    """

    def __new__(
        cls, name: str, sd: Any, phi: Any, graph: Data, dims: Any = None, shape: Any = None
    ) -> Any:
        """Add both variables to the current model, and return b."""
        sd, phi = (pt.as_tensor(each).astype("float64") for each in (sd, phi))
        structured = ICAR(f"{name}_structured", sd=1.0, graph=graph, dims=dims, shape=shape)
        return pm.Normal(
            name,
            sd * pt.sqrt(phi) * structured,
            sd * pt.sqrt(1 - phi),
            dims=dims,
            default_transform=NonCentredTransform(),
        )
