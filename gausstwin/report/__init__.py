"""Run the catalogue and the claims, and write the results as HTML and Markdown."""

from gausstwin.report.output import ForeignFileError
from gausstwin.report.pages import VerdictRow, prepare_output, verify_cases

__all__ = ["ForeignFileError", "VerdictRow", "prepare_output", "verify_cases"]
