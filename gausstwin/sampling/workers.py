"""Threads that share the work, show its progress and stop together."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from threading import Event
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.core.progress import ProgressTask


class ChainResult(NamedTuple):
    """The stored variables, concatenated in one row for each draw, and the sampler's statistics."""

    values: Array
    statistics: dict[str, Array]


@dataclass(frozen=True)
class WorkerPool:
    """The numerical kernels release the interpreter lock, so threads suffice."""

    thread_count: int
    shows_progress: bool
    cancelled: Event = field(default_factory=Event)

    def map[A, B](self, job: Callable[[A], B], items: Iterable[A]) -> list[B]:
        """Return the job's result for each item. An exception or Ctrl-C cancels all jobs."""

        def run_job(item: A) -> B:
            with np.errstate(all="ignore"):  # distant proposals overflow, and are then rejected
                return job(item)

        with ThreadPoolExecutor(self.thread_count) as executor:
            try:
                futures = [executor.submit(run_job, item) for item in items]
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                self.cancelled.set()
                executor.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]

    def raise_if_cancelled(self) -> None:
        """Long jobs call this often."""
        if self.cancelled.is_set():
            raise CancelledError

    def show_progress(self, description: str, total: int | None = None) -> ProgressTask:
        """Return a context manager that shows a progress bar."""
        return ProgressTask(description, total, delay=0, enabled=self.shows_progress)
