"""Squeezing segments that have reductions: the mildest step over all first, and drops last."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from operator import itemgetter

from tally_engine.assembly.config import FitConfig
from tally_engine.assembly.lineup import Lineup
from tally_engine.assembly.reducing import Reducer
from tally_engine.assembly.segment import Segment
from tally_engine.assembly.squeeze import SMALLEST_CAP, Squeezer
from tally_engine.assembly.trace import Cause
from tally_engine.assembly.turns import Turn
from tally_engine.counting.cache import Counts
from tally_engine.cuts.cut import Cut
from tally_engine.values import Action, Priority, Strategy


class ReducingSqueezer(Squeezer):
    def __init__(
        self, config: FitConfig, segments: Sequence[Segment], counts: Counts, lineup: Lineup, reducer: Reducer
    ) -> None:
        super().__init__(config, segments, counts, lineup)
        self._reducer = reducer
        self._stripped: set[Turn] = set()
        self._pinned = [index for index in lineup.reducible if lineup.places[index] is None]

    def _squeeze_window(self, turn: Turn) -> None:
        turn.slack = self._config.input_limit - turn.allowance
        if not self._config.floors:
            self._drop_the_hopeless(turn)
        self._apply_caps(turn)
        if self._config.floors:
            self._reduce(turn, turn.queue.places, self._room_above_floors())
        super()._squeeze_window(turn)
        turn.give_up_slack()
        self._avoid_overflow(turn)

    def _squeeze_rest(self, turn: Turn) -> None:
        self._reduce(turn, self._present(turn), {})
        super()._squeeze_rest(turn)

    def _present(self, turn: Turn) -> list[int]:
        """The places of the victims that were in the window when the frontier last moved."""
        places = turn.queue.places
        return [*self._before_frontier(turn), *places[bisect_left(places, turn.frontier) :]]

    def _below_floors(self, turn: Turn, places: Sequence[int]) -> None:
        turn.give_up_slack()
        self._reduce(turn, places, {})
        super()._below_floors(turn, places)

    def _drop_the_hopeless(self, turn: Turn) -> None:
        """Victims for which no reduction of any segment would make room go first, and are never looked into."""
        lineup, queue, segments, smallest = self._lineup, turn.queue, self._segments, self._reducer.smallest
        if turn.held <= self._config.input_limit:
            return
        caps = (cut.tokens - self._counts.tokens[i] for i in self._pinned if (cut := self._reducer.capped(i)))
        room = self._config.input_limit - lineup.pinned - sum(caps)
        stop = len(queue.places)
        while stop > 0 and room >= 0:
            stop -= 1
            is_newest = segments[lineup.leaders[stop]].priority is Priority.NEWEST
            for member in lineup.members(stop):
                room -= smallest(member, is_newest) + segments[member].overhead
        start = 0
        for anchored in [*queue.anchored[: bisect_left(queue.anchored, stop)], stop]:
            if anchored > start:
                turn.drop_run(start, anchored)
            start = anchored + 1
        turn.frontier = stop

    def _apply_caps(self, turn: Turn) -> None:
        lineup = self._lineup
        for index in lineup.capped:
            place = lineup.places[index]
            if (place is None or place >= turn.frontier or self._is_anchored(place)) and (
                cut := self._reducer.capped(index)
            ):
                saved = self._tokens(index) - cut.tokens
                self._record(turn, index, cut, Cause.CAP)
                # What a new segment's cap saves must not change what was decided before it came.
                if self._reducer.is_new(index):
                    turn.allowance, turn.shortfall, turn.slack = (
                        turn.allowance - saved,
                        turn.shortfall + saved,
                        turn.slack + saved,
                    )

    def _reduce(self, turn: Turn, places: Iterable[int], room: dict[str | None, int]) -> None:
        """`room` has what each pool with a floor may still lose."""
        if turn.shortfall <= 0:
            return
        reducible = filter(self._lineup.reducible.__contains__, self._lineup.all_members(places))
        steps = [(step.stage, step, index, cut) for index in reducible for step, cut in self._reducer.offered(index)]
        for _, step, index, cut in sorted(steps, key=itemgetter(0)):
            pool, tokens = self._segments[index].pool, self._tokens(index)
            wanted = min(turn.shortfall, room.get(pool, turn.shortfall))
            if step.form.shrinks and tokens - cut.tokens > wanted:
                cut = self._reducer.shrunk(index, tokens - wanted) or cut
            if 0 < (saved := tokens - cut.tokens) <= room.get(pool, saved):
                self._record(turn, index, cut, None)
                if pool in room:
                    room[pool] -= saved
            if turn.shortfall <= 0:
                return

    def _avoid_overflow(self, turn: Turn) -> None:
        """Rather than fail, shrink pinned segments that a rule lets shrink, and then clear the newest results."""
        for index in sorted(self._pinned, key=lambda index: (-self._tokens(index), index)):
            if turn.shortfall > 0 and self._reducer.can_shrink(index):
                cut = self._reducer.shrunk(index, max(SMALLEST_CAP, self._tokens(index) - turn.shortfall))
                self._record(turn, index, cut, None)
        for index in self._lineup.all_members(self._before_frontier(turn) if turn.shortfall > 0 else ()):
            if turn.shortfall > 0 and self._reducer.can_clear(index):
                self._record(turn, index, self._reducer.least(index), None)

    def _record(self, turn: Turn, index: int, cut: Cut | None, cause: Cause | None) -> None:
        if cut and cut.tokens < (tokens := self._tokens(index)):
            self.cuts[index], overhead = cut, self._segments[index].overhead
            turn.record((index,), Action.TRUNCATED, tokens + overhead, cut.tokens + overhead, cause, cut.form)

    def _take(self, turn: Turn, place: int) -> Action:
        leader = self._lineup.leaders[place]
        is_newest = self._segments[leader].priority is Priority.NEWEST
        # A step is there for the cache, which is not worth losing anything recent for.
        if turn.slack and (is_newest or self._reducer.is_new(leader)):
            turn.give_up_slack()
        if is_newest and turn not in self._stripped:
            self._stripped.add(turn)
            self._strip_companions(turn, place)
        return super()._take(turn, place) if turn.shortfall > 0 else Action.KEPT

    def _strip_companions(self, turn: Turn, start: int) -> None:
        """Before anything newest is touched, what stays only because it is grouped with such gives what it can."""
        places = self._present(turn)
        for index in self._lineup.all_members(places[bisect_left(places, start) :]):
            if turn.shortfall <= 0:
                return
            if (
                index in self._lineup.reducible
                and self._segments[index].priority is not Priority.NEWEST
                and self._reducer.offered(index)
            ):
                is_shrinkable = self._can_shorten(index) and self._reducer.can_shrink(index)
                self._record(
                    turn,
                    index,
                    self._reducer.shrunk(index, SMALLEST_CAP) if is_shrinkable else self._reducer.least(index),
                    None,
                )

    def _shrinks(self, index: int) -> bool:
        """A segment that has any reduction is not cut blindly, unless a strategy was chosen for it."""
        is_usual = self._segments[index].truncate is None and self._config.truncate is Strategy.COMPRESS
        return self._reducer.can_shrink(index) or (is_usual and index in self._lineup.reducible)

    def _can_shorten(self, index: int) -> bool:
        cut = self.cuts.get(index)
        if cut and cut.form not in (None, "json", "ends"):
            return False
        return self._shrinks(index) or super()._can_shorten(index)

    def _shorten(self, index: int, target: int) -> Cut | None:
        if not self._shrinks(index):
            return super()._shorten(index, target)
        cut = self._reducer.shrunk(index, target)
        return cut if cut and cut.tokens < self._tokens(index) else None
