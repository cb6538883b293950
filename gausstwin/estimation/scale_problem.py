"""Linear Gaussian models with two scales: a factor on the noise sds, and one on the prior's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gausstwin.arguments import Scale
from gausstwin.core.arrays import EPS, Array, Floats
from gausstwin.estimation.loo import LooResiduals
from gausstwin.linalg.base import Solver
from gausstwin.linalg.systems import LogLikelihoodTerms

NEGLIGIBLE_RATIO = 1e-5  # an sd this much smaller than another changes their sum in the 10th digit


class SearchRange(NamedTuple):
    """What bounds the two scales, in the units of the data."""

    min_gain: float  # the least and the greatest sd of the observations per unit of signal
    max_gain: float
    magnitude: float  # of the observations
    observation_count: int
    overdetermined: bool = False  # whether some combination of observations may be pure noise

    @property
    def min_ratio(self) -> float:
        """Below this signal per unit of noise sd, the evidence is that of noise alone."""
        return NEGLIGIBLE_RATIO / self.max_gain

    @property
    def max_ratio(self) -> float:
        """Above this signal per unit of noise sd, the noise is negligible."""
        return (1 / EPS if self.overdetermined else 1 / NEGLIGIBLE_RATIO) / self.min_gain


class ScaleProblem(ABC):
    """A prior whose sds are multiplied by `signal`, and observations with sds times `noise`.

    An unspecified sd stands as 1, so its factor is its value. A given one has the factor 1.

    Attributes
    ----------
    noise_sd, prior_sd : float, ndarray or None
        The given sds, or None where unspecified.
    size : int
        The number of latent variables.
    signal_name, signal_exponent : str, float
        The hyperparameter of that name is signal ** signal_exponent.
    """

    noise_sd: Scale
    prior_sd: Scale
    size: int
    is_proper: bool
    signal_name = "prior_sd"
    signal_exponent = 1.0

    @property
    def unspecified(self) -> tuple[str, ...]:
        """The names of the unspecified hyperparameters."""
        sds = {"noise_sd": self.noise_sd, self.signal_name: self.prior_sd}
        return tuple(name for name, sd in sds.items() if sd is None)

    @cached_property
    def given_sds(self) -> Array:
        """The given sds but for zeros and infinities, which a factor leaves unchanged."""
        given = self.prior_sd if self.noise_sd is None else self.noise_sd
        sds = np.array([] if given is None else given, dtype=float, ndmin=1)
        return sds[np.isfinite(sds) & (sds > 0)]

    @property
    def has_noise_free_observations(self) -> bool:
        """Whether some given noise sd is 0."""
        return self.noise_sd is not None and not np.all(self.noise_sd)

    @property
    @abstractmethod
    def observation_count(self) -> int:
        """The number of observations that are not missing."""

    @property
    @abstractmethod
    def search_range(self) -> SearchRange:
        """The range of factors over which the evidence varies."""

    def compute_min_noise_sd(self, noise: Floats) -> Floats:
        """The smallest of the observations' sds at this factor."""
        return noise if self.noise_sd is None else np.min(self.noise_sd)

    def clip_signal(self, noise: Floats, signal: Floats) -> Floats:
        """Raise a signal that is negligible beside the noise to the limit of the search range."""
        return np.maximum(signal, self.search_range.min_ratio * self.compute_min_noise_sd(noise))

    @abstractmethod
    def solve(self, noise: float, signal: float) -> Solver:
        """The posterior, to full accuracy."""

    def solve_node(self, noise: float, signal: float) -> Solver:
        """The posterior at one of many quadrature nodes, for which a few digits suffice."""
        return self.solve(noise, signal)

    @abstractmethod
    def compute_evidence(self, noise: Array, signal: Array) -> LogLikelihoodTerms:
        """The marginal likelihood at factors that broadcast; NaN where it cannot be computed."""

    @property
    def log_evidence_offset(self) -> float:
        """A constant that `compute_evidence` omits, since adding it would round the rest away."""
        return 0.0

    @abstractmethod
    def get_evidence(self, solver: Solver) -> LogLikelihoodTerms:
        """The marginal likelihood that belongs to a result of `solve`."""

    @abstractmethod
    def compute_loo_residuals(
        self, solver: Solver, noise: float, signal: float
    ) -> tuple[LooResiduals, Array]:
        """Each observation's prediction from the others, and its noise sd."""

    @abstractmethod
    def drop_observation(self, index: int) -> Self:
        """The problem without the observation at `index` among those that are not missing."""

    def convert_signal(self, signal: float) -> Scale:
        """The argument that gives the prior with this factor."""
        return float(signal**self.signal_exponent)


def compute_each_evidence(
    compute: Callable[[float, float], LogLikelihoodTerms], noise: Array, signal: Array
) -> LogLikelihoodTerms:
    """Call `compute` for each pair of factors. The result is NaN where it raises ValueError."""
    pairs = np.column_stack(np.broadcast_arrays(noise, signal))
    pairs, inverse = np.unique(pairs, axis=0, return_inverse=True)
    parts, count = np.full((2, len(pairs)), np.nan), 0
    for index, (each_noise, each_signal) in enumerate(pairs.tolist()):
        with suppress(ValueError):  # the ends of a scan may be too ill-conditioned to solve
            evidence = compute(each_noise, each_signal)
            parts[:, index], count = (
                (evidence.sum_of_squares, evidence.log_det),
                evidence.residual_dof,
            )
    return LogLikelihoodTerms(parts[0, inverse], parts[1, inverse], count)
