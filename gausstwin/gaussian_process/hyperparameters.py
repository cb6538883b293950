"""The maximum-evidence estimates of a kernel's parameters and of the noise sd."""

from itertools import compress

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.core.progress import ProgressTask
from gausstwin.estimation.marginal_likelihood import (
    HyperparameterEstimate,
    estimate_common_scale,
    is_rounding_error,
)
from gausstwin.gaussian_process.base import LikelihoodTerms
from gausstwin.gaussian_process.multi_start import FINE_DIGITS, MultiStartOptimiser
from gausstwin.gaussian_process.search_space import SearchSpace
from gausstwin.linalg.systems import LogLikelihoodTerms

SCALE_ITERATION_COUNT = 3  # each divides the error of the scale by about the observation count
BOUND_TOLERANCE = 1e-2  # a log hyperparameter this near a bound is on it
PLATEAU_FACTOR = 1e3  # a parameter is on a plateau if changing it by this factor ...
PLATEAU_TOLERANCE = 1e-3  # ... lowers the log evidence by less than this


def estimate_hyperparameters(space: SearchSpace) -> HyperparameterEstimate:
    """The values of the unspecified hyperparameters that maximise the evidence, by name.

    An unknown constant mean is integrated out. Its posterior mean is added, as "mean".
    """
    point = np.empty(0)
    if space.searched:
        with ProgressTask("Maximising the evidence") as task:

            def compute_objective(points: Array, digits: int) -> Array:
                task.advance(len(points))
                return _compute_profile(space, space.compute_values(points), digits)[0]

            optimiser = MultiStartOptimiser(compute_objective, space)
            point = optimiser.find_maximum(space.generate_starts(_choose_periods(space)))
    values = space.compute_values(point[None])
    (maximum,), (scale,) = _compute_profile(space, values, FINE_DIGITS)
    values = values[0] * np.where(np.isin(space.names, space.scaled), scale, 1)
    is_on_bound = np.abs(space.bounds.T - point).min(axis=0) < BOUND_TOLERANCE
    on_bound = [
        *compress(space.searched, is_on_bound),
        *space.scaled * is_rounding_error(float(scale), 100),
    ]
    at_boundary = tuple(
        name
        for name in space.estimated
        if name in on_bound or _follow_plateau(space, values, name, maximum)
    )
    estimates = dict(zip(space.names, values.tolist(), strict=True))
    if mean_sd := space.likelihood.mean_sd:
        terms = space.likelihood.compute_terms(values[None], FINE_DIGITS)
        shift = terms.constant[0] / (1 + terms.constant_variance[0] / mean_sd**2)
        estimates["mean"] = space.likelihood.mean + float(shift)
    return HyperparameterEstimate(estimates, space.estimated, at_boundary)


def _choose_periods(space: SearchSpace) -> Array:
    """Below twice the typical gap, a lower mode is probably an alias that fits by chance."""
    if not space.is_period.any():
        return np.empty(0)
    periods, ranks = space.likelihood.period_candidates
    return np.asarray(periods[(ranks == 0) | (periods >= 2 * space.gap)])


def _compute_profile(
    space: SearchSpace, values: Array, digits: int, rescale: bool = True
) -> tuple[Array, Array]:
    """The log evidence, free of the unit of y, at the best common scale; and that scale."""
    terms, mean_sd = space.likelihood.compute_terms(values, digits), space.likelihood.mean_sd
    scale = _estimate_scale(terms, mean_sd) if rescale and space.scaled else np.ones(len(values))
    log_evidence = terms.compute_log_evidence(scale, mean_sd)
    return log_evidence + terms.dimension * np.log(space.data_rms), scale


def _estimate_scale(terms: LikelihoodTerms, mean_sd: float) -> Array:
    """scale² = sum of squares / (dimension − the degrees of freedom of the constant mean)."""
    squares = np.where(np.isfinite(terms.sum_of_squares), terms.sum_of_squares, 1.0)
    scale = estimate_common_scale(LogLikelihoodTerms(squares / terms.dimension, 0, 1), 1.0)
    for _ in range(SCALE_ITERATION_COUNT if mean_sd else 0):
        total = mean_sd**2 + scale**2 * terms.constant_variance
        shrinkage = 1 - mean_sd**2 / total
        freedom = terms.dimension - 1 + shrinkage * (1 - terms.constant**2 / total)
        scale = estimate_common_scale(
            LogLikelihoodTerms(squares / np.maximum(freedom, 1), 0, 1), 1.0
        )
    return np.asarray(scale)


def _follow_plateau(space: SearchSpace, values: Array, name: str, maximum: float) -> bool:
    """Whether the evidence is constant towards 0 or ∞. If it is, `values` moves that way."""
    index = space.names.index(name)
    factors = [0.9, 1.1, 1 / PLATEAU_FACTOR]
    factors += [PLATEAU_FACTOR] * (space.get_field(name) == "length_scale")
    moved = np.tile(values, (len(factors), 1))
    moved[:, index] *= factors
    changes = _compute_profile(space, moved, FINE_DIGITS, rescale=False)[0] - maximum
    if np.isinf(changes[:2]).any():
        return True  # the search has reached an ill-conditioned region
    for change, value in zip(changes[2:], moved[2:, index], strict=True):
        if change >= -PLATEAU_TOLERANCE:
            if -1e-9 <= change <= 10 * PLATEAU_TOLERANCE:
                values[index] = value
            return True
    return False
