"""Checks of a sampler's draws, and of a model's density, against the exact answer."""

from gausstwin.checks.density import DensityResult, check_density
from gausstwin.checks.draws import check
from gausstwin.checks.reference import Reference
from gausstwin.checks.result import Result, Verdict
from gausstwin.checks.verdict import DrawsResult

__all__ = [
    "DensityResult",
    "DrawsResult",
    "Reference",
    "Result",
    "Verdict",
    "check",
    "check_density",
]
