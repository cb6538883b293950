"""Claims about Bayesian regression and Gaussian processes.

σ² is `noise_var`, τ² is `prior_var`, and λ = σ²/τ². H has the features h(xᵢ) as rows, and h₀ those
of a new input. K = HHᵀ, k₀ = Hh₀ and k₀₀ = h₀·h₀.
"""

import numpy as np
from numpy.linalg import inv, norm

from gausstwin import analytic
from gausstwin.analytic import Gaussian
from gausstwin.claims.claim import ClaimRegistry, Values
from gausstwin.claims.generators import InstanceGenerator
from gausstwin.claims.lectures.correlation import generate_tall_design, solve_least_squares
from gausstwin.claims.oracles import find_minimiser
from gausstwin.core.arrays import Array
from gausstwin.results.posterior import Posterior

registry = ClaimRegistry("Bayesian regression and Gaussian processes")


def _fit_regression(X: Array, Y: Array, noise_var: float, prior_var: float) -> Posterior:
    return analytic.regression(X, Y, noise_sd=np.sqrt(noise_var), prior_sd=np.sqrt(prior_var))


def _generate_design(generator: InstanceGenerator) -> Values:
    row_count, column_count = generator.sample_size(), generator.sample_size()
    variances = {"noise_var": generator.sample_positive(), "prior_var": generator.sample_positive()}
    return variances | {
        "X": generator.sample_real(row_count, column_count),
        "Y": generator.sample_real(row_count),
    }


def _compute_coefficient_moments(X: Array, Y: Array, noise_var: float, prior_var: float) -> Values:
    """The closed form `analytic.regression`."""
    beta = _fit_regression(X, Y, noise_var, prior_var)
    return {"mean": beta.mean, "cov": beta.cov}


@registry.register_claim(
    "regression-posterior", "L11", _generate_design, _compute_coefficient_moments
)
def compute_regression_posterior(
    X: Array, Y: Array, noise_var: float, prior_var: float
) -> tuple[Array, Array]:
    """p(β|X, Y) ∝ exp(−½(‖Y − Xβ‖²/σ² + ‖β‖²/τ²)) is N((XᵀX + λI)⁻¹XᵀY, σ²(XᵀX + λI)⁻¹)."""
    inverse = inv(X.T @ X + noise_var / prior_var * np.eye(X.shape[1]))
    return inverse @ X.T @ Y, noise_var * inverse


def _compute_mode(X: Array, Y: Array, noise_var: float, prior_var: float) -> Values:
    """`analytic.regression`: its mean, and the exponent of its evidence."""
    beta, at_zero = (_fit_regression(X, data, noise_var, prior_var) for data in (Y, 0 * Y))
    return {
        "mode": beta.mean,
        "minimum": 2 * noise_var * (at_zero.log_evidence - beta.log_evidence),
    }


@registry.register_claim("ridge-is-map", "L11", _generate_design, _compute_mode)
def minimise_ridge_objective(
    X: Array, Y: Array, noise_var: float, prior_var: float
) -> tuple[Array, float]:
    """The posterior mode is the ridge estimate: it minimises ‖Y − Xβ‖² + λ‖β‖², with λ = σ²/τ²."""

    def compute_objective(beta: Array) -> float:
        return float(norm(Y - X @ beta) ** 2 + noise_var / prior_var * norm(beta) ** 2)

    mode = find_minimiser(compute_objective, X.shape[1])
    return mode, compute_objective(mode)


def _fit_diffuse_prior(X: Array, Y: Array, noise_var: float) -> Values:
    """`analytic.regression` with τ² = 10¹⁶."""
    return {"mean": _fit_regression(X, Y, noise_var, 1e16).mean}


@registry.register_claim("flat-prior-limit", "L11", generate_tall_design, _fit_diffuse_prior)
def compute_flat_prior_limit(X: Array, Y: Array) -> Array:
    """If X has full column rank, the posterior mean tends to least squares as τ² → ∞."""
    return solve_least_squares(X, Y)


def _generate_prior_variance(generator: InstanceGenerator) -> Values:
    return generate_tall_design(generator) | {"prior_var": generator.choose_option(1.0, 100.0, 1e6)}


