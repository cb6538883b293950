"""PyTensor's rewrites for numerical stability, which PyMC applies when it compiles a density."""

import pytensor.tensor as pt
from pytensor.graph import rewrite_graph
from pytensor.graph.rewriting.basic import PatternNodeRewriter, in2out

from gausstwin.graph.interpreter import Tensor

# PyTensor reaches this form only through later rewrites, which also add Ops that the tape lacks.
_LOG_COMPLEMENT_OF_SIGMOID = in2out(
    PatternNodeRewriter(
        (pt.log1p, (pt.mul, -1, (pt.sigmoid, "x"))),
        (pt.neg, (pt.softplus, "x")),
        allow_multiple_clients=True,
    )
)


def stabilise_graphs(graphs: list[Tensor]) -> list[Tensor]:
    """Return equivalent graphs over the same inputs that stay finite and accurate in the tails."""
    stages = "canonicalize", "stabilize"
    return list(rewrite_graph(graphs, stages, _LOG_COMPLEMENT_OF_SIGMOID, clone=True))
