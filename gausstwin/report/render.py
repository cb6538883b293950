"""Render a template twice: as Markdown, and as HTML that needs no network."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from mdit_py_plugins.anchors import anchors_plugin
from mdit_py_plugins.anchors.index import slugify
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from gausstwin.checks.result import COLOURS
from gausstwin.core.formatting import TextTable, escape_markdown
from gausstwin.report.output import PAGE_SIGNATURE

# Browsers space or stretch these wrongly as they are converted: ∼, ‖ and a leading minus.
MATHML_CORRECTIONS = {
    "<mi>&#x0007E;</mi>": "<mo>∼</mo>",
    "<mo>&#x02016;</mo>": '<mo stretchy="false" lspace="0" rspace="0">‖</mo>',
    "&#x00028;</mo><mo>&#x02212;": '(</mo><mo form="prefix">−',
}


def format_markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Format rows of plain text, header first."""
    return TextTable(rows, align="left").format_markdown()


def typeset_maths(tex: str, display: bool) -> str:
    """TeX as MathML, on a line of its own if `display`."""
    mathml = str(convert(tex, display="block" if display else "inline"))
    for original, corrected in MATHML_CORRECTIONS.items():
        mathml = mathml.replace(original, corrected)
    return mathml


def _highlight_code(code: str, language: str, _: str) -> str:
    return str(highlight(code, get_lexer_by_name(language or "text"), HtmlFormatter(nowrap=True)))


TEMPLATES = Environment(
    loader=PackageLoader("gausstwin.report"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters.update(
    escape_markdown=escape_markdown, table=format_markdown_table, anchor=slugify
)
MARKDOWN = (
    MarkdownIt("commonmark", {"highlight": _highlight_code})
    .enable("table")
    .use(anchors_plugin, max_level=3)
    .use(
        dollarmath_plugin, renderer=lambda tex, options: typeset_maths(tex, options["display_mode"])
    )
)


def write_page(
    directory: Path, name: str, template: str, menu: dict[str, str], **context: Any
) -> None:
    """Write NAME.md and NAME.html. `menu` maps the name of every page to its title."""
    text = TEMPLATES.get_template(template).render(title=menu[name], **context)
    text = f"{text.rstrip()}\n\n{PAGE_SIGNATURE}\n"
    body = re.sub(r'href="([\w-]+)\.md', r'href="\1.html', MARKDOWN.render(text))
    body = re.sub(rf"<strong>({'|'.join(COLOURS)})<", r'<strong class="\1">\1<', body)
    page = TEMPLATES.get_template("page.html").render(
        name=name,
        menu=menu,
        body=body,
        colours=COLOURS,
        code_style=HtmlFormatter(style="friendly").get_style_defs("pre code"),
    )
    (directory / f"{name}.md").write_text(text, encoding="utf-8")
    (directory / f"{name}.html").write_text(page, encoding="utf-8")
