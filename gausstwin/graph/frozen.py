"""A private copy of a graph, in which data and shapes are constants."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.abstract import MeasurableOp
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Apply, Constant, Op, rewrite_graph
from pytensor.scalar import Abs, Pow, Second, Sqr
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.random.type import RandomType, random_generator_type
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import Subtensor
from pytensor.tensor.type_other import SliceType

from gausstwin.graph.interpreter import GraphInterpreter, Tensor, is_complex, iterate_unvisited
from gausstwin.graph.scan import ScanRecurrence, is_vectorisable_scan, vectorise_scan

RANDOM_DEPENDENCY = "a random draw"  # of a graph that contains a `.dist()` or a minibatch

type OptionalShape = tuple[int, ...] | None


class FrozenGraph:
    """Copies graphs, and tracks each copy's shape and the named inputs on which it depends.

    The degree analysis needs folded shapes: `x.mean()` divides by x's length, but not by x.
    """

    def __init__(self) -> None:
        self.constants: dict[Tensor, Any] = {}
        self.generators: list[Tensor] = []
        self.copies: dict[Tensor, Tensor] = {}
        self.recurrences: dict[Tensor, ScanRecurrence] = {}
        self._dependencies: dict[Tensor, frozenset[str]] = {}
        self._shapes: dict[Tensor, OptionalShape] = {}

    def add_input(self, template: Tensor, name: str, shape: tuple[int, ...]) -> Tensor:
        """Return a new leaf for the value of the variable `name`."""
        leaf = self._register_copy(template.type(name), frozenset([name]))
        self._shapes[leaf] = shape
        return leaf

    def copy_graph(self, graph: Tensor) -> Tensor:
        """Return the graph's memoised copy. A copy is returned unchanged."""
        for variable in iterate_unvisited([graph], self.copies):
            if node := variable.owner:
                outputs = self._copy_node(node, [self.copies[x] for x in node.inputs])
                self.copies.update(zip(node.outputs, outputs, strict=True))
            elif isinstance(variable.type, RandomType):
                self.copies[variable] = self._register_copy(
                    random_generator_type(), frozenset([RANDOM_DEPENDENCY])
                )
                self.generators.append(self.copies[variable])
            elif isinstance(variable, SharedVariable | Constant):
                self.copies[variable] = self._register_copy(_freeze_leaf(variable), frozenset())
            else:
                raise ValueError(f"model uses {variable}, which has no value; make it a pm.Data")
        return self.copies[graph]

    def get_dependencies(self, variable: Tensor) -> frozenset[str]:
        """Return the names of the inputs on which a copy's value depends."""
        return self._dependencies[variable]

    def evaluate_constant(self, variable: Tensor) -> Any:
        """Return the value of a graph that depends on no input."""
        return GraphInterpreter([self.copy_graph(variable)], [], self.constants)({})[0]

    def get_shape(self, variable: Tensor) -> OptionalShape:
        """Return a copy's shape, or None if it depends on the inputs' values."""
        for ancestor in iterate_unvisited([variable], self._shapes):
            self._shapes[ancestor] = None  # an Op may state its shape in terms of its own output
            self._shapes[ancestor] = self._infer_shape(ancestor)
        return self._shapes[variable]

    def _register_copy(self, variable: Tensor, dependencies: frozenset[str]) -> Tensor:
        self.copies[variable], self._dependencies[variable] = variable, dependencies
        if isinstance(variable.type, TensorType) and None not in variable.type.shape:
            self._shapes[variable] = variable.type.shape
        return variable

    def _copy_node(self, node: Apply, inputs: list[Tensor]) -> list[Tensor]:
        if replacements := self._lower_xtensor_node(node, inputs) or self._simplify_node(
            node.op, inputs
        ):
            return [self.copy_graph(x) for x in replacements]
        dependencies = frozenset().union(*(self._dependencies[x] for x in inputs))
        node = Apply(node.op, inputs, [x.type() for x in node.outputs])
        outputs = [self._register_copy(x, dependencies) for x in node.outputs]
        if (
            dependencies
            and RANDOM_DEPENDENCY not in dependencies
            and is_vectorisable_scan(node.op)
            and not self._dependencies[inputs[0]]
        ):
            return self._add_recurrence(node, dependencies)
        return outputs

    def _add_recurrence(self, node: Apply, dependencies: frozenset[str]) -> list[Tensor]:
        """Return a scan's outputs. Its states are kept, with their equations in `recurrences`."""
        step_count, states = (
            int(self.evaluate_constant(node.inputs[0])),
            node.outputs[: len(node.op.info.tap_array)],
        )
        initial_states = node.inputs[1 + node.op.info.n_seqs :]
        placeholders = [self._register_copy(x.type(), dependencies) for x in states]
        for state, placeholder, initial in zip(states, placeholders, initial_states, strict=False):
            self._shapes[state] = self._shapes[placeholder] = self.get_shape(initial)
        updates = [
            self.copy_graph(x)
            for x in vectorise_scan(node, step_count, placeholders)[: len(states)]
        ]
        self.recurrences |= dict.fromkeys(states, ScanRecurrence(states, placeholders, updates))
        return [
            *states,
            *map(self.copy_graph, vectorise_scan(node, step_count, states)[len(states) :]),
        ]

    def _lower_xtensor_node(self, node: Apply, inputs: list[Tensor]) -> list[Tensor] | None:
        """Rewrite an Op of `pymc.dims` on plain tensors, with the axes in the same order."""
        if not any(hasattr(x.type, "dims") for x in node.inputs + node.outputs):
            return inputs if "xtensor" in type(node.op).__module__ else None
        if isinstance(node.op, TypeCastingOp):
            return inputs
        placeholders = [
            x if isinstance(x, Constant) or isinstance(x.type, SliceType) else x.type()
            for x in node.inputs
        ]
        self.copies.update(zip(placeholders, inputs, strict=True))
        outputs = Apply(node.op, placeholders, [x.type() for x in node.outputs]).outputs
        lowered = list(rewrite_graph(outputs, include=("lower_xtensor",)))
        if any(x.owner and x.owner.op == node.op for x in lowered):
            raise NotImplementedError(f"it uses {node.op} of pymc.dims, which is not supported")
        return lowered

    def _simplify_node(self, op: Op, inputs: list[Tensor]) -> list[Tensor] | None:
        """Return equivalent outputs without spurious dependencies, or None."""
        if isinstance(op, OpFromGraph) and not isinstance(op, MeasurableOp):
            return list(op.fgraph.bind(inputs))
        if isinstance(op, Shape | Shape_i) and (shape := self.get_shape(inputs[0])) is not None:
            return [pt.constant(np.array(shape, "int64")[getattr(op, "i", ...)])]
        if not isinstance(op, Elemwise):
            return None
        # PyMC shapes an MvNormal's mean like its covariance, which may be a costly inverse.
        is_removable = self._dependencies[inputs[0]] or _is_output_of(inputs[0], Subtensor)
        if isinstance(op.scalar_op, Second) and is_removable:
            shape = self.get_shape(inputs[0])
            return None if shape is None else [pt.second(pt.zeros(shape), inputs[1])]
        if not self._dependencies[inputs[0]]:
            return None
        if isinstance(op.scalar_op, Pow) and not self._dependencies[inputs[1]]:
            power = np.ravel(self.evaluate_constant(inputs[1])).tolist()
            return [inputs[0]] if power == [1] else [pt.sqr(inputs[0])] if power == [2] else None
        if isinstance(op.scalar_op, Sqr) and _is_output_of(inputs[0], Abs):
            return None if is_complex(inputs[0].owner) else [pt.sqr(inputs[0].owner.inputs[0])]
        return None

    def _infer_shape(self, variable: Tensor) -> OptionalShape:
        node = variable.owner
        if not hasattr(variable.type, "shape"):
            return ()
        if node is None:
            return tuple(variable.data.shape)
        shapes: list[Any] = [self._shapes[x] for x in node.inputs]
        if None not in shapes and isinstance(node.op, Elemwise):
            return np.broadcast_shapes(*shapes)
        if None not in shapes and hasattr(node.op, "infer_shape"):
            symbolic_shapes = [
                tuple(pt.constant(n, dtype="int64") for n in shape) if hasattr(x, "ndim") else None
                for x, shape in zip(node.inputs, shapes, strict=True)
            ]
            try:
                lengths = node.op.infer_shape(node, symbolic_shapes)[variable.index]
            except ShapeError, NotImplementedError:
                pass
            else:
                lengths = [self.copy_graph(pt.as_tensor(n)) for n in lengths]
                if not any(self._dependencies[n] for n in lengths):
                    return tuple(int(self.evaluate_constant(n)) for n in lengths)
        return (
            None if self._dependencies[variable] else tuple(self.evaluate_constant(variable).shape)
        )


def _is_output_of(variable: Tensor, op_type: type) -> bool:
    op = getattr(variable.owner, "op", None)
    return isinstance(op.scalar_op if isinstance(op, Elemwise) else op, op_type)


def _freeze_leaf(leaf: Tensor) -> Tensor:
    """Return a constant with the leaf's current value, without any dims."""
    value = leaf.data if isinstance(leaf, Constant) else leaf.get_value()
    if hasattr(leaf.type, "dims"):
        return TensorType(leaf.type.dtype, leaf.type.shape).make_constant(value)
    return leaf if isinstance(leaf, Constant) else leaf.type.make_constant(value)
