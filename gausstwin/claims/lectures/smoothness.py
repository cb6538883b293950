"""Claims about the smoothness prior and exact interpolation.

A grid has D nodes, of which N are observed. x₁ holds the hidden values and x₂ the observed ones,
and L₁ and L₂ are the matching columns of L.
"""

from itertools import pairwise
from math import erf

import numpy as np
from numpy.linalg import inv
from scipy.special import ndtr

from gausstwin import analytic
from gausstwin.claims.claim import ApproximateValue, ClaimRegistry, Values, generate_empty_instance
from gausstwin.claims.generators import InstanceGenerator
from gausstwin.claims.oracles import ZERO_TOLERANCE, compute_hessian, is_posterior_proper
from gausstwin.core.arrays import Array, Indices, Mask

registry = ClaimRegistry("The smoothness prior and exact interpolation")


def build_second_differences(D: int) -> Array:
    """The lecture's L: D − 2 rows, each holding (−½, 1, −½)."""
    return -np.diff(np.eye(D), 2, axis=0) / 2


def build_linear_basis(D: int) -> Array:
    """The columns (1, …, 1) and (1, …, D), which span the straight lines."""
    return np.column_stack([np.ones(D), np.arange(1, D + 1)])


def _generate_interval(generator: InstanceGenerator) -> Values:
    return {"T": generator.sample_positive(), "D": generator.sample_size(2)}


def _compute_right_edges(T: float, D: int) -> Values:
    """The right ends of D equal bins of [0, T]."""
    return {"nodes": np.histogram_bin_edges([], bins=D, range=(0, T))[1:]}


@registry.register_claim("grid", "F", _generate_interval, _compute_right_edges)
def build_grid(T: float, D: int) -> Array:
    """The nodes are at jΔ for j = 1…D, with Δ = T/D, so there is none at 0."""
    return np.arange(1, D + 1, dtype=float) * (T / D)


def generate_series_with_gaps(generator: InstanceGenerator) -> Values:
    """A series that is observed at two nodes or more, and hidden at one or more."""
    N = generator.sample_size(2)
    D = N + generator.sample_size()
    x, L, observed = (
        generator.sample_real(D),
        build_second_differences(D),
        np.isin(np.arange(D), generator.sample_nodes(D, N)),
    )
    return {
        "D": D,
        "x": x,
        "y": np.where(observed, x, np.nan),
        "x2": x[observed],
        "observed": observed,
        "L1": L[:, ~observed],
        "L2": L[:, observed],
        "precision": generator.sample_positive(),
        "other_precision": generator.sample_positive(),
    }


def _subtract_neighbour_means(x: Array) -> Values:
    """Each interior value less the mean of its neighbours, one at a time."""
    return {"noise": np.array([x[j] - np.mean(x[[j - 1, j + 1]]) for j in range(1, len(x) - 1)])}


@registry.register_claim(
    "neighbour-average", "F", generate_series_with_gaps, _subtract_neighbour_means
)
def compute_innovations(x: Array) -> Array:
    """If xⱼ = ½(xⱼ₋₁ + xⱼ₊₁) + εⱼ inside the grid, then ε = Lx, with rows (−½, 1, −½)."""
    return build_second_differences(len(x)) @ x


def _compute_energy(x: Array, precision: float) -> float:
    return float(np.sum(((x[1:-1] - (x[:-2] + x[2:]) / 2) / precision**-0.5) ** 2) / 2)


def _evaluate_innovation_density(x: Array, precision: float) -> Values:
    """The joint density of the independent innovations, and its Hessian."""
    hessian = compute_hessian(lambda series: _compute_energy(series, precision), len(x))
    return {"log_density": -_compute_energy(x, precision), "precision_matrix": hessian}


@registry.register_claim(
    "smoothness-prior", "F", generate_series_with_gaps, _evaluate_innovation_density
)
def evaluate_smoothness_prior(x: Array, precision: float) -> tuple[float, Array]:
    """With εⱼ ~ N(0, 1/λ), log p(x) = −½λ‖Lx‖² plus a constant: the precision is λLᵀL."""
    L = build_second_differences(len(x))
    return -precision / 2 * np.sum((L @ x) ** 2), precision * L.T @ L


def _interpolate_hidden_nodes(y: Array, precision: float) -> Values:
    """The closed form `analytic.interpolate`, at the hidden nodes."""
    hidden = analytic.interpolate(y, precision=precision).marginal(np.flatnonzero(np.isnan(y)))
    return {"mean": hidden.mean, "cov": hidden.cov}


