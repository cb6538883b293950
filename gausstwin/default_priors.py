"""The default priors of unspecified hyperparameters, chosen from the validated arguments alone.

The closed forms integrate over these priors, and the PyMC models turn them into distributions.
Each `choose_*_priors` returns one prior for each hyperparameter that is None in its arguments.
"""

from math import lgamma
from typing import NamedTuple

import numpy as np
from scipy import special

from gausstwin import arguments
from gausstwin.core.arrays import EPS, LOG_2PI, Array, Floats, Mask
from gausstwin.core.supports import POSITIVE, Support
from gausstwin.inputs.exact_fit import (
    are_duplicates_equal,
    compute_rms,
    compute_rounding_tolerance,
    index_unique_rows,
    is_fitted_exactly,
)
from gausstwin.kernels import CubicSpline, Kernel, Product, Sum

MEAN_PRIOR_WIDTH = 10  # the prior sd of an unknown mean, in sds of y
UNITLESS_LENGTH_RANGE = 0.3, 3.0  # `Periodic.length_scale`, from sharp peaks to nearly a sine
EXACT_FIT_NOISE_FRACTION = 1e-6  # the scale of the noise prior after an exact fit, in sds of y
GRID_TOLERANCE = 1e-6  # in grid steps
MAX_GRID_STEPS_PER_GAP = 2**17  # the aliases of a finer grid have no prior mass
BLOCK_ENTRY_COUNT = 2**15  # a block of this many floats stays in the CPU cache


class HalfStudentT(NamedTuple):
    """For an sd: flat up to `scale`, with a heavy tail above it."""

    scale: float
    nu: float = 3.0

    def compute_log_density(self, value: Floats) -> Floats:
        """log p(value), elementwise."""
        nu = self.nu
        constant = lgamma((nu + 1) / 2) - lgamma(nu / 2) + np.log(2 / np.sqrt(nu * np.pi))
        log_kernel = -(nu + 1) * np.log(np.hypot(1, value / (self.scale * np.sqrt(nu))))
        return constant - np.log(self.scale) + log_kernel

    def compute_quantile(self, probability: Floats) -> Floats:
        """The inverse of the distribution function, elementwise."""
        lower = special.betaincinv(0.5, self.nu / 2, probability)
        upper = special.betainccinv(self.nu / 2, 0.5, probability)  # 1 − lower, without rounding
        return self.scale * np.sqrt(self.nu * lower / upper)


class LogNormal(NamedTuple):
    """For a scale of unknown magnitude: its logarithm is N(mu, sigma²), truncated at `lower`."""

    mu: float
    sigma: float
    lower: float = 0.0

    @classmethod
    def from_range(cls, low: float, high: float) -> LogNormal:
        """The prior with median √(low·high), which has `low` and `high` well within 2 sd."""
        log_low, log_high = float(np.log(low)), float(np.log(high))
        return cls((log_low + log_high) / 2, 0.5 + abs(log_high - log_low) / 4)

    def compute_log_density(self, value: Floats) -> Floats:
        """log p(value), elementwise."""
        log_value = np.log(value)
        log_density = Normal(self.mu, self.sigma).compute_log_density(log_value) - log_value
        if not self.lower:
            return log_density
        return np.where(value >= self.lower, log_density - np.log(self._compute_mass()), -np.inf)

    def compute_quantile(self, probability: Floats) -> Floats:
        """The inverse of the distribution function, elementwise."""
        if self.lower:
            probability = 1 - (1 - probability) * self._compute_mass()
        return np.exp(Normal(self.mu, self.sigma).compute_quantile(probability))

    def _compute_mass(self) -> float:
        return float(special.ndtr((self.mu - np.log(self.lower)) / self.sigma))


class InverseGamma(NamedTuple):
    """For a noise sd whose posterior would otherwise be improper at 0."""

    alpha: float
    beta: float

    def compute_log_density(self, value: Floats) -> Floats:
        """log p(value), elementwise."""
        ratio = self.beta / value
        return self.alpha * np.log(ratio) - ratio - np.log(value) - lgamma(self.alpha)

    def compute_quantile(self, probability: Floats) -> Floats:
        """The inverse of the distribution function, elementwise."""
        return self.beta / special.gammainccinv(self.alpha, probability)


