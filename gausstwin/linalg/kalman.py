"""A Kalman filter and smoother in LDLᵀ form, which never subtract variances.

The state is L·u, with L unit lower triangular and the components of u independent, so f = u₀ and
an observation updates u₀ alone. The prediction step combines the previous u with the process
noise by square-root-free Givens rotations (Gentleman, 1973). That gives the next u, and smoother
residuals that are independent of every later observation. Smoothing inverts the rotations.

A `factor` stores D on its diagonal and L below it. `states` is any sequence with the length of
the state: a tuple's length is a compile-time constant, which keeps a small state in registers.
"""

import math
from collections.abc import Sized
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import cgutils

from gausstwin.core.arrays import Array
from gausstwin.core.jit import compile_inline, compile_lazily, intrinsic

MAX_STATES = 24  # fixes the size of the stack allocations
MAX_PRODUCT = 1e100  # a running product of variances is rescaled long before it can overflow


class FilterHistory(NamedTuple):
    """The intermediate results of the filter at each of n nodes, which the smoother needs."""

    rotations: Array  # (n, size, size, 3): leading entry, cosine and sine of each rotation
    residuals: Array  # (n + 1, size, 2): means and variances; the last row is the final u
    updates: Array  # (n, 4): innovation, its variance, 1 − gain, and the Kalman gain


@intrinsic
def allocate_on_stack(_: Any) -> Any:
    """Allocate floats on the stack, which the compiler can promote to registers."""

    def allocate(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(numba.float64), MAX_STATES**2)

    return numba.types.CPointer(numba.float64)(), allocate


@compile_inline
def apply_rotation(
    factor: Array, column: Array, j: int, weight: float
) -> tuple[float, float, float]:
    """Rotate `column`, of variance `weight`, against pivot j; return the rotation's parameters."""
    leading, old_pivot = column[j], factor[j, j]
    factor[j, j] = new_pivot = old_pivot + weight * (leading * leading)
    cosine, sine = (
        (old_pivot / new_pivot, weight * leading / new_pivot) if new_pivot > 0 else (1.0, 0.0)
    )
    for i in range(j + 1, len(column)):
        entry, factor_entry = column[i], factor[i, j]
        column[i], factor[i, j] = (
            entry - leading * factor_entry,
            cosine * factor_entry + sine * entry,
        )
    return leading, cosine, sine


@compile_inline
def _update_factor(factor: Array, column: Array, weight: float) -> None:
    """Apply the rank-one update L·D·Lᵀ += weight·column·columnᵀ."""
    for j in range(len(column)):
        weight *= apply_rotation(factor, column, j, weight)[1]


@compile_inline
def _copy_column(factor: Array, j: int, out: Array) -> None:
    for i in range(len(out)):
        out[i] = factor[i, j] if i > j else 1.0 * (i == j)


@compile_inline
def _move_factor(source: Array, target: Array) -> None:
    """Copy a factor, and clear the original."""
    for i in range(len(source)):
        for j in range(i + 1):
            target[i, j], source[i, j] = source[i, j], 0.0


@compile_lazily
def add_states_to_first(states: Sized, A: Array, noise: Array, loadings: Array) -> None:
    """Transform A and noise in place, adding loadings·(the other states) to the first state."""
    size, node_count = len(states), A.shape[2]
    for i in range(1, size):
        for j in range(size):
            for k in range(node_count):
                A[0, j, k] += loadings[i, k + 1] * A[i, j, k]
    for j in range(1, size):
        for k in range(node_count):
            A[0, j, k] -= A[0, 0, k] * loadings[j, k]
    factor = numba.carray(allocate_on_stack(), (size, size))
    column = numba.carray(allocate_on_stack(), size)
    for k in range(node_count):
        for i in range(size):
            for j in range(i + 1):
                factor[i, j] = noise[i, j, k]
        for j in range(size - 1, 0, -1):
            factor[j, j] *= loadings[j, k + 1] == 0
        for j in range(1, size):
            if loadings[j, k + 1] and noise[j, j, k]:
                for i in range(size):
                    column[i] = noise[i, j, k] if i > j else 1.0 * (i == j)
                column[0] = loadings[j, k + 1]
                _update_factor(factor, column, noise[j, j, k])
        for i in range(size):
            for j in range(i + 1):
                noise[i, j, k] = factor[i, j]


