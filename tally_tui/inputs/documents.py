"""Whole JSON files."""

from pathlib import Path
from typing import Any

from tally_engine.reading import json_document, located, shown
from tally_tui.inputs.disk import Disk


class Documents:
    """The last is remembered, since detecting its kind and reading it both need it."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._last: tuple[bytes, Any] | None = None

    def read(self, path: Path) -> Any:
        data = self._disk.read(path)
        if self._last is None or self._last[0] is not data:
            with located(shown(path)):
                self._last = data, json_document(data)
        return self._last[1]
