"""Segments that remember their counts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

from tally_engine.assembly.lineup import Lineup
from tally_engine.assembly.segment import Segment
from tally_engine.counting.cache import Counts, Progress
from tally_engine.counting.counter import Counter
from tally_engine.errors import ConfigError
from tally_engine.memory import NO_MEMORY, Memory
from tally_engine.values import Kind

_MOST_COUNTERS = 4


class Prepared(Sequence[Segment]):
    """An immutable sequence of segments that keeps their counts, indexes and sacrifice order."""

    def __init__(
        self, segments: Iterable[Segment], reuse: "Prepared | None" = None, *, _memory: Memory | None = None
    ) -> None:
        self._memory: Memory = _memory or (NO_MEMORY if reuse is None else reuse._memory)
        self._segments = tuple(segments)
        for kind in set(map(type, self._segments)):
            if not issubclass(kind, Segment):
                raise ConfigError(f"segments must be Segment values, not {kind.__name__}")
        #: The same segments without a notice, and with one.
        self._plain: Prepared | None = None
        self._told: Prepared | None = None
        self._measured: dict[Counter, tuple[Counts, Lineup]] = {}
        # Only counts are inherited, so that a long run of edits does not keep every version alive.
        self._inherited: dict[Counter, Counts] = {}
        if reuse is not None:
            known = reuse._inherited | {counter: counts for counter, (counts, _) in reuse._measured.items()}
            self._inherited = dict(list(known.items())[-_MOST_COUNTERS:])

    def counts(self, counter: Counter, progress: Progress | None = None) -> tuple[int, ...]:
        """Each segment's tokens, without overhead.

        A fit counts by itself. Call this first only to follow a long count: `progress` is told
        the bytes done and the bytes in all, and may raise to abandon it.
        """
        return measure(self, counter, progress)[0].tokens

    @overload
    def __getitem__(self, index: int) -> Segment: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Segment]: ...
    def __getitem__(self, index: int | slice) -> Segment | Sequence[Segment]:
        return self._segments[index]

    def __len__(self) -> int:
        return len(self._segments)

    def __iter__(self) -> Iterator[Segment]:
        return iter(self._segments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prepared) and self._segments == other._segments

    def __hash__(self) -> int:
        return hash(self._segments)

    def __repr__(self) -> str:
        return f"<Prepared: {len(self)} segments>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, (self._segments,)


def prepare(segments: Iterable[Segment], reuse: Prepared | None = None) -> Prepared:
    """Segments ready for many fits. With `reuse`, only what differs from it is counted."""
    return segments if isinstance(segments, Prepared) and reuse is None else Prepared(segments, reuse)


def measure(prepared: Prepared, counter: Counter, progress: Progress | None = None) -> tuple[Counts, Lineup]:
    measured = prepared._measured.get(counter)
    if measured is None:
        counts = counts_of(prepared, counter, progress)
        measured = counts, Lineup(prepared._segments, counts.tokens)
        # Replace the maps instead of changing them: other threads may be fitting the same segments.
        prepared._measured = dict([*prepared._measured.items(), (counter, measured)][-_MOST_COUNTERS:])
        prepared._inherited = {other: old for other, old in prepared._inherited.items() if other != counter}
    return measured


def counts_of(prepared: Prepared, counter: Counter, progress: Progress | None = None) -> Counts:
    """The counts alone, which segments have even while their groups and pools do not agree."""
    if measured := prepared._measured.get(counter):
        return measured[0]
    texts, counts = [segment.data for segment in prepared._segments], prepared._inherited.get(counter)
    if counts is None or counts.texts != texts:
        counts = Counts(counter, texts, counts, progress, prepared._memory)
        prepared._inherited = prepared._inherited | {counter: counts}
    return counts


def without_notice(prepared: Prepared) -> Prepared:
    plain = prepared._plain or prepared
    if any(segment.kind is Kind.NOTICE for segment in plain._segments[-2:]):
        return Prepared([segment for segment in plain._segments if segment.kind is not Kind.NOTICE], plain)
    return plain


def with_notice(plain: Prepared, notice: Segment) -> Prepared:
    """`plain` with this notice at its end. It is kept, with its counts, for the next fit."""
    told = plain._told
    if told is None or told._segments[-1] != notice:
        told = plain._told = Prepared([*plain._segments, notice], plain)
        told._plain = plain
    return told


def with_last(told: Prepared, notice: Segment) -> Prepared:
    prepared = Prepared([*told._segments[:-1], notice], told)
    prepared._plain = told._plain
    return prepared
