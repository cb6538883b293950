"""The kernel view: any kernel, in any dimension, by a Cholesky factor of K + noise."""

from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from gausstwin.core.arrays import EPS, Array, Mask, check_memory_limit, get_batch_ranges
from gausstwin.core.errors import IllConditionedError
from gausstwin.estimation.loo import LooResiduals
from gausstwin.gaussian_process.aggregation import AggregatedObservations, find_unique_rows
from gausstwin.gaussian_process.base import (
    FULL_DIGITS,
    ILL_CONDITIONED_TERMS,
    GPBackend,
    ModelBatch,
)
from gausstwin.gaussian_process.partial_cholesky import FactoredInputs, PartialCholesky
from gausstwin.linalg.covariance import PivotedLDL, compute_pivoted_ldl
from gausstwin.linalg.double_double import multiply_matrices
from gausstwin.linalg.moments import CovarianceSolver
from gausstwin.linalg.pairs import Pairs
from gausstwin.linalg.systems import LogLikelihoodTerms

MAX_CANCELLATION = 3e5  # the ratio of prior to posterior variance that leaves `FULL_DIGITS`
BLOCK_ENTRY_COUNT = 2**15  # entries of a block of the kernel matrix


def _get_max_cancellation(digits: int) -> float:
    return MAX_CANCELLATION * 10.0 ** (FULL_DIGITS - digits)


def _is_conditioned(lower: Array, norm: float, min_noise: float, max_condition: float) -> bool:
    """Whether L·Lᵀ has at most that condition number. The noise variance usually proves it."""
    return bool(
        norm <= max_condition * min_noise
        or lapack.dpocon(lower, norm, uplo="L")[0] * max_condition >= 1
    )


def _compute_terms(whitened: Array, log_dets: Array, has_constant: bool) -> Array:
    """Rows of `LikelihoodTerms`, from the whitened y and ones: (B, n, 2)."""
    y, ones = whitened[..., 0], whitened[..., 1]
    constant, variance = np.zeros(len(y)), np.ones(len(y))
    if has_constant:
        variance = 1 / np.vecdot(ones, ones)
        constant = np.vecdot(ones, y) * variance
        y = y - constant[:, None] * ones
    dimension = np.full(len(y), y.shape[1])
    return np.array([np.vecdot(y, y), log_dets - np.log(variance), dimension, constant, variance]).T


class KernelCholesky:
    """The factor of the observations that remain after the pivots, and solves with it."""

    def __init__(self, partial: PartialCholesky) -> None:
        self.partial, observations, remaining_inputs = (
            partial,
            partial.observations,
            partial.remaining_inputs,
        )
        size, self.noise = len(remaining_inputs.x), observations.sd[partial.remaining] ** 2
        matrix = np.empty((size, size))
        for start, stop in get_batch_ranges(size, size, 2 * BLOCK_ENTRY_COUNT):
            block = partial.compute_covariance(
                remaining_inputs.select(slice(start, stop)),
                remaining_inputs.select(slice(start, None)),
            )
            matrix[start:stop, start:] = block
        self.prior = matrix.diagonal() + self.noise
        np.fill_diagonal(matrix, self.prior)
        self.lower, self.failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
        if not self.failed:
            self.coefficients = partial.compute_coefficients(observations.y[:, None])
            self.whitened = self.whiten(observations.y[:, None])[:, 0]
            self.weights = self.solve(self.whitened[len(partial.index) :, None].copy(), True)[:, 0]

    def solve(self, columns: Array, transposed: bool = False) -> Array:
        """L⁻¹·columns, which it may overwrite."""
        options = {"lower": True, "trans_a": transposed, "overwrite_b": True}
        return blas.dtrsm(1.0, self.lower, columns, **options) if columns.size else columns

    def whiten(self, targets: Array) -> Array:
        """Independent standard normal combinations of targets (n, k)."""
        partial = self.partial
        coefficients = partial.compute_coefficients(targets)
        pivot_rows = coefficients.real[2 * len(partial.anchors) :] / np.sqrt(
            partial.pivots.real[:, None]
        )
        remaining = np.array(partial.compute_residuals(targets, coefficients), order="F")
        return np.vstack([pivot_rows, self.solve(remaining)])

    def is_accurate(self, digits: int) -> bool:
        """Whether rounding the matrix's entries leaves those digits of the evidence and mean."""
        if self.failed:
            return False
        largest, loss = self.prior.max(initial=0), _get_max_cancellation(digits)
        if not _is_conditioned(self.lower, largest, self.noise.min(initial=np.inf), loss):
            return False
        mean_error = largest * np.linalg.norm(self.weights)
        return bool(mean_error <= loss * np.abs(self.partial.observations.y).max(initial=0))

    def compute_evidence(self) -> LogLikelihoodTerms:
        """The evidence of the aggregated observations."""
        partial = self.partial
        span = np.diff(
            partial.observations.x[partial.anchors, 0]
        )  # from end values to level and slope
        roots = np.concatenate([self.lower.diagonal(), np.sqrt(partial.pivots.real), span])
        return LogLikelihoodTerms(
            self.whitened @ self.whitened, 2 * np.log(roots).sum(), len(self.whitened)
        )

    def compute_cross_covariance(self, new: FactoredInputs) -> Array:
        """The covariance of f at new inputs with the remaining observations, in blocks."""
        matrix = np.empty((len(new.x), len(self.noise)))
        for start, stop in get_batch_ranges(*matrix.shape, BLOCK_ENTRY_COUNT):
            matrix[start:stop] = self.partial.compute_covariance(
                new.select(slice(start, stop)), self.partial.remaining_inputs
            )
        return matrix

    def compute_mean(self, new: FactoredInputs, cross: Array) -> Array:
        """The posterior mean."""
        mean = cross @ self.weights
        if self.partial.is_active:
            mean += multiply_matrices(self.coefficients.T, new.left.T)[0].real
        return mean

    def compute_variance(
        self, new: FactoredInputs, cross: Array, digits: int
    ) -> tuple[Array, Mask]:
        """The posterior variances, and a mask of the imprecise ones. It overwrites `cross`."""
        prior, explained = self.partial.compute_variance(new), self.solve(cross.T)
        variance = prior - np.einsum("ij,ij->j", explained, explained)
        return variance, _get_max_cancellation(digits) * variance < prior


