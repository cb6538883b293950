"""Ordinary inference problems, each a pure function of one integer seed.

A problem is plain data. `oracle` and `subjects` each interpret it, and share nothing else.
Signals are generated at unit scale, then multiplied by a unit and shifted by an offset.
"""

from dataclasses import dataclass

import numpy as np
from scipy import signal, special

# Where a model can fit noise-free data exactly, the posterior of noise_sd is improper at 0.
MIN_PROPER_NOISE = 1e-5
# The float64 spectrum of a smooth kernel resolves a noise sd down to this fraction of the signal.
MIN_SMOOTH_KERNEL_NOISE = 1e-3
# The oracle's frequency scan resolves the modes of an unspecified period down to this noise sd.
MIN_PERIODIC_NOISE = 0.1
LARGE_FRACTION = 0.1  # of the problems, whose size is drawn from the family's whole range


@dataclass(frozen=True)
class Problem:
    """`arguments` are the keywords of the twin `model_name`, or of a model in `subjects`.

    A kernel is a list of (class name, given parameters), to be summed. A prior is a tuple of a
    PyMC distribution's name and its positional parameters.
    """

    seed: int
    family: str
    model_name: str
    arguments: dict
    details: str

    @property
    def description(self):
        return f"seed {self.seed}, {self.family}: {self.details}"


def draw_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def draw_size(rng, usual_limit, limit, minimum=5):
    high = limit if rng.random() < LARGE_FRACTION else usual_limit
    low = usual_limit if high > usual_limit else minimum
    return min(round(float(draw_log_uniform(rng, low, 1.1 * high))), high)


def draw_units(rng):
    """The unit and the offset of y."""
    unit = float(draw_log_uniform(rng, 1e-6, 1e6)) if rng.random() < 0.5 else 1.0
    offset = rng.choice([-1, 1, 1]) * draw_log_uniform(rng, 1, 1e4) if rng.random() < 0.5 else 0
    return unit, float(offset * unit)


def draw_noise(rng, minimum=0.0):
    """The noise sd relative to the signal: none, ordinary or dominant."""
    ordinary, dominant = draw_log_uniform(rng, 0.01, 1), draw_log_uniform(rng, 1, 30)
    return max(float(rng.choice([0, ordinary, dominant], p=[0.15, 0.65, 0.2])), minimum)


def draw_effect_sd(rng):
    return 0.0 if rng.random() < 0.25 else 1.0


def draw_given(rng, **values):
    """In a quarter of the problems, one of the hyperparameters, near its true value."""
    name = str(rng.choice(list(values)))
    return {name: float(values[name] * rng.lognormal(0, 0.3))} if rng.random() < 0.25 else {}


def draw_groups(rng, size):
    """Unbalanced group indices, with no empty group and at least two replicates."""
    count = round(float(draw_log_uniform(rng, 3, min(size - 2, 200))))
    extra = rng.choice(count, size - count, p=rng.dirichlet(np.full(count, 2.0)))
    return rng.permutation(np.concatenate([np.arange(count), extra]))


def draw_curve(rng, inputs):
    """A named curve of about unit scale, at sorted inputs in [0, 1]."""
    size = len(inputs)
    cycles = draw_log_uniform(rng, 0.5, max(1, min(size / 15, 20)))
    slow = np.sin(2 * np.pi * (cycles * inputs + rng.random()))
    fast = np.sin(2 * np.pi * (max(size / rng.uniform(5, 12), 3 * cycles) * inputs + rng.random()))
    walk = np.cumsum(rng.normal(size=size) * np.sqrt(np.diff(inputs, prepend=-0.1)))
    curves = {
        "a sine": slow,
        "two length scales": slow + rng.uniform(0.15, 0.5) * fast,
        "a random walk": 2 * walk,
        "a step": np.where(inputs > rng.uniform(0.3, 0.7), 1.0, -1.0) + 0.2 * slow,
        "a line": 2 * inputs - 1,
        "no signal": np.zeros(size),
    }
    name = str(rng.choice(list(curves), p=[0.22, 0.3, 0.22, 0.1, 0.08, 0.08]))
    return name, curves[name], MIN_PROPER_NOISE if name in ("a line", "no signal") else 0.0