class SymmetricBeta(NamedTuple):
    """For a correlation or a fraction: Beta(shape, shape), stretched over `support`."""

    support: Support
    shape: float = 1.0

    def compute_log_density(self, value: Floats) -> Floats:
        """log p(value), elementwise."""
        lower, upper = self.support
        fraction = (value - lower) / (upper - lower)
        log_kernel = special.xlogy(self.shape - 1, fraction * (1 - fraction))
        return log_kernel - special.betaln(self.shape, self.shape) - np.log(upper - lower)

    def compute_quantile(self, probability: Floats) -> Floats:
        """The inverse of the distribution function, elementwise."""
        lower, upper = self.support
        return lower + (upper - lower) * special.betaincinv(self.shape, self.shape, probability)


class Normal(NamedTuple):
    """For an unknown mean."""

    mean: float
    sd: float

    def compute_log_density(self, value: Floats) -> Floats:
        """log p(value), elementwise."""
        return -0.5 * (((value - self.mean) / self.sd) ** 2 + LOG_2PI) - np.log(self.sd)

    def compute_quantile(self, probability: Floats) -> Floats:
        """The inverse of the distribution function, elementwise."""
        return self.mean + self.sd * special.ndtri(probability)


type ScalePrior = HalfStudentT | LogNormal | InverseGamma
type ScalePriors = dict[str, ScalePrior]
type Hyperprior = ScalePrior | SymmetricBeta


def get_support(prior: Hyperprior) -> Support:
    """The interval whose unconstrained value stands for the hyperparameter in an integral."""
    return prior.support if isinstance(prior, SymmetricBeta) else POSITIVE


def choose_scalar_mean_priors(
    data: arguments.ScalarMeanArguments, min_scale: float = 0
) -> ScalePriors:
    """The priors of `noise_sd` and `prior_sd`. The data scale is at least `min_scale`."""
    priors: ScalePriors = {}
    y = data.y[data.observed]
    if data.noise_sd is None:
        design = np.ones((len(y), int(data.prior_sd != 0)))
        target = y - data.prior_mean if data.prior_sd == 0 else y
        priors["noise_sd"] = choose_noise_prior(y, is_fitted_exactly(design, target))
    if data.prior_sd is None:
        priors["prior_sd"] = HalfStudentT(max(compute_data_scale(y, data.prior_mean), min_scale))
    return priors


def choose_regression_priors(
    data: arguments.RegressionArguments, min_scale: float = 0
) -> ScalePriors:
    """The priors of `noise_sd` and `prior_sd`, where βⱼ ~ N(0, (prior_sd / column scale j)²)."""
    priors: ScalePriors = {}
    observed = data.observed
    y = data.y[observed]
    if data.noise_sd is None:
        X = data.X if observed.all() else data.X[observed]
        if data.prior_sd is not None and not np.all(data.prior_sd):
            X = X[:, np.broadcast_to(data.prior_sd, X.shape[1]) > 0]
        designs = [X[:, :0], X] if data.prior_sd is None else [X]  # prior_sd can tend to 0 too
        exact = any(is_fitted_exactly(each, y, intercept=data.intercept) for each in designs)
        priors["noise_sd"] = choose_noise_prior(y, exact)
    if data.prior_sd is None:
        scale = compute_data_scale(y, None if data.intercept else 0.0)
        priors["prior_sd"] = HalfStudentT(max(scale, min_scale))
    return priors


def compute_column_scales(data: arguments.RegressionArguments) -> Array:
    """Each column's root mean square over the observed rows; about its mean with an intercept.

    Where that is 0, it is the root mean square of all rows about 0, and 1 for a column of zeros.
    """
    scales = _compute_column_rms(data.X, data.observed, centred=data.intercept)
    if not scales.all():
        constant = scales == 0
        scales[constant] = np.sqrt(np.square(data.X[:, constant]).mean(axis=0))
    return np.where(scales > 0, scales, 1.0)


