"""`gp(x, y, kernel=)`: a Gaussian process on any inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gausstwin.arguments import parse_kernel
from gausstwin.core.arrays import Array, Mask
from gausstwin.default_priors import Hyperprior, choose_kernel_priors
from gausstwin.formula.axes import Axis
from gausstwin.formula.tables import Table
from gausstwin.formula.terms.base import Parameter, Rows, Term, format_name
from gausstwin.inputs.exact_fit import index_unique_rows
from gausstwin.inputs.locations import InputLocations
from gausstwin.kernels import Kernel

MAX_LOCATION_COUNT = 3000  # each value of the hyperparameters then takes a few seconds


class ProcessTerm(Term):
    """f ~ GP(0, kernel) at the distinct inputs `x`, of shape (M, d).

    Under `CubicSpline`, that part is a flat slope times x about the middle of `ends`, plus a curve
    that is 0 at both `ends`. Its level is left to the intercept.
    """

    def __init__(self, name: str, table: Table, observed: Mask, *inputs: str, kernel: Any) -> None:
        self.name, self.axes = name, [Axis.from_table(code, table) for code in inputs]
        has_times = any(axis.origin is not None for axis in self.axes)
        if not inputs or (has_times and len(inputs) > 1):
            raise ValueError(f"{name} needs one input of times, or one or more of numbers")
        x = self._evaluate(table)
        first, index = index_unique_rows(x)
        self.x, self.rows, self._observed_x = x[first], Rows(index), x[observed]
        if len(self.x) > MAX_LOCATION_COUNT:
            raise ValueError(
                f"{name} has {len(self.x):,} distinct inputs, and the limit is "
                f"{MAX_LOCATION_COUNT:,}; round them, or use s, rw or analytic.gp on a line"
            )
        dates = self.axes[0].build_labels(self.x[:1, 0]) if has_times else None
        self.kernel = parse_kernel(kernel, InputLocations(self.x, None, None, dates))
        self.ends = np.array([self._observed_x[:, 0].min(), self._observed_x[:, 0].max()])
        self.parameters = {
            f"{name}_{key}": Parameter(value, is_sd=key.startswith("amplitude"))
            for key, value in self.kernel.parameters.items()
        }
        if any(value is None and "period" in key for key, value in self.kernel.parameters.items()):
            raise ValueError(
                f"{name} has an unspecified period; give it. analytic.gp can search for one"
            )
        self.coords = (
            {format_name(inputs[0]): self.axes[0].build_labels(self.x[:, 0])}
            if len(inputs) == 1
            else {f"{name}_location": range(len(self.x))}
        )

    @property
    def is_curve(self) -> bool:  # type: ignore[override]
        """Whether it has one input."""
        return len(self.axes) == 1

    def locate(self, table: Table) -> Rows:
        """`x` holds the new inputs, which `index` counts after the fitted ones."""
        x = np.vstack([self.x, self._evaluate(table)])
        first, inverse = index_unique_rows(x)
        order = np.argsort(first)
        return Rows(np.argsort(order)[inverse[len(self.x) :]], x[first[order[len(self.x) :]]])

    def build_kernel(self, values: Mapping[str, Any]) -> Kernel:
        """The kernel at these values of the model's hyperparameters."""
        parameters = {key: values[f"{self.name}_{key}"] for key in self.kernel.parameters}
        return self.kernel.with_parameters(**parameters)

    def get_open_kernel(self) -> Kernel:
        """The kernel in which every parameter that is not a number is unspecified."""
        return self.build_kernel(
            {k: x.given if isinstance(x.given, float) else None for k, x in self.parameters.items()}
        )

    def choose_priors(self, scale: float) -> dict[str, Hyperprior]:
        """Those of `analytic.gp`."""
        x = self._observed_x
        priors = choose_kernel_priors(self.get_open_kernel(), x, np.ones(len(x), bool), scale)
        return {f"{self.name}_{key}": prior for key, prior in priors.items()}

    def build_flat_columns(self) -> tuple[Array, str]:
        """The slope of a `CubicSpline`."""
        return self.build_slope(self.x)[self.rows.index], f"the slope of {self.name}"

    def build_slope(self, x: Array) -> Array:
        """x about the middle of `ends`, as one column, or no column if the kernel is proper."""
        return np.asarray(x[:, : self.kernel.flat_dimension // 2] - self.ends.mean())

    def _evaluate(self, table: Table) -> Array:
        return np.column_stack([axis.evaluate(table) for axis in self.axes])
