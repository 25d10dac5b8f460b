"""Turning sources into segments."""

import codecs
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tally_engine import Priority, Segment
from tally_engine.advice.wording import plural
from tally_tui.inputs.disk import STDIN, Disk, check_segment_count, located, shown
from tally_tui.inputs.folders import EVERYTHING, Search
from tally_tui.inputs.invocation import Source
from tally_tui.inputs.segment_list import read_segment_list

_MOST_FINDINGS = 20
_BLOCK = 64 * 1024


class Gatherer:
    """Collects segments, each with an id of its own. Ids name files from the folder `home`."""

    def __init__(self, disk: Disk, home: Path, own_files: Collection[Path]) -> None:
        self._disk = disk
        self._home = home
        # A glob must not sweep up the settings, the report or the key.
        self._own_files = frozenset(map(os.path.abspath, own_files))
        self._ids: set[str] = set()
        self._repeats: Counter[str] = Counter()
        self._skipped: Counter[str] = Counter()
        self._not_utf8: list[str] = []
        self._notes: list[str] = []
        self._segments: list[Segment] = []
        self.segments: Sequence[Segment] = self._segments
        #: For each segment, the number of its source and its place for errors.
        self.source_of: list[int] = []
        self.places: list[str] = []
        self.files: dict[str, Path] = {}

    def add(self, number: int, source: Source) -> None:
        with located(source.place):
            for place, segment in self._read(source):
                self._segments.append(self._with_own_id(segment))
                self.source_of.append(number)
                self.places.append(place)
                check_segment_count(len(self.segments))
                if not _is_utf8(segment.data):
                    self._not_utf8.append(str(segment.id))

    def add_whole(self, segments: Sequence[Segment], place: str) -> None:
        """The only source's segments, which have their ids already."""
        self.segments, self.source_of, self.places = segments, [0] * len(segments), [place] * len(segments)

    def notes(self) -> Iterator[str]:
        yield from self._notes
        if self._not_utf8:
            others = len(self._not_utf8) - 1
            subject = f"{self._not_utf8[0]} and {plural(others, 'other')} are" if others else f"{self._not_utf8[0]} is"
            yield f"{subject} not UTF-8, and so counted as raw bytes"
        if self._skipped:
            reasons = ", ".join(f"{number:,} {reason}" for reason, number in sorted(self._skipped.items()))
            yield f"skipped {self._skipped.total():,} in folders: {reasons}"

    def _read(self, source: Source) -> Iterator[tuple[str, Segment]]:
        if source.kind == "text":
            role = source.role or "text"
            yield source.place or role, _segment(source, role, source.text, role)
        elif source.kind == "segments":
            data, name = self._disk.read(source.path), shown(source.path)
            with located(name):
                for line, segment in read_segment_list(data, source, relative(source.path, self._home)):
                    yield f"{name}: line {line}", segment
        elif source.kind == "frames":
            from tally_tui.inputs.frames import frame_segments, read_audit

            audit = read_audit(source.path, self._disk)
            self._notes += map(str, audit.findings[:_MOST_FINDINGS])
            with located(shown(source.path)):
                yield from frame_segments(audit, source.record)
        else:
            for path in self._matches(source) if source.pattern else [source.path]:
                role = source.role or re.sub(r"\s", "_", relative(path, source.root))
                segment = _segment(source, role, self._disk.read(path), relative(path, self._home))
                if not self._disk.is_stream(path) and segment.id not in self._ids:
                    self.files[str(segment.id)] = path
                yield source.place or shown(path), segment

    def _matches(self, source: Source) -> list[Path]:
        search = Search(self._disk, source.path, source.pattern, self._own_files)
        paths = search.files(source.root)
        self._skipped += search.skipped
        if not paths:
            glob = source.path if source.pattern == EVERYTHING else source.path / source.pattern
            self._notes.append(f"{shown(glob)} matches no text file")
        return paths

    def _with_own_id(self, segment: Segment) -> Segment:
        name = own = str(segment.id)
        while own in self._ids:
            self._repeats[name] += 1
            own = f"{name}~{self._repeats[name] + 1}"
        self._ids.add(own)
        return segment if own == name else replace(segment, id=own)


def relative(path: Path, folder: Path) -> str:
    """`path` from `folder`, as text that is valid UTF-8 and the same on every system."""
    name = "stdin" if path == STDIN else os.path.relpath(path, folder).replace(os.sep, "/")
    return os.fsencode(name).decode(errors="backslashreplace")


def _is_utf8(data: bytes) -> bool:
    """In blocks, since the whole text could take four times the file."""
    blocks = () if data.isascii() else (data[start : start + _BLOCK] for start in range(0, len(data), _BLOCK))
    try:
        return all(map(len, codecs.iterdecode(blocks, "utf-8")))
    except UnicodeDecodeError:
        return False


def _segment(source: Source, role: str, data: bytes, segment_id: str) -> Segment:
    priority = source.priority or Priority.MIDDLE
    return Segment(
        role,
        priority,
        data,
        source.pool,
        source.score or 0,
        id=segment_id,
        truncate=source.truncate,
        group=source.group,
    )
