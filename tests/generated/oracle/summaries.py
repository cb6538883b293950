"""From weighted nodes to the mean, sd and quantiles of one quantity."""

from typing import NamedTuple

import numpy as np
from scipy import special

SCORES = np.linspace(-3.5, 3.5, 113)  # the quantiles are those of these standard normal scores
PROBABILITIES = special.ndtr(SCORES)
COMPONENT_COUNT = 2**13  # of a mixture, after resampling, for its distribution function


class Marginal(NamedTuple):
    mean: float
    sd: float
    quantiles: np.ndarray

    def compute_scores(self, values):
        """Φ⁻¹(F(values)), clipped to the range of `SCORES`."""
        return np.interp(values, self.quantiles, SCORES)


class Quadrature(NamedTuple):
    log_evidence: float
    columns: list[np.ndarray]  # each hyperparameter's value at the nodes
    weights: np.ndarray  # sum to 1
    quantiles: list[np.ndarray]  # of each hyperparameter
    sampling_error: float = 0.0  # of a mean, in sds


def compute_moments(weights, means, variances=0.0):
    mean = weights @ means
    mean += weights @ (means - mean)
    return float(mean), float(np.sqrt(weights @ ((means - mean) ** 2 + variances)))


def compute_weighted_quantiles(weights, values):
    order = np.argsort(values)
    return np.interp(PROBABILITIES, np.cumsum(weights[order]) - weights[order] / 2, values[order])


def resample_indices(weights, count):
    """Systematic resampling."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])


def compute_mixture_quantiles(weights, means, variances):
    """Evaluate the distribution function at approximate quantiles, then invert it."""
    if not variances.any():
        return compute_weighted_quantiles(weights, means)
    order = np.argsort(variances)
    indices = order[resample_indices(weights[order], COMPONENT_COUNT)]
    normals = special.ndtri((np.arange(COMPONENT_COUNT) + 0.5) * (np.sqrt(5) - 1) / 2 % 1)
    points = means[indices] + np.sqrt(variances[indices]) * normals
    thresholds = np.quantile(points, [0, *PROBABILITIES, 1])
    indices, counts = np.unique(indices, return_counts=True)
    distances = (thresholds[:, None] - means[indices]) / np.sqrt(variances[indices] + 1e-300)
    probabilities = special.ndtr(distances) @ counts / COMPONENT_COUNT
    return np.interp(SCORES, special.ndtri(np.clip(probabilities, 1e-9, 1 - 1e-9)), thresholds)


def summarise_quadrature(integrand, quadrature):
    """Marginals by (variable, index). A positive hyperparameter's is that of its logarithm."""
    marginals, weights = {}, quadrature.weights
    for axis, (name, prior) in enumerate(integrand.priors.items()):
        values, quantiles = quadrature.columns[axis], quadrature.quantiles[axis]
        if prior.is_positive:
            name, values, quantiles = f"log {name}", np.log(values), np.log(quantiles)
        marginals[name, None] = Marginal(*compute_moments(weights, values), quantiles)
    if not integrand.latents:
        return marginals
    _, means, variances, *inner_weights = integrand.evaluate_nodes(quadrature.columns, True)
    for j, label in enumerate(integrand.latents):
        joint = weights[:, None] * inner_weights[0][:, j] if inner_weights else weights
        mixture = joint.ravel(), means[:, j].ravel(), variances[:, j].ravel()
        mean, sd = compute_moments(*mixture)
        if not sd:  # a linear kernel's value at the origin is a constant, with no scores
            continue
        quantiles = compute_mixture_quantiles(*mixture)
        marginals[label] = Marginal(integrand.offset + mean, sd, integrand.offset + quantiles)
    return marginals
