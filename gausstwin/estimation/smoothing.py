"""The smoothness prior with observations of the nodes, or of linear combinations of them."""

from dataclasses import replace
from functools import cached_property
from typing import Self, cast

import numpy as np
from scipy import sparse

from gausstwin import arguments
from gausstwin.core.arrays import Array, check_memory_limit, convert_to_dense
from gausstwin.estimation import loo
from gausstwin.estimation.regression import DiagonalPrior, RegressionProblem, build_observation_rows
from gausstwin.estimation.scale_problem import ScaleProblem, SearchRange, compute_each_evidence
from gausstwin.linalg.base import AffineSolver, Solver
from gausstwin.linalg.dense import DenseSolver
from gausstwin.linalg.random_walk import RandomWalkSolver
from gausstwin.linalg.systems import LeastSquaresSystem, LogLikelihoodTerms

MAX_DENSE_NODE_COUNT = 1000  # a dense solve of this size takes a fraction of a second
FILTER_BATCH_SIZE = 8  # filters run in SIMD batches, and three left over cost as much as a batch
PLATEAU_PROBE_FACTORS = 4.0 ** np.arange(9)  # up to the 1e5 by which the limit lies beyond a line
MAX_PLATEAU_RISE = (
    1e-2  # in the log determinant; about the effective degrees of freedom beyond a line
)
MAX_SPARSE_DENSITY = 0.05  # the factor of a matrix with more non-zeros is dense anyway


class SmoothingProblem(ScaleProblem):
    """The prior Lx ~ N(0, I/λ), whose signal is 1/√λ."""

    is_proper = False
    signal_name = "precision"
    signal_exponent = -2.0

    def __init__(self, data: arguments.SmoothArguments) -> None:
        self.data, self.noise_sd, self.size = data, data.noise_sd, len(data.coords["node"])
        self.prior_sd = None if data.precision is None else data.precision**-0.5
        self.row_sd = 1.0 if data.precision is None else data.precision**-0.5

    @property
    def observation_count(self) -> int:
        """The number of observations that are not missing."""
        return int(np.count_nonzero(self.data.observed))

    def _build_search_range(self, gain: float, *, overdetermined: bool) -> SearchRange:
        y, unit = self.data.y, gain * self.row_sd
        max_gain, magnitude = unit * self.size**self.data.order, np.fmax.reduce(np.abs(y))
        return SearchRange(unit / 2, max_gain, float(magnitude), len(y), overdetermined)

    def _convert_from_differences(self, evidence: LogLikelihoodTerms) -> LogLikelihoodTerms:
        """A row of L is the difference over `order`, so its density is `order` times larger."""
        order = self.data.order
        return evidence.add_terms(
            LogLikelihoodTerms(0, -2 * (self.size - order) * np.log(order), 0)
        )

    def drop_observation(self, index: int) -> Self:
        """The problem without the observation at `index` among those that are not missing."""
        y = self.data.y.copy()
        y[np.flatnonzero(self.data.observed)[index]] = np.nan
        return type(self)(replace(self.data, y=y))


class NodeSmoothingProblem(SmoothingProblem):
    """y ~ N(x, σ²I): a Kalman filter from each end, in linear time."""

    @cached_property
    def search_range(self) -> SearchRange:
        """The range of factors over which the evidence varies."""
        return self._build_search_range(1.0, overdetermined=False)

    def solve(self, noise: float, signal: float) -> RandomWalkSolver:
        """The posterior."""
        data = self.data
        noise_sd = np.atleast_1d(noise if data.noise_sd is None else data.noise_sd)
        return RandomWalkSolver(data.y, noise_sd, data.order * signal * self.row_sd, data.order)

    def compute_evidence(self, noise: Array, signal: Array) -> LogLikelihoodTerms:
        """The marginal likelihood at factors that broadcast."""
        noise, signal = np.broadcast_arrays(noise, signal)
        count = len(noise)
        padded = count if count <= 2 else count + -count % FILTER_BATCH_SIZE
        evidence = self.solve(1.0, 1.0).compute_scaled_evidence(
            np.resize(noise, padded), np.resize(signal, padded)
        )
        evidence = LogLikelihoodTerms(
            evidence.sum_of_squares[:count], evidence.log_det[:count], evidence.residual_dof
        )
        return self._convert_from_differences(evidence)

    def get_evidence(self, solver: Solver) -> LogLikelihoodTerms:
        """The marginal likelihood that belongs to a result of `solve`."""
        return self._convert_from_differences(cast(RandomWalkSolver, solver).evidence)

    def compute_loo_residuals(
        self, solver: Solver, noise: float, signal: float
    ) -> tuple[loo.LooResiduals, Array]:
        """Each observation's prediction from the others, and its noise sd."""
        data, observed = self.data, self.data.observed
        noise_sd = noise if data.noise_sd is None else data.noise_sd
        noise_sd = np.broadcast_to(noise_sd, len(observed))[observed]
        if len(noise_sd) == data.order:
            return loo.LooResiduals(np.zeros(data.order), np.full(data.order, np.inf)), noise_sd
        mean, sd = cast(RandomWalkSolver, solver).compute_moments(use_own_observation=False)
        return loo.LooResiduals(
            (data.y - mean)[observed], np.hypot(sd[observed], noise_sd)
        ), noise_sd