def choose_smooth_priors(data: arguments.SmoothArguments, min_scale: float = 0) -> ScalePriors:
    """The priors of `noise_sd` and `precision`. The data scale is at least `min_scale`."""
    priors: ScalePriors = {}
    observed: Mask | slice = data.observed if np.isnan(data.y).any() else slice(None)  # no copies
    node_count = len(data.coords["node"])
    y = data.y[observed]
    if data.noise_sd is None:
        designs = [] if data.A is None else [data.A[observed]]
        if data.precision is None:  # the curve can tend to a line
            lines = np.stack([np.ones(node_count), np.linspace(-1, 1, node_count)][: data.order]).T
            designs.append((lines if data.A is None else data.A @ lines)[observed])
        exact = any(is_fitted_exactly(each, y) for each in designs)
        priors["noise_sd"] = choose_noise_prior(y, exact)
    if data.precision is None:
        # From a curve that can cross the range of y in one step, to one that barely bends.
        gain = 1.0 if data.A is None else compute_data_scale(abs(data.A).sum(axis=1), 0.0)
        low = (gain / max(compute_data_scale(y), min_scale)) ** 2
        high = 100 * node_count ** (2.0 * data.order - 1) * low
        priors["precision"] = LogNormal.from_range(low, high)
    return priors


def choose_gp_mean(data: arguments.GPArguments, min_scale: float = 0) -> float | Normal:
    """The prior mean of f: a number, or the prior of the unknown constant `mean`."""
    return (
        choose_mean_prior(data.y[data.observed], min_scale) if data.mean_is_unknown else data.mean
    )


def choose_gp_priors(data: arguments.GPArguments, min_scale: float = 0) -> ScalePriors:
    """The priors of `noise_sd` and the kernel's parameters, with lengths in days for dates."""
    priors: ScalePriors = {}
    kernel, mean, y = data.kernel, choose_gp_mean(data), data.y[data.observed]
    centre = None if kernel.flat_dimension or isinstance(mean, Normal) else mean
    if data.noise_sd is None:
        exact = _is_gp_fitted_exactly(kernel, data.x[data.observed], y, centre)
        priors["noise_sd"] = choose_noise_prior(y, exact)
    scale = max(compute_data_scale(y, centre), min_scale)
    return priors | choose_kernel_priors(kernel, data.x, data.observed, scale)


def choose_kernel_priors(
    kernel: Kernel, inputs: Array, observed: Mask, scale: float
) -> ScalePriors:
    """The priors of a kernel's parameters, for functions of this `scale` at these inputs (n, d)."""
    priors: ScalePriors = {}
    unspecified = [name for name, value in kernel.parameters.items() if value is None]
    if not unspecified:
        return priors
    x = inputs[index_unique_rows(inputs)[0]]
    extent = float(np.linalg.norm(np.ptp(x, axis=0))) or 1.0
    spacing = extent / len(x) ** (1 / x.shape[1])
    amplitude_scales = _compute_amplitude_scales(kernel, x, scale)
    for name in unspecified:
        index, field = kernel.parameter_locations[name]
        if isinstance(kernel.leaves[index], CubicSpline):
            priors[name] = LogNormal.from_range(0.1 * scale / extent**1.5, scale / spacing**1.5)
        elif field == "amplitude":
            priors[name] = HalfStudentT(amplitude_scales[index])
        elif field == "period":  # on a grid, each shorter period is an alias of a longer one
            lower = 2 * find_grid_spacing(inputs[observed])
            priors[name] = LogNormal.from_range(spacing, extent)._replace(lower=lower)
        elif name in kernel.lengths:
            priors[name] = LogNormal.from_range(spacing, extent)
        else:
            priors[name] = LogNormal.from_range(*UNITLESS_LENGTH_RANGE)
    return priors


def choose_mean_prior(y: Array, min_scale: float = 0) -> Normal:
    """N(ȳ, (10s)²) for the observed values `y`, whose sd is s."""
    return Normal(float(y.mean()), MEAN_PRIOR_WIDTH * max(compute_data_scale(y), min_scale))


def choose_noise_prior(
    y: Array, fitted_exactly: bool, observation_count: int | None = None
) -> HalfStudentT | InverseGamma:
    """Up to the sd of the observed values `y`, or just above 0 if the model fits them exactly.

    `y` may be shorter than `observation_count`, if it has the same mean and sd.
    """
    scale = compute_data_scale(y)
    if not fitted_exactly:
        return HalfStudentT(scale)
    # The posterior lies near beta / N, which must stay above the rounding errors.
    min_beta = 10 * (observation_count or len(y)) * compute_rounding_tolerance(y)
    return InverseGamma(1.0, max(EXACT_FIT_NOISE_FRACTION * scale, min_beta))


