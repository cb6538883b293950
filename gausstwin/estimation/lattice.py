"""Integration of a density in one or two dimensions, by the trapezoid rule on a lattice.

The rule converges exponentially for a smooth density, so a mode takes few nodes. The lattice is
filled outwards from every mode until the density is negligible, which follows ridges and plateaus.
Its step is halved along any axis where the odd and the even nodes disagree.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from gausstwin.core.arrays import Array, Indices
from gausstwin.estimation.cubature import Cubature, Integrand, sum_logarithms
from gausstwin.estimation.modes import LaplaceApproximation

MAX_DIMENSION = 2
MAX_NODE_COUNT = 2**12
STEP = 0.8  # in sds of the main mode, where a Gaussian's two half lattices agree within 1%
MAX_STEP = 0.7  # in step sizes, since a density may be narrower away from its mode
MAX_MINOR_STEP = 1.5  # in sds of any other mode
NEGLIGIBLE_MASS = 1e-5  # of a mode, relative to the main one
NEGLIGIBLE_DENSITY = 2e-4  # times the node's importance, relative to the largest density
INITIAL_RADIUS = 5  # in steps
MAX_IMBALANCE = 0.03  # between two half lattices; the whole one's error is about its square
# Oblique rows cross a sharp edge along either coordinate at evenly spread offsets.
ROTATION = np.array([[0.8507, 0.5257], [-0.5257, 0.8507]])
SUBDIVISION_COUNT = 32  # points per cell, for quantiles
KEY_BASE = 2**30  # encodes an index vector as one integer


def integrate_on_lattice(
    integrand: Integrand, modes: Sequence[LaplaceApproximation], step_sizes: Array
) -> Cubature | None:
    """Integrate from `modes`, the main one first. Return None if that takes too many nodes."""
    origin, size = modes[0].mean, len(step_sizes)
    variances, axes = np.linalg.eigh(modes[0].cov / np.outer(step_sizes, step_sizes))
    basis = (step_sizes[:, None] * axes * np.minimum(STEP * np.sqrt(variances), MAX_STEP)).T
    basis = ROTATION @ basis if size == 2 else basis
    modes = [each for each in modes if each.log_mass > modes[0].log_mass + np.log(NEGLIGIBLE_MASS)]
    for mode in modes[1:]:
        lengths = np.sqrt(np.vecdot(basis, np.linalg.solve(mode.cov, basis.T).T))
        basis /= np.maximum(lengths / MAX_MINOR_STEP, 1)[:, None]
    ball, neighbours = _list_offsets(size, INITIAL_RADIUS), _list_offsets(size, 1)
    indices = ball[np.linalg.norm(ball, axis=1) <= INITIAL_RADIUS]
    seeds = np.rint(
        np.linalg.solve(basis.T, (np.array([each.mean for each in modes]) - origin).T).T
    )
    indices = np.vstack([indices, _find_new_nodes(indices, seeds.astype(np.intp), neighbours)])
    evaluations = integrand(origin + indices @ basis)
    while len(indices) <= MAX_NODE_COUNT:
        log_total = sum_logarithms(evaluations.log_densities)
        if not np.isfinite(log_total):
            break
        weights = np.exp(evaluations.log_densities - log_total)
        relevance = weights * evaluations.compute_importance(weights)
        is_relevant = relevance > NEGLIGIBLE_DENSITY * weights.max()
        new = _find_new_nodes(indices, indices[is_relevant], neighbours)
        if not len(new):
            parities = neighbours[(neighbours >= 0).all(axis=1) & neighbours.any(axis=1)]
            imbalances = np.abs(relevance @ (-1.0) ** (indices @ parities.T)) / relevance.sum()
            if imbalances.max() <= MAX_IMBALANCE:
                log_integral = float(log_total + np.linalg.slogdet(basis).logabsdet)
                error = float(imbalances.max() ** 2 + relevance[~is_relevant].sum())
                points = origin + indices @ basis
                return Cubature(points, weights, evaluations, log_integral, error, indices)
            factors = 1 + (np.arange(size) == parities[imbalances.argmax()].argmax())
            indices, basis = indices * factors, basis / factors[:, None]
            new = _find_new_nodes(indices, indices[is_relevant], neighbours)
        indices = np.vstack([indices, new])
        if len(indices) <= MAX_NODE_COUNT:
            evaluations = evaluations.append(integrand(origin + new @ basis))
    return None


def subdivide_cells(cubature: Cubature) -> tuple[Indices, Array, Array]:
    """Spread each node over its cell by quadratic interpolation, so that quantiles are smooth.

    Returns each new point's node, its weight, and its quantities' conditional means.
    """
    indices, (log_densities, means, _) = cubature.indices, cubature.evaluations
    assert indices is not None
    size = indices.shape[1]
    stencil, keys = _list_offsets(size, 1), _encode_indices(indices)
    order, expected = np.argsort(keys), _encode_indices(indices[:, None] + stencil)
    neighbours = order[np.searchsorted(keys[order], expected).clip(max=len(keys) - 1)]
    is_interior = ((keys[neighbours] == expected) & np.isfinite(log_densities[neighbours])).all(1)
    nodes = np.flatnonzero(cubature.weights > 0)
    neighbours = np.where(is_interior[nodes, None], neighbours[nodes], nodes[:, None])
    generator = np.array([1, 13])[:size]  # of a rank-1 lattice with even projections
    t = (np.outer(np.arange(SUBDIVISION_COUNT), generator) + 0.5) / SUBDIVISION_COUNT % 1 - 0.5
    t = t[:, None]
    lagrange = np.where(stencil == 0, 1 - t**2, t * (t + stencil) / 2).prod(axis=2)
    log_weights = log_densities[neighbours] @ lagrange.T
    # A steep tail may overshoot, and no point in a cell exceeds all its neighbours by much.
    log_weights = np.minimum(log_weights, log_densities[neighbours].max(axis=1)[:, None] + 0.25)
    weights = np.exp(log_weights - log_weights.max()).ravel()
    interpolated = (lagrange @ means[neighbours]).reshape(len(weights), -1)
    return np.repeat(nodes, SUBDIVISION_COUNT), weights / weights.sum(), interpolated


def _list_offsets(size: int, radius: int) -> Indices:
    return np.array(list(product(range(-radius, radius + 1), repeat=size)))


def _encode_indices(indices: Indices) -> Indices:
    return np.asarray(indices @ KEY_BASE ** np.arange(indices.shape[-1]))


def _find_new_nodes(known: Indices, centres: Indices, offsets: Indices) -> Indices:
    """The neighbours of `centres` that are not yet `known`."""
    candidates = (centres[:, None] + offsets).reshape(-1, known.shape[1])
    first = np.unique(_encode_indices(np.vstack([known, candidates])), return_index=True)[1]
    return candidates[first[first >= len(known)] - len(known)]
