"""The manual's kernels on a line, and a Gaussian process by one Cholesky factorisation a node."""

import numpy as np
from numba import njit

KERNEL_NAMES = ("Matern12", "Matern32", "Matern52", "RBF", "Periodic", "Linear", "CubicSpline")
MATERN12, MATERN32, MATERN52, RBF, PERIODIC, LINEAR, CUBIC_SPLINE = range(len(KERNEL_NAMES))


@njit(error_model="numpy")
def add_kernel(covariance, kernel, x, amplitude, length_scale, period):
    """Add to the lower triangle. `x` is sorted; a spline has level and slope 0 at x[0]."""
    sines, cosines = np.empty(len(x)), np.empty(len(x))
    for i in range(len(x)):
        if kernel == PERIODIC:
            phase = np.pi * (x[i] - x[0]) / period
            sines[i], cosines[i] = np.sin(phase), np.cos(phase)
        for j in range(i + 1):
            distance = (x[i] - x[j]) / length_scale
            if kernel == MATERN12:
                value = np.exp(-distance)
            elif kernel == MATERN32:
                u = np.sqrt(3) * distance
                value = (1 + u) * np.exp(-u)
            elif kernel == MATERN52:
                u = np.sqrt(5) * distance
                value = (1 + u + u * u / 3) * np.exp(-u)
            elif kernel == RBF:
                value = np.exp(-(distance**2) / 2)
            elif kernel == PERIODIC:
                sine = sines[i] * cosines[j] - cosines[i] * sines[j]
                value = np.exp(-2 * (sine / length_scale) ** 2)
            elif kernel == LINEAR:
                value = x[i] * x[j]
            else:
                value = (x[j] - x[0]) ** 2 * (3 * (x[i] - x[0]) - (x[j] - x[0])) / 6
            covariance[i, j] += amplitude**2 * value


def build_spline_features(x):
    """Φ with ΦΦᵀ the covariance of twice integrated white noise: two columns an interval."""
    steps, distances = np.diff(x), x[:, None] - (x[1:] + x[:-1]) / 2
    return np.hstack(
        [np.maximum(distances, 0) * steps**0.5, (distances > 0) * (steps**3 / 12) ** 0.5]
    )


@njit(error_model="numpy")
def factorise_rows(rows):
    """Replace the leading square by its Cholesky factor L, and each later row r by L⁻¹r."""
    for i in range(len(rows)):
        for j in range(min(i + 1, rows.shape[1])):
            value = rows[i, j]
            for k in range(j):
                value -= rows[i, k] * rows[j, k]
            rows[i, j] = np.sqrt(value) if i == j else value / rows[j, j]


@njit(error_model="numpy")
def project_out(rows, row):
    """Orthogonalise the later rows against `row`. Returns the log of its norm."""
    norm = 0.0
    for k in range(rows.shape[1]):
        norm += rows[row, k] ** 2
    for i in range(row + 1, len(rows)):
        product = 0.0
        for k in range(rows.shape[1]):
            product += rows[i, k] * rows[row, k]
        for k in range(rows.shape[1]):
            rows[i, k] -= product / norm * rows[row, k]
    return np.log(norm) / 2


@njit(error_model="numpy")
def evaluate_kernel_sum(x, y, kernels, parameters, noise_sds, mean_sd, flat_columns, indices):
    """The log likelihood at each node, and the means and variances of f[indices].

    `parameters[node, term]` holds amplitude, length scale and period. The log likelihood is NaN
    where the covariance is singular in float64.
    """
    size, flat_count, node_count = len(x), len(flat_columns), len(noise_sds)
    log_likelihoods = np.empty(node_count)
    means, variances = np.empty((node_count, len(indices))), np.empty((node_count, len(indices)))
    y_row = size + flat_count
    rows = np.empty((y_row + 1 + len(indices), size))
    for node in range(node_count):
        noise = noise_sds[node] ** 2
        for i in range(len(rows)):
            for j in range(size):
                if i < size:
                    rows[i, j] = mean_sd**2 + noise * (i == j)
                elif i <= y_row:
                    rows[i, j] = y[j] if i == y_row else flat_columns[i - size, j]
                else:
                    rows[i, j] = j == indices[i - y_row - 1]
        for term, kernel in enumerate(kernels):
            values = parameters[node, term]
            add_kernel(rows, kernel, x, values[0], values[1], values[2])
        factorise_rows(rows)
        total = -(size - flat_count) * np.log(2 * np.pi) / 2
        for i in range(flat_count):
            total -= project_out(rows, size + i)
        for i in range(size):
            total -= np.log(rows[i, i]) + rows[y_row, i] ** 2 / 2
        log_likelihoods[node] = total
        for j, index in enumerate(indices):  # f = y − noise, whose moments follow from C⁻¹
            weight = diagonal = 0.0
            for i in range(size):
                weight += rows[y_row + 1 + j, i] * rows[y_row, i]
                diagonal += rows[y_row + 1 + j, i] ** 2
            means[node, j] = y[index] - noise * weight
            variances[node, j] = noise * max(1 - noise * diagonal, 0.0)
    return log_likelihoods, means, variances
