import re
import subprocess
import sys
from dataclasses import replace
from html import escape
from pathlib import Path

import pytest
import xarray

import gausstwin as gt
from gausstwin.catalogue import CASES, TOPICS, Case
from gausstwin.checks import Result
from gausstwin.claims import CLAIMS, MISPRINTS
from gausstwin.cli import main
from gausstwin.report import jobs, render
from gausstwin.report.sources import get_model_sources

CASE = "scalar-weak-prior"


@pytest.fixture
def in_process_jobs(monkeypatch):
    """Run the jobs here, where they can be patched."""
    monkeypatch.setattr(
        jobs, "run_in_parallel", lambda tasks: {n: job() for n, job in tasks.items()}
    )


def find_broken_links(directory, suffix):
    for page in directory.glob(f"*{suffix}"):
        text = page.read_text(encoding="utf-8")
        pattern = r'(?:href|src)="([^"]+)"' if suffix == ".html" else r"\]\(([^)]+)\)"
        for link in re.findall(pattern, text):
            name, _, anchor = link.partition("#")
            target = directory / name if name else page
            if not target.is_file() or (
                anchor and suffix == ".html" and f'id="{anchor}"' not in target.read_text("utf-8")
            ):
                yield page.name, link


@pytest.mark.parametrize("arguments", [["--help"], ["verify", "--help"], ["list"]])
def test_help_and_list_do_not_load_pymc(arguments):
    code = (
        "import atexit, sys; from gausstwin.cli import main;"
        "atexit.register(lambda: print({'pymc', 'pytensor', 'arviz'} & set(sys.modules)));"
        "sys.exit(main())"
    )
    out = subprocess.check_output([sys.executable, "-c", code, *arguments], encoding="utf-8")
    assert out.endswith("set()\n")
    assert all(name in out for name in (CASES if arguments == ["list"] else ["verify"]))


def test_verify_writes_the_draws_and_a_report_that_needs_no_network(tmp_path, capsys):
    assert main(["verify", CASE, "claims", "--out", str(tmp_path)]) == 0
    assert "3 of 3 passed" in capsys.readouterr().out
    gt.check(
        xarray.load_datatree(tmp_path / f"{CASE}.nc"), CASES[CASE].build_truth()
    ).assert_passed()
    assert not [*find_broken_links(tmp_path, ".html"), *find_broken_links(tmp_path, ".md")]
    page = (tmp_path / "unknown-scalar.html").read_text("utf-8")
    for part in ("<math", "analytic.scalar_mean", "models.scalar_mean", "ess_bulk", "would have"):
        assert part in page
    errata, rest = (tmp_path / "claims.html").read_text("utf-8").split('id="injected-errors"')
    assert all(name in rest for name in CLAIMS)
    listed = [name for name in MISPRINTS if f"<code>{name}<" in errata]
    assert listed == [name for name, each in MISPRINTS.items() if each.erratum]


@pytest.mark.parametrize(("defect", "verdict"), [("prior", "fail"), ("draws", "inconclusive")])
def test_verify_exits_non_zero_unless_all_pass(
    defect, verdict, tmp_path, monkeypatch, in_process_jobs
):
    if defect == "prior":
        wrong = CASES["scalar-strong-prior"].build_model()
        monkeypatch.setattr(Case, "build_model", lambda _: wrong)
    else:
        monkeypatch.setitem(CASES, CASE, replace(CASES[CASE], draw_count=50))
    assert main(["verify", CASE, "--out", str(tmp_path)]) == 1
    index = (tmp_path / "index.md").read_text("utf-8")
    assert "0 of 1 passed" in index
    assert f"**{verdict}**" in index


def test_an_interrupted_run_leaves_no_verdicts(tmp_path, monkeypatch, in_process_jobs):
    def raise_interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(
        jobs, "run_claims", lambda: jobs.ClaimResults(dict.fromkeys(CLAIMS, Result("pass", "")), {})
    )
    assert main(["verify", "claims", "--out", str(tmp_path)]) == 0
    assert (tmp_path / "index.html").exists()
    monkeypatch.setattr(jobs, "run_claims", raise_interrupt)
    assert main(["verify", "claims", "--out", str(tmp_path)]) == 130
    assert not list(tmp_path.glob("index.*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nil"], "Did you mean 'nile'?"),
        (["--seed", "-1"], "--seed is -1"),
        (["--out", "index.md"], "index.md"),
        (["--out", "."], "choose another directory"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_work(
    arguments, message, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("index.md").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        main(["verify", *arguments])
    assert message in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("index.md", "mine")]


def test_the_sources_of_additive_include_its_algebra():
    sources = get_model_sources("additive")
    assert list(sources) == ["analytic.additive", "AdditiveSystem.solve", "models.additive"]
    assert all(source.startswith("def ") for source in sources.values())


def test_table_cells_are_escaped():
    text = "<script> a|b *c* _d_ $e$ `f` [g](h) &amp; \\"
    html = render.MARKDOWN.render(render.format_markdown_table([["name"], [text]]))
    assert f"<td>{escape(text)}</td>" in html


@pytest.mark.parametrize("topic", TOPICS, ids=lambda topic: topic.name)
def test_all_the_maths_is_typeset(topic):
    html = render.MARKDOWN.render("\n\n".join(each.text for each in (topic, *topic.examples)))
    assert not set(html) & set("\\$")


def test_the_committed_report_covers_the_catalogue():
    directory = Path(__file__).parents[2] / "reports"
    index = (directory / "index.md").read_text("utf-8")
    assert re.findall(r"\[([\w-]+)\]\(\S+\) \| \*\*pass", index) == [*CASES, "claims", "misprints"]
    assert not list(find_broken_links(directory, ".md"))
