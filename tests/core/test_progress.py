"""The progress display appears only for long tasks on a terminal, and always stops."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gausstwin.core.progress import ProgressTask, print_status, track_progress


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    monkeypatch.setenv("TERM", "xterm")


@pytest.mark.usefixtures("terminal")
@pytest.mark.parametrize("options", [{"delay": 1000}, {"delay": 0, "enabled": False}])
def test_short_or_disabled_task_prints_nothing(options, capsys):
    with ProgressTask("Fitting", **options) as task:
        task.advance()
    assert capsys.readouterr() == ("", "")


def test_redirected_stderr_receives_only_status_lines(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    with ProgressTask("Fitting", delay=0):
        print_status("beta[red] done")
    assert capsys.readouterr() == ("", "beta[red] done\n")


@pytest.mark.usefixtures("terminal")
def test_nested_tasks_in_threads_share_the_display(capsys):
    def run_chain(index):
        with ProgressTask(f"chain[red] {index}", 10, delay=0):
            total.advance(10)

    with ProgressTask("Sampling", 40, delay=0) as total, ThreadPoolExecutor(4) as pool:
        list(pool.map(run_chain, range(4)))
    stdout, stderr = capsys.readouterr()
    assert total.completed == 40
    assert not stdout
    assert all(f"chain[red] {index}" in stderr for index in range(4))


@pytest.mark.usefixtures("terminal")
def test_exception_stops_the_display():
    original_stderr = sys.stderr
    with pytest.raises(KeyboardInterrupt), ProgressTask("Sampling", delay=0):
        raise KeyboardInterrupt
    assert sys.stderr is original_stderr


def test_tracking_yields_every_item():
    assert list(track_progress(range(3), "Counting")) == [0, 1, 2]
