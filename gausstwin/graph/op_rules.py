"""The table of supported Ops: their kinds, their effect on polynomial degrees, their index maps.

The degree analysis and both handlers share it. `form_ops` propagates sparse coefficients, and
`autodiff.lowering` emits instructions. So no graph is proved Gaussian that cannot be extracted.
"""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.conditional.op import IfElse
from pytensor.graph import Apply, Op
from pytensor.raise_op import CheckAndRaise
from pytensor.sparse import math as sparse_math
from pytensor.tensor import basic, extra_ops, math, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.linalg.constructors import BlockDiagonal
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.solvers.core import SolveBase
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.signal.conv import Convolve1d, Convolve2d

from gausstwin.core.arrays import Indices
from gausstwin.graph.interpreter import build_numpy_step, is_complex

NO_OPERANDS, _ALL_OPERANDS = slice(0), slice(None)


class OpKind(Enum):
    """A group of Ops that one handler function implements."""

    INDEX_MAP = auto()  # each output entry is a copy of an input entry, or 0
    ELEMENTWISE = auto()
    INCREMENT = auto()
    REDUCTION = auto()
    CUMULATIVE = auto()
    MATRIX_PRODUCT = auto()
    SPARSE_PRODUCT = auto()
    CONVOLUTION = auto()
    SOLVE = auto()
    CHOLESKY = auto()


class OpRule(NamedTuple):
    """The output is a polynomial in the inputs `operands`, if all other inputs are constant."""

    kind: OpKind
    operands: slice = _ALL_OPERANDS
    combine_degrees: Callable[[Iterable[float]], float] = max


# These broadcast over leading axes in both handlers, so they may be wrapped in a Blockwise.
BATCHED_KINDS = frozenset(
    [OpKind.INDEX_MAP, OpKind.MATRIX_PRODUCT, OpKind.CONVOLUTION, OpKind.SOLVE, OpKind.CHOLESKY]
)
_ASSIGNMENT_OPS = subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor
_NONLINEAR_REDUCTIONS = math.Prod, math.All, math.Any, math.Max, math.Min
_UNARY_INDEX_MAPS = [
    *(basic.Alloc, basic.ExtractDiag, basic.ScalarFromTensor, basic.Split, basic.TensorFromScalar),
    *(CheckAndRaise, DeepCopyOp, DimShuffle, extra_ops.Repeat, TypeCastingOp),
    *(extra_ops.CpuContiguous, JoinDims, SplitDims, Reshape, SpecifyShape),
    *(subtensor.AdvancedSubtensor, subtensor.Subtensor),
]
# A subclass may compute something else, so only these match by `isinstance`.
_BASE_CLASSES = TypeCastingOp, CheckAndRaise, SolveBase, Cholesky
_RULES: dict[type, OpRule] = {
    **dict.fromkeys(_UNARY_INDEX_MAPS, OpRule(OpKind.INDEX_MAP, slice(1))),
    **dict.fromkeys([basic.Join, basic.MakeVector, BlockDiagonal], OpRule(OpKind.INDEX_MAP)),
    extra_ops.FillDiagonal: OpRule(OpKind.INDEX_MAP, slice(2)),
    IfElse: OpRule(OpKind.INDEX_MAP, slice(1, None)),
    ps.Second: OpRule(OpKind.INDEX_MAP, slice(1, 2)),
    ps.Switch: OpRule(OpKind.INDEX_MAP, slice(1, 3)),
    **dict.fromkeys([ps.Cast, ps.Identity, ps.Add, ps.Sub, ps.Neg], OpRule(OpKind.ELEMENTWISE)),
    ps.TrueDiv: OpRule(OpKind.ELEMENTWISE, slice(1)),
    ps.Mul: OpRule(OpKind.ELEMENTWISE, combine_degrees=sum),
    ps.Sqr: OpRule(OpKind.ELEMENTWISE, combine_degrees=lambda degrees: 2 * max(degrees)),
    **dict.fromkeys(_ASSIGNMENT_OPS, OpRule(OpKind.INCREMENT, slice(2))),
    math.Sum: OpRule(OpKind.REDUCTION),
    **dict.fromkeys(_NONLINEAR_REDUCTIONS, OpRule(OpKind.REDUCTION, NO_OPERANDS)),
    extra_ops.CumOp: OpRule(OpKind.CUMULATIVE),
    math.Dot: OpRule(OpKind.MATRIX_PRODUCT, combine_degrees=sum),
    sparse_math.Dot: OpRule(OpKind.SPARSE_PRODUCT, combine_degrees=sum),
    sparse_math.StructuredDot: OpRule(OpKind.SPARSE_PRODUCT, combine_degrees=sum),
    **dict.fromkeys([Convolve1d, Convolve2d], OpRule(OpKind.CONVOLUTION, slice(2), sum)),
    SolveBase: OpRule(OpKind.SOLVE, slice(1, 2)),
    Cholesky: OpRule(OpKind.CHOLESKY, NO_OPERANDS),
}


def get_op_rule(node: Apply) -> OpRule | None:
    """Return the node's rule, or None if its Op is not in the table."""
    op = get_core_op(node)
    rule = _RULES.get(next((base for base in _BASE_CLASSES if isinstance(op, base)), type(op)))
    if rule is None or is_complex(node):
        return None
    if rule.kind is OpKind.INCREMENT and op.set_instead_of_inc:
        return rule._replace(kind=OpKind.INDEX_MAP)
    if (
        (isinstance(op, ps.Cast) and not op.o_type.dtype.startswith("float"))
        or (rule.kind is OpKind.CUMULATIVE and op.mode != "add")
        or (isinstance(node.op, Blockwise) and rule.kind not in BATCHED_KINDS)
    ):
        return rule._replace(operands=NO_OPERANDS)
    return rule


def get_core_op(node: Apply) -> Op:
    """Return the node's Op without the Elemwise or Blockwise that broadcasts it."""
    if isinstance(node.op, Elemwise):
        return node.op.scalar_op
    return node.op.core_op if isinstance(node.op, Blockwise) else node.op


def build_index_map(node: Apply, operands: slice) -> Callable[..., list[Indices]]:
    """Return an INDEX_MAP node as a function whose `operands` and outputs are index arrays.

    It runs the Op itself on the indices, so padding comes out as index 0.
    """
    if isinstance(node.op, basic.MakeVector):
        return lambda *inputs: [np.array(inputs, np.intp)]
    if isinstance(node.op, basic.ScalarFromTensor | basic.TensorFromScalar):
        return lambda x: [np.asarray(x, np.intp)]
    if node.outputs[0].dtype != "float64":  # which represents every index exactly
        variables = list(node.inputs)
        variables[operands] = [x.astype("float64") for x in variables[operands]]
        node = node.op.make_node(*variables)
    step = build_numpy_step(node)

    def map_indices(*inputs: Any) -> list[Indices]:
        arrays = list(inputs)
        arrays[operands] = [np.asarray(x, float) for x in inputs[operands]]
        return [np.asarray(x).astype(np.intp) for x in step(*arrays)]

    return map_indices


def compute_increment_indices(
    op: Op, shape: tuple[int, ...], index_inputs: Sequence[Any]
) -> Indices:
    """Return the flat indices to which an INCREMENT Op adds, in an array of this shape."""
    index = subtensor.unflatten_index_variables(index_inputs, op.idx_list)
    return np.asarray(np.arange(prod(shape)).reshape(shape)[tuple(index)])
