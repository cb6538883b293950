"""A smooth curve on an even grid, through noise-free observations."""

import pymc as pm
from scipy import sparse

from gausstwin import arguments, default_priors
from gausstwin.core.arrays import Data
from gausstwin.distributions.smoothness import SmoothnessPrior
from gausstwin.models.densities.coords import create_model
from gausstwin.models.densities.hyperpriors import (
    Hyperparameters,
    add_hyperparameter,
    add_local_scales,
    get_fixed_value,
    get_prior_or_value,
    get_validation_placeholder,
)
from gausstwin.models.densities.observations import ObservationModel
from gausstwin.models.densities.priors import add_latent_variable
from gausstwin.models.reparametrisation import reparametrise_smooth


def build_interpolate_model(
    data: arguments.SmoothArguments,
    observations: ObservationModel,
    hyperparameters: Hyperparameters,
    prior: str = "normal",
) -> pm.Model:
    """p(x) ∝ exp(−½λ‖Lx‖²), where xⱼ = yⱼ at the observed nodes."""
    nodes, order = data.coords["node"], data.order
    with create_model(data.coords) as model:
        precision = add_hyperparameter("precision", hyperparameters)
        if prior != "normal":
            precision /= (
                add_local_scales(prior, "difference", nodes[1 : len(nodes) + 1 - order]) ** 2
            )
        curve = SmoothnessPrior.dist(precision, order, shape=len(nodes))
        add_latent_variable("x", curve, observations.constraints, dims="node")
    return model


def interpolate(
    y: Data, *, precision: Data = None, order: int = 2, prior: str = "normal"
) -> pm.Model:
    """p(x) ∝ exp(−½λ‖Lx‖²), with the nodes that were observed fixed at their observations.

    Parameters
    ----------
    y : array_like of shape (D,)
        The observations, with NaN at the hidden nodes.
    precision, order, prior
        As for `smooth`.

    Returns
    -------
    pm.Model
        `x_free` holds the lecture's hidden nodes x₁, and `x` the whole curve, along `node`.
        Building and each gradient cost O(D).

    Examples
    --------
    >>> model = interpolate([0, None, 1, None, 0], precision=30)
    >>> model.free_RVs, model.deterministics
    ([x_free], [x])
    """
    data = arguments.parse_interpolate_arguments(
        y, precision=get_validation_placeholder(precision), order=order
    )
    precision = get_prior_or_value(precision, data.precision)
    identity = sparse.eye_array(len(data.y), format="csr")
    observations = ObservationModel(data, identity, data.noise_sd, "normal", {})
    gaussian = observations.approximate(data, precision=get_fixed_value(precision))
    defaults = default_priors.choose_smooth_priors(gaussian)
    hyperparameters = observations.collect_hyperparameters(defaults, precision=precision)
    model = build_interpolate_model(data, observations, hyperparameters, prior)
    return reparametrise_smooth(model, data, observations, hyperparameters)
