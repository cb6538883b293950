"""Validation of the `given` argument against the model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausstwin.core.arrays import Data
from gausstwin.core.labels import get_label_indices
from gausstwin.graph.extraction import LinearSystemExtractor, Values
from gausstwin.graph.model import ModelGraph
from gausstwin.inputs import validation


def parse_given(graph: ModelGraph, given: Mapping[Any, Data]) -> dict[str, NDArray[Any]]:
    """Convert each value to its variable's shape and dtype. A key is a name or a variable."""
    if not isinstance(given, Mapping):
        raise ValueError(f"given is {given!r}; pass a dict of values by name, as {{'sigma': 0.5}}")
    values = {getattr(key, "name", key): value for key, value in given.items()}
    if not graph.terms:
        raise ValueError("model has no variables; define them inside `with model:`")
    for name in values:
        if name not in graph.inputs:
            is_in_model = name in graph.deterministics or name in graph.data or name in graph.terms
            raise ValueError(
                f"given has {name!r}, which is not a free variable; those are "
                f"{list(graph.inputs)}" + ". Use pm.do to replace anything else" * is_in_model
            )
    return {name: _parse_value(graph, name, value) for name, value in values.items()}


def compute_given_log_prior(extractor: LinearSystemExtractor, values: Values) -> float:
    """Return the log prior of the given values, or raise if one is outside its support."""
    log_priors = extractor.compute_log_priors(values)
    for name, log_prior in log_priors.items():
        if not log_prior > -np.inf:
            raise ValueError(
                f"given[{name!r}] is {values[name]}, where its prior density is 0; give a value "
                "within its support, on the constrained scale"
            )
    return sum(log_priors.values())


def _parse_value(graph: ModelGraph, name: str, value: Data) -> NDArray[Any]:
    argument, shape, coords = f"given[{name!r}]", graph.shapes[name], graph.get_coords(name)
    if hasattr(value, "dims") and set(value.dims) == set(coords):
        value = value.transpose(*coords)
    array, *labels = validation.parse_finite_array(argument, value)
    if array.shape not in ((), shape):
        raise ValueError(f"{argument} has shape {array.shape}; give one number, or shape {shape}")
    label_pairs = zip(labels[: array.ndim], coords.values(), strict=False)
    for axis, (actual, expected) in enumerate(label_pairs):
        if not isinstance(actual, range) and not isinstance(expected, range):
            array = array.take(get_label_indices(argument, expected, actual), axis)
    dtype = graph.inputs[name].dtype
    converted = array if "float" in dtype else array.astype(dtype)
    if not np.array_equal(converted, array):
        raise ValueError(f"{argument} is {array}, but {name} is discrete; give integers")
    return np.broadcast_to(converted, shape).copy()
