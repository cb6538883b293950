"""A two-filter smoother for a random walk of order 1 or 2, in linear time and memory.

The filter state at a node is (m, p, s, g, d): level ~ N(m, p), and given the level,
slope ~ N(s + g·(level − m), d). Each variance is then a sum or a ratio of positive terms, so it
is accurate at any prior precision. At order 1 there is no slope. Throughout, q is the variance of
a difference of that order and r is a noise variance.
"""

import math
from functools import cached_property

import numpy as np
from scipy import sparse

from gausstwin.core.arrays import Array
from gausstwin.core.jit import compile_inline, compile_lazily
from gausstwin.linalg.base import Solver
from gausstwin.linalg.systems import LogLikelihoodTerms, TriangularForm

type FilterState = tuple[float, float, float, float, float]

# An initial variance this many times any other variance equals a flat prior to the last bit.
DIFFUSE_VARIANCE_RATIO = 1e50
MAX_PRODUCT = 1e100  # a running product of variances is rescaled long before it can overflow


@compile_inline
def _update_state(state: FilterState, y: float, r: float) -> FilterState:
    """Condition the state on the observation y, unless it is NaN."""
    m, p, s, g, d = state
    if math.isnan(y):
        return state
    gain = p / (p + r)
    correction = gain * (y - m)
    return m + correction, gain * r, s + g * correction, g, d


@compile_inline
def _predict_state(state: FilterState, q: float, order: int) -> FilterState:
    """Propagate the state to the next node."""
    m, p, s, g, d = state
    if order == 1:
        return m, p + q, 0.0, 0.0, d
    d += q
    cross_covariance = (1 + g) * p
    next_variance = (1 + g) * cross_covariance + d
    g = (g * cross_covariance + d) / next_variance
    return m + s, next_variance, s, g, p * (d / next_variance)


@compile_inline
def _combine_filters(
    left: FilterState, right: FilterState, y: float, r: float, q: float
) -> tuple[float, float]:
    """Compute a node's mean and sd from both filters, the difference at the node, and its y."""
    (m, p, s, g, d), (m2, p2, s2, g2, d2) = left, right
    if p2 < p:  # expand about the side with the smaller variance
        m, p, s, g, m2, p2, s2, g2 = m2, p2, s2, g2, m, p, s, g
    other_precision, coupling = 1 / p2, (g + g2) / (d + d2 + q)
    variance = 1 / (1 / p + other_precision + coupling * (g + g2))
    mean = m + variance * (other_precision * (m2 - m) - coupling * (s + s2 + g2 * (m - m2)))
    mean, variance, _, _, _ = _update_state((mean, variance, 0.0, 0.0, 0.0), y, r)
    return mean, math.sqrt(variance)


@compile_inline
def _get_noise_variance(noise_sd: Array, j: int) -> float:
    return float(noise_sd[min(j, len(noise_sd) - 1)] ** 2)


@compile_lazily
def _run_smoother(
    y: Array, noise_sd: Array, q: float, order: int, start: FilterState, centre: float,
    uses_observation: bool, mean: Array, sd: Array, slope_states: Array,
) -> None:  # fmt: skip
    """Run a filter from each end. Each stores its states in the outputs until the other arrives."""
    size, left, right = len(y), start, start
    for i in range(size):
        j = size - 1 - i
        for node, state in ((i, left), (j, right)):
            if i < j:
                mean[node], sd[node] = state[:2]
                slope_states[node, 0], slope_states[node, 1], slope_states[node, 2] = state[2:]
                continue
            s, g, d = slope_states[node, 0], slope_states[node, 1], slope_states[node, 2]
            other = (mean[node], sd[node], s, g, d)
            observation = y[node] - centre if uses_observation else np.nan
            r = _get_noise_variance(noise_sd, node)
            if i == j:
                state, other = left, right
            level, sd[node] = _combine_filters(state, other, observation, r, q)
            mean[node] = y[node] if sd[node] == 0 else level + centre
        left = _predict_state(
            _update_state(left, y[i] - centre, _get_noise_variance(noise_sd, i)), q, order
        )
        right = _predict_state(
            _update_state(right, y[j] - centre, _get_noise_variance(noise_sd, j)), q, order
        )


