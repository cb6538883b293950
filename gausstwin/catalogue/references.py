"""The variants' posteriors, from their equations and the documented default priors."""

from typing import Any

import numpy as np
from scipy import special, stats

from gausstwin import analytic
from gausstwin.catalogue.quadrature import (
    ConditionalMoments,
    build_reference,
    compute_mixture_moments,
    integrate_over_grid,
    run_forward_backward,
)
from gausstwin.checks import Reference
from gausstwin.core.arrays import Array, Data
from gausstwin.kernels import Kernel

type References = dict[str, Reference]


def compute_half_t_log_density(sd: float, data_scale: float) -> float:
    """The default prior of an sd, half Student-t with 3 degrees of freedom, as a log density."""
    return float(-2 * np.log1p((sd / data_scale) ** 2 / 3))


def compute_log_normal_log_density(scale: float, low: float, high: float) -> float:
    """The default prior of a precision or a length, a log-normal, as a log density."""
    z = np.log(scale / np.sqrt(low * high)) / (0.5 + np.log(high / low) / 4)
    return float(-(z**2) / 2 - np.log(scale))


def integrate_smooth_hyperparameters(y: Data) -> References:
    """The closed form, averaged over the noise and the precision."""
    y, data_scale = np.asarray(y, float), float(np.std(y))

    def compute_conditional(noise_sd: float, precision: float) -> ConditionalMoments:
        fit = analytic.smooth(y, noise_sd=noise_sd, precision=precision)
        prior = compute_half_t_log_density(noise_sd, data_scale) + compute_log_normal_log_density(
            precision * data_scale**2, 1, 100 * len(y) ** 3
        )
        moments = {"x": (fit.mean, fit.sd), "noise_sd": (noise_sd, 0.0)}
        return fit.log_restricted_likelihood + prior, moments

    noise_sd, precision = (
        np.geomspace(0.4, 1.4, 41) * data_scale,
        np.geomspace(1, 1e14, 61) / data_scale**2,
    )
    return integrate_over_grid(compute_conditional, noise_sd=noise_sd, precision=precision)


def integrate_kernel_hyperparameters(
    x: Array, y: Array, kernel: Kernel, noise_sd: float, mean: float
) -> References:
    """The closed form, averaged over the kernel's amplitude and length."""
    data_scale, extent = np.sqrt(np.nanmean((y - mean) ** 2)), np.ptp(x)

    def compute_conditional(amplitude: float, length_scale: float) -> ConditionalMoments:
        fixed_kernel = kernel.with_parameters(amplitude=amplitude, length_scale=length_scale)
        fit = analytic.gp(x, y, kernel=fixed_kernel, noise_sd=noise_sd, mean=mean)
        prior = compute_half_t_log_density(amplitude, data_scale) + compute_log_normal_log_density(
            length_scale, extent / len(x), extent
        )
        return fit.log_evidence + prior, {"f": (fit.mean, fit.sd)}

    amplitude, length_scale = (
        np.geomspace(0.1, 30, 35) * data_scale,
        np.geomspace(0.003, 9, 35) * extent,
    )
    return integrate_over_grid(compute_conditional, amplitude=amplitude, length_scale=length_scale)


def integrate_pooled_means(y: Array, noise_sd: float, groups: Array) -> References:
    """Given their sd, the groups' means are jointly Gaussian."""
    membership = groups[:, None] == np.unique(groups)

    def compute_conditional(prior_sd: float) -> ConditionalMoments:
        cov = (10 * y.std()) ** 2 + prior_sd**2 * np.eye(membership.shape[1])
        fit = analytic.linear_system(
            membership, y, prior_mean=y.mean(), prior_cov=cov, noise_cov=noise_sd**2
        )
        return fit.log_evidence + compute_half_t_log_density(prior_sd, y.std()), {
            "x": (fit.mean, fit.sd)
        }

    return integrate_over_grid(compute_conditional, prior_sd=np.geomspace(1e-5, 30, 101) * y.std())


def integrate_line(
    X: Array, y: Array, prior_sd: float, likelihood: str, **options: Any
) -> References:
    """A sum over the intercept and the slope."""

    def compute_conditional(intercept: float, slope: float) -> ConditionalMoments:
        eta = intercept + slope * X
        if likelihood == "bernoulli":
            terms = special.log_expit((2 * y - 1) * eta)
        else:
            nu = options["nu"]
            terms = -(nu + 1) / 2 * np.log1p(((y - eta) / options["noise_sd"]) ** 2 / nu)
        log_density = terms.sum() - (slope / prior_sd) ** 2 / 2
        return log_density, {"beta": (np.array([intercept, slope]), np.zeros(2))}

    half_range = 9 if likelihood == "bernoulli" else 2
    grid = np.linspace(-half_range, half_range, 161)
    return integrate_over_grid(compute_conditional, intercept=grid, slope=grid)


def integrate_counts(y: Array, **_: Any) -> References:
    """A chain of log rates, averaged over the precision."""
    levels, data_scale = np.linspace(-7, 5, 601), max(np.std(np.log(y + 0.5)), 1)
    likelihood = stats.poisson.pmf(y[:, None], np.exp(levels))

    def compute_conditional(precision: float) -> ConditionalMoments:
        log_density, moments = run_forward_backward(
            levels, stats.norm(0, precision**-0.5).pdf, likelihood
        )
        return log_density + compute_log_normal_log_density(
            precision * data_scale**2, 1, 100 * len(y)
        ), moments

    return integrate_over_grid(compute_conditional, precision=np.geomspace(0.5, 1000, 31))


def integrate_jumps(y: Array, noise_sd: float, precision: float, **_: Any) -> References:
    """A chain whose steps are Student-t with 3 degrees of freedom."""
    step_density, levels = (
        stats.t(3, 0, precision**-0.5).pdf,
        np.linspace(y.min() - 1, y.max() + 1, 1201),
    )
    fine, coarse = (
        run_forward_backward(grid, step_density, stats.norm.pdf(y[:, None], grid, noise_sd))[1]["x"]
        for grid in (levels, levels[1::2])
    )
    return {"x": build_reference(fine, coarse)}


def integrate_horseshoe(y: Array, noise_sd: float, prior_sd: float, **_: Any) -> References:
    """With X = I the coefficients are independent, each Gaussian given its local scale."""

    def compute_moments(local_scales: Array) -> Any:
        variance = (prior_sd * local_scales) ** 2
        weights = stats.norm.pdf(y[:, None], 0, np.sqrt(variance + noise_sd**2))
        gain = variance / (variance + noise_sd**2)
        pairs = zip(weights * local_scales / (1 + local_scales**2), y, strict=True)
        return np.transpose(
            [
                compute_mixture_moments(w, gain * value, noise_sd * np.sqrt(gain))
                for w, value in pairs
            ]
        )

    local_scales = np.geomspace(1e-8, 1e8, 201)
    return {
        "beta": build_reference(compute_moments(local_scales), compute_moments(local_scales[1::2]))
    }