@registry.register_claim("absorb-lambda", "F", generate_series_with_gaps, _interpolate_hidden_nodes)
def absorb_precision(L1: Array, L2: Array, x2: Array, precision: float) -> tuple[Array, Array]:
    """Once L is replaced by √λ·L, the formulas can be written without λ."""
    return compute_interpolation_posterior(
        np.sqrt(precision) * L1, np.sqrt(precision) * L2, x2, precision=1
    )


def _find_null_space(D: int) -> Values:
    """The eigenvectors of the prior's numerical Hessian."""
    values, vectors = np.linalg.eigh(compute_hessian(lambda series: _compute_energy(series, 1), D))
    null_basis = vectors[:, values < ZERO_TOLERANCE]
    return {"rank": D - null_basis.shape[1], "null_projector": null_basis @ null_basis.T}


@registry.register_claim("prior-improper", "F", generate_series_with_gaps, _find_null_space)
def compute_prior_null_space(D: int) -> tuple[int, Array]:
    """LᵀL has rank D − 2: the prior is flat along straight lines, and cannot be normalised."""
    return D - 2, build_linear_basis(D) @ np.linalg.pinv(build_linear_basis(D))


def _generate_few_observations(generator: InstanceGenerator) -> Values:
    D, N = generator.sample_size(4), int(generator.rng.integers(4))
    y = np.full(D, np.nan)
    y[generator.sample_nodes(D, N)] = generator.sample_real(N)
    return {"D": D, "N": N, "y": y}


def _test_propriety(y: Array) -> Values:
    """Whether `analytic.interpolate` finds a posterior."""
    proper = is_posterior_proper(lambda: analytic.interpolate(y, precision=1))
    return {"proper": proper, "hidden": np.isnan(y).sum()}


@registry.register_claim("two-points-proper", "F", _generate_few_observations, _test_propriety)
def is_interpolation_proper(D: int, N: int) -> tuple[bool, int]:
    """The posterior is proper if and only if N ≥ 2 nodes are observed; D − N are hidden."""
    return N >= 2, D - N


def _compute_hessian_blocks(observed: Mask, precision: float) -> Values:
    """Blocks of the prior's numerical Hessian."""
    hessian = compute_hessian(lambda series: _compute_energy(series, precision), len(observed))
    block = {"1": ~observed, "2": observed}
    return {
        f"precision{i}{j}": hessian[np.ix_(block[i], block[j])]
        for i, j in map(tuple, ("11", "12", "22"))
    }


@registry.register_claim(
    "precision-blocks", "F", generate_series_with_gaps, _compute_hessian_blocks
)
def compute_precision_blocks(L1: Array, L2: Array, precision: float) -> tuple[Array, ...]:
    """The blocks of the prior precision are Λᵢⱼ = λLᵢᵀLⱼ."""
    return precision * L1.T @ L1, precision * L1.T @ L2, precision * L2.T @ L2


@registry.register_claim(
    "exact-posterior", "F", generate_series_with_gaps, _interpolate_hidden_nodes
)
def compute_interpolation_posterior(
    L1: Array, L2: Array, x2: Array, precision: float
) -> tuple[Array, Array]:
    """x₁|x₂ ~ N(−(L₁ᵀL₁)⁻¹L₁ᵀL₂x₂, (λL₁ᵀL₁)⁻¹); the mean solves L₁m = −L₂x₂ by least squares."""
    return -inv(L1.T @ L1) @ L1.T @ L2 @ x2, inv(precision * L1.T @ L1)


def _generate_knots(generator: InstanceGenerator) -> Values:
    N = generator.sample_size(2)
    return {"t": generator.sample_nodes(N + 2, N), "values": generator.sample_real(N)}


