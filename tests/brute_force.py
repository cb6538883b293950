"""An oracle for models with two scales: the textbook formulas on a fixed, dense grid.

It shares no code with gausstwin, and states the default priors again from the manual.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

# Of each sd from its prior median. The variance of a log-normal precision lies in a far tail.
HALF_T_LOG_OFFSETS, LOG_NORMAL_LOG_OFFSETS = np.arange(-11, 7, 0.15), np.arange(-20, 7, 0.2)


@dataclass(frozen=True)
class Model:
    """L·x ~ N(0, signal²), y ~ N(A·x, noise²), and `extra` rows (matrix, values, sd)."""

    A: np.ndarray
    y: np.ndarray
    L: np.ndarray
    noise_prior: object  # of the sd, or a given number
    signal_prior: object
    extra: tuple | None = None

    def drop(self, index):
        return replace(self, A=np.delete(self.A, index, 0), y=np.delete(self.y, index))

    def observe(self, matrix, values, sd):
        return replace(self, extra=(np.atleast_2d(matrix), np.atleast_1d(values), sd))

    def integrate(self):
        (noise, noise_weights), (signal, signal_weights) = map(
            build_axis, (self.noise_prior, self.signal_prior)
        )
        noise, signal = (each.ravel() for each in np.meshgrid(noise, signal, indexing="ij"))
        blocks = [(self.L, np.zeros(len(self.L)), signal), (self.A, self.y, noise)]
        if self.extra:
            blocks.append((*self.extra[:2], np.full(len(noise), self.extra[2])))
        system = np.hstack([np.c_[A, y] / sd[:, None, None] for A, y, sd in blocks])
        size = self.A.shape[1]
        upper = np.linalg.qr(system, mode="r")
        root = np.linalg.inv(upper[:, :size, :size])
        log_terms = (
            np.add.outer(noise_weights, signal_weights).ravel()
            - np.square(upper[:, size:, size]).sum(axis=1) / 2
            - sum(len(y) * np.log(sd) for _, y, sd in blocks)
            + np.linalg.slogdet(root).logabsdet
            - (system.shape[1] - size) * np.log(2 * np.pi) / 2
        )
        means = np.matvec(root, upper[:, :size, size])
        weights, log_evidence = special.softmax(log_terms), special.logsumexp(log_terms)
        return Truth(log_evidence, weights, means, root @ root.mT, noise, signal)


@dataclass(frozen=True)
class Truth:
    log_evidence: float
    weights: np.ndarray
    means: np.ndarray
    covs: np.ndarray
    noise: np.ndarray
    signal: np.ndarray

    @property
    def mean(self):
        return self.weights @ self.means

    @property
    def cov(self):
        deviations = self.means - self.mean
        return np.tensordot(self.weights, self.covs, 1) + deviations.T * self.weights @ deviations

    @property
    def sd(self):
        return np.sqrt(self.cov.diagonal())

    def compute_cdf(self, x):
        sds = np.sqrt(self.covs.diagonal(axis1=1, axis2=2))
        return self.weights @ stats.norm.cdf(x, self.means, sds)

    def map(self, matrix, offset=0, noise_sd=0):
        noise = np.reshape(noise_sd, (-1, 1, 1)) ** 2 * np.eye(len(matrix))
        means, covs = self.means @ matrix.T + offset, matrix @ self.covs @ matrix.T + noise
        return replace(self, means=means, covs=covs)


def build_axis(prior):
    """The grid of one sd, and the logarithms of its prior masses."""
    if np.isscalar(prior):
        return np.array([prior]), np.zeros(1)
    offsets = HALF_T_LOG_OFFSETS if isinstance(prior, HalfStudentT) else LOG_NORMAL_LOG_OFFSETS
    values = prior.median() * np.exp(offsets)
    return values, prior.logpdf(values) + np.log(values * np.diff(offsets)[0])


class HalfStudentT:
    def __init__(self, scale):
        self.student = stats.t(3, scale=scale)

    def median(self):
        return self.student.ppf(0.75)

    def logpdf(self, x):
        return np.log(2) + self.student.logpdf(x)


def build_scalar_mean(y, noise_sd=None, prior_sd=None):
    noise_prior = noise_sd or HalfStudentT(np.std(y))
    signal_prior = prior_sd or HalfStudentT(np.sqrt(np.mean(np.square(y))))
    return Model(np.ones((len(y), 1)), np.array(y), np.eye(1), noise_prior, signal_prior)


def build_regression(X, y, noise_sd=None, prior_sd=None):
    """With an intercept. L is scaled, so the evidence is ∏ sd(column) times too small."""
    scales = np.ones(X.shape[1]) if prior_sd else X.std(axis=0)
    L, prior = np.c_[np.zeros(len(scales)), np.diag(scales)], HalfStudentT(np.std(y))
    return Model(np.c_[np.ones(len(y)), X], y, L, noise_sd or prior, prior_sd or prior)


def build_smooth(y, order=2, A=None, noise_sd=None, precision=None):
    observed = ~np.isnan(y)
    A = np.eye(len(y)) if A is None else A
    size, gain = A.shape[1], np.sqrt(np.mean(abs(A).sum(axis=1) ** 2))
    y, log_range = y[observed], np.log(100 * size ** (2 * order - 1))
    median = np.std(y) / gain * np.exp(-log_range / 4)
    signal_prior = stats.lognorm((0.5 + log_range / 4) / 2, scale=median)
    L = np.diff(np.eye(size), order, axis=0) / order
    noise_prior = noise_sd or HalfStudentT(np.std(y))
    return Model(A[observed], y, L, noise_prior, precision**-0.5 if precision else signal_prior)


def assert_matches(result, truth, tolerance=3e-3):
    """Means in sds, relative sds, correlations, and the probabilities below a 95% interval."""
    np.testing.assert_allclose((np.ravel(result.mean) - truth.mean) / truth.sd, 0, atol=tolerance)
    np.testing.assert_allclose(np.ravel(result.sd), truth.sd, rtol=tolerance)
    errors = (result.cov - truth.cov) / np.outer(truth.sd, truth.sd)
    np.testing.assert_allclose(errors, 0, atol=2 * tolerance)
    for end, expected in zip(result.interval(0.95), (0.025, 0.975), strict=True):
        np.testing.assert_allclose(truth.compute_cdf(np.ravel(end)), expected, atol=tolerance / 3)
