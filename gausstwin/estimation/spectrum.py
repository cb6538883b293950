"""A regression at any noise and signal, from one singular value decomposition.

Whiten the observations and the prior, and project out the coefficients with a flat prior. Along
singular vector k, the observations are then independent, with variance noise² + (signal·gainₖ)².
"""

from functools import cached_property

import numpy as np
from scipy.linalg import qr, solve_triangular, svd

from gausstwin.core.arrays import EPS, Array, get_batch_ranges
from gausstwin.estimation.loo import LooResiduals
from gausstwin.linalg.base import Solver
from gausstwin.linalg.systems import LeastSquaresSystem, LogLikelihoodTerms

RANK_TOLERANCE = 8 * EPS  # relative to the largest; a smaller gain or column is rounding error
MIN_VARIANCE_FRACTION = 1e-8  # a smaller difference of variances is summed afresh, as squares
MIN_CONTRAST_NORM = 1e-12  # an observation with less weight outside the flat directions has none
BATCH_ENTRY_COUNT = 2**21


class Spectrum:
    """Of the observations `rows`, with the evidence `remainder` that their reduction left over.

    Each coefficient has the prior N(prior_mean, prior_sd²), which is flat for an infinite sd.
    """

    def __init__(
        self,
        rows: LeastSquaresSystem,
        remainder: LogLikelihoodTerms,
        prior_mean: Array,
        prior_sd: Array,
    ) -> None:
        self.flat = flat = np.isinf(prior_sd)
        self.prior_mean, self.prior_sd = np.where(flat, 0, prior_mean), prior_sd[~flat]
        self.sd = sd = np.where(rows.sd > 0, rows.sd, rows.sd.max(initial=0) or 1.0)
        matrix = rows.matrix.real / sd[:, None]
        target = rows.rhs.real / sd - matrix @ self.prior_mean
        system = np.column_stack([matrix[:, ~flat] * self.prior_sd, target])
        min_norms = RANK_TOLERANCE * np.linalg.norm(system[:, :-1], axis=0)
        flat_count = np.count_nonzero(flat)
        self._rotation, upper = qr(matrix[:, flat])
        system = self._rotation.T @ system if flat_count else system
        # The first rows determine the flat coefficients, given the others.
        self._flat_inverse = solve_triangular(upper[:flat_count], np.eye(flat_count))
        self.flat_regression = self._flat_inverse @ system[:flat_count]
        matrix, target = system[flat_count:, :-1], system[flat_count:, -1]
        matrix = matrix * (np.linalg.norm(matrix, axis=0) > min_norms)
        self._left, gains, right = svd(matrix, full_matrices=len(matrix) > matrix.shape[1])
        self.right, self._rotated = right.T, target @ self._left
        self.gains = np.where(gains > RANK_TOLERANCE * gains.max(initial=0), gains, 0)
        self.rank = rank = int(np.count_nonzero(self.gains))
        log_det = 2 * (np.log(sd).sum() + np.log(np.abs(upper.diagonal())).sum())
        sum_of_squares = float(np.square(self._rotated[rank:]).sum())
        self.remainder = remainder.add_terms(
            LogLikelihoodTerms(sum_of_squares, log_det, len(target) - rank)
        )

    def compute_evidence(self, noise: Array, signal: Array) -> LogLikelihoodTerms:
        """The marginal likelihood but for `remainder`, in O(rank) time for each pair of factors."""
        sd = np.hypot(noise, signal * self.gains[: self.rank, None])
        sum_of_squares = np.square(self._rotated[: self.rank, None] / sd).sum(axis=0)
        return LogLikelihoodTerms(sum_of_squares, 2 * np.log(sd).sum(axis=0), self.rank)

    def solve(self, noise: float, signal: float) -> SpectralSolver:
        """The posterior, in O(size · rank) time."""
        sd = np.hypot(noise, signal * self.gains)
        coordinates = self.gains * np.square(signal / sd) * self._rotated[: len(sd)]
        mean = self.prior_mean + self.basis[:, : len(sd)] @ coordinates
        mean[self.flat] += self.flat_regression[:, -1]
        sds = np.append(signal * (noise / sd), np.full(len(self._flat_inverse), noise))
        return SpectralSolver(self, mean, sds, signal)

    def lift(self, whitened: Array) -> Array:
        """The change of all coefficients, for each column of changes in the whitened ones."""
        change = np.empty((len(self.flat), whitened.shape[1]))
        change[~self.flat] = self.prior_sd[:, None] * whitened
        change[self.flat] = -self.flat_regression[:, :-1] @ whitened
        return change

    def lift_transpose(self, v: Array) -> Array:
        """The transpose of `lift`."""
        flat_part = self.flat_regression[:, :-1].T @ v[self.flat]
        return np.asarray(self.prior_sd[:, None] * v[~self.flat] - flat_part)

    def project_on_null_space(self, whitened: Array) -> Array:
        """The part of each column that the observations do not depend on."""
        return np.asarray(whitened - self.right @ (self.right.T @ whitened))

    @cached_property
    def basis(self) -> Array:
        """Directions whose coordinates are independent in every posterior."""
        flat_directions = np.zeros((len(self.flat), len(self._flat_inverse)))
        flat_directions[self.flat] = self._flat_inverse
        return np.hstack([self.lift(self.right), flat_directions])

    @property
    def null_width(self) -> int:
        """The noise dimension of the null space's prior: 0 unless coefficients outnumber rows."""
        return len(self.right) if len(self.right) > len(self.gains) else 0

    @cached_property
    def null_variance(self) -> Array:
        """Each coefficient's prior variance within the null space, at a signal of 1."""
        total = np.zeros(len(self.flat))
        if not self.null_width:
            return total
        total[~self.flat] = np.square(self.prior_sd)
        total[self.flat] = np.square(self.flat_regression[:, :-1]).sum(axis=1)
        variance = total - np.square(self.basis[:, : len(self.gains)]).sum(axis=1)
        cancelled = np.flatnonzero(variance < MIN_VARIANCE_FRACTION * total)
        for start, stop in get_batch_ranges(len(cancelled), len(total), BATCH_ENTRY_COUNT):
            units = 1.0 * (np.arange(len(total))[:, None] == cancelled[start:stop])
            remainder = self.project_on_null_space(self.lift_transpose(units))
            variance[cancelled[start:stop]] = np.square(remainder).sum(axis=0)
        return np.asarray(variance)

    @cached_property
    def _contrasts(self) -> Array:
        contrasts = self._rotation[:, len(self._flat_inverse) :] @ self._left
        return np.asarray(
            contrasts * (np.linalg.norm(contrasts, axis=1) > MIN_CONTRAST_NORM)[:, None]
        )

    def compute_loo_residuals(self, noise: float, signal: float) -> LooResiduals:
        """Of the rows themselves, from their precision matrix, at any leverage."""
        gains = np.pad(self.gains, (0, len(self._rotated) - len(self.gains)))
        precisions = np.hypot(noise, signal * gains) ** -2
        diagonal = np.square(self._contrasts) @ precisions
        with np.errstate(divide="ignore", invalid="ignore"):
            residuals = np.nan_to_num(self._contrasts @ (precisions * self._rotated) / diagonal)
            return LooResiduals(self.sd * residuals, self.sd / np.sqrt(diagonal))