def draw_gaps(rng, size, fraction):
    """A mask of missing nodes, scattered or in one block, that leaves at least 5 observed."""
    count = min(max(round(fraction * size), 1), size - 5)
    start = rng.integers(size - count + 1)
    scattered = rng.choice(size, count, replace=False)
    return np.isin(np.arange(size), scattered if rng.random() < 0.5 else start + np.arange(count))


def draw_scale_prior(rng, unit):
    """One of the usual priors of an sd. An InverseGamma is the prior of its square."""
    scale = float(unit * rng.choice([1, 2.5, 5, 10]))
    shape = float(rng.choice([0.001, 1, 2]))
    priors = [
        ("HalfNormal", scale),
        ("HalfCauchy", scale),
        ("Exponential", 1 / scale),
        ("Uniform", 0.0, 10 * scale),
        ("LogNormal", float(np.log(unit)), float(rng.choice([1, 2]))),
        ("InverseGamma", shape, min(shape, 1) * unit**2),
    ]
    return priors[rng.integers(len(priors))]


def format_details(**details):
    def format_value(value):
        if isinstance(value, tuple):
            return f"{value[0]}({', '.join(map(format_value, value[1:]))})"
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{name}={format_value(value)}" for name, value in details.items())


def generate_scalar_mean(rng):
    size, (unit, offset) = draw_size(rng, 300, 10_000), draw_units(rng)
    noise, effect = draw_noise(rng, MIN_PROPER_NOISE), draw_effect_sd(rng)
    y = offset + unit * (effect * rng.normal() + noise * rng.normal(size=size))
    given = draw_given(rng, noise_sd=noise * unit, prior_sd=unit + abs(offset))
    if offset and rng.random() < 0.5:
        given["prior_mean"] = offset
    details = {"n": size, "effect": effect, "noise": noise, "unit": unit, "offset": offset}
    return "scalar_mean", {"y": y, **given}, details | given


def generate_grouped_means(rng):
    size, (unit, offset) = draw_size(rng, 300, 10_000), draw_units(rng)
    noise, effect = draw_noise(rng, MIN_PROPER_NOISE), draw_effect_sd(rng)
    groups = draw_groups(rng, size)
    means = effect * rng.normal(size=groups.max() + 1)
    y = offset + unit * (means[groups] + noise * rng.normal(size=size))
    given = draw_given(rng, noise_sd=noise * unit, prior_sd=unit)
    details = {"n": size, "groups": len(means), "effect": effect, "noise": noise}
    details |= {"unit": unit, "offset": offset}
    return "scalar_mean", {"y": y, "groups": groups, **given}, details | given


def generate_regression(rng):
    size, (unit, offset) = draw_size(rng, 300, 10_000), draw_units(rng)
    noise, effect = draw_noise(rng, MIN_PROPER_NOISE), draw_effect_sd(rng)
    wide = size <= 40 and rng.random() < 0.4
    column_count = round(
        size * rng.uniform(0.8, 2) if wide else draw_log_uniform(rng, 1, min(size, 20))
    )
    intercept, correlation = bool(rng.random() < 0.6), float(rng.choice([0, 0.5, 0.99]))
    X = np.sqrt(1 - correlation) * rng.normal(size=(size, column_count))
    X += np.sqrt(correlation) * rng.normal(size=(size, 1))
    if rng.random() < 0.3:
        X[:, 0] = X[:, 0] > np.median(X[:, 0])
    coefficients = effect * rng.normal(size=column_count) / np.sqrt(column_count)
    offset *= intercept
    y = offset + unit * (X @ coefficients + noise * rng.normal(size=size))
    odd_columns = bool(rng.random() < 0.5)
    if odd_columns:
        X += intercept * rng.choice([0, 3, 2000], column_count)
        X *= draw_log_uniform(rng, 1e-4, 1e5, column_count)
    if size >= 8 and rng.random() < 0.15:
        y[draw_gaps(rng, size, 0.1)] = np.nan
    given = draw_given(rng, noise_sd=noise * unit, prior_sd=unit)
    details = {"n": size, "P": column_count, "intercept": intercept, "correlation": correlation}
    details |= {"odd_columns": odd_columns, "effect": effect, "noise": noise}
    details |= {"unit": unit, "offset": offset}
    return "regression", {"X": X, "y": y, "intercept": intercept, **given}, details | given


