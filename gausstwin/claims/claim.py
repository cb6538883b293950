"""A claim: a formula as the lecture writes it, and an independent oracle for its outputs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gausstwin.claims.generators import InstanceGenerator

type Values = dict[str, Any]
type Formula = Callable[..., Any]


class ApproximateValue(NamedTuple):
    """An expected value that is accurate only to `error`, such as a limit or a simulation."""

    value: Any
    error: float


@dataclass(frozen=True, repr=False)
class Claim:
    """One statement of the lectures, in executable form.

    Attributes
    ----------
    topic : str
        The heading under which it is listed.
    lecture : str
        "F" for Freda's slides, "L11" for the notes of Lecture 11, or both.
    formula : callable
        The lecture's formula. Its docstring is the statement.
    draw : callable
        Generates a random instance: a dict that holds the inputs of `formula` and of `truth`.
    truth : callable
        Computes the named outputs by an independent method, which its docstring describes.
    id : str
        The name under which `check_formula` finds it. The default is the formula's name.

    Examples
    --------
    >>> from gausstwin.claims import CLAIMS
    >>> CLAIMS["gain-form"].inputs, CLAIMS["gain-form"].outputs
    (('prior_mean', 'prior_var', 'noise_var', 'y'), ('mean', 'variance'))
    """

    topic: str
    lecture: str
    formula: Formula
    draw: Callable[[InstanceGenerator], Values]
    truth: Callable[..., Values]
    id: str = ""

    def __post_init__(self) -> None:
        if not self.id:
            object.__setattr__(self, "id", self.formula.__name__.replace("_", "-"))

    @property
    def statement(self) -> str:
        """What is claimed, in plain text."""
        return _get_docstring_text(self.formula)

    @property
    def against(self) -> str:
        """What the formula is checked against, in plain text."""
        return _get_docstring_text(self.truth)

    @property
    def source(self) -> str:
        """The formula's code."""
        code = inspect.getsource(self.formula)
        return code[code.index("def ") :]

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names of the formula's arguments, in order."""
        return tuple(inspect.signature(self.formula).parameters)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The names of the values that a formula may return, in order."""
        generator = InstanceGenerator(np.random.default_rng(0), 0, use_round_numbers=True)
        return tuple(self.solve(self.draw(generator)))

    def solve(self, instance: Values) -> Values:
        """The expected outputs for one instance."""
        names = inspect.signature(self.truth).parameters
        return self.truth(**{name: instance[name] for name in names})

    def __repr__(self) -> str:
        signature = f"({', '.join(self.inputs)}) -> {', '.join(self.outputs)}"
        return f"{self.id}{signature}\n{self.statement}"


@dataclass(frozen=True)
class ClaimRegistry:
    """The claims of one module, in the order in which they are written."""

    topic: str
    claims: list[Claim] = field(default_factory=list)

    def register_claim[F: Formula](
        self,
        claim_id: str,
        lecture: str,
        generate_instance: Callable[[InstanceGenerator], Values],
        oracle: Callable[..., Values],
    ) -> Callable[[F], F]:
        """Register the decorated formula as the claim `claim_id`."""

        def register_formula(formula: F) -> F:
            self.claims.append(
                Claim(self.topic, lecture, formula, generate_instance, oracle, claim_id)
            )
            return formula

        return register_formula


def generate_empty_instance(generator: InstanceGenerator) -> Values:
    """The only instance of a claim about fixed numbers."""
    return {}


def _get_docstring_text(function: Formula) -> str:
    return " ".join((function.__doc__ or "").split())
