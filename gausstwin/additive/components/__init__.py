"""The prior of each kind of term, as rows of a least-squares system."""

from collections.abc import Callable
from typing import Any

from gausstwin.additive.components import areas, groups, process, spline, time_series
from gausstwin.additive.components.base import Component
from gausstwin.formula.terms.areas import BYM2Term, ICARTerm
from gausstwin.formula.terms.base import Term
from gausstwin.formula.terms.groups import GroupTerm
from gausstwin.formula.terms.process import ProcessTerm
from gausstwin.formula.terms.spline import SplineTerm
from gausstwin.formula.terms.time_series import AutoregressiveTerm, RandomWalkTerm, SeasonalTerm

COMPONENTS: dict[type[Term], Callable[[Any], Component]] = {
    GroupTerm: groups.GroupComponent,
    SplineTerm: spline.SplineComponent,
    RandomWalkTerm: time_series.RandomWalkComponent,
    AutoregressiveTerm: time_series.AutoregressiveComponent,
    SeasonalTerm: time_series.SeasonalComponent,
    ICARTerm: areas.ICARComponent,
    BYM2Term: areas.BYM2Component,
    ProcessTerm: process.ProcessComponent,
}
