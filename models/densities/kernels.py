"""The kernels' formulas, written apart from those of the closed form so that each checks the other.

A kernel is expanded into a sum of terms, each a product of basic kernels. Distances are formed by
subtraction before anything is scaled, so inputs far from zero lose no precision.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations_with_replacement
from math import comb, factorial, prod
from types import ModuleType

import numpy as np
import pytensor.tensor as pt

from gausstwin import arguments, kernels
from gausstwin.core.arrays import EPS, Array, Matrix, check_memory_limit
from gausstwin.kernels import Kernel
from gausstwin.models.densities.covariance import compute_covariance_root
from gausstwin.models.densities.hyperpriors import Value

type Term = list[Kernel]  # basic kernels, to be multiplied

MAX_MONOMIAL_COUNT = 2000  # with more, a root of the kernel matrix is the shorter basis


def expand_terms(kernel: Kernel) -> list[Term]:
    """The kernel as a sum of products."""
    if isinstance(kernel, kernels.Sum):
        return expand_terms(kernel.left) + expand_terms(kernel.right)
    if isinstance(kernel, kernels.Product):
        return [a + b for a in expand_terms(kernel.left) for b in expand_terms(kernel.right)]
    return [[kernel]]


def compute_amplitude(term: Term) -> Value:
    """The product of the term's amplitudes."""
    return prod(leaf.parameters["amplitude"] for leaf in term)


def has_fixed_shape(term: Term) -> bool:
    """Whether every parameter but the amplitudes is a number."""
    parameters = (item for leaf in term for item in leaf.parameters.items())
    return all(isinstance(value, float) for name, value in parameters if name != "amplitude")


def has_features(term: Term, x: Array) -> bool:
    """Whether the term's covariance is h(x)·h(x′) for a short vector h."""
    return all(_compute_features(leaf, x) is not None for leaf in term)


def compute_covariance(terms: list[Term], x: Array) -> Value:
    """K, which is symbolic if a parameter is."""
    return sum(compute_amplitude(term) ** 2 * _compute_unit_covariance(term, x) for term in terms)


def compute_unit_basis(term: Term, x: Array) -> Array:
    """Φ with Φ Φᵀ = the term's covariance at unit amplitude. Its shape must be fixed."""
    basis = np.ones((len(x), 1))
    for leaf in term:
        H = _compute_features(leaf, x)
        if H is None:
            return compute_covariance_root(np.asarray(_compute_unit_covariance(term, x)), 8 * EPS)[
                0
            ]
        check_memory_limit(basis.size * H.shape[1], "The kernel's features", "use fewer factors")
        basis = (basis[:, :, None] * H[:, None]).reshape(len(x), -1)
    return basis


def compute_flat_basis(kernel: Kernel, x: Array) -> Array:
    """The functions on which the prior is flat, as columns: a spline's level and slope."""
    return np.column_stack([np.ones(len(x)), x[:, 0] - x[:, 0].min()])[:, : kernel.flat_dimension]


def iterate_degenerate_designs(data: arguments.GPArguments, selection: Matrix) -> Iterator[Matrix]:
    """Designs with fewer columns than observations, whose span a process can approach."""
    terms, ones = expand_terms(data.kernel), np.ones((len(data.x), 1))
    if all(has_features(term, data.x) for term in terms):
        bases = [compute_unit_basis(term, data.x) for term in terms]
        yield np.hstack([*bases, ones] if data.mean_is_unknown or data.mean else bases)
        return
    yield selection
    if not all(isinstance(value, float) for value in data.kernel.parameters.values()):
        yield compute_flat_basis(data.kernel, data.x) if data.kernel.flat_dimension else ones


def _compute_unit_covariance(term: Term, x: Array) -> Value:
    alternative = "use analytic.gp, or smooth for an even grid"
    check_memory_limit(len(x) * x.size, f"A dense process on {len(x):,} points", alternative)
    backend = np if has_fixed_shape(term) else pt
    return prod(_compute_leaf_covariance(leaf, x, backend) for leaf in term)


def _compute_leaf_covariance(leaf: Kernel, x: Array, backend: ModuleType) -> Value:
    gaps = x[:, None] - x
    match leaf:
        case kernels.RBF():
            return backend.exp(-0.5 * (gaps**2).sum(axis=-1) / leaf.length_scale**2)
        case kernels.Matern():
            u = np.sqrt((2 * leaf.states - 1) * (gaps**2).sum(axis=-1)) / leaf.length_scale
            return (1, 1 + u, 1 + u + u**2 / 3)[leaf.states - 1] * backend.exp(-u)
        case kernels.Periodic():
            sines = backend.sin(np.pi * gaps / leaf.period)
            return backend.exp(-2 * (sines**2).sum(axis=-1) / leaf.length_scale**2)
        case kernels.Polynomial():
            return (leaf.offset + x @ x.T) ** leaf.degree
        case kernels.CubicSpline():
            # Twice integrated white noise that is 0 at both ends; the flat basis frees the ends.
            span = np.ptp(x)
            t = (x[:, 0] - x.min()) / span
            s, t = np.minimum.outer(t, t), np.maximum.outer(t, t)
            return span**3 * s * (1 - t) * (t * (1 - t) + t - s**2) / 6
    H = _compute_features(leaf, x)
    if H is None:
        raise ValueError(f"kernel holds {leaf!r}, which has no PyMC formula; use Features(h)")
    return H @ H.T


def _compute_features(leaf: Kernel, x: Array) -> Array | None:
    """h(x) for a basic kernel h(x)·h(x′) of unit amplitude; None if there is no short h."""
    match leaf:
        case kernels.Linear():
            return x
        case kernels.Features():
            return leaf.evaluate_features(x)
        case kernels.Polynomial(degree) if comb(x.shape[1] + degree, degree) <= MAX_MONOMIAL_COUNT:
            z = np.column_stack([np.full(len(x), leaf.offset**0.5), x])
            monomials = combinations_with_replacement(range(z.shape[1]), degree)
            return np.column_stack(
                [_count_orderings(m) ** 0.5 * z[:, m].prod(1) for m in monomials]
            )
    return None


def _count_orderings(items: tuple[int, ...]) -> float:
    return factorial(len(items)) / prod(map(factorial, Counter(items).values()))