def generate_smooth(rng):
    blurred = rng.random() < 0.15
    node_count = draw_size(rng, 60, 60) if blurred else draw_size(rng, 400, 10_000)
    order, (unit, offset) = int(rng.choice([1, 2])), draw_units(rng)
    nodes = np.linspace(0, 1, node_count)
    name, curve, min_noise = draw_curve(rng, nodes)
    noise = draw_noise(rng, MIN_SMOOTH_KERNEL_NOISE if blurred else min_noise)
    step_sd = max(np.sqrt(np.mean((np.diff(curve, order) / order) ** 2)), 1e-3) * unit
    given = draw_given(rng, noise_sd=max(noise, 1e-3) * unit, precision=step_sd**-2)
    arguments, values = {"order": order, **given}, offset + unit * curve
    if blurred:
        centres = rng.random(max(5, round(node_count * rng.uniform(0.5, 2))))
        A = np.exp(-0.5 * ((centres[:, None] - nodes) * node_count / rng.uniform(0.5, 2)) ** 2)
        arguments["A"] = A / A.sum(axis=1, keepdims=True)
        values = arguments["A"] @ values
    y = values + unit * noise * rng.normal(size=len(values))
    if not blurred and rng.random() < 0.4:
        y[draw_gaps(rng, node_count, rng.uniform(0.05, 0.6))] = np.nan
    details = {"n": np.isfinite(y).sum(), "nodes": node_count, "order": order, "A": blurred}
    details |= {"curve": name, "noise": noise, "unit": unit, "offset": offset}
    return "smooth", {"y": y, **arguments}, details | given


def generate_interpolate(rng):
    node_count, order = draw_size(rng, 400, 10_000, minimum=7), int(rng.choice([1, 2]))
    unit, offset = draw_units(rng)
    name, curve, min_noise = draw_curve(rng, np.linspace(0, 1, node_count))
    noise = draw_noise(rng, min_noise)
    y = offset + unit * (curve + noise * rng.normal(size=node_count))
    y[draw_gaps(rng, node_count, rng.uniform(0.2, 0.9))] = np.nan
    details = {"n": np.isfinite(y).sum(), "nodes": node_count, "order": order, "curve": name}
    details |= {"noise": noise, "unit": unit, "offset": offset}
    return "interpolate", {"y": y, "order": order}, details


