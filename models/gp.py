"""Gaussian-process regression."""

from typing import Unpack

import numpy as np
import pymc as pm
from scipy import sparse

from gausstwin import arguments, default_priors
from gausstwin.core.arrays import Array, Data
from gausstwin.kernels import Kernel
from gausstwin.models.densities import kernels
from gausstwin.models.densities.coords import create_model
from gausstwin.models.densities.gaussian_process import add_gaussian_process
from gausstwin.models.densities.hyperpriors import (
    Hyperparameter,
    Hyperparameters,
    add_hyperparameter,
    get_fixed_value,
    get_prior_or_value,
)
from gausstwin.models.densities.likelihoods import (
    Likelihood,
    LikelihoodOptions,
    get_noise_placeholder,
)
from gausstwin.models.densities.observations import ObservationModel
from gausstwin.models.prediction import PredictionContext
from gausstwin.models.reparametrisation import reparametrise_gp


def build_gp_model(
    data: arguments.GPArguments,
    points: Array,
    observations: ObservationModel,
    hyperparameters: Hyperparameters,
) -> pm.Model:
    """f ~ GP(mean, k) at the distinct inputs `points`, and yᵢ ~ N(f(xᵢ), σ²)."""
    with create_model(data.coords) as model:
        parameters = {
            name: add_hyperparameter(name, hyperparameters) for name in data.kernel.parameters
        }
        noise_sd = add_hyperparameter("noise_sd", hyperparameters)
        kernel = data.kernel.with_parameters(**parameters)
        process = add_gaussian_process(hyperparameters["mean"], kernel, points, observations)
        f = pm.Deterministic("f", process[observations.design.indices], dims="point")
        observations.add_likelihood(pm.Normal.dist(f, noise_sd))
    return model


def gp(
    x: Data,
    y: Data,
    *,
    kernel: Kernel,
    noise_sd: Data = None,
    mean: Data = None,
    likelihood: Likelihood = "normal",
    **options: Unpack[LikelihoodOptions],
) -> pm.Model:
    """f ~ GP(mean, k), and yᵢ ~ N(f(xᵢ), σ²).

    K is often singular, so f is written in the lecture's feature view: f = mean + Φz, with
    Φ Φᵀ = K and z standard normal. No jitter is added.

    Parameters
    ----------
    x : array_like of shape (N,) or (N, d), or dates
        The inputs, in any order and with ties.
    y : array_like of shape (N,)
        NaN is a missing observation.
    kernel : Kernel
        From `analytic.kernels`. A parameter may be a PyMC ``.dist()`` (in days, for dates); an
        unspecified one has a weak default prior.
    noise_sd : float, array_like of shape (N,) or a PyMC ``.dist()``, optional
        σ; 0 is noise-free. If unspecified, it has a weak default prior.
    mean : float, optional
        The prior mean of f. By default it is 0 if every amplitude is given or the kernel has a
        flat level, and otherwise the variable `mean`, with a weak prior about the mean of y.
    likelihood, **options
        Another likelihood for the predictor f, with its keywords; see `smooth`.

    Returns
    -------
    pm.Model
        The latent variable is `f`, along `point`. Building costs O(N³) and a gradient O(N²). With
        an unknown length scale a gradient costs O(N³), or O(N) for Matérn kernels on a line.
        `predict` takes the model and its draws to new inputs.

    Examples
    --------
    >>> from gausstwin.analytic.kernels import RBF
    >>> model = gp([0, 1, 3], [1, 2, 0], kernel=RBF(amplitude=1, length_scale=1), noise_sd=0.1)
    >>> model.free_RVs, model.deterministics
    ([z], [f])
    """
    placeholder = get_noise_placeholder(noise_sd, likelihood)
    data = arguments.parse_gp_arguments(x, y, kernel=kernel, noise_sd=placeholder, mean=mean)
    noise_sd, parameters = get_prior_or_value(noise_sd, data.noise_sd), data.kernel.parameters
    points, point_index = np.unique(data.x, axis=0, return_inverse=True)
    selection = sparse.eye_array(len(points), format="csr")[point_index]
    observations = ObservationModel(data, selection, noise_sd, likelihood, options)
    observations.check_separation(kernels.compute_flat_basis(data.kernel, data.x), "f")

    fixed = {name: get_fixed_value(value) for name, value in parameters.items()}
    gaussian = observations.approximate(data, kernel=data.kernel.with_parameters(**fixed))
    defaults = default_priors.choose_gp_priors(gaussian, observations.min_scale)
    hyperparameters = observations.collect_hyperparameters(defaults, **parameters)
    mean = default_priors.choose_gp_mean(gaussian, observations.min_scale)
    hyperparameters["mean"] = (
        Hyperparameter(None, mean) if data.mean_is_unknown else Hyperparameter(mean)
    )
    designs = kernels.iterate_degenerate_designs(data, selection)
    observations.handle_ties(designs, hyperparameters)
    model = build_gp_model(data, points, observations, hyperparameters)
    model.prediction_context = PredictionContext(data, observations)
    return reparametrise_gp(model, data, points, observations, hyperparameters)
