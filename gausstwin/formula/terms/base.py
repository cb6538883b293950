"""The interface of a term."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Indices
from gausstwin.core.labels import Coords
from gausstwin.core.supports import POSITIVE, Support
from gausstwin.default_priors import Hyperprior
from gausstwin.formula.tables import Table
from gausstwin.inputs import validation

# A curvature prior spends nearly all its variance on one slow bend. So a curve with a few bends
# needs a prior whose size is about this many times its own.
CURVATURE_SCALE_FACTOR = 10.0


class Parameter(NamedTuple):
    """A hyperparameter. `given` is a number, a PyMC prior, or None if it is unspecified."""

    given: Any = None
    support: Support = POSITIVE
    is_sd: bool = True  # whether the term's values are proportional to it

    def assign(self, name: str, value: Any) -> Parameter:
        """The same hyperparameter with this value, which is validated."""
        if value is not None and not hasattr(value, "owner"):  # not a PyMC variable
            value = validation.parse_float(name, value)
            if not self.support.lower < value < self.support.upper:
                raise ValueError(f"{name} is {value:g}; it must be {self.support.describe()}")
        return self._replace(given=value)


class Rows(NamedTuple):
    """Where a term is evaluated on each row of a table. Each term uses the fields that it needs.

    An `index` outside the term's own levels is a new group, time or location.
    """

    index: Indices = np.empty(0, np.intp)  # type: ignore[assignment]
    x: Array = np.empty(0)
    multipliers: Array = np.empty(0)


class Term(ABC):
    """One random term, with the values `coords` labels, evaluated at the fitted `rows`.

    Whatever defines the term's prior is taken from the rows that have a response, so that adding
    rows to predict changes no fit.
    """

    name: str
    coords: Coords
    parameters: dict[str, Parameter]
    rows: Rows
    is_curve: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its values."""
        return tuple(map(len, self.coords.values()))

    @abstractmethod
    def locate(self, table: Table) -> Rows:
        """The term's inputs on the rows of any table."""

    @abstractmethod
    def choose_priors(self, scale: float) -> dict[str, Hyperprior]:
        """The hyperparameters' default priors, for a linear predictor of this `scale`."""

    def build_flat_columns(self) -> tuple[Array, str]:
        """The functions along which its prior is flat, at the fitted rows, and their name."""
        return np.empty((len(self.rows.index), 0)), ""

    def add_parameter(self, key: str, value: Any, support: Support = POSITIVE) -> str:
        """Add the hyperparameter `key` of this term, and return its full name."""
        name, parameter = f"{self.name}_{key}", Parameter(None, support, support == POSITIVE)
        vars(self).setdefault("parameters", {})[name] = parameter.assign(name, value)
        return name


def format_name(code: str) -> str:
    """An expression as part of a variable's name, in which netCDF allows no slash."""
    return code.replace("`", "").replace("/", "÷")
