"""The solver for sparse systems, such as lattices, graphs and crossed effects."""

from functools import cached_property
from typing import NoReturn, Self

import numpy as np
from scipy import sparse

from gausstwin.core.arrays import Array, Indices, Matrix, get_batch_ranges
from gausstwin.core.errors import ImproperError
from gausstwin.linalg.base import Solver
from gausstwin.linalg.null_space import NULL_VECTOR_RTOL, build_improper_error
from gausstwin.linalg.sparse.constraints import (
    ConstraintElimination,
    eliminate_constraints,
    multiply_and_prune,
)
from gausstwin.linalg.sparse.dense_rows import (
    MIN_DENSE_ROW_LENGTH,
    DenseRowUpdate,
    find_dense_rows,
    find_overlapping_rows,
)
from gausstwin.linalg.sparse.ldl import (
    SparseLDL,
    estimate_condition_number,
    multiply_add_double_double,
)
from gausstwin.linalg.sparse.ldl_kernels import FactorArray, add_vector
from gausstwin.linalg.sparse.symbolic import SymbolicFactorisation
from gausstwin.linalg.systems import LeastSquaresSystem, LogLikelihoodTerms, TriangularForm

MAX_CONDITION_NUMBER = 1e24  # double-double has 32 digits, and this leaves 8
FLOAT64_DIGITS = 16
# A variance below these fractions of its terms has lost too many digits, and is recomputed.
FLOAT64_VARIANCE_RTOL, DOUBLE_DOUBLE_VARIANCE_RTOL, UPDATED_VARIANCE_RTOL = 1e-6, 1e-22, 1e-5
# The cost of refactorising in double-double, in multiplications: fixed, and per float64 operation.
REFACTORISATION_OVERHEAD, REFACTORISATION_COST_RATIO = 1e8, 10
SOLVE_COST_PER_VARIABLE = 30  # the copies and permutations around a triangular solve


class _Analysis:
    """The part of the solution that is independent of the sds, and so can be reused.

    It eliminates the sparse constraints, classifies the other rows as sparse or dense, and holds
    the symbolic factorisation.
    """

    def __init__(self, system: LeastSquaresSystem, previous: Self | None) -> None:
        self.source_matrix, self.is_constraint = system.matrix, system.sd == 0
        self.constraint_rhs = system.rhs[self.is_constraint]
        self.matrix = reduced = _convert_to_canonical_csr(system.matrix)
        is_eliminated = (
            self.is_constraint
            & ~find_dense_rows(reduced)
            & ~find_overlapping_rows(reduced, self.is_constraint)
        )
        self.elimination: ConstraintElimination | None = None
        if is_eliminated.any():
            combines_variables = ~is_eliminated & (np.diff(reduced.indptr) > 1)
            is_shared = (
                np.bincount(reduced[combines_variables].indices, minlength=reduced.shape[1]) > 0
            )
            self.elimination = eliminate_constraints(
                reduced[is_eliminated], system.rhs[is_eliminated], is_shared
            )
            reduced = multiply_and_prune(reduced, self.elimination.basis)
        is_dense = (find_dense_rows(reduced) | self.is_constraint) & ~is_eliminated
        self.sparse_rows = np.flatnonzero(~is_eliminated & ~is_dense)
        self.dense_rows = np.flatnonzero(is_dense)
        self.sparse_block = (
            reduced if len(self.sparse_rows) == len(is_dense) else reduced[self.sparse_rows]
        )
        self.dense_block = reduced[self.dense_rows] if len(self.dense_rows) else None
        is_reusable = previous is not None and previous.pattern.matches_pattern(self.sparse_block)
        self.pattern: SymbolicFactorisation = (
            previous.pattern
            if previous and is_reusable
            else SymbolicFactorisation(self.sparse_block)
        )

    def applies_to(self, system: LeastSquaresSystem) -> bool:
        return (
            system.matrix is self.source_matrix
            and np.array_equal(system.sd == 0, self.is_constraint)
            and np.array_equal(system.rhs[self.is_constraint], self.constraint_rhs)
        )


