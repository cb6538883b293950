"""Bayes' rule on a table."""

import pymc as pm
import pytensor.tensor as pt

from gausstwin.core.arrays import Data
from gausstwin.core.labels import OBSERVATION_DIM
from gausstwin.inputs.discrete import DiscreteArguments, parse_discrete_arguments
from gausstwin.models.densities.coords import create_model
from gausstwin.models.reparametrisation import reparametrise_discrete


def build_discrete_model(data: DiscreteArguments) -> pm.Model:
    """x ~ f(x), and each yᵢ ~ f(y | x)."""
    with create_model(data.coords | data.observation_coords) as model:
        x = pm.Categorical("x", p=data.prior)
        if len(data.y):
            likelihood = pt.as_tensor(data.likelihood)
            pm.Categorical("y", p=likelihood[x], observed=data.y, dims=OBSERVATION_DIM)
    return model


def discrete(y: Data, *, prior: Data, likelihood: Data) -> pm.Model:
    """A latent variable with K states, observed through a table: f(x | y) ∝ f(x) ∏ᵢ f(yᵢ | x).

    Parameters
    ----------
    y : array_like
        The observations, as columns of the table. NaN is missing.
    prior : array_like of shape (K,)
        f(x).
    likelihood : array_like of shape (K, M)
        f(y | x), with one row per value of x.

    Returns
    -------
    pm.Model
        The latent variable is `x`, a row index; the coordinate `state` holds the rows' labels.
        A density costs O(N).

    Examples
    --------
    >>> discrete(1, prior=[0.99, 0.01], likelihood=[[0.95, 0.05], [0.1, 0.9]]).free_RVs
    [x]
    """
    data = parse_discrete_arguments(y, prior=prior, likelihood=likelihood)
    return reparametrise_discrete(build_discrete_model(data), data)
