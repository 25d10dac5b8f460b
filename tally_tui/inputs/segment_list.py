"""An application's dump of its segments, as JSON Lines or a JSON list."""

from collections.abc import Iterator

import msgspec

from tally_engine import Priority, Segment, TallyError
from tally_tui.inputs.disk import InputError, check_segment_count, decode
from tally_tui.inputs.invocation import Source
from tally_tui.inputs.json_values import json_records
from tally_tui.inputs.schema import checked

_DEFAULT_ROLE = "segment"


class _Record(msgspec.Struct):
    text: str
    role: str | None = None
    priority: str | None = None
    pool: str | None = None
    score: int | float | None = None
    id: str | int | None = None
    truncate: str | None = None
    group: str | None = None
    overhead: int = 0


def read_segment_list(data: bytes, source: Source, name: str) -> Iterator[tuple[int, Segment]]:
    """Each segment with its line. What a record does not say, `source` does."""
    number = 0
    for number, (line, value) in enumerate(json_records(decode(data)), 1):
        check_segment_count(number)
        try:
            record = checked(value, _Record)
            segment = Segment(
                record.role if record.role is not None else source.role or _DEFAULT_ROLE,
                record.priority if record.priority is not None else source.priority or Priority.MIDDLE,
                record.text,
                record.pool or source.pool,
                record.score if record.score is not None else source.score or 0,
                id=f"{name}#{number - 1 if record.id is None else record.id}",
                overhead=record.overhead,
                truncate=record.truncate or source.truncate,
                group=record.group or source.group,
            )
        except TallyError as error:
            raise InputError(f"line {line}: {error}") from None
        yield line, segment
    if number == 0:
        raise InputError("holds no segments")
