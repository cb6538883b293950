"""Claims about linear Gaussian systems. R is the noise covariance, Σ₀ the prior's."""

import numpy as np
from numpy.linalg import inv
from scipy.linalg import block_diag

from gausstwin import analytic
from gausstwin.analytic import Gaussian, population
from gausstwin.claims.claim import ClaimRegistry, Values
from gausstwin.claims.generators import InstanceGenerator
from gausstwin.claims.lectures.joint import compute_mvn_density
from gausstwin.claims.oracles import find_minimiser
from gausstwin.core.arrays import Array

registry = ClaimRegistry("Linear Gaussian systems")


def _generate_system(generator: InstanceGenerator) -> Values:
    n, d = generator.sample_size(), generator.sample_size()
    A, b, x = generator.sample_real(n, d), generator.sample_real(n), generator.sample_real(d)
    prior = {"prior_mean": generator.sample_real(d), "prior_cov": generator.sample_covariance(d)}
    return prior | {
        "A": A,
        "b": b,
        "x": x,
        "y": generator.sample_real(n),
        "noise_cov": generator.sample_covariance(n),
    }


def _build_joint(A: Array, b: Array, prior_mean: Array, prior_cov: Array, R: Array) -> Gaussian:
    """(x, y) as a linear map of the independent pair (x, ε)."""
    n, d = A.shape
    sources = Gaussian(np.r_[prior_mean, np.zeros(n)], block_diag(prior_cov, R))
    return sources.map(np.block([[np.eye(d, d + n)], [A, np.eye(n)]]), np.r_[np.zeros(d), b])


def _condition_on_x(
    A: Array, b: Array, x: Array, prior_mean: Array, prior_cov: Array, noise_cov: Array
) -> Values:
    """The joint of x and Ax + b + ε, conditioned on x."""
    y = _build_joint(A, b, prior_mean, prior_cov, noise_cov).condition(np.arange(len(x)), x)
    return {"mean": y.mean, "cov": y.cov}


@registry.register_claim("additive-noise-form", "F", _generate_system, _condition_on_x)
def compute_observation_moments(
    A: Array, b: Array, x: Array, noise_cov: Array
) -> tuple[Array, Array]:
    """If y = Ax + b + ε, with ε ~ N(0, R) independent of x, then y|x ~ N(Ax + b, R)."""
    return A @ x + b, noise_cov


def _fit_linear_system(
    A: Array, b: Array, y: Array, prior_mean: Array, prior_cov: Array, noise_cov: Array
) -> Values:
    """The closed form `analytic.linear_system`, which inverts nothing."""
    x = analytic.linear_system(
        A, y, b=b, prior_mean=prior_mean, prior_cov=prior_cov, noise_cov=noise_cov
    )
    return {"mean": x.mean, "cov": x.cov}


@registry.register_claim("linear-gaussian-posterior", "F", _generate_system, _fit_linear_system)
def compute_linear_posterior(
    A: Array, b: Array, y: Array, prior_mean: Array, prior_cov: Array, noise_cov: Array
) -> tuple[Array, Array]:
    """Theorem 2: x|y ~ N(m, S), with S⁻¹ = Σₓ⁻¹ + AᵀR⁻¹A and m = S(AᵀR⁻¹(y − b) + Σₓ⁻¹μₓ)."""
    S = inv(inv(prior_cov) + A.T @ inv(noise_cov) @ A)
    return S @ (A.T @ inv(noise_cov) @ (y - b) + inv(prior_cov) @ prior_mean), S


def _compute_normaliser(
    A: Array, b: Array, y: Array, prior_mean: Array, prior_cov: Array, noise_cov: Array
) -> Values:
    """The moments of Ax + b + ε, and the integral of prior × likelihood."""
    joint = _build_joint(A, b, prior_mean, prior_cov, noise_cov)
    observations = joint.marginal(len(prior_mean) + np.arange(len(y)))
    x = analytic.linear_system(
        A, y, b=b, prior_mean=prior_mean, prior_cov=prior_cov, noise_cov=noise_cov
    )
    return {"mean": observations.mean, "cov": observations.cov, "log_evidence": x.log_evidence}


@registry.register_claim("linear-gaussian-evidence", "F", _generate_system, _compute_normaliser)
def compute_linear_evidence(
    A: Array, b: Array, y: Array, prior_mean: Array, prior_cov: Array, noise_cov: Array
) -> tuple[Array, Array, float]:
    """Theorem 2: y ~ N(Aμₓ + b, R + AΣₓAᵀ), and this density normalises Bayes' rule."""
    mean, cov = A @ prior_mean + b, noise_cov + A @ prior_cov @ A.T
    return mean, cov, np.log(compute_mvn_density(y, mean, cov))


