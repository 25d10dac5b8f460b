"""One model call, and the conversation that it was sent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from tally_engine.assembly.prepared import prepare
from tally_engine.assembly.segment import Segment
from tally_engine.chat.conversation import Conversation, Source, converse, counting_for
from tally_engine.chat.costs.accuracy import reasons_for_estimate, telling
from tally_engine.chat.costs.meter import Meter
from tally_engine.chat.rounds import INSTRUCTIONS, Outline, outline, place
from tally_engine.chat.rows import Tag, flat_cost
from tally_engine.chat.transcript import Dialect, Kind, Message, Speaker, Transcript
from tally_engine.chat.turns.entries import Entry, continues, lineage
from tally_engine.counting.counter import Counter


@dataclass(frozen=True)
class Setting:
    """What a call has besides its messages."""

    dialect: Dialect
    counter: Counter
    model: str | None
    #: The request's own fields. It has no messages.
    blank: Transcript
    #: Makes the request out of its entries.
    document: Callable[[Sequence[Entry]], Any]
    window: int | None = None


@dataclass(frozen=True, slots=True)
class Call:
    setting: Setting
    #: The last message that the model was sent.
    last: Entry | None
    provider_tokens: int | None = None
    #: A compaction came between it and the call before.
    compacted: bool = False
    #: Where its reply starts in a log.
    line: int | None = None


class _Walk(NamedTuple):
    """What a pass over the messages of a call found."""

    entries: list[Entry]
    messages: list[Message]
    tags: list[Tag]
    instructions: list[Message]
    telling: list[Message]
    outline: Outline


class Walker:
    """Walks the messages of a call. It goes on from the last walk where it can, as the next turn usually allows."""

    def __init__(self) -> None:
        # Replaced and never changed, so that threads can share it.
        self._last: _Walk | None = None

    def walk(self, call: Call) -> _Walk:
        old, setting = self._last, call.setting
        since = old.entries[-1] if old else None
        entries = lineage(call.last, since)
        if old is None or not continues(call.last, entries, since):
            old = _Walk([], [], [], [], [], Outline())
        new = [entry.message for entry in entries]
        messages = old.messages + new
        self._last = walk = _Walk(
            old.entries + entries,
            messages,
            old.tags + [tag for entry in entries for tag in entry.tags],
            old.instructions + [message for message in new if message.speaker in INSTRUCTIONS],
            telling(old.telling + new),
            outline(replace(setting.blank, messages=messages), setting.dialect, old.outline),
        )
        return walk


def conversation_at(call: Call, unlogged: int, walker: Walker) -> Conversation:
    """The call's input. No text is parsed or counted for it."""
    setting, dialect, transcript = call.setting, call.setting.dialect, call.setting.blank
    if call.last is None or call.last.message.speaker is Speaker.MODEL:
        # It ends in a prefill, which its format may read differently.
        return conversation_of(setting.document(lineage(call.last)), setting, call.provider_tokens, unlogged)

    walk = walker.walk(call)
    entries = walk.entries
    rules, counter = counting_for(dialect, setting.model, setting.counter)
    placement = place(walk.messages, walk.outline, dialect)
    rows = list(map(Entry.placed, entries, placement.priorities, placement.groups))
    for index in placement.anchored:
        rows[index] = entries[index].pinned(rows[index], placement.pinned)
    flat = [flat_cost(Kind.FRAMING, Meter(rules, counter).framing(walk.instructions)), *_unlogged_row(unlogged)]
    reasons = reasons_for_estimate(replace(transcript, messages=walk.telling), dialect, setting.model, rules, counter)
    return Conversation(
        format=dialect.name,
        model=setting.model,
        segments=prepare(flat + [segment for some in rows for segment in some]),
        tags=(*(Tag(Kind(row.role)) for row in flat), *walk.tags),
        counter=replace(counter, exact=not reasons),
        reasons=reasons,
        faults=(*transcript.faults, *walk.outline.faults),
        output_limit=transcript.output_limit,
        provider_tokens=call.provider_tokens,
        _source=Source(dialect, rules, counter, transcript.notes, partial(setting.document, entries), setting.window),
    )


def conversation_of(
    document: Any, setting: Setting, provider_tokens: int | None = None, unlogged: int = 0
) -> Conversation:
    """The same from a whole document, by reading it."""
    dialect, blank = setting.dialect, setting.blank
    transcript = replace(blank, messages=dialect.read(document).messages, provider_tokens=provider_tokens)
    read = converse(document, dialect, transcript, setting.model, setting.counter)
    rows = _unlogged_row(unlogged)
    return replace(
        read,
        segments=prepare([read.segments[0], *rows, *read.segments[1:]]),
        tags=(read.tags[0], *[Tag(Kind.UNLOGGED)] * len(rows), *read.tags[1:]),
        _source=replace(read._source, window=setting.window),
    )


def _unlogged_row(tokens: int) -> list[Segment]:
    return [flat_cost(Kind.UNLOGGED, tokens)] if tokens else []
