"""Exceptions survive the transfer from a worker process."""

import pickle

import pytest

from gausstwin.core import errors


@pytest.mark.parametrize(
    "error",
    [
        errors.ImproperError("improper", [1.0, -1.0]),
        errors.IllConditionedError(),
        errors.NotGaussianError("not Gaussian", "tau", ("tau",)),
        errors.UnsupportedError("unsupported"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_pickling_preserves_type_message_and_attributes(error):
    restored = pickle.loads(pickle.dumps(error))
    assert (type(restored), str(restored), vars(restored)) == (type(error), str(error), vars(error))
