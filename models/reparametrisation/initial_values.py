"""Initial values of the hyperparameters, in the mode that has the highest marginal likelihood."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pymc as pm

from gausstwin.core.arrays import Array
from gausstwin.default_priors import MEAN_PRIOR_WIDTH, Hyperprior, InverseGamma, LogNormal, Normal
from gausstwin.linalg.systems import TriangularForm
from gausstwin.models.densities.hyperpriors import (
    Hyperparameters,
    evaluate_tensors,
    get_fixed_value,
)
from gausstwin.models.densities.observations import ObservationModel
from gausstwin.results.posterior import Posterior
from gausstwin.transforms.whitening import attach_whitening, set_initial_value

PLATEAU_LOG_TOLERANCE = 2.0  # a log likelihood this close to its maximum is typical of the mode
MIN_LOG_PRIOR_DENSITY = -10.0  # of a scale's logarithm: about 4 sd out in a log-normal prior
BOUND_MARGIN = 1 + 1e-6  # an initial value on a prior's lower bound would transform to −∞
TAIL_PROBABILITIES = 0.5 * 0.1 ** np.arange(10)  # from a prior's median to its far tail


def estimate_hyperparameters(
    solve: Callable[..., Posterior],
    observations: ObservationModel,
    hyperparameters: Hyperparameters,
) -> tuple[dict[str, float], Posterior]:
    """An estimate of each hyperparameter that is not fixed, and the closed form `solve` there."""
    medians = compute_prior_medians(observations, hyperparameters)
    values = {name: get_fixed_value(each.given) for name, each in hyperparameters.items()}
    values["noise_sd"] = observations.pseudo_sd
    if isinstance(hyperparameters["noise_sd"].default, InverseGamma):
        values["noise_sd"] = medians["noise_sd"]  # the likelihood has no maximum
    try:
        posterior = solve(**values).plug_in
    except ValueError:  # the data may leave the hyperparameters to their priors
        return medians, solve(**values | medians)

    found = posterior.hyperparameters
    found |= found["kernel"].parameters if "kernel" in found else {}
    estimates = {name: float(np.mean(found[name])) for name in medians}
    # An estimate of 0 or infinity stands for a plateau of the likelihood, whose mass lies at its
    # edge. Beyond that edge, as at the prior's median, there may be another mode.
    for name in posterior.at_boundary:
        min_log_likelihood = posterior.log_restricted_likelihood - PLATEAU_LOG_TOLERANCE
        for candidate in _list_tail_quantiles(hyperparameters[name].default, estimates[name]):
            with suppress(ValueError):  # too ill-conditioned to solve
                posterior = solve(**values | estimates | {name: candidate})
                estimates[name] = candidate
                if posterior.log_restricted_likelihood > min_log_likelihood:
                    break
    return estimates, posterior


def compute_prior_medians(
    observations: ObservationModel, hyperparameters: Hyperparameters
) -> dict[str, float]:
    """The medians of the default priors. After an exact fit, that of `noise_sd` is divided by N."""
    priors = {name: each.default for name, each in hyperparameters.items() if each.default}
    medians = {name: float(prior.compute_quantile(0.5)) for name, prior in priors.items()}
    if isinstance(priors.get("noise_sd"), InverseGamma):
        medians["noise_sd"] /= int(observations.noisy.sum())
    return medians


def set_initial_values(
    model: pm.Model, hyperparameters: Hyperparameters, estimates: dict[str, float]
) -> None:
    """Start each hyperparameter at its estimate, unless the user's prior makes that implausible."""
    for name, (given, default) in hyperparameters.items():
        if default is None or model[name] not in model.free_RVs:
            continue
        estimate = np.float64(estimates[name])
        if isinstance(default, Normal):
            if given is None:
                rescale_variable(
                    model, name, np.array(estimate), np.array([default.sd / MEAN_PRIOR_WIDTH])
                )
        elif given is None:
            lower = default.lower * BOUND_MARGIN if isinstance(default, LogNormal) else 0.0
            set_initial_value(model[name], np.maximum(estimate, lower))
        else:
            (log_densities,) = evaluate_tensors(
                [pm.logp(given, estimate * BOUND_MARGIN ** np.arange(-1, 2))]
            )
            if log_densities.min() + np.log(estimate) > MIN_LOG_PRIOR_DENSITY:
                set_initial_value(model[name], estimate)


def rescale_variable(model: pm.Model, name: str, centre: Array, sd: Array) -> None:
    """Shift and scale a real variable, so that PyMC's initial jitter of ±1 is in units of `sd`."""
    triangular_form = TriangularForm(np.eye(len(sd)), sd, np.arange(len(sd)))
    with model:
        attach_whitening(model[name], centre, triangular_form)


def _list_tail_quantiles(prior: Hyperprior | Normal | None, estimate: float) -> list[float]:
    """Quantiles from the prior's median towards `estimate`, and not beyond it."""
    assert prior is not None
    median = prior.compute_quantile(0.5)
    probabilities = TAIL_PROBABILITIES if estimate < median else 1 - TAIL_PROBABILITIES
    low, high = sorted([estimate, median])
    quantiles = np.clip(prior.compute_quantile(probabilities), low, high)
    return list(dict.fromkeys(quantiles.tolist()))
