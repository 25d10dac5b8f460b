"""Whole JSON files."""

from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tally_engine import FormatError
from tally_engine.reading import InputError, json_document, located, shown
from tally_tui.inputs.disk import Disk

_FIRST_LINES = 6


@dataclass(frozen=True)
class BrokenLine:
    #: It names the line.
    problem: str


class Documents:
    """The last is remembered, since detecting its kind and reading it both need it."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._last: tuple[bytes, Any] | None = None
        self._salvaged: tuple[bytes, list[Any]] | None = None

    def read(self, path: Path) -> Any:
        data = self._disk.read(path)
        if self._last is None or self._last[0] is not data:
            with located(shown(path)):
                self._last = data, json_document(data)
        return self._last[1]

    def records(self, path: Path) -> Any:
        """As `read`, but JSON Lines of requests open in spite of a broken line, which gives a `BrokenLine`."""
        data = self._disk.read(path)
        if self._salvaged is None or self._salvaged[0] is not data:
            try:
                return self.read(path)
            except InputError:
                if not starts_as_records(data):
                    raise
            lines = enumerate(data.split(b"\n"), 1)
            self._salvaged = data, [_record(number, line) for number, line in lines if line.strip()]
        return self._salvaged[1]


def starts_as_records(data: bytes) -> bool:
    """Whether it has several lines, and one of the first is a whole request by itself."""
    lines = [line for line in data.removeprefix(BOM_UTF8).split(b"\n", _FIRST_LINES) if line.strip()]
    if len(lines) < 2 or not lines[0].startswith(b'{"'):
        return False
    from tally_engine.chat import detect_format

    with suppress(FormatError):
        return any(line.startswith(b"{") and detect_format(_record(1, line)) for line in lines[: _FIRST_LINES - 1])
    return False


def _record(number: int, line: bytes) -> Any:
    try:
        return json_document(line)
    except InputError as error:
        cause = str(error)
        return BrokenLine(
            f"line {number}" + (cause.removeprefix("line 1") if cause.startswith("line 1") else f": {cause}")
        )
