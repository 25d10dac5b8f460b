"""Squeezing a set of segments to an allowance: the step that both rounds are made of."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tally_engine.assembly.config import FitConfig
from tally_engine.assembly.lineup import Lineup, Queue
from tally_engine.assembly.segment import Segment
from tally_engine.assembly.trace import Cause, Decision
from tally_engine.counting.cache import Counts
from tally_engine.cuts import FORMS
from tally_engine.cuts.cut import Cut, longest
from tally_engine.cuts.rules_0_8 import shorten_0_8
from tally_engine.values import Action, Strategy

#: No member of a group is cut to fewer tokens than this.
SMALLEST_CAP = 32
# A cut can land a few tokens under its target, and so under a floor. It is then tried again, this often.
_TRIES_AT_A_FLOOR = 6


class _Run(NamedTuple):
    """Neighbours in a queue that were all too small to end the shortfall, and so were dropped."""

    start: int
    stop: int
    shortfall: int


@dataclass(frozen=True)
class Squeeze:
    """Round 1, or one pool's part of round 2."""

    pool: str | None
    queue: Queue
    #: The tokens that the set held, and the tokens that it was allowed.
    held: int
    allowance: int
    #: The tokens that it holds afterwards.
    left: int
    #: The place in the lineup before which every droppable victim of the queue is gone, but for those `spared`.
    frontier: int
    spared: frozenset[int]
    steps: tuple[_Run | Decision, ...]

    def has_dropped(self, place: int) -> bool:
        """For a droppable victim of the queue."""
        return place < self.frontier and place not in self.spared

    def dropped(self, lineup: Lineup) -> Iterator[int]:
        """The indexes of the segments that it dropped."""
        for step in self.steps:
            if isinstance(step, _Run):
                yield from lineup.all_members(self.queue.places[step.start : step.stop])
            elif step.outcome is Action.DROPPED:
                yield from step.victims

    def decisions(self, lineup: Lineup, place: int | None = None) -> Iterator[Decision]:
        """Every decision, or those about the victim at `place`, with runs spelled out."""
        places, freed = self.queue.places, self.queue.freed
        for step in self.steps:
            if isinstance(step, Decision):
                if place is None or lineup.places[step.victims[0]] == place:
                    yield step
                continue
            start, stop = step.start, step.stop
            if place is not None:
                start, stop = (bisect_left(places, edge, start, stop) for edge in (place, place + 1))
            for at in range(start, stop):
                shortfall = step.shortfall - (freed[at] - freed[step.start])
                members, before = lineup.members(places[at]), freed[at + 1] - freed[at]
                yield _decision(self.pool, shortfall, members, Action.DROPPED, before, 0, Cause.TOO_SMALL)


class _Turn:
    """A squeeze while it is under way."""

    def __init__(
        self, pool: str | None, queue: Queue, held: int, allowance: int, frontier: int = 0, spared: Iterable[int] = ()
    ) -> None:
        self.pool, self.queue, self.held, self.allowance = pool, queue, held, allowance
        self.shortfall = held - allowance
        self.frontier, self.spared = frontier, set(spared)
        self.steps: list[_Run | Decision] = []

    def drop_run(self, start: int, stop: int) -> None:
        last = self.steps[-1] if self.steps else None
        if isinstance(last, _Run) and last.stop == start:
            self.steps[-1] = _Run(last.start, stop, last.shortfall)
        else:
            self.steps.append(_Run(start, stop, self.shortfall))
        self.shortfall -= self.queue.freed[stop] - self.queue.freed[start]

    def record(self, victims: tuple[int, ...], outcome: Action, before: int, after: int, cause: Cause | None) -> Action:
        self.steps.append(_decision(self.pool, self.shortfall, victims, outcome, before, after, cause))
        self.shortfall -= before - after
        return outcome

    def result(self) -> Squeeze:
        left, spared = self.allowance + self.shortfall, frozenset(self.spared)
        return Squeeze(self.pool, self.queue, self.held, self.allowance, left, self.frontier, spared, tuple(self.steps))


