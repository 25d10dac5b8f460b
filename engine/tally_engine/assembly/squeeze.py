"""Squeezing a set of segments to an allowance: the step that both rounds are made of."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tally_engine.assembly.config import FitConfig
from tally_engine.assembly.cuts import Cut, longest, shorten
from tally_engine.assembly.cuts_0_8 import shorten_0_8
from tally_engine.assembly.lineup import Lineup, Queue
from tally_engine.assembly.segment import Segment
from tally_engine.assembly.trace import Cause, Decision
from tally_engine.counting.cache import Counts
from tally_engine.values import Action, Strategy

#: No member of a group is cut to fewer tokens than this.
SMALLEST_CAP = 32


@dataclass(frozen=True)
class _Run:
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
    #: The place in the lineup before which every droppable victim of the queue is gone.
    frontier: int
    steps: tuple[_Run | Decision, ...]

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


class Squeezer:
    """Holds the cuts made so far in one fit."""

    def __init__(self, config: FitConfig, segments: Sequence[Segment], counts: Counts, lineup: Lineup) -> None:
        self._config = config
        self._segments = segments
        self._counts = counts
        self._lineup = lineup
        #: The shortened segments that are still in the window.
        self.cuts: dict[int, Cut] = {}

    def squeeze(self, pool: str | None, queue: Queue, frontier: int, held: int, allowance: int) -> Squeeze:
        """Take victims, from `frontier` on, until the `held` tokens are within `allowance`."""
        steps: list[_Run | Decision] = []
        shortfall = held - allowance
        position = start = bisect_left(queue.places, frontier)

        def take(at: int) -> Decision:
            nonlocal shortfall
            decision = self._take(pool, queue.places[at], shortfall)
            shortfall -= decision.before - decision.after
            steps.append(decision)
            return decision

        # Groups with a pinned member are all that is left before the frontier.
        for at in queue.anchored[: bisect_left(queue.anchored, start)]:
            if shortfall > 0:
                take(at)

        while shortfall > 0 and position < len(queue.places):
            # The sums know whole segments only, and the first victim may have been cut already.
            stop = position if position == start else _end_of_run(queue, position, shortfall)
            if stop > position:
                steps.append(_Run(position, stop, shortfall))
                shortfall -= queue.freed[stop] - queue.freed[position]
                position = stop
            elif take(position).outcome is Action.DROPPED or (shortfall > 0 and self._anchored(queue, position)):
                position += 1

        if position > start:
            frontier = queue.places[position - 1] + 1
        return Squeeze(pool, queue, held, allowance, allowance + shortfall, frontier, tuple(steps))

    def _anchored(self, queue: Queue, position: int) -> bool:
        return self._lineup.leaders[queue.places[position]] in self._lineup.anchored

    def _take(self, pool: str | None, place: int, shortfall: int) -> Decision:
        leader, members = self._lineup.leaders[place], self._lineup.members(place)
        anchored = leader in self._lineup.anchored
        before = self._holding(members)
        cuttable = [member for member in members if self._strategy(member) is not Strategy.NONE]

        cause = None
        targets: dict[int, int] = {}
        if before <= shortfall and not anchored:
            cause = Cause.TOO_SMALL
        elif not cuttable:
            cause = Cause.NO_STRATEGY
        elif self._segments[leader].group is None:
            targets = {leader: self._tokens(leader) - shortfall}
        else:
            sizes = {member: self._tokens(member) for member in cuttable}
            cap = _largest_cap(list(sizes.values()), shortfall)
            if cap < SMALLEST_CAP:
                cause, cap = Cause.NO_CAP, SMALLEST_CAP
            if cause is None or anchored:
                targets = {member: cap for member, size in sizes.items() if size > cap}

        cuts = {member: cut for member, target in targets.items() if (cut := self._shorten(member, target))}
        if len(cuts) < len(targets):
            cause = Cause.NO_ROOM
        if cause is not None and not anchored:
            for member in members:
                self.cuts.pop(member, None)
            return _decision(pool, shortfall, members, Action.DROPPED, before, 0, cause)
        self.cuts.update(cuts)
        outcome = Action.TRUNCATED if cuts else Action.KEPT
        return _decision(pool, shortfall, members, outcome, before, self._holding(members), cause)

    def _shorten(self, index: int, target: int) -> Cut | None:
        if target <= 0:
            return None
        original, strategy = self._counts.index(index), self._strategy(index)
        if self._config.compat is None:
            cut = shorten(original, strategy, target)
        else:
            cut = shorten_0_8(self._config.counter, original, self.cuts.get(index), strategy, target)
        return cut if cut and 0 < cut.tokens < self._tokens(index) else None

    def _strategy(self, index: int) -> Strategy:
        return self._segments[index].truncate or self._config.truncate

    def _tokens(self, index: int) -> int:
        return self.cuts[index].tokens if index in self.cuts else self._counts.tokens[index]

    def _holding(self, members: Sequence[int]) -> int:
        return sum(self._tokens(member) + self._segments[member].overhead for member in members)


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
