"""Coordinates for the unspecified hyperparameters: logarithms, in units taken from the data."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.estimation.posterior_density import NOISE_SD
from gausstwin.gaussian_process.likelihood import GPLikelihood
from gausstwin.kernels import CubicSpline, Kernel, Periodic, Product, Sum
from gausstwin.linalg.pairs import Pairs

MAX_RATIO = 1e9  # the ratio of two scales that stands for an infinite one
MAX_START_COUNT = 128


class ParameterRange(NamedTuple):
    """A parameter's typical value, and two ranges of factors on it."""

    unit: float
    plausible: tuple[float, float]
    bounds: tuple[float, float]


class SearchSpace:
    """Points that omit every direction along which the likelihood is known in closed form.

    Attributes
    ----------
    names
        All the unspecified hyperparameters, in the order of `compute_values`.
    scaled
        Those that a common scale factor multiplies, if there is one.
    redundant
        For each product of two unknown amplitudes, the names on its left and on its right.
        Dividing the former and multiplying the latter by one factor leaves the kernel unchanged.
    estimated
        The names that the likelihood identifies: all but one amplitude of each such product.
    searched
        The coordinates of a point: `estimated` without one name of `scaled`.
    """

    def __init__(self, likelihood: GPLikelihood) -> None:
        self.likelihood, self.kernel, self.names = likelihood, likelihood.kernel, likelihood.names
        _, y, sd, within_group, _ = likelihood.observations
        noise_is_known = NOISE_SD not in self.names
        within_sd = np.sqrt(within_group.sum_of_squares / max(within_group.residual_dof, 1)) * (
            not noise_is_known
        )
        self.data_rms = float(np.hypot(np.sqrt(np.mean(y**2)), within_sd)) or 1.0
        self.data_sd = float(np.hypot(np.std(y), within_sd)) or self.data_rms
        self.gap, self.span = _measure_spacing(likelihood.observations.x)
        ranges = self._choose_kernel_ranges()
        if not noise_is_known:
            bounds = self.data_rms / self.data_sd / MAX_RATIO, MAX_RATIO
            ranges[NOISE_SD] = ParameterRange(self.data_sd, (0.01, 1), bounds)
        self.redundant: list[tuple[list[str], list[str]]] = []
        scaling = find_scaling_amplitudes(self.kernel, self.redundant)
        has_scale = bool(scaling) and not (noise_is_known and sd.any())
        self.scaled = scaling + [NOISE_SD] * (not noise_is_known) if has_scale else []
        omitted = sorted(self.scaled, key=lambda name: np.ptp(np.log(ranges[name].plausible)))[:1]
        fixed = [right[0] for _, right in self.redundant]
        self.estimated = tuple(name for name in self.names if name not in fixed)
        self.searched = [name for name in self.estimated if name not in omitted]
        self.log_units = np.log([ranges[name].unit for name in self.names])
        self.directions = np.eye(len(self.names))[np.isin(self.names, self.searched)]
        self.bounds = np.log([ranges[name].bounds for name in self.searched]).reshape(-1, 2)
        self.plausible = np.log([ranges[name].plausible for name in self.searched]).reshape(-1, 2)
        self.is_period = np.array(
            [self.get_field(each) == "period" for each in self.searched], bool
        )

    def get_field(self, name: str) -> str:
        """A hyperparameter's name without the index of its kernel."""
        return name if name == NOISE_SD else self.kernel.parameter_locations[name][1]

    def _choose_kernel_ranges(self) -> dict[str, ParameterRange]:
        x, resolution, ranges = self.likelihood.observations.x, self.gap / self.span, {}
        # Fitting an offset from the prior mean takes a long length scale.
        offset = 1.0 if self.kernel.flat_dimension else self.data_rms / self.data_sd
        for name, (index, field) in self.kernel.parameter_locations.items():
            leaf = self.kernel.leaves[index]
            if getattr(leaf, field) is not None:
                continue
            if field == "amplitude":
                unit_leaf = leaf.with_parameters(**dict.fromkeys(leaf.parameters, 1.0))
                roughness = resolution**-1.5 if leaf.flat_dimension else 1.0
                bounds = 1 / MAX_RATIO, MAX_RATIO * roughness
                unit = 1 / _compute_prior_sd(unit_leaf, x)
                ranges[name] = ParameterRange(unit, (0.1, 2 * roughness), bounds)
            elif isinstance(leaf, Periodic) and field == "length_scale":
                ranges[name] = ParameterRange(1.0, (0.4, 3), (1e-3, 1e5))
            else:
                bounds = resolution * 1e-3, 1e5 * offset
                ranges[name] = ParameterRange(self.span, (resolution, 2 * offset), bounds)
        typical = self.kernel.with_parameters(**{name: ranges[name].unit for name in ranges})
        data_scale, leaf_offset = self.data_sd if self.kernel.flat_dimension else self.data_rms, 0
        for term, typical_term in zip(self.kernel.terms, typical.terms, strict=True):
            factor = data_scale / _compute_prior_sd(typical_term, x)
            for name in find_scaling_amplitudes(self.kernel, [], term, leaf_offset):
                ranges[name] = ranges[name]._replace(unit=ranges[name].unit * factor)
            leaf_offset += len(term.leaves)
        return ranges

    def compute_values(self, points: Array) -> Array:
        """All the hyperparameters at each point, before the common scale factor."""
        return np.exp(self.log_units + points @ self.directions)

    def compute_step_sizes(self, points: Array) -> Array:
        """Each coordinate's unit of change. For a period, it is a quarter cycle over the span."""
        return np.where(self.is_period, np.minimum(1, np.exp(points) / 4), 1)

    def generate_starts(self, periods: Array) -> Array:
        """Points that cover the plausible ranges evenly, with periods from the candidates."""
        from scipy.stats.qmc import Sobol

        low, high = self.plausible.T
        count = min(2 ** (2 + len(low)), MAX_START_COUNT)
        points = low + (high - low) * (Sobol(len(low), scramble=False).random(count) + 0.5 / count)
        for column in np.flatnonzero(self.is_period):
            repeated = np.resize(np.log(np.append(periods[:2], periods) / self.span), count)
            points[:, column] = np.random.default_rng(column).permutation(repeated)
        return np.asarray(np.clip(points, *self.bounds.T))

    def list_exchanges(self) -> list[list[int]]:
        """Permutations of `names` that exchange the parameters of two basic kernels."""
        indices = {
            self.kernel.parameter_locations.get(name): i for i, name in enumerate(self.names)
        }
        exchanges = []
        for pair in combinations(range(len(self.kernel.leaves)), 2):
            order = list(range(len(self.names)))
            units = {self.kernel.leaves[leaf].length for leaf in pair}
            for field in ("amplitude", "length_scale", "period"):
                a, b = (indices.get((leaf, field)) for leaf in pair)
                if a is not None and b is not None and len(units) == 1 and units != {""}:
                    order[a], order[b] = b, a
            if order != sorted(order):
                exchanges.append(order)
        return exchanges


