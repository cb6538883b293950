"""The lectures' claims and misprints, in executable form, and the check of any formula."""

from gausstwin.claims.check import CLAIMS, FormulaResult, check_formula
from gausstwin.claims.claim import Claim
from gausstwin.claims.counterexamples import Counterexample
from gausstwin.claims.misprints import ERRATA_NOTE, MISPRINTS, Misprint

__all__ = [
    "CLAIMS",
    "ERRATA_NOTE",
    "MISPRINTS",
    "Claim",
    "Counterexample",
    "FormulaResult",
    "Misprint",
    "check_formula",
]
