"""A text in paragraphs that can be found from any offset, so that its size does not matter."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from tally_engine import Action, Row, Strategy
from tally_engine.advice.wording import plural
from tally_engine.assembly.cuts import edge_after
from tally_screens.model.listing import Entry

# A line without end is broken at multiples of this.
_LONGEST = 1024
_REST_OF_A_WORD = re.compile(rb"[^ \n]{0,80}[ \n]")


class Tone(Enum):
    ENTERED = auto()
    MARKER = auto()
    #: Our own words, between the parts of the text.
    DIVIDER = auto()
    LOST = auto()


@dataclass(frozen=True)
class Passage:
    tone: Tone
    data: bytes

    def paragraph_end(self, start: int) -> int:
        block = start - start % _LONGEST
        for stop in (block + _LONGEST, block + 2 * _LONGEST):
            if (newline := self.data.find(b"\n", start, stop)) >= 0:
                return newline + 1
            if stop >= len(self.data):
                break
            if self._breaks_at(stop):
                return self._edge(stop)
        return len(self.data)

    def paragraph_start(self, offset: int) -> int:
        """Where the paragraph that holds the byte at `offset` starts."""
        block = offset - offset % _LONGEST
        start = self.data.rfind(b"\n", max(0, block - 2 * _LONGEST), offset) + 1
        breaks = (self._edge(at) for at in (block, block - _LONGEST) if self._breaks_at(at))
        return max([start, *(edge for edge in breaks if edge <= offset)])

    def _breaks_at(self, offset: int) -> bool:
        return offset > 0 and self.data.find(b"\n", offset - _LONGEST, offset) < 0

    def _edge(self, offset: int) -> int:
        word = _REST_OF_A_WORD.match(self.data, offset)
        return word.end() if word else offset + edge_after(self.data[offset : offset + 3], 0)


def passages_of(entry: Entry) -> list[Passage]:
    row, data = entry.row, entry.segment.data if entry.segment else b""
    if entry.segment is None:
        return [_divider("a report does not record the text")]
    if not isinstance(row, Row):
        passages = [_divider("left out"), Passage(Tone.LOST, data)]
    elif row.action is Action.DROPPED:
        passages = [_divider("✗ dropped: none of this entered the window"), Passage(Tone.LOST, data)]
    elif (cut := row.cut) is None:
        passages = [Passage(Tone.ENTERED, data)]
    else:
        kept, lost = Passage(Tone.ENTERED, data[cut.start : cut.stop]), plural(cut.omitted, "token")
        if cut.strategy is Strategy.HEAD:
            passages = [Passage(Tone.LOST, data[: cut.start]), _divider(f"✂ cut here: {lost} above are lost"), kept]
        else:
            after = [_divider(f"✂ cut here: {lost} below are lost"), Passage(Tone.LOST, data[cut.stop :])]
            passages = [kept, Passage(Tone.MARKER, cut.marker.strip()), *after]
    return [passage for passage in passages if passage.data] or [_divider("no text")]


def _divider(words: str) -> Passage:
    return Passage(Tone.DIVIDER, words.encode())
