"""The slow part of the report, split into jobs that run in separate processes."""

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

from gausstwin.catalogue import CASES
from gausstwin.checks import Result
from gausstwin.core.progress import ProgressTask, print_status
from gausstwin.report.output import FIGURE_DIRECTORY, SIGNATURE
from gausstwin.report.sources import get_model_sources

MAX_WORKER_COUNT = 4  # each holds its own PyMC, of about half a gigabyte


class CaseResult(NamedTuple):
    """What the report keeps of a run, beside the files that it wrote."""

    checks: dict[str, Result]
    summary: list[list[str]]
    sampling_method: str | None
    sources: dict[str, str]  # read by the worker, so that the parent does not load PyMC


class ClaimResults(NamedTuple):
    """Each claim's result, and each misprint's counterexample: inputs, printed, correct."""

    results: dict[str, Result]
    counterexamples: dict[str, tuple[str, str, str] | None]


def sample_case(name: str, directory: Path, seed: int) -> CaseResult:
    """Run a case, and save its draws and figures."""
    from gausstwin.report import figures

    run = CASES[name].run(seed)
    run.draws.attrs["comment"] = SIGNATURE
    run.draws.to_netcdf(directory / f"{name}.nc")
    summary = figures.save_figures(run, directory / FIGURE_DIRECTORY)
    sampling_method = run.draws.posterior.attrs.get("route")
    return CaseResult(run.checks, summary, sampling_method, get_model_sources(run.case.model_name))


def run_claims() -> ClaimResults:
    """Check every claim, and search for a counterexample to every misprinted formula."""
    from gausstwin.claims import CLAIMS, MISPRINTS, check_formula

    results = {name: check_formula(claim.formula, claim) for name, claim in CLAIMS.items()}
    counterexamples = {
        name: each.counterexample() for name, each in MISPRINTS.items() if each.formula
    }
    return ClaimResults(
        {name: Result(result.verdict, result.reason) for name, result in results.items()},
        {name: example.rows() if example else None for name, example in counterexamples.items()},
    )


def _initialise_worker() -> None:
    from threadpoolctl import threadpool_limits

    # PyMC would catch Ctrl-C and return partial draws. The parent terminates the workers instead.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threadpool_limits(1)
    gc.set_threshold(200_000)  # or a tenth of the compiling is spent on collecting garbage


def run_in_parallel(jobs: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
    """Run the jobs, showing progress. An error or Ctrl-C stops them all at once."""
    worker_count = min(len(jobs), MAX_WORKER_COUNT, os.process_cpu_count() or 1)
    pool = ProcessPoolExecutor(
        worker_count, multiprocessing.get_context("spawn"), _initialise_worker
    )
    existing_children = set(multiprocessing.active_children())
    try:
        futures = {pool.submit(job): name for name, job in jobs.items()}
        with ProgressTask("Verifying", len(jobs), delay=0) as task:
            for future in as_completed(futures):
                if error := future.exception():
                    error.add_note(f"while verifying {futures[future]}")
                    raise error
                task.advance()
                print_status(f"[{task.completed}/{len(jobs)}] {futures[future]}")
        return {name: future.result() for future, name in futures.items()}
    finally:
        # Even an idle worker would take seconds to exit, freeing what it has compiled.
        for worker in set(multiprocessing.active_children()) - existing_children:
            worker.terminate()
        pool.shutdown(cancel_futures=True)
