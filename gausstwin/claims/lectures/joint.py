"""Claims about jointly Gaussian variables, in blocks x₁ and x₂."""

import numpy as np
from numpy.linalg import det, inv
from scipy.linalg import block_diag
from scipy.special import chdtri

from gausstwin.analytic import Gaussian, population
from gausstwin.claims.claim import ClaimRegistry, Values, generate_empty_instance
from gausstwin.claims.generators import InstanceGenerator
from gausstwin.claims.oracles import compute_grid_moments
from gausstwin.core.arrays import Array

registry = ClaimRegistry("Jointly Gaussian variables")


def _generate_blocks(generator: InstanceGenerator) -> Values:
    n = generator.sample_size()
    size = n + generator.sample_size()
    mean, cov, x = (
        generator.sample_real(size),
        generator.sample_covariance(size),
        generator.sample_real(size),
    )
    return {"mean": mean, "cov": cov, "x": x, "size1": n} | {
        "mean1": mean[:n],
        "mean2": mean[n:],
        "cov11": cov[:n, :n],
        "cov12": cov[:n, n:],
        "cov22": cov[n:, n:],
        "x1": x[:n],
        "x2": x[n:],
    }


def _generate_point(generator: InstanceGenerator) -> Values:
    size = generator.sample_size()
    mean, cov = generator.sample_real(size), generator.sample_covariance(size)
    return {"x": mean + generator.sample_real(size), "mean": mean, "cov": cov}


def _evaluate_density(x: Array, mean: Array, cov: Array) -> Values:
    """`Gaussian.logpdf`, which uses a triangular factor."""
    return {"density": np.exp(Gaussian(mean, cov).logpdf(x))}


@registry.register_claim("mvn-density", "L11", _generate_point, _evaluate_density)
def compute_mvn_density(x: Array, mean: Array, cov: Array) -> float:
    """In d dimensions, f(x) = (2π)^(−d/2) det(Σ)^(−1/2) exp(−½(x − μ)ᵀΣ⁻¹(x − μ))."""
    exponent = -(x - mean) @ inv(cov) @ (x - mean) / 2
    return float((2 * np.pi) ** (-len(x) / 2) * det(cov) ** -0.5 * np.exp(exponent))


def _project_blocks(mean: Array, cov: Array, size1: int) -> Values:
    """The linear maps that keep one block and drop the other."""
    x1, x2 = (Gaussian(mean, cov).map(rows) for rows in np.split(np.eye(len(mean)), [size1]))
    return {"mean1": x1.mean, "cov11": x1.cov, "mean2": x2.mean, "cov22": x2.cov}


@registry.register_claim("mvn-marginal", "F", _generate_blocks, _project_blocks)
def marginalise_mvn(mean: Array, cov: Array, size1: int) -> tuple[Array, ...]:
    """Theorem 1: x₁ ~ N(μ₁, Σ₁₁) and x₂ ~ N(μ₂, Σ₂₂), where x₁ has `size1` entries."""
    return mean[:size1], cov[:size1, :size1], mean[size1:], cov[size1:, size1:]


def _condition_on_x2(mean: Array, cov: Array, size1: int, x2: Array) -> Values:
    """`Gaussian.condition`, which neither inverts nor subtracts covariances."""
    x1 = Gaussian(mean, cov).condition(np.arange(size1, len(mean)), x2)
    return {"mean": x1.mean, "cov": x1.cov}


@registry.register_claim("mvn-conditional", "F, L11", _generate_blocks, _condition_on_x2)
def condition_mvn(
    mean1: Array, mean2: Array, cov11: Array, cov12: Array, cov22: Array, x2: Array
) -> tuple[Array, Array]:
    """Theorem 1: x₁|x₂ ~ N(μ₁ + Σ₁₂Σ₂₂⁻¹(x₂ − μ₂), Σ₁₁ − Σ₁₂Σ₂₂⁻¹Σ₂₁)."""
    return mean1 + cov12 @ inv(cov22) @ (x2 - mean2), cov11 - cov12 @ inv(cov22) @ cov12.T


