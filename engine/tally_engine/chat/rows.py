"""From messages to segments."""

import re
from collections.abc import Container, Mapping
from functools import lru_cache
from typing import NamedTuple

from tally_engine.assembly.segment import Segment
from tally_engine.chat.costs.meter import Meter
from tally_engine.chat.json_values import Path, path_name
from tally_engine.chat.rounds import Outline, Placement
from tally_engine.chat.transcript import Kind, Message, Part, Transcript
from tally_engine.values import Priority, Strategy

_PREFIXES = {
    Kind.TOOL_DEFINITION: "tool-def",
    Kind.TOOL_CALL: "call",
    Kind.TOOL_RESULT: "tool",
}
_LONGEST_NAME = 64


class Tag(NamedTuple):
    """What a segment holds, and for a definition, a call or a result, of which tool."""

    kind: Kind
    tool: str | None = None


def flat_cost(kind: Kind, tokens: int) -> Segment:
    """A pinned row for tokens that belong to no text."""
    return Segment(kind.value, Priority.PINNED, b"", id=kind.value, overhead=tokens, truncate=Strategy.NONE)


def rows(
    transcript: Transcript, outline: Outline, placement: Placement, meter: Meter
) -> tuple[list[Segment], list[Tag]]:
    """The framing row, then a row for each part."""
    segments = [flat_cost(Kind.FRAMING, meter.framing(transcript.messages))]
    tags = [Tag(Kind.FRAMING)]
    for message, priority, group in zip(transcript.messages, placement.priorities, placement.groups, strict=True):
        add_rows(segments, tags, message, outline.calls, meter, priority, group, placement.pinned)
    return segments, tags


def add_rows(
    segments: list[Segment],
    tags: list[Tag],
    message: Message,
    calls: Mapping[Path, Part],
    meter: Meter,
    priority: Priority = Priority.OLDEST,
    group: str | None = None,
    pinned: Container[Path] = (),
) -> None:
    """A row for each part of one message. `calls` has the call that a result answers."""
    envelope = meter.envelope(message)
    for part in message.parts:
        name = calls.get(part.path, part).name if part.kind is Kind.TOOL_RESULT else part.name
        role, tag = _names(part.kind, name, message.role == "developer")
        text, overhead = meter.measure(part)
        segments.append(
            Segment(
                role,
                Priority.PINNED if pinned and part.path in pinned else priority,
                text,
                id=path_name(part.path),
                overhead=envelope + overhead,
                truncate=Strategy.NONE if part.text_at is None else None,
                group=group,
            )
        )
        tags.append(tag)
        envelope = 0


@lru_cache(maxsize=1024)
def _names(kind: Kind, name: str | None, developer: bool) -> tuple[str, Tag]:
    word = re.sub(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]", "_", name or "")[:_LONGEST_NAME]
    if word and kind in (Kind.MEDIA, Kind.SYSTEM):
        return word, Tag(kind)
    prefix = "developer" if developer and kind is Kind.SYSTEM else _PREFIXES.get(kind, kind.value)
    return f"{prefix}:{word}" if word else prefix, Tag(kind, name if kind in _PREFIXES else None)