@compile_lazily
def run_filter(
    states: Sized, A: Array, noise: Array, y: Array, sd: Array, state: Array, history: FilterHistory
) -> tuple[float, float]:
    """Filter some nodes; return their innovations' sum of squares and log determinant.

    `state` holds the factor and, in its last row, the mean of u. An empty `history` is not written.
    """
    size, stores_history = len(states), len(history.rotations) > 0
    factor = numba.carray(allocate_on_stack(), (size, size))
    old_factor = numba.carray(allocate_on_stack(), (size, size))
    mean = numba.carray(allocate_on_stack(), size)
    old_mean = numba.carray(allocate_on_stack(), size)
    column = numba.carray(allocate_on_stack(), size)
    for i in range(size):
        mean[i] = state[size, i]
        for j in range(size):
            factor[i, j] = state[i, j]
    sum_of_squares, exponent_sum, product = 0.0, 0, 1.0
    for k in range(len(y)):
        for i in range(size):
            old_mean[i], mean[i] = mean[i], 0.0
            for j in range(size):
                old_factor[i, j], factor[i, j] = factor[i, j], noise[i, j, k]
        for component in range(size - 1, -1, -1):
            for i in range(size):
                column[i] = A[i, component, k]
                for j in range(component + 1, size):
                    column[i] += A[i, j, k] * old_factor[j, component]
            residual_mean, weight = old_mean[component], old_factor[component, component]
            for j in range(size):
                leading, cosine, sine = apply_rotation(factor, column, j, weight)
                shift = leading * residual_mean
                residual_mean = cosine * residual_mean - sine * mean[j]
                mean[j] += shift
                weight *= cosine
                if stores_history:
                    history.rotations[k, component, j, 0] = leading
                    history.rotations[k, component, j, 1] = cosine
                    history.rotations[k, component, j, 2] = sine
            if stores_history:
                history.residuals[k, component, 0] = residual_mean
                history.residuals[k, component, 1] = weight
        if not math.isnan(y[k]):
            variance = sd[k] * sd[k]
            innovation, innovation_variance = y[k] - mean[0], factor[0, 0] + variance
            prior_weight, gain = variance / innovation_variance, factor[0, 0] / innovation_variance
            mean[0], factor[0, 0] = prior_weight * mean[0] + gain * y[k], gain * variance
            sum_of_squares += innovation * (innovation / innovation_variance)
            product *= innovation_variance
            if not 1 / MAX_PRODUCT < product < MAX_PRODUCT:
                product, exponent = math.frexp(product)
                exponent_sum += exponent
            if stores_history:
                history.updates[k, 0] = innovation
                history.updates[k, 1] = innovation_variance
                history.updates[k, 2], history.updates[k, 3] = prior_weight, gain
        elif stores_history:
            history.updates[k, 0], history.updates[k, 1] = 0.0, np.inf
            history.updates[k, 2], history.updates[k, 3] = 1.0, 0.0
    for i in range(size):
        state[size, i] = mean[i]
        for j in range(size):
            state[i, j] = factor[i, j]
    return sum_of_squares, exponent_sum * math.log(2) + math.log(product)


@compile_inline
def _invert_rotations(
    rotations: Array, k: int, current: Array, previous: Array, adjoint: bool = False
) -> None:
    """Compute the previous u from node k's u, in `current`, and its residuals, in `previous`.

    With `adjoint`, backpropagate a gradient instead. Both arrays are overwritten.
    """
    for component in range(len(current)):
        for j in range(len(current) - 1, -1, -1):
            leading = rotations[k, component, j, 0]
            cosine, sine = rotations[k, component, j, 1], rotations[k, component, j, 2]
            p, q = current[j], previous[component]
            current[j] = p - sine * q if adjoint else cosine * p - leading * q
            previous[component] = leading * p + cosine * q if adjoint else sine * p + q