def _generate_precision_blocks(generator: InstanceGenerator) -> Values:
    instance = _generate_blocks(generator)
    precisions = {"precision11": instance["cov11"], "precision12": instance["cov12"]}
    cov = inv(instance["cov"])
    return instance | precisions | {"cov": (cov + cov.T) / 2}


@registry.register_claim(
    "mvn-conditional-precision", "F", _generate_precision_blocks, _condition_on_x2
)
def condition_mvn_by_precision(
    mean1: Array, mean2: Array, precision11: Array, precision12: Array, x2: Array
) -> tuple[Array, Array]:
    """Theorem 1, with Λ = Σ⁻¹: x₁|x₂ ~ N(μ₁ − Λ₁₁⁻¹Λ₁₂(x₂ − μ₂), Λ₁₁⁻¹)."""
    return mean1 - inv(precision11) @ precision12 @ (x2 - mean2), inv(precision11)


def _generate_uncorrelated_blocks(generator: InstanceGenerator) -> Values:
    instance = _generate_blocks(generator)
    return instance | {"cov": block_diag(instance["cov11"], instance["cov22"])}


@registry.register_claim(
    "uncorrelated-independent", "L11", _generate_uncorrelated_blocks, _evaluate_density
)
def multiply_marginal_densities(
    x1: Array, mean1: Array, cov11: Array, x2: Array, mean2: Array, cov22: Array
) -> float:
    """Jointly Gaussian blocks with Σ₁₂ = 0 are independent: f(x₁, x₂) = f(x₁) f(x₂)."""
    return compute_mvn_density(x1, mean1, cov11) * compute_mvn_density(x2, mean2, cov22)


def _apply_shear(mean: Array, cov: Array, size1: int) -> Values:
    """The slope from a QR factor, and the covariance of the joint mapped by it."""
    slope = population.block_diagonalise(cov, np.arange(size1)).slope
    shear = np.eye(len(cov))
    shear[size1:, :size1] = -slope
    return {"A": slope, "cov": Gaussian(mean, cov).map(shear).cov}


@registry.register_claim("block-diagonalise", "L11", _generate_blocks, _apply_shear)
def block_diagonalise_covariance(cov11: Array, cov12: Array, cov22: Array) -> tuple[Array, Array]:
    """With A = Σ₂₁Σ₁₁⁻¹, (x₁, x₂ − Ax₁) has covariance blockdiag(Σ₁₁, Σ₂₂ − Σ₂₁Σ₁₁⁻¹Σ₁₂)."""
    A = cov12.T @ inv(cov11)
    return A, block_diag(cov11, cov22 - A @ cov12)


def _condition_on_x1(cov: Array, x1: Array) -> Values:
    """`Gaussian.condition` on the first block."""
    x2 = Gaussian(np.zeros(len(cov)), cov).condition(np.arange(len(x1)), x1)
    return {"mean": x2.mean, "cov": x2.cov}


@registry.register_claim("independent-residual", "L11", _generate_blocks, _condition_on_x1)
def condition_by_residual(
    cov11: Array, cov12: Array, cov22: Array, x1: Array
) -> tuple[Array, Array]:
    """With zero means, x₂ = Ax₁ + ε and ε is independent of x₁, so x₂|x₁ ~ N(Ax₁, Cov ε)."""
    A, cov = block_diagonalise_covariance(cov11, cov12, cov22)
    return A @ x1, cov[len(x1) :, len(x1) :]


def _generate_pair(generator: InstanceGenerator) -> Values:
    (mean1, mean2, step), (sd1, sd2), rho = (
        generator.sample_real(3),
        generator.sample_positive(2),
        generator.sample_correlation(),
    )
    cov = np.array([[sd1**2, rho * sd1 * sd2], [rho * sd1 * sd2, sd2**2]])
    x2 = mean2 + (step if generator.use_round_numbers else step * sd2 / 2)
    marginals = {"mean1": mean1, "mean2": mean2, "sd1": sd1, "sd2": sd2}
    return marginals | {"rho": rho, "x2": x2, "cov": cov}