def _generate_observations(generator: InstanceGenerator) -> Values:
    y = generator.sample_real(generator.sample_size())
    precisions = {
        "prior_precision": generator.sample_positive(),
        "noise_precision": generator.sample_positive(),
    }
    return precisions | {
        "prior_mean": generator.sample_real(),
        "y": y,
        "y_mean": y.mean(),
        "N": len(y),
    }


def _fit_scalar_mean(
    prior_mean: float, prior_precision: float, noise_precision: float, y: Array
) -> Values:
    """The closed form `analytic.scalar_mean`, on all the observations at once."""
    x = analytic.scalar_mean(
        y, noise_sd=noise_precision**-0.5, prior_mean=prior_mean, prior_sd=prior_precision**-0.5
    )
    return {"mean": x.mean, "precision": x.sd**-2}


@registry.register_claim("scalar-posterior", "F", _generate_observations, _fit_scalar_mean)
def compute_scalar_posterior(
    prior_mean: float, prior_precision: float, noise_precision: float, y: Array
) -> tuple[float, float]:
    """After N observations of one x, λ_N = λ₀ + Nλ_y and μ_N = (Nλ_y·ȳ + λ₀μ₀)/λ_N."""
    N = len(y)
    precision = prior_precision + N * noise_precision
    return (N * noise_precision * y.mean() + prior_precision * prior_mean) / precision, precision


def _maximise_scalar_likelihood(y: Array, noise_precision: float) -> Values:
    """Numerical maximisation of the likelihood."""
    return {"peak": find_minimiser(lambda x: noise_precision * np.sum((y - x) ** 2), 1)[0]}


@registry.register_claim("scalar-mle", "F", _generate_observations, _maximise_scalar_likelihood)
def compute_scalar_mle(y: Array) -> float:
    """The likelihood is greatest at the observations' mean, ȳ."""
    return float(y.mean())


def _compute_data_sensitivity(
    prior_mean: float, prior_precision: float, noise_precision: float, y: Array
) -> Values:
    """`analytic.scalar_mean`, and the change in its mean when 1 is added to every observation."""
    mean, shifted_mean = (
        _fit_scalar_mean(prior_mean, prior_precision, noise_precision, y + step)["mean"]
        for step in (0, 1)
    )
    return {"mean": mean, "weight": shifted_mean - mean}


@registry.register_claim("scalar-convex", "F", _generate_observations, _compute_data_sensitivity)
def compute_convex_combination(
    prior_mean: float, prior_precision: float, noise_precision: float, y: Array
) -> tuple[float, float]:
    """μ_N = wȳ + (1 − w)μ₀, where the weight w = Nλ_y/λ_N lies between 0 and 1."""
    w = len(y) * noise_precision / (prior_precision + len(y) * noise_precision)
    return w * y.mean() + (1 - w) * prior_mean, w


@registry.register_claim("scalar-sufficiency", "F", _generate_observations, _fit_scalar_mean)
def update_from_sample_mean(
    prior_mean: float, prior_precision: float, noise_precision: float, y_mean: float, N: int
) -> tuple[float, float]:
    """N observations of precision λ_y are equivalent to one, ȳ, of precision Nλ_y."""
    return compute_scalar_posterior(
        prior_mean, prior_precision, N * noise_precision, np.array([y_mean])
    )


@registry.register_claim("scalar-online", "F", _generate_observations, _fit_scalar_mean)
def update_sequentially(
    prior_mean: float, prior_precision: float, noise_precision: float, y: Array
) -> tuple[float, float]:
    """Sequential updates, with each posterior as the next prior, give the batch result."""
    mean, precision = prior_mean, prior_precision
    for observation in y:
        mean, precision = compute_scalar_posterior(
            mean, precision, noise_precision, np.array([observation])
        )
    return mean, precision


def _generate_one_observation(generator: InstanceGenerator) -> Values:
    variances = {"prior_var": generator.sample_positive(), "noise_var": generator.sample_positive()}
    return variances | {"prior_mean": generator.sample_real(), "y": generator.sample_real()}


def _fit_one_observation(prior_mean: float, prior_var: float, noise_var: float, y: float) -> Values:
    """The closed form `analytic.scalar_mean`."""
    x = _fit_scalar_mean(prior_mean, 1 / prior_var, 1 / noise_var, np.array([y]))
    return {"mean": x["mean"], "variance": 1 / x["precision"]}


@registry.register_claim("one-reading", "F", _generate_one_observation, _fit_one_observation)
def update_from_one_observation(
    prior_mean: float, prior_var: float, noise_var: float, y: float
) -> tuple[float, float]:
    """Σ₁ = Σ₀R/(Σ₀ + R), and μ₁ = Σ₁(μ₀/Σ₀ + y/R) = (Rμ₀ + Σ₀y)/(Σ₀ + R)."""
    total = prior_var + noise_var
    return (noise_var * prior_mean + prior_var * y) / total, prior_var * noise_var / total


