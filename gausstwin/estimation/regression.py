"""Coefficients with independent priors, and linear observations of them."""

from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np

from gausstwin.arguments import Scale
from gausstwin.core.arrays import EPS, Array, Mask, Matrix, check_memory_limit
from gausstwin.estimation import loo
from gausstwin.estimation.marginal_likelihood import estimate_factors
from gausstwin.estimation.scale_problem import ScaleProblem, SearchRange, compute_each_evidence
from gausstwin.estimation.spectrum import SpectralSolver, Spectrum
from gausstwin.linalg.base import Solver
from gausstwin.linalg.dense import DenseSolver
from gausstwin.linalg.low_rank import LowRankUpdateSolver
from gausstwin.linalg.moments import DiagonalSolver
from gausstwin.linalg.qr import (
    DOUBLE_DOUBLE_THRESHOLD,
    ReducedSystem,
    reduce_by_givens_qr,
    reduce_by_householder_qr,
    reduce_by_normal_equations,
)
from gausstwin.linalg.systems import LeastSquaresSystem, LogLikelihoodTerms, stack_systems

MAX_DENSE_SIZE = 200  # above this, few observations update the prior by a low-rank term
MAX_SPECTRUM_ERROR = 1e-5  # the SVD's rounding error, relative to the smallest sd that it yields


class DiagonalPrior(NamedTuple):
    """N(mean, sd²) for each coefficient. If `unspecified`, the sds lack an unknown factor."""

    mean: Array
    sd: Array
    unspecified: bool = False

    def build_rows(self, signal: float) -> LeastSquaresSystem:
        """One row for each coefficient that is not flat, with its sd times `signal`."""
        proper = np.isfinite(self.sd)
        return LeastSquaresSystem(
            np.eye(len(proper))[proper], self.mean[proper], signal * self.sd[proper]
        )


def build_observation_rows(matrix: Matrix, y: Array, noise_sd: Scale) -> LeastSquaresSystem:
    """The rows y ~ N(matrix·x, noise_sd²) that are not missing. An unspecified sd stands as 1."""
    sd, observed = np.broadcast_to(1.0 if noise_sd is None else noise_sd, y.shape), ~np.isnan(y)
    if observed.all():
        return LeastSquaresSystem(matrix, y, sd)
    return LeastSquaresSystem(matrix[observed], y[observed], sd[observed])


class InterceptMatrix:
    """A column of ones beside X, attached to the requested rows so that X is not copied."""

    def __init__(self, X: Array) -> None:
        self.X, self.shape = X, (len(X), X.shape[1] + 1)

    def __getitem__(self, rows: slice | Mask) -> Array:
        X = self.X[rows]
        matrix = np.empty_like(X, shape=(len(X), self.shape[1]))
        matrix[:, 0], matrix[:, 1:] = 1, X
        return matrix


class ReducedObservations(NamedTuple):
    """Any number of observations as one triangular system, their count and maximum magnitude."""

    reduction: ReducedSystem
    observation_count: int
    magnitude: float

    def merge(self, other: ReducedObservations) -> ReducedObservations:
        """The observations of both."""
        left, right = self.reduction, other.reduction
        both = reduce_by_givens_qr(stack_systems(left.build_system(), right.build_system()))
        return ReducedObservations(
            both._replace(
                residual_terms=both.residual_terms.add_terms(left.residual_terms).add_terms(
                    right.residual_terms
                )
            ),
            self.observation_count + other.observation_count,
            max(self.magnitude, other.magnitude),
        )


