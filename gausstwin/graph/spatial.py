"""Decomposition of ICAR and CAR, with one residual for each edge of the adjacency graph."""

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.multivariate import CARRV, ICARRV
from pytensor.graph import Apply, Op
from pytensor.sparse.basic import DenseFromSparse
from scipy import sparse

from gausstwin.core.arrays import LOG_2PI, Array, Matrix
from gausstwin.graph.frozen import FrozenGraph
from gausstwin.graph.interpreter import Tensor
from gausstwin.graph.terms import DensityDecomposition, add_parameter_check, drop_expanded_axes

MIN_ABS_ALPHA = 1e-100  # keeps the edges' sds finite at alpha = 0
SYMMETRY_RTOL = 1e-8  # admits the rounding error of computed edge weights
DOUBLE_DOUBLE_WEIGHT_RATIO = 1e-4  # node to edge weights; below it the last pivot loses 4 digits


def decompose_icar(
    op: ICARRV, node: Apply, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition | None:
    """Decompose into normal differences between neighbours, and a normal sum."""
    from scipy.sparse.csgraph import connected_components

    adjacency, sigma, zero_sum_sd = op.dist_params(node)
    if value.ndim > 1:
        return None
    laplacian = LaplacianLogDetOp(adjacency, graph)
    node_count, edges = len(laplacian.degrees), laplacian.edges
    differences = value[edges.row] - value[edges.col]
    # PyMC's density has no normaliser for the differences.
    edge_normaliser = pt.log(sigma.astype("float64")) + LOG_2PI / 2
    # Kirchhoff's theorem gives the pseudo-determinant, by grounding one node of each component.
    components = connected_components(edges, directed=False)[1]
    _, grounded, sizes = np.unique(components, return_index=True, return_counts=True)
    node_weights = np.bincount(grounded, minlength=node_count)
    log_det = laplacian(edges.data, node_weights) + np.log(sizes).sum()
    omitted = (log_det + np.log(node_count)) / 2 - float(node_count - len(sizes)) * edge_normaliser
    residuals = (differences, sigma), (value.sum(), zero_sum_sd.astype("float64") * node_count)
    return DensityDecomposition(residuals, float(edges.nnz) * edge_normaliser, omitted)


def decompose_car(
    op: CARRV, node: Apply, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition | None:
    """Use xᵀ(D − αW)x = |α|·∑ wᵢⱼ(xᵢ − sign(α)·xⱼ)² over the edges + (1 − |α|)·∑ dᵢxᵢ²."""
    mu, adjacency, alpha, tau, _ = op.dist_params(node)
    if value.ndim > 1 or graph.get_dependencies(adjacency):
        return None
    laplacian = LaplacianLogDetOp(adjacency, graph)
    edges, degrees, x = laplacian.edges, laplacian.degrees, value - mu
    if laplacian.has_self_loops or edges.min() < 0 or not degrees.all():
        return None
    is_valid = pt.abs(alpha) < 1
    alpha = add_parameter_check(alpha.astype("float64").squeeze(), is_valid, "-1 < alpha < 1")
    abs_alpha, tau = pt.maximum(pt.abs(alpha), MIN_ABS_ALPHA), tau.astype("float64").squeeze()
    differences = x[edges.row] - pt.switch(alpha < 0, -1, 1) * x[edges.col]
    edge_weights, node_weights = tau * abs_alpha * edges.data, tau * (1 - abs_alpha) * degrees
    log_det = len(degrees) * pt.log(tau) + laplacian(alpha * edges.data, (1 - alpha) * degrees)
    normalisers = sum((pt.log(w) - LOG_2PI).sum() for w in (edge_weights, node_weights))
    omitted = pt.constant((np.log(degrees) - LOG_2PI).sum() / 2, dtype="float64")
    remainder = (log_det - len(degrees) * LOG_2PI - normalisers) / 2 - omitted
    return DensityDecomposition(
        ((differences, edge_weights**-0.5), (x, node_weights**-0.5)), remainder, omitted
    )


class LaplacianLogDetOp(Op):  # type: ignore[misc]
    """The log determinant of ∑ uᵢⱼ(xᵢ − xⱼ)² + ∑ vᵢxᵢ², from edge weights u and node weights v.

    It uses a sparse LDLᵀ factorisation, where PyMC uses dense eigenvalues.
    """

    def __init__(self, adjacency: Tensor, graph: FrozenGraph) -> None:
        from gausstwin.linalg.sparse.symbolic import SymbolicFactorisation

        adjacency = drop_expanded_axes(adjacency)
        if adjacency.owner and isinstance(adjacency.owner.op, DenseFromSparse):
            adjacency = adjacency.owner.inputs[0]
        W: Matrix = sparse.csr_array(graph.evaluate_constant(adjacency)).astype(float)
        if abs(W - W.T).max() > SYMMETRY_RTOL * abs(W).max():
            raise ValueError("W is not symmetric; list each pair of neighbours both ways")
        W.eliminate_zeros()
        self.edges, self.degrees = sparse.tril(W, -1, "coo"), W.sum(axis=0)
        self.has_self_loops = bool(W.diagonal().any())
        identity = sparse.eye_array(len(self.degrees), format="csr")
        incidence = identity[self.edges.row] - identity[self.edges.col]
        self._matrix = sparse.vstack([incidence, identity], format="csr")
        self._symbolic = SymbolicFactorisation(self._matrix)

    def __str__(self) -> str:
        return "the log determinant of a sparse precision matrix with non-constant entries"

    def make_node(self, *weights: Tensor) -> Apply:
        """Take the edge weights, then the node weights."""
        return Apply(self, [pt.as_tensor(x) for x in weights], [pt.dscalar()])

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Array]]) -> None:
        """Sum the logarithms of the pivots."""
        from gausstwin.linalg.sparse.ldl import SparseLDL

        edge_weights, node_weights = inputs
        threshold = DOUBLE_DOUBLE_WEIGHT_RATIO * np.abs(edge_weights).max(initial=0)
        weights, is_stiff = np.append(edge_weights, node_weights), node_weights.mean() < threshold
        factor = SparseLDL(self._symbolic, self._matrix.data, weights, is_double_double=is_stiff)
        outputs[0][0] = np.asarray(np.log(factor.pivots).sum())
