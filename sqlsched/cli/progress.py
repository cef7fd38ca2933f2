"""Progress on stderr: bars on a terminal, and now and then a line elsewhere."""

import sys
import threading
import time
from typing import TYPE_CHECKING, Self

from sqlsched.cli.common import tell
from sqlsched.home import Observer

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

LINE_EVERY_SECONDS = 5


class Terminal(Observer):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bars: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._last_line = time.monotonic() - LINE_EVERY_SECONDS + 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._close_bars()

    def notice(self, message: str) -> None:
        tell(message)

    def progress(self, task: str, done: int, total: int) -> None:
        with self._lock:
            if done >= total:
                self._finish(task)
            elif sys.stderr.isatty():
                self._draw(task, done, total)
            elif time.monotonic() - self._last_line >= LINE_EVERY_SECONDS:
                self._last_line = time.monotonic()
                tell(f"{task}: {done:,} of {total:,}")

    def _draw(self, task: str, done: int, total: int) -> None:
        from rich import progress
        from rich.console import Console

        if self._bars is None:
            self._bars = progress.Progress(
                progress.SpinnerColumn(),
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeRemainingColumn(),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._bars.start()
        if task not in self._tasks:
            self._tasks[task] = self._bars.add_task(task)
        self._bars.update(self._tasks[task], completed=done, total=total)

    def _finish(self, task: str) -> None:
        if self._bars and task in self._tasks:
            self._bars.remove_task(self._tasks.pop(task))
            if not self._tasks:
                self._close_bars()

    def _close_bars(self) -> None:
        if self._bars:
            self._bars.stop()
            self._bars = None