class RegressionProblem(ScaleProblem):
    """The prior and the observations. Many observations are first reduced to triangular form.

    Given their `reduced` form, `observations` may be empty.
    """

    def __init__(
        self,
        prior: DiagonalPrior,
        observations: LeastSquaresSystem,
        noise_sd: Scale,
        reduced: ReducedObservations | None = None,
    ) -> None:
        self.prior, self.observations, self.noise_sd = prior, observations, noise_sd
        self.prior_sd = None if prior.unspecified else prior.sd
        self.is_proper = bool(np.isfinite(prior.sd).all())
        self._count = len(observations.sd)
        self.size = size = len(prior.sd)
        self._magnitude = float(np.abs(observations.rhs).max(initial=0))
        self.is_reduced = reduced is not None or self._count > 2 * size
        self._is_low_rank = (
            not self.is_reduced
            and size > MAX_DENSE_SIZE
            and 0 < 2 * self._count < size
            and np.isrealobj(observations.matrix[:0])
        )
        if not self._is_low_rank:
            check_memory_limit(
                2 * size**2, f"A dense solution in {size:,} coefficients", "use fewer"
            )
        if reduced is not None:
            reduction, self._count, self._magnitude = reduced
            self._set_reduction(reduction)
        elif self.is_reduced:
            self._reduce()
        else:
            self.rows = observations._replace(matrix=observations.matrix[:])
            self.remainder = LogLikelihoodTerms(0, 0, 0)

    @property
    def observation_count(self) -> int:
        """The number of observations that are not missing."""
        return int(self._count)

    def _reduce(self) -> None:
        """By the cheapest method that keeps the digits."""
        if self._count * self.size**2 > DOUBLE_DOUBLE_THRESHOLD:
            if reduction := reduce_by_normal_equations(self.observations):
                return self._set_reduction(reduction)
            if reduction := reduce_by_householder_qr(self.observations):
                self._set_reduction(reduction)
                if self._is_stable():
                    return None
        return self._set_reduction(reduce_by_givens_qr(self.observations))

    def _set_reduction(self, reduction: ReducedSystem) -> None:
        self.rows, self.remainder = reduction.build_system(), reduction.residual_terms
        vars(self).pop("spectrum", None)

    def _is_stable(self) -> bool:
        try:
            noise, signal, _ = estimate_factors(self)
            return cast(DenseSolver, self.solve(noise, signal)).is_stable()
        except ValueError:  # extended precision decides whether that is rounding error
            return False

    def solve(self, noise: float, signal: float) -> DenseSolver | LowRankUpdateSolver:
        """The posterior, to full accuracy."""
        prior, rows = self.prior, self.rows._replace(sd=noise * self.rows.sd)
        if not self._is_low_rank:
            return DenseSolver(
                stack_systems(prior.build_rows(signal), rows), self.remainder.scale_sds(noise)
            )
        flat = np.isinf(prior.sd)
        proper = DiagonalSolver(np.where(flat, 0, prior.mean), np.where(flat, 0, signal * prior.sd))
        return LowRankUpdateSolver(proper, rows, np.flatnonzero(flat))

    @cached_property
    def spectrum(self) -> Spectrum:
        """The singular value decomposition of the whitened rows."""
        return Spectrum(self.rows, self.remainder, self.prior.mean, self.prior.sd)

    @property
    def _is_spectral(self) -> bool:
        """Whether the SVD serves. A given prior may span more orders of magnitude than it can."""
        if not (self.rows.sd.all() and self.spectrum.rank):
            return False
        gains, remainder = self.spectrum.gains, self.spectrum.remainder
        residual_sd = np.sqrt(remainder.sum_of_squares / max(remainder.residual_dof, 1))
        min_sd = max(gains[-1], residual_sd)
        return self.prior.unspecified or bool(EPS * gains[0] < MAX_SPECTRUM_ERROR * min_sd)

    def solve_node(self, noise: float, signal: float) -> Solver:
        """The posterior from the SVD, if that serves."""
        return (self.spectrum if self._is_spectral else self).solve(noise, signal)

    @property
    def search_range(self) -> SearchRange:
        """The range of factors over which the evidence varies."""
        spectrum = self.spectrum
        gains = spectrum.gains[: spectrum.rank] if spectrum.rank else np.ones(1)
        # The gains are in units of the noise sds.
        units = self.given_sds if self.noise_sd is not None and len(self.given_sds) else np.ones(1)
        magnitude = max(self._magnitude, float(np.abs(self.prior.mean).max()))
        count = spectrum.remainder.residual_dof
        return SearchRange(
            gains[-1] * units.min(), gains[0] * units.max(), magnitude, count, count > 0
        )

    def compute_evidence(self, noise: Array, signal: Array) -> LogLikelihoodTerms:
        """The marginal likelihood at factors that broadcast, without `log_evidence_offset`."""
        if not self._is_spectral:
            return compute_each_evidence(lambda *pair: self.solve(*pair).evidence, noise, signal)
        evidence = self.spectrum.compute_evidence(noise, signal)
        if self.noise_sd is None:
            return evidence.add_terms(self.spectrum.remainder.scale_sds(noise))
        return evidence

    @property
    def log_evidence_offset(self) -> float:
        """Under a given noise sd, the residuals' term: constant, and possibly huge."""
        is_constant = self._is_spectral and self.noise_sd is not None
        return self.spectrum.remainder.log_likelihood if is_constant else 0.0

    def get_evidence(self, solver: Solver) -> LogLikelihoodTerms:
        """The marginal likelihood that belongs to a result of `solve`."""
        return cast(DenseSolver | LowRankUpdateSolver, solver).evidence

    def compute_loo_residuals(
        self, solver: Solver, noise: float, signal: float
    ) -> tuple[loo.LooResiduals, Array]:
        """Each observation's prediction from the others, and its noise sd."""
        matrix, y, sd = self.observations
        if isinstance(solver, SpectralSolver) and not self.is_reduced:
            return self.spectrum.compute_loo_residuals(noise, signal), noise * sd
        system: tuple[Solver, LeastSquaresSystem, LeastSquaresSystem]
        if isinstance(solver, LowRankUpdateSolver):
            system = solver.inner, solver.white_noise_system, solver.observation_system
        else:
            system = (
                solver,
                self.prior.build_rows(signal),
                LeastSquaresSystem(matrix[:], y, noise * sd),
            )
        return loo.compute_independent_residuals(*system), noise * sd

    def drop_observation(self, index: int) -> Self:
        """The problem without the observation at `index`."""
        kept = np.arange(self._count) != index
        observations = LeastSquaresSystem(*(field[kept] for field in self.observations))
        return type(self)(self.prior, observations, self.noise_sd)

    def convert_signal(self, signal: float) -> Scale:
        """The prior sd of the one coefficient that is not flat, or of each if there are several."""
        sd = signal * self.prior.sd[np.isfinite(self.prior.sd)]
        return sd if len(sd) > 1 else float(sd[0])


class RegressionFit(NamedTuple):
    """A problem with given sds, and its posterior."""

    problem: RegressionProblem
    solver: DenseSolver | LowRankUpdateSolver

    def compute_loo_residuals(self, observations: LeastSquaresSystem) -> loo.LooResiduals:
        """Leave-one-out predictions of the rows that were fitted."""
        return self.problem.compute_loo_residuals(self.solver, 1.0, 1.0)[0]


def fit_regression(
    observations: LeastSquaresSystem, prior: DiagonalPrior, noise_sd: Scale
) -> RegressionFit:
    """Solve a regression whose sds are all given."""
    problem = RegressionProblem(prior, observations, noise_sd)
    return RegressionFit(problem, problem.solve(1.0, 1.0))
