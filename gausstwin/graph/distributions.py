"""Decomposition of the common distributions into Gaussian residuals and their sds.

That keeps the coefficients sparse, and separate from the scales. Any other distribution keeps
PyMC's own log density as its remainder, for the degree analysis to accept or reject.
"""

from collections.abc import Callable
from math import prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.multivariate import CARRV, ICARRV, MatrixNormalRV, ZeroSumNormalRV
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pytensor.graph import Apply
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.basic import MvNormalRV, NormalRV

from gausstwin.core.arrays import LOG_2PI
from gausstwin.distributions.intrinsic import IntrinsicNormalRV, get_penalty, is_proper
from gausstwin.distributions.smoothness import (
    SmoothnessPrecisionCheck,
    SmoothnessRV,
    compute_differences,
)
from gausstwin.graph import multivariate, spatial
from gausstwin.graph.frozen import FrozenGraph
from gausstwin.graph.interpreter import Tensor
from gausstwin.graph.terms import CONSTRAINT_SD, DensityDecomposition, DensityTerm


def decompose_density(
    distribution: Tensor, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition:
    """Return the log density of `value` under a distribution, as residuals and a remainder."""
    node = distribution.owner
    decompose = _DECOMPOSITIONS.get(type(node.op))
    decomposition = decompose(node.op, node, value, graph) if decompose else None
    return decomposition or DensityDecomposition((), pm.logp(distribution, value, warn_rvs=False))


def is_normalised(term: DensityTerm) -> bool:
    """Whether a variable's density is known to integrate to 1."""
    nodes = [x.owner for x in ancestors([term.distribution]) if x.owner]
    if any(isinstance(x.op, IntrinsicNormalRV) and not is_proper(get_penalty(x)) for x in nodes):
        return False
    op_types = {type(node.op) for node in nodes}
    return bool(term.residuals) and op_types.isdisjoint([FlatRV, ICARRV, SmoothnessRV])


def contains_smoothness_prior(term: DensityTerm) -> bool:
    """Whether a remainder contains the smoothness prior's log density, which is improper."""
    ops = (x.owner.op for x in ancestors([term.remainder]) if x.owner)
    return any(isinstance(op, SmoothnessPrecisionCheck) for op in ops)


def _decompose_flat(
    op: FlatRV, node: Apply, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition:
    return DensityDecomposition(())


def _decompose_normal(
    op: NormalRV, node: Apply, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition:
    mu, sigma = op.dist_params(node)
    return DensityDecomposition(((mu - value, sigma),))


def _decompose_smoothness(
    op: SmoothnessRV, node: Apply, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition:
    precision, order = op.dist_params(node)
    return DensityDecomposition(
        ((compute_differences(value, graph.evaluate_constant(order).item()), precision**-0.5),)
    )


def _decompose_intrinsic_normal(
    op: IntrinsicNormalRV, node: Apply, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition | None:
    """Each combination is a row, so the remainder cancels the normalisers beyond the rank."""
    (sd, *_, log_normaliser), (indices, weights, constraints, rank) = (
        op.dist_params(node),
        get_penalty(node),
    )
    if value.ndim > 1:
        return None
    residuals = [((weights * value[indices]).sum(axis=1), sd)]
    for row in constraints:
        support = np.flatnonzero(row)
        residuals.append(((row[support] * value[support]).sum(), CONSTRAINT_SD))
    remainder = float(len(indices) - rank) * pt.log(sd) + len(indices) * LOG_2PI / 2
    return DensityDecomposition(tuple(residuals), remainder + log_normaliser)


def _decompose_random_walk(
    op: RandomWalkRV, node: Apply, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition:
    initial, innovation, _ = node.inputs
    path = pt.moveaxis(value, -op.ndim_supp, 0)
    innovations = decompose_density(innovation, path[1:] - path[:-1], graph)
    return decompose_density(initial, path[:1], graph).multiply_density(innovations)


def _decompose_autoregression(
    op: AutoRegressiveRV, node: Apply, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition:
    rho, sigma, initial, *_ = node.inputs
    order, start = op.ar_order, int(op.constant_term)
    # The entries of a stacked vector may have different degrees.
    is_stacked = rho.owner and isinstance(rho.owner.op, MakeVector)
    rho = rho.owner.inputs if is_stacked else [rho[..., k, None] for k in range(start + order)]
    lags = [rho[start + k] * value[..., order - k - 1 : -k - 1] for k in range(order)]
    mean = sum(lags, rho[0] if start else 0)
    innovations = DensityDecomposition(((mean - value[..., order:], sigma[..., None]),))
    return decompose_density(initial, value[..., :order], graph).multiply_density(innovations)


def _decompose_zero_sum_normal(
    op: ZeroSumNormalRV, node: Apply, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition:
    """Independent normals conditioned on their sums: divide by the sums' density at 0."""
    sigma, lengths = node.inputs[2], graph.evaluate_constant(value.shape)[-op.ndim_supp :].tolist()
    free_count = prod(n - 1 for n in lengths)
    constraint_count = prod(lengths) - free_count
    # Scaled to unit Jacobian, so that the density is with respect to volume in the subspace.
    log_det = sum(free_count / (n - 1) * np.log(n) for n in lengths if n > 1)
    scale = np.exp(-log_det / (2 * constraint_count))
    residuals, block = [(value, sigma)], value
    for axis in range(-len(lengths), 0):
        residuals.append((scale * block.sum(axis), CONSTRAINT_SD))
        block = block[(..., slice(-1), *[slice(None)] * (-axis - 1))]  # drop the redundant sums
    normaliser = constraint_count * (pt.log(sigma.astype("float64")) + LOG_2PI / 2)
    remainder = pt.second(value[(..., *[slice(1)] * len(lengths))], normaliser)
    return DensityDecomposition(tuple(residuals), remainder)


def _decompose_point_mass(
    op: DiracDeltaRV, node: Apply, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition | None:
    return (
        DensityDecomposition(((node.inputs[-1] - value, CONSTRAINT_SD),))
        if "float" in value.dtype
        else None
    )


def _decompose_transpose(
    op: DimShuffle, node: Apply, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition | None:
    if op.drop or op.augment:
        return None
    value = value.transpose(np.argsort(op.shuffle).tolist())
    return decompose_density(node.inputs[0], value, graph)


# Keyed by exact type, since a subclass may have another density.
_DECOMPOSITIONS: dict[type, Callable[..., DensityDecomposition | None]] = {
    AutoRegressiveRV: _decompose_autoregression,
    CARRV: spatial.decompose_car,
    DiracDeltaRV: _decompose_point_mass,
    DimShuffle: _decompose_transpose,
    FlatRV: _decompose_flat,
    ICARRV: spatial.decompose_icar,
    IntrinsicNormalRV: _decompose_intrinsic_normal,
    MatrixNormalRV: multivariate.decompose_matrix_normal,
    MvNormalRV: multivariate.decompose_mv_normal,
    NormalRV: _decompose_normal,
    RandomWalkRV: _decompose_random_walk,
    SmoothnessRV: _decompose_smoothness,
    ZeroSumNormalRV: _decompose_zero_sum_normal,
}
