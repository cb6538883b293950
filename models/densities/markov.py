"""Matérn and spline processes on a line, as a Markov chain: linear time, and no kernel matrix.

White noise passes through p filters in series, vⱼ′ = vⱼ₊₁ − vⱼ, and v₀ is a Matérn process of
order p − ½. Over a gap τ, in units of length_scale/√(2p − 1), the states decay and gain Gaussian
noise. A spline's two filters only integrate. In both cases s′ = Ts + Cz, with z standard normal,
so the density is that of the innovations z = C⁻¹(s′ − Ts).
"""

from functools import reduce
from operator import add

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import sparse
from scipy.special import comb, gammaln

from gausstwin.core.arrays import LOG_2PI, Array, Indices
from gausstwin.kernels import CubicSpline, Kernel, Matern
from gausstwin.models.densities.priors import LatentStructure, register_latent

type MarkovKernel = Matern | CubicSpline

STATIONARY_GAP = 1e3  # a τ over which T underflows to 0, so that Q is the stationary covariance
SPLINE_POWERS = np.array([[3, 2], [2, 1]])  # a spline's Q is τᵏ/k
# Over a gap g the innovation sd is about (g / length_scale)^(p − ½) of the amplitude.
MIN_INNOVATION = 1e-14  # below this, the rounding of the states dominates the innovation
NEGLIGIBLE_INNOVATION = 1e-11  # below this, two inputs share a state
MAX_NEGLECTED_INNOVATION = 1e-4  # should an unknown length scale be as short as the median gap
TIED_GAP_FRACTION = 1e-8  # of the mean gap; inputs that close differ only by rounding
MAX_SERIES_GAP = 0.25  # below this τ, `SERIES_TERM_COUNT` more terms give Q to full precision
SERIES_TERM_COUNT = 12


def get_markov_terms(kernel: Kernel, x: Array) -> list[MarkovKernel] | None:
    """The kernel's terms if their sum is a Markov process at the inputs x, and otherwise None."""
    terms = [term for term in kernel.terms if isinstance(term, Matern | CubicSpline)]
    is_markov = x.shape[1] == 1 and len(x) > 1 and len(terms) == len(kernel.terms)
    return terms if is_markov and sum(term.flat_dimension for term in terms) <= 2 else None


def choose_state_locations(kernel: Kernel, x: Array) -> Array | None:
    """For each input, its state's distance from the first input; None if no chain is accurate.

    Over a very short gap the innovation is lost in the rounding of the states. So inputs that
    close share one state, and their values follow from it without that innovation.
    """
    terms = get_markov_terms(kernel, x)
    if terms is None:
        return None
    t = x[:, 0] - x[0, 0]
    gaps, extent = np.diff(t), t[-1]
    median_gap = np.median(gaps[gaps > TIED_GAP_FRACTION * gaps.mean()])
    merge_distance, min_gap = np.inf, 0.0
    for term in terms:
        power, length = 1 / (term.states - 0.5), term.parameters.get("length_scale", extent)
        if isinstance(length, float):
            distance = min(length, extent) * NEGLIGIBLE_INNOVATION**power
        else:
            length = np.sqrt(extent * gaps.mean())  # about the default prior's median
            longest = median_gap * MAX_NEGLECTED_INNOVATION**power
            distance = min(extent * NEGLIGIBLE_INNOVATION**power, longest)
        merge_distance = min(merge_distance, distance)
        min_gap = max(min_gap, length * MIN_INNOVATION**power)
    locations = t if gaps.min() > merge_distance else np.floor(t / merge_distance) * merge_distance
    return locations if np.diff(np.unique(locations)).min() > min_gap else None


def add_markov_process(kernel: Kernel, x: Array, locations: Array, offset: float) -> TensorVariable:
    """Add the states at these `locations` to the current model, and return the values at x."""
    terms, remainders = get_markov_terms(kernel, x[:, None]) or [], x - x[0] - locations
    locations, state_index = np.unique(locations, return_inverse=True)
    sizes = [term.states for term in terms]
    count, p, starts = len(locations), sum(sizes), np.cumsum([0, *sizes[:-1]]).tolist()
    blocks = [_build_innovation_rows(term, np.diff(locations)) for term in terms]
    rows = blocks[0]
    if len(blocks) > 1:  # independent chains, as diagonal blocks
        rows = pt.zeros((count, p, 2, p))
        for block, start, size in zip(blocks, starts, sizes, strict=True):
            indices = slice(start, start + size)
            rows = rows[:, indices, :, indices].set(block.reshape((count, size, 2, size)))
    prior = pm.CustomDist.dist(
        rows.reshape((count, p, 2 * p)),
        logp=_compute_logp,
        random=_draw_states,
        signature="(n,p,q)->(n,p)",
        class_name="Markov",
    )
    selection = sparse.kron(sparse.eye_array(count), [np.isin(range(p), starts)], format="csr")
    structure = LatentStructure(prior, basis=selection[state_index], offset=offset)
    states = register_latent(prior, "states", structure)
    if not remainders.any() and count == len(x):
        return reduce(add, (states[:, start] for start in starts))
    weights = [_build_extrapolation_weights(term, remainders[:, None]) for term in terms]
    return (states[state_index] * pt.concatenate(weights, axis=1)).sum(axis=1)


