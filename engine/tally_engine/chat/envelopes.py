"""A message costs some tokens for as long as any part of it stays. The part that goes last must carry them."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence

from tally_engine.assembly.segment import Segment, altered, standing
from tally_engine.chat.conversation import Conversation
from tally_engine.chat.costs.meter import Meter
from tally_engine.chat.links import with_needs
from tally_engine.chat.transcript import Speaker
from tally_engine.values import Kind, Priority


def settled(
    conversation: Conversation,
    segments: Sequence[Segment],
    changed: Iterable[int | None] = (),
    left_out: Container[int] = (),
    needs: Mapping[str, str] | None = None,
) -> Sequence[Segment]:
    """`segments`, with each passage tied to its message, and each message's envelope on the right part.

    `changed` names the messages whose parts no longer have their default settings. `needs` ties groups to others,
    unless the conversation's links have done so.
    """
    numbers = {segment.message for segment in segments if segment.kind is Kind.PASSAGE}
    messages = conversation._source.layout.messages
    numbers.update(number for number in changed if number is not None and len(messages[number].parts) > 1)
    needs = conversation._source.layout.placement.needs or needs
    if not numbers:
        return with_needs(segments, needs, left_out) if needs and segments is not conversation.segments else segments
    positions: dict[int, list[int]] = {}
    for position, segment in enumerate(segments):
        if segment.message in numbers and segment.message is not None:
            positions.setdefault(segment.message, []).append(position)
    settler = _Settler(conversation, segments)
    for number, members in positions.items():
        if present := [position for position in members if position not in left_out]:
            settler.settle(number, members[0], present)
    return with_needs(settler.segments, needs, left_out) if needs else settler.segments


class _Settler:
    def __init__(self, conversation: Conversation, segments: Sequence[Segment]) -> None:
        source = conversation._source
        self.segments = list(segments)
        self._layout = source.layout
        self._needed = source.layout.needed()
        self._meter = Meter(source.facts, source.counter)
        self._pool_of = {segment.group: segment.pool for segment in segments if segment.group is not None}

    def settle(self, number: int, first: int, present: Sequence[int]) -> None:
        segments = self.segments
        passages = [position for position in present if segments[position].kind is Kind.PASSAGE]
        message = self._layout.messages[number]
        if message.speaker in (Speaker.TOOL, Speaker.MODEL) and len(message.parts) > 1:
            passages = self._keep_each_part(number, passages)
        loose = set(passages)
        others = [position for position in present if position not in loose]
        best = max(reversed(passages), key=lambda position: standing(segments[position]), default=None)
        if others:
            last = first if first in others and segments[first].group is not None else max(others, key=self._staying)
            if best is not None and number not in self._needed:
                self._raise(others, segments[best])
        else:
            assert best is not None
            last = best
            if number in self._needed:
                self._stand_in(number, best)
        for position in passages:
            origin = segments[position].origin
            if position != last and not (origin and segments[position].needs == origin.id):
                segments[position] = altered(segments[position], needs=segments[last].id)
        envelope = min(self._meter.envelope(message), segments[first].overhead)
        for position, change in ((first, -envelope), (last, envelope)) if last != first else ():
            segments[position] = altered(segments[position], overhead=segments[position].overhead + change)

    def _keep_each_part(self, number: int, passages: list[int]) -> list[int]:
        """A result or a reply that was split without a rest must still be there. Gives the passages that may go."""
        split: dict[str, list[int]] = {}
        for position in passages:
            if (origin := self.segments[position].origin) and self.segments[position].needs != origin.id:
                split.setdefault(origin.id, []).append(position)
        best = {max(reversed(own), key=lambda position: standing(self.segments[position])) for own in split.values()}
        for position in best:
            self._stand_in(number, position)
        return [position for position in passages if position not in best]

    def _staying(self, position: int) -> tuple[object, ...]:
        """Sorts parts by how surely they stay."""
        segment = self.segments[position]
        if segment.priority is Priority.PINNED:
            return True, -position
        return False, segment.pool is None, *standing(segment), position

    def _raise(self, positions: Collection[int], best: Segment) -> None:
        """A message that is only there for its passages stays as long as the best of them."""
        for position in positions:
            if standing(self.segments[position]) < standing(best):
                self.segments[position] = altered(self.segments[position], priority=best.priority, score=best.score)

    def _stand_in(self, number: int, best: int) -> None:
        """A message that must stay, but holds only passages, keeps the best of them as its text."""
        placement, passage = self._layout.placement, self.segments[best]
        group, is_pinned = placement.groups[number], placement.priorities[number] is Priority.PINNED
        self.segments[best] = altered(
            passage,
            priority=Priority.PINNED if is_pinned else passage.priority,
            score=0,
            group=group,
            pool=self._pool_of.setdefault(group, passage.pool) if group else passage.pool,
            truncate=None,
        )