@compile_lazily
def compute_smoothed_variances(states: Sized, history: FilterHistory) -> Array:
    """Compute the smoothed variance of f at every node."""
    size, (rotations, residuals, _) = len(states), history
    factor = numba.carray(allocate_on_stack(), (size, size))
    next_factor = numba.carray(allocate_on_stack(), (size, size))
    current = numba.carray(allocate_on_stack(), size)
    previous = numba.carray(allocate_on_stack(), size)
    variance = np.empty(len(rotations))
    for i in range(size):
        for j in range(size):
            factor[i, j] = residuals[-1, i, 1] * (i == j)
    for k in range(len(rotations) - 1, -1, -1):
        variance[k] = factor[0, 0]
        _move_factor(factor, next_factor)
        for component in range(size):
            for i in range(size):
                current[i], previous[i] = 0.0, i == component
            _invert_rotations(rotations, k, current, previous)
            _update_factor(factor, previous, residuals[k, component, 1])
        for component in range(size):
            _copy_column(next_factor, component, current)
            for i in range(size):
                previous[i] = 0.0
            _invert_rotations(rotations, k, current, previous)
            _update_factor(factor, previous, next_factor[component, component])
    return variance


@compile_lazily
def compute_paths(states: Sized, rotations: Array, residuals: Array) -> Array:
    """Compute k paths of f, of shape (k, n), from the residuals of nodes 1 to n, (k, n, size)."""
    size = len(states)
    current = numba.carray(allocate_on_stack(), size)
    previous = numba.carray(allocate_on_stack(), size)
    f = np.empty((len(residuals), len(rotations)))
    for path in range(len(f)):
        for k in range(len(rotations) - 1, -1, -1):
            for i in range(size):
                current[i], previous[i] = previous[i], residuals[path, k, i]
            if k + 1 < len(rotations):
                _invert_rotations(rotations, k + 1, current, previous)
            f[path, k] = previous[0]
    return f


@compile_lazily
def compute_paths_transpose(rotations: Array, f: Array) -> Array:
    """Apply the transpose of the linear map `compute_paths`."""
    node_count, size = rotations.shape[:2]
    residuals = np.zeros((len(f), node_count, size))
    for path in range(len(f)):
        path_residuals = residuals[path]
        for k in range(node_count):
            path_residuals[k, 0] += f[path, k]
            for component in range(size - 1 if k + 1 < node_count else -1, -1, -1):
                for j in range(size):
                    leading, cosine, sine = rotations[k + 1, component, j]
                    p, q = path_residuals[k + 1, j], path_residuals[k, component]
                    path_residuals[k + 1, j], path_residuals[k, component] = (
                        cosine * p + sine * q,
                        q - leading * p,
                    )
    return residuals


@compile_lazily
def compute_precision_terms(history: FilterHistory) -> tuple[Array, Array]:
    """Compute C⁻¹y and the diagonal of C⁻¹, where C is the covariance of y (de Jong, 1989).

    They are the gradient and Hessian of half the sum of squares, backpropagated through the filter.
    """
    node_count, size = history.rotations.shape[:2]
    factor, next_factor = np.zeros((size, size)), np.zeros((size, size))
    gradient, current, previous = np.zeros(size), np.zeros(size), np.zeros(size)
    weights, diagonal = np.empty(node_count), np.empty(node_count)
    for k in range(node_count - 1, -1, -1):
        innovation, innovation_variance, prior_weight, gain = history.updates[k]
        weights[k] = innovation / innovation_variance + gain * gradient[0]
        diagonal[k] = 1 / innovation_variance + gain * gain * factor[0, 0]
        _move_factor(factor, next_factor)
        # Backpropagate the Hessian's columns, then this observation's column, then the gradient.
        for component in range(size + 2):
            if component < size:
                _copy_column(next_factor, component, current)
            else:
                for i in range(size):
                    current[i] = gradient[i] if component > size else 0.0
            source_terms = (0.0, 1.0, -innovation / innovation_variance)
            current[0] = prior_weight * current[0] + source_terms[max(component - size + 1, 0)]
            previous[:] = 0
            _invert_rotations(history.rotations, k, current, previous, True)
            if component <= size:
                weight = (
                    next_factor[component, component]
                    if component < size
                    else 1 / innovation_variance
                )
                _update_factor(factor, previous, weight)
        gradient, previous = previous, gradient
    return weights, diagonal
