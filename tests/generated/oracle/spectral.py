"""y = Bβ + m·c + a·Φz + σ·ε in the singular basis of Φ, at O(rank) for each (a, σ).

β is flat, m ~ N(0, mean_sd²), and z and ε are standard normal. A latent coordinate is a linear
function of β, m and a·z.
"""

from typing import NamedTuple

import numpy as np
from numba import njit


class Spectrum(NamedTuple):
    singular_values: np.ndarray
    y: np.ndarray  # in the left singular basis
    mean_column: np.ndarray  # mean_sd · c, in the same basis
    residual_count: int  # dimensions of y that hold only noise
    residual_sum_of_squares: float
    log_constant: float
    latent_loadings: np.ndarray  # (latent, rank), on a·z in the right singular basis
    latent_mean_loadings: np.ndarray  # on m / mean_sd
    latent_offsets: np.ndarray
    latent_null_variances: np.ndarray  # per a², from the null space of Φ
    latent_noise_variances: np.ndarray  # per σ², from β


def decompose_features(y, features, loadings, flat=None, mean=None):
    """`flat` is B with its loadings; `mean` is mean_sd · c with its loadings."""
    size, latent_count = len(y), len(loadings)
    column, mean_loadings = mean or (np.zeros(size), np.zeros(latent_count))
    B, flat_loadings = flat or (np.zeros((size, 0)), np.zeros((latent_count, 0)))
    flat_count = B.shape[1]
    triangle = np.linalg.qr(np.column_stack([B, features, column, y]), mode="r")
    head, tail = triangle[:flat_count], triangle[flat_count:, flat_count:]
    # The first rows determine β given z and the noise; the rest do not involve β.
    gains = np.linalg.solve(head[:, :flat_count].T, flat_loadings.T).T
    loadings = loadings - gains @ head[:, flat_count:-2]
    left, singular_values, right = np.linalg.svd(tail[:, :-2])
    rank = len(singular_values)
    rotated = loadings @ right.T
    padding = len(tail) - rank
    return Spectrum(
        np.pad(singular_values, (0, padding)),
        left.T @ tail[:, -1],
        left.T @ tail[:, -2],
        size - len(triangle),
        0.0,
        -float(np.log(np.abs(np.diag(head))).sum()),
        np.ascontiguousarray(np.pad(rotated[:, :rank], ((0, 0), (0, padding)))),
        mean_loadings - gains @ head[:, -2],
        gains @ head[:, -1],
        np.sum(rotated[:, rank:] ** 2, axis=1),
        np.sum(gains**2, axis=1),
    )


def decompose_covariance(y, covariance, indices, mean_sd):
    """For m + a·Φz at `indices`, then m itself, where ΦΦᵀ is `covariance`."""
    eigenvalues, basis = np.linalg.eigh(covariance)
    singular_values, zeros = np.sqrt(np.maximum(eigenvalues, 0)), np.zeros(len(indices) + 1)
    loadings = np.vstack([basis[indices] * singular_values, np.zeros(len(y))])
    column = mean_sd * basis.sum(axis=0)
    arrays = loadings, zeros + mean_sd, zeros, zeros, zeros
    return Spectrum(singular_values, basis.T @ y, column, 0, 0.0, 0.0, *arrays)


def decompose_groups(y, groups, errors, indices, mean_sd):
    """For the means of the groups `indices`, then m. Observation i has noise sd σ·errors[i]."""
    weights = np.broadcast_to(errors**-2.0, y.shape)
    totals = np.bincount(groups, weights)
    means, roots = np.bincount(groups, weights * y) / totals, np.sqrt(totals)
    loadings = np.equal.outer([*indices, -1], np.arange(len(totals))).astype(float)
    zeros = np.zeros(len(loadings))
    return Spectrum(
        roots,
        roots * means,
        roots * mean_sd,
        len(y) - len(totals),
        float(weights @ (y - means[groups]) ** 2),
        float(np.log(weights).sum() / 2),
        *(loadings, zeros + mean_sd, zeros, zeros, zeros),
    )


@njit(error_model="numpy")
def evaluate_spectrum(spectrum, amplitudes, noise_sds, with_latents):
    """The log likelihood at each (a, σ), and the latent coordinates' means and variances."""
    singular_values, y, column = spectrum.singular_values, spectrum.y, spectrum.mean_column
    rank, node_count = len(y), len(amplitudes)
    latent_count = len(spectrum.latent_offsets) if with_latents else 0
    log_likelihoods, precisions = np.empty(node_count), np.empty(rank)
    means, variances = np.empty((node_count, latent_count)), np.empty((node_count, latent_count))
    for node in range(node_count):
        signal, noise = amplitudes[node] ** 2, noise_sds[node] ** 2
        mean_precision, score = 1.0, 0.0
        deviance = spectrum.residual_count * np.log(2 * np.pi * noise)
        for i in range(rank):
            variance = signal * singular_values[i] ** 2 + noise
            precisions[i] = 1 / variance
            deviance += np.log(2 * np.pi * variance)
            mean_precision += column[i] ** 2 * precisions[i]
            score += column[i] * y[i] * precisions[i]
        mean = score / mean_precision
        deviance += np.log(mean_precision) + mean**2 + spectrum.residual_sum_of_squares / noise
        for i in range(rank):
            deviance += (y[i] - mean * column[i]) ** 2 * precisions[i]
        log_likelihoods[node] = spectrum.log_constant - deviance / 2

        for j in range(latent_count):
            value, slope = spectrum.latent_offsets[j], spectrum.latent_mean_loadings[j]
            variance = signal * spectrum.latent_null_variances[j]
            variance += noise * spectrum.latent_noise_variances[j]
            for i in range(rank):
                gain = spectrum.latent_loadings[j, i] * signal * precisions[i]
                value += gain * singular_values[i] * y[i]
                slope -= gain * singular_values[i] * column[i]
                variance += gain * spectrum.latent_loadings[j, i] * noise
            means[node, j] = value + slope * mean
            variances[node, j] = variance + slope**2 / mean_precision
    return log_likelihoods, means, variances
