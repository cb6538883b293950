"""`s(x)`: a cubic spline, penalised by the integral of its squared second derivative."""

from typing import Any

import numpy as np

from gausstwin.core.arrays import Array, Mask
from gausstwin.core.formatting import format_label
from gausstwin.core.labels import Labels
from gausstwin.default_priors import HalfStudentT, Hyperprior
from gausstwin.formula.axes import Axis
from gausstwin.formula.expressions import parse_call
from gausstwin.formula.tables import Table, factorise_labels, match_labels
from gausstwin.formula.terms.base import CURVATURE_SCALE_FACTOR, Parameter, Rows, Term, format_name
from gausstwin.inputs import validation

DEFAULT_KNOT_COUNT, MIN_KNOT_COUNT, MAX_KNOT_COUNT = 30, 3, 1000
MIN_KNOT_GAP = 1e-6  # of the range; the penalty grows with the inverse cube of a gap
MAX_BY_LEVEL_COUNT = 100  # each level has a spline of its own


def parse_splines(
    name: str,
    table: Table,
    observed: Mask,
    x: str,
    *,
    by: str | None = None,
    period: Any = None,
    k: Any = DEFAULT_KNOT_COUNT,
    sd: Any = None,
) -> list[Term]:
    """One spline, or one for each level of a factor `by`. They then share one sd."""
    axis, knot_count = Axis.from_table(x, table), validation.parse_integer("k", k, MIN_KNOT_COUNT)
    if knot_count > MAX_KNOT_COUNT:
        raise ValueError(f"k is {k:,}; a spline has at most {MAX_KNOT_COUNT:,} knots. Use rw({x})")
    period = None if period is None else axis.parse_length("period", period)
    call, levels = by and parse_call(by), None
    if by and ((call and call.function == "C") or table.evaluate(by).dtype.kind in "bO"):
        levels = factorise_labels(table.evaluate_factor(by))[1]
        if len(levels) > MAX_BY_LEVEL_COUNT:
            raise ValueError(
                f"by={by} has {len(levels):,} levels, and the limit is {MAX_BY_LEVEL_COUNT}; use "
                f"({x} | {by}) for many groups"
            )
    name += f":{format_name(by)}" if by else ""
    parameters = {f"{name}_sd": Parameter().assign(f"{name}_sd", sd)}
    return [
        SplineTerm(name, parameters, table, axis, knot_count, period, by, levels, level)
        for level in range(1 if levels is None else len(levels))
    ]


class SplineTerm(Term):
    """A natural or a periodic spline, whose values at the `knots` are the term's values.

    `rows.x` and `knots` are mapped to [0, 1]. The sd is the prior root mean square of the curve
    about its straight line, or about its mean if it is periodic. Unless a numeric `by` multiplies
    it, the curve sums to 0 at `centred_x`.
    """

    is_curve = True

    def __init__(
        self,
        name: str,
        parameters: dict[str, Parameter],
        table: Table,
        axis: Axis,
        knot_count: int,
        period: float | None,
        by: str | None,
        levels: Labels | None,
        level: int,
    ) -> None:
        self.name = (
            name if levels is None else f"{name}[{format_name(format_label(levels[level]))}]"
        )
        self.axis, self.is_periodic, self.parameters = axis, period is not None, parameters
        self._by, self._levels, self._level, (self.sd_name,) = by, levels, level, parameters
        x, multipliers = axis.evaluate(table), self._evaluate_by(table)
        used = table.observation_rows[multipliers[table.observation_rows] != 0]
        self.origin = x[used].min(initial=x.max())
        self.length = period or x[used].max(initial=x.min()) - self.origin
        t = self._scale(x) if self.length > 0 else 0 * x
        self.rows, self.knots = (
            Rows(x=t, multipliers=multipliers),
            _place_knots(t[used], knot_count, self.is_periodic),
        )
        if len(self.knots) < MIN_KNOT_COUNT:
            raise ValueError(
                f"{self.name} has {len(self.knots)} distinct value(s) of {axis.code} with a "
                f"response, and needs {MIN_KNOT_COUNT}; use {axis.code} as a fixed effect"
            )
        self.centred_x = t[used] if by is None or levels is not None else None
        self._multiplier_rms = float(np.sqrt(np.square(multipliers[used]).mean()))
        self.coords = {format_name(axis.code): self.build_labels(self.knots)}

    def locate(self, table: Table) -> Rows:
        """Beyond its knots, a natural spline continues as a straight line."""
        return Rows(x=self._scale(self.axis.evaluate(table)), multipliers=self._evaluate_by(table))

    def build_labels(self, t: Array) -> Labels:
        """Points of [0, 1] in the user's units."""
        return self.axis.build_labels(self.origin + self.length * t)

    def choose_priors(self, scale: float) -> dict[str, Hyperprior]:
        """A Cauchy tail, since a curve with many bends needs an sd far above its own size."""
        return {
            self.sd_name: HalfStudentT(
                CURVATURE_SCALE_FACTOR * scale / self._multiplier_rms, nu=1.0
            )
        }

    def build_flat_columns(self) -> tuple[Array, str]:
        """The straight line, and the constant unless the curve is centred."""
        t, is_centred = self.rows.x, self.centred_x is not None
        columns = [np.ones(len(t))] * (not is_centred)
        if not self.is_periodic:
            columns.append(t if self.centred_x is None else t - self.centred_x.mean())
        matrix = np.reshape(columns, (len(columns), len(t))) * self.rows.multipliers
        return matrix.T, f"the unpenalised line in {self.name}"

    def _scale(self, x: Array) -> Array:
        t = (x - self.origin) / self.length
        return np.asarray(t % 1 % 1 if self.is_periodic else t)  # a tiny negative t gives 1 first

    def _evaluate_by(self, table: Table) -> Array:
        if self._by is None:
            return np.ones(len(table))
        if self._levels is None:
            return table.evaluate_numbers(self._by)
        index, values = factorise_labels(column := table.evaluate_factor(self._by))
        index = match_labels(self._levels, values)[index]
        table.raise_on_invalid(self._by, column, index < 0, "the fit has no spline for this level")
        return np.asarray(index == self._level, float)


def _place_knots(t: Array, count: int, is_periodic: bool) -> Array:
    """Quantiles of the distinct inputs. A periodic spline's knot at 1 is that at 0."""
    distinct = np.unique(np.append(np.round(t / MIN_KNOT_GAP), [1 / MIN_KNOT_GAP] * is_periodic))
    count = min(count + is_periodic, len(distinct))
    ranks = np.linspace(0, len(distinct) - 1, count)
    knots = np.interp(ranks, np.arange(len(distinct)), distinct) if count else distinct
    return np.asarray(knots[: count - is_periodic] / round(1 / MIN_KNOT_GAP))
