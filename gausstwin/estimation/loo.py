"""Leave-one-out predictions of rows, equal to refitting."""

from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import LOG_2PI, Array, check_memory_limit, convert_to_dense
from gausstwin.linalg.base import AffineSolver, Solver
from gausstwin.linalg.covariance import compute_pivoted_ldl
from gausstwin.linalg.qr import compute_givens_reduction
from gausstwin.linalg.systems import LeastSquaresSystem, stack_systems

HIGH_LEVERAGE = 1 - 1e-4  # beyond this, 1 − leverage has lost too many digits
MIN_VARIANCE_FRACTION = 1e-5  # a smaller pivot, relative to its variance, costs too many digits


class LooLogDensities(NamedTuple):
    """log p(yᵢ | the others), and log p(yᵢ | all), whose gap counts the effective parameters.

    The first is −∞ where the others leave yᵢ free, and +∞ where they fix it. The second is None
    unless every observation has noise of its own.
    """

    held_out: Array
    fitted: Array | None = None


class LooResiduals(NamedTuple):
    """Each observation less its prediction from the others, and the sd of that difference.

    The sd is 0 where the others fix the observation, and infinite where they leave it free.
    """

    residual: Array
    sd: Array

    def compute_log_density(self) -> Array:
        """log N(residual | 0, sd²), which is +∞ where the sd is 0."""
        with np.errstate(all="ignore"):
            log_density = -0.5 * (np.square(self.residual / self.sd) + LOG_2PI) - np.log(self.sd)
        return np.where(self.sd == 0, np.inf, log_density)

    def compute_fitted(self, noise_sd: Array | float) -> LooResiduals:
        """The same for a replicate of each observation, predicted from all of them."""
        with np.errstate(all="ignore"):
            complement = np.square(noise_sd / self.sd)  # 1 − leverage
            return LooResiduals(complement * self.residual, noise_sd * np.sqrt(2 - complement))

    def compute_log_densities(self, noise_sd: Array | float = 0.0) -> LooLogDensities:
        """The log densities, for observations with that much independent noise."""
        fitted = self.compute_fitted(noise_sd).compute_log_density() if np.all(noise_sd) else None
        return LooLogDensities(self.compute_log_density(), fitted)


def compute_residuals_from_leverage(residual: Array, fitted_sd: Array, sd: Array) -> LooResiduals:
    """With leverage h = (fitted_sd/sd)², the residual r becomes r/(1 − h), of sd sd/√(1 − h)."""
    with np.errstate(all="ignore"):
        complement = 1 - np.square(fitted_sd / sd)
        return LooResiduals(residual / complement, sd / np.sqrt(complement))


def compute_independent_residuals(
    posterior: Solver, prior: LeastSquaresSystem, observations: LeastSquaresSystem
) -> LooResiduals:
    """For observations with independent noise."""
    fitted, sd = AffineSolver(posterior, observations.matrix), observations.sd
    result = compute_residuals_from_leverage(observations.rhs - fitted.mean, fitted.sd, sd)
    if len(high_leverage := np.flatnonzero(fitted.sd**2 >= HIGH_LEVERAGE * sd**2)):
        check_memory_limit(
            len(sd) * len(high_leverage),
            "Leave-one-out of noise-free observations",
            "give them noise",
        )
        shifts = np.zeros((len(sd), len(high_leverage)))
        shifts[high_leverage, np.arange(len(high_leverage))] = 1
        result.residual[high_leverage], result.sd[high_leverage] = (
            _compute_residuals_by_elimination(prior, observations, shifts)
        )
    return result


def compute_correlated_residuals(
    posterior: Solver, prior: LeastSquaresSystem, matrix: Array, target: Array, cov: Array
) -> LooResiduals:
    """For observations target ~ N(matrix·x, cov), none of them missing."""
    factor = compute_pivoted_ldl(cov)
    observations = LeastSquaresSystem(
        factor.decorrelate(matrix), factor.decorrelate(target), factor.sd
    )
    shifts = factor.decorrelate(np.eye(len(target)))
    if (factor.sd**2 > MIN_VARIANCE_FRACTION * cov.diagonal()[factor.order]).all():
        whitened = shifts / factor.sd[:, None]
        prior_precision, gradients = (
            np.square(whitened).sum(axis=0),
            whitened.T @ (observations.matrix / factor.sd[:, None]),
        )
        precision = prior_precision - np.square(posterior.compute_mapped_sd(gradients))
        if (precision > (1 - HIGH_LEVERAGE) * prior_precision).all():
            weights = whitened.T @ (whitened @ (target - posterior.compute_mapped_mean(matrix)))
            return LooResiduals(weights / precision, precision**-0.5)
    return _compute_residuals_by_elimination(prior, observations, shifts)


def _compute_residuals_by_elimination(
    prior: LeastSquaresSystem, observations: LeastSquaresSystem, shifts: Array
) -> LooResiduals:
    """Holding an observation out lets it shift freely; column i is how that moves the targets.

    The residuals after eliminating x are independent, and each is evidence about the shift.
    """
    rows = stack_systems(
        *(part._replace(matrix=convert_to_dense(part.matrix)) for part in (prior, observations))
    )
    shifts = np.vstack([np.zeros((len(prior.sd), shifts.shape[1])), shifts])
    result = compute_givens_reduction(rows.matrix, np.column_stack([rows.rhs, shifts]), rows.sd)
    noisy = result.variance > 0
    whitened = result.residuals[noisy] / np.sqrt(result.variance[noisy, None])
    precision = np.square(whitened[:, 1:]).sum(axis=0)
    precision[result.residuals[~noisy, 1:].any(axis=0)] = np.inf
    with np.errstate(all="ignore"):
        return LooResiduals(
            np.nan_to_num(whitened[:, 0] @ whitened[:, 1:] / precision), precision**-0.5
        )
