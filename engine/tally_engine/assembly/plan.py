"""The result of a fit. Rows, trace and digest are built only when asked for."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, overload

from tally_engine.assembly.config import FitConfig
from tally_engine.assembly.cuts import Cut
from tally_engine.assembly.lineup import Lineup
from tally_engine.assembly.prepared import Prepared
from tally_engine.assembly.segment import Segment
from tally_engine.assembly.squeeze import Squeeze
from tally_engine.assembly.trace import Decision, Loan
from tally_engine.formats.digest import render_digest
from tally_engine.formats.report import PoolRow, Report, ReportRow
from tally_engine.values import Action


@dataclass(frozen=True, slots=True)
class Row(ReportRow):
    """One segment's fate, with what a report cannot hold."""

    segment: Segment = field(repr=False)
    cut: Cut | None = field(repr=False)

    @property
    def data(self) -> bytes:
        """The bytes that entered the window, marker included."""
        if self.action is Action.DROPPED:
            return b""
        return self.cut.apply(self.segment.data) if self.cut else self.segment.data


@dataclass(frozen=True)
class Outcome:
    """A fit's raw record, whose size does not grow with the number of dropped segments."""

    lineup: Lineup
    first: Squeeze
    second: Mapping[str, Squeeze]
    cuts: Mapping[int, Cut]
    loans: tuple[Loan, ...]

    @property
    def squeezes(self) -> list[Squeeze]:
        return [self.first, *self.second.values()]


@dataclass(frozen=True)
class Plan:
    """What became of each segment. `fit_with` makes it."""

    config: FitConfig
    segments: Prepared
    _outcome: Outcome = field(repr=False, compare=False)
    #: How to fit again, if it takes more than `fit_with`. Fixes and sweeps go the same way.
    _refit: Callable[[FitConfig, Prepared], "Plan"] | None = field(default=None, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.config, self.segments, self._outcome)

    @property
    def demand(self) -> int:
        """The tokens that all segments would take whole."""
        return self._outcome.first.held

    @cached_property
    def used(self) -> int:
        return self.demand - sum(squeeze.held - squeeze.left for squeeze in self._outcome.squeezes)

    @property
    def pinned(self) -> int:
        """The tokens of the pinned segments."""
        return self._outcome.lineup.pinned

    @property
    def excess(self) -> int:
        """How far what cannot be dropped is over the input limit, or 0."""
        return max(0, self.used - self.config.input_limit)

    @property
    def overflow(self) -> bool:
        return self.excess > 0

    @property
    def loans(self) -> tuple[Loan, ...]:
        return self._outcome.loans

    @cached_property
    def pools(self) -> tuple[PoolRow, ...]:
        lent: Counter[str] = Counter()
        for loan in self.loans:
            lent[loan.lender] += loan.amount
        quotas = self.config.pools
        return tuple(
            PoolRow(name, quotas[name], turn.queue.demand, turn.left, turn.allowance - quotas[name], lent[name])
            for name, turn in self._outcome.second.items()
        )

    @property
    def rows(self) -> Sequence[Row]:
        """A row for each segment, by index. Reading one does not build the others."""
        return _Rows(self)

    @cached_property
    def actions(self) -> tuple[Action, ...]:
        """Each segment's action, by index. Far cheaper than building every row."""
        outcome, lineup = self._outcome, self._outcome.lineup
        actions = [Action.KEPT] * len(self.segments)
        for squeeze in outcome.squeezes:
            for index in squeeze.dropped(lineup):
                actions[index] = Action.DROPPED
        for index in outcome.cuts:
            actions[index] = Action.TRUNCATED
        return tuple(actions)

    @cached_property
    def kept(self) -> tuple[Row, ...]:
        return self._rows_with(Action.KEPT)

    @cached_property
    def truncated(self) -> tuple[Row, ...]:
        return tuple(map(self._row, sorted(self._outcome.cuts)))

    @cached_property
    def dropped(self) -> tuple[Row, ...]:
        return self._rows_with(Action.DROPPED)

    @cached_property
    def trace(self) -> tuple[Decision, ...]:
        """Every decision, in the order in which it was made."""
        lineup = self._outcome.lineup
        return tuple(decision for squeeze in self._outcome.squeezes for decision in squeeze.decisions(lineup))

    def decisions(self, index: int) -> tuple[Decision, ...]:
        """The part of the trace that concerns one segment."""
        outcome, pool = self._outcome, self.segments[index].pool
        place = outcome.lineup.places[index]
        if place is None:
            return ()
        squeezes = [outcome.first] if pool is None else [outcome.first, outcome.second[pool]]
        return tuple(decision for squeeze in squeezes for decision in squeeze.decisions(outcome.lineup, place))

    def packed(self) -> list[bytes]:
        """The bytes that entered the window, one item a segment, in order."""
        return [row.data for row in self.rows if row.action is not Action.DROPPED]

    @property
    def report(self) -> Report:
        config = self.config
        return Report(
            counter=config.counter.name,
            exact=config.counter.exact,
            window=config.window,
            reserve=config.reserve,
            input_limit=config.input_limit,
            used=self.used,
            pinned=self.pinned,
            overflow=self.overflow,
            excess=self.excess if self.overflow else None,
            pools=self.pools,
            rows=self.rows,
        )

    def render(self, version: int = 3) -> str:
        """The report, as `tally-plan v3` or the older `v2`."""
        return self.report.render(version)

    def render_digest(self, version: int = 3) -> str:
        """The `tally-digest v1` of `render(version)`."""
        return render_digest(self.render(version), self.overflow, ((r.action, r.data) for r in self.rows))

    def _rows_with(self, wanted: Action) -> tuple[Row, ...]:
        return tuple(self._row(index) for index, action in enumerate(self.actions) if action is wanted)

    def _row(self, index: int) -> Row:
        outcome, lineup, segment = self._outcome, self._outcome.lineup, self.segments[index]
        place, cut = lineup.places[index], outcome.cuts.get(index)
        action, dropped_in = Action.KEPT, None
        tokens = original = lineup.costs[index]
        if cut:
            action, tokens = Action.TRUNCATED, cut.tokens + segment.overhead
        elif place is not None and lineup.leaders[place] not in lineup.anchored:
            if place < outcome.first.frontier:
                action, tokens, dropped_in = Action.DROPPED, 0, 1
            elif segment.pool is not None and place < outcome.second[segment.pool].frontier:
                action, tokens, dropped_in = Action.DROPPED, 0, 2
        return Row(
            index=index,
            priority=segment.priority,
            role=segment.role,
            action=action,
            tokens=tokens,
            original_tokens=original,
            strategy=cut.strategy if cut else None,
            omitted=cut.omitted if cut else None,
            dropped_in=dropped_in,
            pool=segment.pool,
            quota=None if segment.pool is None else self.config.pools[segment.pool],
            segment=segment,
            cut=cut,
        )


class _Rows(Sequence[Row]):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._indexes = range(len(plan.segments))

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | Sequence[Row]:
        if isinstance(index, slice):
            return tuple(map(self._plan._row, self._indexes[index]))
        return self._plan._row(self._indexes[index])

    def __len__(self) -> int:
        return len(self._indexes)

    def __iter__(self) -> Iterator[Row]:
        return map(self._plan._row, self._indexes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)