def generate_gp(rng, kernel_choices):
    names = kernel_choices[rng.integers(len(kernel_choices))].split(" + ")
    if len(names) > 1 or names == ["Periodic"]:
        size = draw_size(rng, 20, 25, minimum=8)
    else:
        size = draw_size(rng, 30, 40) if names == ["RBF"] else draw_size(rng, 60, 150)
    even = bool(rng.random() < 0.5)
    inputs = np.linspace(0, 1, size) if even else np.sort(rng.random(size))
    (unit, offset), (extent, origin) = draw_units(rng), draw_units(rng)
    name, curve, min_noise = draw_curve(rng, inputs)
    if names not in (["Matern12"], ["Matern32"], ["CubicSpline"]) or min_noise:
        min_noise = MIN_SMOOTH_KERNEL_NOISE
    values = {"amplitude": unit, "length_scale": 0.2 * extent}
    if "Periodic" in names:
        cycles, min_noise = rng.uniform(1.5, size / 3), MIN_PERIODIC_NOISE
        phase = 2 * np.pi * (cycles * inputs + rng.random())
        name, curve = (
            f"{cycles:.3g} cycles",
            np.sin(phase) + rng.choice([0, 0.4]) * np.cos(2 * phase),
        )
        curve += (len(names) > 1) * inputs
        values["length_scale"] = 1.5
    elif names[0] in ("Linear", "CubicSpline"):
        values = {"amplitude": unit / extent ** (1 if names[0] == "Linear" else 1.5)}
    noise = draw_noise(rng, min_noise)
    y = offset + unit * (curve + noise * rng.normal(size=size))

    given = draw_given(rng, noise_sd=max(noise, 1e-3) * unit, **values) if len(names) == 1 else {}
    if "Periodic" in names and rng.random() < 0.4:
        given["period"] = float(extent / cycles)
    if "CubicSpline" not in names and ("amplitude" in given or rng.random() < 0.2):
        given["mean"] = offset
    details = {"n": size, "kernel": " + ".join(names), "even": even, "curve": name, "noise": noise}
    details |= {"unit": unit, "offset": offset, "extent": extent, "origin": origin} | given
    keywords = {key: given.pop(key) for key in ("noise_sd", "mean") if key in given}
    kernel = [(names[0], given), *((other, {}) for other in names[1:])]
    return "gp", {"x": origin + extent * inputs, "y": y, "kernel": kernel, **keywords}, details


def generate_single_kernel_gp(rng):
    return generate_gp(rng, ["Matern12", "Matern32", "Matern52", "RBF", "CubicSpline", "Linear"])


def generate_periodic_gp(rng):
    return generate_gp(rng, ["Periodic", "Periodic", "Periodic", "Periodic + Linear"])


def generate_kernel_sum_gp(rng):
    sums = ["Matern52 + Matern12", "RBF + Linear", "CubicSpline + Matern12", "RBF + Matern32"]
    return generate_gp(rng, sums)


def draw_hierarchy(rng, unit, offset):
    """The parametrisation, and the priors of the population mean and sd."""
    return {
        "centred": bool(rng.random() < 0.5),
        "mu": ("Normal", offset, float(unit * rng.choice([2, 5, 100]))),
        "tau": draw_scale_prior(rng, unit),
    }


def generate_schools(rng):
    size, (unit, offset) = draw_size(rng, 200, 2000), draw_units(rng)
    noise, effect = draw_noise(rng, 0.01), draw_effect_sd(rng)
    errors = unit * noise * rng.lognormal(0, rng.choice([0, 0.3, 1]), size)
    y = offset + unit * (rng.normal() + effect * rng.normal(size=size)) + rng.normal(0, errors)
    options = draw_hierarchy(rng, unit, offset)
    details = {"n": size, "effect": effect, "noise": noise, "unit": unit}
    return "schools", {"y": y, "errors": errors, **options}, details | options


def generate_random_intercepts(rng):
    size, (unit, offset) = draw_size(rng, 300, 10_000), draw_units(rng)
    noise, effect = draw_noise(rng, MIN_PROPER_NOISE), draw_effect_sd(rng)
    groups = draw_groups(rng, size)
    means = rng.normal() + effect * rng.normal(size=groups.max() + 1)
    y = offset + unit * (means[groups] + noise * rng.normal(size=size))
    options = draw_hierarchy(rng, unit, offset)
    options["sigma"] = draw_scale_prior(rng, unit * max(noise, 1))
    details = {"n": size, "groups": len(means), "effect": effect, "noise": noise, "unit": unit}
    return "random_intercepts", {"y": y, "groups": groups, **options}, details | options


def generate_random_walk(rng):
    size, (unit, offset) = draw_size(rng, 300, 3000), draw_units(rng)
    name, curve, min_noise = draw_curve(rng, np.linspace(0, 1, size))
    noise = draw_noise(rng, min_noise)
    y = offset + unit * (curve + noise * rng.normal(size=size))
    options = draw_hierarchy(rng, unit, offset)
    options["centred"] |= size > 100  # a cumulative sum has a dense Jacobian
    options["sigma"] = draw_scale_prior(rng, unit * max(noise, 1))
    details = {"n": size, "curve": name, "noise": noise, "unit": unit}
    return "random_walk", {"y": y, **options}, details | options


