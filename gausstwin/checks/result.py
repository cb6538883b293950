"""What every check returns: a verdict, and why."""

from dataclasses import dataclass
from html import escape
from typing import Literal

from gausstwin.core.formatting import TextTable

type Verdict = Literal["pass", "fail", "inconclusive"]

COLOURS: dict[Verdict, str] = {"pass": "#1a7f37", "fail": "#cf222e", "inconclusive": "#9a6700"}


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A verdict and its evidence. It is true only for a pass.

    Attributes
    ----------
    verdict : {"pass", "fail", "inconclusive"}
    reason : str
        One sentence that says why.
    table : tuple of tuple of str
        The details, header row first. May be empty.
    notes : tuple of str
        Sentences that follow the table.

    Examples
    --------
    >>> Result("fail", "The mean is off.", (("", "mean"), ("actual", "0.5"), ("exact", "2.5")))
    FAIL: The mean is off.
              mean
      actual  0.5
      exact   2.5
    """

    verdict: Verdict
    reason: str
    table: tuple[tuple[str, ...], ...] = ()
    notes: tuple[str, ...] = ()

    def assert_passed(self) -> None:
        """Raise an AssertionError that holds the whole result, unless the verdict is a pass."""
        __tracebackhide__ = True  # pytest then points at the caller's line
        if not self:
            raise AssertionError(repr(self))

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        title = f"{self.verdict.upper()}: {self.reason}"
        return TextTable(self.table, title, self.notes, align="left").format_text(indent=2)

    def _repr_html_(self) -> str:
        verdict = f'<strong style="color:{COLOURS[self.verdict]}">{self.verdict.upper()}</strong>'
        details = TextTable(self.table, notes=self.notes, align="left").format_html()
        return f"<div><p>{verdict}: {escape(self.reason)}</p>{details}</div>"
