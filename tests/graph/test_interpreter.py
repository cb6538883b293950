"""Evaluation of a graph without compilation."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytensor.tensor as pt
from numpy.testing import assert_array_equal
from pytensor.graph import Apply, Op
from pytensor.tensor.blockwise import Blockwise

from gausstwin.graph.interpreter import GraphInterpreter, build_pytensor_step


def test_threads_can_share_a_blockwise_node():
    barrier = Barrier(2, timeout=30)

    class SynchronisedIdentity(Op):
        __module__ = "gausstwin"  # so that it runs without the lock
        gufunc_signature = "()->()"

        def make_node(self, x):
            return Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            outputs[0][0] = inputs[0]
            if inputs[0]:
                barrier.wait()  # both threads have written before either reads

    x = pt.vector()
    interpreter = GraphInterpreter([Blockwise(SynchronisedIdentity())(x)], [x], {})

    def evaluate_after_warm_up(value):
        interpreter({x: np.zeros(1)})
        barrier.wait()
        return interpreter({x: np.array([value])})[0]

    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(list(pool.map(evaluate_after_warm_up, [1.0, 2.0])), [[1], [2]])


def test_pytensor_step_keeps_the_output_dtype_of_every_node_of_an_op():
    for dtype in ["float64", "int8", "int64"]:  # the Op is shared, and its dtypes are per node
        node = pt.reciprocal(pt.scalar(dtype=dtype)).owner
        assert build_pytensor_step(node)(np.array(4, dtype)) == [0.25]
