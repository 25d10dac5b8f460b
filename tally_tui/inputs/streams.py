"""Recorded streams, read whole or followed as they grow."""

import json
from pathlib import Path

from tally_engine.stream import FinishReason, Replay, SseDecoder, adapter_for, looks_like_sse
from tally_tui.inputs.disk import Disk

_HEAD = 256 * 1024


def looks_like_stream(data: bytes) -> bool:
    """Whether a file starts as a provider's server-sent events do. YAML, too, may start with `id:`."""
    if not looks_like_sse(data[:_HEAD]):
        return False
    decoder = SseDecoder()
    return any(_is_from_a_provider(event.data) for event in decoder.feed(data[:_HEAD]) + decoder.finish())


def _is_from_a_provider(data: bytes) -> bool:
    try:
        return adapter_for(json.loads(data)) is not None
    except (ValueError, RecursionError):
        return False


class RecordedStream:
    """A file's replay. Only what was appended since the last reading is parsed."""

    def __init__(self, path: Path, chunk: int = 8) -> None:
        self.path = path
        self._chunk = chunk
        self._fed = b""
        self._replay = Replay(chunk)

    def read(self, disk: Disk, finish: FinishReason | None = None) -> Replay:
        """The replay of the file as it is now. Without `finish`, more may come and a half-written event is held.

        It is a new replay if the file was rewritten, or is read again after a finish. Otherwise the same one grows.
        """
        data = disk.read(self.path)
        if self._replay.is_finished or not data.startswith(self._fed):
            self._fed, self._replay = b"", Replay(self._chunk)
        self._replay.feed(data[len(self._fed) :])
        self._fed = data
        if finish is None:
            self._replay.flush()
        else:
            self._replay.finish(finish)
        return self._replay
