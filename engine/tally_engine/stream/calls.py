"""A replayed call, and the history from which it can be shown as it was after any step."""

from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tally_engine.stream.adapter import CallUpdate, Verdict
from tally_engine.stream.cuts import parser_at
from tally_engine.stream.errors import StreamError
from tally_engine.stream.events import Event
from tally_engine.stream.keys import CallKey
from tally_engine.stream.place import Place


@dataclass(frozen=True)
class Call:
    """A call as it stood after some step. `Preview(call.events)` is its tree."""

    key: CallKey
    id: str | None
    name: str | None
    arguments: bytes = field(repr=False)
    #: Those of a later step only add to these, so a preview can be kept up by applying the rest.
    events: tuple[Event, ...] = field(repr=False)
    #: None while it is still arriving.
    verdict: Verdict | None

    @cached_property
    def place(self) -> Place:
        """Where its arguments stop, or go wrong. It parses them again."""
        fault = self.verdict.pos if isinstance(self.verdict, StreamError) else None
        return parser_at(self.arguments, len(self.arguments) if fault is None else fault).place


class _Mark(NamedTuple):
    step: int
    id: str | None
    name: str | None
    size: int
    events: int
    verdict: Verdict | None


class History:
    def __init__(self, key: CallKey) -> None:
        self.key = key
        self.arguments = bytearray()
        self.verdict: Verdict | None = None
        self._events: list[Event] = []
        self._marks: list[_Mark] = []

    def apply(self, update: CallUpdate) -> None:
        self._events += update.events
        self.verdict = update.verdict

    def mark(self, step: int, id: str | None, name: str | None) -> None:
        self._marks.append(_Mark(step, id, name, len(self.arguments), len(self._events), self.verdict))

    def after(self, steps: int) -> Call | None:
        """None if it had not begun."""
        passed = bisect_left(self._marks, steps, key=lambda mark: mark.step)
        if not passed:
            return None
        mark = self._marks[passed - 1]
        arguments, events = bytes(self.arguments[: mark.size]), tuple(self._events[: mark.events])
        return Call(self.key, mark.id, mark.name, arguments, events, mark.verdict)
