"""Run a verification, and assemble the content of each page."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from gausstwin.catalogue import TOPICS, Case, Topic
from gausstwin.checks import DrawsResult, Result, Verdict
from gausstwin.report import jobs
from gausstwin.report.output import OutputDirectory
from gausstwin.report.render import write_page


class VerdictRow(NamedTuple):
    """A row of the table of verdicts."""

    name: str
    verdict: Verdict
    reason: str


def prepare_output(path: Path, cases: Sequence[Case], *, include_claims: bool) -> OutputDirectory:
    """Check that a run can write its files in `path`, and remove an earlier run's verdicts."""
    case_names = [case.name for case in cases]
    menu = _build_menu(_select_topics(case_names), include_claims)
    output = OutputDirectory(path, list(menu), case_names)
    output.prepare_for_run()
    return output


def verify_cases(
    cases: Sequence[Case], output: OutputDirectory, *, include_claims: bool = True, seed: int = 0
) -> list[VerdictRow]:
    """Sample and check the cases, and write the draws and the report into `output`."""
    with output.stage_files() as directory:
        tasks: dict[str, Callable[[], Any]] = {"claims": jobs.run_claims} if include_claims else {}
        for case in sorted(cases, key=_get_job_priority):
            tasks[case.name] = partial(jobs.sample_case, case.name, directory, seed)
        results = jobs.run_in_parallel(tasks)
        claim_results = results.pop("claims", None)
        return write_pages(directory, results, claim_results, seed)


def _get_job_priority(case: Case) -> tuple[bool, int]:
    """Sort key: long jobs first, and similar ones apart, so that the later finds a warm cache."""
    is_quick = not case.uses_gt_sample and len(case.arguments["y"]) < 1000
    return is_quick, -next(topic.cases.index(case) for topic in TOPICS if case in topic.cases)


def write_pages(
    directory: Path,
    case_results: dict[str, jobs.CaseResult],
    claim_results: jobs.ClaimResults | None,
    seed: int,
) -> list[VerdictRow]:
    """Write every page, and return the verdicts."""
    topics = _select_topics(case_results)
    verdict_rows = {
        case.name: _summarise_case(case.name, case_results[case.name].checks.values())
        for topic in topics
        for case in topic.cases
    }
    menu = _build_menu(topics, claim_results is not None)
    render_page = partial(
        write_page, directory, menu=menu, case_results=case_results, verdict_rows=verdict_rows
    )

    for topic in topics:
        sources = dict(
            item for case in topic.cases for item in case_results[case.name].sources.items()
        )
        render_page(topic.name, "topic.md", topic=topic, sources=sources)
    if claim_results:
        from gausstwin.claims import CLAIMS, ERRATA_NOTE, MISPRINTS

        verdict_rows |= _summarise_claims(claim_results)
        render_page(
            "claims",
            "claims.md",
            claims=list(CLAIMS.values()),
            misprints=list(MISPRINTS.values()),
            errata_note=ERRATA_NOTE,
            **claim_results._asdict(),
        )
    render_page("error-rates", "error-rates.md")
    versions = {name: version(name) for name in ("gausstwin", "pymc", "nutpie", "arviz")}
    render_page("index", "index.md", topics=topics, versions=versions, seed=seed)
    return list(verdict_rows.values())


def _build_menu(topics: Iterable[Topic], include_claims: bool) -> dict[str, str]:
    """The title of every page, by name."""
    menu = {"index": "Verdicts"} | {topic.name: topic.title for topic in topics}
    menu |= {"claims": "Claims and errata"} if include_claims else {}
    return menu | {"error-rates": "Error rates"}


def _select_topics(case_names: Container[str]) -> list[Topic]:
    return [part for topic in TOPICS if (part := _filter_topic(topic, case_names)).examples]


def _filter_topic(topic: Topic, names: Container[str]) -> Topic:
    examples = (
        replace(example, cases=tuple(case for case in example.cases if case.name in names))
        for example in topic.examples
    )
    return replace(topic, examples=tuple(example for example in examples if example.cases))


def _summarise_case(name: str, results: Iterable[Result]) -> VerdictRow:
    worst = min(results, key=lambda each: ("fail", "inconclusive", "pass").index(each.verdict))
    if not worst:
        return VerdictRow(name, worst.verdict, worst.reason)
    assert isinstance(worst, DrawsResult)  # the first of the results
    return VerdictRow(name, "pass", f"minimum ESS {worst.ess:,.0f}, R-hat {worst.rhat:.3f}")


def _summarise_claims(claim_results: jobs.ClaimResults) -> dict[str, VerdictRow]:
    def summarise_outcomes(name: str, outcomes: dict[str, Any], success_text: str) -> VerdictRow:
        if failed_names := [key for key, outcome in outcomes.items() if not outcome]:
            return VerdictRow(name, "fail", f"failed for {', '.join(failed_names)}")
        return VerdictRow(name, "pass", f"all {len(outcomes)} {success_text}")

    return {
        "claims": summarise_outcomes("claims", claim_results.results, "claims hold"),
        "misprints": summarise_outcomes(
            "misprints", claim_results.counterexamples, "wrong formulas are detected"
        ),
    }
