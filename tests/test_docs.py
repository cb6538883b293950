"""The manual's examples print the documented output, and the manual builds as a site."""

import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import gausstwin as gt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE_PATTERN = re.compile(
    r"^```python\n(.*?)^```\n(?:\n```output\n(.*?)^```)?", re.MULTILINE | re.DOTALL
)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text(encoding="utf-8")],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_examples_run_and_print_the_documented_output(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE_PATTERN.finditer(text):
        code, expected = example.groups()
        padding = "\n" * text.count("\n", 0, example.start(1))  # so tracebacks name the page's line
        exec(compile(padding + code, page, "exec"), namespace)
        actual = capsys.readouterr().out
        assert expected is None or actual.split() == expected.split(), actual
    plt.close("all")


def test_every_public_name_is_in_the_api():
    documented = set(re.findall(r"^::: gausstwin\.(\S+)", (ROOT / "docs/api.md").read_text(), re.M))
    packages = {"analytic": gt.analytic, "models": gt.models}
    public = {
        f"{package}.{name}" for package, module in packages.items() for name in module.__all__
    }
    assert public | (set(gt.__all__) - set(packages)) <= documented


def test_the_site_builds_with_its_maths_and_no_broken_link(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    assert "<mfrac>" in (tmp_path / "tutorials/formula.html").read_text(encoding="utf-8")
    assert "Hodrick-Prescott" in (tmp_path / "api.html").read_text(encoding="utf-8")
