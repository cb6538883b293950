"""Posteriors from the textbook's dense formulas, for matrices written out in full."""

from typing import NamedTuple

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats


class ReferencePosterior(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray
    log_integral: float
    selectors: dict  # a name's index into x, or its (matrix, offset)
    is_proper: bool

    def compute_moments(self, name):
        selector = self.selectors[name]
        matrix, offset = (
            selector if isinstance(selector, tuple) else (np.eye(len(self.mean))[selector], 0)
        )
        variance = np.einsum("...i,ij,...j->...", matrix, self.cov, matrix)
        return matrix @ self.mean + offset, np.sqrt(np.maximum(variance, 0))


def build_covariance(cov, size):
    return cov if np.ndim(cov) == 2 else np.diag(np.broadcast_to(cov, size).astype(float))


def condition_gaussian(mean, cov, A, y, noise, /, **selectors):
    """x ~ N(mean, cov) and y ~ N(Ax, noise), in covariance form."""
    A, y = np.atleast_2d(A), np.ravel(y)
    mean, cov = np.broadcast_to(mean, A.shape[1]), build_covariance(cov, A.shape[1])
    marginal_cov = A @ cov @ A.T + build_covariance(noise, len(y))
    gain = np.linalg.solve(marginal_cov, A @ cov).T
    log_evidence = stats.multivariate_normal(A @ mean, marginal_cov).logpdf(y)
    return ReferencePosterior(
        mean + gain @ (y - A @ mean), cov - gain @ A @ cov, log_evidence, selectors, True
    )


def integrate_quadratic(
    precision, constant, A, y, variance, *, shift=0, is_proper=False, **selectors
):
    """log p(x) = constant − ½xᵀ·precision·x + shiftᵀx, and y ~ N(Ax, variance·I)."""
    cov = np.linalg.inv(precision + A.T @ A / variance)
    mean = cov @ (shift + A.T @ y / variance)
    maximum = constant - mean @ precision @ mean / 2 + np.sum(shift * mean)
    maximum += stats.norm(A @ mean, variance**0.5).logpdf(y).sum()
    return ReferencePosterior(
        mean, cov, maximum + np.linalg.slogdet(2 * np.pi * cov)[1] / 2, selectors, is_proper
    )


def compute_errors(posterior, expected):
    """Return the largest relative errors of the means, of the sds and of the evidence."""
    max_errors = [0.0, 0.0]
    for name in expected.selectors:
        (mean, sd), actual = expected.compute_moments(name), posterior[name]
        assert actual.shape == mean.shape, name
        is_constant = sd < 1e-7  # the subtraction above leaves this much of an sd of 0
        assert_allclose(actual.sd[is_constant], 0, atol=1e-12)
        max_errors[0] = max(
            max_errors[0], np.max(np.abs(actual.mean - mean) / (np.abs(mean) + sd + is_constant))
        )
        max_errors[1] = max(
            max_errors[1], np.max(np.abs(actual.sd - sd) / (sd + is_constant) * ~is_constant)
        )
    evidence = posterior.log_evidence if expected.is_proper else posterior.log_restricted_likelihood
    return [*max_errors, abs(evidence - expected.log_integral) / max(abs(expected.log_integral), 1)]