class SparseSolver(Solver):
    """The Gaussian proportional to a sparse system, by LDLᵀ and selected inversion.

    Sparse constraints are eliminated, and dense rows are applied as a low-rank update. The other
    rows form the precision matrix, whose condition number is the square of theirs. If float64
    would keep fewer than `min_digits`, it is formed and factorised in double-double arithmetic.
    Time and memory depend on the fill-in: O(n) for a chain, O(n^1.5) time for a square lattice.

    Parameters
    ----------
    system : LeastSquaresSystem
        With a SciPy sparse matrix.
    previous_solver : SparseSolver, optional
        An earlier solver, whose analysis is reused if the pattern is the same.
    min_digits : int
        How many digits float64 must keep for it to be used.

    Raises
    ------
    ImproperError
        If the system is rank deficient, or so ill-conditioned that under 8 digits would remain.

    Examples
    --------
    >>> steps = sparse.eye_array(4) - sparse.eye_array(4, k=-1)
    >>> SparseSolver(LeastSquaresSystem(steps, np.zeros(4), np.ones(4))).sd ** 2
    array([1., 2., 3., 4.])
    """

    evidence: LogLikelihoodTerms

    def __init__(
        self, system: LeastSquaresSystem, previous_solver: Self | None = None, min_digits: int = 10
    ) -> None:
        previous = None if previous_solver is None else previous_solver._analysis
        self._analysis: _Analysis = (
            previous if previous and previous.applies_to(system) else _Analysis(system, previous)
        )
        self._system, self._min_digits, self.size = system, min_digits, system.matrix.shape[1]
        analysis, pattern = self._analysis, self._analysis.pattern
        self._weights = system.sd[analysis.sparse_rows] ** -2.0
        self._dense_update: DenseRowUpdate | None = None
        self._factor = self._factorise_in_float64() or SparseLDL(
            pattern, analysis.sparse_block.data, self._weights, is_double_double=True
        )
        self._conditional_sd = self._factor.conditional_sd
        if analysis.dense_block is not None:
            self._dense_update = DenseRowUpdate(
                self._factor, analysis.dense_block, system.sd[analysis.dense_rows]
            )
            self._conditional_sd = self._dense_update.conditional_sd
        elif self._factor.is_flat.any():
            unit_vector = np.eye(1, pattern.size, int(self._factor.is_flat.argmax()))
            self._raise_improper(self._factor.solve_upper(unit_vector))
        self._solve()
        self.noise_dimension = pattern.size + (
            self._dense_update.dense_solver.noise_dimension if self._dense_update else 0
        )
        if self._factor.is_double_double:
            condition_number, direction = self._estimate_condition_number()
            if not condition_number < MAX_CONDITION_NUMBER:
                self._raise_improper(direction[None])

    @property
    def log_integral(self) -> float:
        """log ∫ f(x) dx."""
        return self.evidence.log_likelihood

    @property
    def mean(self) -> Array:
        """The mean."""
        return np.array(self._mean[0].real)

    def compute_mapped_mean(self, matrix: Matrix) -> Array:
        """Compute the mean of matrix·x, from the double-double mean."""
        return np.array(
            multiply_add_double_double(_convert_to_canonical_csr(matrix), self._mean)[0].real
        )

    @cached_property
    def sd(self) -> Array:
        """The marginal standard deviations."""
        return self.compute_mapped_sd(sparse.eye_array(self.size, format="csr"))

    def compute_mapped_sd(self, matrix: Matrix) -> Array:
        """Compute the marginal sds of matrix·x, at about the cost of a factorisation."""
        matrix, analysis = _convert_to_canonical_csr(matrix), self._analysis
        if analysis.elimination:
            matrix = multiply_and_prune(matrix, analysis.elimination.basis)
        variance = self._compute_variances(
            matrix, self._factor, self._dense_update, self._selected_inverse
        )
        missing = np.flatnonzero(np.isnan(variance))
        sparse_missing = missing[np.diff(matrix.indptr)[missing] < MIN_DENSE_ROW_LENGTH]
        refactorisation_cost = (
            REFACTORISATION_OVERHEAD + REFACTORISATION_COST_RATIO * analysis.pattern.operation_count
        )
        if len(sparse_missing) * len(analysis.pattern.rows) > refactorisation_cost:
            variance[sparse_missing] = self._compute_variances_by_refactorising(
                matrix[sparse_missing]
            )
        for batch in self._split_into_batches(np.flatnonzero(np.isnan(variance))):
            variance[batch] = np.square(
                self._apply_reduced_root_transpose(matrix[batch].toarray())
            ).sum(axis=1)
        return np.asarray(np.sqrt(variance))

    def apply_covariance_root(self, z: Array) -> Array:
        """Compute S z."""
        out = np.empty((z.shape[1], self.size))
        for batch in self._split_into_batches(np.arange(len(out))):
            out[batch] = self._expand(self._apply_reduced_root(z[:, batch].T)).real
        return out.T

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Compute Sᵀv."""
        out, elimination = np.empty((v.shape[1], self.noise_dimension)), self._analysis.elimination
        for batch in self._split_into_batches(np.arange(len(out))):
            block = v[:, batch].T
            block = (
                multiply_add_double_double(elimination.basis, block, transpose=True)
                if elimination
                else block
            )
            out[batch] = self._apply_reduced_root_transpose(block)
        return out.T

    @property
    def has_triangular_form(self) -> bool:
        """Whether the factor is the triangular form, as it is without dense rows."""
        return not self._dense_update

    def get_triangular_form(self) -> TriangularForm:
        """Return the factor, below one constraint row for each eliminated variable."""
        if self._dense_update:
            return super().get_triangular_form()
        upper, order = self._factor.build_upper_factor(), self._analysis.pattern.order
        if not self._analysis.elimination:
            return TriangularForm(upper, self._conditional_sd, order)
        basis, _, kept, _ = self._analysis.elimination
        eliminated = np.setdiff1d(np.arange(self.size), kept)
        blocks = [[sparse.eye_array(len(eliminated)), -basis[eliminated][:, order]], [None, upper]]
        sd = np.append(np.zeros(len(eliminated)), self._conditional_sd)
        return TriangularForm(
            sparse.block_array(blocks, format="csr"), sd, np.append(eliminated, kept[order])
        )

    def _factorise_in_float64(self) -> SparseLDL | None:
        """Factorise in float64; return None if that keeps fewer than `min_digits`."""
        pattern = self._analysis.pattern
        try:
            self._factor = SparseLDL(pattern, self._analysis.sparse_block.data, self._weights)
        except np.linalg.LinAlgError:
            return None
        self._conditional_sd = self._factor.conditional_sd
        max_condition_number = 10.0 ** (FLOAT64_DIGITS - self._min_digits)
        if (
            self._factor.is_flat.any()
            or not self._estimate_condition_number()[0] < max_condition_number
        ):
            return None
        return self._factor

    def _solve(self) -> None:
        """Solve for the mean, with one step of iterative refinement on double-double residuals."""
        analysis, factor, (_, rhs, sd) = self._analysis, self._factor, self._system
        x = np.zeros((1, self.size), complex)
        if analysis.elimination:
            x += analysis.elimination.offset
        for _ in range(2):
            residuals = multiply_add_double_double(analysis.matrix, -x, rhs).real
            sparse_residuals = residuals[:, analysis.sparse_rows]
            gradient = multiply_add_double_double(
                analysis.sparse_block, sparse_residuals * self._weights, transpose=True
            )
            projection = factor.solve_lower(gradient) * factor.conditional_sd
            w = projection * factor.conditional_sd
            if self._dense_update:
                try:
                    w = self._dense_update.update_mean(w, residuals[0, analysis.dense_rows])
                except ImproperError as error:
                    self._raise_improper(factor.solve_upper(np.asarray(error.direction)))
            add_vector(x[0], self._expand(factor.solve_upper(w))[0].astype(complex, copy=False))
        self._mean = x
        sum_of_squares = (
            np.square(sparse_residuals[0]) @ self._weights - np.square(projection).sum()
        )
        pivot_sd = factor.conditional_sd[~factor.is_flat]
        log_det = np.log(sd[analysis.sparse_rows]).sum() - np.log(pivot_sd).sum()
        log_det -= analysis.elimination.log_jacobian if analysis.elimination else 0
        self.evidence = LogLikelihoodTerms(
            float(sum_of_squares), 2 * float(log_det), len(analysis.sparse_rows) - len(pivot_sd)
        )
        if self._dense_update:
            self.evidence = self.evidence.add_terms(self._dense_update.dense_solver.evidence)

    @cached_property
    def _selected_inverse(self) -> FactorArray:
        return self._factor.compute_selected_inverse(self._conditional_sd)

    @staticmethod
    def _compute_variances(
        matrix: Matrix, factor: SparseLDL, dense_update: DenseRowUpdate | None, inverse: FactorArray
    ) -> Array:
        """Compute each row's variance, or NaN if the pattern lacks an entry or the terms cancel."""
        variance = factor.compute_quadratic_forms(inverse, matrix)
        marginal_sd = np.sqrt(inverse[factor.pattern.starts[:-1]].real)[factor.pattern.rank]
        rtol = DOUBLE_DOUBLE_VARIANCE_RTOL if factor.is_double_double else FLOAT64_VARIANCE_RTOL
        min_variance = np.square(abs(matrix) @ marginal_sd) * rtol
        if dense_update:
            min_variance += UPDATED_VARIANCE_RTOL * variance
            for sign, root in zip((-1, 1), dense_update.compute_update_roots(), strict=True):
                for vector in root:
                    variance += (
                        sign
                        * multiply_add_double_double(matrix, factor.solve_upper(vector[None]))[
                            0
                        ].real
                        ** 2
                    )
        return np.where(variance >= min_variance, variance, np.nan)

    def _compute_variances_by_refactorising(self, matrix: Matrix) -> Array:
        """Refactorise with these rows at weight 0, so that the selected inverse covers them."""
        analysis, dense_update = self._analysis, None
        extended = sparse.vstack([analysis.sparse_block, matrix], format="csr")
        weights = np.append(self._weights, np.zeros(matrix.shape[0]))
        factor = SparseLDL(
            SymbolicFactorisation(extended), extended.data, weights, is_double_double=True
        )
        if self._dense_update:
            dense_update = DenseRowUpdate(
                factor, analysis.dense_block, self._system.sd[analysis.dense_rows]
            )
            dense_update.update_mean(
                np.zeros((1, len(factor.conditional_sd))), np.zeros(len(analysis.dense_rows))
            )
        inverse = factor.compute_selected_inverse((dense_update or factor).conditional_sd)
        return self._compute_variances(matrix, factor, dense_update, inverse)

    def _apply_reduced_root(self, z: Array) -> FactorArray:
        return self._factor.solve_upper(
            self._dense_update.apply_covariance_root(z)
            if self._dense_update
            else z * self._conditional_sd
        )

    def _apply_reduced_root_transpose(self, v: FactorArray) -> Array:
        w = self._factor.solve_lower(v)
        return (
            self._dense_update.apply_covariance_root_transpose(w)
            if self._dense_update
            else w * self._conditional_sd
        )

    def _estimate_condition_number(self) -> tuple[float, Array]:
        scale, probe = self._factor.scale, self._analysis.pattern.probe
        return estimate_condition_number(
            lambda v: self._apply_reduced_root(self._apply_reduced_root_transpose(v)).real,
            scale,
            probe,
        )

    def _expand(self, reduced: FactorArray) -> FactorArray:
        """Map a change in the variables that were not eliminated to the change in all of them."""
        return (
            multiply_add_double_double(self._analysis.elimination.basis, reduced)
            if self._analysis.elimination
            else reduced
        )

    def _split_into_batches(self, indices: Indices) -> list[Indices]:
        operation_count = SOLVE_COST_PER_VARIABLE * self.size + len(self._analysis.pattern.rows)
        return [
            indices[start:stop] for start, stop in get_batch_ranges(len(indices), operation_count)
        ]

    def _raise_improper(self, reduced: FactorArray) -> NoReturn:
        direction = self._expand(reduced)[0].real
        is_significant = np.abs(direction) > NULL_VECTOR_RTOL * np.abs(direction).max()
        direction = np.where(is_significant, direction / direction[np.abs(direction).argmax()], 0)
        raise build_improper_error(direction)


def _convert_to_canonical_csr(matrix: Matrix) -> Matrix:
    """Convert to CSR in float64, without duplicate entries."""
    matrix = sparse.csr_array(matrix, dtype=float)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix
