"""The results of the closed forms whose covariances are all given."""

import numpy as np

from gausstwin import arguments
from gausstwin.core.arrays import Indices
from gausstwin.core.errors import ImproperError
from gausstwin.estimation import loo
from gausstwin.estimation.marginal_likelihood import HyperparameterEstimate
from gausstwin.estimation.vectors import iterate_groups, stack_observations
from gausstwin.linalg.dense import DenseSolver
from gausstwin.linalg.moments import DiagonalSolver
from gausstwin.linalg.systems import LeastSquaresSystem, stack_systems
from gausstwin.results.posterior import Posterior


class ConditionalPosterior(Posterior):
    """The unknown entries of a joint Gaussian."""

    _joint: DenseSolver

    def __init__(self, joint: DenseSolver, data: arguments.ConditionalArguments) -> None:
        unknown = joint.select_marginal(np.flatnonzero(~data.observed))
        super().__init__(
            unknown, data, HyperparameterEstimate({"cov": data.cov}), proper=True, _joint=joint
        )

    def _compute_log_integral(self) -> float:
        return self._joint.log_integral

    def _compute_loo(self) -> loo.LooLogDensities:
        """The known entries are correlated observations of no latent variable."""
        data, observed, empty = self.data, self.data.observed, np.empty(0)
        cov, deviations = data.cov[np.ix_(observed, observed)], (data.y - data.mean)[observed]
        prior, matrix = LeastSquaresSystem(np.empty((0, 0)), empty, empty), np.empty((len(cov), 0))
        posterior = DiagonalSolver(empty, empty)
        return loo.compute_correlated_residuals(
            posterior, prior, matrix, deviations, cov
        ).compute_log_densities()


class LinearPosterior(Posterior):
    """The solution of a Gaussian prior's rows, stacked on the observations' rows."""

    solver: DenseSolver
    _prior: LeastSquaresSystem
    _observations: LeastSquaresSystem

    def __init__(
        self,
        solver: DenseSolver,
        data: arguments.LinearSystemArguments | arguments.VectorMeanArguments,
        prior: LeastSquaresSystem,
        observations: LeastSquaresSystem,
    ) -> None:
        given = HyperparameterEstimate({"prior_cov": data.prior_cov, "noise_cov": data.noise_cov})
        proper = len(prior.sd) == solver.size
        super().__init__(
            solver, data, given, proper=proper, _prior=prior, _observations=observations
        )

    def _compute_log_integral(self) -> float:
        return self.solver.log_integral

    def _compute_loo(self) -> loo.LooLogDensities:
        data, observed, rows = self.data, self.data.observed, self._observations
        if data.noise_cov.ndim == 1:
            return loo.compute_independent_residuals(
                self.solver, self._prior, rows
            ).compute_log_densities(rows.sd)
        cov, target = data.noise_cov[np.ix_(observed, observed)], (data.y - data.b)[observed]
        matrix = data.A[observed]
        return loo.compute_correlated_residuals(
            self.solver, self._prior, matrix, target, cov
        ).compute_log_densities()


class VectorPosterior(LinearPosterior):
    """A linear system whose rows are held out one vector observation at a time."""

    def _compute_loo(self) -> loo.LooLogDensities:
        indices = np.arange(len(self.data.y))
        pointwise, fitted = np.full((2, len(indices)), np.nan)
        for group, (matrix, targets, sd) in iterate_groups(self.data, indices):
            noise_free, sd = ~sd.all(axis=1), np.where(sd > 0, sd, 1)
            root = matrix @ self.solver.build_covariance_root() / sd[:, :, None]
            # Along these axes an observation's components are held out independently.
            leverages, axes = np.linalg.eigh(root @ root.mT)
            residuals = np.vecmat((targets - matrix @ self.mean) / sd, axes)
            scores = loo.compute_residuals_from_leverage(
                residuals, np.sqrt(np.abs(leverages)), np.ones(1)
            ).compute_log_densities(1.0)
            pointwise[group], fitted[group] = np.sum(np.asarray(scores) - np.log(sd), axis=2)
            inaccurate = noise_free | (leverages[:, -1] >= loo.HIGH_LEVERAGE)
            for i in group[np.broadcast_to(inaccurate, len(group))]:
                pointwise[i], fitted[i] = self._score_by_refitting(indices[indices != i]), np.nan
        pointwise, fitted = pointwise[self.data.observed], fitted[self.data.observed]
        return loo.LooLogDensities(pointwise, None if np.isnan(fitted).any() else fitted)

    def _score_by_refitting(self, others: Indices) -> float:
        try:
            without = DenseSolver(
                stack_systems(self._prior, stack_observations(self.data, others))
            ).evidence
        except ImproperError:
            return -np.inf
        whole = self.solver.evidence
        return (
            whole.log_likelihood - without.log_likelihood
            if whole.residual_dof > without.residual_dof
            else np.inf
        )
