"""Symbolic factorisation: the fill-reducing ordering and the sparsity pattern of the factor."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import qdldl
from scipy import sparse

from gausstwin.core.arrays import Indices, Mask, Matrix, check_memory_limit
from gausstwin.linalg.sparse.ldl_kernels import Integers, find_independent_set

_REMEDY = "use fewer variables, or couple each to fewer others"
_BATCH_MULTIPLICATIONS = 2e8  # about 0.2 s; compiled code is interruptible only between batches

# These heuristics choose between orderings and kernels, so they affect only the running time.
MIN_INDEPENDENT_SET_NODES = 200  # on a smaller graph, minimum degree is fast whatever the fill-in
MIN_DENSE_BLOCK_NODES = 100  # a smaller trailing block gains nothing from LAPACK
HIGH_MEAN_DEGREE = 10  # crossed effects exceed it, and chains and planar lattices do not
DENSE_FRACTION = 1 / 20  # a block with this fraction of non-zeros fills in almost completely
MAX_ENVELOPE_FRACTION = 0.15  # of a dense factorisation, below which LAPACK does not make up
MIN_SMALL_WORLD_NODES = 5000  # on a smaller graph, even a dense block is cheap for QDLDL
MAX_ROUND_COUNT = 60  # of independent-set elimination; each costs a sparse matrix product
MIN_ELIMINATED_FRACTION = 1e-4  # times the round's index; a smaller set means that progress stalled
HUB_DEGREE_RATIO = 20  # to the median degree; a hub, such as an intercept, shortens every path
SEARCH_DEPTH = 10  # of the breadth-first search for a small world
MAX_LATTICE_REACH = 2000  # within that depth, a cubic lattice reaches 1,561 nodes
MIN_SMALL_WORLD_FRACTION = 0.1  # of the nodes; a smaller reach may be a local cluster
MIN_EXPANDER_DEGREE = 500  # eliminating such a node creates a clique of 250,000 entries
MAX_EXPANDER_CLUSTERING = 0.2  # above it, most of that clique overlaps with its neighbours' cliques
MIN_SUPERNODE_WIDTH = 6  # a narrower block costs more to gather and scatter than LAPACK saves
MIN_SUPERNODE_OPERATIONS = 1e5  # fewer do not amortise the overhead of the calls


class ColumnBlock(NamedTuple):
    """A half-open range of columns. A dense one is a supernode: they share their rows."""

    start: int
    stop: int
    is_dense: bool


class SymbolicFactorisation:
    """The symbolic factorisation of AᵀA, for A in CSR format.

    Attributes
    ----------
    order, rank
        The elimination order, and its inverse permutation.
    starts, rows
        The pattern of the factor, in CSC format.
    indptr, indices, entry_order
        The result of `permute_columns` for A.
    operation_count, blocks
        The multiplication count of the factorisation, and its partition into column blocks.
    probe
        A fixed random vector, from which power iterations start.
    """

    def __init__(self, matrix: Matrix) -> None:
        self.size = matrix.shape[1]
        self._indptr, self._indices = matrix.indptr, matrix.indices
        adjacency = _build_adjacency(matrix)
        ordering = _order_by_independent_sets(adjacency) or _order_by_minimum_degree(adjacency)
        self.order, self.starts, self.rows = ordering
        self.rank = np.empty(self.size, np.int32)
        self.rank[self.order] = np.arange(self.size)
        self.indptr, self.indices, self.entry_order = self.permute_columns(matrix)
        self.operation_count = float(np.square(np.diff(self.starts), dtype=float).sum()) / 2
        self.blocks = _find_column_blocks(self.starts, self.rows)
        self.probe = np.random.default_rng(0).standard_normal((1, self.size))

    def matches_pattern(self, matrix: Matrix) -> bool:
        """Return whether `matrix` has the pattern that was analysed."""
        return (
            matrix.shape[1] == self.size
            and np.array_equal(matrix.indptr, self._indptr)
            and np.array_equal(matrix.indices, self._indices)
        )

    def permute_columns(self, matrix: Matrix) -> tuple[Indices, Indices, Indices]:
        """Permute the columns to elimination order; return the CSR pattern and the entry order."""
        source_indices = np.arange(matrix.nnz)
        permuted = sparse.csr_array(
            (source_indices, self.rank[matrix.indices], matrix.indptr), matrix.shape
        )
        permuted.sort_indices()
        return permuted.indptr.astype(np.intp), permuted.indices.astype(np.int32), permuted.data


def _build_adjacency(matrix: Matrix) -> Matrix:
    """Build the pattern of AᵀA + I."""
    size = matrix.shape[1]
    pattern = sparse.csr_array(
        (np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape
    )
    max_entry_count = np.minimum(pattern.T @ np.diff(pattern.indptr).astype(float), size).sum()
    check_memory_limit(max_entry_count / 2, f"The precision matrix of {size:,} variables", _REMEDY)
    # Transposing the symmetric product sorts its indices in linear time.
    adjacency = (pattern.T.tocsr() @ pattern).T.tocsr()
    return adjacency + sparse.eye_array(size, dtype=bool, format="csr")


def _order_by_minimum_degree(adjacency: Matrix) -> tuple[Indices, Indices, Integers]:
    """Get the order and the factor's pattern from QDLDL, by factorising a padded identity."""
    size = adjacency.shape[0]
    if size == 0:
        return np.zeros(0, np.intp), np.zeros(1, np.intp), np.zeros(0, np.int32)
    upper = sparse.triu(adjacency, format="csc").astype(float)
    upper.data[:] = 0
    upper.data[upper.indptr[1:] - 1] = 1
    strictly_lower, _, order = qdldl.Solver(upper, upper=True).factors()
    check_memory_limit(strictly_lower.nnz, f"The sparse factor of {size:,} variables", _REMEDY)
    rows = np.insert(strictly_lower.indices, strictly_lower.indptr[:-1], np.arange(size))
    return order, strictly_lower.indptr + np.arange(size + 1), rows.astype(np.int32, copy=False)


def _order_by_independent_sets(adjacency: Matrix) -> tuple[Indices, Indices, Integers] | None:
    """Eliminate independent sets until the remainder is dense; return None if it stays sparse.

    Crossed effects have such a graph. Minimum degree orders them badly, and QDLDL cannot analyse
    a dense block without also factorising it, entry by entry.
    """
    size = adjacency.shape[0]
    if size < MIN_INDEPENDENT_SET_NODES:
        return None
    has_high_degree = adjacency.nnz >= HIGH_MEAN_DEGREE * size
    is_small_world = size > MIN_SMALL_WORLD_NODES and _is_small_world(adjacency)
    round_count = MAX_ROUND_COUNT if is_small_world else int(has_high_degree)
    remaining, eliminated = np.arange(size, dtype=np.int32), []
    for round_index in range(round_count):
        degree = np.diff(adjacency.indptr)
        is_eliminated = _find_large_independent_set(
            adjacency, exhaustive=has_high_degree and not round_index
        )
        remaining_count = int((~is_eliminated).sum())
        max_entry_count = np.square(degree[is_eliminated], dtype=float).sum() + adjacency.nnz
        has_stalled = is_eliminated.sum() < MIN_ELIMINATED_FRACTION * round_index * remaining_count
        stays_sparse = round_count == 1 and max_entry_count < DENSE_FRACTION * remaining_count**2
        if remaining_count < MIN_DENSE_BLOCK_NODES or has_stalled or stays_sparse:
            return None
        description = f"The adjacency matrix of {remaining_count:,} variables"
        check_memory_limit(min(max_entry_count, remaining_count**2) / 2, description, _REMEDY)
        eliminated_rows = adjacency[is_eliminated]
        eliminated.append(
            (remaining[is_eliminated], degree[is_eliminated], remaining[eliminated_rows.indices])
        )
        coupling, remaining = eliminated_rows[:, ~is_eliminated], remaining[~is_eliminated]
        adjacency = (coupling.T @ coupling + adjacency[~is_eliminated][:, ~is_eliminated]).tocsr()
        if _will_fill(adjacency):
            break
    else:
        return None
    if _has_narrow_envelope(adjacency):
        return None
    description = f"The dense block of {remaining_count:,} mutually coupled variables"
    check_memory_limit(remaining_count**2, description, _REMEDY)
    eliminated_nodes, lengths, neighbours = map(np.concatenate, zip(*eliminated, strict=True))
    order, starts = (
        np.append(eliminated_nodes, remaining).astype(np.intp),
        np.append(0, np.cumsum(lengths)),
    )
    sparse_columns = sparse.csr_array((neighbours, np.argsort(order)[neighbours], starts))
    dense_columns = [
        np.arange(j, size, dtype=np.int32) for j in range(size - remaining_count, size)
    ]
    starts = np.append(starts, starts[-1] + np.cumsum(np.arange(remaining_count, 0, -1)))
    rows = np.concatenate([sparse_columns.sorted_indices().indices, *dense_columns], dtype=np.int32)
    return order, starts, rows


def _find_large_independent_set(adjacency: Matrix, exhaustive: bool) -> Mask:
    """Try three node orders if `exhaustive`; otherwise use the third with the lowest degrees."""
    size, degree = adjacency.shape[0], np.diff(adjacency.indptr)
    node_orders = [np.argsort(degree)[: size if exhaustive else size // 3]]
    if exhaustive:
        node_orders.append(np.argsort(degree > 2 * np.median(degree), kind="stable"))
        node_orders.append(np.lexsort((-np.arange(size), degree > size / 2)))
    candidates: list[Mask] = [
        find_independent_set(adjacency.indptr, adjacency.indices, order) for order in node_orders
    ]
    return max(candidates, key=np.count_nonzero)


def _is_small_world(adjacency: Matrix) -> bool:
    """Return whether short paths that avoid the hubs reach more nodes than in any lattice."""
    degree = np.diff(adjacency.indptr)
    is_ordinary = degree <= HUB_DEGREE_RATIO * np.median(degree)
    visited = frontier = np.array([np.where(is_ordinary, degree, 0).argmax()])
    min_reach = max(MAX_LATTICE_REACH, MIN_SMALL_WORLD_FRACTION * len(degree))
    for _ in range(SEARCH_DEPTH):
        neighbours = adjacency[frontier].indices
        frontier = np.setdiff1d(neighbours[is_ordinary[neighbours]], visited)
        if len(visited := np.append(visited, frontier)) > min_reach:
            return True
    return False


def _will_fill(adjacency: Matrix) -> bool:
    """Return whether the graph is dense, or its median node has high degree and low clustering."""
    size, degree = adjacency.shape[0], np.diff(adjacency.indptr)
    neighbours = adjacency[[np.argsort(degree)[size // 2]]].indices
    is_expander = (
        len(neighbours) > MIN_EXPANDER_DEGREE
        and adjacency[neighbours][:, neighbours].nnz
        < MAX_EXPANDER_CLUSTERING * len(neighbours) ** 2
    )
    return bool(is_expander or adjacency.nnz >= DENSE_FRACTION * size**2)


def _has_narrow_envelope(adjacency: Matrix) -> bool:
    """Return whether a banded order, with the hubs last, takes far fewer operations than dense.

    A long period or nested groups give a high degree, and yet little fill-in.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    size = adjacency.shape[0]
    ordinary = np.flatnonzero(np.diff(adjacency.indptr) <= size / 2)
    if len(ordinary) < size / 2:
        return False
    graph = adjacency[ordinary][:, ordinary]
    rank = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
    widths = rank - np.minimum.reduceat(rank[graph.indices], graph.indptr[:-1])
    operation_count = np.square(widths + size - len(ordinary), dtype=float).sum()
    return bool(operation_count < MAX_ENVELOPE_FRACTION * size**3 / 3)


def _find_column_blocks(starts: Indices, rows: Integers) -> list[ColumnBlock]:
    """Partition the columns into supernodes large enough for LAPACK, and the ranges between."""
    size, lengths = len(starts) - 1, np.diff(starts).astype(float)
    next_row = rows[np.minimum(starts[:-2] + 1, len(rows) - 1)]
    is_nested = (lengths[:-1] == lengths[1:] + 1) & (next_row == np.arange(1, size))
    bounds = np.flatnonzero(np.r_[True, ~is_nested, True][: size + 1])
    widths = np.diff(bounds)
    operation_counts = widths * lengths[bounds[:-1]] ** 2
    is_large = (widths >= MIN_SUPERNODE_WIDTH) & (operation_counts >= MIN_SUPERNODE_OPERATIONS)
    dense_stops = dict(
        zip(bounds[:-1][is_large].tolist(), bounds[1:][is_large].tolist(), strict=True)
    )
    cuts = sorted({0, size, *dense_stops, *dense_stops.values()})
    return [ColumnBlock(start, stop, start in dense_stops) for start, stop in pairwise(cuts)]


def split_block(starts: Indices, block: ColumnBlock) -> list[ColumnBlock]:
    """Split a block into sparse blocks of about `_BATCH_MULTIPLICATIONS` each."""
    if (starts[block.stop] - starts[block.start]) ** 2 < _BATCH_MULTIPLICATIONS:
        return [ColumnBlock(block.start, block.stop, False)]
    costs = np.square(np.diff(starts[block.start : block.stop + 1]), dtype=float)
    batch_indices = np.cumsum(costs) // _BATCH_MULTIPLICATIONS
    cuts = [
        block.start,
        *(block.start + 1 + np.flatnonzero(np.diff(batch_indices))).tolist(),
        block.stop,
    ]
    return [ColumnBlock(start, stop, False) for start, stop in pairwise(cuts)]
