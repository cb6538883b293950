"""Covariance functions k(x, x′), to be combined with `+` and `*`.

A parameter that is omitted is unspecified. The same objects serve `analytic.gp` and `models.gp`;
the latter also takes a PyMC `.dist()` for a parameter.

Examples
--------
>>> from gausstwin.analytic.kernels import RBF, Linear
>>> kernel = RBF(amplitude=1, length_scale=1) + Linear(amplitude=2)
>>> kernel([0, 1]).round(4).tolist()
[[1.0, 0.6065], [0.6065, 5.0]]
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import combinations_with_replacement
from math import comb, factorial, prod
from typing import Any, ClassVar, Self

import numpy as np

from gausstwin.core.arrays import Array, Data, check_memory_limit
from gausstwin.core.labels import convert_to_days, convert_to_duration, is_duration
from gausstwin.inputs import validation
from gausstwin.linalg.pairs import Conversion, Numbers, Pairs, sum_terms

type Parameter = Any  # a number, a time span, a PyMC .dist(), or None if unspecified

PARAMETER_FIELDS = ("amplitude", "length_scale", "period")
MAX_FEATURES = 2000  # beyond this, products of features are left as a kernel


def _format_value(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else getattr(value, "__name__", repr(value))


class Kernel(ABC):
    """A covariance function."""

    @abstractmethod
    def evaluate_pairs(self, pairs: Pairs) -> Numbers:
        """k(a, b)."""

    def __call__(self, x: Data, x2: Data = None) -> Array:
        """The matrix k(xᵢ, x2ⱼ), for inputs of shape (n,) or (n, d). x2 defaults to x."""
        for name, value in self.parameters.items():
            if not isinstance(value, float):
                raise ValueError(f"{name} is {value!r}; a kernel's matrix needs a number for it")
        if self.flat_dimension:
            raise ValueError("CubicSpline is improper and has no covariance matrix; use it in gp")
        a = validation.parse_matrix("x", x).values
        b = a if x2 is None else validation.parse_matrix("x2", x2).values
        if a.shape[1] != b.shape[1]:
            raise ValueError(f"x has {a.shape[1]} columns and x2 has {b.shape[1]}; make them equal")
        check_memory_limit(len(a) * len(b), "The kernel matrix", "evaluate it in blocks")
        return np.asarray(self.evaluate_pairs(Pairs(a[:, None], b[None])))

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel) -> Kernel:
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    @property
    @abstractmethod
    def leaves(self) -> list[BasicKernel]:
        """The basic kernels inside, from left to right."""

    @property
    def terms(self) -> list[Kernel]:
        """The kernels that add up to this one."""
        return [self]

    @cached_property
    def flat_dimension(self) -> int:
        """How many directions the prior leaves flat."""
        return 2 * any(isinstance(leaf, CubicSpline) for leaf in self.leaves)

    @cached_property
    def parameter_locations(self) -> dict[str, tuple[int, str]]:
        """Each parameter's name, with the index of its leaf and its field there."""
        return {
            f"{field}_{i}" if len(self.leaves) > 1 else field: (i, field)
            for i, leaf in enumerate(self.leaves)
            for field in PARAMETER_FIELDS
            if hasattr(leaf, field)
        }

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The parameters by name. In a sum or product, names end in the index of their leaf."""
        return {
            name: getattr(self.leaves[i], field)
            for name, (i, field) in self.parameter_locations.items()
        }

    @property
    def lengths(self) -> dict[str, Parameter]:
        """The parameters that are in the units of x."""
        return {
            name: getattr(self.leaves[i], field)
            for name, (i, field) in self.parameter_locations.items()
            if field == self.leaves[i].length
        }

    def with_parameters(self, **values: Parameter) -> Kernel:
        """A copy with some parameters replaced."""
        leaves, slots = self.leaves, self.parameter_locations
        for name, value in values.items():
            if name not in slots:
                raise ValueError(f"the kernel has no parameter {name!r}; it has {list(slots)}")
            i, field = slots[name]
            leaves[i] = replace(leaves[i], **{field: value})
        return self._replace_leaves(leaves)

    def with_parameter_arrays(self, values: Mapping[str, Array | float]) -> Kernel:
        """A batch of kernels: the values are not validated, and broadcast against the inputs."""
        leaves = [copy(leaf) for leaf in self.leaves]
        for name, value in values.items():
            index, field = self.parameter_locations[name]
            object.__setattr__(leaves[index], field, value)
        return self._replace_leaves(leaves)

    def with_time_spans(self) -> Kernel:
        """A copy whose lengths, which count days, are time spans."""
        return self.with_parameters(
            **{name: convert_to_duration(days) for name, days in self.lengths.items()}
        )

    @abstractmethod
    def _replace_leaves(self, leaves: list[BasicKernel]) -> Kernel:
        """The same tree with other leaves, which are taken off the front of the list."""

    def features(self, x: Data) -> Array | None:
        """H with k(x, x′) = H(x)·H(x′), for x of shape (n,) or (n, d); None if there is none."""
        x = np.asarray(x, dtype=float)
        columns = self.compute_feature_columns(x[:, None] if x.ndim == 1 else x, np.asarray)
        return None if columns is None else np.transpose(columns)

    def compute_feature_columns(self, x: Array, convert: Conversion) -> list[Numbers] | None:
        """The columns of H, in the arithmetic of `convert`."""
        return None


@dataclass(frozen=True, repr=False)
class BasicKernel(Kernel):
    """A basic kernel: amplitude² times a function of the inputs."""

    length: ClassVar[str] = ""  # the field that is in the units of x

    def __post_init__(self) -> None:
        for field in (each.name for each in fields(self) if each.name in PARAMETER_FIELDS):
            value = getattr(self, field)
            if is_duration(value) and field == self.length:
                validation.parse_positive_float(field, convert_to_days(value))
            elif value is not None and not hasattr(value, "owner"):  # not a PyMC variable
                object.__setattr__(self, field, validation.parse_positive_float(field, value))

    def __repr__(self) -> str:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        given = (
            f"{name}={_format_value(value)}" for name, value in values.items() if value is not None
        )
        return f"{type(self).__name__}({', '.join(given)})"

    @property
    def leaves(self) -> list[BasicKernel]:
        """Just this kernel."""
        return [self]

    def _replace_leaves(self, leaves: list[BasicKernel]) -> Kernel:
        return leaves.pop(0)


@dataclass(frozen=True, repr=False)
class Stationary(BasicKernel):
    """A kernel of the distance r = ‖x − x′‖."""

    amplitude: Parameter = None
    length_scale: Parameter = None
    length: ClassVar[str] = "length_scale"


class RBF(Stationary):
    """amplitude² · exp(−r²/(2·length_scale²)): infinitely smooth functions."""

    def evaluate_pairs(self, pairs: Pairs) -> Numbers:
        """k(a, b)."""
        rate = -0.5 / pairs.convert(self.length_scale) / self.length_scale
        return np.exp(pairs.squared_distance() * rate) * self.amplitude**2


class Matern(Stationary):
    """Matérn of order ν = states − ½: on a line, a Markov process with that many states."""

    states: ClassVar[int]

    def evaluate_pairs(self, pairs: Pairs) -> Numbers:
        """k(a, b)."""
        rate = pairs.convert(2.0 * self.states - 1) / self.length_scale / self.length_scale
        u = np.sqrt(pairs.squared_distance() * rate)
        polynomial = 1.0 if self.states == 1 else 1 + u if self.states == 2 else 1 + u + u * u / 3
        return np.exp(-u) * polynomial * self.amplitude**2


class Matern12(Matern):
    """amplitude² · exp(−u), with u = r/length_scale: continuous but rough functions."""

    states = 1


class Matern32(Matern):
    """amplitude² · (1 + u)·exp(−u), with u = √3·r/length_scale: once differentiable."""

    states = 2


class Matern52(Matern):
    """amplitude² · (1 + u + u²/3)·exp(−u), with u = √5·r/length_scale: twice differentiable."""

    states = 3


@dataclass(frozen=True, repr=False)
class Periodic(BasicKernel):
    """amplitude² · exp(−2∑sin²(π(x − x′)/period)/length_scale²); length_scale has no unit."""

    amplitude: Parameter = None
    length_scale: Parameter = None
    period: Parameter = None
    length: ClassVar[str] = "period"

    def evaluate_pairs(self, pairs: Pairs) -> Numbers:
        """k(a, b)."""
        pi = pairs.convert(np.pi) + np.sin(np.pi)  # sin π is what rounding took from π
        cycles = [gap / self.period for gap in pairs.differences()]
        sines = [np.sin((cycle - np.rint(cycle)) * pi) for cycle in cycles]
        exponent = sum_terms([sine * sine for sine in sines]) * (-2 / self.length_scale**2)
        return np.exp(exponent) * self.amplitude**2


@dataclass(frozen=True, repr=False)
class Linear(BasicKernel):
    """amplitude² · x·x′: the ridge model, with prior_sd = amplitude."""

    amplitude: Parameter = None

    def evaluate_pairs(self, pairs: Pairs) -> Numbers:
        """k(a, b)."""
        return pairs.dot() * self.amplitude**2

    def compute_feature_columns(self, x: Array, convert: Conversion) -> list[Numbers]:
        """amplitude · x."""
        return [convert(column) * self.amplitude for column in x.T]


@dataclass(frozen=True, repr=False)
class Polynomial(BasicKernel):
    """amplitude² · (offset + x·x′)^degree."""

    degree: int = 2
    amplitude: Parameter = None
    offset: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.parse_integer("degree", self.degree, minimum=1)
        if validation.parse_float("offset", self.offset) < 0:
            raise ValueError(f"offset is {self.offset:g}; it must be 0 or positive")

    def evaluate_pairs(self, pairs: Pairs) -> Numbers:
        """k(a, b)."""
        return prod([pairs.dot() + self.offset] * self.degree) * self.amplitude**2

    def compute_feature_columns(self, x: Array, convert: Conversion) -> list[Numbers] | None:
        """The monomials, weighted by the multinomial theorem."""
        if comb(x.shape[1] + self.degree, self.degree) > MAX_FEATURES:
            return None
        factors, columns = [np.full(len(x), np.sqrt(self.offset)), *x.T], []
        for powers in combinations_with_replacement(range(len(factors)), self.degree):
            multiplicity = factorial(self.degree) / prod(
                factorial(powers.count(i)) for i in set(powers)
            )
            weight = convert(self.amplitude * np.sqrt(multiplicity))
            columns.append(prod((factors[i] for i in powers), start=weight))
        return columns


@dataclass(frozen=True, repr=False)
class Features(BasicKernel):
    """amplitude² · h(x)·h(x′), where h maps inputs, (n,) or (n, d), to features (n, p)."""

    h: Callable[[Array], Data]
    amplitude: Parameter = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.h):
            raise ValueError(f"h is {self.h!r}; pass a function from inputs to features")

    def evaluate_features(self, x: Array) -> Array:
        """h(x), checked, for x of shape (..., d)."""
        points = x.reshape(-1, x.shape[-1]).copy()
        H = validation.parse_matrix(
            "h(x)", self.h(points[:, 0] if x.shape[-1] == 1 else points)
        ).values
        if len(H) != len(points):
            raise ValueError(f"h(x) has shape {H.shape} for {len(points)} inputs; give a row each")
        return np.asarray(H.reshape(*x.shape[:-1], -1))

    def evaluate_pairs(self, pairs: Pairs) -> Numbers:
        """k(a, b)."""
        return (
            Pairs(
                self.evaluate_features(pairs.a), self.evaluate_features(pairs.b), pairs.convert
            ).dot()
            * self.amplitude**2
        )

    def compute_feature_columns(self, x: Array, convert: Conversion) -> list[Numbers]:
        """amplitude · h(x)."""
        return [convert(column) * self.amplitude for column in self.evaluate_features(x).T]


@dataclass(frozen=True, repr=False)
class Constant(BasicKernel):
    """amplitude²: a constant function with the prior N(0, amplitude²)."""

    amplitude: Parameter = None

    def evaluate_pairs(self, pairs: Pairs) -> Numbers:
        """k(a, b)."""
        shape = np.broadcast_shapes(pairs.a.shape, pairs.b.shape)[:-1]
        return pairs.convert(np.full(shape, self.amplitude**2))

    def compute_feature_columns(self, x: Array, convert: Conversion) -> list[Numbers]:
        """One column, equal to the amplitude."""
        return [convert(np.full(len(x), self.amplitude))]


@dataclass(frozen=True, repr=False)
class CubicSpline(BasicKernel):
    """f″ = amplitude × white noise, flat on straight lines: the cubic smoothing spline.

    The spline's penalty on ∫f″² is (noise_sd/amplitude)². Inputs are one-dimensional.
    """

    amplitude: Parameter = None
    states: ClassVar[int] = 2

    def evaluate_pairs(self, pairs: Pairs) -> Numbers:
        """amplitude²·r³/12, which is the covariance of every contrast that removes lines."""
        squared = pairs.squared_distance()
        return squared * np.sqrt(squared) * (self.amplitude**2 / 12)


@dataclass(frozen=True, repr=False)
class Composite(Kernel):
    """Two kernels, combined."""

    left: Kernel
    right: Kernel

    @property
    def leaves(self) -> list[BasicKernel]:
        """The basic kernels inside, from left to right."""
        return self.left.leaves + self.right.leaves

    def _replace_leaves(self, leaves: list[BasicKernel]) -> Self:
        return type(self)(self.left._replace_leaves(leaves), self.right._replace_leaves(leaves))


class Sum(Composite):
    """The kernel of a sum of independent functions."""

    def __repr__(self) -> str:
        return f"{self.left!r} + {self.right!r}"

    @property
    def terms(self) -> list[Kernel]:
        """The kernels that add up to this one."""
        return self.left.terms + self.right.terms

    def evaluate_pairs(self, pairs: Pairs) -> Numbers:
        """k(a, b)."""
        return self.left.evaluate_pairs(pairs) + self.right.evaluate_pairs(pairs)

    def compute_feature_columns(self, x: Array, convert: Conversion) -> list[Numbers] | None:
        """Both sides' features."""
        left, right = (
            self.left.compute_feature_columns(x, convert),
            self.right.compute_feature_columns(x, convert),
        )
        return left and right and left + right


@dataclass(frozen=True, repr=False)
class Product(Composite):
    """The pointwise product of two kernels."""

    def __post_init__(self) -> None:
        if self.flat_dimension:
            raise ValueError(
                "kernel multiplies CubicSpline, which is improper; it can only be added"
            )

    def __repr__(self) -> str:
        sides = (self.left, self.right)
        return " * ".join(f"({side!r})" if isinstance(side, Sum) else repr(side) for side in sides)

    def evaluate_pairs(self, pairs: Pairs) -> Numbers:
        """k(a, b)."""
        return self.left.evaluate_pairs(pairs) * self.right.evaluate_pairs(pairs)

    def compute_feature_columns(self, x: Array, convert: Conversion) -> list[Numbers] | None:
        """Every product of a left feature with a right one."""
        left, right = (
            self.left.compute_feature_columns(x, convert),
            self.right.compute_feature_columns(x, convert),
        )
        if not left or not right or len(left) * len(right) > MAX_FEATURES:
            return None
        return [one * other for one in left for other in right]
