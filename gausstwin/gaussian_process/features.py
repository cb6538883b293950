"""The feature view: f(x) = h(x)·w with w ~ N(0, I) is a regression."""

from functools import cached_property

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.estimation import regression
from gausstwin.estimation.loo import LooResiduals
from gausstwin.gaussian_process.aggregation import AggregatedObservations
from gausstwin.gaussian_process.base import GPBackend, ModelBatch
from gausstwin.kernels import Constant
from gausstwin.linalg.base import AffineSolver, Solver
from gausstwin.linalg.dense import DenseSolver
from gausstwin.linalg.double_double import DoubleDouble, DoubleDoubleArray
from gausstwin.linalg.low_rank import LowRankUpdateSolver
from gausstwin.linalg.moments import DiagonalSolver
from gausstwin.linalg.systems import LeastSquaresSystem, LogLikelihoodTerms


class FeatureBackend(GPBackend):
    """A kernel with p features, in O(n·p·min(n, p)) time."""

    @classmethod
    def compute_likelihood_terms(
        cls, batch: ModelBatch, observations: AggregatedObservations, digits: int
    ) -> Array:
        """One regression for each model, in which the constant has a flat prior."""
        terms = []
        for i, factor in enumerate(batch.noise_factors):
            kernel = batch.select_kernel(i)
            kernel = kernel + Constant(1.0) if batch.has_constant else kernel
            weights = cls(kernel, observations.scale_noise(factor))._fit(batch.has_constant)[0]
            evidence, constant, variance = weights.solver.evidence, 0.0, 1.0
            if batch.has_constant:
                constant, variance = weights.solver.mean[-1], weights.solver.sd[-1] ** 2
            dimension = evidence.residual_dof + batch.has_constant
            terms.append((evidence.sum_of_squares, evidence.log_det, dimension, constant, variance))
        return np.array(terms)

    def _compute_features(self, x: Array, extended: bool) -> DoubleDoubleArray:
        if not extended:
            return np.asarray(self.kernel.features(x))
        return np.transpose(
            [column.values for column in self.kernel.compute_feature_columns(x, DoubleDouble) or ()]
        )

    @cached_property
    def _regression(self) -> tuple[regression.RegressionFit, LeastSquaresSystem]:
        return self._fit(flat_constant=False)

    def _fit(self, flat_constant: bool) -> tuple[regression.RegressionFit, LeastSquaresSystem]:
        """Where rounding the features would cost digits, they are computed in double-double."""
        for extended in (False, True):
            system = LeastSquaresSystem(
                self._compute_features(self.observations.x, extended),
                self.observations.y,
                self.observations.sd,
            )
            size = system.matrix.shape[1]
            prior_sd = np.append(np.ones(size - 1), np.inf if flat_constant else 1.0)
            prior = regression.DiagonalPrior(np.zeros(size), prior_sd)
            fit = regression.fit_regression(system, prior, self.observations.sd)
            if not isinstance(fit.solver, DenseSolver) or fit.solver.is_stable():
                break
        return fit, system

    @property
    def weights(self) -> DenseSolver | LowRankUpdateSolver:
        """The posterior of w."""
        return self._regression[0].solver

    def _compute_aggregated_evidence(self) -> LogLikelihoodTerms:
        return self.weights.evidence

    def create_solver(self, points: Array) -> Solver:
        """h(points)·w."""
        w, extended = self.weights, np.iscomplexobj(self._regression[1].matrix)
        H = self._compute_features(points, extended)
        if not extended:
            return AffineSolver(w, H)
        white = DiagonalSolver(np.zeros(w.noise_dimension), np.ones(w.noise_dimension))
        return AffineSolver(
            white, w.apply_covariance_root_transpose(H.T).T, w.compute_mapped_mean(H)
        )

    def compute_loo_residuals(self) -> LooResiduals:
        """As in regression."""
        fit, system = self._regression
        return fit.compute_loo_residuals(system)

    def compute_log_density(self, points: Array, values: Array) -> None:
        """The values may lie in a subspace, which the triangular form finds."""
