"""Measure some or all sections of reports/benchmarks.md: `python -m benchmarks.run [NAME ...]`."""

import argparse
import re
from importlib import import_module
from pathlib import Path

REPORT_PATH = Path(__file__).parent.parent / "reports" / "benchmarks.md"
SECTIONS = (
    "closed_forms",
    "digits",
    "scaling",
    "exact",
    "sampling",
    "additive",
    "error_rates",
    "generated_problems",
    "coverage",
)
HEADER = """# Benchmarks

`uv run python -m benchmarks.run` measures everything on this page, with each Python peer
beside gausstwin in the same run; a section's name as an argument measures that section alone.
The figures are from 2 cores of an AMD EPYC, under Linux, with OpenBLAS's Haswell kernels.
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=SECTIONS, metavar="NAME")
    for name in parser.parse_args().names or SECTIONS:
        print(text := import_module(f"benchmarks.{name}").section().strip(), flush=True)
        previous = REPORT_PATH.read_text(encoding="utf-8") if REPORT_PATH.exists() else ""
        _, *fields = re.split(r"<!-- (\w+) -->\n", previous)
        sections = dict(zip(fields[::2], fields[1::2], strict=True)) | {name: text}
        body = [f"<!-- {key} -->\n{sections[key].strip()}\n" for key in SECTIONS if key in sections]
        REPORT_PATH.write_text("\n".join([HEADER, *body]), encoding="utf-8")


if __name__ == "__main__":
    main()
