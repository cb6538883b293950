"""Time series, spatial fields and Gaussian processes."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
from numpy import eye, ones, s_
from scipy import linalg, sparse
from scipy.linalg import block_diag

from gausstwin import models

from ..oracle import condition_gaussian, integrate_quadratic
from .common import (
    COV,
    CUMSUM,
    DIFFERENCES,
    LAGS,
    LAPLACIAN,
    N,
    T,
    W,
    X,
    Y,
    add_likelihood,
    compute_rbf,
    register_example,
)


@register_example
def build_random_walk_with_drift():
    start = pm.Normal.dist(1, 2)
    add_likelihood(pm.GaussianRandomWalk("x", pm.Normal("drift"), 0.4, init_dist=start, shape=N))
    k = np.arange(N)
    cov = block_diag(0, 4 + 0.16 * np.minimum.outer(k, k)) + np.outer(*[np.r_[1, k]] * 2)
    return condition_gaussian(np.r_[0, ones(N)], cov, eye(N + 1)[1:], Y, 0.25, drift=0, x=s_[1:])


@register_example
def build_vector_random_walk():
    start = pm.MvNormal.dist(np.zeros(3), COV)
    x = pm.MvGaussianRandomWalk("x", mu=np.zeros(3), cov=COV, init_dist=start, steps=3)
    add_likelihood(x.reshape((-1,)))
    cov = np.kron(CUMSUM[:4] @ CUMSUM[:4].T, COV)
    return condition_gaussian(0, cov, eye(N), Y, 0.25, x=(eye(N).reshape(4, 3, N), 0))


@register_example
def build_local_linear_trend():
    level = pm.Deterministic("level", pm.Normal("z", 0, 0.2, shape=N).cumsum().cumsum())
    add_likelihood(level)
    return condition_gaussian(
        0, 0.04, CUMSUM @ CUMSUM, Y, 0.25, z=s_[:], level=(CUMSUM @ CUMSUM, 0)
    )


@register_example
def build_stationary_autoregression():
    add_likelihood(pm.AR("x", rho=[0.8], sigma=0.6, init_dist=pm.Normal.dist(0, 1), shape=N))
    return condition_gaussian(0, 0.8**LAGS, eye(N), Y, 0.25, x=s_[:])


@register_example
def build_observed_autoregression_with_unknown_coefficients():
    rho, start = pm.Normal("rho", shape=3), pm.Normal.dist(0, 2, shape=2)
    pm.AR("y", rho, sigma=0.5, constant=True, init_dist=start, observed=Y)
    A = np.r_[np.zeros((2, 3)), np.c_[ones(N - 2), Y[1:-1], Y[:-2]]]
    return condition_gaussian(0, 1, A, Y, [4, 4] + [0.25] * (N - 2), rho=s_[:])


@register_example
def build_ornstein_uhlenbeck():
    start = pm.Normal.dist(0, 1)
    add_likelihood(
        pm.EulerMaruyama("x", 0.25, lambda x, k: (-k * x, 1.2), (0.8,), init_dist=start, shape=N)
    )
    return condition_gaussian(0, 0.8**LAGS, eye(N), Y, 0.25, x=s_[:])


@register_example
def build_recursion_in_a_scan():
    z, first = pm.Normal("z", shape=N), pm.Normal("first")
    x = pytensor.scan(lambda z, x: 0.8 * x + 0.6 * z, z, first, return_updates=False)
    add_likelihood(pm.Deterministic("x", x))
    return condition_gaussian(0, 0.8**LAGS, eye(N), Y, 0.25, x=s_[:])


@register_example
def build_generative_scan_as_a_distribution():
    def build_chain(first, size):
        def compute_next_state(x):
            new = pm.Normal.dist(0.8 * x, 0.6)
            return new, pm.pytensorf.collect_default_updates([new])

        return pytensor.scan(compute_next_state, outputs_info=first, n_steps=N)[0]

    add_likelihood(pm.CustomDist("x", pm.Normal("first"), dist=build_chain))
    return condition_gaussian(0, 0.8**LAGS, eye(N), Y, 0.25, x=s_[:])


@register_example
def build_moving_average():
    z = pm.Normal("z", shape=N + 2)
    add_likelihood(pt.signal.convolve1d(z, np.array([1, 0.5, -0.2]), mode="valid"))
    A = -0.2 * eye(N, N + 2) + 0.5 * eye(N, N + 2, 1) + eye(N, N + 2, 2)
    return condition_gaussian(0, 1, A, Y, 0.25, z=s_[:])


@register_example
def build_besag_york_mollie():
    phi = pm.ICAR("phi", W=W, sigma=0.7, zero_sum_stdev=0.01)
    add_likelihood(pm.Normal("mu") + phi + pm.Normal("theta", 0, 0.3, shape=N))
    cov = block_diag(0.49 * np.linalg.pinv(LAPLACIAN) + 1e-4, 1, 0.09 * eye(N))
    return condition_gaussian(0, cov, np.c_[eye(N), ones(N), eye(N)], Y, 0.25, phi=s_[:N], mu=N)


@register_example
def build_conditional_autoregression():
    add_likelihood(pm.CAR("x", mu=ones(N), W=W, alpha=0.9, tau=2))
    return condition_gaussian(
        1, np.linalg.inv(2 * (np.diag(W.sum(0)) - 0.9 * W)), eye(N), Y, 0.25, x=s_[:]
    )


@register_example
def build_observed_sparse_conditional_autoregression():
    adjacency = sparse.csr_matrix(W.astype(float))
    pm.CAR("y", mu=X @ pm.Normal("beta", shape=3), W=adjacency, alpha=-0.4, tau=2, observed=Y)
    return condition_gaussian(
        0, 1, X, Y, np.linalg.inv(2 * (np.diag(W.sum(0)) + 0.4 * W)), beta=s_[:]
    )


@register_example
def build_smoothness_prior():
    add_likelihood(models.SmoothnessPrior("x", precision=30, shape=N))
    L = np.diff(eye(N), 2, axis=0) / 2
    return integrate_quadratic(
        30 * L.T @ L, (N - 2) / 2 * np.log(15 / np.pi), eye(N), Y, 0.25, x=s_[:]
    )


@register_example
def build_penalised_differences():
    x = pm.Flat("x", shape=N)
    pm.Potential("roughness", -2 * pt.sum(pt.diff(x) ** 2))
    add_likelihood(x)
    return integrate_quadratic(4 * DIFFERENCES.T @ DIFFERENCES, 0, eye(N), Y, 0.25, x=s_[:])


@register_example
def build_lattice_by_slices():
    x = pm.Normal("x", 0, 2, shape=(3, 4))
    pm.Potential("edges", -pt.square(x[1:] - x[:-1]).sum() - pt.square(pt.diff(x)).sum())
    pm.Normal("y", x.T, 0.5, observed=Y.reshape(3, 4).T)
    precision, constant = 2 * LAPLACIAN + eye(N) / 4, -N / 2 * np.log(8 * np.pi)
    selector = eye(N).reshape(3, 4, N), 0
    return integrate_quadratic(precision, constant, eye(N), Y, 0.25, is_proper=True, x=selector)


@register_example
def build_latent_process():
    add_likelihood(pm.gp.Latent(cov_func=2 * pm.gp.cov.ExpQuad(1, 0.7)).prior("f", T[:, None]))
    return condition_gaussian(
        0, 2 * compute_rbf(T, T, 0.7) + 1e-6 * eye(N), eye(N), Y, 0.25, f=s_[:]
    )


@register_example
def build_marginal_process_with_predictions():
    gp, new = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, 0.7)), np.array([-1, 2.5, 7])
    gp.marginal_likelihood("y", T[:, None], Y, sigma=0.5)
    gp.conditional("f", new[:, None])
    cov = compute_rbf(*[np.r_[T, new]] * 2, 0.7) + 1e-6 * eye(N + 3)
    return condition_gaussian(0, cov, eye(N, N + 3), Y, 0.25, f=s_[N:])


@register_example
def build_marginal_process_with_a_linear_mean():
    mean = pm.gp.mean.Linear(pm.Normal("slope", shape=1), pm.Normal("level"))
    gp = pm.gp.Marginal(mean_func=mean, cov_func=pm.gp.cov.ExpQuad(1, 0.7))
    gp.marginal_likelihood("y", T[:, None], Y, sigma=0.5)
    noise = compute_rbf(T, T, 0.7) + 0.250001 * eye(N)
    return condition_gaussian(0, 1, np.c_[T, ones(N)], Y, noise, slope=s_[:1], level=1)


@register_example
def build_hilbert_space_process():
    gp = pm.gp.HSGP(m=[10], L=[5.0], cov_func=pm.gp.cov.ExpQuad(1, 1.0))
    add_likelihood(gp.prior("f", T[:, None]))
    omega = np.pi * np.arange(1, 11) / 10
    basis = np.sin(np.outer(T - (T[0] + T[-1]) / 2 + 5, omega)) / np.sqrt(5)
    return condition_gaussian(
        0, np.sqrt(2 * np.pi) * np.exp(-(omega**2) / 2), basis, Y, 0.25, f=(basis, 0)
    )


@register_example
def build_simultaneous_autoregression():
    spillover = eye(N) - 0.2 * W
    add_likelihood(pm.Deterministic("x", pt.linalg.solve(spillover, pm.Normal("z", shape=N))))
    return condition_gaussian(0, np.linalg.inv(spillover @ spillover), eye(N), Y, 0.25, x=s_[:])


@register_example
def build_deblurring_on_a_ring():
    x = pm.Normal("x", shape=N)
    add_likelihood((pt.roll(x, 1) + 2 * x + pt.roll(x, -1))[::-1] / 4)
    A = linalg.circulant([2, 1, *[0] * (N - 3), 1])[::-1] / 4
    return condition_gaussian(0, 1, A, Y, 0.25, x=s_[:])