def _interpolate_on_fine_grid(t: Indices, values: Array) -> Values:
    """`analytic.interpolate` with 500 nodes to each unit of t."""
    nodes, y = 500 * (t - t[0]), np.full(500 * np.ptp(t) + 1, np.nan)
    y[nodes] = values
    mean = analytic.interpolate(y, precision=1).mean
    return {
        "midway": ApproximateValue(mean[(nodes[:-1] + nodes[1:]) // 2], 1e-4),
        "at_data": mean[nodes],
    }


@registry.register_claim("exact-through-data", "F", _generate_knots, _interpolate_on_fine_grid)
def evaluate_natural_spline(t: Indices, values: Array) -> tuple[Array, Array]:
    """The mean interpolates the data, and on a fine grid it is their natural cubic spline.

    Through two points that is a straight line.
    """
    from scipy.interpolate import CubicSpline

    return CubicSpline(t, values, bc_type="natural")((t[:-1] + t[1:]) / 2), values


def _compare_fits(y: Array, precision: float, other_precision: float) -> Values:
    """`analytic.interpolate` at both precisions."""
    before, after = (
        _interpolate_hidden_nodes(y, precision),
        _interpolate_hidden_nodes(y, other_precision),
    )
    return {
        "cov_ratio": np.linalg.norm(after["cov"]) / np.linalg.norm(before["cov"]),
        "mean_shift": np.abs(after["mean"] - before["mean"]).max(),
    }


@registry.register_claim("exact-mean-ignores-lambda", "F", generate_series_with_gaps, _compare_fits)
def compute_precision_effect(precision: float, other_precision: float) -> tuple[float, float]:
    """Changing λ scales the covariance as 1/λ, and does not move the mean."""
    return precision / other_precision, 0


def _simulate_coverage() -> Values:
    """The normal distribution function, and 20,000 simulated curves."""
    y = np.full(150, np.nan)
    y[7::15] = 0
    hidden = analytic.interpolate(y, precision=1).marginal(np.flatnonzero(np.isnan(y)))
    inside = np.abs(hidden.sample(20_000, rng=0)) < 2 * hidden.sd
    return {
        "each_node": ndtr(2) - ndtr(-2),
        "whole_curve": ApproximateValue(inside.all(1).mean(), 0.015),
    }


@registry.register_claim("pointwise-band", "F", generate_empty_instance, _simulate_coverage)
def compute_band_coverage() -> tuple[float, float]:
    """Mean ± 2 sd holds each node with probability 0.9545, but far fewer whole curves.

    With 150 nodes, of which 8, 23, …, 143 are observed, it holds about 28% of them.
    """
    return erf(2 / np.sqrt(2)), 0.28


def _generate_long_gaps(generator: InstanceGenerator) -> Values:
    D = generator.sample_size(8)
    return {
        "observed": np.isin(
            np.arange(D),
            generator.sample_nodes(D, generator.sample_size(2) + generator.choose_option(0, 1)),
        )
    }


def _measure_variance_profile(observed: Mask) -> Values:
    """The standard deviations from `analytic.interpolate`."""
    sd = analytic.interpolate(np.where(observed, 0, np.nan), precision=1).sd
    nodes, increases = np.flatnonzero(observed), np.diff(sd) > ZERO_TOLERANCE
    maxima = increases[:-1] & ~increases[1:]
    return {
        "at_data": sd[nodes] ** 2,
        "humps": np.array([maxima[left : right - 1].sum() for left, right in pairwise(nodes)]),
        "rises_beyond": increases[nodes[-1] :].all() and not increases[: nodes[0]].any(),
        "distance_of_widest": np.abs(nodes - sd.argmax()).min(),
    }


@registry.register_claim(
    "variance-away-from-data", "F", _generate_long_gaps, _measure_variance_profile
)
def compute_variance_profile(observed: Mask) -> tuple[Array, Array, bool]:
    """The variance is 0 at the data, has one maximum in each gap, and grows beyond the data."""
    nodes = np.flatnonzero(observed)
    return np.zeros(len(nodes)), np.where(np.diff(nodes) > 1, 1.0, 0.0), True


def _generate_fine_step(generator: InstanceGenerator) -> Values:
    step = generator.choose_option(0.05, 0.02, 0.01)
    return {
        "step": step,
        "bending": generator.sample_positive(),
        "precision": generator.sample_positive(),
    }


def _compare_grids(step: float, bending: float, precision: float) -> Values:
    """A sampled sine, and the middle variance of a series with fixed ends, on two grids."""

    def compute_middle_variance(cell_count: int) -> float:
        y = np.r_[0, np.full(cell_count - 1, np.nan), 0]
        return float(analytic.interpolate(y, precision=precision).sd[cell_count // 2] ** 2)

    cell_count = round(1 / step)
    sine = np.sqrt(2 * bending) / np.pi**2 * np.sin(np.linspace(0, np.pi, cell_count + 1))
    roughness = 2 * _compute_energy(sine, 1)
    matching = (
        precision * compute_middle_variance(2 * cell_count) / compute_middle_variance(cell_count)
    )
    return {
        "roughness": ApproximateValue(roughness, roughness / 100),
        "precision_at_half_step": ApproximateValue(matching, matching / 100),
    }


@registry.register_claim("lambda-depends-on-grid", "F", _generate_fine_step, _compare_grids)
def compute_grid_scaling(step: float, bending: float, precision: float) -> tuple[float, float]:
    """‖Lx‖² ≈ (Δ³/4)∫f″², where `bending` is the integral: one prior needs λ ∝ Δ⁻³."""
    return step**3 / 4 * bending, precision * 2**3
