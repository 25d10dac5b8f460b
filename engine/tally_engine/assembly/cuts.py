"""Shortening one segment to a target."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tally_engine.counting.index import CONTINUATION_BYTES, Index
from tally_engine.values import Strategy

_CHARACTER_START = re.compile(rb"[^\x80-\xbf]")


@dataclass(frozen=True, slots=True)
class Cut:
    """What is left of a segment: `data[start:stop]`, then `marker`. Overhead is in neither figure."""

    strategy: Strategy
    start: int
    stop: int
    marker: bytes
    tokens: int
    omitted: int

    def apply(self, data: bytes) -> bytes:
        return data[self.start : self.stop] + self.marker


def marker(omitted: int) -> bytes:
    return f"\n…[tally: {omitted} tokens omitted]…\n".encode()


def shorten(index: Index, strategy: Strategy, target: int) -> Cut | None:
    """The indexed text cut to `target` tokens, or None if not even a marker fits."""
    data = index.data
    if strategy is Strategy.HEAD:
        size = longest(len(data), lambda n: index.suffix_within(edge_after(data, len(data) - n), target))
        return keep_end(index, size)
    if strategy is Strategy.TAIL:
        return keep_start(index, _head_size(index, target))

    room = target - index.count(marker(index.total))
    while room > 0:
        head = keep_start(index, _head_size(index, room))
        note = marker(head.omitted)
        tokens = index.prefix(head.stop, then=note)
        if tokens <= target:
            return Cut(strategy, 0, head.stop, note, tokens, head.omitted)
        room -= tokens - target
    return None


def keep_start(index: Index, size: int) -> Cut:
    stop = edge_before(index.data, size)
    tokens = index.prefix(stop)
    return Cut(Strategy.TAIL, 0, stop, b"", tokens, index.total - tokens)


def keep_end(index: Index, size: int) -> Cut:
    start = edge_after(index.data, len(index.data) - size)
    tokens = index.suffix(start)
    return Cut(Strategy.HEAD, start, len(index.data), b"", tokens, index.total - tokens)


def longest(length: int, fits: Callable[[int], bool]) -> int:
    """Counts are not monotonic, so the result depends on these very probes. They are frozen."""
    low, high = 0, length
    while low < high:
        middle = (low + high + 1) // 2
        if fits(middle):
            low = middle
        else:
            high = middle - 1
    return low


def edge_before(data: bytes, offset: int) -> int:
    """The nearest offset, going back, that is not inside a character."""
    while 0 < offset < len(data) and data[offset] & 0xC0 == 0x80:
        # Binary data can hold megabytes of continuation bytes, so go back a block at a time.
        start = max(0, offset - 4096)
        offset = max(start, start + len(data[start:offset].rstrip(CONTINUATION_BYTES)) - 1)
    return offset


def edge_after(data: bytes, offset: int) -> int:
    """The nearest offset, going on, that is not inside a character."""
    match = _CHARACTER_START.search(data, offset)
    return match.start() if match else len(data)


def _head_size(index: Index, target: int) -> int:
    return longest(len(index.data), lambda n: index.prefix_within(edge_before(index.data, n), target))
