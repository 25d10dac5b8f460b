"""What every way of shortening shares."""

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


@dataclass(frozen=True)
class Form:
    """One way to shorten a text."""

    strategy: Strategy
    #: What it keeps, in English.
    keeps: str
    #: Cuts the indexed text to a target, or gives None if nothing of use fits.
    shorten: Callable[[Index, int], Cut | None]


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