def _sum_squared_errors(X: Array, noise_var: float, prior_var: float) -> Values:
    """The errors of `analytic.regression`, summed over each independent source of variance."""
    n, d = X.shape
    sources = [(beta, X @ beta) for beta in np.eye(d)]
    sources += [(np.zeros(d), noise) for noise in np.sqrt(noise_var) * np.eye(n)]
    error = sum(
        norm(_fit_regression(X, Y, noise_var, prior_var).mean - beta) ** 2 for beta, Y in sources
    )
    return {"overfits": error > d, "error": error}


@registry.register_claim(
    "posterior-resists-overfit", "L11", _generate_prior_variance, _sum_squared_errors
)
def compute_expected_error(X: Array, noise_var: float, prior_var: float) -> tuple[bool, float]:
    """Under the true prior, the posterior mean's expected error is at most the prior mean's.

    Under a far wider prior it can be larger. Here β ~ N(0, I), so τ² = 1; the error is squared.
    """
    d = X.shape[1]
    gain = inv(X.T @ X + noise_var / prior_var * np.eye(d)) @ X.T
    error = float(norm(gain @ X - np.eye(d)) ** 2 + noise_var * norm(gain) ** 2)
    return prior_var != 1 and error > d, error


def _generate_features(generator: InstanceGenerator) -> Values:
    return _generate_process(
        generator, generator.sample_real(generator.sample_size(2), generator.sample_size())
    )


def _generate_kernel(generator: InstanceGenerator) -> Values:
    """Enough features for K to be invertible, which many books' formulas assume."""
    point_count = generator.sample_size(2)
    return _generate_process(generator, generator.sample_design(point_count, point_count))


def _generate_process(generator: InstanceGenerator, rows: Array) -> Values:
    H, h0 = rows[:-1], rows[-1]
    instance = {
        "noise_var": generator.sample_positive(),
        "prior_var": generator.sample_positive(),
        "y": generator.sample_real(len(H)),
    }
    return instance | {"H": H, "h": H[0], "h0": h0, "K": H @ H.T, "k0": H @ h0, "k00": h0 @ h0}


def _map_coefficient_prior(rows: Array, prior_var: float) -> Gaussian:
    size = rows.shape[1]
    return Gaussian(np.zeros(size), prior_var * np.eye(size)).map(rows)


def _compute_observed_joint(H: Array, h0: Array, noise_var: float, prior_var: float) -> Values:
    """(y, f(x₀)) as a linear map of independent coefficients and noise terms."""
    noise_root = np.sqrt(noise_var / prior_var) * np.eye(len(H) + 1, len(H))
    joint = _map_coefficient_prior(np.hstack([np.vstack([H, h0]), noise_root]), prior_var)
    return {"cov": joint.cov, "mean": joint.mean}


@registry.register_claim("weights-induce-joint", "L11", _generate_features, _compute_observed_joint)
def compute_joint_from_features(
    H: Array, h0: Array, noise_var: float, prior_var: float
) -> tuple[Array, Array]:
    """Gaussian coefficients make y and f(x₀) jointly Gaussian about 0, so prediction can skip β."""
    return build_observed_covariance(
        H @ H.T, H @ h0, float(h0 @ h0), noise_var, prior_var
    ), np.zeros(len(H) + 1)


def _compute_latent_joint(H: Array, h0: Array, prior_var: float) -> Values:
    """The function's values as a linear map of independent coefficients."""
    values = _map_coefficient_prior(np.vstack([H, h0]), prior_var)
    return {"cov": values.cov, "mean": values.mean}


@registry.register_claim("features-give-gp", "L11", _generate_features, _compute_latent_joint)
def compute_gp_prior(H: Array, h0: Array, prior_var: float) -> tuple[Array, Array]:
    """If β ~ N(0, τ²I), f(x) = h(x)ᵀβ is a Gaussian process with mean 0. Ridge has h(x) = x."""
    rows = np.vstack([H, h0])
    return prior_var * rows @ rows.T, np.zeros(len(rows))


def _compute_pair_covariance(h: Array, h0: Array, prior_var: float) -> Values:
    """Two of the function's values, as a linear map of independent coefficients."""
    return {"covariance": _compute_latent_joint(h[None], h0, prior_var)["cov"][0, 1]}


