"""The rows of the segment table. Reading one row costs the same whatever their number."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count
from operator import is_not

from tally_engine import Action, Plan, Priority, Report, ReportRow, Segment
from tally_engine.advice.wording import score_text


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
    def present(self) -> list[Segment]:
        return [self.segments[position] for position in self.positions]

    @cached_property
    def indexes(self) -> Sequence[int | None]:
        """The index of each position."""
        numbers = count()
        return [None if position in self.left_out else next(numbers) for position in range(len(self.segments))]

    @cached_property
    def position_of(self) -> dict[str | None, int]:
        return {segment.id: position for position, segment in enumerate(self.segments)}

    @cached_property
    def score_width(self) -> int:
        """The length of the longest score, or 0 if none is set."""
        scores = {segment.score for segment in self.segments} - {0}
        return max(map(len, map(score_text, scores)), default=0)

    @cached_property
    def group_width(self) -> int:
        return max((len(segment.group) for segment in self.segments if segment.group), default=0)


@dataclass(frozen=True)
class Entry:
    """One row. A segment that is left out has no `row`, and a report alone has no `segment`."""

    position: int
    id: str
    role: str
    priority: Priority
    row: ReportRow | None
    segment: Segment | None


@dataclass(frozen=True, eq=False)
class Listing:
    """A plan with its roster, or a report alone."""

    report: Report
    plan: Plan | None = None
    roster: Roster | None = None

    @property
    def size(self) -> int:
        return len(self.members)

    @property
    def members(self) -> Sequence[Segment | ReportRow]:
        """By position, whatever is at hand that has a role and a priority."""
        return self.roster.segments if self.roster else self.report.rows

    def entry(self, position: int) -> Entry:
        if self.roster is None:
            row = self.report.rows[position]
            return Entry(position, f"#{row.index}", row.role, row.priority, row, None)
        segment, index = self.roster.segments[position], self.roster.indexes[position]
        fitted = None if index is None else self.report.rows[index]
        return Entry(position, str(segment.id), segment.role, segment.priority, fitted, segment)

    def position_of(self, entry_id: str) -> int | None:
        return self.roster.position_of.get(entry_id) if self.roster else self._report_positions.get(entry_id)

    def is_lost(self, position: int) -> bool:
        return self.actions[position] in (Action.DROPPED, Action.TRUNCATED)

    @cached_property
    def actions(self) -> Sequence[Action | None]:
        """Each position's action: None if it is left out."""
        if self.plan is None or self.roster is None:
            return [row.action for row in self.report.rows]
        if not self.roster.left_out:
            return self.plan.actions
        return [None if index is None else self.plan.actions[index] for index in self.roster.indexes]

    @cached_property
    def sizes(self) -> Sequence[int]:
        """Each position's tokens whole: 0 if it is left out."""
        if self.plan is None or self.roster is None:
            return [row.original_tokens for row in self.report.rows]
        counts = self.plan.segments.counts(self.plan.config.counter)
        pairs = zip(self.roster.segments, self.roster.indexes, strict=True)
        return [0 if index is None else counts[index] + segment.overhead for segment, index in pairs]

    @cached_property
    def dropped(self) -> int:
        return self.actions.count(Action.DROPPED)

    @cached_property
    def truncated(self) -> Sequence[ReportRow]:
        return self.plan.truncated if self.plan else [r for r in self.report.rows if r.action is Action.TRUNCATED]

    @cached_property
    def demand(self) -> int:
        return self.plan.demand if self.plan else sum(self.sizes)

    @cached_property
    def largest_pinned(self) -> ReportRow | None:
        pinned = [position for position, row in enumerate(self.members) if row.priority is Priority.PINNED]
        return self.entry(max(pinned, key=self.sizes.__getitem__)).row if pinned else None

    @cached_property
    def _report_positions(self) -> dict[str, int]:
        return {f"#{row.index}": position for position, row in enumerate(self.report.rows)}


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two listings, with their segments matched by id."""

    before: Listing
    after: Listing

    def earlier(self, entry: Entry) -> ReportRow | None:
        position = self.before.position_of(entry.id)
        return None if position is None else self.before.entry(position).row

    @cached_property
    def changed(self) -> frozenset[int]:
        """The positions, in `after`, of the segments whose fate is another or that are new."""
        before, after = self.before, self.after
        actions = before.actions
        if before.roster is None or before.roster is not after.roster:
            ids = (s.id for s in after.roster.segments) if after.roster else (f"#{r.index}" for r in after.report.rows)
            positions = (before.position_of(str(entry_id)) for entry_id in ids)
            actions = [None if position is None else actions[position] for position in positions]
        return frozenset(compress(count(), map(is_not, actions, after.actions)))
