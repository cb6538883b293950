"""MkDocs hooks: the reports as pages, the API by its public names, and maths without scripts."""

import html
import inspect
import re
from importlib import import_module
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from gausstwin.report.render import typeset_maths

ROOT = Path(__file__).parents[1]
MATHS = re.compile(r'<(span|div) class="arithmatex">(.*?)</\1>', re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Add reports/, which stands beside docs/ in the repository."""
    for path in sorted((ROOT / "reports").rglob("*.*")):
        uri = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, uri, abs_src_path=str(path)))


def on_page_markdown(markdown: str, **_: object) -> str:
    """Point links at the reports' new place, and public names at their definitions."""
    markdown = markdown.replace("../reports/", "reports/").replace("../docs/", "../")
    return re.sub(r"^::: (gausstwin\S*)$", _definition, markdown, flags=re.MULTILINE)


def on_page_content(content: str, **_: object) -> str:
    """Typeset the maths as MathML."""
    return MATHS.sub(lambda m: typeset_maths(html.unescape(m[2]), display=m[1] == "div"), content)


def _definition(match: re.Match[str]) -> str:
    """mkdocstrings reads the source tree, where analytic/ and models/ stand at the top."""
    parent, _, name = match[1].rpartition(".")
    found = getattr(import_module(parent), name)
    path = found.__name__ if inspect.ismodule(found) else f"{found.__module__}.{found.__name__}"
    path = re.sub(r"^gausstwin\.(?=analytic|models)", "", path)
    title = f"{parent.partition('.')[2] or 'gt'}.{name}"
    return f"::: {path}\n    options: {{heading: {title}, toc_label: {title}}}"
