"""Vectorisation of a `scan` over its time steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.graph import Apply, Op, vectorize_graph

from gausstwin.graph.interpreter import Tensor


class ScanRecurrence(NamedTuple):
    """A scan's `states` are the unique fixed point of the map from `placeholders` to `updates`."""

    states: Sequence[Tensor]
    placeholders: Sequence[Tensor]
    updates: Sequence[Tensor]


def is_vectorisable_scan(op: Op) -> bool:
    """Whether the Op is a scan of fixed length whose taps refer only to earlier states."""
    info: Any = getattr(op, "info", None)
    if not hasattr(info, "tap_array"):
        return False
    return not (info.as_while or info.n_mit_mot or info.n_untraced_sit_sot)


def vectorise_scan(node: Apply, step_count: int, states: Sequence[Tensor]) -> list[Tensor]:
    """Return the outputs of all steps at once, with each tap taken from `states`."""
    op = node.op
    lags = [-min(taps) for taps in op.info.tap_array]
    outer_inputs = [sequence[:step_count] for sequence in op.outer_seqs(node.inputs)]
    for state, lag, taps in zip(states, lags, op.info.tap_array, strict=True):
        outer_inputs += [state[lag + tap : lag + tap + step_count] for tap in taps]
    outer_inputs += op.outer_non_seqs(node.inputs)
    inner_inputs = [x.type() for x in op.inner_inputs]
    replacements = dict(zip(inner_inputs, outer_inputs, strict=True))
    outputs = vectorize_graph(op.fgraph.bind(inner_inputs), replacements)
    outputs = [
        x if x.ndim == original.ndim else pt.repeat(x[None], step_count, axis=0)
        for x, original in zip(outputs, node.outputs, strict=True)
    ]
    initial_states = [*op.outer_mitsot(node.inputs), *op.outer_sitsot(node.inputs)]
    trajectories = [
        pt.join(0, initial[:lag], x)
        for initial, lag, x in zip(initial_states, lags, outputs, strict=False)
    ]
    return trajectories + outputs[len(trajectories) :]
