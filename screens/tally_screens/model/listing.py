"""The rows of the segment table. Reading one row costs the same whatever their number."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count
from operator import is_not
from typing import TYPE_CHECKING

import tally_engine as tally
from tally_engine import Action, Plan, Priority, Report, ReportRow, Segment
from tally_screens.model.roster import Roster

if TYPE_CHECKING:
    from tally_engine.chat import Conversation
    from tally_engine.wire import WireFit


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
    conversation: "Conversation | None" = None
    wire: "WireFit | None" = None
    #: The number of the plan's rows that are inputs. One more is what the wire adds to them.
    own_rows: int | None = None

    @staticmethod
    def fitted(
        config: tally.FitConfig,
        roster: Roster,
        segments: tally.Prepared,
        conversation: "Conversation | None",
        separator: bytes | None,
    ) -> "Listing":
        """Where a chat template or a separator makes a wire of the segments, it is the wire that fits."""
        wire = _fit_wire(config, segments, conversation, separator)
        plan = wire.plan if wire else tally.fit_with(config, segments)
        if len(plan.segments) > len(segments):
            roster = Roster([*roster.segments, plan.segments[-1]], roster.left_out)
        return Listing(plan.report, plan, roster, conversation, wire, len(segments))

    def request(self, plan: Plan) -> object:
        """The conversation less what `plan` evicted. It is a `ConfigError` if a provider would refuse that."""
        from tally_engine.chat.local import write_unchecked

        assert self.conversation is not None
        return write_unchecked(self.conversation, plan) if self.wire else self.conversation.write(plan)

    def fixes(self, index: int, pulse: Callable[[], object] = lambda: None) -> Iterator[tally.Fix]:
        """The engine's fixes, less any that would make a request invalid."""
        assert self.plan is not None
        for fix in tally.find_fixes(self.plan, index, pulse):
            try:
                if self.conversation and fix.plan.segments is not self.plan.segments:
                    self.request(fix.plan)
            except tally.ConfigError:
                continue
            yield fix

    def json_cut(self, index: int) -> str | None:
        """Where the cut fell, if it broke a JSON text. It parses the whole segment."""
        if self.plan is None or (cut := self.plan.rows[index].cut) is None:
            return None
        from tally_engine.stream import describe_cut

        place = describe_cut(self.plan.segments[index].data, cut.start, cut.stop)
        return place and f"It was JSON, and the cut fell {place}. What remains no longer parses."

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

    def lost_among(self, positions: Sequence[int]) -> list[int]:
        """The places in `positions` of the segments that are dropped or cut."""
        lost = Action.DROPPED, Action.TRUNCATED
        return list(compress(count(), map(lost.__contains__, map(self.actions.__getitem__, positions))))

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


def _fit_wire(
    config: tally.FitConfig, segments: tally.Prepared, conversation: "Conversation | None", separator: bytes | None
) -> "WireFit | None":
    if conversation is None and separator is None:
        return None
    from tally_engine import chat, wire

    if conversation is None:
        return wire.fit_wire(config, segments, lambda plan: (separator or b"").join(plan.packed()))
    return chat.fit_template(conversation, config, segments) if isinstance(config.counter, wire.HfCounter) else None
