"""`rw(t)`, `ar1(t)` and `seasonal(t)`: series on an even grid of times."""

from typing import Any

import numpy as np

from gausstwin.core.arrays import Array, Mask, check_memory_limit
from gausstwin.core.supports import CORRELATION
from gausstwin.default_priors import HalfStudentT, Hyperprior, SymmetricBeta
from gausstwin.formula.axes import Grid
from gausstwin.formula.tables import Table
from gausstwin.formula.terms.base import CURVATURE_SCALE_FACTOR, Rows, Term, format_name

# On n nodes and at innovation sd 1, a walk's mean square about its flat part is n^(2·order − 1)
# over this, by (order, cyclic).
WALK_VARIANCE_DIVISORS = {(1, False): 6, (2, False): 420, (1, True): 12, (2, True): 720}


class TimeSeriesTerm(Term):
    """One value for each node of `grid`. `span` runs from the first response to the last."""

    is_curve = True

    def __init__(self, name: str, table: Table, observed: Mask, t: str, sd: Any, step: Any) -> None:
        self.name, self.grid = name, Grid(t, table, step)
        self.rows, self.coords = Rows(self.grid.index), {format_name(t): self.grid.labels}
        nodes = self.grid.index[observed]
        self.span = range(nodes.min(), nodes.max() + 1)
        self.sd_name = self.add_parameter("sd", sd)

    def locate(self, table: Table) -> Rows:
        """Times may lie before or after the fitted ones."""
        return Rows(self.grid.locate(table))


class RandomWalkTerm(TimeSeriesTerm):
    """Its differences of this `order` are N(0, sd²), and it sums to 0 over `span`."""

    def __init__(
        self,
        name: str,
        table: Table,
        observed: Mask,
        t: str,
        *,
        order: Any = 1,
        cyclic: Any = False,
        sd: Any = None,
        step: Any = None,
    ) -> None:
        super().__init__(name, table, observed, t, sd, step)
        if order not in (1, 2):
            raise ValueError(f"order is {order!r} in {name}; it must be 1 or 2")
        if cyclic not in (False, True):
            raise ValueError(
                f"cyclic is {cyclic!r} in {name}; give True, and the last value of {t} is then "
                "followed by the first"
            )
        self.order, self.is_cyclic = int(order), bool(cyclic)
        self.span = range(self.grid.size) if cyclic else self.span
        if len(self.span) <= self.order + self.is_cyclic:
            raise ValueError(f"{name} has responses over only {len(self.span)} step(s); drop it")

    def locate(self, table: Table) -> Rows:
        """A cyclic walk repeats."""
        index = self.grid.locate(table)
        return Rows(index % self.grid.size if self.is_cyclic else index)

    def choose_priors(self, scale: float) -> dict[str, Hyperprior]:
        """Scaled so that the whole walk may have the size `scale`, however fine the grid."""
        divisor = WALK_VARIANCE_DIVISORS[self.order, self.is_cyclic]
        size = np.sqrt(float(len(self.span)) ** (2 * self.order - 1) / divisor)
        scale *= CURVATURE_SCALE_FACTOR if self.order == 2 else 1
        return {self.sd_name: HalfStudentT(scale / size, nu=1.0)}

    def build_flat_columns(self) -> tuple[Array, str]:
        """At order 2, the slope."""
        slope: Array = (
            self.rows.index[:, None] - np.float64(self.span.start + self.span.stop - 1) / 2
        )
        return slope[:, : (self.order - 1) * (not self.is_cyclic)], f"the slope of {self.name}"


class AutoregressiveTerm(TimeSeriesTerm):
    """A stationary series with the marginal `sd`, and the correlation `rho` at a lag of 1."""

    def __init__(
        self,
        name: str,
        table: Table,
        observed: Mask,
        t: str,
        *,
        sd: Any = None,
        rho: Any = None,
        step: Any = None,
    ) -> None:
        super().__init__(name, table, observed, t, sd, step)
        self.rho_name = self.add_parameter("rho", rho, CORRELATION)

    def choose_priors(self, scale: float) -> dict[str, Hyperprior]:
        """`rho` is uniform."""
        return {self.sd_name: HalfStudentT(scale), self.rho_name: SymmetricBeta(CORRELATION)}


class SeasonalTerm(TimeSeriesTerm):
    """Its sums over `period` consecutive steps are N(0, sd²)."""

    def __init__(
        self,
        name: str,
        table: Table,
        observed: Mask,
        t: str,
        *,
        period: Any,
        sd: Any = None,
        step: Any = None,
    ) -> None:
        super().__init__(name, table, observed, t, sd, step)
        self.period = self.grid.parse_step_count("period", period)
        if len(self.span) < self.period:
            raise ValueError(
                f"period is {self.period:,} steps in {name}, but the responses span only "
                f"{len(self.span):,}; count the period in steps of {t}"
            )
        check_memory_limit(
            2 * self.period * max(self.grid.size, len(table)),
            f"{name} with a period of {self.period:,} steps",
            f"use s({t}, period=...)",
        )

    def choose_priors(self, scale: float) -> dict[str, Hyperprior]:
        """Scaled so that the pattern may drift by `scale` over the whole series."""
        size = np.sqrt(len(self.span) / self.period / 3)
        return {self.sd_name: HalfStudentT(scale / size, nu=1.0)}

    def build_flat_columns(self) -> tuple[Array, str]:
        """The patterns that repeat exactly and sum to 0."""
        patterns = np.vstack([np.eye(self.period - 1), -np.ones(self.period - 1)])
        return patterns[self.rows.index % self.period], f"the fixed pattern in {self.name}"