class SpectralSolver(Solver):
    """mean + basis·(sds ⊙ z), plus `signal` times the prior within the null space."""

    def __init__(self, spectrum: Spectrum, mean: Array, sds: Array, signal: float) -> None:
        self._spectrum, self._mean, self._sds, self._signal = spectrum, mean, sds, signal
        self.size, self.noise_dimension = len(mean), len(sds) + spectrum.null_width

    @property
    def mean(self) -> Array:
        """The mean."""
        return self._mean

    @cached_property
    def sd(self) -> Array:
        """The marginal sds."""
        variance = np.square(self._spectrum.basis * self._sds).sum(axis=1)
        return np.asarray(np.sqrt(variance + self._signal**2 * self._spectrum.null_variance))

    def apply_covariance_root(self, z: Array) -> Array:
        """S z."""
        spectrum, count = self._spectrum, len(self._sds)
        result = spectrum.basis @ (self._sds[:, None] * z[:count])
        if spectrum.null_width:
            result += self._signal * spectrum.lift(spectrum.project_on_null_space(z[count:]))
        return np.asarray(result)

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Sᵀv."""
        spectrum = self._spectrum
        parts = [self._sds[:, None] * (spectrum.basis.T @ v)]
        if spectrum.null_width:
            parts.append(self._signal * spectrum.project_on_null_space(spectrum.lift_transpose(v)))
        return np.vstack(parts)
