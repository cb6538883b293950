"""`icar(area)` and `bym2(area)`: effects that are alike in neighbouring areas."""

from typing import Any

from gausstwin.core.arrays import Mask
from gausstwin.core.supports import FRACTION
from gausstwin.default_priors import HalfStudentT, Hyperprior, SymmetricBeta
from gausstwin.formula.graphs import parse_graph
from gausstwin.formula.tables import Table, factorise_labels, match_labels
from gausstwin.formula.terms.base import Rows, Term, format_name


class ICARTerm(Term):
    """An intrinsic conditional autoregression on `graph`, whose typical marginal sd is `sd`.

    Each connected component is scaled separately and sums to 0. Islands are N(0, sd²).
    """

    def __init__(
        self, name: str, table: Table, observed: Mask, area: str, *, graph: Any, sd: Any = None
    ) -> None:
        self.name, self._code, self.graph = name, area, parse_graph(graph)
        self.coords, self.rows = {format_name(area): self.graph.labels}, self.locate(table)
        self.sd_name = self.add_parameter("sd", sd)

    def locate(self, table: Table) -> Rows:
        """Every area must be in the graph, with or without a response."""
        index, values = factorise_labels(column := table.evaluate_factor(self._code))
        index = match_labels(self.graph.labels, values)[index]
        rule = "graph has no such area. If it is an island, add an edge from it to itself"
        table.raise_on_invalid(self._code, column, index < 0, rule)
        return Rows(index)

    def choose_priors(self, scale: float) -> dict[str, Hyperprior]:
        """The term may explain all of `scale`."""
        return {self.sd_name: HalfStudentT(scale)}


class BYM2Term(ICARTerm):
    """sd·(√phi·u + √(1 − phi)·v), for a scaled ICAR u and independent v (Riebler et al., 2016)."""

    def __init__(
        self,
        name: str,
        table: Table,
        observed: Mask,
        area: str,
        *,
        graph: Any,
        sd: Any = None,
        phi: Any = None,
    ) -> None:
        super().__init__(name, table, observed, area, graph=graph, sd=sd)
        self.phi_name = self.add_parameter("phi", phi, FRACTION)

    def choose_priors(self, scale: float) -> dict[str, Hyperprior]:
        """`phi` is uniform."""
        return super().choose_priors(scale) | {self.phi_name: SymmetricBeta(FRACTION)}
