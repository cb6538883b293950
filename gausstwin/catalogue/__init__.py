"""The one catalogue of cases, which drives the tests, the command and the report."""

from collections.abc import Sequence
from difflib import get_close_matches

from gausstwin.catalogue.case import Case, CaseRun, Example, Topic
from gausstwin.catalogue.cases import (
    additive,
    hyperparameters,
    joint,
    regression,
    smoothing,
    systems,
    variants,
)
from gausstwin.catalogue.datasets import load_dataset

__all__ = ["CASES", "TOPICS", "Case", "CaseRun", "Example", "Topic", "load_dataset", "select_cases"]

TOPICS = (
    joint.DISCRETE,
    joint.JOINT,
    smoothing.INTERPOLATION,
    systems.LINEAR,
    systems.SCALAR,
    systems.VECTOR,
    smoothing.SMOOTHING,
    smoothing.FIRST_DIFFERENCES,
    regression.REGRESSION,
    regression.PROCESSES,
    hyperparameters.HYPERPARAMETERS,
    additive.ADDITIVE,
    variants.VARIANTS,
)
CASES = {case.name: case for topic in TOPICS for case in topic.cases}


def select_cases(names: Sequence[str] = (), *, slow: bool = False) -> list[Case]:
    """The cases and topics of these names, or all. A slow case must be named, or allowed.

    Examples
    --------
    >>> [case.name for case in select_cases(["nile", "unknown-scalar"])]
    ['scalar-strong-prior', 'scalar-weak-prior', 'nile']
    """
    valid_names = [*CASES, *(topic.name for topic in TOPICS)]
    for name in names:
        if name not in valid_names:
            suggestion = "".join(
                f"Did you mean {match!r}? " for match in get_close_matches(name, valid_names, 1)
            )
            raise ValueError(
                f"There is no case {name!r}. {suggestion}`gausstwin list` shows them all"
            )
    return [
        case
        for topic in TOPICS
        for case in topic.cases
        if case.name in names or ((not names or topic.name in names) and (slow or not case.slow))
    ]
