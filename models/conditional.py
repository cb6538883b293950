"""Theorem 1: some entries of a Gaussian vector, given the others."""

import pymc as pm

from gausstwin import arguments
from gausstwin.core.arrays import Data
from gausstwin.models.densities.coords import create_model
from gausstwin.models.densities.priors import add_unobserved_entries
from gausstwin.models.reparametrisation import reparametrise_conditional


def build_conditional_model(data: arguments.ConditionalArguments) -> pm.Model:
    """(x₁, x₂) ~ N(μ, Σ), where x₂ is observed."""
    with create_model(data.coords) as model:
        joint = pm.MvNormal.dist(data.mean, data.cov)
        add_unobserved_entries("x", joint, data.y, dims="component")
    return model


def conditional(y: Data, *, mean: Data, cov: Data) -> pm.Model:
    """The unknown entries x₁ of (x₁, x₂) ~ N(μ, Σ): the joint density, sliced at the known x₂.

    Parameters
    ----------
    y : array_like of shape (D,)
        The known entries, with NaN for the unknown ones.
    mean, cov : array_like of shapes (D,) and (D, D)
        μ and Σ, which may be singular.

    Returns
    -------
    pm.Model
        The latent variable is `x`, along `component`. Building costs O(D³) and a gradient O(D²).

    Examples
    --------
    >>> conditional([None, 1], mean=[0, 0], cov=[[1, 0.8], [0.8, 1]]).free_RVs
    [x]
    """
    data = arguments.parse_conditional_arguments(y, mean=mean, cov=cov)
    return reparametrise_conditional(build_conditional_model(data), data)
