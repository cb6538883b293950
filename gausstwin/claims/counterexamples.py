"""Test a formula on random instances of a claim, and find the simplest one on which it fails."""

import inspect
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from gausstwin.claims.claim import ApproximateValue, Claim, Formula, Values
from gausstwin.claims.generators import InstanceGenerator

RELATIVE_TOLERANCE = 1e-8  # half of float64's digits, which leaves room for explicit inverses
ABSOLUTE_TOLERANCE = 1e-10  # the rounding of an output that is exactly 0, with inputs of order 1
DISPLAY_ZERO = 1e-13  # smaller values are rounding error, and print as 0

type Batch = tuple[int, bool, int]  # size_range, use_round_numbers, instance count
# Instances in round numbers, smallest first, and then generic ones.
DETECTION_BATCHES = ((0, True, 4), (1, True, 6), (2, True, 4), (1, False, 6), (3, False, 10))
SHRINKING_BATCHES = ((0, True, 40), (1, True, 40), (2, True, 40))


@dataclass(frozen=True)
class Counterexample:
    """Inputs on which a formula is wrong.

    Attributes
    ----------
    inputs, yours, right : dict
        By name: the inputs, the outputs that are wrong, and their expected values. Where the
        formula raised an exception, `yours` holds that under "error".

    Examples
    --------
    >>> print(Counterexample({"y": 3.0}, {"mean": 0.5}, {"mean": 2.5}))
    With y = 3, the formula gives mean = 0.5, but the expected result is mean = 2.5.
    """

    inputs: Values
    yours: Values
    right: Values

    def rows(self) -> tuple[str, str, str]:
        """The inputs, the formula's values and the expected ones, each as a line of text."""
        for digits in (4, 8, 17):
            actual, expected = (
                _format_values(self.yours, digits),
                _format_values(self.right, digits),
            )
            if actual != expected:
                break
        return _format_values(self.inputs, digits) or "no inputs", actual, expected

    def __str__(self) -> str:
        return "With {}, the formula gives {}, but the expected result is {}.".format(*self.rows())


class CounterexampleSearch:
    """The comparison of one function with one claim's oracle."""

    def __init__(
        self, function: Formula, claim: Claim, tolerance: float = RELATIVE_TOLERANCE
    ) -> None:
        self.function, self.claim, self.tolerance = function, claim, tolerance
        self.positional_names, self.keyword_names = _match_arguments(function, claim)
        self.compared_outputs: dict[str, None] = {}
        self.instance_count = 0

    def find_counterexample(self, rng: np.random.Generator) -> Counterexample | None:
        """The simplest failure that can be found, if any trial fails."""
        # A user's formula gets more instances, since only a few may expose its defect.
        repeat_count = 1 if self.function is self.claim.formula else 4
        first_failure = next(self._generate_failures(DETECTION_BATCHES * repeat_count, rng), None)
        if first_failure is None:
            return None
        failures = [first_failure]
        for batch in SHRINKING_BATCHES:
            failures += (simple_failures := list(self._generate_failures([batch], rng)))
            if any("error" not in failure.yours for failure in simple_failures):
                break
        return min(failures, key=self._rank_complexity)

    def _rank_complexity(self, example: Counterexample) -> tuple[int, int, int]:
        """Sort key: prefer an error in the first output, non-degenerate inputs, and short text."""
        output_index = (*self.claim.outputs, "error").index(next(iter(example.yours)))
        return output_index, sum(map(_is_degenerate, example.inputs.values())), len(str(example))

    def _generate_failures(
        self, batches: Iterable[Batch], rng: np.random.Generator
    ) -> Iterator[Counterexample]:
        for size_range, use_round_numbers, count in batches:
            for _ in range(count):
                instance = self.claim.draw(InstanceGenerator(rng, size_range, use_round_numbers))
                if not instance and self.instance_count:
                    return
                if failure := self._test_instance(instance):
                    yield failure

    def _test_instance(self, instance: Values) -> Counterexample | None:
        self.instance_count += 1
        oracle_outputs = self.claim.solve(instance)
        expected = {
            name: v.value if isinstance(v, ApproximateValue) else v
            for name, v in oracle_outputs.items()
        }
        inputs = {name: instance[name] for name in (*self.positional_names, *self.keyword_names)}
        arguments = deepcopy(inputs)  # the function may change its arguments
        positional_arguments = [arguments.pop(name) for name in self.positional_names]
        try:
            with np.errstate(all="ignore"):
                returned = self.function(*positional_arguments, **arguments)
        except (ArithmeticError, IndexError, ValueError) as error:
            # Mismatched shapes are errors in the formula. Other exceptions propagate.
            first_output = next(iter(expected))
            return Counterexample(inputs, {"error": error}, {first_output: expected[first_output]})
        actual = _name_outputs(returned, expected, self.claim)
        self.compared_outputs |= dict.fromkeys(actual)
        mismatched_names = [
            name
            for name in actual
            if not _is_within_tolerance(actual[name], oracle_outputs[name], self.tolerance)
        ]
        if not mismatched_names:
            return None
        return Counterexample(
            inputs, *({n: values[n] for n in mismatched_names} for values in (actual, expected))
        )


