"""Textbook formulas in 160-digit arithmetic: oracles that share no code with the library."""

from typing import NamedTuple

import mpmath
import numpy as np

from gausstwin import kernels

mp = mpmath.mp.clone()
mp.dps = 160
DIFFUSE_VARIANCE = mp.mpf(10) ** 30  # approximates a flat prior


class ReferencePosterior(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray
    cov: np.ndarray
    log_evidence: float
    loo: np.ndarray
    weights: np.ndarray


def convert_to_mpf(values):
    return np.vectorize(mp.mpf, otypes=[object])(np.asarray(values, float))


def convert_to_float(values):
    return np.asarray(values, object).astype(float)


def invert_matrix(matrix):
    """Invert a positive definite matrix by Gauss-Jordan sweeps; also return its log determinant."""
    work, log_det = matrix.copy(), mp.mpf(0)
    for k in range(len(work)):
        pivot, row = work[k, k], work[k].copy()
        log_det += mp.log(pivot)
        work -= np.outer(row, row / pivot)
        work[k] = work[:, k] = row / pivot
        work[k, k] = -1 / pivot
    return -work, log_det


def condition_gaussian(mean, prior, cross, marginal, residual, flat_count=0):
    """Condition x on observations with covariance `marginal` and cross-covariance `cross`."""
    precision, log_det = invert_matrix(marginal)
    weights = precision @ residual
    cov = prior - cross @ precision @ cross.T
    log_evidence = -(residual @ weights + log_det + len(residual) * mp.log(2 * mp.pi)) / 2
    log_evidence += flat_count * mp.log(2 * mp.pi * DIFFUSE_VARIANCE) / 2
    diagonal = convert_to_float(precision.diagonal())
    loo = -0.5 * (convert_to_float(weights) ** 2 / diagonal + np.log(2 * np.pi / diagonal))
    variance = convert_to_float(cov.diagonal())
    sd = np.sqrt(np.where(variance > 1e-85 * convert_to_float(prior.diagonal()), variance, 0))
    return ReferencePosterior(
        convert_to_float(mean + cross @ weights),
        sd,
        convert_to_float(cov),
        float(log_evidence),
        loo,
        convert_to_float(weights),
    )


def solve_linear_system(A, y, prior_mean, prior_cov, noise_cov, flat=0):
    is_observed = ~np.isnan(y)
    A, mean = (
        convert_to_mpf(A)[is_observed],
        convert_to_mpf(np.broadcast_to(prior_mean, np.shape(A)[1])),
    )
    prior = prior_cov if np.asarray(prior_cov).dtype == object else convert_to_mpf(prior_cov)
    marginal = A @ prior @ A.T + convert_to_mpf(noise_cov)[np.ix_(is_observed, is_observed)]
    return condition_gaussian(
        mean, prior, prior @ A.T, marginal, convert_to_mpf(y[is_observed]) - A @ mean, flat
    )


def solve_regression(X, y, noise_sd, prior_sd):
    sd = np.broadcast_to(prior_sd, X.shape[1])
    prior = np.diag(
        [DIFFUSE_VARIANCE if np.isinf(value) else mp.mpf(float(value)) ** 2 for value in sd]
    )
    noise = np.diag(np.broadcast_to(noise_sd, len(y)) ** 2)
    return solve_linear_system(X, y, 0, prior, noise, int(np.isinf(sd).sum()))


def solve_smooth(y, noise_sd, precision, order=2, A=None):
    """Express x as cumulative sums of its differences, of which the first `order` are diffuse."""
    A = np.eye(len(y)) if A is None else A
    size = A.shape[1]
    sums = np.eye(size, dtype=object)
    for level in reversed(range(order)):
        sums[level:] = np.cumsum(sums[level:], axis=0)
    variances = np.array(
        [DIFFUSE_VARIANCE] * order + [order**2 / mp.mpf(precision)] * (size - order)
    )
    noise = np.diag(np.broadcast_to(noise_sd, len(y)) ** 2)
    expected = solve_linear_system(A, y, 0, sums * variances @ sums.T, noise, order)
    return expected._replace(log_evidence=expected.log_evidence + (size - order) * np.log(order))


def evaluate_kernel(kernel, a, b, origin):
    if isinstance(kernel, kernels.Sum | kernels.Product):
        left, right = (evaluate_kernel(side, a, b, origin) for side in (kernel.left, kernel.right))
        return left + right if isinstance(kernel, kernels.Sum) else left * right
    variance = mp.mpf(kernel.amplitude) ** 2
    if isinstance(kernel, kernels.CubicSpline):  # twice integrated noise
        s, t = sorted((a[0] - origin, b[0] - origin))
        return variance * (s**2 * t / 2 - s**3 / 6)
    if isinstance(kernel, kernels.Linear):
        return variance * (a @ b)
    if isinstance(kernel, kernels.Polynomial):
        return variance * (kernel.offset + a @ b) ** kernel.degree
    if isinstance(kernel, kernels.Periodic):
        squares = sum(mp.sin(mp.pi * difference / kernel.period) ** 2 for difference in a - b)
        return variance * mp.exp(-2 * squares / mp.mpf(kernel.length_scale) ** 2)
    r = mp.sqrt((a - b) @ (a - b)) / kernel.length_scale
    u3, u5 = mp.sqrt(3) * r, mp.sqrt(5) * r
    factor, exponent = {
        kernels.RBF: (1, r**2 / 2),
        kernels.Matern12: (1, r),
        kernels.Matern32: (1 + u3, u3),
        kernels.Matern52: (1 + u5 + u5**2 / 3, u5),
    }[type(kernel)]
    return variance * factor * mp.exp(-exponent)


def solve_gp(x, y, kernel, noise_sd, new, mean=0.0):
    is_observed = ~np.isnan(y)
    x, new = (convert_to_mpf(np.reshape(value, (len(value), -1))) for value in (x, new))
    x, origin = x[is_observed], min(x.min(), new.min())

    def build_kernel_matrix(rows, columns):
        linear_trend = (
            DIFFUSE_VARIANCE
            * (1 + (rows - origin) @ (columns - origin).T)
            * bool(kernel.flat_dimension)
        )
        return linear_trend + [
            [evaluate_kernel(kernel, a, b, origin) for b in columns] for a in rows
        ]

    marginal = build_kernel_matrix(x, x) + np.diag(
        convert_to_mpf(np.broadcast_to(noise_sd, len(y))[is_observed]) ** 2
    )
    residual = convert_to_mpf(y[is_observed]) - mean
    return condition_gaussian(
        mean,
        build_kernel_matrix(new, new),
        build_kernel_matrix(new, x),
        marginal,
        residual,
        kernel.flat_dimension,
    )


def count_correct_digits(value, expected, scale):
    """Return −log₁₀ of the largest error relative to `scale`."""
    error = np.max(np.abs(np.asarray(value) - expected) / scale)
    return -np.log10(max(error, 1e-17)) if np.isfinite(error) else -np.inf


def count_digits_by_quantity(fit, expected):
    """Count correct digits by quantity. An expected sd of 0 is scaled by the least positive sd."""
    sd = np.asarray(expected.sd)
    sd = np.where(sd > 0, sd, sd[sd > 0].min(initial=1))
    return {
        "mean": count_correct_digits(fit.mean, expected.mean, np.abs(expected.mean).max() or 1),
        "sd": count_correct_digits(fit.sd, expected.sd, sd),
        "cov": count_correct_digits(fit.cov, expected.cov, np.outer(sd, sd)),
    }


def assert_agrees(fit, expected, prediction=None, min_digits=10, loo=True):
    """Assert the accuracy of the moments, the evidence and the leave-one-out densities."""
    digit_counts = count_digits_by_quantity(fit if prediction is None else prediction, expected)
    log_evidence = expected.log_evidence
    digit_counts["evidence"] = count_correct_digits(
        fit.log_restricted_likelihood, log_evidence, max(1, abs(log_evidence))
    )
    if loo:
        digit_counts["loo"] = (
            count_correct_digits(
                fit.loo().elpd_i.values, expected.loo, np.maximum(1, abs(expected.loo))
            )
            + 1
        )
    assert min(digit_counts.values()) >= min_digits, digit_counts
