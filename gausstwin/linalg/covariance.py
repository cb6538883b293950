"""Factorisation of covariance matrices, including singular ones, and decorrelation."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from gausstwin.core.arrays import EPS, Array, Indices, Mask
from gausstwin.linalg import double_double
from gausstwin.linalg.systems import LeastSquaresSystem, TriangularForm

# Below either bound, cancellation costs a float64 factorisation five digits or more.
MIN_FLOAT64_PIVOT = 3e-3  # a conditional sd, relative to the marginal sd
MIN_FLOAT64_EIGENVALUE = 1e-5  # of a correlation matrix
QR_RANK_RTOL = 8 * EPS  # times √n: the rounding error of a QR pivot of unit columns
SYMMETRY_RTOL = 4 * EPS  # the rounding error of computing a correlation
CANCELLATION_RTOL = 1e-13  # a sum this small, relative to its terms, is rounding error


class PivotedLDL(NamedTuple):
    """cov[order][:, order] = lower·diag(sd²)·lowerᵀ, with `lower` unit lower triangular."""

    lower: Array
    sd: Array
    order: Indices

    def build_covariance_root(self) -> Array:
        """Build a square S with S·Sᵀ = cov."""
        return np.asarray((self.lower * self.sd)[np.argsort(self.order)])

    def decorrelate(self, values: Array) -> Array:
        """Compute lower⁻¹·values[order], whose rows are independent with sds `sd`."""
        rows = values[self.order]
        return np.asarray(solve_triangular(self.lower, rows, lower=True, unit_diagonal=True))

    def get_triangular_form(self) -> TriangularForm:
        """Convert to the triangular form."""
        upper = self.decorrelate(np.eye(len(self.sd)))[::-1, self.order[::-1]]
        return TriangularForm(upper, self.sd[::-1], self.order[::-1])


def _assemble_factor(columns: Array, pivots: Array, order: Indices, scale: Array) -> PivotedLDL:
    """Complete and rescale the leading columns and pivots of a scaled matrix's factor."""
    size, rank = columns.shape
    lower, sd, scale = np.eye(size), np.zeros(size), scale[order]
    lower[:, :rank] += np.tril(columns, -1) * scale[:, None] / scale[:rank]
    sd[:rank] = pivots * scale[:rank]
    return PivotedLDL(lower, sd, order)


def compute_pivoted_ldl(cov: Array, rtol: float = EPS) -> PivotedLDL:
    """Compute the pivoted LDLᵀ. A pivot below `rtol`, relative to the variance, is set to 0."""
    size, variance = len(cov), np.maximum(cov.diagonal(), 0)
    if np.count_nonzero(cov) <= np.count_nonzero(variance):
        return PivotedLDL(np.eye(size), np.sqrt(variance), np.arange(size))
    scale = np.ldexp(1.0, np.frexp(np.sqrt(variance))[1])  # powers of two scale without rounding
    scaled = cov / scale / scale[:, None]
    root, order, rank, _ = lapack.dpstrf(scaled, tol=max(2 * size * EPS, rtol), lower=True)
    order, pivots = order.astype(np.intp) - 1, root.diagonal()[:rank]
    if rank and pivots.min() < MIN_FLOAT64_PIVOT:
        columns, variances = double_double.compute_ldl(scaled[np.ix_(order, order)], rank)
        rank = int(np.argmin(np.append(variances.real, 0) > EPS))
        return _assemble_factor(
            columns.real[:, :rank], np.sqrt(variances.real[:rank]), order, scale
        )
    return _assemble_factor(root[:, :rank] / pivots, pivots, order, scale)


def find_well_conditioned(covs: Array) -> Mask:
    """Return which of a stack of matrices are symmetric and well-conditioned for float64."""
    with np.errstate(all="ignore"):
        sd = np.sqrt(covs.diagonal(axis1=1, axis2=2))
        correlations = np.nan_to_num(covs / sd[:, None] / sd[:, :, None], nan=0, posinf=0, neginf=0)
    is_symmetric = (np.abs(correlations - correlations.mT) <= SYMMETRY_RTOL).all(axis=(1, 2))
    is_definite = np.linalg.eigvalsh(correlations)[:, 0] > MIN_FLOAT64_EIGENVALUE
    return np.asarray(is_symmetric & is_definite & np.isfinite(covs).all(axis=(1, 2)))


def compute_decorrelating_transforms(covs: Array) -> tuple[Array, Array]:
    """Compute T and sd with T·cov·Tᵀ = diag(sd²), for each of a stack of covariances."""
    transforms, sd = np.empty(covs.shape), np.empty(covs.shape[:2])
    is_well_conditioned = find_well_conditioned(covs)
    root = np.linalg.cholesky(covs[is_well_conditioned])
    sd[is_well_conditioned] = root.diagonal(axis1=1, axis2=2)
    lower, inverse = (
        root / sd[is_well_conditioned, None],
        np.eye(covs.shape[1]) + np.zeros(root.shape),
    )
    for i in range(1, covs.shape[1]):  # forward substitution, on the whole stack at once
        inverse[:, i] -= np.vecmat(lower[:, i, :i], inverse[:, :i])
    transforms[is_well_conditioned] = inverse
    for k in np.flatnonzero(~is_well_conditioned):
        factor = compute_pivoted_ldl(covs[k])
        transforms[k], sd[k] = factor.decorrelate(np.eye(len(factor.sd))), factor.sd
    return transforms, sd


def triangularise_root(root: Array) -> TriangularForm:
    """Compute the triangular form of x = root·z, without forming its covariance."""
    norms = np.linalg.norm(root, axis=1)
    scale = np.where(norms > 0, norms, 1.0)
    upper, order = qr((root / scale[:, None]).T, mode="r", pivoting=True)
    pivots = upper.diagonal()
    rank = int(np.sum(np.abs(pivots) > QR_RANK_RTOL * np.sqrt(max(root.shape))))
    columns = upper[:rank].T / pivots[:rank]
    factor = _assemble_factor(columns, np.abs(pivots[:rank]), order.astype(np.intp), scale)
    return factor.get_triangular_form()


def build_decorrelated_system(matrix: Array, rhs: Array, cov: Array) -> LeastSquaresSystem:
    """Build independent rows for rhs ~ N(matrix·x, cov), where cov is a matrix or its diagonal.

    A missing right-hand side or an infinite variance gives no row.
    """
    is_used = ~np.isnan(rhs) & np.isfinite(cov if cov.ndim == 1 else cov.diagonal())
    if cov.ndim == 1 or not is_used.any():
        return LeastSquaresSystem(matrix[is_used], rhs[is_used], np.sqrt(cov[is_used]).ravel())
    factor = compute_pivoted_ldl(cov[np.ix_(is_used, is_used)])
    return _decorrelate_system(factor, matrix[is_used], rhs[is_used])


def _decorrelate_system(factor: PivotedLDL, matrix: Array, rhs: Array) -> LeastSquaresSystem:
    """Decorrelate, and zero the rounding error in rows with sd 0, where it would constrain x."""
    augmented = np.column_stack([matrix, rhs])
    rows, is_constraint = factor.decorrelate(augmented), factor.sd == 0
    if is_constraint.any():
        magnitude = np.abs(factor.lower[is_constraint]) @ np.abs(rows)
        rows[is_constraint] *= np.abs(rows[is_constraint]) > CANCELLATION_RTOL * magnitude
    return LeastSquaresSystem(rows[:, :-1], rows[:, -1], factor.sd)