_STANDARD_GRID = np.linspace(-12, 12, 161)


def _evaluate_unnormalised_density(u1: Array, u2: Array | float, rho: float) -> Array:
    """The unnormalised joint density, in standard units."""
    return np.exp(-(u1**2 - 2 * rho * u1 * u2 + u2**2) / (2 - 2 * rho**2))


def _integrate_joint(mean1: float, sd1: float, rho: float) -> Values:
    """Quadrature of the joint density over the plane."""
    mean, variance = compute_grid_moments(
        mean1 + sd1 * _STANDARD_GRID,
        _evaluate_unnormalised_density(_STANDARD_GRID[:, None], _STANDARD_GRID, rho).sum(1),
    )
    return {"mean": mean, "variance": variance}


@registry.register_claim("bivariate-marginal", "F", _generate_pair, _integrate_joint)
def marginalise_bivariate(mean1: float, sd1: float, rho: float) -> tuple[float, float]:
    """Whatever the correlation ρ, integrating x₂ out of a Gaussian pair leaves N(μ₁, σ₁²)."""
    return mean1, sd1**2


def _integrate_slice(
    mean1: float, mean2: float, sd1: float, sd2: float, rho: float, x2: float
) -> Values:
    """Quadrature along a slice of the joint density."""
    mean, variance = compute_grid_moments(
        mean1 + sd1 * _STANDARD_GRID,
        _evaluate_unnormalised_density(_STANDARD_GRID, (x2 - mean2) / sd2, rho),
    )
    return {"mean": mean, "variance": variance}


@registry.register_claim("bivariate-conditional", "F", _generate_pair, _integrate_slice)
def condition_bivariate(
    mean1: float, mean2: float, sd1: float, sd2: float, rho: float, x2: float
) -> tuple[float, float]:
    """For a Gaussian pair, x₁|x₂ ~ N(μ₁ + ρ(σ₁/σ₂)(x₂ − μ₂), σ₁²(1 − ρ²))."""
    return mean1 + rho * sd1 / sd2 * (x2 - mean2), sd1**2 * (1 - rho**2)


def _integrate_example_slice() -> Values:
    """Quadrature along the slice at x₂ = 1."""
    return _integrate_slice(mean1=0, mean2=0, sd1=1, sd2=1, rho=0.8, x2=1)


@registry.register_claim(
    "bivariate-example", "F", generate_empty_instance, _integrate_example_slice
)
def get_bivariate_example() -> tuple[float, float]:
    """For a standardised pair with ρ = 0.8, x₁ given x₂ = 1 is N(0.8, 0.36)."""
    return 0.8, 0.36


def _transform_unit_circle(cov: Array) -> Values:
    """A χ² quantile, and the singular vectors of the Cholesky factor."""
    radius = np.sqrt(chdtri(2, 0.05))
    axes, singular_values, _ = np.linalg.svd(np.linalg.cholesky(cov))
    return {
        "radius": radius,
        "half_lengths": radius * singular_values,
        "slope": axes[1, 0] / axes[0, 0],
    }


@registry.register_claim("contour-95", "F", _generate_pair, _transform_unit_circle)
def compute_95_percent_ellipse(cov: Array) -> tuple[float, Array, float]:
    """In two dimensions, 95% lies within Mahalanobis radius √(−2 log 0.05) = 2.4477.

    The ellipse's axes lie along the eigenvectors of Σ; the longer is given first, with its slope.
    """
    radius = np.sqrt(-2 * np.log(0.05))
    values, vectors = np.linalg.eigh(cov)
    return radius, radius * np.sqrt(values[::-1]), vectors[1, 1] / vectors[0, 1]