def find_scaling_amplitudes(
    kernel: Kernel,
    redundant: list[tuple[list[str], list[str]]],
    part: Kernel | None = None,
    offset: int = 0,
) -> list[str]:
    """The unknown amplitudes that together scale `kernel`, if any. It extends `redundant`.

    With `part`, whose first leaf has the index `offset`, they are those that scale that part.
    """
    part = part or kernel
    if not isinstance(part, Sum | Product):
        names = [k for k, at in kernel.parameter_locations.items() if at == (offset, "amplitude")]
        return names if part.parameters["amplitude"] is None else []
    left = find_scaling_amplitudes(kernel, redundant, part.left, offset)
    right = find_scaling_amplitudes(kernel, redundant, part.right, offset + len(part.left.leaves))
    if isinstance(part, Sum):
        return left + right if left and right else []
    if left and right:
        redundant.append((left, right))
    return left or right


def _measure_spacing(x: Array) -> tuple[float, float]:
    """The typical gap between inputs, and their whole span."""
    span = float(np.linalg.norm(np.ptp(x, axis=0))) or 1.0
    gaps = np.diff(x[:, 0]) if x.shape[1] == 1 else span / len(x) ** (1 / x.shape[1])
    return (float(np.median(gaps)) if len(x) > 1 else span), span


def _compute_prior_sd(kernel: Kernel, x: Array) -> float:
    """The typical size of the kernel's functions over the inputs."""
    if isinstance(kernel, CubicSpline):
        return float(kernel.amplitude * np.ptp(x) ** 1.5)
    return float(np.sqrt(np.mean(kernel.evaluate_pairs(Pairs(x, x))))) or 1.0
