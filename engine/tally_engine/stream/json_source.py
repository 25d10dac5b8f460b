"""One raw JSON text as steps."""

from collections.abc import Iterator

from tally_engine.stream.adapter import CallUpdate, Written
from tally_engine.stream.errors import StreamError
from tally_engine.stream.keys import CallKey
from tally_engine.stream.limits import Limits
from tally_engine.stream.parser import Parser
from tally_engine.stream.results import FinishReason
from tally_engine.stream.steps import ReplayStep

_ONLY_CALL = CallKey()


class JsonSource:
    """Feeds chunks of one size, however the bytes arrive."""

    def __init__(self, chunk: int, limits: Limits | None) -> None:
        self._chunk = chunk
        self._parser = Parser(limits)
        self._rest = b""

    def feed(self, data: bytes) -> Iterator[ReplayStep]:
        data = self._rest + data
        whole = len(data) - len(data) % self._chunk
        self._rest = data[whole:]
        for start in range(0, whole, self._chunk):
            if self._parser.is_finished:
                return
            yield self._step(data[start : start + self._chunk])

    def flush(self) -> Iterator[ReplayStep]:
        rest, self._rest = self._rest, b""
        if rest and not self._parser.is_finished:
            yield self._step(rest)

    def finish(self, reason: FinishReason) -> Iterator[ReplayStep]:
        yield from self.flush()
        if not self._parser.is_finished:
            try:
                events, result = self._parser.finish(reason)
                update = CallUpdate(_ONLY_CALL, tuple(events), result)
            except StreamError as error:
                update = CallUpdate(_ONLY_CALL, failure=error)
            yield ReplayStep("finish", updates=(update,))

    def _step(self, chunk: bytes) -> ReplayStep:
        try:
            update = CallUpdate(_ONLY_CALL, tuple(self._parser.feed(chunk)))
        except StreamError as error:
            update = CallUpdate(_ONLY_CALL, error.events, failure=error)
        updates = (update,) if update.events or update.failure else ()
        return ReplayStep("chunk", chunk, updates, (Written("arguments", _ONLY_CALL, chunk),))
