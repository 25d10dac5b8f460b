"""Needed next: whether a fitted context still holds what the model's real reply went on to use.

It is a proxy, and no measure of task success.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from tally_engine.assembly.segment import Segment
from tally_engine.chat.turns.calls import ToolCall
from tally_engine.values import Kind, to_bytes

#: Written apart from the form `index`, so that the form is not judged by its own idea of a name.
_IDENTIFIER = re.compile(r"[A-Za-z_][\w./-]{4,}\w")
_IS_CODE = re.compile(r"[_/]|\w\.\w|[a-z][A-Z]")
_QUOTING_KEYS = ("old_string", "old_str")
_SHORTEST_QUOTE = 12
#: How the notes begin that agents send in the user's name.
_NOTES = (
    b"<",
    b"[Request interrupted",
    b"This session is being continued",
    b"Base directory for this skill",
    b"Caveat:",
    b"# AGENTS.md instructions",
)


def is_typed(segment: Segment) -> bool:
    """Whether it is a prompt that the person wrote."""
    return segment.kind is Kind.USER and not segment.data[:200].lstrip().startswith(_NOTES)


class Needs:
    """The identifiers and paths in a reply's tool calls, and the lines that its edits quote."""

    def __init__(self, reply: Sequence[ToolCall], context: Sequence[Segment]) -> None:
        self._reply, self._context = reply, context
        self._holders: dict[str, Segment | None] = {}

    def missing_from(self, sent: Iterable[bytes]) -> Iterator[tuple[str, Segment]]:
        """Each that the whole context held and `sent` does not, with the latest segment that held it."""
        text = b"\n".join(sent) if self._items else b""
        for item, spellings in self._items.items():
            if not any(spelling in text for spelling in spellings) and (holder := self._holder(item)):
                yield item, holder

    @cached_property
    def _items(self) -> dict[str, set[bytes]]:
        """A quoted line may stand in an earlier call's arguments, where JSON has escaped it."""
        items = (item for call in self._reply for item in _used_by(call))
        return {item: {to_bytes(item), to_bytes(json.dumps(item, ensure_ascii=False)[1:-1])} for item in items}

    @cached_property
    def _text(self) -> bytes:
        return b"\n".join(segment.data for segment in self._context)

    def _holder(self, item: str) -> Segment | None:
        if item not in self._holders:
            found = [spelling for spelling in self._items[item] if spelling in self._text]
            rows = reversed(self._context) if found else ()
            self._holders[item] = next((row for row in rows if any(each in row.data for each in found)), None)
        return self._holders[item]


def arguments_of(text: bytes) -> object:
    """A tool call's arguments. Some tools take plain text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text.decode(errors="replace")


def _used_by(call: ToolCall) -> Iterator[str]:
    values = [arguments_of(call.arguments)]
    for value in values:
        if isinstance(value, str):
            yield from (word for word in _IDENTIFIER.findall(value) if _IS_CODE.search(word))
        elif isinstance(value, list):
            values += value
        elif isinstance(value, dict):
            values += value.values()
            for quote in (value[key] for key in _QUOTING_KEYS if isinstance(value.get(key), str)):
                yield from (line.strip() for line in quote.splitlines() if len(line.strip()) >= _SHORTEST_QUOTE)
