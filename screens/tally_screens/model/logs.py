"""The agents' logs that were found, and how they are sorted and searched."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple, Protocol


class FoundLog(NamedTuple):
    """A figure that is not known is None."""

    path: str
    #: The last time that it names, or else when its file was written.
    time: datetime
    agent: str | None = None
    project: str | None = None
    prompt: str = ""
    started: datetime | None = None
    calls: int | None = None
    peak: int | None = None
    cost: Decimal | None = None
    subagent_logs: int = 0
    damaged_lines: int = 0
    calls_without_usage: int = 0
    #: Why it has no figures.
    error: str | None = None


class LogFinder(Protocol):
    @property
    def logs(self) -> Sequence[FoundLog]:
        """Those read so far, newest first."""

    @property
    def left(self) -> int | None:
        """The files still to be looked at. None until they are listed."""

    @property
    def problems(self) -> Sequence[str]:
        """The folders that could not be searched."""

    @property
    def where(self) -> str: ...

    def find_next(self) -> FoundLog | None:
        """None once all are found."""


def _largest_first(figure: Decimal | int | None) -> tuple[bool, Decimal | int]:
    return figure is None, -(figure or 0)


ORDERS: dict[str, Callable[[FoundLog], Any]] = {
    "time": lambda log: -log.time.timestamp(),
    "cost": lambda log: _largest_first(log.cost),
    "peak": lambda log: _largest_first(log.peak),
    "calls": lambda log: _largest_first(log.calls),
    "project": lambda log: (log.project is None, project_name(log).casefold()),
}


@dataclass(frozen=True)
class LogView:
    order: str = "time"
    #: Words that must all be in a log's project, first prompt, agent or path.
    search: str = ""

    def matches(self, log: FoundLog) -> bool:
        text = f"{log.project or ''} {log.prompt} {log.agent or ''} {log.path}".casefold()
        return all(word in text for word in self.search.casefold().split())

    def of(self, logs: Iterable[FoundLog]) -> list[FoundLog]:
        return sorted(filter(self.matches, logs), key=ORDERS[self.order])


def project_name(log: FoundLog) -> str:
    """The last part of its folder, on any system. A git worktree is named after its repository too."""
    parts = (log.project or "").replace("\\", "/").rstrip("/").split("/")
    for at, part in enumerate(parts[:-1]):
        if part in ("worktrees", ".worktrees"):
            return "/".join([*[each for each in parts[:at] if each[:1] != "."][-1:], parts[-1]])
    return parts[-1] or log.project or ""