@compile_lazily
def _compute_likelihood_terms(
    y: Array,
    noise_sd: Array,
    noise_factors: Array,
    q: Array,
    order: int,
    diffuse_variance: Array,
    centre: float,
) -> tuple[Array, Array, int]:
    """Run one filter for each entry of q, with noise variances `noise_factors`·noise_sd².

    The loop over filters is innermost, so with SIMD sixteen cost little more than one.
    """
    m, s, g = np.zeros(len(q)), np.zeros(len(q)), np.zeros(len(q))
    p, d = diffuse_variance.copy(), diffuse_variance.copy()
    sum_of_squares, log_det, product = np.zeros(len(q)), np.zeros(len(q)), np.ones(len(q))
    degrees_of_freedom = -order
    for i in range(len(y)):
        observation, r, needs_rescaling = y[i] - centre, _get_noise_variance(noise_sd, i), False
        if not math.isnan(observation):
            degrees_of_freedom += 1
            for k in range(len(q)):
                innovation_variance = p[k] + r * noise_factors[k]
                sum_of_squares[k] += (observation - m[k]) ** 2 / innovation_variance
                product[k] *= innovation_variance
                needs_rescaling |= (product[k] < 1 / MAX_PRODUCT) | (product[k] > MAX_PRODUCT)
            if degrees_of_freedom <= 0:  # these observations determine the diffuse initial state
                for k in range(len(q)):
                    sum_of_squares[k], needs_rescaling = 0.0, True
                    product[k] /= diffuse_variance[k]
        for k in range(len(q) * needs_rescaling):
            product[k], exponent = math.frexp(product[k])  # integers add without rounding
            log_det[k] += exponent
        for k in range(len(q)):
            state = _update_state((m[k], p[k], s[k], g[k], d[k]), observation, r * noise_factors[k])
            m[k], p[k], s[k], g[k], d[k] = _predict_state(state, q[k], order)
    for k in range(len(q)):
        log_det[k] = log_det[k] * math.log(2) + math.log(product[k])
    return sum_of_squares, log_det, degrees_of_freedom


@compile_lazily
def _compute_backward_coefficients(
    y: Array, noise_sd: Array, q: float, order: int, state: FilterState
) -> Array:
    """Compute (a, 1 − a, b, c) with xⱼ₊₁ − xⱼ = a·xⱼ₊₁ + b·(xⱼ₊₂ − xⱼ₊₁) − c·zⱼ, for centred x."""
    coefficients = np.zeros((len(y), 4))
    for j in range(len(y)):
        state = _update_state(state, y[j], _get_noise_variance(noise_sd, j))
        p, cross_covariance = state[1], (1 + state[3]) * state[1]
        state = _predict_state(state, q, order)
        _, next_variance, _, g, d = state
        if j == len(y) - 1:
            a, complement, b, variance = 0.0, 1.0, 0.0, p
        elif order == 1:
            a, complement, b, variance = (
                q / next_variance,
                p / next_variance,
                0.0,
                q * (p / next_variance),
            )
        elif j == len(y) - 2:
            a, complement, b, variance = g, cross_covariance / next_variance, 0.0, d
        else:
            b, noise_fraction = d / (d + q), q / (d + q)
            a, variance = g * noise_fraction, q * b
            complement = b + noise_fraction * (cross_covariance / next_variance)
        coefficients[j, 0], coefficients[j, 1] = a, complement
        coefficients[j, 2], coefficients[j, 3] = b, math.sqrt(variance)
    return coefficients


