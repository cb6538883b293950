"""x = R⁻¹(c + z), where (R, c) is the QR factor of some banded rows, with its gradient.

Row i covers the columns from `starts[i]`, which never decreases, and ends with its target. R is
stored likewise, from its diagonal. Givens rotations avoid the normal equations' loss of precision,
and can be undone one by one to backpropagate a gradient.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key
from pytensor.tensor import TensorVariable

from gausstwin.core.arrays import Array, Indices
from gausstwin.core.jit import compile_inline, njit

MIN_PIVOT = 1e-150  # the square of a smaller entry would underflow

_compiled = njit(cache=True, nogil=True, error_model="numpy")  # PyTensor needs a real dispatcher


@compile_inline
def _rotate_rows(R: Array, pivot: int, rows: Array, i: int, k: int, cos: float, sin: float) -> None:
    """Rotate R[pivot] and rows[i], whose entry k lies under the former's diagonal."""
    width = R.shape[1] - 1
    for j in range(width - k):
        u, v = R[pivot, j], rows[i, k + j]
        R[pivot, j], rows[i, k + j] = cos * u + sin * v, cos * v - sin * u
    u, v = R[pivot, width], rows[i, width]
    R[pivot, width], rows[i, width] = cos * u + sin * v, cos * v - sin * u


@_compiled
def factorise_banded_rows(starts: Indices, rows: Array, size: int) -> tuple[Array, Array, Array]:
    """R with c as its last column, the rows' residuals, and each rotation's cos and sin."""
    width = rows.shape[1] - 1
    R, residuals, rotations = (
        np.zeros((size, width + 1)),
        rows.copy(),
        np.zeros((len(rows), width, 2)),
    )
    for i in range(len(rows)):
        for k in range(min(width, size - starts[i])):
            pivot = starts[i] + k
            if pivot >= 0 and abs(residuals[i, k]) > MIN_PIVOT:
                length = np.sqrt(R[pivot, 0] ** 2 + residuals[i, k] ** 2)
                cos, sin = R[pivot, 0] / length, residuals[i, k] / length
                _rotate_rows(R, pivot, residuals, i, k, cos, sin)
                rotations[i, k, 0], rotations[i, k, 1] = cos, sin
    return R, residuals, rotations


@_compiled
def _back_substitute(R: Array, z: Array) -> Array:
    """x, followed by the log Jacobian determinant of z ↦ x."""
    size, width = len(z), R.shape[1] - 1
    x = np.zeros(size + 1)
    for i in range(size - 1, -1, -1):
        total = R[i, width] + z[i]
        for j in range(1, min(width, size - i)):
            total -= R[i, j] * x[i + j]
        x[i] = total / R[i, 0]
        x[size] -= np.log(R[i, 0])
    return x


@_compiled
def _unwhiten_vector(starts: Indices, rows: Array, z: Array) -> Array:
    return _back_substitute(factorise_banded_rows(starts, rows, len(z))[0], z)


@_compiled
def _whiten_vector(starts: Indices, rows: Array, x: Array) -> Array:
    R = factorise_banded_rows(starts, rows, len(x))[0]
    z: Array = -R[:, -1]
    for i in range(len(x)):
        for j in range(min(R.shape[1] - 1, len(x) - i)):
            z[i] += R[i, j] * x[i + j]
    return z


@_compiled
def _backpropagate_qr(
    starts: Indices, rows: Array, z: Array, cotangent: Array
) -> tuple[Array, Array]:
    """The gradients in the rows and in z, given the `cotangent` of `_unwhiten_vector`."""
    size, width = len(z), rows.shape[1] - 1
    R, residuals, rotations = factorise_banded_rows(starts, rows, size)
    x, z_adjoint, R_adjoint = _back_substitute(R, z), cotangent[:size].copy(), np.zeros_like(R)
    for i in range(size):
        z_adjoint[i] /= R[i, 0]
        R_adjoint[i, 0], R_adjoint[i, width] = (
            -z_adjoint[i] * x[i] - cotangent[size] / R[i, 0],
            z_adjoint[i],
        )
        for j in range(1, min(width, size - i)):
            z_adjoint[i + j] -= R[i, j] * z_adjoint[i]
            R_adjoint[i, j] = -z_adjoint[i] * x[i + j]

    rows_adjoint = np.zeros_like(residuals)
    for i in range(len(rows) - 1, -1, -1):
        for k in range(width - 1, -1, -1):
            cos, sin, pivot = rotations[i, k, 0], rotations[i, k, 1], starts[i] + k
            if sin == 0:
                continue
            angle_adjoint = (
                R_adjoint[pivot, width] * residuals[i, width]
                - rows_adjoint[i, width] * R[pivot, width]
            )
            for j in range(1, width - k):
                angle_adjoint += (
                    R_adjoint[pivot, j] * residuals[i, k + j] - rows_adjoint[i, k + j] * R[pivot, j]
                )
            angle_adjoint /= R[pivot, 0]
            _rotate_rows(R, pivot, residuals, i, k, cos, -sin)
            _rotate_rows(R_adjoint, pivot, rows_adjoint, i, k, cos, -sin)
            R_adjoint[pivot, 0] -= angle_adjoint * sin
            rows_adjoint[i, k] += angle_adjoint * cos
    return rows_adjoint, z_adjoint


_KERNELS: dict[str, Any] = {
    "unwhiten": _unwhiten_vector,
    "whiten": _whiten_vector,
    "backpropagate": _backpropagate_qr,
}


class BandedQROp(Op):  # type: ignore[misc]
    """A kernel above: "unwhiten" maps z to x and a log Jacobian, and "whiten" maps x back."""

    __props__ = ("kernel",)

    def __init__(self, kernel: str) -> None:
        self.kernel = kernel

    def make_node(self, *inputs: TensorVariable) -> Apply:
        """The inputs are those of the kernel."""
        outputs = [pt.dmatrix(), pt.dvector()] if self.kernel == "backpropagate" else [pt.dvector()]
        return Apply(self, [pt.as_tensor(each) for each in inputs], outputs)

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Array]]) -> None:
        """Run the kernel from Python."""
        results = _KERNELS[self.kernel](*inputs)
        for output, result in zip(outputs, results if outputs[1:] else [results], strict=True):
            output[0] = result

    def infer_shape(self, *arguments: Any) -> list[TensorVariable]:
        """Known without running the kernel."""
        _, rows, (size,), *_ = arguments[-1]
        return {"unwhiten": [(size + 1,)], "whiten": [(size,)]}.get(self.kernel, [rows, (size,)])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """`starts` has no gradient."""
        return [[i > 0] * node.nout for i in range(node.nin)]

    def pullback(
        self, inputs: list[TensorVariable], _: Any, cotangents: list[TensorVariable]
    ) -> list[TensorVariable]:
        """Only "unwhiten" has a gradient."""
        if self.kernel != "unwhiten":
            raise NotImplementedError(f"{self} has no gradient")
        return [disconnected_type(), *BandedQROp("backpropagate")(*inputs, *cotangents)]


@register_funcify_default_op_cache_key(BandedQROp)  # type: ignore[untyped-decorator]
def _compile_banded_qr(op: BandedQROp, **_: Any) -> Any:
    return _KERNELS[op.kernel], 2  # raise the number when a kernel changes
