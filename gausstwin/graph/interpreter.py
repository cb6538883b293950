"""Evaluation of a PyTensor graph node by node in NumPy, with no compilation."""

from collections import ChainMap
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from threading import RLock, local
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse
from pytensor.graph import Apply, Constant, Op, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.link.c.op import COp
from pytensor.scalar import Add, Cast, Clip, Mul, Softplus
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.type import DenseTensorType

type Tensor = Variable
type Step = Callable[..., Sequence[Any]]  # from a node's input values to its output values

# PyTensor's Python backend would loop over the entries of these.
_VECTORISED_SCALAR_OPS: dict[type, Callable[..., Any]] = {
    Clip: lambda x, low, high: np.where(x < low, low, np.minimum(x, high)),
    Softplus: lambda x: np.logaddexp(0, x),
}
# Threads share Ops. A scan's inner function and a user's Op may keep state between calls.
_STATEFUL_OP_LOCK = RLock()
_THREAD_STATE = local()


def iterate_unvisited(outputs: Iterable[Tensor], visited: Container[Tensor]) -> Iterator[Tensor]:
    """Yield unvisited ancestors in topological order. The caller must add each to `visited`."""
    stack = list(outputs)[::-1]
    while stack:
        variable = stack[-1]
        if variable in visited:
            stack.pop()
        elif unvisited := [x for x in getattr(variable.owner, "inputs", ()) if x not in visited]:
            stack.extend(unvisited)
        else:
            yield stack.pop()


def build_numpy_step(node: Apply) -> Step:
    """Return the node as a function of arrays, in float64 whatever the dtype of its literals."""
    op, is_float = node.op, str(getattr(node.outputs[0], "dtype", "")).startswith("float")
    is_float = is_float and not is_complex(node)
    if isinstance(op, Elemwise) and is_float and not isinstance(op.scalar_op, Cast):
        name, arity, _ = getattr(op.scalar_op, "nfunc_spec", None) or ("", 0, 0)
        if isinstance(op.scalar_op, Add | Mul):
            ufunc = getattr(np, name)
            return lambda *inputs: [reduce(ufunc, inputs[1:], np.asarray(inputs[0], float))]
        function = getattr(np, name, None) if arity == len(node.inputs) else None
        if function := _VECTORISED_SCALAR_OPS.get(type(op.scalar_op), function):
            return lambda *inputs: [function(*[np.asarray(x, float) for x in inputs])]
    if isinstance(op, DimShuffle):
        axes, new_axes = (
            [*op.shuffle, *op.drop],
            [k for k, a in enumerate(op.new_order) if a == "x"],
        )
        expansion = [None if k in new_axes else slice(None) for k in range(len(op.new_order))]
        index = (*expansion, *[0] * len(op.drop))
        return lambda x: [np.asarray(x).transpose(axes)[index]]
    if isinstance(op, IfElse):
        return lambda condition, *branches: (
            branches[: op.n_outs] if condition else branches[op.n_outs :]
        )
    if isinstance(op, AllocEmpty):
        return lambda *shape: [np.zeros(shape, op.dtype)]
    if isinstance(op, OpFromGraph):  # PyTensor would compile it
        interpreter = GraphInterpreter(op.fgraph.outputs, op.fgraph.inputs, {})
        return lambda *inputs: interpreter(dict(zip(op.fgraph.inputs, inputs, strict=True)))
    return build_pytensor_step(node)


def is_complex(node: Apply) -> bool:
    """Whether any input or output holds complex numbers."""
    return any("complex" in getattr(x.type, "dtype", "") for x in node.inputs + node.outputs)


