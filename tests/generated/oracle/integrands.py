"""Each problem as an integrand over its hyperparameters, with default priors from the manual."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy import stats

from . import kernels, spectral
from .counts import integrate_intercepts
from .priors import LowerTruncated, Prior, build_from_to_prior, build_named_prior, build_up_to_prior
from .random_walk import DIFFUSE_VARIANCE, evaluate_random_walk

BATCH_ENTRY_COUNT = 2000  # (node, observation) pairs in one NumPy call, to stay in cache
NO_INDICES = np.zeros(0, dtype=int)


@dataclass
class Integrand:
    """`evaluate(values, with_latents)` takes one array of nodes for each hyperparameter.

    It returns the log likelihoods, then the conditional means and variances of the latent
    coordinates, less `offset`, with shape (node, latent). A conditional that is not Gaussian is a
    mixture along a third axis, whose weights come last.
    """

    hyperparameters: dict[str, Prior | float]
    evaluate: Callable
    latents: list[tuple[str, int | None]] = field(default_factory=list)
    offset: float = 0.0
    period: tuple[str, float] | None = None  # an unspecified period's name, and the inputs' extent

    @property
    def priors(self):
        return {
            name: prior for name, prior in self.hyperparameters.items() if isinstance(prior, Prior)
        }

    def evaluate_nodes(self, columns, with_latents=False):
        """`columns` holds the values of `priors`, in order."""
        values = dict(zip(self.priors, map(np.ascontiguousarray, columns), strict=True))
        for name in self.hyperparameters.keys() - values.keys():
            values[name] = np.full(len(columns[0]), float(self.hyperparameters[name]))
        return self.evaluate(values, with_latents)


def compute_rms(values, axis=None):
    return np.sqrt(np.nanmean(np.square(values), axis=axis))


def select_indices(size):
    return np.unique([0, size // 3, 2 * size // 3, size - 1])


def label_latents(name, indices):
    return [(name, int(index)) for index in indices]


def bind_spectrum(spectrum, amplitude="prior_sd", noise="noise_sd"):
    return lambda values, with_latents: spectral.evaluate_spectrum(
        spectrum, values[amplitude], values[noise], with_latents
    )


def bind_spectra(decompose, shape_names, amplitude, noise):
    """For a spectrum that depends on other hyperparameters: one decomposition for each value."""
    decompose = cache(decompose)

    def evaluate(values, with_latents):
        shapes = np.array([values[name] for name in shape_names])
        order = np.lexsort(shapes)
        starts = np.flatnonzero(np.diff(shapes[:, order]).any(axis=0)) + 1
        parts = [
            spectral.evaluate_spectrum(
                decompose(*shapes[:, rows[0]]),
                values[amplitude][rows],
                values[noise][rows],
                with_latents,
            )
            for rows in np.split(order, starts)
        ]
        inverse = np.argsort(order)
        return [np.concatenate(arrays)[inverse] for arrays in zip(*parts, strict=True)]

    return evaluate


def build_scalar_mean(y, noise_sd=None, prior_sd=None, prior_mean=0.0, groups=None):
    hyperparameters = {"noise_sd": noise_sd or build_up_to_prior(y.std())}
    if groups is None:
        offset, mean_sd, indices, latents = prior_mean, 0.0, [0], [("x", None)]
        groups = np.zeros(len(y), dtype=int)
    else:
        offset, mean_sd, indices = y.mean(), 10 * y.std(), select_indices(groups.max() + 1)
        latents = [*label_latents("x", indices), ("prior_mean", None)]
    hyperparameters["prior_sd"] = prior_sd or build_up_to_prior(compute_rms(y - offset))
    spectrum = spectral.decompose_groups(y - offset, groups, 1.0, indices, mean_sd)
    return Integrand(hyperparameters, bind_spectrum(spectrum), latents, offset)


def build_regression(X, y, intercept, noise_sd=None, prior_sd=None):
    X, y = X[~np.isnan(y)], y[~np.isnan(y)]
    scales = (
        np.ones(X.shape[1]) if prior_sd else compute_rms(X - intercept * X.mean(axis=0), axis=0)
    )
    indices = select_indices(X.shape[1] + intercept)
    selection = np.eye(X.shape[1] + intercept)[indices]
    flat = np.ones((len(y), int(intercept))), selection[:, : int(intercept)]
    spectrum = spectral.decompose_features(
        y, X / scales, selection[:, int(intercept) :] / scales, flat
    )
    hyperparameters = {
        "noise_sd": noise_sd or build_up_to_prior(y.std()),
        "prior_sd": prior_sd or build_up_to_prior(compute_rms(y - intercept * y.mean())),
    }
    return Integrand(hyperparameters, bind_spectrum(spectrum), label_latents("beta", indices))


def build_smooth(y, order, noise_sd=None, precision=None, A=None):
    """The rows of A sum to 1, so an offset of y is an offset of x."""
    node_count, sd, offset = len(y) if A is None else A.shape[1], np.nanstd(y), np.nanmean(y)
    hyperparameters = {
        "noise_sd": build_up_to_prior(sd) if noise_sd is None else noise_sd,
        "precision": precision
        or build_from_to_prior(1 / sd**2, 100 * node_count ** (2.0 * order - 1) / sd**2),
    }
    candidates = np.flatnonzero(np.isnan(y)) if noise_sd == 0 else np.arange(node_count)
    indices, y = candidates[select_indices(len(candidates))], y - offset
    if A is not None:
        lags = np.subtract.outer(np.arange(node_count), np.arange(order, node_count))
        features = np.where(lags >= 0, (lags + 1.0) ** (order - 1), 0)
        lines = np.vander(np.arange(float(node_count)), order, increasing=True)
        flat = A @ lines, lines[indices]
        spectrum = spectral.decompose_features(y, A @ features, features[indices], flat)

    def evaluate(values, with_latents):
        # At order 2, (Lx)ⱼ is half of the second difference.
        sds = order / np.sqrt(values["precision"]), values["noise_sd"]
        if A is None:
            selected = indices if with_latents else NO_INDICES
            results = evaluate_random_walk(y, order, *sds, DIFFUSE_VARIANCE, selected)
        else:
            results = spectral.evaluate_spectrum(spectrum, *sds, with_latents)
        # The manual's log p(x) normalises Lx, so each difference integrates to `order`, not to 1.
        return results[0] + (node_count - order) * np.log(order), *results[1:]

    return Integrand(hyperparameters, evaluate, label_latents("x", indices), offset)


def build_interpolate(y, order):
    return build_smooth(y, order, noise_sd=0.0)


def build_kernel_priors(name, x, scale):
    extent = np.ptp(x)
    spacing = extent / len(x)
    length_prior = build_from_to_prior(spacing, extent)
    match name:
        case "CubicSpline":
            return {
                "amplitude": build_from_to_prior(0.1 * scale / extent**1.5, scale / spacing**1.5)
            }
        case "Linear":
            return {"amplitude": build_up_to_prior(scale / compute_rms(x))}
        case "Periodic":
            steps = np.diff(x)
            if np.allclose(steps, steps.mean(), atol=0):  # each shorter period is an alias
                length_prior = Prior(LowerTruncated(length_prior.distribution, 2 * steps.mean()))
            shape = {"length_scale": build_from_to_prior(0.3, 3), "period": length_prior}
            return {"amplitude": build_up_to_prior(scale), **shape}
    return {"amplitude": build_up_to_prior(scale), "length_scale": length_prior}


def build_gp(x, y, kernel, noise_sd=None, mean=None):
    names = [name for name, _ in kernel]
    is_flat = "CubicSpline" in names
    has_mean = mean is None and not is_flat and any("amplitude" not in given for _, given in kernel)
    offset = y.mean() if has_mean or is_flat else mean or 0.0
    mean_sd, y, indices = 10 * y.std() * has_mean, y - offset, select_indices(len(x))
    hyperparameters, period = {"noise_sd": noise_sd or build_up_to_prior(y.std())}, None
    suffixes = [f"_{term}" for term in range(len(kernel))] if len(kernel) > 1 else [""]
    for (name, given), suffix in zip(kernel, suffixes, strict=True):
        priors = build_kernel_priors(name, x, compute_rms(y)) | given
        hyperparameters |= {parameter + suffix: prior for parameter, prior in priors.items()}
        if name == "Periodic" and "period" not in given:
            period = "period" + suffix, np.ptp(x)
    codes = np.array([kernels.KERNEL_NAMES.index(name) for name in names])
    lines = np.column_stack([np.ones(len(x)), x - x[0]])
    latents = label_latents("f", indices)

    def evaluate_by_cholesky(values, with_latents):
        ones = np.ones_like(values["noise_sd"])
        fields = ("amplitude", "length_scale", "period")
        parameters = [[values.get(name + suffix, ones) for name in fields] for suffix in suffixes]
        return kernels.evaluate_kernel_sum(
            *(x, y, codes, np.moveaxis(parameters, 2, 0).copy(), values["noise_sd"], mean_sd),
            lines.T[: 2 * is_flat].copy(),
            indices if with_latents else NO_INDICES,
        )

    def decompose_kernel(length_scale, period=1.0):
        covariance = np.zeros((len(x), len(x)))
        kernels.add_kernel(covariance, codes[0], x, 1.0, length_scale, period)
        return spectral.decompose_covariance(y, covariance, indices, mean_sd)

    if len(kernel) > 1 or period:
        return Integrand(hyperparameters, evaluate_by_cholesky, latents, offset, period)
    if is_flat:
        features = kernels.build_spline_features(x)
        spectrum = spectral.decompose_features(
            y, features, features[indices], (lines, lines[indices])
        )
        evaluate = bind_spectrum(spectrum, "amplitude")
    elif names == ["Linear"]:
        loadings = np.append(x[indices], 0)[:, None]
        constant = np.full(len(x), mean_sd), np.full(len(loadings), mean_sd)
        spectrum = spectral.decompose_features(y, x[:, None], loadings, mean=constant)
        evaluate = bind_spectrum(spectrum, "amplitude")
    else:
        shape_names = [name for name in ("length_scale", "period") if name in hyperparameters]
        evaluate = bind_spectra(decompose_kernel, shape_names, "amplitude", "noise_sd")
    return Integrand(hyperparameters, evaluate, latents + [("mean", None)] * has_mean, offset)


def build_user_integrand(priors, evaluate, *arguments):
    """`evaluate` takes sds, but an InverseGamma is the prior of the variable `<name>_squared`."""
    hyperparameters, squared_names = {}, []
    for name, prior in priors.items():
        if isinstance(prior, tuple) and prior[0] == "InverseGamma":
            squared_names.append(name)
            name += "_squared"
        hyperparameters[name] = build_named_prior(prior) if isinstance(prior, tuple) else prior

    def evaluate_with_sds(values, with_latents):
        sds = {name: np.sqrt(values[f"{name}_squared"]) for name in squared_names}
        return evaluate(values | sds, with_latents)

    return Integrand(hyperparameters, evaluate_with_sds, *arguments)


def build_random_intercepts(y, groups, mu, tau, sigma, centred, errors=1.0):
    (_, offset, mean_sd), indices = mu, select_indices(groups.max() + 1)
    spectrum = spectral.decompose_groups(y - offset, groups, errors, indices, mean_sd)
    latents = [*label_latents("x", indices), ("mu", None)]
    evaluate = bind_spectrum(spectrum, "tau", "sigma")
    return build_user_integrand({"tau": tau, "sigma": sigma}, evaluate, latents, offset)


def build_schools(y, errors, mu, tau, centred):
    return build_random_intercepts(y, np.arange(len(y)), mu, tau, 1.0, centred, errors)


def build_random_walk(y, mu, tau, sigma, centred):
    (_, offset, initial_sd), indices = mu, select_indices(len(y))

    def evaluate(values, with_latents):
        sds, selected = (values["tau"], values["sigma"]), indices if with_latents else NO_INDICES
        return evaluate_random_walk(y - offset, 1, *sds, initial_sd**2, selected)

    latents = label_latents("x", indices)
    return build_user_integrand({"tau": tau, "sigma": sigma}, evaluate, latents, offset)


def build_autoregression(y, mu, rho, tau, sigma):
    (_, offset, mean_sd), indices = mu, select_indices(len(y))
    lags = abs(np.subtract.outer(np.arange(len(y)), np.arange(len(y))))

    def decompose_covariance(coefficient):
        covariance = (coefficient ** np.arange(len(y)))[lags] / (1 - coefficient**2)
        return spectral.decompose_covariance(y - offset, covariance, indices, mean_sd)

    evaluate = bind_spectra(decompose_covariance, ["rho"], "tau", "sigma")
    latents = [*label_latents("x", indices), ("mu", None)]
    return build_user_integrand({"rho": rho, "tau": tau, "sigma": sigma}, evaluate, latents, offset)


def split_batches(observation_count, *columns):
    batch_count = -(-len(columns[0]) // max(BATCH_ENTRY_COUNT // observation_count, 1))
    return zip(*(np.array_split(column, batch_count) for column in columns), strict=True)


def build_counts(y, sizes, likelihood, mu, tau, centred):
    indices = np.array([0, len(y) - 1])

    def evaluate(values, with_latents):
        rows = indices if with_latents else np.arange(len(y))
        parts = []
        for batch in split_batches(len(rows), values["mu"], values["tau"]):
            terms, weights, points = integrate_intercepts(y[rows], sizes[rows], likelihood, *batch)
            latents = (points, np.zeros_like(points), weights) if with_latents else ()
            parts.append((terms.sum(axis=1), *latents))
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    estimates = np.log((y + 0.5) / (sizes if likelihood == "poisson" else sizes - y + 0.5))
    mu = build_named_prior(mu, centre=estimates.mean(), width=2 * stats.sem(estimates) + 0.01)
    return build_user_integrand({"mu": mu, "tau": tau}, evaluate, label_latents("x", indices))


def build_student_t_mean(y, nu, mu, sigma):
    def evaluate(values, with_latents):
        totals = [
            np.log1p(((y - location[:, None]) / scale[:, None]) ** 2 / nu).sum(axis=1)
            for location, scale in split_batches(len(y) // 40 + 1, values["mu"], values["sigma"])
        ]
        normaliser = len(y) * (stats.t.logpdf(0, nu) - np.log(values["sigma"]))
        return (normaliser - (nu + 1) / 2 * np.concatenate(totals),)

    mu = build_named_prior(mu, centre=np.median(y), width=stats.iqr(y) / np.sqrt(len(y)))
    return build_user_integrand({"mu": mu, "sigma": sigma}, evaluate)


INTEGRAND_BUILDERS = {
    "scalar_mean": build_scalar_mean,
    "regression": build_regression,
    "smooth": build_smooth,
    "interpolate": build_interpolate,
    "gp": build_gp,
    "schools": build_schools,
    "random_intercepts": build_random_intercepts,
    "random_walk": build_random_walk,
    "autoregression": build_autoregression,
    "counts": build_counts,
    "student_t_mean": build_student_t_mean,
}
