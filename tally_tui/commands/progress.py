"""A progress bar on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tally_screens.model.safe import visible

if TYPE_CHECKING:
    import rich.progress

_QUIET_SECONDS = 0.5
_SECONDS_BETWEEN_DRAWINGS = 0.1


class ProgressBar:
    """The engine's `Progress`: call it with what is done and what there is in all."""

    def __init__(self, description: str) -> None:
        self._description = visible(description)
        self._is_on_terminal = sys.stderr.isatty()
        self._due = time.monotonic() + _QUIET_SECONDS
        self._bar: rich.progress.Progress | None = None

    def __call__(self, done: int, total: int) -> None:
        if not self._is_on_terminal or time.monotonic() < self._due:
            return
        self._bar = bar = self._bar or _new_bar(self._description)
        bar.update(bar.task_ids[0], completed=done, total=total or None)
        bar.start()
        bar.refresh()
        self._due = time.monotonic() + _SECONDS_BETWEEN_DRAWINGS

    def clear(self) -> None:
        """Take it off the terminal, so that a line can be printed. More progress brings it back."""
        if self._bar and self._bar.live.is_started:
            self._bar.stop()


@contextmanager
def progress_bar(description: str) -> Iterator[ProgressBar]:
    """Nothing is drawn for quick work or off a terminal, and nothing is left afterwards."""
    bar = ProgressBar(description)
    try:
        yield bar
    finally:
        bar.clear()


def _new_bar(description: str) -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        # A thread that draws would make it unsafe to fork workers.
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task(description)
    return bar
