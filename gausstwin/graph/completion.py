"""Completing the square, for a quadratic form that is not written as a sum of squares."""

import numpy as np
from scipy import sparse

from gausstwin.core.arrays import Array, Mask, Matrix
from gausstwin.core.errors import ImproperError
from gausstwin.graph.forms import QuadraticForm
from gausstwin.graph.squares import compute_log_normaliser
from gausstwin.linalg.sparse.dense_rows import find_dense_rows
from gausstwin.linalg.sparse.ldl import (
    SparseLDL,
    estimate_condition_number,
    multiply_add_double_double,
)
from gausstwin.linalg.sparse.symbolic import SymbolicFactorisation
from gausstwin.linalg.systems import LeastSquaresSystem

CONSTRAINT_WEIGHT_RATIO = 1e3  # to the largest other weight, so that it dominates the curvature
NEWTON_STEP_COUNT = 3  # the first step solves the quadratic, and the others refine the solution
MAX_CONDITION_NUMBER = 1e8  # above this, rounding the precision matrix leaves under 8 digits
SINGULAR_CONDITION_NUMBER = 1e14  # above this, the least eigenvalue may be rounding error


def complete_square(
    system: LeastSquaresSystem, quadratic: QuadraticForm
) -> tuple[LeastSquaresSystem, float]:
    """Return a system and a log constant whose density is that of `system` times exp(quadratic).

    Cross terms, linear terms and positive squares are not least-squares rows, so they are added to
    the system's precision matrix, whose triangular factor gives the new rows. Dense rows are
    excluded from that matrix unless it is singular without them.
    """
    is_dense = find_dense_rows(system.matrix)
    try:
        return _merge_rows(system, quadratic, ~is_dense)
    except ImproperError:
        if not is_dense.any():
            raise
        return _merge_rows(system, quadratic, np.ones_like(is_dense))


def _merge_rows(
    system: LeastSquaresSystem, quadratic: QuadraticForm, is_merged: Mask
) -> tuple[LeastSquaresSystem, float]:
    column_count = system.matrix.shape[1]
    precision = _build_precision(quadratic, column_count)
    matrix, rhs, sd = (part[is_merged] for part in system)
    weights = np.where(sd > 0, sd, np.inf) ** -2.0
    # An equality constraint has zero residual, so its weight does not change the density.
    max_weight = max(weights.max(initial=0), abs(precision).max())
    weights[sd == 0] = CONSTRAINT_WEIGHT_RATIO * max_weight or 1
    signed_rows, signed_weights = _convert_to_signed_rows(precision)
    rows = sparse.vstack([matrix, signed_rows], format="csr")
    factor = SparseLDL(
        SymbolicFactorisation(rows),
        rows.data,
        np.append(weights, signed_weights),
        is_double_double=True,
    )
    _check_conditioning(factor, np.sqrt(np.abs(precision.diagonal())))

    mode = np.zeros((1, column_count))
    for _ in range(NEWTON_STEP_COUNT):  # on the unexpanded terms, which carry no rounding error
        residuals = multiply_add_double_double(matrix, -mode, rhs).real
        value, gradient = _compute_value_and_gradient(quadratic, mode)
        gradient = multiply_add_double_double(matrix, residuals * weights, gradient, transpose=True)
        mode = mode + _solve_precision(factor, gradient)
    upper = factor.build_upper_factor()[:, factor.pattern.rank]
    is_kept = ~is_merged | (system.sd == 0)
    completed = LeastSquaresSystem(
        sparse.vstack([upper, system.matrix[is_kept]], format="csr"),
        np.append(multiply_add_double_double(upper, mode).real, system.rhs[is_kept]),
        np.append(factor.conditional_sd, system.sd[is_kept]),
    )
    maximum = value - np.square(residuals[0]) @ weights / 2 - compute_log_normaliser(sd[sd > 0])
    return completed, float(maximum + compute_log_normaliser(factor.conditional_sd))


def _solve_precision(factor: SparseLDL, rhs: Array) -> Array:
    return factor.solve_upper(factor.solve_lower(rhs) * factor.conditional_sd**2).real


def _check_conditioning(factor: SparseLDL, scale: Array) -> None:
    """Raise if there is no mode, or if rounding the expanded coefficients could move it."""
    probe = factor.pattern.probe
    if factor.is_flat.any():
        unit_vector = np.eye(1, probe.size, int(factor.is_flat.argmax()))
        raise ImproperError("the density has no mode", factor.solve_upper(unit_vector)[0].real)
    condition_number, direction = estimate_condition_number(
        lambda v: _solve_precision(factor, v), scale, probe
    )
    if condition_number > SINGULAR_CONDITION_NUMBER:
        raise ImproperError("the density has no mode", direction)
    if condition_number > MAX_CONDITION_NUMBER:
        raise ValueError(
            f"A quadratic form such as x @ Q @ x has condition number {condition_number:.0e}, so "
            "rounding Q would leave under 8 digits. Write it as a sum of squares, such as "
            "((D @ x) ** 2).sum()"
        )


def _build_precision(form: QuadraticForm, column_count: int) -> Matrix:
    """Return the negative Hessian of a scalar form."""
    half = sparse.csr_array((column_count, column_count))
    for product, weights in form.blocks.items():
        if product:
            scale = sparse.diags_array(weights.toarray()[0])
            half -= product.left.blocks[None].T @ scale @ product.right.blocks[None]
    return half + half.T


def _convert_to_signed_rows(precision: Matrix) -> tuple[Matrix, Array]:
    """Return rows aᵢ and signed weights wᵢ with ∑ wᵢaᵢaᵢᵀ = precision.

    They follow from 2xy = (x + y)² − x² − y².
    """
    pairs = sparse.triu(precision, 1, "coo")
    identity = sparse.eye_array(precision.shape[0], format="csr")
    left, right = identity[pairs.row], identity[pairs.col]
    weights = np.concatenate([pairs.data, -pairs.data, -pairs.data, precision.diagonal()])
    return sparse.vstack([left + right, left, right, identity], format="csr"), weights


def _compute_value_and_gradient(form: QuadraticForm, x: Array) -> tuple[float, Array]:
    """Evaluate a scalar form at the row vector x."""
    gradient = form.get_linear_coefficients(x.size).toarray()
    value = float(gradient[0] @ x[0])
    for product, block in form.blocks.items():
        if product:
            factors, weights = (product.left, product.right), block.toarray()
            left, right = (
                multiply_add_double_double(f.blocks[None], x, f.offset.ravel()).real
                for f in factors
            )
            value += float((weights * left * right).sum())
            for factor, cofactor in zip(factors, (right, left), strict=True):
                gradient = multiply_add_double_double(
                    factor.blocks[None], weights * cofactor, gradient, transpose=True
                )
    return value, gradient
