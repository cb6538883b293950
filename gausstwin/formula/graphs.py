"""The neighbours of areas on a map, from a list of edges or an adjacency matrix."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from gausstwin.core.arrays import Array, Data, Indices
from gausstwin.core.labels import Labels, format_label_at, has_names
from gausstwin.formula.tables import match_labels
from gausstwin.linalg.systems import LeastSquaresSystem

_FORMS = (
    "pass a table of edges in two columns of labels, a dict of neighbours by label, or a square "
    "DataFrame of 0 and 1 that has the labels on both axes"
)


@dataclass(frozen=True, eq=False)
class AreaGraph:
    """Areas with `labels`, and each pair of neighbours once, as `edges` of shape (E, 2)."""

    labels: Labels
    edges: Indices

    @cached_property
    def components(self) -> Indices:
        """The index of each area's connected component, or −1 for an island."""
        from scipy.sparse.csgraph import connected_components

        size = len(self.labels)
        adjacency = sparse.coo_array((np.ones(len(self.edges)), self.edges.T), (size, size))
        components = connected_components(adjacency, directed=False)[1]
        is_island = np.bincount(components)[components] == 1
        index = np.full(size, -1)
        index[~is_island] = np.unique(components[~is_island], return_inverse=True)[1]
        return index

    @cached_property
    def scales(self) -> Array:
        """Each component's geometric mean sd, if neighbours differ by N(0, 1) and it sums to 0.

        Dividing by it makes one sd mean the same on every map (Sørbye and Rue, 2014).
        """
        from gausstwin.linalg.sparse.solver import SparseSolver

        connected = np.flatnonzero(self.components >= 0)
        components = self.components[connected]
        identity = sparse.eye_array(len(self.labels), format="csr")[:, connected]
        sums = sparse.csr_array((np.ones(len(connected)), (components, range(len(connected)))))
        matrix = sparse.vstack([identity[self.edges[:, 0]] - identity[self.edges[:, 1]], sums])
        sd = np.repeat([1.0, 0.0], [len(self.edges), sums.shape[0]])
        log_sds = np.log(SparseSolver(LeastSquaresSystem(matrix, 0 * sd, sd)).sd)
        return np.asarray(np.exp(np.bincount(components, log_sds) / np.bincount(components)))


def parse_graph(graph: Data, allows_unlabelled: bool = False) -> AreaGraph:
    """Parse any form of graph. An edge from an area to itself, or to nothing, lists an island."""
    if isinstance(graph, AreaGraph):
        return graph
    if isinstance(graph, pd.Series):
        graph = graph.to_dict()
    if isinstance(graph, Mapping) and (edges := _list_edges(graph)):
        graph = edges
    frame = nw.from_native(graph, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and not isinstance(graph, pd.DataFrame):
        graph = frame.to_dict(as_series=False)
    if sparse.issparse(graph):
        if not allows_unlabelled:
            raise ValueError(f"graph is a sparse matrix, which has no labels; {_FORMS}")
        return _parse_adjacency(graph, pd.RangeIndex(graph.shape[0]))
    try:
        table = pd.DataFrame(list(graph) if isinstance(graph, set) else graph)
    except TypeError, ValueError:
        raise ValueError(f"graph is a {type(graph).__name__}; {_FORMS}") from None
    if table.shape[1] == len(table) + 1 > 2 and _has_same_labels(
        table.iloc[:, 0], table.columns[1:]
    ):
        table = table.set_index(table.columns[0])  # a matrix from a CSV file
        return _parse_matrix(table, table.index)
    is_square, is_labelled = table.shape[0] == table.shape[1], has_names(table.index)
    if table.shape[1] == 2 and not (is_labelled and _has_same_labels(table.index, table.columns)):
        return _parse_edges(table)
    if not is_square or not (isinstance(graph, pd.DataFrame | dict) or allows_unlabelled):
        raise ValueError(f"graph has the shape {table.shape}, and is no labelled matrix; {_FORMS}")
    return _parse_matrix(table, table.index if is_labelled else table.columns)


def _list_edges(graph: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """The edges of a dict of neighbours; none if it is a dict of columns, as of a table."""
    neighbours = {}
    for area, others in graph.items():
        if isinstance(others, Mapping):  # a row of a matrix, or NetworkX's attributes by neighbour
            if not all(isinstance(x, Mapping) or x in (0, 1) for x in others.values()):
                return []
            others = [other for other, entry in others.items() if entry != 0]
        neighbours[area] = [others] if np.isscalar(others) else [*others]
    listed = {str(other) for others in neighbours.values() for other in others}
    is_rectangular = len(graph) > 1 and len({*map(len, neighbours.values())}) == 1
    has_repeats = any(len(set(others)) < len(others) for others in neighbours.values())
    if is_rectangular and (has_repeats or listed.isdisjoint(map(str, graph))):
        return []
    return [(area, other) for area, others in neighbours.items() for other in [area, *others]]


def _has_same_labels(rows: Any, columns: Labels) -> bool:
    if len(rows) != len(columns) or not columns.is_unique:
        return False
    return sorted(match_labels(columns, pd.Index(rows))) == [*range(len(columns))]


def _parse_matrix(table: pd.DataFrame, labels: Labels) -> AreaGraph:
    if not _has_same_labels(labels, table.columns):
        raise ValueError(f"graph has different labels on its rows and columns; {_FORMS}")
    entries = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    return _parse_adjacency(entries[:, match_labels(table.columns, labels)], labels)


def _parse_edges(table: pd.DataFrame) -> AreaGraph:
    first, second = (table.iloc[:, j].astype(object) for j in range(2))
    ends = pd.concat([first.fillna(second), second.fillna(first)]).dropna().infer_objects()
    if ends.dtype.kind == "f" and (ends == ends.round()).all():  # integers beside a missing label
        ends = ends.astype(np.int64)
    if ends.dtype == object:  # 7 and "7" are one area, as in the keys and values of JSON
        ends = ends.astype(str).str.removesuffix(".0")
    index, labels = pd.factorize(ends, sort=True)
    return _build_graph(pd.Index(labels), index.reshape(2, -1).T)


def _parse_adjacency(matrix: Any, labels: Labels) -> AreaGraph:
    adjacency = sparse.coo_array(matrix, dtype=float)
    adjacency.eliminate_zeros()
    for invalid, rule in [
        (sparse.coo_array((adjacency.data != 1, adjacency.coords)), "its entries must be 0 or 1"),
        (adjacency != adjacency.T, "it must be symmetric"),
    ]:
        for row, column in np.transpose(invalid.nonzero())[:1]:
            raise ValueError(
                f"graph has {adjacency.tocsr()[row, column]:g} for the areas "
                f"{format_label_at(labels, row)} and {format_label_at(labels, column)}; {rule}"
            )
    return _build_graph(labels, np.transpose(adjacency.coords))


def _build_graph(labels: Labels, pairs: Indices) -> AreaGraph:
    edges = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0).astype(np.intp)
    if not len(edges):
        raise ValueError("graph has no pair of neighbours; for independent areas use (1 | area)")
    return AreaGraph(labels.rename(None), edges)
