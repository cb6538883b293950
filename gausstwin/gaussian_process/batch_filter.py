"""The Kalman filter of `linalg.kalman`, for the likelihoods of many models in one call.

It records nothing. It also filters a series of ones with the same rotations, and regresses the
innovations of y on those of the ones. That estimates a constant mean without another state.
"""

import math
from collections.abc import Sized

import numba

from gausstwin.core.arrays import Array
from gausstwin.core.jit import compile_lazily
from gausstwin.linalg.kalman import MAX_PRODUCT, allocate_on_stack, apply_rotation


@compile_lazily
def filter_batch(
    states: Sized,
    A: Array,
    noise: Array,
    y: Array,
    sd: Array,
    regressor: float,
    filter_states: Array,
    sums: Array,
) -> None:
    """Advance B filters through the observations y (n,), whose noise sds are `sd` (B, n).

    `regressor` is 1 to estimate a constant and 0 otherwise. Two arrays are updated in place.
    `filter_states` (B, size + 2, size) holds each factor, then the means for y and for the ones.
    `sums` (B, 4) holds the sum of squares, the log determinant, the constant and its precision.
    """
    size = len(states)
    factor, old = (
        numba.carray(allocate_on_stack(), (size, size)),
        numba.carray(allocate_on_stack(), (size, size)),
    )
    mean, old_mean = (
        numba.carray(allocate_on_stack(), (2, size)),
        numba.carray(allocate_on_stack(), (2, size)),
    )
    column = numba.carray(allocate_on_stack(), size)
    for model in range(len(sums)):
        state = filter_states[model]
        for i in range(size):
            mean[0, i], mean[1, i] = state[size, i], state[size + 1, i]
            for j in range(size):
                factor[i, j] = state[i, j]
        sum_of_squares, log_det, constant, precision = sums[model]
        product = 1.0
        for k in range(len(y)):
            step = model * len(y) + k
            for i in range(size):
                old_mean[0, i], mean[0, i] = mean[0, i], 0.0
                old_mean[1, i], mean[1, i] = mean[1, i], 0.0
                for j in range(size):
                    old[i, j], factor[i, j] = factor[i, j], noise[i, j, step]
            for part in range(size - 1, -1, -1):
                for i in range(size):
                    column[i] = A[i, part, step]
                    for j in range(part + 1, size):
                        column[i] += A[i, j, step] * old[j, part]
                of_y, of_ones, weight = old_mean[0, part], old_mean[1, part], old[part, part]
                for j in range(size):
                    leading, cosine, sine = apply_rotation(factor, column, j, weight)
                    mean[0, j], of_y = (
                        mean[0, j] + leading * of_y,
                        cosine * of_y - sine * mean[0, j],
                    )
                    previous = mean[1, j]
                    mean[1, j], of_ones = (
                        previous + leading * of_ones,
                        cosine * of_ones - sine * previous,
                    )
                    weight *= cosine
            if math.isnan(y[k]):
                continue
            variance = sd[model, k] * sd[model, k]
            total = factor[0, 0] + variance
            retained, kalman_gain = variance / total, factor[0, 0] / total
            innovation = regressor - mean[1, 0]
            residual = y[k] - mean[0, 0] - constant * innovation
            mean[0, 0] = retained * mean[0, 0] + kalman_gain * y[k]
            mean[1, 0] = retained * mean[1, 0] + kalman_gain * regressor
            factor[0, 0], weight = kalman_gain * variance, 1 / total
            updated = precision + weight * innovation * innovation
            if updated > 0:  # one step of recursive least squares
                constant += weight * innovation * residual / updated
                weight, precision = weight * precision / updated, updated
            sum_of_squares += weight * residual * residual
            product *= total
            if not 1 / MAX_PRODUCT < product < MAX_PRODUCT:
                log_det, product = log_det + math.log(product), 1.0
        for i in range(size):
            state[size, i], state[size + 1, i] = mean[0, i], mean[1, i]
            for j in range(size):
                state[i, j] = factor[i, j]
        sums[model, 0], sums[model, 1] = sum_of_squares, log_det + math.log(product)
        sums[model, 2], sums[model, 3] = constant, precision
