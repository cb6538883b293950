"""Areal effects, with one row for each pair of neighbours."""

import numpy as np
from scipy import sparse

from gausstwin.additive.components.base import IntrinsicComponent, Stencil, Values, select_entries
from gausstwin.core.arrays import Floats, Matrix
from gausstwin.formula.terms.areas import BYM2Term, ICARTerm
from gausstwin.formula.terms.base import Rows


class ICARComponent(IntrinsicComponent):
    """Neighbours differ by N(0, sd² / scale²), and an island is N(0, sd²)."""

    def __init__(self, term: ICARTerm) -> None:
        edges, components = term.graph.edges, term.graph.components
        self.sd_name, self.size = term.sd_name, len(components)
        islands, connected = np.flatnonzero(components < 0), np.flatnonzero(components >= 0)
        self.prior = Stencil(
            np.vstack([edges, np.outer(islands, [1, 1])]),
            np.vstack(
                [
                    np.outer(term.graph.scales[components[edges[:, 0]]], [1, -1]),
                    np.outer(np.ones(len(islands)), [1, 0]),
                ]
            ),
        )
        self.pinned = connected[np.unique(components[connected], return_index=True)[1]]
        self.rank = self.size - len(self.pinned)
        self.constraints = sparse.csr_array(
            (np.ones(len(connected)), (components[connected], connected)),
            (len(self.pinned), self.size),
        )

    def build_design(self, rows: Rows) -> Stencil:
        """Each row's area."""
        return select_entries(rows.index)


class BYM2Component(ICARComponent):
    """x holds an ICAR of sd·√φ, then independent effects of sd·√(1 − φ). The term is their sum."""

    def __init__(self, term: BYM2Term) -> None:
        super().__init__(term)
        self.phi_name, self._area_count = term.phi_name, self.size
        (columns, entries, _), independent = self.prior, self.size + np.arange(self.size)
        self.prior = Stencil(
            np.vstack([columns, np.outer(independent, [1, 1])]),
            np.vstack([entries, np.outer(np.ones(self.size), [1, 0])]),
            np.repeat([[0], [1]], [len(columns), self.size], axis=0),
        )
        self.size, self.rank = 2 * self.size, self.rank + self.size
        assert self.constraints is not None
        self.constraints.resize(len(self.pinned), self.size)

    def compute_coefficients(self, values: Values) -> tuple[list[Floats], Floats]:
        """The reciprocals of the two parts' sds."""
        sd, phi = values[self.sd_name], values[self.phi_name]
        structured, independent = 1 / (sd * np.sqrt(phi)), 1 / (sd * np.sqrt(1 - phi))
        count = self._area_count
        log_normaliser = (self.rank - count) * np.log(structured) + count * np.log(independent)
        return [structured, independent], log_normaliser

    def build_design(self, rows: Rows) -> Stencil:
        """Both parts of each row's area."""
        columns = np.column_stack([rows.index, rows.index + self._area_count])
        return Stencil(columns, np.ones(columns.shape))

    def build_value_map(self) -> Matrix:
        """The sum of the parts."""
        return self.build_design(Rows(np.arange(self._area_count))).build_matrix(self.size)
