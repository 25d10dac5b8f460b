"""Finding agents' logs, newest first, and reading each only when its turn comes."""

import heapq
import os
import stat
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tally_engine import TallyError, analysis, chat
from tally_engine.reading import located, shown
from tally_screens.model.logs import FoundLog
from tally_tui.inputs import log_files
from tally_tui.inputs.disk import Disk
from tally_tui.inputs.kinds import HEAD_BYTES


class _Waiting(NamedTuple):
    """The newest is the least. A file's own time stands in for the log's, which is seldom later and takes a read."""

    age: float
    is_dated: bool
    path: Path


class LogSearch:
    """A `LogFinder` over files and folders, by default the agents' own. One thread at a time may call `find_next`."""

    def __init__(self, places: Sequence[Path] = ()) -> None:
        self.places = places or log_files.agents_folders()
        self.where = ", ".join(map(shown, self.places))
        self.logs: list[FoundLog] = []
        self.problems: list[str] = []
        self._waiting: list[_Waiting] | None = None

    @property
    def left(self) -> int | None:
        return None if self._waiting is None else len(self._waiting)

    def find_next(self) -> FoundLog | None:
        if self._waiting is None:
            self._waiting = sorted(self._files())
        while self._waiting:
            age, is_dated, path = heapq.heappop(self._waiting)
            log, time = None, datetime.fromtimestamp(-age, UTC)
            try:
                if is_dated:
                    log = _skimmed(path, time)
                elif dated := _time_of_log(path, time):
                    heapq.heappush(self._waiting, _Waiting(-dated.timestamp(), True, path))
            except TallyError as error:
                log = FoundLog(shown(path), time, error=str(error))
            if log:
                self.logs.append(log)
                return log
        return None

    def _files(self) -> Iterator[_Waiting]:
        seen = set()
        for place in filter(os.path.exists, self.places):
            for path in log_files.sessions_below(place, self._failed) if place.is_dir() else [place]:
                try:
                    status = path.stat()
                except OSError as error:
                    self._failed(error)
                    continue
                is_new = (identity := os.path.realpath(path)) not in seen
                seen.add(identity)
                if is_new and stat.S_ISREG(status.st_mode) and status.st_size and not log_files.is_superseded(path):
                    yield _Waiting(-status.st_mtime, False, path)

    def _failed(self, error: OSError) -> None:
        self.problems.append(f"{shown(Path(error.filename))} was not searched: {(error.strerror or '').lower()}")


def _time_of_log(path: Path, written: datetime) -> datetime | None:
    """None for a file that is no log."""
    from tally_engine import recordings

    with located(None), path.open("rb") as file:
        if not (log_files.is_named_by_an_agent(path) or recordings.detect(file.read(HEAD_BYTES)) in chat.LOG_FORMATS):
            return None
        return analysis.last_time(file) or written


def _skimmed(path: Path, time: datetime) -> FoundLog | None:
    """None for a session in which nothing was said."""
    subagents = log_files.subagent_logs(path, Disk())
    with located(None), path.open("rb") as file:
        skim = analysis.skim_log(file, _opened(subagents))
    if not (skim.calls or skim.prompt or skim.damaged):
        return None
    project = skim.project or log_files.project_of(path)
    figures = skim.started, skim.calls, skim.peak, skim.cost, len(subagents), skim.damaged
    return FoundLog(shown(path), time, skim.format, project, " ".join(skim.prompt.split()), *figures)


def _opened(paths: Sequence[Path]) -> Iterator[BinaryIO]:
    """One at a time: a session may have more subagents than a process may have open files."""
    for path in paths:
        with located(shown(path)), path.open("rb") as file:
            yield file
