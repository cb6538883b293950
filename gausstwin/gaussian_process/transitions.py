"""Markov kernels in state-space form: state′ = A·state + noise, with f as the first state.

A Matérn process with p states is white noise passed p times through the same leaky integrator,
and a cubic spline is the same with no leak. Every entry of A and of the noise's covariance is
then a sum of positive terms. A few features may be added, as constant states.
"""

from collections.abc import Sized
from math import comb, factorial

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.core.jit import compile_lazily
from gausstwin.kernels import CubicSpline, Kernel, Matern, Polynomial
from gausstwin.linalg.kalman import MAX_STATES, add_states_to_first

_RECIPROCAL_FACTORIALS = np.array([1 / factorial(k) for k in range(32)])


def _count_term_states(term: Kernel, x: Array) -> int | None:
    if isinstance(term, Matern | CubicSpline):
        return term.states
    columns = term.compute_feature_columns(x[:1], np.asarray)
    return None if columns is None else len(columns)


def count_states(kernel: Kernel, x: Array) -> int:
    """The size of the state; 0 if some term has no state-space form."""
    counts = [_count_term_states(term, x) for term in kernel.terms]
    return 0 if None in counts else sum(count or 0 for count in counts)


def is_markov(kernel: Kernel, x: Array) -> bool:
    """Whether the filter applies at sorted inputs x. Far from 0 it would round powers of x away."""
    if x.shape[1] > 1 or not 0 < count_states(kernel, x) <= MAX_STATES:
        return False
    degree = sum(leaf.degree for leaf in kernel.leaves if isinstance(leaf, Polynomial))
    if degree < 2 or len(x) < 2:
        return True
    return bool(np.abs(x[[0, -1]]).max() <= 1e6 ** (1 / degree) * (x[-1, 0] - x[0, 0]))


@compile_lazily
def _compute_incomplete_gammas(v: Array, decay: Array, count: int) -> Array:
    """Row m is P(m + 1, v) = e⁻ᵛ·∑ vᵏ/k! over k > m, where `decay` is e⁻ᵛ."""
    rows = np.empty((count + 1, len(v)))
    for m in range(count + 1):  # first the single terms e⁻ᵛ·vᵐ/m!, and their sum
        term, previous = rows[m], rows[m - 1] if m else decay
        for i in range(len(v)):
            term[i] = previous[i] * v[i] * (1 / m) if m else decay[i]
    last, ratios = rows[count], _RECIPROCAL_FACTORIALS[count:] / _RECIPROCAL_FACTORIALS[count]
    head = np.zeros(len(v))
    for m in range(count):
        head += rows[m]
    for i in range(len(v)):
        series = 0.0
        for k in range(17, -1, -1):
            series = series * v[i] + ratios[k]
        last[i] = last[i] * series if v[i] < 1 + count // 4 else 1 - head[i]
    for m in range(count - 1, 0, -1):
        rows[m] += rows[m + 1]
    return rows[1:]


def _fill_matern(kernel: Matern, gaps: Array, A: Array, noise: Array) -> None:
    p = kernel.states
    u = np.minimum(gaps * (np.sqrt(2 * p - 1) / kernel.length_scale), 300)
    term = np.exp(-u)
    gammas = _compute_incomplete_gammas(2 * u.ravel(), np.square(term).ravel(), 2 * p - 1)
    gammas = gammas.reshape(-1, *u.shape)
    unit = kernel.amplitude**2 / comb(2 * p - 2, p - 1)
    for lag in range(p):
        term = term * (u / lag) if lag else term
        for i in range(p - lag):
            A[i, i + lag], power = term, 2 * (p - 1 - i) - lag
            factor = unit * comb(power, p - 1 - i) * 2 ** (2 * i + lag)
            np.multiply(gammas[power], factor, out=noise[i + lag, i])
    for j in range(p - 1):  # L·D·Lᵀ, in place
        for i in range(p - 1, j, -1):
            multiplier = noise[i, j] / noise[j, j]
            noise[i, j + 1 : i + 1] -= multiplier * noise[j + 1 : i + 1, j]
            noise[i, j] = multiplier


def _fill_spline(kernel: CubicSpline, gaps: Array, A: Array, noise: Array) -> None:
    slope_variance = kernel.amplitude**2 * gaps
    A[0, 0], A[0, 1], A[1, 1] = 1, gaps, 1
    noise[0, 0], noise[1, 0], noise[1, 1] = (
        slope_variance * gaps**2 / 3,
        1.5 / gaps,
        slope_variance / 4,
    )


def build_transitions(
    kernel: Kernel, x: Array, states: Sized, diffuse: tuple[float, float] | None, count: int = 1
) -> tuple[Array, Array]:
    """A and the noise's factor, each (size, size, count·(len(x) − 1)), for the steps between x.

    With `diffuse`, the first step draws the state from its prior instead, and a spline's level and
    slope get those variances. Then `kernel` may be a batch with parameters of shape (count, 1),
    whose series follow one another. A factor holds L below its diagonal, and D on it.
    """
    gaps, size = x[1:] - x[:-1], len(states)
    if diffuse:
        gaps[0] = np.inf
    A, noise = np.zeros((2, size, size, count, len(gaps)))
    # Flat states go first, where the filter's rounding cannot leak their variance into others.
    terms = sorted(
        kernel.terms, key=lambda term: (not term.flat_dimension, not isinstance(term, Matern))
    )
    loadings, start = np.zeros((size, count, len(x) if len(terms) > 1 else 0)), 0
    for term in terms:
        if isinstance(term, Matern | CubicSpline):
            block = slice(start, start + term.states)
            loadings[start] = 1
        if isinstance(term, Matern):
            _fill_matern(term, gaps, A[block, block], noise[block, block])
        elif isinstance(term, CubicSpline):
            _fill_spline(term, gaps, A[block, block], noise[block, block])
            if diffuse:
                A[block, block, :, 0] = 0
                noise[block, block, :, 0] = np.diag(diffuse)[..., None] * (start == 0)
        else:
            columns = term.compute_feature_columns(x[:, None], np.asarray) or []
            block = slice(start, start + len(columns))
            for i, column in enumerate(columns, start):
                loadings[i], A[i, i], noise[i, i, :, 0] = column, 1, bool(diffuse)
        start = block.stop
    A, noise = A.reshape(size, size, -1), noise.reshape(size, size, -1)
    if len(terms) > 1:
        loadings = np.hstack([loadings[:, 0, :1], loadings[:, :, 1:].reshape(size, -1)])
        add_states_to_first(states, A, noise, loadings)
    return A, noise
