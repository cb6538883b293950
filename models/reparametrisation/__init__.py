"""The second step of every model: transforms and initial values, attached to the plain model.

The closed forms supply estimates here, and nowhere else. A transform is a bijection, so a wrong
estimate slows the sampler and cannot change the posterior. Each function changes `model` in
place and returns it; it also raises what the closed form raises, as for contradictory data.
"""

from functools import partial

import numpy as np
import pymc as pm

from gausstwin import analytic, arguments, default_priors
from gausstwin.core.arrays import Array, Data, Indices
from gausstwin.default_priors import Normal
from gausstwin.inputs.discrete import DiscreteArguments
from gausstwin.kernels import Features, Kernel
from gausstwin.linalg.systems import LeastSquaresSystem
from gausstwin.models.densities import kernels
from gausstwin.models.densities.covariance import compute_covariance_root
from gausstwin.models.densities.hyperpriors import Hyperparameters
from gausstwin.models.densities.observations import ObservationModel
from gausstwin.models.densities.vector_observations import VectorObservationModel
from gausstwin.models.reparametrisation.initial_values import (
    compute_prior_medians,
    estimate_hyperparameters,
    rescale_variable,
    set_initial_values,
)
from gausstwin.models.reparametrisation.whitening import whiten_latent_variable
from gausstwin.results.posterior import Posterior
from gausstwin.transforms.whitening import set_initial_value

MIN_RESOLVED_VARIANCE = 1e-13  # of the prior variance; the rounding errors of K are not far below


def reparametrise_discrete(model: pm.Model, data: DiscreteArguments) -> pm.Model:
    """Start at the posterior mode, since a chain must start at a possible state."""
    y = data.y if len(data.y) else [np.nan]
    exact = analytic.discrete(y, prior=data.prior, likelihood=data.likelihood)
    set_initial_value(model["x"], np.argmax(exact.probabilities))
    return model


def reparametrise_conditional(model: pm.Model, data: arguments.ConditionalArguments) -> pm.Model:
    """Whiten the unobserved entries."""
    analytic.conditional(data.y, mean=data.mean, cov=data.cov)
    whiten_latent_variable(
        model, LeastSquaresSystem(np.empty((0, len(data.y))), np.empty(0), np.empty(0))
    )
    return model


def reparametrise_linear_system(
    model: pm.Model, data: arguments.LinearSystemArguments, observations: VectorObservationModel
) -> pm.Model:
    """Whiten x."""
    prior = {"prior_mean": data.prior_mean, "prior_cov": data.prior_cov}
    analytic.linear_system(data.A, data.y, b=data.b, noise_cov=data.noise_cov, **prior)
    whiten_latent_variable(model, observations.system)
    return model


def reparametrise_vector_mean(
    model: pm.Model, data: arguments.VectorMeanArguments, observations: VectorObservationModel
) -> pm.Model:
    """Whiten x."""
    prior = {"prior_mean": data.prior_mean, "prior_cov": data.prior_cov}
    analytic.vector_mean(data.y, noise_cov=data.noise_cov, **prior)
    whiten_latent_variable(model, observations.system)
    return model


def reparametrise_scalar_mean(
    model: pm.Model,
    data: arguments.ScalarMeanArguments,
    observations: ObservationModel,
    hyperparameters: Hyperparameters,
) -> pm.Model:
    """Whiten x, and start the hyperparameters at their estimates."""
    solve = partial(analytic.scalar_mean, observations.pseudo_y, prior_mean=data.prior_mean)
    estimates, _ = estimate_hyperparameters(solve, observations, hyperparameters)
    return _attach_reparametrisation(model, observations, hyperparameters, estimates)


def reparametrise_pooled_means(
    model: pm.Model,
    groups: Indices,
    observations: ObservationModel,
    hyperparameters: Hyperparameters,
) -> pm.Model:
    """Whiten x, and start `noise_sd` at the sd within the groups."""
    estimates = compute_prior_medians(observations, hyperparameters)
    if isinstance(hyperparameters["noise_sd"].default, default_priors.HalfStudentT):
        y, groups = observations.pseudo_y[observations.noisy], groups[observations.noisy]
        means = np.bincount(groups, y)[groups] / np.bincount(groups)[groups]
        if degrees_of_freedom := len(y) - len(np.unique(groups)):
            estimates["noise_sd"] = float(np.linalg.norm(y - means) / np.sqrt(degrees_of_freedom))
    return _attach_reparametrisation(model, observations, hyperparameters, estimates)


def reparametrise_smooth(
    model: pm.Model,
    data: arguments.SmoothArguments,
    observations: ObservationModel,
    hyperparameters: Hyperparameters,
) -> pm.Model:
    """Whiten the curve, and start the hyperparameters at their estimates."""
    solve = partial(analytic.smooth, observations.pseudo_y, order=data.order, A=data.A)
    estimates, posterior = estimate_hyperparameters(solve, observations, hyperparameters)
    return _attach_reparametrisation(model, observations, hyperparameters, estimates, posterior)


