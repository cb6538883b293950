"""Posteriors that have no closed form, by sums over grids. Nothing here samples, or uses PyMC."""

from collections.abc import Callable, Mapping
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from scipy import linalg

from gausstwin.checks import Reference
from gausstwin.core.arrays import Array

type ConditionalMoments = tuple[
    Any, Mapping[str, tuple[Any, Any]]
]  # a log density; means and sds by name


def integrate_over_grid(
    compute_conditional: Callable[..., ConditionalMoments], **grids: Array
) -> dict[str, Reference]:
    """Integrate conditional moments over the posterior of a few variables, on a product grid.

    `compute_conditional` takes one value from each grid. It returns their log posterior density,
    up to a constant, and each variable's conditional mean and sd. The stated error is the change
    on grids that are half as fine and one node shorter at each end.

    Examples
    --------
    >>> grid = np.linspace(-9, 9, 37)
    >>> truth = integrate_over_grid(lambda m: (-(m**2) / 2, {"x": (m, 1.0)}), m=grid)
    >>> round(float(truth["x"].sd) ** 2, 9)
    2.0
    """
    nodes = [
        compute_conditional(**dict(zip(grids, point, strict=True)))
        for point in product(*grids.values())
    ]
    log_densities = np.array([log_density for log_density, _ in nodes])
    fine = np.exp(log_densities - log_densities.max()) * reduce(
        np.kron, map(np.gradient, grids.values())
    )
    coarse = fine * reduce(np.kron, (np.arange(len(grid)) % 2 for grid in grids.values()))
    truth = {}
    for name in nodes[0][1]:
        means, sds = (np.array([moments[name][i] for _, moments in nodes]) for i in (0, 1))
        truth[name] = build_reference(
            compute_mixture_moments(fine, means, sds), compute_mixture_moments(coarse, means, sds)
        )
    return truth


def compute_mixture_moments(weights: Array, means: Array, sds: Array) -> tuple[Array, Array]:
    """The mean and sd of a mixture, whose components run along the first axis."""
    mean = weights @ means / weights.sum()
    return mean, np.sqrt(weights @ ((means - mean).T ** 2 + sds.T**2).T / weights.sum())


def build_reference(fine: tuple[Array, Array], coarse: tuple[Array, Array]) -> Reference:
    """A mean and an sd, whose errors are their changes on a coarser grid."""
    mean_error, sd_error = np.abs(np.subtract(fine, coarse))
    return Reference(*fine, mean_error=mean_error, sd_error=sd_error)


def run_forward_backward(
    levels: Array, step_density: Callable[[Array], Array], likelihood: Array
) -> ConditionalMoments:
    """A first-order Markov chain x, with each node discretised to evenly spaced `levels`.

    `step_density` is the density of a difference, and `likelihood[j, k]` that of observation j at
    level k. The forward-backward algorithm gives every node's marginal.
    """
    transition = linalg.toeplitz(step_density(levels - levels[0])) * (levels[1] - levels[0])
    marginals, predicted, log_density = np.empty_like(likelihood), np.ones(len(levels)), 0.0
    for j, row in enumerate(likelihood):
        total = predicted @ row
        marginals[j], log_density = predicted * row / total, log_density + np.log(total)
        predicted = transition @ marginals[j]
    backward = np.ones(len(levels))
    for j in range(len(likelihood) - 1, 0, -1):
        backward = transition @ (backward * likelihood[j] / (backward @ likelihood[j]))
        marginals[j - 1] *= backward
    means, sds = np.transpose(
        [compute_mixture_moments(marginal, levels, 0 * levels) for marginal in marginals]
    )
    return log_density, {"x": (means, sds)}
