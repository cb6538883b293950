"""The dense solver, which uses the cheapest reduction that is accurate to eleven digits."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from gausstwin.core.arrays import Array, Matrix, check_memory_limit, convert_to_dense
from gausstwin.linalg import double_double
from gausstwin.linalg.base import Solver
from gausstwin.linalg.null_space import build_improper_error, find_null_vector
from gausstwin.linalg.qr import (
    DOUBLE_DOUBLE_THRESHOLD,
    MAX_ERROR_GROWTH,
    ReducedSystem,
    reduce_by_givens_qr,
    reduce_by_householder_qr,
    reduce_by_normal_equations,
)
from gausstwin.linalg.systems import LeastSquaresSystem, LogLikelihoodTerms, TriangularForm


class DenseSolver(Solver):
    """The Gaussian proportional to a dense system, computed in O(rows · size²) time.

    If the system comes from a `ReducedSystem`, `residual_terms` are the log-likelihood terms that
    it separated. Where rows · size² is at most `double_double_threshold`, double-double arithmetic
    is used at once, so that a representable result is exact.
    """

    def __init__(
        self,
        system: LeastSquaresSystem,
        residual_terms: LogLikelihoodTerms | None = None,
        double_double_threshold: int = DOUBLE_DOUBLE_THRESHOLD,
    ) -> None:
        self._residual_terms = residual_terms or LogLikelihoodTerms(0, 0, 0)
        row_count, self.size = system.matrix.shape
        description = f"A dense solution in {self.size:,} variables"
        check_memory_limit(2 * self.size**2, description, "use fewer")
        self.system = system = system._replace(matrix=convert_to_dense(system.matrix))
        self.noise_dimension, self._is_double_double = self.size, False
        is_large = row_count * self.size**2 > double_double_threshold
        if is_large and (reduced := _reduce_in_float64(system)):
            self._solve_reduced(reduced)
            if self.is_stable():
                return
        self._is_double_double = True
        self._solve_reduced(reduce_by_givens_qr(system))
        if (
            not self.is_stable()
            and (null_vector := find_null_vector(system.matrix.real)) is not None
        ):
            raise build_improper_error(null_vector)

    def _solve_reduced(self, reduced: ReducedSystem) -> None:
        self._upper, self._conditional_sd, terms = reduced
        self.evidence = terms.add_terms(self._residual_terms)
        if not self._is_double_double:
            self._inverse = lapack.dtrtri(self._upper[:, :-1], unitdiag=True)[0]
            self._mean = self._inverse @ self._upper[:, -1]
            return
        # Back substitution is forward substitution on the reversed matrix.
        strictly_lower = np.triu(self._upper[:, :-1], 1)[::-1, ::-1]
        rhs = np.column_stack([np.eye(self.size), self._upper[:, -1]])[::-1]
        solution = double_double.forward_substitute(strictly_lower, rhs)[::-1]
        self._inverse, self._mean = solution[:, :-1], solution[:, -1]

    def is_stable(self) -> bool:
        """Return whether rounding each column of the system changes at most five digits."""
        if not np.isfinite(self._conditional_sd).all():
            return False
        is_random = self._conditional_sd > 0
        column_norms = np.linalg.norm(
            self._upper.real[is_random] / self._conditional_sd[is_random, None], axis=0
        )
        sd = np.linalg.norm(self._inverse.real * self._conditional_sd, axis=1)
        residual_norm = np.sqrt(self.evidence.sum_of_squares)
        condition = np.linalg.norm(column_norms[:-1] * sd)
        mean_error = (
            condition * residual_norm / np.sqrt(max(self.evidence.residual_dof, 1))
            + column_norms[-1]
        )
        return bool(
            condition <= MAX_ERROR_GROWTH
            and column_norms[-1] <= MAX_ERROR_GROWTH * max(residual_norm, 1)
            and mean_error * sd.max(initial=0)
            <= MAX_ERROR_GROWTH * np.abs(self.mean).max(initial=0)
            and (not self._is_double_double or is_random.all())
        )

    @property
    def log_integral(self) -> float:
        """log ∫ f(x) dx."""
        return self.evidence.log_likelihood

    @property
    def mean(self) -> Array:
        """The mean."""
        return np.array(self._mean.real)

    @cached_property
    def _root(self) -> Array:
        return np.asarray(self._inverse.real * self._conditional_sd)

    @cached_property
    def sd(self) -> Array:
        """The marginal sds."""
        return np.asarray(np.linalg.norm(self._root, axis=1))

    @cached_property
    def _needs_double_double_products(self) -> bool:
        """Whether a linear combination of x may lose its digits to cancellation in float64."""
        return self._is_double_double and not self.is_stable()

    def compute_mapped_mean(self, matrix: Matrix) -> Array:
        """Compute the mean of matrix·x."""
        if not self._needs_double_double_products:
            return super().compute_mapped_mean(matrix.real)
        return np.asarray(
            double_double.multiply_matrices(self._mean[None], convert_to_dense(matrix).T)[0].real
        )

    def apply_covariance_root(self, z: Array) -> Array:
        """Compute S z."""
        return self._root @ z

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Compute Sᵀv."""
        if not self._needs_double_double_products:
            return self._root.T @ v.real
        return np.asarray(
            double_double.multiply_matrices(self._inverse.T, v).real * self._conditional_sd[:, None]
        )

    def get_triangular_form(self) -> TriangularForm:
        """Return the reduced system."""
        return TriangularForm(
            np.array(self._upper[:, :-1].real), self._conditional_sd, np.arange(self.size)
        )


def _reduce_with_lapack(system: LeastSquaresSystem) -> ReducedSystem | None:
    return reduce_by_normal_equations(system) or reduce_by_householder_qr(system)


def _reduce_in_float64(system: LeastSquaresSystem) -> ReducedSystem | None:
    """Substitute the variables that constraints fix, and reduce the other rows with LAPACK.

    Return None unless each constraint fixes a different single variable.
    """
    matrix, rhs, is_constraint = system.matrix.real, system.rhs.real, system.sd == 0
    if not is_constraint.any():
        return _reduce_with_lapack(system)
    constraint_rows, fixed = np.nonzero(matrix[is_constraint])
    has_single_entries = np.array_equal(constraint_rows, np.arange(is_constraint.sum()))
    if not has_single_entries or len(np.unique(fixed)) < len(fixed):
        return None
    size, coefficients = matrix.shape[1], matrix[is_constraint][constraint_rows, fixed]
    values, free = rhs[is_constraint] / coefficients, np.setdiff1d(np.arange(size), fixed)
    terms = np.vstack([rhs[~is_constraint], matrix[np.ix_(~is_constraint, fixed)].T])
    shifted_rhs = double_double.multiply_matrices(np.append(1.0, -values)[None], terms)
    free_system = LeastSquaresSystem(
        matrix[np.ix_(~is_constraint, free)], shifted_rhs[0].real, system.sd[~is_constraint]
    )
    if not len(free) or not (reduced := _reduce_with_lapack(free_system)):
        return None
    upper, sd = np.eye(size, size + 1), np.zeros(size)
    upper[np.ix_(free, np.append(free, size))], sd[free] = reduced.upper, reduced.sd
    upper[fixed, -1] = values
    jacobian_terms = LogLikelihoodTerms(0, 2 * np.log(np.abs(coefficients)).sum(), 0)
    return ReducedSystem(upper, sd, reduced.residual_terms.add_terms(jacobian_terms))
