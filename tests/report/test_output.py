"""`gausstwin verify` replaces its own files, and no others."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
from PIL import Image

from gausstwin import report
from gausstwin.catalogue import CASES
from gausstwin.cli import main
from gausstwin.report import jobs, output

CASE = "scalar-weak-prior"
UNSIGNED_ERROR_RATES = (
    "# Error rates\n\nA pass means something only if we know how often the check is wrong.\n"
)
FILES = [
    *(f"{page}.{suffix}" for page in ("index", "unknown-scalar") for suffix in ("md", "html")),
    *("error-rates.md", "error-rates.html", f"{CASE}.nc"),
    *(f"figures/{CASE}{suffix}.png" for suffix in ("", "-check", "-trace")),
]


def run_in_process(tasks):
    return {name: task() for name, task in tasks.items()}


def run_verify(directory, *names):
    return main(["verify", *(names or [CASE]), "--out", str(directory)])


def read_files(directory):
    paths = directory.rglob("*")
    return {p: p.readlink() if p.is_symlink() else p.is_dir() or p.read_bytes() for p in paths}


def assert_rejected(directory, file_name, capsys, names=()):
    before = read_files(directory)
    with pytest.raises(SystemExit, match="2"):
        run_verify(directory, *names)
    assert file_name in capsys.readouterr().err
    assert read_files(directory) == before


def write_user_file(path):
    """Write a valid file of the format that the suffix implies."""
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".nc":
        CASES[CASE].build_truth().to_datatree(rng=0).to_netcdf(path)
    elif path.suffix == ".png":
        Image.new("RGB", (616, 396)).save(path)
    else:
        path.write_text("# Error rates\n\nNotes on `gausstwin verify`.\n")


@pytest.fixture(scope="module")
def first_report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(jobs, "run_in_parallel", run_in_process)
        assert run_verify(directory) == 0
    return directory


@pytest.fixture
def signed_report(first_report, tmp_path):
    return shutil.copytree(first_report, tmp_path / "report")


@pytest.fixture
def unsigned_report(signed_report):
    """The same report in the format of version 0.1.0, which signed only the index."""
    for path in signed_report.rglob("*.*"):
        if path.suffix == ".png":
            with Image.open(path) as image:
                unsigned = image.copy()
            unsigned.save(path)
        elif path.suffix == ".nc":
            draws = xarray.load_datatree(path)
            del draws.attrs["comment"]
            draws.to_netcdf(path)
        elif path.stem != "index":
            text = path.read_text("utf-8").replace(output.PAGE_SIGNATURE, "")
            path.write_text(text.replace("# Error rates\n", UNSIGNED_ERROR_RATES), "utf-8")
        os.utime(path, (0, 0))
    assert sum(output.SIGNATURE.encode() in (signed_report / f).read_bytes() for f in FILES) == 2
    return signed_report


@pytest.fixture
def forbid_jobs(monkeypatch):
    monkeypatch.setattr(jobs, "run_in_parallel", lambda _: pytest.fail("the jobs started"))


def test_a_run_writes_exactly_the_files_that_it_checks(first_report):
    written = {path.relative_to(first_report) for path in first_report.rglob("*")}
    assert written == {Path("figures"), *map(Path, FILES)}


@pytest.mark.parametrize("file_name", FILES)
@pytest.mark.parametrize("report_fixture", ["tmp_path", "signed_report", "unsigned_report"])
def test_a_users_file_is_rejected(file_name, report_fixture, request, capsys, forbid_jobs):
    directory = request.getfixturevalue(report_fixture)
    write_user_file(directory / file_name)
    assert_rejected(directory, file_name, capsys)


@pytest.mark.parametrize("file_name", ["claims.md", f"{CASE}.nc", f"figures/{CASE}.png"])
@pytest.mark.parametrize("content", [b"", b"mine", np.random.default_rng(0).bytes(99)], ids=len)
def test_a_file_in_another_format_is_rejected(file_name, content, tmp_path, capsys, forbid_jobs):
    (tmp_path / "figures").mkdir()
    (tmp_path / file_name).write_bytes(content)
    assert_rejected(tmp_path, file_name, capsys, [CASE, "claims"])


@pytest.mark.parametrize("file_name", ["index.md", f"{CASE}.nc", "figures"])
@pytest.mark.parametrize("is_dangling", [False, True])
def test_a_symlink_is_rejected(file_name, is_dangling, signed_report, capsys, forbid_jobs):
    target = signed_report / "target"
    (signed_report / file_name).rename(target)
    (signed_report / file_name).symlink_to(signed_report / "absent" if is_dangling else target)
    assert_rejected(signed_report, file_name, capsys)


def test_a_directory_with_a_files_name_is_rejected(tmp_path, capsys, forbid_jobs):
    (tmp_path / "error-rates.md").mkdir()
    assert_rejected(tmp_path, "error-rates.md", capsys)


def test_a_file_that_appears_during_the_run_is_kept(tmp_path, monkeypatch):
    path = tmp_path / "error-rates.md"

    def write_file_and_return_no_results(tasks):
        path.write_text("mine")
        return {}

    monkeypatch.setattr(jobs, "run_in_parallel", write_file_and_return_no_results)
    with pytest.raises(SystemExit, match="2"):
        run_verify(tmp_path, "claims")
    assert read_files(tmp_path) == {path: b"mine"}


@pytest.mark.parametrize("report_fixture", ["signed_report", "unsigned_report"])
def test_an_earlier_report_is_replaced_and_other_files_are_kept(
    report_fixture, request, monkeypatch
):
    directory = request.getfixturevalue(report_fixture)
    user_paths = [directory / name for name in ("claims.md", "nile.nc", "figures/nile.png")]
    for path in user_paths:
        write_user_file(path)
    before = read_files(directory)
    monkeypatch.setattr(jobs, "run_in_parallel", run_in_process)
    assert main(["verify", CASE, "--seed", "1", "--out", str(directory)]) == 0
    after = read_files(directory)
    assert after.keys() == before.keys()
    assert all(after[path] == before[path] for path in user_paths)
    assert after[directory / f"{CASE}.nc"] != before[directory / f"{CASE}.nc"]


def test_unsigned_draws_without_a_page_are_recognised_by_their_figure(unsigned_report):
    (unsigned_report / "unknown-scalar.md").unlink()
    with pytest.raises(report.ForeignFileError, match=f"{CASE}.nc"):
        report.prepare_output(unsigned_report, [CASES[CASE]], include_claims=False)
    os.utime(unsigned_report / f"figures/{CASE}-trace.png", (3, 3))
    report.prepare_output(unsigned_report, [CASES[CASE]], include_claims=False)
    assert not (unsigned_report / "index.md").exists()


def test_the_committed_report_can_be_regenerated(tmp_path):
    committed = Path(__file__).parents[2] / "reports"
    directory = shutil.copytree(committed, tmp_path / "reports")
    report.prepare_output(directory, list(CASES.values()), include_claims=True)
    assert not (directory / "index.md").exists()
    assert (directory / "benchmarks.md").exists()