def _is_degenerate(value: Any) -> bool:
    """Whether it is a matrix with a row of zeros, or a vector of one repeated number."""
    if np.ndim(value) == 2:
        return not value.any(axis=1).all()
    return np.size(value) > 1 and bool(np.all(value == value.flat[0]))


def _match_arguments(function: Formula, claim: Claim) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The inputs to pass by position, and those to pass by name."""
    if not callable(function):
        raise ValueError(
            f"function is {function!r}; pass the formula as a function, then the claim"
        )
    parameters = inspect.signature(function).parameters.values()
    named_parameters = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p for p in named_parameters if p.default is p.empty or p.name in claim.inputs]
    names = tuple(p.name for p in required)
    if set(names) <= set(claim.inputs):
        if any(p.kind is p.VAR_KEYWORD for p in parameters):
            return (), claim.inputs
        if len(named_parameters) == len(parameters):
            positional_count = sum(p.kind is p.POSITIONAL_ONLY for p in required)
            return names[:positional_count], names[positional_count:]
    pairs = zip(names, claim.inputs, strict=False)
    is_order_consistent = all(
        actual_name == name or actual_name not in claim.inputs for actual_name, name in pairs
    )
    missing_count = len(claim.inputs) - len(names)
    accepts_all_inputs = missing_count == 0 or (
        missing_count > 0 and any(p.kind is p.VAR_POSITIONAL for p in parameters)
    )
    if (
        is_order_consistent
        and accepts_all_inputs
        and all(p.kind is not p.KEYWORD_ONLY for p in required)
    ):
        return claim.inputs, ()
    raise ValueError(
        f"function takes ({', '.join(names)}), but the inputs of {claim.id} are "
        f"({', '.join(claim.inputs)}); use any of those names, or take them all in that order"
    )


def _name_outputs(returned: Any, expected: Values, claim: Claim) -> Values:
    """Several outputs come as a tuple or a dict; anything else is the first output."""
    if not isinstance(returned, dict):
        is_sequence = not isinstance(returned, tuple) and (
            isinstance(returned, list) or np.ndim(returned) == 1
        )
        are_outputs_scalar = all(np.ndim(value) == 0 for value in expected.values())
        has_multiple_outputs = isinstance(returned, tuple) or (
            is_sequence and are_outputs_scalar and len(returned) <= len(expected)
        )
        parts = returned if has_multiple_outputs and len(expected) > 1 else [returned]
        returned = dict(zip([*expected, "an extra value"], parts, strict=False))
    if (
        not returned
        or not set(returned) <= set(expected)
        or any(v is None for v in returned.values())
    ):
        raise ValueError(
            f"function returned {returned}, but the outputs of {claim.id} are "
            f"({', '.join(expected)}); return the first, a tuple in that order, or a dict"
        )
    try:
        return {name: _convert_to_numbers(value) for name, value in returned.items()}
    except TypeError, ValueError:
        raise ValueError(
            f"function returned {returned}; each output must be real numbers"
        ) from None


def _convert_to_numbers(value: Any) -> Any:
    array = np.asarray(value)
    return (array if array.dtype == bool else array.astype(float))[()]


def _is_within_tolerance(actual: Any, expected: Any, tolerance: float) -> bool:
    value, error = (
        expected if isinstance(expected, ApproximateValue) else (expected, ABSOLUTE_TOLERANCE)
    )
    # A row, a column and a vector are the same numbers; other shapes are not.
    actual, value = (np.squeeze(np.asarray(array, dtype=float)) for array in (actual, value))
    max_error = error + tolerance * np.abs(value).max(initial=0)
    return actual.shape == value.shape and bool(np.all(np.abs(actual - value) <= max_error))


def _format_values(values: Values, digits: int) -> str:
    return ", ".join(f"{name} = {_format_value(value, digits)}" for name, value in values.items())


def _format_value(value: Any, digits: int) -> str:
    if isinstance(value, Exception):
        return f"{type(value).__name__} ({str(value).split(', with gufunc')[0].strip()})"
    if np.ndim(value):
        return f"[{', '.join(_format_value(entry, digits) for entry in value)}]"
    if isinstance(value, bool | np.bool_):
        return str(value)
    return f"{0 if abs(value) < DISPLAY_ZERO else value:.{digits}g}"
