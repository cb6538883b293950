"""Partial pooling: one unknown mean for each group, all drawn from one prior."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import sparse

from gausstwin import arguments, default_priors
from gausstwin.core.arrays import Data, Indices
from gausstwin.core.formatting import format_label
from gausstwin.core.labels import Labels, get_common_labels
from gausstwin.default_priors import HalfStudentT, Normal, ScalePrior
from gausstwin.inputs.exact_fit import are_duplicates_equal
from gausstwin.models.densities.coords import create_model
from gausstwin.models.densities.hyperpriors import (
    Hyperparameters,
    add_hyperparameter,
    get_fixed_value,
)
from gausstwin.models.densities.likelihoods import Likelihood, LikelihoodOptions
from gausstwin.models.densities.observations import ObservationModel
from gausstwin.models.densities.priors import add_latent_variable
from gausstwin.models.reparametrisation import reparametrise_pooled_means


def build_pooled_model(
    groups: Indices,
    labels: Labels,
    observations: ObservationModel,
    hyperparameters: Hyperparameters,
) -> pm.Model:
    """x_g ~ N(μ₀, σ₀²) for each group g, and yᵢ ~ N(x_g(i), σ²)."""
    with create_model({"group": labels}) as model:
        prior_mean = add_hyperparameter("prior_mean", hyperparameters)
        prior_sd = add_hyperparameter("prior_sd", hyperparameters)
        noise_sd = add_hyperparameter("noise_sd", hyperparameters)
        prior = pm.Normal.dist(prior_mean, prior_sd, shape=len(labels))
        x = add_latent_variable("x", prior, observations.constraints, dims="group")
        observations.add_likelihood(pm.Normal.dist(x[groups], noise_sd))
    return model


def pool_means(
    data: arguments.ScalarMeanArguments,
    groups: Data,
    noise_sd: Data,
    prior_mean: Data,
    prior_sd: Data,
    likelihood: Likelihood,
    options: LikelihoodOptions,
) -> pm.Model:
    """`scalar_mean` with `groups`. Each hyperparameter is validated, a prior, or None."""
    groups, labels = _parse_groups(groups, data)
    selection = sparse.eye_array(len(labels), format="csr")[groups]
    observations = ObservationModel(data, selection, noise_sd, likelihood, options)
    if not observations.observed.any():
        raise ValueError("y has no observation; with groups, give at least one")
    if observations.noise_free.any():
        raise ValueError("noise_sd is 0 for some observations; with groups it must be positive")
    if get_fixed_value(prior_sd) in (0, np.inf):
        raise ValueError(
            f"prior_sd is {prior_sd:g}, which pools all or nothing; with groups, omit it or "
            "give a positive, finite number"
        )
    defaults = _choose_priors(observations, groups, *map(get_fixed_value, (prior_mean, prior_sd)))
    hyperparameters = observations.collect_hyperparameters(
        defaults, prior_mean=prior_mean, prior_sd=prior_sd
    )
    observations.handle_ties([selection], hyperparameters)
    model = build_pooled_model(groups, labels, observations, hyperparameters)
    return reparametrise_pooled_means(model, groups, observations, hyperparameters)


def _choose_priors(
    observations: ObservationModel,
    groups: Indices,
    prior_mean: float | None,
    prior_sd: float | None,
) -> dict[str, ScalePrior | Normal]:
    y, groups = observations.pseudo_y[observations.noisy], groups[observations.noisy]
    priors: dict[str, ScalePrior | Normal] = {}
    if prior_mean is None:
        priors["prior_mean"] = default_priors.choose_mean_prior(y, observations.min_scale)
    if prior_sd is None:
        scale = default_priors.compute_data_scale(y, prior_mean)
        priors["prior_sd"] = HalfStudentT(max(scale, observations.min_scale))
    if observations.pseudo_sd is None:
        exact = are_duplicates_equal(groups[:, None], y)
        priors["noise_sd"] = default_priors.choose_noise_prior(y, exact)
    return priors


def _parse_groups(groups: Data, data: arguments.ScalarMeanArguments) -> tuple[Indices, Labels]:
    """Each observation's group index, and the groups' labels."""
    if np.shape(groups) != data.y.shape:
        raise ValueError(
            f"groups must hold one label per observation ({len(data.y)}), "
            f"not have shape {np.shape(groups)}"
        )
    if isinstance(groups, pd.Series):
        get_common_labels(y=data.labels, groups=groups.index)
    indices, labels = pd.factorize(pd.Series(groups), sort=True)
    if (indices < 0).any():
        row = format_label(data.labels[int(np.argmin(indices))], quote=True)
        raise ValueError(f"groups is missing at row {row}; label that observation, or drop it")
    return indices, list(labels)
