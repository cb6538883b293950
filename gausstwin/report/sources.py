"""The source code of the closed forms and the PyMC models, for the report."""

import ast
import inspect
from collections.abc import Callable
from textwrap import dedent

import gausstwin as gt
from gausstwin.catalogue import CASES


def get_model_sources(twin: str) -> dict[str, str]:
    """The code of a closed form, of those that it calls, and of its plain PyMC model."""
    closed_form, model_names = (
        getattr(gt.analytic, twin),
        {case.model_name for case in CASES.values()},
    )
    sources = {
        f"analytic.{name}": _get_code(getattr(gt.analytic, name))
        for name in (twin, *closed_form.__code__.co_names)
        if name in model_names and closed_form.__globals__.get(name) is getattr(gt.analytic, name)
    }
    if twin == "additive":  # its closed form only parses, and delegates the algebra
        from gausstwin.additive.system import AdditiveSystem

        sources["AdditiveSystem.solve"] = dedent(inspect.getsource(AdditiveSystem.solve)).rstrip()
    builder = getattr(gt.models, twin).__globals__[f"build_{twin}_model"]
    return sources | {f"models.{twin}": inspect.getsource(builder).rstrip()}


def _get_code(function: Callable[..., object]) -> str:
    """A function's source, without its docstring."""
    source = inspect.getsource(function)
    docstring = ast.parse(source).body[0].body[0]  # type: ignore[attr-defined]
    lines = source.splitlines()
    return "\n".join(lines[: docstring.lineno - 1] + lines[docstring.end_lineno :])
