"""Claims about noisy interpolation: y = Ax + N(0, σ²I) under the smoothness prior."""

import numpy as np
from numpy.linalg import inv, matrix_rank, norm, solve

from gausstwin import analytic
from gausstwin.claims.claim import ApproximateValue, ClaimRegistry, Values
from gausstwin.claims.generators import InstanceGenerator
from gausstwin.claims.lectures.smoothness import (
    build_linear_basis,
    build_second_differences,
    compute_interpolation_posterior,
    generate_series_with_gaps,
)
from gausstwin.claims.oracles import (
    ZERO_TOLERANCE,
    compute_hessian,
    find_minimiser,
    is_posterior_proper,
)
from gausstwin.core.arrays import Array, Indices

registry = ClaimRegistry("Noisy interpolation")


def build_first_differences(D: int) -> Array:
    """The lecture's G: D − 1 rows, each holding (−1, 1)."""
    return np.diff(np.eye(D), axis=0)


def _generate_node_subset(generator: InstanceGenerator) -> Values:
    D = generator.sample_size(4)
    return {
        "nodes": generator.sample_nodes(D, generator.sample_size()),
        "x": generator.sample_real(D),
    }


def _index_nodes(nodes: Indices, x: Array) -> Values:
    """Indexing x by the nodes."""
    return {"picked": x[nodes]}


@registry.register_claim("selection-matrix", "F", _generate_node_subset, _index_nodes)
def apply_selection_matrix(nodes: Indices, x: Array) -> Array:
    """When A is made of rows of the identity, Ax picks out those nodes (here counted from 0)."""
    return np.eye(len(x))[nodes] @ x


def _generate_noisy_observations(generator: InstanceGenerator) -> Values:
    D = generator.sample_size(3)
    N = int(generator.rng.integers(2, D + 1))
    A = (
        np.eye(D)[generator.sample_nodes(D, N)]
        if generator.use_round_numbers
        else generator.sample_design(N, D, right_factor=build_linear_basis(D))
    )
    hyperparameters = {
        "noise_var": generator.sample_positive(),
        "precision": generator.sample_positive(),
    }
    product = hyperparameters["noise_var"] * hyperparameters["precision"]
    return hyperparameters | {
        "A": A,
        "L": build_second_differences(D),
        "y": generator.sample_real(N),
        "product": product,
    }


def _fit_smoother(A: Array, y: Array, noise_var: float, precision: float) -> Values:
    """The closed form `analytic.smooth`, which never forms LᵀL."""
    x = analytic.smooth(y, A=A, noise_sd=np.sqrt(noise_var), precision=precision)
    return {"mean": x.mean, "cov": x.cov}


@registry.register_claim("noisy-posterior", "F", _generate_noisy_observations, _fit_smoother)
def compute_noisy_posterior(
    A: Array, L: Array, y: Array, noise_var: float, precision: float
) -> tuple[Array, Array]:
    """Theorem 2 gives x|y ~ N(m, S), with S⁻¹ = λLᵀL + AᵀA/σ² and m = SAᵀy/σ²."""
    S = inv(precision * L.T @ L + A.T @ A / noise_var)
    return S @ A.T @ y / noise_var, S


def _generate_binary_design(generator: InstanceGenerator) -> Values:
    A = generator.rng.integers(
        0, 2, (generator.sample_size(1) + generator.choose_option(0, 1), generator.sample_size(3))
    ).astype(float)
    # Rows that are symmetric about the middle do not identify the slope, whatever their number.
    return {"A": generator.choose_option(A, np.maximum(A, A[:, ::-1]))}


def _test_propriety(A: Array) -> Values:
    """Whether `analytic.smooth` finds a posterior."""
    return {"proper": is_posterior_proper(lambda: _fit_smoother(A, np.ones(len(A)), 1, 1))}


@registry.register_claim("noisy-proper", "F", _generate_binary_design, _test_propriety)
def is_noisy_posterior_proper(A: Array) -> bool:
    """The posterior is proper if and only if A·[1, j] has rank 2, so that A identifies lines."""
    return bool(matrix_rank(A @ build_linear_basis(A.shape[1])) == 2)


def _generate_complete_series(generator: InstanceGenerator) -> Values:
    D = generator.sample_size(3)
    y = generator.sample_design(1, D, right_factor=build_second_differences(D).T)[
        0
    ]  # any y but a straight line
    noise_var, precision, other = generator.sample_positive(3)
    return {"y": y, "noise_var": noise_var, "precision": precision, "other_precision": other}


def _compare_fits(y: Array, noise_var: float, precision: float, other_precision: float) -> Values:
    """`analytic.smooth` at both precisions."""
    before, after = (
        analytic.smooth(y, noise_sd=np.sqrt(noise_var), precision=value)
        for value in (precision, other_precision)
    )
    return {
        "smoother": norm(np.diff(after.mean, 2)) < norm(np.diff(before.mean, 2)),
        "surer_everywhere": np.all(after.sd < before.sd),
    }


