"""`gt.exact`: the posterior of a linear-Gaussian PyMC model, without sampling."""

from collections.abc import Mapping

import pymc as pm

from gausstwin.core.arrays import Data
from gausstwin.core.errors import NotGaussianError
from gausstwin.graph.conditioning import parse_given
from gausstwin.graph.extraction import LinearSystemExtractor, Values
from gausstwin.graph.model import ModelGraph
from gausstwin.graph.posterior import ExactPosterior


def exact(
    model: pm.Model | None = None, *, given: Mapping[str, Data] | None = None
) -> ExactPosterior:
    """The exact posterior and evidence of a PyMC model that is linear and Gaussian.

    The model's graph is proved to be log p(x, y) = c − ½‖Ax − b‖², from its operations alone.
    Then x ~ N((AᵀA)⁻¹Aᵀb, (AᵀA)⁻¹), and the evidence is the integral over x. Nothing is compiled
    or sampled, and the model is not changed. Sparse structure stays sparse: a chain of n
    latent variables costs O(n), a square lattice O(n^1.5), and m dense rows O(mn²).

    Parameters
    ----------
    model : pm.Model, optional
        By default the model of the enclosing `with` block.
    given : mapping, optional
        Values for some free variables, by name, for a model that is Gaussian only given those.

    Returns
    -------
    ExactPosterior
        `["name"]` is the Gaussian of a free variable or an affine Deterministic, in its shape.

    Raises
    ------
    NotGaussianError
        With the offending variable, the reason, and the variables to give.
    ValueError
        If the posterior is improper, with a null-space vector in `.direction`.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu, sigma = pm.Normal("mu"), pm.HalfNormal("sigma")
    ...     y = pm.Normal("y", mu, sigma, observed=[1, 3])
    >>> posterior = exact(model, given={"sigma": 1})
    >>> round(float(posterior["mu"].mean), 6), round(posterior.log_evidence, 6)
    (1.333333, -4.720517)
    """
    try:
        graph = ModelGraph(model)
    except NotGaussianError as error:  # no choice of `given` would help, nor would gt.sample
        raise NotGaussianError(f"{error}. Use pm.sample.", error.variable) from error.__cause__
    return solve_graph(graph, parse_given(graph, {} if given is None else given))


def solve_graph(graph: ModelGraph, values: Values) -> ExactPosterior:
    """Return the posterior of the free variables that have no entry in `values`."""
    extractor = LinearSystemExtractor(graph, values, outputs=list(graph.deterministics.values()))
    return ExactPosterior(extractor, values)