class LinearSmoothingProblem(SmoothingProblem):
    """y ~ N(A·x, σ²I): the rows of L stacked on those of A, dense or sparse."""

    def __init__(self, data: arguments.SmoothArguments) -> None:
        super().__init__(data)
        assert data.A is not None
        self.A, size = data.A, self.size
        density = (data.A != 0).sum() / (len(data.y) * size)
        self.is_sparse = bool(size > MAX_DENSE_NODE_COUNT and density < MAX_SPARSE_DENSITY)
        if not self.is_sparse:
            check_memory_limit(2 * size**2, f"A dense solution in {size:,} nodes", "use fewer")

    def _build_rows(
        self, noise: float, signal: float
    ) -> tuple[LeastSquaresSystem, LeastSquaresSystem]:
        """The prior's rows Lx = 0 ± 1/√λ, and the observations' rows."""
        data, count = self.data, self.size - self.data.order
        stencil = [-1.0, 1.0] if data.order == 1 else [-0.5, 1.0, -0.5]
        L = sparse.diags_array(stencil, offsets=range(len(stencil)), shape=(count, self.size))
        prior = LeastSquaresSystem(L.tocsr(), np.zeros(count), np.full(count, signal * self.row_sd))
        observations = build_observation_rows(self.A, data.y, data.noise_sd)
        return prior, observations._replace(sd=noise * observations.sd)

    def solve(self, noise: float, signal: float) -> Solver:
        """The posterior, to full accuracy."""
        from gausstwin.linalg.sparse.solver import SparseSolver

        matrices, targets, sds = zip(*self._build_rows(noise, signal), strict=True)
        matrix = sparse.vstack([sparse.csr_array(each) for each in matrices], format="csr")
        rows = LeastSquaresSystem(matrix, np.concatenate(targets), np.concatenate(sds))
        return SparseSolver(rows) if self.is_sparse else DenseSolver(rows)

    @cached_property
    def _regression(self) -> RegressionProblem | None:
        """The curve is a line plus its summed differences, which are then the coefficients."""
        data = self.data
        if self.is_sparse or self.has_noise_free_observations:
            return None
        observations = build_observation_rows(convert_to_dense(self.A), data.y, data.noise_sd)
        matrix = observations.matrix[:, ::-1]
        for _ in range(data.order):
            matrix = matrix.cumsum(axis=1)
        sd = np.where(np.arange(self.size) < data.order, np.inf, data.order * self.row_sd)
        prior = DiagonalPrior(np.zeros(self.size), sd, unspecified=data.precision is None)
        return RegressionProblem(
            prior, observations._replace(matrix=matrix[:, ::-1]), data.noise_sd
        )

    @cached_property
    def _summation(self) -> Array:
        matrix = np.tri(self.size)
        return matrix if self.data.order == 1 else matrix.cumsum(axis=0)

    def solve_node(self, noise: float, signal: float) -> Solver:
        """The posterior from the regression's SVD, if there is one."""
        if self._regression is not None:
            return AffineSolver(self._regression.solve_node(noise, signal), self._summation)
        return self.solve(noise, float(self.clip_signal(noise, signal)))

    @cached_property
    def search_range(self) -> SearchRange:
        """The range of factors over which the evidence varies."""
        if self._regression is not None:
            return self._regression.search_range
        limits = self._build_search_range(float(abs(self.A).max()), overdetermined=True)
        if self.has_noise_free_observations:
            return limits
        # A long curve is too stiff for the sparse solver before the ratio reaches its limit. The
        # range may end earlier if the curve is already a line there.
        signals = limits.min_ratio * self.compute_min_noise_sd(1.0) * np.array([1, 2])
        for factor in PLATEAU_PROBE_FACTORS:
            log_dets = self.compute_evidence(np.ones(1), factor * signals).log_det
            if np.isfinite(log_dets).all():
                is_line = np.ptp(log_dets) < MAX_PLATEAU_RISE
                return (
                    limits._replace(max_gain=limits.max_gain / (2 * factor)) if is_line else limits
                )
        return limits

    def compute_evidence(self, noise: Array, signal: Array) -> LogLikelihoodTerms:
        """The marginal likelihood at factors that broadcast."""
        if self._regression is not None:
            return self._convert_from_differences(self._regression.compute_evidence(noise, signal))
        return compute_each_evidence(
            lambda *factors: self.get_evidence(self.solve(*factors)), noise, signal
        )

    @property
    def log_evidence_offset(self) -> float:
        """That of the regression, if there is one."""
        return 0.0 if self._regression is None else self._regression.log_evidence_offset

    def get_evidence(self, solver: Solver) -> LogLikelihoodTerms:
        """The marginal likelihood that belongs to a result of `solve`."""
        return cast(DenseSolver, solver).evidence

    def compute_loo_residuals(
        self, solver: Solver, noise: float, signal: float
    ) -> tuple[loo.LooResiduals, Array]:
        """Each observation's prediction from the others, and its noise sd."""
        if isinstance(solver, AffineSolver) and self._regression is not None:
            return self._regression.compute_loo_residuals(solver.base, noise, signal)
        prior, observations = self._build_rows(noise, signal)
        return loo.compute_independent_residuals(solver, prior, observations), observations.sd