@registry.register_claim("strong-weak-prior", "F", _generate_complete_series, _compare_fits)
def compare_prior_precisions(precision: float, other_precision: float) -> tuple[bool, bool]:
    """Moving to a larger λ makes ‖Lm‖ and every variance smaller, and a smaller λ does not."""
    return other_precision > precision, other_precision > precision


@registry.register_claim("noisy-mean-uses-lambda", "F", _generate_noisy_observations, _fit_smoother)
def compute_mean_from_product(A: Array, L: Array, y: Array, product: float) -> Array:
    """With noise, λ moves the mean, but only through the product λσ²."""
    return np.asarray(solve(product * L.T @ L + A.T @ A, A.T @ y))


def _fit_extreme_precisions(y: Array) -> Values:
    """`analytic.smooth` with λσ² = 10⁻¹⁴ and 10¹⁴."""
    weak, strong = (analytic.smooth(y, noise_sd=1, precision=value) for value in (1e-14, 1e14))
    return {"weak_prior": weak.mean, "strong_prior": strong.mean}


@registry.register_claim("noisy-limits", "F", generate_series_with_gaps, _fit_extreme_precisions)
def compute_limiting_means(y: Array) -> tuple[Array, Array]:
    """The mean tends to the exact interpolant as λσ² → 0, and the least-squares line as λσ² → ∞.

    NaN in y marks a node that is not observed.
    """
    hidden, L, X = np.isnan(y), build_second_differences(len(y)), build_linear_basis(len(y))
    interpolant = y.copy()
    interpolant[hidden] = compute_interpolation_posterior(
        L[:, hidden], L[:, ~hidden], y[~hidden], precision=1
    )[0]
    return interpolant, X @ np.linalg.lstsq(X[~hidden], y[~hidden])[0]


@registry.register_claim("map-is-mean", "F", _generate_noisy_observations, _fit_smoother)
def find_map_estimate(A: Array, L: Array, y: Array, noise_var: float, precision: float) -> Array:
    """The posterior mean is the MAP: it minimises ‖y − Ax‖²/(2σ²) + ½λ‖Lx‖²."""

    def compute_objective(x: Array) -> float:
        return float(norm(y - A @ x) ** 2 / (2 * noise_var) + precision / 2 * norm(L @ x) ** 2)

    return find_minimiser(compute_objective, A.shape[1])


def _evaluate_lecture_penalty(y: Array, noise_var: float, precision: float) -> Values:
    """`analytic.smooth` at order 1, and the slide's sum taken term by term."""

    def compute_penalty(x: Array) -> float:
        left, right = np.r_[x[0], x[:-1]], np.r_[x[1:], x[-1]]
        return float(precision / 2 * np.sum((x - left) ** 2 + (x - right) ** 2))

    mean = analytic.smooth(y, noise_sd=np.sqrt(noise_var), precision=2 * precision, order=1).mean
    rank = matrix_rank(compute_hessian(compute_penalty, len(y)), tol=ZERO_TOLERANCE)
    return {"mean": mean, "penalty_of_y": compute_penalty(y), "rank": rank}


@registry.register_claim(
    "first-difference-map", "F", _generate_complete_series, _evaluate_lecture_penalty
)
def find_first_difference_map(
    y: Array, noise_var: float, precision: float
) -> tuple[Array, float, int]:
    """With the end values repeated, ½λ∑[(xⱼ − xⱼ₋₁)² + (xⱼ − xⱼ₊₁)²] is λ‖Gx‖², of rank D − 1.

    When every node is observed, the MAP solves (I/σ² + 2λGᵀG)x = y/σ².
    """
    D = len(y)
    G = build_first_differences(D)
    x = solve(np.eye(D) / noise_var + 2 * precision * G.T @ G, y / noise_var)
    return np.asarray(x), float(precision * norm(G @ y) ** 2), D - 1


def _generate_cosine_problem(generator: InstanceGenerator) -> Values:
    return {
        "D": generator.choose_option(50, 100),
        "noise_var": generator.sample_positive(),
        "penalty": generator.sample_positive() / 10,
    }


def _solve_continuous_problem(noise_var: float, penalty: float) -> Values:
    """The solution of the integral's Euler–Lagrange equation, f − σ²λ_c·f″ = y."""
    return {"amplitude": ApproximateValue(1 / (1 + noise_var * penalty * np.pi**2), 2e-4)}


@registry.register_claim("tikhonov", "F", _generate_cosine_problem, _solve_continuous_problem)
def compute_tikhonov_amplitude(D: int, noise_var: float, penalty: float) -> float:
    """With λ = λ_c/(2Δ²), that objective discretises (1/2σ²)∫(f − y)² + ½λ_c∫f′².

    λ_c is `penalty`, and the result is the amplitude fitted to cos πt on D cells of [0, 1].
    """
    step = 1 / D
    y = np.cos(np.pi * step * (np.arange(D) + 0.5))
    x = find_first_difference_map(y, noise_var, penalty / (2 * step**2))[0]
    return float(x @ y / (y @ y))
