"""Priors of the hyperparameters, each with an unbounded coordinate to integrate over."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

SCAN_TAIL_PROBABILITY = 1e-8  # of the prior, outside the initial scan; the lattice extends itself
MAX_SCAN_WIDTH = 100  # in the coordinate; InverseGamma(0.001, b) has no finite upper quantile


@dataclass(frozen=True)
class HalfStudentT:
    """With 3 degrees of freedom, and the methods of a SciPy distribution."""

    scale: float

    def support(self):
        return 0.0, np.inf

    def logpdf(self, value):
        log_normaliser = np.log(4 / (np.pi * np.sqrt(3) * self.scale))
        return log_normaliser - 2 * np.log1p((value / self.scale) ** 2 / 3)

    def ppf(self, probability):
        return self.scale * np.sqrt(special.fdtri(1, 3, probability))


@dataclass(frozen=True)
class LowerTruncated:
    """A SciPy distribution above `lower`, with the methods that importance sampling needs."""

    distribution: Any
    lower: float

    def support(self):
        return self.lower, np.inf

    def cdf(self, value):
        return np.maximum(1 - self.distribution.sf(value) / self.distribution.sf(self.lower), 0)

    def ppf(self, probability):
        return self.distribution.isf((1 - probability) * self.distribution.sf(self.lower))


@dataclass(frozen=True)
class Prior:
    """A distribution whose coordinate is a logarithm, a logit or an inverse hyperbolic sine.

    On the real line the coordinate is linear within `width` of `centre`. Those two affect only
    the cost of integration.
    """

    distribution: Any
    centre: float = 0.0
    width: float = 1.0

    @property
    def is_positive(self):
        return self.distribution.support()[0] >= 0

    def transform_coordinate(self, coordinate):
        """The value at a coordinate, and the log of its derivative."""
        low, high = self.distribution.support()
        if np.isfinite(high):
            log_derivative = special.log_expit(coordinate) + special.log_expit(-coordinate)
            return low + (high - low) * special.expit(coordinate), np.log(
                high - low
            ) + log_derivative
        if low == 0:
            return np.exp(coordinate), coordinate
        value = self.centre + self.width * np.sinh(coordinate)
        return value, np.log(self.width * np.cosh(coordinate))

    def get_scan_range(self):
        low, high = self.distribution.support()
        probabilities = np.array([SCAN_TAIL_PROBABILITY, 1 - SCAN_TAIL_PROBABILITY])
        if np.isfinite(high):
            return special.logit(probabilities)
        values = self.distribution.ppf(probabilities)
        start, stop = (
            np.log(values) if low == 0 else np.arcsinh((values - self.centre) / self.width)
        )
        return start, min(stop, start + MAX_SCAN_WIDTH)


def build_up_to_prior(scale):
    """The manual's "up to s"."""
    return Prior(HalfStudentT(scale))


def build_from_to_prior(low, high):
    """The manual's "from a to b"."""
    return Prior(stats.lognorm(0.5 + 0.25 * np.log(high / low), scale=np.sqrt(low * high)))


def build_named_prior(specification, **coordinate):
    """The prior that PyMC writes as `pm.<name>(*parameters)`."""
    match specification:
        case "Normal", mean, sd:
            distribution = stats.norm(mean, sd)
        case "HalfNormal", scale:
            distribution = stats.halfnorm(scale=scale)
        case "HalfCauchy", scale:
            distribution = stats.halfcauchy(scale=scale)
        case "Exponential", rate:
            distribution = stats.expon(scale=1 / rate)
        case "Uniform", low, high:
            distribution = stats.uniform(low, high - low)
        case "LogNormal", log_median, log_sd:
            distribution = stats.lognorm(log_sd, scale=np.exp(log_median))
        case "InverseGamma", shape, scale:
            distribution = stats.invgamma(shape, scale=scale)
    return Prior(distribution, **coordinate)