def _compute_logp(states: TensorVariable, rows: TensorVariable) -> TensorVariable:
    """The rows of a step apply to the states before and after it. A row of zeros is flat."""
    p = rows.type.shape[1]
    previous = pt.concatenate([np.zeros((1, p)), states[:-1]])
    z = (rows * pt.concatenate([previous, states], axis=1)[:, None]).sum(axis=-1)
    diagonal = (rows * np.eye(p, 2 * p, p)).sum(axis=-1)
    normalisers = pt.switch(pt.eq(diagonal, 0), 1, diagonal * np.exp(-LOG_2PI / 2))
    return pt.log(normalisers).sum() - (z**2).sum() / 2


def _draw_states(rows: Array, rng: np.random.Generator, size: object) -> Array:
    count, p, _ = rows.shape
    if not rows[0].any(axis=1).all():
        raise NotImplementedError("CubicSpline is improper, so its prior has no draws")
    states = np.zeros((count + 1, p))
    for n, z in enumerate(rng.standard_normal((count, p))):
        states[n + 1] = np.linalg.solve(rows[n, :, p:], z - rows[n, :, :p] @ states[n])
    return states[1:]


def _build_innovation_rows(term: MarkovKernel, gaps: Array) -> TensorVariable:
    """(−C⁻¹T, C⁻¹) for the first location and for each gap, where CCᵀ = Q."""
    p = term.states
    if isinstance(term, CubicSpline):
        tau, is_proper = np.append(1, gaps)[:, None, None], np.append(0.0, np.ones(len(gaps)))
        T, Q = np.triu(tau ** np.eye(2, k=1)), tau**SPLINE_POWERS / SPLINE_POWERS
    else:
        scaled_gaps = np.sqrt(2 * p - 1) * gaps / term.length_scale
        tau = pt.concatenate([np.array([STATIONARY_GAP]), scaled_gaps])
        (T, Q), is_proper = _build_matern_transition(tau, p), np.ones(len(gaps) + 1)
    # Cholesky's elimination on Q, applied to (−T, I) too.
    table = pt.concatenate([Q, -T, np.tile(np.eye(p), (len(is_proper), 1, 1))], axis=2)
    rows = []
    for i in range(p):
        rows.append(table[:, i : i + 1] / pt.sqrt(table[:, i : i + 1, i : i + 1]))
        table = table - rows[i][:, :, :p].mT * rows[i]
    return pt.concatenate(rows, axis=1)[:, :, p:] * is_proper[:, None, None] / term.amplitude


def _build_extrapolation_weights(term: MarkovKernel, gaps: Array) -> TensorVariable:
    """The first row of T."""
    k = np.arange(term.states)
    if isinstance(term, CubicSpline):
        return gaps**k
    rate = np.sqrt(2 * len(k) - 1) / term.length_scale
    return pt.exp(-rate * gaps - gammaln(k + 1)) * gaps**k * rate**k


def _build_matern_transition(tau: TensorVariable, p: int) -> tuple[TensorVariable, TensorVariable]:
    """T and Q at unit amplitude. Both consist of Poisson probabilities."""
    i, j = np.indices((p, p))
    T = _build_poisson_pmf(tau[:, None, None], abs(j - i)) * (j >= i)
    a, b = p - 1 - i, p - 1 - j
    # P(N > a + b) by its series, where 1 − P(N ≤ a + b) would cancel.
    counts = np.arange(2 * p + SERIES_TERM_COUNT)
    above = 1.0 * (counts[:, None] > (a + b).ravel())
    masses = _build_poisson_pmf(2 * tau[:, None], counts)
    tails = pt.switch(tau[:, None] < MAX_SERIES_GAP, masses @ above, 1 - masses @ (1 - above))
    weights = comb(a + b, a) / 2.0 ** (a + b)
    return T, tails.reshape((-1, p, p)) * (weights / weights[0, 0])


def _build_poisson_pmf(rate: TensorVariable, counts: Indices) -> TensorVariable:
    return pt.exp(counts * pt.log(rate) - rate - gammaln(counts + 1))
