"""The change of variables under which a Gaussian is standard normal.

A sampler moves in z, and the model sees x = mean + U⁻¹(sd · z). The map is a bijection whatever
Gaussian it comes from, so a poor one slows the sampler and cannot change the posterior.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.initial_point import InitialPoint, initial_point_rewrites_db
from pymc.util import UNSET
from pytensor.graph import Apply, Op, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key
from pytensor.tensor import TensorVariable
from scipy import sparse

from gausstwin.core.arrays import Array, Indices
from gausstwin.core.jit import njit
from gausstwin.distributions.transforms import SupportPreservingTransform
from gausstwin.linalg.systems import TriangularForm

type InitialValue = Array | np.number | Callable[..., TensorVariable]

WHITENING_NAME = "whitened"  # of every transform here, and the suffix of its value variable


@njit(cache=True, nogil=True, _nrt=False)
def solve_upper_in_place(starts: Any, columns: Any, entries: Array, x: Array) -> None:
    """Replace x by U⁻¹x, where U is unit upper triangular and the rest of it is in CSR form."""
    for i in range(len(x) - 1, -1, -1):
        total = x[i]
        for k in range(starts[i], starts[i + 1]):
            total -= entries[k] * x[columns[k]]
        x[i] = total


@njit(cache=True, nogil=True, _nrt=False)
def solve_lower_in_place(starts: Any, columns: Any, entries: Array, x: Array) -> None:
    """Replace x by U⁻ᵀx, which carries a gradient back through U⁻¹."""
    for i in range(len(x)):
        known = x[i]
        for k in range(starts[i], starts[i + 1]):
            x[columns[k]] -= entries[k] * known


@njit(cache=True, nogil=True)
def solve_upper(starts: Indices, columns: Indices, entries: Array, b: Array) -> Array:
    """U⁻¹b."""
    x = b.copy()
    solve_upper_in_place(starts, columns, entries, x)
    return x


@njit(cache=True, nogil=True)
def solve_lower(starts: Indices, columns: Indices, entries: Array, b: Array) -> Array:
    """U⁻ᵀb."""
    x = b.copy()
    solve_lower_in_place(starts, columns, entries, x)
    return x


@njit(cache=True, nogil=True)
def multiply_upper(starts: Indices, columns: Indices, entries: Array, x: Array) -> Array:
    """Ux, which undoes `solve_upper`."""
    b = x.copy()
    for i in range(len(x)):
        for k in range(starts[i], starts[i + 1]):
            b[i] += entries[k] * x[columns[k]]
    return b


class TriangularSolveOp(Op):  # type: ignore[misc]
    """One of the three kernels above, applied to a vector with a constant U."""

    __props__ = ("kernel",)

    def __init__(self, kernel: str) -> None:
        self.kernel = kernel

    def make_node(self, *inputs: TensorVariable) -> Apply:
        """The inputs are those of the kernel."""
        return Apply(self, [pt.as_tensor(each) for each in inputs], [inputs[-1].type()])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Array]]) -> None:
        """Run the kernel from Python."""
        outputs[0][0] = _KERNELS[self.kernel](*inputs)

    def infer_shape(self, *arguments: Any) -> list[TensorVariable]:
        """The result is shaped like the vector."""
        return [arguments[-1][-1]]

    def pullback(
        self, inputs: list[TensorVariable], _: Any, cotangents: list[TensorVariable]
    ) -> list[TensorVariable]:
        """The transposed solve."""
        *triangular_form, _vector = inputs
        transposed = TriangularSolveOp({"upper": "lower", "lower": "upper"}[self.kernel])
        constant = [each.zeros_like(dtype="float64") for each in triangular_form]
        return [*constant, transposed(*triangular_form, cotangents[0])]


_KERNELS = {"upper": solve_upper, "lower": solve_lower, "multiply": multiply_upper}


@register_funcify_default_op_cache_key(TriangularSolveOp)  # type: ignore[untyped-decorator]
def _compile_triangular_solve(op: TriangularSolveOp, **_: Any) -> Any:
    return _KERNELS[op.kernel], 2  # raise the number when a kernel changes


class WhiteningTransform(SupportPreservingTransform):
    """The PyMC transform x = mean + U⁻¹(sd · z), in time linear in the entries of U.

    Parameters
    ----------
    mean : array
        The centre, shaped like the variable.
    triangular_form : TriangularForm
        A solver's triangular form, over the flattened variable. Every sd must be positive.
    """

    name = WHITENING_NAME

    def __init__(self, mean: Array, triangular_form: TriangularForm) -> None:
        self.mean = np.asarray(mean, dtype=float)
        self.sd, self.order = triangular_form.sd, triangular_form.order
        if self.sd.size != self.mean.size or not np.all((self.sd > 0) & (self.sd < np.inf)):
            raise ValueError(
                f"a whitening of {self.mean.size} entries needs as many positive, finite sds, but "
                f"got {self.sd}; leave exactly known directions out of the variable"
            )
        off_diagonal = sparse.triu(sparse.coo_array(triangular_form.upper), 1, format="csr")
        self.upper = (
            off_diagonal.indptr.astype(np.intp),
            off_diagonal.indices.astype(np.intp),
            off_diagonal.data,
        )

    def forward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """From x to z."""
        offset = self._reorder((value - self.mean).ravel(), self.order)
        return self._reshape(self._apply("multiply", offset) / self.sd)

    def backward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """From z to x."""
        offset = self._apply("upper", value.ravel() * self.sd)
        return self.mean + self._reshape(self._reorder(offset, np.argsort(self.order)))

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """U has a unit diagonal, so only the sds change volume."""
        return pt.constant(np.log(self.sd).sum(), dtype="float64")

    def _apply(self, kernel: str, vector: TensorVariable) -> TensorVariable:
        return TriangularSolveOp(kernel)(*self.upper, vector) if self.upper[2].size else vector

    def _reshape(self, vector: TensorVariable) -> TensorVariable:
        return vector if self.mean.ndim == 1 else vector.reshape(self.mean.shape)

    @staticmethod
    def _reorder(vector: TensorVariable, order: Indices) -> TensorVariable:
        return vector if np.all(np.diff(order) > 0) else vector[order]


def attach_whitening(
    variable: TensorVariable, mean: Array, triangular_form: TriangularForm
) -> TensorVariable:
    """Reparametrise a variable of the current model so that a Gaussian is standard normal.

    The model's density is untouched. Chains start around `mean`, and each gradient costs two
    more passes over the entries of the triangular factor.

    Parameters
    ----------
    variable : TensorVariable
        A free variable on the whole real line, of any shape.
    mean : array
        An estimate of its posterior mean, of the same shape.
    triangular_form : TriangularForm
        An estimate of its posterior covariance, from `gaussian.solver.get_triangular_form()`.

    Returns
    -------
    TensorVariable
        The same variable.

    Examples
    --------
    >>> triangular_form = TriangularForm(np.eye(2), np.array([0.1, 5.0]), np.arange(2))
    >>> with pm.Model() as model:
    ...     x = attach_whitening(pm.Flat("x", shape=2), np.array([340.0, 0.0]), triangular_form)
    >>> model.value_vars
    [x_whitened__]
    """
    set_transform(variable, WhiteningTransform(mean, triangular_form))
    set_initial_value(variable, np.asarray(mean, dtype=float))
    return variable


def set_transform(variable: TensorVariable, transform: WhiteningTransform) -> None:
    """Give a free variable of the current model this transform, in place of none."""
    model = pm.modelcontext(None)
    if variable not in model.free_RVs or model.rvs_to_transforms[variable] is not None:
        raise ValueError(f"variable must be free and have no transform, unlike {variable}")
    del model.values_to_rvs[model.rvs_to_values[variable]]
    model.create_value_var(variable, default_transform=transform, transform=UNSET)


def set_initial_value(variable: TensorVariable, value: InitialValue) -> None:
    """Like `initval`, which pm.do, pm.observe and pm.compute_log_likelihood would reject.

    `value` may be a function of the variable's inputs.
    """
    variable.tag.initial_value = value


class _InitialValueOp(Op):  # type: ignore[misc]
    """Replaces a variable while PyMC computes the initial point. Its transform needs the inputs."""

    def __init__(self, variable: TensorVariable) -> None:
        self.value, self.type = variable.tag.initial_value, variable.type

    def make_node(self, *inputs: TensorVariable) -> Apply:
        return Apply(self, inputs, [self.type()])

    def perform(self, *_: object) -> None:
        raise NotImplementedError("This variable cannot start from a draw; use the default initval")


@_support_point.register(_InitialValueOp)  # type: ignore[untyped-decorator]
def _build_initial_value(op: _InitialValueOp, _: object, *inputs: TensorVariable) -> TensorVariable:
    return op.value(*inputs) if callable(op.value) else pt.constant(op.value, dtype=op.type.dtype)


@node_rewriter([InitialPoint])  # type: ignore[untyped-decorator]
def _use_initial_value(_: object, node: Apply) -> list[TensorVariable] | None:
    (variable,) = node.inputs
    if not hasattr(variable.tag, "initial_value") or isinstance(variable.owner.op, _InitialValueOp):
        return None
    return [node.op(_InitialValueOp(variable)(*variable.owner.inputs))]


initial_point_rewrites_db.register("gausstwin_initial_value", in2out(_use_initial_value), "basic")