@registry.register_claim("kernel-covariance", "L11", _generate_features, _compute_pair_covariance)
def compute_kernel_covariance(h: Array, h0: Array, prior_var: float) -> float:
    """Cov(f(x), f(x₀)) = τ²k(x, x₀), with k = ⟨h(x), h(x₀)⟩; in short, f ~ GP(0, τ²k)."""
    return float(prior_var * h @ h0)


@registry.register_claim("gp-joint-latent", "L11", _generate_kernel, _compute_latent_joint)
def build_latent_covariance(K: Array, k0: Array, k00: float, prior_var: float) -> Array:
    """(f(x₁), …, f(xₙ), f(x₀)) has covariance τ²[[K, k₀ᵀ], [k₀, k₀₀]]."""
    return np.asarray(prior_var * np.block([[K, k0[:, None]], [k0, k00]]))


@registry.register_claim("gp-joint-observed", "L11", _generate_kernel, _compute_observed_joint)
def build_observed_covariance(
    K: Array, k0: Array, k00: float, noise_var: float, prior_var: float
) -> Array:
    """(y, f(x₀)) has covariance [[τ²K + σ²I, τ²k₀ᵀ], [τ²k₀, τ²k₀₀]]."""
    M = prior_var * K + noise_var * np.eye(len(K))
    return np.block([[M, prior_var * k0[:, None]], [prior_var * k0, prior_var * k00]])


def _predict_in_weight_space(
    H: Array, h0: Array, y: Array, noise_var: float, prior_var: float
) -> Values:
    """`analytic.regression` on the features, without the kernel."""
    beta = _fit_regression(H, y, noise_var, prior_var)
    f0 = beta.predict(h0[None])
    c = (y - H @ beta.mean) * prior_var / noise_var
    return {"mean": f0.mean[0], "variance": f0.sd[0] ** 2, "beta": beta.mean, "c": c}


@registry.register_claim("gp-predictive", "L11", _generate_kernel, _predict_in_weight_space)
def compute_gp_predictive(
    K: Array, k0: Array, k00: float, y: Array, noise_var: float, prior_var: float
) -> tuple[float, float]:
    """With M = τ²K + σ²I, the noise-free f(x₀)|y ~ N(τ²k₀M⁻¹y, τ²k₀₀ − τ⁴k₀M⁻¹k₀ᵀ)."""
    inverse = inv(prior_var * K + noise_var * np.eye(len(K)))
    mean = prior_var * k0 @ inverse @ y
    return float(mean), float(prior_var * k00 - prior_var**2 * k0 @ inverse @ k0)


@registry.register_claim(
    "gp-mean-is-kernel-ridge", "L11", _generate_kernel, _predict_in_weight_space
)
def predict_kernel_ridge(
    K: Array, k0: Array, y: Array, noise_var: float, prior_var: float
) -> float:
    """That mean is k₀(K + λI)⁻¹y, the estimate of kernel ridge regression."""
    return float(k0 @ inv(K + noise_var / prior_var * np.eye(len(K))) @ y)


@registry.register_claim("representer-form", "L11", _generate_kernel, _predict_in_weight_space)
def compute_representer_form(
    K: Array, k0: Array, y: Array, noise_var: float, prior_var: float
) -> Values:
    """The mean is ∑ cᵢk(xᵢ, x₀), where c = (K + λI)⁻¹y does not depend on x₀."""
    c = inv(K + noise_var / prior_var * np.eye(len(K))) @ y
    return {"mean": np.sum(c * k0), "c": c}


@registry.register_claim("kernel-trick", "L11", _generate_features, _predict_in_weight_space)
def predict_from_inner_products(
    H: Array, h0: Array, y: Array, noise_var: float, prior_var: float
) -> tuple[float, float, Array]:
    """Inner products of features are enough to predict as regression does, and E[β|y] = Hᵀc."""
    K, k0 = H @ H.T, H @ h0
    c = compute_representer_form(K, k0, y, noise_var, prior_var)["c"]
    return *compute_gp_predictive(K, k0, float(h0 @ h0), y, noise_var, prior_var), H.T @ c
