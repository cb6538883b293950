"""Progress bars on stderr, for tasks that turn out to be long.

All tasks of a process share one display, so they may nest and may run in any thread. Nothing is
drawn unless stderr is a terminal or a notebook, and a short task never imports Rich.
"""

import time
from collections.abc import Collection, Iterator
from threading import RLock
from typing import TYPE_CHECKING, ClassVar, Self

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

DEFAULT_DELAY = 1.0  # seconds; a bar for a shorter task would only flicker


class ProgressTask:
    """A context manager that counts steps, and shows a bar from the first step after `delay`.

    Parameters
    ----------
    description : str
        Plain text beside the bar.
    total : int, optional
        The number of steps, if it is known.
    delay : float
        In seconds. With 0, the bar appears on entry.
    enabled : bool
        Whether to show anything.

    Examples
    --------
    >>> with ProgressTask("Sampling", total=100) as task:
    ...     task.advance(40)
    >>> task.completed
    40
    """

    _lock: ClassVar = RLock()
    _display: ClassVar[Progress | None] = None

    def __init__(
        self,
        description: str,
        total: int | None = None,
        *,
        delay: float = DEFAULT_DELAY,
        enabled: bool = True,
    ) -> None:
        self.description, self.total, self.completed = description, total, 0
        self._show_time = time.monotonic() + delay if enabled else float("inf")
        self._task_id: TaskID | None = None

    def __enter__(self) -> Self:
        self.advance(0)
        return self

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._show_time = float("inf")
            if self._display is not None and self._task_id is not None:
                self._display.remove_task(self._task_id)
                self._task_id = None
                if not self._display.tasks:
                    display, ProgressTask._display = self._display, None
                    display.stop()

    def advance(self, step_count: int = 1) -> None:
        """Record that `step_count` more steps are complete."""
        with self._lock:
            self.set_completed(self.completed + step_count)

    def set_completed(self, step_count: int) -> None:
        """Record that `step_count` steps are complete in total."""
        with self._lock:
            self.completed = step_count
            if time.monotonic() >= self._show_time:
                self._show_time = float("inf")
                ProgressTask._display = self._display or _start_display()
                if self._display is not None:
                    self._task_id = self._display.add_task(self.description, total=self.total)
            if self._display is not None and self._task_id is not None:
                self._display.update(self._task_id, completed=step_count)


def track_progress[T](items: Collection[T], description: str) -> Iterator[T]:
    """Iterate over `items`, counting one step for each."""
    with ProgressTask(description, len(items)) as task:
        for item in items:
            yield item
            task.advance()


def print_status(message: str) -> None:
    """Print a line of plain text to stderr, above any progress bars."""
    from rich.console import Console

    display = ProgressTask._display
    console = Console(stderr=True) if display is None else display.console
    console.out(message, highlight=False)


def _start_display() -> Progress | None:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not (console.is_interactive or console.is_jupyter):
        return None
    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,  # Rich would send it to stderr
    )
    display.start()
    return display
