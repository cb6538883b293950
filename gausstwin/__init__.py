"""Gaussian models twice: exactly, in `analytic`, and in PyMC, in `models`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gausstwin import analytic, models
    from gausstwin.checks import Reference, check, check_density
    from gausstwin.claims import check_formula
    from gausstwin.graph import NotGaussianError, exact
    from gausstwin.sampling import sample

# Loaded on first use, so that the closed forms and the command's help never wait for PyMC.
_HOMES = {
    "Reference": "checks",
    "check": "checks",
    "check_density": "checks",
    "check_formula": "claims",
    "NotGaussianError": "graph",
    "exact": "graph",
    "sample": "sampling",
}

__all__ = [
    "NotGaussianError",
    "Reference",
    "analytic",
    "check",
    "check_density",
    "check_formula",
    "exact",
    "models",
    "sample",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