class Squeezer:
    """Holds the cuts made so far in one fit."""

    def __init__(self, config: FitConfig, segments: Sequence[Segment], counts: Counts, lineup: Lineup) -> None:
        self._config = config
        self._segments = segments
        self._counts = counts
        self._lineup = lineup
        #: The shortened segments that are still in the window.
        self.cuts: dict[int, Cut] = {}

    def squeeze_window(self, allowance: int) -> Squeeze:
        """Round 1. Floors hold for as long as any other victim is left."""
        queue, lineup = self._lineup.window, self._lineup
        turn = _Turn(None, queue, queue.demand, allowance)
        if not self._config.floors:
            self._take_from_frontier(turn)
            return turn.result()
        self._take_above_floors(turn)
        held_back = (step for step in turn.steps if isinstance(step, Decision) and step.cause is Cause.FLOOR)
        self._take_again(turn, [lineup.places[step.victims[0]] or 0 for step in held_back])
        return turn.result()

    def squeeze_pool(self, pool: str, queue: Queue, first: Squeeze, held: int, allowance: int) -> Squeeze:
        """One pool's part of round 2, from where round 1 stopped."""
        spared = {place for place in first.spared if self._pool_at(place) == pool}
        turn = _Turn(pool, queue, held, allowance, first.frontier, spared)
        anchored = (place for at in queue.anchored if (place := queue.places[at]) < first.frontier)
        self._take_again(turn, sorted([*anchored, *spared]))
        self._take_from_frontier(turn)
        return turn.result()

    def holding(self, members: Iterable[int]) -> int:
        """What these segments take now, if they are in the window."""
        return sum(self._tokens(member) + self._segments[member].overhead for member in members)

    def _take_from_frontier(self, turn: _Turn) -> None:
        queue = turn.queue
        position = start = bisect_left(queue.places, turn.frontier)
        while turn.shortfall > 0 and position < len(queue.places):
            # The sums know whole segments only, and the first victim may have been cut already.
            stop = position if position == start else _end_of_run(queue, position, turn.shortfall)
            place = queue.places[position]
            if stop > position:
                turn.drop_run(position, stop)
                position = stop
            elif self._take(turn, place) is Action.DROPPED or (turn.shortfall > 0 and self._is_anchored(place)):
                position += 1
        if position > start:
            turn.frontier = queue.places[position - 1] + 1

    def _take_again(self, turn: _Turn, places: Iterable[int]) -> None:
        """Victims before the frontier that are still in the window."""
        for place in places:
            if turn.shortfall > 0 and self._take(turn, place) is Action.DROPPED:
                turn.spared.discard(place)

    def _take_above_floors(self, turn: _Turn) -> None:
        lineup, freed = self._lineup, turn.queue.freed
        floors = self._config.floors
        room: dict[str | None, int] = {
            pool: q.demand - floors[pool] for pool, q in lineup.pools.items() if pool in floors
        }
        still_needed: set[int] = set()
        for place, leader in enumerate(lineup.leaders):
            if (shortfall := turn.shortfall) <= 0:
                return
            pool, size, is_anchored = (
                self._segments[leader].pool,
                freed[place + 1] - freed[place],
                leader in lineup.anchored,
            )
            most = -1 if leader in still_needed else room.get(pool, turn.held)
            if size <= min(most, shortfall) and not is_anchored:
                turn.drop_run(place, place + 1)
            elif self._take_at_most(turn, place, most) is not Action.DROPPED and not is_anchored:
                turn.spared.add(place)
                still_needed.update(lineup.needs.get(leader, ()))
            if pool in room:
                room[pool] -= shortfall - turn.shortfall
            turn.frontier = place + 1

    def _take_at_most(self, turn: _Turn, place: int, most: int) -> Action:
        members = self._lineup.members(place)
        before = self.holding(members)
        if before <= most:
            return self._take(turn, place)
        wanted = min(turn.shortfall, most)
        for _ in range(_TRIES_AT_A_FLOOR if wanted > 0 else 0):
            cuts, cause = self._cuts_that_save(place, wanted)
            saved = sum(self._tokens(member) - cut.tokens for member, cut in cuts.items())
            if not cuts or (cause and not self._is_anchored(place)):
                break
            if saved <= most:
                self.cuts.update(cuts)
                return turn.record(
                    members, Action.TRUNCATED, before, before - saved, Cause.FLOOR if saved < turn.shortfall else None
                )
            if (wanted := wanted - (saved - most)) <= 0:
                break
        return turn.record(members, Action.KEPT, before, before, Cause.FLOOR)

    def _take(self, turn: _Turn, place: int) -> Action:
        members = self._lineup.members(place)
        before, is_anchored = self.holding(members), self._is_anchored(place)
        is_too_small = before <= turn.shortfall and not is_anchored
        cuts, cause = ({}, Cause.TOO_SMALL) if is_too_small else self._cuts_that_save(place, turn.shortfall)
        if cause is not None and not is_anchored:
            for member in members:
                self.cuts.pop(member, None)
            return turn.record(members, Action.DROPPED, before, 0, cause)
        self.cuts.update(cuts)
        return turn.record(members, Action.TRUNCATED if cuts else Action.KEPT, before, self.holding(members), cause)

    def _cuts_that_save(self, place: int, wanted: int) -> tuple[dict[int, Cut], Cause | None]:
        """With a cause, the cuts fall short. They are then of use only to a victim that cannot be dropped."""
        leader = self._lineup.leaders[place]
        sizes = {m: self._tokens(m) for m in self._lineup.members(place) if self._strategy(m) is not Strategy.NONE}
        if not sizes:
            return {}, Cause.NO_STRATEGY
        cause, targets = None, {leader: self._tokens(leader) - wanted}
        if self._segments[leader].group is not None or self._is_anchored(place):
            cap = _largest_cap(list(sizes.values()), wanted)
            if cap < SMALLEST_CAP:
                if not self._is_anchored(place):
                    return {}, Cause.NO_CAP
                cause, cap = Cause.NO_CAP, SMALLEST_CAP
            targets = {member: cap for member, size in sizes.items() if size > cap}
        cuts = {member: cut for member, target in targets.items() if (cut := self._shorten(member, target))}
        return cuts, Cause.NO_ROOM if len(cuts) < len(targets) else cause

    def _is_anchored(self, place: int) -> bool:
        return self._lineup.leaders[place] in self._lineup.anchored

    def _pool_at(self, place: int) -> str | None:
        return self._segments[self._lineup.leaders[place]].pool

    def _shorten(self, index: int, target: int) -> Cut | None:
        if target <= 0:
            return None
        original, strategy = self._counts.index(index), self._strategy(index)
        if self._config.compat is None:
            cut = FORMS[strategy].shorten(original, target)
        else:
            cut = shorten_0_8(self._config.counter, original, self.cuts.get(index), strategy, target)
        return cut if cut and 0 < cut.tokens < self._tokens(index) else None

    def _strategy(self, index: int) -> Strategy:
        return self._segments[index].truncate or self._config.truncate

    def _tokens(self, index: int) -> int:
        return self.cuts[index].tokens if index in self.cuts else self._counts.tokens[index]


def _decision(
    pool: str | None,
    shortfall: int,
    victims: tuple[int, ...],
    outcome: Action,
    before: int,
    after: int,
    cause: Cause | None,
) -> Decision:
    return Decision(1 if pool is None else 2, pool, shortfall, victims, outcome, before, after, cause)


def _end_of_run(queue: Queue, position: int, shortfall: int) -> int:
    """The first victim from `position` on that could end the shortfall or cannot be dropped."""
    enough = bisect_left(queue.freed, queue.freed[position] + shortfall) - 1
    next_anchor = bisect_left(queue.anchored, position)
    return min([enough, *queue.anchored[next_anchor : next_anchor + 1]])


def _largest_cap(sizes: Sequence[int], shortfall: int) -> int:
    return longest(max(sizes), lambda cap: sum(size - cap for size in sizes if size > cap) >= shortfall)
