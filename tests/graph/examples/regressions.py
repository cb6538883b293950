"""Means, regressions and hierarchical models."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
from numpy import eye, ones, s_
from scipy import sparse, stats
from scipy.linalg import block_diag

from ..oracle import condition_gaussian, integrate_quadratic
from .common import (
    COV,
    GROUP,
    OTHER,
    N,
    T,
    X,
    Y,
    add_likelihood,
    build_centring_matrix,
    compute_rbf,
    register_example,
)


@register_example
def build_mean_with_precisions():
    pm.Normal("y", pm.Normal("mu", 1, tau=0.25), tau=4, observed=Y)
    return condition_gaussian(1, 4, ones((N, 1)), Y, 0.25, mu=0)


@register_example
def build_line_with_unequal_noise():
    a, b = pm.Normal("a", 0, 10), pm.Normal("b", -1, 2)
    add_likelihood(a + b * T, 0.1 + T / 5)
    return condition_gaussian([0, -1], [100, 4], np.c_[ones(N), T], Y, (0.1 + T / 5) ** 2, a=0, b=1)


@register_example
def build_ridge_with_data_and_dims():
    inputs, y = pm.Data("X", X, dims=("row", "feature")), pm.Data("observations", Y, dims="row")
    mu = pm.Deterministic("mu", inputs @ pm.Normal("beta", dims="feature"), dims="row")
    pm.Normal("y", mu, 0.5, observed=y, dims="row")
    return condition_gaussian(0, 1, X, Y, 0.25, beta=s_[:], mu=(X, 0))


@register_example
def build_flat_regression():
    add_likelihood(pm.math.dot(X, pm.Flat("beta", shape=3)))
    return integrate_quadratic(np.zeros((3, 3)), 0, X, Y, 0.25, beta=s_[:])


@register_example
def build_centred_hierarchy():
    add_likelihood(pm.Normal("theta", pm.Normal("mu", 0, 5), 2, dims="group")[GROUP])
    cov = 25 + block_diag(0, 4 * eye(4))
    return condition_gaussian(0, cov, eye(5)[1 + GROUP], Y, 0.25, mu=0, theta=s_[1:])


@register_example
def build_non_centred_hierarchy():
    theta = pm.Deterministic("theta", pm.Normal("mu", 0, 5) + 2 * pm.Normal("z", shape=4))
    add_likelihood(theta[GROUP])
    cov = 25 + block_diag(0, 4 * eye(4))
    return condition_gaussian(0, cov, eye(5)[1 + GROUP], Y, 0.25, mu=0, theta=s_[1:])


@register_example
def build_crossed_effects():
    add_likelihood(pm.Normal("u", shape=4).take(GROUP) - pm.Normal("v", 0, 3, shape=3)[OTHER] / 2)
    A = np.c_[eye(4)[GROUP], -eye(3)[OTHER] / 2]
    return condition_gaussian(0, [1] * 4 + [9] * 3, A, Y, 0.25, u=s_[:4], v=s_[4:])


@register_example
def build_correlated_slopes():
    effects = pm.MvNormal("effects", [1, 0, 0], chol=np.linalg.cholesky(COV), shape=(4, 3))
    add_likelihood((effects[GROUP] * X).sum(axis=-1))
    A = (eye(4)[GROUP][:, :, None] * X[:, None]).reshape(N, 12)
    indices = np.arange(12).reshape(4, 3)
    return condition_gaussian(
        [1, 0, 0] * 4, np.kron(eye(4), COV), A, Y, 0.25, effects=(eye(12)[indices], 0)
    )


@register_example
def build_precision_prior_and_correlated_observations():
    x = pm.MvNormal("x", [1, 2, 3], tau=COV)
    pm.MvNormal("y", x, cov=COV, observed=X)
    A = np.tile(eye(3), (N, 1))
    return condition_gaussian([1, 2, 3], np.linalg.inv(COV), A, X, np.kron(eye(N), COV), x=s_[:])


@register_example
def build_matrix_normal():
    rows = compute_rbf(T[::3], T[::3], 1)
    add_likelihood(pm.MatrixNormal("x", mu=ones((4, 3)), rowcov=rows, colcov=COV).ravel())
    return condition_gaussian(
        1, np.kron(rows, COV), eye(N), Y, 0.25, x=(eye(N).reshape(4, 3, N), 0)
    )


@register_example
def build_kronecker_normal():
    rows = compute_rbf(T[::3], T[::3], 1)
    add_likelihood(pm.KroneckerNormal("x", mu=np.zeros(N), covs=[rows, COV], sigma=0.3))
    return condition_gaussian(0, np.kron(rows, COV) + 0.09 * eye(N), eye(N), Y, 0.25, x=s_[:])


@register_example
def build_zero_sum_effects():
    add_likelihood(pm.Normal("mu", 0, 3) + pm.ZeroSumNormal("effect", 2, dims="group")[GROUP])
    A = np.c_[ones(N), eye(4)[GROUP]]
    return condition_gaussian(
        0, block_diag(9, 4 * build_centring_matrix(4)), A, Y, 0.25, mu=0, effect=s_[1:]
    )


@register_example
def build_zero_sum_interaction():
    add_likelihood(pm.ZeroSumNormal("x", 1.5, n_zerosum_axes=2, shape=(3, 4)).flatten())
    cov = 2.25 * np.kron(build_centring_matrix(3), build_centring_matrix(4))
    return condition_gaussian(0, cov, eye(N), Y, 0.25, x=(eye(N).reshape(3, 4, N), 0))


@register_example
def build_quadratic_form_with_a_linear_term():
    x = pm.Flat("x", shape=3)
    pm.Potential("prior", -0.5 * x @ COV @ x + x[0] - 1)
    add_likelihood(X @ x)
    return integrate_quadratic(COV, -1, X, Y, 0.25, shift=eye(3)[0], is_proper=True, x=s_[:])


@register_example
def build_likelihood_as_a_potential():
    mu = X @ pm.Normal("beta", shape=3)
    pm.Potential("likelihood", pm.logp(pm.Normal.dist(mu, 0.5), Y))
    return condition_gaussian(0, 1, X, Y, 0.25, beta=s_[:])


@register_example
def build_sparse_design():
    design = sparse.csr_matrix(X * (X > 0))
    add_likelihood(pytensor.sparse.dot(design, pm.Normal("beta", shape=3)))
    return condition_gaussian(0, 1, design.toarray(), Y, 0.25, beta=s_[:])


@register_example
def build_seasons_by_concatenation():
    free = pm.Normal("free", shape=3)
    season = pm.Deterministic("season", pt.concatenate([free, -free.sum(keepdims=True)]))
    add_likelihood(pt.tile(season, 3) + pt.where(T > 3, pm.Normal("jump"), 0))
    contrast = np.r_[eye(3, 4), [[-1, -1, -1, 0]]]
    return condition_gaussian(
        0, 1, contrast[GROUP] + np.outer(T > 3, eye(4)[3]), Y, 0.25, season=(contrast, 0)
    )


@register_example
def build_einsum_and_means():
    weights = pm.Normal("weights", shape=(2, 3))
    add_likelihood(pt.einsum("ij,kj->ik", X, weights).mean(axis=1))
    return condition_gaussian(0, 1, np.c_[X, X] / 2, Y, 0.25, weights=(eye(6).reshape(2, 3, 6), 0))


@register_example
def build_errors_in_variables():
    x = pm.Normal("x", 3, 2, shape=N)
    pm.Normal("t", x, 0.2, observed=T)
    add_likelihood(pm.Normal("a") - 0.3 * x)
    A = np.block([[eye(N), np.zeros((N, 1))], [-0.3 * eye(N), ones((N, 1))]])
    noise = [0.04] * N + [0.25] * N
    return condition_gaussian([3] * N + [0], [4] * N + [1], A, np.r_[T, Y], noise, x=s_[:N], a=N)


@register_example
def build_log_normal_observations():
    pm.LogNormal("y", X @ pm.Normal("beta", shape=3), 0.5, observed=np.exp(Y))
    expected = condition_gaussian(0, 1, X, Y, 0.25, beta=s_[:])
    return expected._replace(log_integral=expected.log_integral - Y.sum())


@register_example
def build_imputed_observations():
    is_observed = GROUP > 0
    pm.Normal("y", X @ pm.Normal("beta", shape=3), 0.5, observed=np.where(is_observed, Y, np.nan))
    A = np.c_[X, eye(N)]
    selectors = {"beta": s_[:3], "y": (A, 0), "y_unobserved": (A[~is_observed], 0)}
    return condition_gaussian(
        0, [1] * 3 + [0.25] * N, A[is_observed], Y[is_observed], 0, **selectors
    )


@register_example
def build_imputed_correlated_observations():
    y = np.where(eye(4, 3), np.nan, X[:4])
    pm.MvNormal("y", pm.Normal("mu", shape=3), COV, observed=y)
    A, is_observed = np.c_[np.tile(eye(3), (4, 1)), eye(N)], ~np.isnan(y).ravel()
    cov = block_diag(eye(3), np.kron(eye(4), COV))
    return condition_gaussian(
        0, cov, A[is_observed], y.ravel()[is_observed], 0, mu=s_[:3], y=(A.reshape(4, 3, -1), 0)
    )


@register_example
def build_intervention_and_observation():
    with pm.Model(model=None) as model:
        sigma, dose = pm.HalfNormal("sigma"), pm.Gamma("dose", 2, 1)
        pm.Normal("y", pm.Normal("effect") * dose * T, sigma)
    model = pm.observe(pm.do(model, {sigma: 0.5, dose: 2.0}), {"y": Y})
    return model, condition_gaussian(0, 1, 2 * T[:, None], Y, 0.25, effect=0)


@register_example
def build_named_dimensions():
    inputs = pmd.Data("X", X, dims=("row", "feature"))
    beta, effect = (
        pmd.Normal("beta", dims="feature"),
        pmd.ZeroSumNormal("effect", core_dims="group"),
    )
    mu = inputs.dot(beta) + effect.isel(group=pmd.as_xtensor(GROUP, dims="row"))
    pmd.Normal("y", mu, 0.5, observed=pmd.as_xtensor(Y, dims="row"))
    A = np.c_[X, eye(4)[GROUP]]
    return condition_gaussian(
        0, block_diag(eye(3), build_centring_matrix(4)), A, Y, 0.25, beta=s_[:3], effect=s_[3:]
    )


@register_example
def build_custom_log_density():
    def logp(value, mu):
        return -2 * (value - mu) * (value - mu) + stats.norm(0, 0.5).logpdf(0)

    shifted = pm.CustomDist("x", 1.0, dist=lambda mu, size: mu + 2 * pm.Normal.dist(size=size))
    pm.CustomDist("y", shifted, logp=logp, observed=Y)
    return condition_gaussian(1, 4, ones((N, 1)), Y, 0.25, x=0)