def generate_autoregression(rng):
    size, (unit, offset) = draw_size(rng, 60, 120), draw_units(rng)
    noise, rho = draw_noise(rng), float(rng.choice([-0.5, 0, 0.5, 0.8, 0.95]))
    series = signal.lfilter([1], [1, -rho], rng.normal(size=size + 100))[100:]
    y = offset + unit * (series + noise * rng.normal(size=size))
    options = {
        "mu": ("Normal", offset, 10 * unit),
        "rho": ("Uniform", -1.0, 1.0),
        "tau": draw_scale_prior(rng, unit),
        "sigma": draw_scale_prior(rng, unit * max(noise, 1)),
    }
    details = {"n": size, "coefficient": rho, "noise": noise, "unit": unit}
    return "autoregression", {"y": y, **options}, details | options


def generate_counts(rng):
    size, likelihood = draw_size(rng, 25, 100), str(rng.choice(["poisson", "binomial"]))
    effect = draw_effect_sd(rng) * float(draw_log_uniform(rng, 0.2, 1.5))
    predictor = rng.normal(-0.5, 1) + effect * rng.normal(size=size)
    typical_size = float(draw_log_uniform(rng, 2, 300))
    sizes = np.ceil(typical_size * rng.lognormal(0, 0.5, size)).astype(int)
    if likelihood == "poisson":
        y = rng.poisson(sizes * np.exp(predictor))
    else:
        y = rng.binomial(sizes, special.expit(predictor))
    options = draw_hierarchy(rng, 1.0, 0.0) | {"likelihood": likelihood}
    details = {"n": size, "effect": effect, "typical_size": typical_size}
    return "counts", {"y": y, "sizes": sizes, **options}, details | options


def generate_student_t_mean(rng):
    size, (unit, offset) = draw_size(rng, 200, 2000), draw_units(rng)
    nu, outlier_fraction = float(rng.choice([1, 3, 7])), float(rng.choice([0, 0.1, 0.3]))
    outliers = rng.uniform(5, 30) * (rng.random(size) < outlier_fraction)
    y = offset + unit * (rng.normal() + rng.standard_t(nu, size) + outliers)
    options = {"nu": nu, "mu": ("Normal", offset, 10 * unit), "sigma": draw_scale_prior(rng, unit)}
    details = {"n": size, "outlier_fraction": outlier_fraction, "unit": unit}
    return "student_t_mean", {"y": y, **options}, details | options


# Each family's generator, and its percentage of the problems.
TWIN_FAMILIES = {
    "scalar_mean": (generate_scalar_mean, 7),
    "grouped_means": (generate_grouped_means, 8),
    "regression": (generate_regression, 14),
    "smooth": (generate_smooth, 16),
    "interpolate": (generate_interpolate, 4),
    "gp": (generate_single_kernel_gp, 14),
    "gp_periodic": (generate_periodic_gp, 2),
    "gp_sum": (generate_kernel_sum_gp, 2),
}
FAMILIES = TWIN_FAMILIES | {
    "schools": (generate_schools, 8),
    "random_intercepts": (generate_random_intercepts, 8),
    "random_walk": (generate_random_walk, 6),
    "autoregression": (generate_autoregression, 4),
    "counts": (generate_counts, 4),
    "student_t_mean": (generate_student_t_mean, 3),
}


def get_family(seed):
    """Every 100 consecutive seeds hold each family's percentage, and any few are well mixed."""
    limits = np.cumsum([percentage for _, percentage in FAMILIES.values()])
    return list(FAMILIES)[np.searchsorted(limits, 61 * seed % 100, side="right")]


def generate_problem(seed):
    family = get_family(seed)
    model_name, arguments, details = FAMILIES[family][0](np.random.default_rng(seed))
    return Problem(seed, family, model_name, arguments, format_details(**details))
