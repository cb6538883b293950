"""Labels, lists of names and tables, formatted for messages, terminals, notebooks and reports."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal

import numpy as np

MAX_LABEL_LENGTH = 40  # leaves room for four numeric columns in an 80-column terminal
MAX_NAME_COUNT = 8  # keeps a message to about one line
_MIDNIGHT_SUFFIX = " 00:00:00"
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|$&~]|(?<!\w)_|_(?!\w)")


def format_label(label: object, *, quote: bool = False) -> str:
    """Format a row or column label on one line, omitting a timestamp's time if it is midnight.

    With `quote`, a string is shown as a literal, so that a message distinguishes '1' from 1.

    >>> format_label("GNP"), format_label("GNP", quote=True), format_label(1, quote=True)
    ('GNP', "'GNP'", '1')
    """
    if isinstance(label, str):
        return repr(str(label)) if quote else _collapse_whitespace(label)
    return _collapse_whitespace(label).removesuffix(_MIDNIGHT_SUFFIX)


def format_label_column(labels: Iterable[object]) -> list[str]:
    """Format labels for a table: in one common format, and truncated to `MAX_LABEL_LENGTH`.

    >>> format_label_column([0.1 + 0.2, 0.5])
    ['0.3', '0.5']
    """
    values = list(labels)
    if all(isinstance(value, float) for value in values):
        rounded = [f"{value:g}" for value in values]
        if len(set(rounded)) == len(set(values)):
            return rounded
    texts = [_collapse_whitespace(value) for value in values]
    if all(text.endswith(_MIDNIGHT_SUFFIX) for text in texts):
        texts = [format_label(value) for value in values]
    return [text[:MAX_LABEL_LENGTH] + "…" * (len(text) > MAX_LABEL_LENGTH) for text in texts]


def format_entry_name(name: str, axes: Iterable[Sequence[object]], flat_index: int) -> str:
    """Name one entry of an array as ArviZ does. `axes` holds the labels of each axis.

    >>> format_entry_name("beta", [range(2), ["GNP", "year"]], 2), format_entry_name("mu", [], 0)
    ('beta[1, GNP]', 'mu')
    """
    axes = list(axes)
    indices = np.unravel_index(flat_index, [len(axis) for axis in axes])
    labels = [format_label(axis[int(index)]) for axis, index in zip(axes, indices, strict=True)]
    return f"{name}[{', '.join(labels)}]" if labels else name


def format_names(names: Collection[str]) -> str:
    """List names in alphabetical order, summarising those beyond `MAX_NAME_COUNT`.

    >>> format_names({"tau", "mu", "sigma"})
    'mu, sigma and tau'
    """
    items = sorted(names)[:MAX_NAME_COUNT]
    if len(names) > MAX_NAME_COUNT:
        items.append(f"{len(names) - MAX_NAME_COUNT} more")
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def format_count(count: int, noun: str) -> str:
    """Format a count followed by a regular noun.

    >>> format_count(1, "observation"), format_count(1200, "observation")
    ('1 observation', '1,200 observations')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def escape_markdown(text: object) -> str:
    """Escape text so that Markdown renders it literally, even in a table cell."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", _collapse_whitespace(text))


def _collapse_whitespace(value: object) -> str:
    return " ".join(str(value).split())


@dataclass(frozen=True)
class TextTable:
    """A table of plain-text cells. Every output format escapes them.

    Attributes
    ----------
    rows : sequence of sequence of str
        The header row, then the body. May be empty. The first column holds the row labels.
    title : str
        A line above the table.
    notes : sequence of str
        Lines below the table.
    align : {"right", "left"}
        The alignment of every column but the first.

    Examples
    --------
    >>> table = TextTable([["", "mean"], ["mu", "0.5"]], "Posterior", ["From 3 observations."])
    >>> print(table.format_text())
    Posterior
        mean
    mu   0.5
    From 3 observations.
    """

    rows: Sequence[Sequence[str]]
    title: str = ""
    notes: Sequence[str] = ()
    align: Literal["left", "right"] = "right"

    def format_text(self, indent: int = 0) -> str:
        """Format for a terminal, with the rows indented by `indent` spaces."""
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        justify = str.rjust if self.align == "right" else str.ljust
        lines = [self.title] if self.title else []
        for label, *cells in self.rows:
            padded = [label.ljust(widths[0]), *map(justify, cells, widths[1:], strict=True)]
            lines.append((" " * indent + "  ".join(padded)).rstrip())
        return "\n".join([*lines, *self.notes])

    def format_html(self) -> str:
        """Format for a notebook."""
        parts = [f"<p><strong>{escape(self.title)}</strong></p>"] if self.title else []
        if self.rows:
            header = self._format_html_row(self.rows[0], "th")
            body = "".join(self._format_html_row(row, "td") for row in self.rows[1:])
            parts.append(
                f'<table class="dataframe"><thead>{header}</thead><tbody>{body}</tbody></table>'
            )
        if self.notes:
            parts.append(f"<p>{'<br>'.join(map(escape, self.notes))}</p>")
        return f"<div>{''.join(parts)}</div>"

    def format_markdown(self) -> str:
        """Format as a GitHub-flavoured Markdown table, between the title and the notes."""
        blocks = [f"**{escape_markdown(self.title)}**"] if self.title else []
        if self.rows:
            header, *body = (f"| {' | '.join(map(escape_markdown, row))} |" for row in self.rows)
            delimiter = "|---:" if self.align == "right" else "|---"
            blocks.append("\n".join([header, f"|---{delimiter * (len(self.rows[0]) - 1)}|", *body]))
        return "\n\n".join([*blocks, *map(escape_markdown, self.notes)])

    def _format_html_row(self, row: Sequence[str], tag: str) -> str:
        style = ' style="text-align:left"' if self.align == "left" else ""  # notebooks align right
        cells = "".join(f"<{tag}{style}>{escape(cell)}</{tag}>" for cell in row[1:])
        return f"<tr><th{style}>{escape(row[0])}</th>{cells}</tr>"
