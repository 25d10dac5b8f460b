"""Messages linked to the ones before them, so that thousands of turns share one history."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tally_engine.assembly.segment import Segment
from tally_engine.chat.json_values import Path
from tally_engine.chat.rows import Tag
from tally_engine.chat.transcript import Message
from tally_engine.values import Priority


@dataclass(slots=True, eq=False, repr=False)
class Entry:
    """One message of a context. What it says never changes."""

    previous: "Entry | None"
    message: Message
    #: A row for each part. Their priorities and groups are not yet those of any turn.
    segments: Sequence[Segment]
    tags: Sequence[Tag]
    #: For each part of a result, the call that it answers.
    answers: Sequence[Segment | None]
    #: In a log, the message as JSON, less the texts that `segments` hold.
    packed: bytes = b""
    _placed: dict[tuple[Priority, str | None], Sequence[Segment]] = field(default_factory=dict)

    def placed(self, priority: Priority, group: str | None) -> Sequence[Segment]:
        """Its rows in one turn. Most turns place them as the turn before did."""
        rows = self._placed.get((priority, group))
        if rows is None:
            rows = [replace(segment, priority=priority, group=group) for segment in self.segments]
            self._placed[priority, group] = rows
        return rows

    def pinned(self, rows: Sequence[Segment], paths: frozenset[Path]) -> list[Segment]:
        """`rows`, with those at `paths` pinned."""
        pairs = zip(rows, self.message.parts, strict=True)
        return [replace(row, priority=Priority.PINNED) if part.path in paths else row for row, part in pairs]


def lineage(last: Entry | None, since: Entry | None = None) -> list[Entry]:
    """The entries up to `last`, oldest first: those after `since` if that is one of them, or else all."""
    entries = []
    while last is not None and last is not since:
        entries.append(last)
        last = last.previous
    entries.reverse()
    return entries


def continues(last: Entry | None, entries: Sequence[Entry], since: Entry | None) -> bool:
    """Whether `entries`, which is `lineage(last, since)`, came after `since`."""
    return since is not None and (entries[0].previous if entries else last) is since
