"""The result of integrating over hyperparameters, whichever quadrature rule produced it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Data, Floats, Indices
from gausstwin.core.supports import POSITIVE, Support
from gausstwin.inputs import validation

# Maps a hyperparameter point to the log likelihood of further observations, as an elementwise
# function of the scale factor. The call with the point costs one solve; the function is cheap.
type LogLikelihood = Callable[[Array], Callable[[Array], Array]]


class Nodes(NamedTuple):
    """A quadrature rule for the posterior of the hyperparameters.

    Node (k, j) is the model at `points[k]` with every sd, the noise sd included, multiplied by
    `scales[k, j]`. That leaves the posterior mean unchanged, so a row of nodes shares one solve.
    Without a common scale factor, `scales` is a column of ones.
    """

    points: Array  # shape (K, d)
    scales: Array  # shape (K, J)
    weights: Array  # shape (K, J); they sum to 1


class HyperparameterDraws(NamedTuple):
    """Draw i has the given `values`, and the model at `points[point_indices[i]]` × `scales[i]`."""

    values: dict[str, Array]
    points: Array
    point_indices: Indices
    scales: Array


@dataclass(frozen=True, eq=False)
class HyperparameterPosterior:
    """The marginal posterior of one hyperparameter.

    Attributes
    ----------
    mean, sd : float
        A far tail may dominate both, so `median` and `interval` are the better summary. They
        are not finite if the moment does not exist, or if that tail cannot be computed.
    log_mean, log_sd : float
        The mean and sd of the hyperparameter's logarithm, or of its logit if it is bounded.
    support : tuple of float
        The ends of its range.

    Examples
    --------
    >>> posterior = HyperparameterPosterior.from_nodes(np.log([1, 4]), np.array([0.5, 0.5]))
    >>> round(posterior.mean, 6), round(posterior.median, 6)
    (2.5, 2.0)
    """

    mean: float
    sd: float
    log_mean: float
    log_sd: float
    _log_quantiles: Array = field(repr=False)
    _probabilities: Array = field(repr=False)
    support: Support = field(default=POSITIVE, repr=False)

    @classmethod
    def from_nodes(
        cls,
        log_values: Array,
        weights: Array,
        moments: tuple[float, float] | None = None,
        support: Support = POSITIVE,
    ) -> HyperparameterPosterior:
        """Summarise weighted nodes, which must be dense enough to interpolate quantiles.

        `moments` replaces the nodes' own mean and sd, which miss a heavy tail.
        """
        order = np.argsort(log_values)
        log_values, weights = log_values[order], weights[order] / weights.sum()
        log_mean, log_sd = compute_mean_and_sd(log_values, weights)
        mean, sd = moments or compute_mean_and_sd(support.constrain(log_values), weights)
        return cls(mean, sd, log_mean, log_sd, log_values, weights.cumsum() - weights / 2, support)

    @property
    def median(self) -> float:
        """The posterior median."""
        return float(self.quantile(0.5))

    def quantile(self, prob: Data) -> Floats:
        """The value below which the hyperparameter lies with probability `prob`, elementwise."""
        probabilities = validation.parse_finite_array("prob", prob).values
        for probability in probabilities.flat:
            validation.parse_probability("prob", probability)
        return self.support.constrain(
            np.interp(probabilities, self._probabilities, self._log_quantiles)
        )

    def interval(self, prob: float = 0.95) -> tuple[float, float]:
        """The central interval of probability `prob`."""
        tail = (1 - validation.parse_probability("prob", prob)) / 2
        return float(self.quantile(tail)), float(self.quantile(1 - tail))

    def cdf(self, x: Data) -> Floats:
        """The probability that the hyperparameter is at most `x`, elementwise."""
        log_x = self.support.unconstrain(validation.parse_finite_array("x", x).values)
        return np.interp(log_x, self._log_quantiles, self._probabilities, left=0, right=1)


def compute_mean_and_sd(values: Array, weights: Array) -> tuple[float, float]:
    """Of a discrete distribution, whose `weights` sum to 1."""
    mean = float(weights @ values)
    return mean, float(np.hypot.reduce(np.sqrt(weights) * (values - mean), initial=0))


class Integral(ABC):
    """∫ p(θ)·p(y | θ) dθ, and the posterior of θ. Subclasses compute each part on first use."""

    @property
    @abstractmethod
    def log_evidence(self) -> float:
        """The logarithm of the integral."""

    @property
    @abstractmethod
    def error(self) -> float:
        """An estimate of the relative quadrature error, in the evidence and in the moments."""

    @property
    @abstractmethod
    def nodes(self) -> Nodes:
        """A rule for the latent variables' posterior. Each of its points costs one solve."""

    @property
    @abstractmethod
    def marginals(self) -> dict[str, HyperparameterPosterior]:
        """Each hyperparameter's posterior, by its name in the PyMC model."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> HyperparameterDraws:
        """Draw `count` independent values of the hyperparameters."""
