"""The catalogue's records. A topic holds examples, and an example holds cases."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np

import gausstwin as gt
from gausstwin.checks import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHAIN_COUNT, DEFAULT_DRAW_COUNT = 4, 1000


def plot_overlay(figure: Figure, run: CaseRun) -> None:
    """The default figure: the draws over the exact answer."""
    run.truth.plot(ax=figure.subplots(), draws=run.draws)


@dataclass(frozen=True, eq=False)
class Case:
    """One call of a model, which is sampled, checked and plotted.

    Attributes
    ----------
    name : str
        Its name in the command, the tests and the output files.
    caption : str
        A few words of plain text, shown above its figure.
    model_name : str
        The function's name in `analytic` and in `models`.
    arguments : mapping
        Its arguments, all by name.
    plot : callable
        Plots a run on an empty Matplotlib figure, whose size it may change.
    reference : callable, optional
        For a variant with no closed form: takes the arguments, and returns a truth for
        `gausstwin.check`. A case without one is checked against the closed form, in density too.
    uses_gt_sample : bool
        Whether it is sampled by `gausstwin.sample` instead of `pm.sample`.
    draw_count : int
        The number of draws in each chain.
    slow : bool
        Whether `gausstwin verify` omits it by default.
    scope : mapping
        The caller's variables that a formula names, such as a graph.
    """

    name: str
    caption: str
    model_name: str
    arguments: Mapping[str, Any]
    plot: Callable[[Figure, CaseRun], None] = plot_overlay
    reference: Callable[..., Any] | None = None
    uses_gt_sample: bool = False
    draw_count: int = DEFAULT_DRAW_COUNT
    slow: bool = False
    scope: Mapping[str, Any] = field(default_factory=dict)

    def build_truth(self) -> Any:
        """The exact posterior, or the reference."""
        return self._call_in_scope(self.reference or getattr(gt.analytic, self.model_name))

    def build_model(self) -> Any:
        """The PyMC model."""
        return self._call_in_scope(getattr(gt.models, self.model_name))

    def _call_in_scope(self, function: Callable[..., Any]) -> Any:
        """Call from a frame whose globals are `scope`, since a formula reads its caller's."""
        call = {"function": function, "arguments": self.arguments}
        return eval("function(**arguments)", dict(self.scope), call)

    def format_call(self) -> str:
        """The call as one would type it, with each long argument by its name."""
        arguments = [
            f"{name}={_format_literal(value) or name}" for name, value in self.arguments.items()
        ]
        if len(", ".join(arguments)) < 72:
            return f"{self.model_name}({', '.join(arguments)})"
        return "\n".join([f"{self.model_name}(", *(f"    {each}," for each in arguments), ")"])

    def run(self, seed: int = 0) -> CaseRun:
        """Sample the model and check it against the truth."""
        import pymc as pm

        model, truth = self.build_model(), self.build_truth()
        # Whitened models have the same density, so a shared seed would repeat the same run.
        case_seed = crc32(f"{self.name} {seed}".encode())
        settings: dict[str, Any] = {
            "draws": self.draw_count,
            "chains": CHAIN_COUNT,
            "random_seed": case_seed,
            "cores": 1,
        }
        if self.uses_gt_sample:
            draws = gt.sample(model, **settings, progressbar=False, quiet=True)
        else:
            draws = pm.sample(model=model, **settings, quiet=True, compute_convergence_checks=False)
        checks: dict[str, Result] = {"draws": gt.check(draws, truth)}
        if self.reference is None:
            checks["density"] = gt.check_density(model, truth)
        return CaseRun(self, truth, draws, checks)


@dataclass(frozen=True, eq=False)
class CaseRun:
    """A case that has been sampled. `checks` holds the results on "draws" and "density"."""

    case: Case
    truth: Any
    draws: Any
    checks: dict[str, Result]

    def get_samples(self, name: str) -> np.ndarray:
        """One variable's draws, with the chains concatenated."""
        return np.concatenate(self.draws.posterior[name].values)


@dataclass(frozen=True)
class Example:
    """Cases whose figures are shown side by side, under a title and some Markdown."""

    title: str
    text: str
    cases: tuple[Case, ...]


@dataclass(frozen=True)
class Topic:
    """A page of the report. `text` is Markdown, with TeX between dollar signs."""

    name: str
    title: str
    text: str
    examples: tuple[Example, ...]

    @property
    def cases(self) -> list[Case]:
        """The cases of all its examples."""
        return [case for example in self.examples for case in example.cases]


def _format_literal(value: Any) -> str:
    if isinstance(value, str):
        return repr(value)
    if isinstance(value, np.ndarray) and value.size < 10:
        value = value.round(12).tolist()
    text = re.sub(r"\b(nan|inf)\b", r"np.\1", f"{value:g}" if type(value) is float else repr(value))
    return text if len(text) < 60 and "\n" not in text and " at 0x" not in text else ""