def reparametrise_regression(
    model: pm.Model,
    data: arguments.RegressionArguments,
    observations: ObservationModel,
    hyperparameters: Hyperparameters,
) -> pm.Model:
    """Whiten the coefficients, and start the hyperparameters at their estimates."""
    given, default = hyperparameters["prior_sd"]
    scales = np.ones(1) if default is None else default_priors.compute_column_scales(data)
    solve = partial(
        analytic.regression, data.X / scales, observations.pseudo_y, intercept=data.intercept
    )
    estimates, _ = estimate_hyperparameters(solve, observations, hyperparameters)
    if default is not None and given is not None:  # the user's prior is on the unscaled columns
        estimates["prior_sd"] /= float(np.median(scales))
    return _attach_reparametrisation(model, observations, hyperparameters, estimates)


def reparametrise_gp(
    model: pm.Model,
    data: arguments.GPArguments,
    points: Array,
    observations: ObservationModel,
    hyperparameters: Hyperparameters,
) -> pm.Model:
    """Whiten the process at its distinct inputs `points`, and start at the kernel's estimates."""
    mean_prior = hyperparameters["mean"].default
    mean = mean_prior.mean if isinstance(mean_prior, Normal) else data.mean

    def solve(noise_sd: Data, **parameters: Data) -> Posterior:
        kernel, y = data.kernel.with_parameters(**parameters), observations.pseudo_y
        if isinstance(mean_prior, Normal):
            if None in parameters.values():  # the closed form has the unknown mean too
                return analytic.gp(data.x, y, kernel=kernel, noise_sd=noise_sd)
            kernel += Features(lambda x: np.ones(len(x)), amplitude=mean_prior.sd)
        return analytic.gp(data.x, y, kernel=kernel, noise_sd=noise_sd, mean=mean)

    scales = {name: each for name, each in hyperparameters.items() if name != "mean"}
    estimates, _ = estimate_hyperparameters(solve, observations, scales)
    if "states" not in model.named_vars:
        parameters = {name: x for name, x in estimates.items() if name != "noise_sd"}
        K = _compute_rounded_covariance(data.kernel.with_parameters(**parameters), points)
        if "noise_sd" in estimates:
            estimates["noise_sd"] = max(estimates["noise_sd"], _compute_min_noise_sd(K))
        else:
            _check_resolution(K, observations.constraints, observations.build_system())
    estimates["mean"] = mean
    set_initial_values(model, hyperparameters, estimates)
    selection, y, sd = observations.build_system(estimates.get("noise_sd", 1.0))
    if "line" in model.named_vars and len(y) > 1:  # a spline's flat part, by least squares
        lines = selection @ kernels.compute_flat_basis(data.kernel, points)
        line = np.linalg.lstsq(lines, y - mean)[0]
        y = y - lines @ line
        rescale_variable(model, "line", line, np.median(sd) / np.array([1, np.ptp(points)]))
    whiten_latent_variable(model, LeastSquaresSystem(selection, y, sd), estimates)
    return model


def _attach_reparametrisation(
    model: pm.Model,
    observations: ObservationModel,
    hyperparameters: Hyperparameters,
    estimates: dict[str, float],
    posterior: Posterior | None = None,
) -> pm.Model:
    set_initial_values(model, hyperparameters, estimates)
    system = observations.build_system(estimates.get("noise_sd", 1.0))
    whiten_latent_variable(model, system, estimates, posterior)
    return model


def _compute_rounded_covariance(kernel: Kernel, x: Array) -> Array:
    """The part of K that the model factorises in float64; empty if there is none."""
    terms = [term for term in kernels.expand_terms(kernel) if not kernels.has_features(term, x)]
    if not terms or kernel.flat_dimension:
        return np.empty((0, 0))
    return np.asarray(kernels.compute_covariance(terms, x))


def _compute_min_noise_sd(K: Array) -> float:
    return float(np.sqrt(10 * MIN_RESOLVED_VARIANCE * K.diagonal().max(initial=0)))


def _check_resolution(K: Array, *systems: LeastSquaresSystem) -> None:
    """Raise for observations so precise that the rounding of K would decide the posterior."""
    if not K.size:
        return
    indices = np.concatenate([each.matrix.indices for each in systems])
    sd = np.concatenate([each.sd for each in systems])
    precise = np.unique(indices[sd**2 < MIN_RESOLVED_VARIANCE * K.diagonal()[indices]])
    root, _ = compute_covariance_root(K[np.ix_(precise, precise)], MIN_RESOLVED_VARIANCE)
    if root.shape[1] < len(precise):
        raise ValueError(
            f"noise_sd is {sd.min():g} at inputs so close, for this kernel, that float64 "
            "cannot tell their values apart; use analytic.gp, a shorter length_scale, or a "
            f"noise_sd of at least {_compute_min_noise_sd(K):.0e}"
        )
