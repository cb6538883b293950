"""The `gausstwin` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

EXAMPLES = """examples:
  gausstwin verify                     every quick case, and the lectures' claims
  gausstwin verify nile longley        two cases
  gausstwin verify unknown-scalar      the cases of one topic
  gausstwin verify claims              the claims and errata alone
"""


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gausstwin",
        description="Gaussian models twice, in closed form and in PyMC, each checked by the other.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="show the catalogue of cases")
    verify = commands.add_parser(
        "verify",
        help="sample the cases, check them against the exact answer, and write a report",
        description="Sample each case with MCMC, check it against the exact answer, save its "
        "draws as netCDF and write DIR/index.html. The exit status is 0 only if all pass.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    verify.add_argument("cases", nargs="*", metavar="CASE", help="a case, a topic, or 'claims'")
    verify.add_argument(
        "--out",
        type=Path,
        default=Path("gausstwin-report"),
        metavar="DIR",
        help="the output directory; files that verify did not write are never replaced "
        "(default: %(default)s)",
    )
    verify.add_argument("--all", action="store_true", help="include the slow cases")
    verify.add_argument("--seed", type=int, default=0, help="for the samplers (default: 0)")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _build_parser()
    options = parser.parse_args(argv)
    try:
        return _list_cases() if options.command == "list" else _run_verification(parser, options)
    except KeyboardInterrupt:
        return 130


def _list_cases() -> int:
    from rich import print
    from rich.table import Column, Table

    from gausstwin.catalogue import TOPICS

    table = Table(
        Column("case", no_wrap=True), Column("topic", no_wrap=True), "description", box=None
    )
    for topic in TOPICS:
        for case in topic.cases:
            table.add_row(case.name, topic.name, case.caption + " (slow)" * case.slow)
    print(table)
    return 0


def _run_verification(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from gausstwin import catalogue, report
    from gausstwin.checks.result import COLOURS

    names = [name for name in options.cases if name != "claims"]
    include_claims = not options.cases or "claims" in options.cases
    if options.seed < 0:
        parser.error(f"--seed is {options.seed}; it must not be negative")
    try:
        cases = (
            catalogue.select_cases(names, slow=options.all) if names or not options.cases else []
        )
        output = report.prepare_output(options.out, cases, include_claims=include_claims)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    try:
        rows = report.verify_cases(cases, output, include_claims=include_claims, seed=options.seed)
    except report.ForeignFileError as error:  # the file appeared during the run
        parser.error(str(error))

    table = Table(Column("case", no_wrap=True), Column("verdict", no_wrap=True), "reason", box=None)
    for row in rows:
        table.add_row(row.name, Text(row.verdict, COLOURS[row.verdict]), Text(row.reason))
    pass_count = sum(row.verdict == "pass" for row in rows)
    console = Console(markup=False, highlight=False)
    console.print(table)
    console.print(f"\n{pass_count} of {len(rows)} passed.")
    console.print(f"The report is {options.out / 'index.html'}", soft_wrap=True)
    return 0 if pass_count == len(rows) else 1
