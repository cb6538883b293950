"""Normals with a covariance or a precision matrix, decorrelated by its Cholesky factor."""

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.multivariate import MatrixNormalRV
from pytensor.assumptions.specify import SpecifyAssumptions
from pytensor.graph import Apply
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.inverse import MatrixInverse
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import MvNormalRV
from scipy.linalg import lapack

from gausstwin.core.arrays import Array
from gausstwin.graph.frozen import FrozenGraph
from gausstwin.graph.interpreter import Tensor
from gausstwin.graph.terms import DensityDecomposition, add_parameter_check, drop_expanded_axes
from gausstwin.linalg import double_double

SYMMETRY_ATOL = 1e-6  # at unit diagonal; admits a matrix that was computed in float32
SINGULAR_RCOND = 1e-15  # a reciprocal condition number below this is rounding error
DOUBLE_DOUBLE_RCOND = 1e-9  # below this, a float64 factorisation may leave under 8 digits
_DEFINITENESS_MESSAGE = (
    "{} is symmetric, and positive definite beyond rounding error (write a singular covariance as "
    "a factor times standard normals, and a singular precision as pm.Flat with a Potential)"
)


def decompose_mv_normal(
    op: MvNormalRV, node: Apply, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition:
    """Decorrelate an MvNormal, from the `cov`, `chol` or `tau` that the user wrote."""
    mu, cov = op.dist_params(node)
    cov, residual = drop_expanded_axes(cov), mu - value
    cov_op = getattr(cov.owner, "op", None)
    cov_op = getattr(cov_op, "core_op", cov_op)
    if isinstance(cov_op, MatrixInverse):
        lower, scale = _split_scales(_build_checked_cholesky(cov.owner.inputs[0], "tau"))
        return DensityDecomposition((((residual[..., None, :] @ lower)[..., 0, :], 1 / scale),))
    root = _find_user_cholesky(cov) if isinstance(cov_op, Dot) else None
    lower, sd = _split_scales(_build_checked_cholesky(cov, "cov") if root is None else root)
    return DensityDecomposition(
        ((pt.linalg.solve_triangular(lower, residual, lower=True, b_ndim=1), sd),)
    )


def decompose_matrix_normal(
    op: MatrixNormalRV, node: Apply, value: Tensor, graph: FrozenGraph
) -> DensityDecomposition:
    """Decorrelate a MatrixNormal along its rows and then along its columns."""
    mu, *roots = op.dist_params(node)
    residual, sd = mu - value, pt.ones(())
    for root in roots:
        root = add_parameter_check(
            root, _get_diagonal(root) > 0, _DEFINITENESS_MESSAGE.format("each covariance")
        )
        lower, scale = _split_scales(root.astype("float64"))
        residual = pt.linalg.solve_triangular(lower, residual, lower=True, b_ndim=2).mT
        sd = (sd * scale[..., None]).mT
    return DensityDecomposition(((residual, sd),))


class CheckedCholeskyOp(Cholesky):  # type: ignore[misc]
    """The lower factor to 8 digits or more; NaN unless the matrix is positive definite."""

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Array]]) -> None:
        """Factorise after equilibration by powers of 2, which adds no rounding error."""
        scale = np.ldexp(1.0, np.frexp(np.sqrt(np.abs(inputs[0].diagonal())))[1])
        matrix = inputs[0] / scale / scale[:, None]
        root, info = lapack.dpotrf(matrix, lower=True)
        is_valid = not info and np.abs(matrix - matrix.T).max() < SYMMETRY_ATOL
        rcond = lapack.dpocon(root, lapack.dlange("1", matrix.T), "L")[0] if is_valid else 0
        if not rcond > SINGULAR_RCOND:
            root[:] = np.nan
        elif rcond < DOUBLE_DOUBLE_RCOND:
            strict_lower, pivots = double_double.compute_ldl(matrix.T, len(matrix))
            root = (strict_lower.real + np.eye(len(matrix))) * np.sqrt(pivots.real)
        outputs[0][0] = root * scale[:, None]


def _build_checked_cholesky(matrix: Tensor, name: str) -> Tensor:
    root = Blockwise(CheckedCholeskyOp())(matrix.astype("float64"))
    return add_parameter_check(root, _get_diagonal(root) > 0, _DEFINITENESS_MESSAGE.format(name))


def _find_user_cholesky(cov: Tensor) -> Tensor | None:
    """Return the `chol` from which PyMC formed this covariance, if it did."""
    root, transpose = cov.owner.inputs
    if not (root.owner and isinstance(root.owner.op, SpecifyAssumptions) and transpose.owner):
        return None
    if transpose.owner.inputs != [root] or not getattr(
        transpose.owner.op, "is_matrix_transpose", False
    ):
        return None
    root = add_parameter_check(
        root.astype("float64"), pt.eq(pt.triu(root, 1), 0), "chol is lower triangular"
    )
    return add_parameter_check(
        root, pt.neq(_get_diagonal(root), 0), _DEFINITENESS_MESSAGE.format("cov")
    )


def _get_diagonal(matrix: Tensor) -> Tensor:
    return pt.diagonal(matrix, axis1=-2, axis2=-1)


def _split_scales(root: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unit triangular factor and the scales, so a diagonal root adds no rounding."""
    return root / _get_diagonal(root)[..., None, :], pt.abs(_get_diagonal(root))
