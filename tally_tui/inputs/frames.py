"""Context Graph Protocol envelopes, from a JSON or JSON Lines file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tally_engine import Segment, wire
from tally_engine.reading import InputError, json_records, located, shown
from tally_tui.inputs.disk import Disk


def read_audit(path: Path, disk: Disk) -> wire.Audit:
    """The file's results and findings, placed by line. A file of something else does not pass: it is an error."""
    data = disk.read(path)
    with located(shown(path)):
        records = list(json_records(data))
        envelopes = [value for _, value in records]
        if not any(map(_is_audited, envelopes)):
            raise InputError('there is nothing to audit: no envelope has the type "query" or "frames"')
    lines = [line for line, _ in records]
    # A list written on one line is better placed by position.
    return wire.audit_frames(envelopes, lines if len(set(lines)) == len(lines) else None)


def frame_segments(audit: wire.Audit, record: int | None) -> Iterator[tuple[str, Segment]]:
    """The frames of one result, from 1, or of all, each with its place. A rejected result has none."""
    if record and abs(record) > len(audit.results):
        raise InputError(f"there is no result {record:,}; the last is {len(audit.results):,}")
    for result in [audit.results[record - 1 if record > 0 else record]] if record else audit.results:
        for segment in result.segments:
            yield result.place, replace(segment, role=re.sub(r"[\s\ud800-\udfff]", "_", str(segment.id)))


def _is_audited(envelope: object) -> bool:
    return isinstance(envelope, dict) and envelope.get("type") in ("query", "frames")
