"""Every example in a docstring runs, and prints the documented output."""

import doctest
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def find_modules_with_examples():
    for package in ("analytic", "models", "gausstwin"):
        for path in sorted((ROOT / package).rglob("*.py")):
            if ">>> " in path.read_text(encoding="utf-8"):
                parts = path.relative_to(ROOT).with_suffix("").parts
                parts = parts if package == "gausstwin" else ("gausstwin", *parts)
                yield ".".join(parts).removesuffix(".__init__")


@pytest.mark.parametrize("name", list(find_modules_with_examples()))
def test_docstring_examples_pass(name):
    results = doctest.testmod(importlib.import_module(name))
    assert results.attempted
    assert not results.failed