def compute_data_scale(values: Array, centre: float | None = None) -> float:
    """The root mean square about `centre`, or about the mean.

    Where that is 0 but for rounding, it is the values' magnitude, and 1 if they are all 0.
    """
    if not values.size:
        return 1.0
    deviations = values - (values.mean() if centre is None else centre)
    rms, magnitude = compute_rms(deviations), float(abs(values).max())
    return rms if rms > 4 * EPS * magnitude else magnitude or 1.0


def find_grid_spacing(x: Array) -> float:
    """The spacing Δ of a grid that holds every input (n, d), or 0 if there is no such grid.

    A period below 2Δ is then an exact alias of a longer one.
    """
    gaps = np.concatenate([np.diff(np.unique(column)) for column in x.T])
    if not len(gaps):
        return 0.0
    rounding = 8 * EPS * np.abs(x).max()
    spacing = float(gaps.min())
    while spacing * MAX_GRID_STEPS_PER_GAP > gaps.mean():  # Euclid's algorithm
        steps = np.rint(gaps / spacing)
        remainders = np.abs(gaps - steps * spacing)
        off_grid = remainders > GRID_TOLERANCE * spacing + rounding * steps
        if not off_grid.any():
            return float(gaps.sum() / steps.sum())
        spacing = float(remainders[off_grid].min())
    return 0.0


def _is_gp_fitted_exactly(kernel: Kernel, x: Array, y: Array, mean: float | None) -> bool:
    """By the kernel's features, by a constant or a line, or since duplicate inputs agree."""
    if not len(y):
        return False
    features = _compute_unit_features(kernel, x)
    unspecified = not all(isinstance(value, float) for value in kernel.parameters.values())
    if features is not None:
        designs = [features[:, :0], features] if unspecified else [features]
        return any(is_fitted_exactly(H, y - (mean or 0), intercept=mean is None) for H in designs)
    if unspecified and is_fitted_exactly(x[:, : kernel.flat_dimension // 2], y, intercept=True):
        return True
    return are_duplicates_equal(x, y)


def _compute_amplitude_scales(kernel: Kernel, x: Array, scale: float) -> list[float]:
    """Amplitudes that give each term this `scale`. In a product, the first unknown one takes it."""
    if isinstance(kernel, Sum):
        sides = kernel.left, kernel.right
        return [each for side in sides for each in _compute_amplitude_scales(side, x, scale)]
    if isinstance(kernel, Product):
        left, right = _compute_prior_rms(kernel.left, x), _compute_prior_rms(kernel.right, x)
        scales = _compute_amplitude_scales(kernel.left, x, scale / (right or 1.0))
        return scales + _compute_amplitude_scales(kernel.right, x, scale / left if left else 1.0)
    return [scale / _compute_unit_rms(kernel, x)]


def _compute_prior_rms(kernel: Kernel, x: Array) -> float | None:
    """The size of the kernel's functions, or None unless every amplitude is a number."""
    if isinstance(kernel, Sum | Product):
        left, right = _compute_prior_rms(kernel.left, x), _compute_prior_rms(kernel.right, x)
        if left is None or right is None:
            return None
        return float(np.hypot(left, right)) if isinstance(kernel, Sum) else left * right
    amplitude = kernel.parameters["amplitude"]
    return amplitude * _compute_unit_rms(kernel, x) if isinstance(amplitude, float) else None


def _compute_unit_rms(kernel: Kernel, x: Array) -> float:
    features = _compute_unit_features(kernel, x)
    return 1.0 if features is None else compute_data_scale(np.linalg.norm(features, axis=1), 0.0)


def _compute_unit_features(kernel: Kernel, x: Array) -> Array | None:
    return kernel.with_parameters(**dict.fromkeys(kernel.parameters, 1.0)).features(x)


def _compute_column_rms(X: Array, observed: Mask, *, centred: bool) -> Array:
    """In blocks, so that X is not copied. The shift makes a constant column exactly 0."""
    shift = X[np.argmax(observed)] if centred else 0.0
    sums, squares = np.zeros((2, X.shape[1]))
    step = max(BLOCK_ENTRY_COUNT // max(X.shape[1], 1), 1)
    for start in range(0, len(X), step):
        weights, block = 1.0 * observed[start : start + step], X[start : start + step] - shift
        sums += weights @ block
        squares += weights @ np.square(block, out=block)
    count = max(int(observed.sum()), 1)
    return np.sqrt(np.maximum(squares / count - centred * (sums / count) ** 2, 0))