def build_pytensor_step(node: Apply) -> Step:
    """Return the node as a thread-safe function of arrays, by PyTensor's Python implementation."""
    has_own_thunk = type(node.op).make_thunk not in (Op.make_thunk, COp.make_thunk)
    core_op = getattr(node.op, "core_op", node.op)
    is_trusted = type(core_op).__module__.partition(".")[0] in ("pytensor", "pymc", "gausstwin")
    is_array = [isinstance(x.type, DenseTensorType) for x in node.inputs]

    def call_perform(*inputs: Any) -> list[Any]:
        outputs = [[None] for _ in node.outputs]
        if isinstance(node.op, Blockwise):
            _perform_blockwise(node, inputs, outputs)
        else:
            node.op.perform(node, inputs, outputs)
        return [value for (value,) in outputs]

    with _STATEFUL_OP_LOCK:
        if not has_own_thunk:  # an Elemwise records its dtypes here; without them 1 / 4 is 0
            node.op.prepare_node(node, None, None, "py")
        call_op = _build_thunk_step(node) if has_own_thunk else call_perform
    is_stateless = is_trusted and not has_own_thunk and not isinstance(core_op, HasInnerGraph)

    def run_step(*inputs: Any) -> Sequence[Any]:
        arrays = [
            np.asarray(x) if is_dense else x for x, is_dense in zip(inputs, is_array, strict=True)
        ]
        if is_stateless:
            return call_op(*arrays)
        with _STATEFUL_OP_LOCK:
            return call_op(*arrays)

    return run_step


def _perform_blockwise(node: Apply, inputs: Sequence[Any], outputs: list[list[None]]) -> None:
    """Use this thread's own clone, since Blockwise caches a thunk and its storage on the node."""
    clones = vars(_THREAD_STATE).setdefault("clones", WeakKeyDictionary())
    if node in clones:
        node.op.perform(clones[node], inputs, outputs)
        return
    with _STATEFUL_OP_LOCK:  # the first call builds the thunk
        clone = Apply(node.op, node.inputs, [x.type() for x in node.outputs])
        node.op.perform(clone, inputs, outputs)
    clones[node] = clone


def _build_thunk_step(node: Apply) -> Step:
    # Fresh variables, so that a repeated input has a storage cell for each occurrence.
    node = type(node)(node.op, *([x.type() for x in xs] for xs in (node.inputs, node.outputs)))
    storage: dict[Tensor, list[Any]] = {x: [None] for x in node.inputs + node.outputs}
    thunk = node.op.make_thunk(node, storage, {x: [True] for x in storage}, [], impl="py")

    def run_step(*inputs: Any) -> list[Any]:
        for variable, value in zip(node.inputs, inputs, strict=True):
            storage[variable][0] = value
        thunk()
        results = [storage[x][0] for x in node.outputs]
        for x in node.outputs:
            storage[x][0] = None  # or the next call could overwrite this result
        return results

    return run_step


class GraphInterpreter:
    """Evaluates `outputs` as a function of `varying_inputs`. Constant subgraphs are folded once.

    `cache` holds the values of the other leaves, and receives the folded values that are expensive.
    """

    def __init__(
        self,
        outputs: Sequence[Tensor],
        varying_inputs: Iterable[Tensor],
        cache: dict[Tensor, Any],
        build_step: Callable[[Apply], Step] = build_numpy_step,
    ) -> None:
        varying, constant_outputs, constant_nodes = (
            dict.fromkeys(varying_inputs),
            dict[Tensor, None](),
            [],
        )
        self._outputs, self._steps = outputs, []
        for variable in iterate_unvisited(outputs, ChainMap(cache, varying, constant_outputs)):
            node = variable.owner
            if isinstance(variable, Constant):
                cache[variable] = variable.data
            elif any(x in varying for x in node.inputs):
                self._steps.append((build_step(node), node.inputs, node.outputs))
                varying.update(dict.fromkeys(node.outputs))
            else:
                constant_nodes.append(node)
                constant_outputs.update(dict.fromkeys(node.outputs))
        used = [*outputs, *(x for _, inputs, _ in self._steps for x in inputs)]
        last_use = {x: node for node in constant_nodes for x in node.inputs} | dict.fromkeys(used)
        with np.errstate(all="ignore"):
            for node in constant_nodes:
                results = build_step(node)(*[cache[x] for x in node.inputs])
                cache.update(zip(node.outputs, results, strict=True))
                for x in set(node.inputs):  # free temporaries: a kernel matrix has dozens
                    is_dead = last_use[x] is node and x in constant_outputs
                    if is_dead and isinstance(x.owner.op, Elemwise):
                        del cache[x]
        self._constants = {x: cache[x] for x in used if x not in varying}

    def __call__(self, values: Mapping[Tensor, Any]) -> list[Any]:
        """Return the outputs at these values of the varying inputs."""
        results = {**self._constants, **values}
        with np.errstate(all="ignore"):
            for run_step, inputs, outputs in self._steps:
                results.update(zip(outputs, run_step(*[results[x] for x in inputs]), strict=True))
        return [results[x] for x in self._outputs]