@compile_lazily
def _apply_root(coefficients: Array, z: Array) -> None:
    """Overwrite each row of z with S·row. Separate recursions avoid cancellation."""
    for row in z:
        level = slope = 0.0
        for j in range(len(row) - 1, -1, -1):
            increment = coefficients[j, 2] * slope - coefficients[j, 3] * row[j]
            level, slope = (
                coefficients[j, 1] * level - increment,
                coefficients[j, 0] * level + increment,
            )
            row[j] = level


@compile_lazily
def _apply_root_transpose(coefficients: Array, v: Array) -> None:
    for row in v:
        level = slope = 0.0
        for j in range(len(row)):
            level += row[j]
            increment = slope - level
            row[j] = -coefficients[j, 3] * increment
            level, slope = (
                coefficients[j, 1] * level + coefficients[j, 0] * slope,
                coefficients[j, 2] * increment,
            )


class RandomWalkSolver(Solver):
    """The posterior of x, with differences of some `order` N(0, step_sd²) and y ~ N(x, noise_sd²).

    `noise_sd` has one entry or one per node. There must be at least `order` observations.
    """

    def __init__(self, y: Array, noise_sd: Array, step_sd: float, order: int) -> None:
        self.size = self.noise_dimension = len(y)
        diffuse_variance = DIFFUSE_VARIANCE_RATIO * max(step_sd, float(noise_sd.max())) ** 2
        self._parameters = (
            y,
            noise_sd,
            step_sd**2,
            order,
            (0.0, diffuse_variance, 0.0, 0.0, diffuse_variance),
        )
        self._centre = float(y[0] if y[0] == y[0] else y[np.argmin(np.isnan(y))])

    def compute_moments(self, use_own_observation: bool = True) -> tuple[Array, Array]:
        """Compute each node's mean and sd, with or without its own observation."""
        mean, sd = np.empty(self.size), np.empty(self.size)
        _run_smoother(
            *self._parameters, self._centre, use_own_observation, mean, sd, np.empty((self.size, 3))
        )
        return mean, sd

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self.compute_moments()

    @property
    def mean(self) -> Array:
        """The mean."""
        return self._moments[0]

    @property
    def sd(self) -> Array:
        """The marginal sds."""
        return self._moments[1]

    @cached_property
    def evidence(self) -> LogLikelihoodTerms:
        """The terms of the restricted log likelihood."""
        terms = self.compute_scaled_evidence(np.ones(1), np.ones(1))
        return LogLikelihoodTerms(terms.sum_of_squares[0], terms.log_det[0], terms.residual_dof)

    def compute_scaled_evidence(self, noise_scale: Array, step_scale: Array) -> LogLikelihoodTerms:
        """Compute `evidence` for each pair of multipliers of the noise sds and the step sd."""
        y, noise_sd, step_variance, order, _ = self._parameters
        noise_factors = noise_scale**2 + 0 * step_scale  # broadcast to a contiguous array
        q = step_variance * step_scale**2 + 0 * noise_scale
        diffuse_variance = DIFFUSE_VARIANCE_RATIO * np.maximum(
            q, noise_factors * noise_sd.max() ** 2
        )
        return LogLikelihoodTerms(
            *_compute_likelihood_terms(
                y, noise_sd, noise_factors, q, order, diffuse_variance, self._centre
            )
        )

    @cached_property
    def _coefficients(self) -> Array:
        return _compute_backward_coefficients(*self._parameters)

    def apply_covariance_root(self, z: Array) -> Array:
        """Compute S z."""
        _apply_root(self._coefficients, rows := np.array(z.T, dtype=float, order="C"))
        return rows.T

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Compute Sᵀv."""
        _apply_root_transpose(self._coefficients, rows := np.array(v.T, dtype=float, order="C"))
        return rows.T

    def get_triangular_form(self) -> TriangularForm:
        """Return the triangular form, which has two superdiagonals."""
        _, complement, b, sd = self._coefficients.T
        bands = [np.ones(self.size), -(complement + b)[:-1], b[:-2]]
        upper = sparse.diags_array(bands, offsets=(0, 1, 2), format="csr")
        return TriangularForm(upper, sd.copy(), np.arange(self.size))
