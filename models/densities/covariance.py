"""Roots of covariance matrices, which may be singular."""

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor import TensorVariable
from scipy import linalg

from gausstwin.core.arrays import EPS, Array, Indices
from gausstwin.linalg.systems import LeastSquaresSystem

# With less conditional variance than this fraction, `pm.MvNormal` keeps under 6 digits.
MIN_REGULAR_PIVOT = 1e-10


def compute_covariance_root(cov: Array, min_pivot: float | None = None) -> tuple[Array, Indices]:
    """R with R Rᵀ = cov and rank(cov) columns, and the row order that makes R lower triangular.

    The pivoted Cholesky factorisation stops when every conditional variance is below the
    fraction `min_pivot` of the marginal one. The default is the rounding error of a product.
    """
    sd = np.sqrt(cov.diagonal())
    unit = np.where(sd > 0, sd, 1.0)
    min_pivot = 8 * len(cov) * EPS if min_pivot is None else min_pivot
    if not sd.any():
        return np.empty((len(cov), 0)), np.arange(len(cov))
    lower, order, rank, _ = linalg.lapack.dpstrf(cov / unit / unit[:, None], min_pivot, lower=True)
    return np.tril(lower[:, :rank])[np.argsort(order)] * sd[:, None], order.astype(np.intp) - 1


def is_diagonal(cov: Array) -> bool:
    """Whether a covariance, or each of a stack of them, has no correlations."""
    return bool(np.count_nonzero(cov) == np.count_nonzero(cov.diagonal(axis1=-2, axis2=-1)))


def is_regular(cov: Array) -> bool:
    """Whether `pm.MvNormal` has an accurate density with this covariance."""
    if not np.isfinite(cov).all():
        return False
    return compute_covariance_root(cov, MIN_REGULAR_PIVOT)[0].shape == cov.shape


def decorrelate_normal(target: Array, cov: Array) -> LeastSquaresSystem:
    """N(target | x, cov) as independent rows in x, with the same density.

    Each row is one entry minus its regression on the earlier ones. An sd of 0 marks a
    noise-free combination.
    """
    root, order = compute_covariance_root(cov)
    rank = root.shape[1]
    lower, sd = np.eye(len(cov)), np.zeros(len(cov))
    sd[:rank] = root[order].diagonal()
    lower[:, :rank] = root[order] / sd[:rank]
    matrix = linalg.solve_triangular(lower, np.eye(len(cov))[order], lower=True)
    return LeastSquaresSystem(matrix, matrix @ target, sd)


def build_symmetric_root(cov: TensorVariable) -> TensorVariable:
    """The symmetric square root of a symbolic covariance, which may be singular.

    Unlike Cholesky's factor it needs no jitter. The gradient of `eigh` is unstable for clustered
    eigenvalues, so the root has its own, which solves R·dR + dR·R = d(cov).
    """

    def pullback(
        _: object, outputs: list[TensorVariable], cotangents: list[TensorVariable]
    ) -> list[TensorVariable]:
        _, sd, axes = outputs
        sums = pt.maximum(sd + sd[:, None], EPS**0.5 * sd[-1])
        return [axes @ (axes.T @ cotangents[0] @ axes / sums) @ axes.T]

    matrix = cov.type()
    variances, axes = pt.linalg.eigh(matrix, driver="evd")
    sd = pt.sqrt(pt.maximum(variances, 0))
    return OpFromGraph([matrix], [axes * sd @ axes.T, sd, axes], pullback=pullback)(cov)[0]