class DenseBackend(GPBackend):
    """O(n³) time and O(n²) memory. It uses double-double where float64 would lose digits."""

    @classmethod
    def compute_likelihood_terms(
        cls, batch: ModelBatch, observations: AggregatedObservations, digits: int
    ) -> Array:
        """Small kernel matrices are evaluated many at a time."""
        x, y, sd = observations[:3]
        size, targets = len(y), np.array([y, np.ones(len(y))]).T
        max_condition = _get_max_cancellation(digits)
        terms = np.tile(ILL_CONDITIONED_TERMS, (len(batch.noise_factors), 1))
        for start, stop in get_batch_ranges(len(terms), size**2, BLOCK_ENTRY_COUNT):
            whitened, diagonals = np.ones((stop - start, size, 2)), np.ones((stop - start, size))
            solved = np.zeros(stop - start, bool)
            if not batch.kernel.flat_dimension:
                kernel = batch.select_kernel((slice(start, stop), None, None))
                matrices = np.empty((stop - start, size, size))
                for top, bottom in get_batch_ranges(size, size, BLOCK_ENTRY_COUNT):
                    pairs = Pairs(x[top:bottom, None], x[None, top:])
                    matrices[:, top:bottom, top:] = kernel.evaluate_pairs(pairs)
                noise = np.square(batch.noise_factors[start:stop, None] * sd)
                variances = matrices.reshape(stop - start, -1)[:, :: size + 1]
                variances += noise
                largest, min_noise = variances.max(axis=1), noise.min(axis=1)
                for i, matrix in enumerate(matrices):
                    lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=0)
                    if not failed and _is_conditioned(
                        lower, largest[i], min_noise[i], max_condition
                    ):
                        whitened[i] = blas.dtrsm(1.0, lower, targets, lower=True)
                        diagonals[i], solved[i] = lower.diagonal(), True
                log_dets = 2 * np.log(diagonals[solved]).sum(axis=1)
                terms[start:stop][solved] = _compute_terms(
                    whitened[solved], log_dets, batch.has_constant
                )
            for i in (start + np.flatnonzero(~solved)).tolist():
                scaled = observations.scale_noise(batch.noise_factors[i])
                with suppress(IllConditionedError):
                    factor = cls(batch.select_kernel(i), scaled).double_double_factor
                    log_det = np.array([factor.compute_evidence().log_det])
                    terms[i] = _compute_terms(
                        factor.whiten(targets)[None], log_det, batch.has_constant
                    )
        return terms

    @cached_property
    def double_double_factor(self) -> KernelCholesky:
        """The factor whose initial steps are in double-double arithmetic."""
        factor = KernelCholesky(PartialCholesky(self.kernel, self.observations, is_active=True))
        if factor.failed:
            raise IllConditionedError
        return factor

    @cached_property
    def factor(self) -> KernelCholesky:
        """The cheapest factor that is accurate to `digits`."""
        if not self.kernel.flat_dimension:
            plain = KernelCholesky(PartialCholesky(self.kernel, self.observations, is_active=False))
            if plain.is_accurate(self.digits):
                return plain
        return self.double_double_factor

    def _compute_aggregated_evidence(self) -> LogLikelihoodTerms:
        return self.factor.compute_evidence()

    def create_solver(self, points: Array) -> DenseGPSolver:
        """The posterior of f at the points."""
        return DenseGPSolver(self, points)

    def compute_loo_residuals(self) -> LooResiduals:
        """With W the whitening, the observations' precision matrix is WᵀW."""
        factor, size = self.factor, len(self.observations.y)
        weights, diagonal = np.empty((2, size))
        for start, stop in get_batch_ranges(size, size, 2**22):
            columns = factor.whiten(np.eye(size, stop - start, -start))
            weights[start:stop] = factor.whitened @ columns
            diagonal[start:stop] = np.einsum("ij,ij->j", columns, columns)
        diagonal[factor.partial.implied] = np.inf
        with np.errstate(all="ignore"):
            return LooResiduals(np.nan_to_num(weights / diagonal), diagonal**-0.5)

    def compute_log_density(self, points: Array, values: Array) -> Array | None:
        """From the posterior's own factor, unless that is too ill-conditioned."""
        posterior = self.create_solver(points)
        if len(points) and posterior.is_well_conditioned():
            return posterior.compute_log_density(values)
        return super().compute_log_density(points, values)


