"""The segments as they are before any fit."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

from tally_engine import Segment
from tally_engine.advice.wording import score_text
from tally_screens.model.whatif import Edit


@dataclass(frozen=True, eq=False)
class Roster:
    """Every input segment, those left out of the fit included. It outlives changes of budget.

    A segment's position is its place here. Its index is its place in the plan.
    """

    segments: Sequence[Segment]
    left_out: frozenset[int] = frozenset()

    @cached_property
    def positions(self) -> Sequence[int]:
        """The position of each index."""
        everyone = range(len(self.segments))
        return [position for position in everyone if position not in self.left_out] if self.left_out else everyone

    @property
    def present(self) -> Sequence[Segment]:
        return [self.segments[position] for position in self.positions] if self.left_out else self.segments

    @cached_property
    def pools(self) -> set[str]:
        return {segment.pool for segment in self.segments if segment.pool is not None}

    def same_as(self, other: "Roster") -> bool:
        same_size = (len(self.segments), self.left_out) == (len(other.segments), other.left_out)
        return same_size and (self.segments is other.segments or list(self.segments) == list(other.segments))

    def edited(self, edits: Iterable[tuple[int, Edit]]) -> "Roster":
        """With each edit made at its position. A group lies in one pool, so it moves as one."""
        edits = list(edits)
        if not edits:
            return self
        segments, left_out, moved = list(self.segments), set(self.left_out), {}
        for position, edit in edits:
            changes: dict[str, Any] = {name: value for name, value in edit.items() if name != "left_out"}
            segment = segments[position] = replace(segments[position], **changes)
            if "pool" in edit and segment.group is not None:
                moved[segment.group] = segment.pool
            if "left_out" in edit:
                (left_out.add if edit["left_out"] else left_out.discard)(position)
        if moved:
            segments = [replace(s, pool=moved[s.group]) if s.group in moved else s for s in segments]
        return Roster(segments, frozenset(left_out))

    @cached_property
    def indexes(self) -> Sequence[int | None]:
        """The index of each position."""
        numbers = count()
        return [None if position in self.left_out else next(numbers) for position in range(len(self.segments))]

    @cached_property
    def position_of(self) -> dict[str | None, int]:
        return {segment.id: position for position, segment in enumerate(self.segments)}

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The ids of each group's members."""
        groups: dict[str, list[str]] = {}
        for segment in self.segments:
            if segment.group is not None:
                groups.setdefault(segment.group, []).append(str(segment.id))
        return groups

    @cached_property
    def score_width(self) -> int:
        """The length of the longest score, or 0 if none is set."""
        scores = {segment.score for segment in self.segments} - {0}
        return max(map(len, map(score_text, scores)), default=0)

    @cached_property
    def group_width(self) -> int:
        return max(map(len, map(group_label, self.groups)), default=0)


def group_label(group: str | None) -> str:
    """A request's groups are named by a path, of which only the index tells them apart."""
    return "-" if group is None else re.sub(r"^\w+(?=\[\d+\]$)", "", group)
