"""A smooth curve on an even grid, observed with noise."""

from typing import Unpack

import numpy as np
import pymc as pm
from scipy import sparse

from gausstwin import arguments, default_priors
from gausstwin.core.arrays import Data
from gausstwin.distributions.smoothness import SmoothnessPrior
from gausstwin.models.densities.constraints import apply_matrix
from gausstwin.models.densities.coords import create_model
from gausstwin.models.densities.hyperpriors import (
    Hyperparameters,
    add_hyperparameter,
    add_local_scales,
    get_fixed_value,
    get_prior_or_value,
    get_validation_placeholder,
)
from gausstwin.models.densities.likelihoods import (
    Likelihood,
    LikelihoodOptions,
    get_noise_placeholder,
)
from gausstwin.models.densities.observations import ObservationModel
from gausstwin.models.densities.priors import add_latent_variable
from gausstwin.models.reparametrisation import reparametrise_smooth


def build_smooth_model(
    data: arguments.SmoothArguments,
    observations: ObservationModel,
    hyperparameters: Hyperparameters,
    prior: str = "normal",
) -> pm.Model:
    """p(x) ∝ exp(−½λ‖Lx‖²), and y ~ N(Ax, σ²I). Local scales give Lx heavy tails."""
    nodes, order = data.coords["node"], data.order
    with create_model(data.coords) as model:
        precision = add_hyperparameter("precision", hyperparameters)
        noise_sd = add_hyperparameter("noise_sd", hyperparameters)
        if prior != "normal":
            precision /= (
                add_local_scales(prior, "difference", nodes[1 : len(nodes) + 1 - order]) ** 2
            )
        curve = SmoothnessPrior.dist(precision, order, shape=len(nodes))
        x = add_latent_variable("x", curve, observations.constraints, dims="node")
        observations.add_likelihood(pm.Normal.dist(apply_matrix(data.A, x), noise_sd))
    return model


def smooth(
    y: Data,
    *,
    noise_sd: Data = None,
    precision: Data = None,
    order: int = 2,
    A: Data = None,
    prior: str = "normal",
    likelihood: Likelihood = "normal",
    **options: Unpack[LikelihoodOptions],
) -> pm.Model:
    """p(x) ∝ exp(−½λ‖Lx‖²), and y ~ N(Ax, σ²I).

    Parameters
    ----------
    y : array_like of shape (N,)
        NaN is a missing observation.
    noise_sd : float, array_like of shape (N,) or a PyMC ``.dist()``, optional
        σ; 0 is noise-free. If unspecified, it has a weak default prior.
    precision : float or a PyMC ``.dist()``, optional
        λ. If unspecified, it has a weak default prior.
    order : {1, 2}
        (Lx)ⱼ is xⱼ − ½(xⱼ₋₁ + xⱼ₊₁) at order 2, and xⱼ₊₁ − xⱼ at order 1.
    A : array_like or sparse matrix of shape (N, D), optional
        The observation matrix. By default y holds one entry per node.
    prior : {"normal", "laplace", "student_t", "horseshoe"}
        The distribution of each (Lx)ⱼ. Heavy tails allow jumps at order 1 and kinks at order 2.
    likelihood : str or callable
        "normal"; "student_t" (with `nu`); "poisson" and "negative_binomial" (log link, with
        `exposure`, and `alpha` for the latter); "bernoulli" and "binomial" (logit link, with
        `trials`); or a function of the predictor and the observations that returns their
        ``.dist()`` or their log densities.
    **options
        The likelihood's keywords. `nu` and `alpha` are unknown if unspecified.

    Returns
    -------
    pm.Model
        The latent variable is `x`, along `node`. Building and each gradient cost O(D) without `A`.

    Examples
    --------
    >>> smooth([0, 1, np.nan, 2], noise_sd=0.3, precision=30).free_RVs
    [x]
    >>> smooth([4, 5, 1, 0, 2], likelihood="poisson").free_RVs
    [precision, x]
    """
    data = arguments.parse_smooth_arguments(
        y,
        noise_sd=get_noise_placeholder(noise_sd, likelihood),
        precision=get_validation_placeholder(precision),
        order=order,
        A=A,
    )
    noise_sd = get_prior_or_value(noise_sd, data.noise_sd)
    precision = get_prior_or_value(precision, data.precision)
    node_count = len(data.coords["node"])
    A = sparse.eye_array(node_count, format="csr") if data.A is None else data.A
    lines = A @ np.vander(np.linspace(-1, 1, node_count), order)
    observations = ObservationModel(data, A, noise_sd, likelihood, options)
    observations.check_separation(lines, "x")
    gaussian = observations.approximate(data, precision=get_fixed_value(precision))
    defaults = default_priors.choose_smooth_priors(gaussian, observations.min_scale)
    hyperparameters = observations.collect_hyperparameters(defaults, precision=precision)
    observations.handle_ties([A, lines] if "precision" in defaults else [A], hyperparameters)
    model = build_smooth_model(data, observations, hyperparameters, prior)
    return reparametrise_smooth(model, data, observations, hyperparameters)