class DenseGPSolver(CovarianceSolver):
    """f at some points. Its mean and sds take memory linear in their number."""

    def __init__(self, backend: DenseBackend, points: Array) -> None:
        self.backend, self.points = backend, points
        self.size = self.noise_dimension = len(points)
        self._cached_cross: Array | None = None  # the cross covariance, from the mean for the sds
        noise_free = np.flatnonzero(backend.observations.sd == 0)
        self._noise_free_index = np.full(len(points), -1)  # the observation at each point
        if len(noise_free):
            both, inverse = find_unique_rows(
                np.vstack([backend.observations.x[noise_free], points])
            )
            if inverse is not None:
                index = np.full(len(both), -1)
                index[inverse[: len(noise_free)]] = noise_free
                self._noise_free_index = index[inverse[len(noise_free) :]]

    def _split_batches(self, count: int) -> list[slice]:
        return [
            slice(*ends)
            for ends in get_batch_ranges(count, len(self.backend.observations.x), 2**23)
        ]

    @cached_property
    def mean(self) -> Array:
        """The mean."""
        factor, mean, blocks = (
            self.backend.factor,
            np.empty(self.size),
            self._split_batches(self.size),
        )
        for block in blocks:
            cross = factor.compute_cross_covariance(
                new := factor.partial.factor_inputs(self.points[block])
            )
            mean[block], self._cached_cross = (
                factor.compute_mean(new, cross),
                cross if len(blocks) == 1 else None,
            )
        mean[self._noise_free_index >= 0] = self.backend.observations.y[
            self._noise_free_index[self._noise_free_index >= 0]
        ]
        return mean

    def _compute_variances(self, factor: KernelCholesky, points: Array) -> tuple[Array, Mask]:
        variance, inaccurate = np.empty(len(points)), np.empty(len(points), bool)
        for block in self._split_batches(len(points)):
            new, cached, self._cached_cross = (
                factor.partial.factor_inputs(points[block]),
                self._cached_cross,
                None,
            )
            cross = factor.compute_cross_covariance(new) if cached is None else cached
            variance[block], inaccurate[block] = factor.compute_variance(
                new, cross, self.backend.digits
            )
        return variance, inaccurate

    @cached_property
    def _variances(self) -> tuple[Array, KernelCholesky]:
        """The variances, and the factor that was precise enough for them all."""
        factor = self.backend.factor
        variance, inaccurate = self._compute_variances(factor, self.points)
        if (
            inaccurate := inaccurate & (self._noise_free_index < 0)
        ).any() and not factor.partial.is_active:
            factor = self.backend.double_double_factor
            variance[inaccurate] = self._compute_variances(factor, self.points[inaccurate])[0]
        return np.where(self._noise_free_index < 0, np.maximum(variance, 0), 0), factor

    @cached_property
    def sd(self) -> Array:
        """The marginal sds."""
        return np.sqrt(self._variances[0])

    @cached_property
    def _joint(self) -> tuple[Array, float]:
        """The covariance, and the rounding error of its correlations."""
        description = f"The joint distribution of a dense kernel at {self.size:,} points"
        check_memory_limit(
            self.size * max(self.size, len(self.backend.observations.x)),
            description,
            "use .sd, or fewer points",
        )
        (variance, factor), cov = self._variances, np.empty((self.size, self.size))
        new, free = factor.partial.factor_inputs(self.points), variance > 0
        for start, stop in get_batch_ranges(self.size, self.size, BLOCK_ENTRY_COUNT):
            cov[start:stop] = factor.partial.compute_covariance(new.select(slice(start, stop)), new)
        loss = np.max(cov.diagonal()[free] / variance[free], initial=1)
        explained = factor.solve(factor.compute_cross_covariance(new).T)
        cov -= explained.T @ explained
        cov[~free] = cov[:, ~free] = 0
        np.fill_diagonal(cov, variance)
        return (cov + cov.T) / 2, 8 * EPS * float(loss)

    def build_covariance(self) -> Array:
        """The covariance matrix."""
        return self._joint[0]

    @cached_property
    def _factor(self) -> PivotedLDL:
        return compute_pivoted_ldl(*self._joint)

    def is_well_conditioned(self) -> bool:
        """Whether the covariance's own factor retains ten digits of a density."""
        _, sd, order = self._factor
        return bool((sd**2 >= 1e10 * self._joint[1] * self.sd[order] ** 2).all())