@registry.register_claim("gain-form", "F", _generate_one_observation, _fit_one_observation)
def update_by_gain(prior_mean: float, prior_var: float, noise_var: float, y: float) -> float:
    """μ₁ = μ₀ + (y − μ₀)·Σ₀/(Σ₀ + R): a step from the prior mean towards the observation."""
    return prior_mean + (y - prior_mean) * prior_var / (prior_var + noise_var)


@registry.register_claim("shrinkage-form", "F", _generate_one_observation, _fit_one_observation)
def update_by_shrinkage(prior_mean: float, prior_var: float, noise_var: float, y: float) -> float:
    """μ₁ = y − (y − μ₀)·R/(Σ₀ + R): a step from the observation towards the prior mean."""
    return y - (y - prior_mean) * noise_var / (prior_var + noise_var)


def _generate_vector_observations(generator: InstanceGenerator) -> Values:
    D = generator.sample_size(2)
    covariances = {
        "prior_cov": generator.sample_covariance(D),
        "noise_cov": generator.sample_covariance(D),
    }
    return covariances | {
        "prior_mean": generator.sample_real(D),
        "y": generator.sample_real(generator.sample_size(), D),
    }


def _fit_vector_mean(prior_mean: Array, prior_cov: Array, noise_cov: Array, y: Array) -> Values:
    """The closed form `analytic.vector_mean`."""
    x = analytic.vector_mean(y, noise_cov=noise_cov, prior_mean=prior_mean, prior_cov=prior_cov)
    return {"mean": x.mean, "cov": x.cov}


def _fit_unstacked(prior_mean: Array, prior_cov: Array, noise_cov: Array, y: Array) -> Values:
    """The closed form `analytic.vector_mean`, and the number of observed values."""
    return _fit_vector_mean(prior_mean, prior_cov, noise_cov, y) | {"length": y.size}


@registry.register_claim("vector-stacking", "F", _generate_vector_observations, _fit_unstacked)
def solve_stacked_system(
    prior_mean: Array, prior_cov: Array, noise_cov: Array, y: Array
) -> tuple[Array, Array, int]:
    """N observations in ℝᴰ are one of length ND, with A stacked identities and noise I_N ⊗ R."""
    N, D = y.shape
    A, R = np.tile(np.eye(D), (N, 1)), block_diag(*[noise_cov] * N)
    return *compute_linear_posterior(A, np.zeros(N * D), y.ravel(), prior_mean, prior_cov, R), N * D


@registry.register_claim("vector-posterior", "F", _generate_vector_observations, _fit_vector_mean)
def compute_vector_posterior(
    prior_mean: Array, prior_cov: Array, noise_cov: Array, y: Array
) -> tuple[Array, Array]:
    """With one observation per row, Σ_N⁻¹ = Σ₀⁻¹ + NR⁻¹ and μ_N = Σ_N(NR⁻¹ȳ + Σ₀⁻¹μ₀)."""
    cov = inv(inv(prior_cov) + len(y) * inv(noise_cov))
    return cov @ (len(y) * inv(noise_cov) @ y.mean(0) + inv(prior_cov) @ prior_mean), cov


def _maximise_vector_likelihood(y: Array, noise_cov: Array) -> Values:
    """Numerical maximisation of the likelihood."""
    whitening = inv(np.linalg.cholesky(noise_cov)).T
    return {"peak": find_minimiser(lambda x: np.sum(((y - x) @ whitening) ** 2), y.shape[1])}


@registry.register_claim(
    "vector-mle", "F", _generate_vector_observations, _maximise_vector_likelihood
)
def compute_vector_mle(y: Array) -> Array:
    """Whatever the noise covariance, the likelihood is greatest at the mean observation, ȳ."""
    return np.asarray(y.mean(0))


def _compute_matrix_weight(
    prior_mean: Array, prior_cov: Array, noise_cov: Array, y: Array
) -> Values:
    """`analytic.vector_mean`, and `population.shrinkage_weight`."""
    weight = population.shrinkage_weight(prior_cov=prior_cov, noise_cov=noise_cov, readings=len(y))
    return {"mean": _fit_vector_mean(prior_mean, prior_cov, noise_cov, y)["mean"], "weight": weight}


@registry.register_claim(
    "vector-like-scalar", "F", _generate_vector_observations, _compute_matrix_weight
)
def compute_matrix_weighted_mean(
    prior_mean: Array, prior_cov: Array, noise_cov: Array, y: Array
) -> tuple[Array, Array]:
    """μ_N = Wȳ + (I − W)μ₀, with W = NΣ_N R⁻¹. An entry need not lie between those of ȳ and μ₀."""
    W = len(y) * compute_vector_posterior(prior_mean, prior_cov, noise_cov, y)[1] @ inv(noise_cov)
    return W @ y.mean(0) + (np.eye(len(W)) - W) @ prior_mean, W
