"""Both twins accept the same inputs, and reject the others in the same words."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from twin_cases import CALLS, SHAPES

import gausstwin as gt
from gausstwin import analytic, models

CORRUPTIONS = {
    "negative": np.negative,
    "zero": np.zeros_like,
    "constant": np.ones_like,
    "shorter": lambda value: np.atleast_1d(value)[:-1],
    "transposed": np.transpose,
    "deeper": lambda value: value[None],
    "empty": lambda value: [],
    "text": lambda value: "one",
    "all missing": lambda value: value * np.nan,
    **{
        f"first is {entry}": lambda value, entry=entry: np.where(
            mask_first_entry(value), entry, value
        )
        for entry in (0, -1, 7, np.nan, np.inf)
    },
}
# A corrupted entry lies a million sds out there, so rounding dominates the log density.
BADLY_SCALED_CALLS = {"conditional: mixed units", "scalar_mean: far away"}


def mask_first_entry(value):
    return np.arange(value.size).reshape(value.shape) == 0


def call_or_get_error(function, arguments):
    try:
        return function(**arguments)
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize("twin", SHAPES)
@settings(max_examples=20)
@given(data=st.data())
def test_both_twins_accept_or_reject_a_corrupted_call(twin, data):
    names = [name for name, (each, _) in CALLS.items() if each == twin]
    call = data.draw(st.sampled_from(names))
    arguments = dict(CALLS[call][1])
    numeric = [name for name, x in arguments.items() if np.asarray(x).dtype.kind in "if"]
    name, corruption = (
        data.draw(st.sampled_from(numeric)),
        data.draw(st.sampled_from(list(CORRUPTIONS))),
    )
    arguments[name] = CORRUPTIONS[corruption](np.array(arguments[name], dtype=float))
    exact, model = (
        call_or_get_error(getattr(side, twin), arguments) for side in (analytic, models)
    )
    if isinstance(exact, str) or isinstance(model, str):
        assert model == exact
    elif np.any(getattr(exact, "sd", 1)) and call not in BADLY_SCALED_CALLS:
        assert gt.check_density(model, exact).verdict == "pass"
