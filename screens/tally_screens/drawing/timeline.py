"""A context's size over the turns."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from rich.text import Text

from tally_engine.chat import Arrival, Kind, Timeline, Turn
from tally_screens.drawing.columns import Cell, Column, Table, digits, plain
from tally_screens.drawing.palette import Palette

_TOOL_GLYPHS = "▚▞▙"
_WIDEST_COLUMN = 10
_SETUP = (Kind.FRAMING, Kind.SYSTEM, Kind.TOOL_DEFINITION)
# A window far above the context would flatten the chart, so it is then named and not drawn.
_HIGHEST_WINDOW_DRAWN = 2


class _Layer(NamedTuple):
    name: str
    glyph: str
    style: str
    kinds: tuple[Kind, ...] = ()
    tools: frozenset[str] = frozenset()

    def tokens(self, turn: Turn) -> int:
        of_tools = (tokens for tool, tokens in turn.by_tool.items() if tool in self.tools)
        return sum(turn.by_kind.get(kind, 0) for kind in self.kinds) + sum(of_tools)


class Chart:
    """With more turns than columns, a column is the largest of its turns."""

    def __init__(self, timeline: Timeline, window: int, palette: Palette, width: int) -> None:
        turns, self._palette, self._window = timeline.turns, palette, window
        peak = max((max(turn.tokens, turn.provider_tokens or 0) for turn in turns), default=1)
        self._top = max(1, peak, window if window <= _HIGHEST_WINDOW_DRAWN * peak else 0)
        self.margin = digits(self._top) + 1
        room = max(1, width - self.margin)
        self._stride = -(-len(turns) // room) or 1
        self._buckets = [turns[start : start + self._stride] for start in range(0, len(turns), self._stride)]
        self._cells = min(_WIDEST_COLUMN, room // max(1, len(self._buckets)))
        self._shown = [max(bucket, key=lambda turn: turn.tokens) for bucket in self._buckets]
        self._layers = [layer for layer in _layers(self._shown, palette) if any(map(layer.tokens, self._shown))]

    def turn_at(self, x: int) -> int | None:
        column = (x - self.margin) // self._cells
        return self._shown[column].number if 0 <= column < len(self._shown) else None

    def lines(self, height: int, selected: int) -> Iterator[Text]:
        palette, level = self._palette, self._top / height
        stacks = [list(accumulate(layer.tokens(turn) for layer in self._layers)) for turn in self._shown]
        window_row = min(height - 1, int(self._window / level)) if self._window <= self._top else None
        compacted = ("▼" if any(turn.compacted for turn in bucket) else " " for bucket in self._buckets)
        yield Text(" " * self.margin + "".join(mark.center(self._cells) for mark in compacted), palette.warning)
        for row in reversed(range(height)):
            figure = self._window if row == window_row else self._top if row == height - 1 else 0 if row == 0 else None
            text = Text().append(f"{'' if figure is None else f'{figure:,}'} ".rjust(self.margin), palette.muted)
            for turn, stack in zip(self._shown, stacks, strict=True):
                text.append_text(self._cell(turn, stack, row, level, on_window=row == window_row))
            yield text
        column = (selected - 1) // self._stride * self._cells + (self._cells - 1) // 2
        yield Text(" " * (self.margin + column) + "▲", f"bold {palette.accent}")

    def legend(self) -> list[Text]:
        palette = self._palette
        keys = [Text.assemble((layer.glyph, layer.style), " ", plain(layer.name)) for layer in self._layers]
        keys.append(Text(f"─ window {self._window:,}" + " (above the chart)" * (self._window > self._top), palette.bad))
        if any(turn.provider_tokens for turn in self._shown):
            keys.append(Text("● provider-reported"))
        if any(turn.compacted for bucket in self._buckets for turn in bucket):
            keys.append(Text("▼ compaction", palette.warning))
        return keys

    def _cell(self, turn: Turn, stack: Sequence[int], row: int, level: float, on_window: bool) -> Text:
        middle = (row + 0.5) * level if row else min(level, turn.tokens) / 2
        layer = next((layer for layer, top in zip(self._layers, stack, strict=True) if top > middle), None)
        empty = ("─", self._palette.bad) if on_window else (" ", "")
        cells = [(layer.glyph, layer.style) if layer else empty] * max(1, self._cells - 1)
        if turn.provider_tokens and row == max(0, round(turn.provider_tokens / level) - 1):
            cells[len(cells) // 2] = ("●", "bold")
        elif on_window and self._cells == 1:
            cells = [empty]
        return Text.assemble(*cells, *[empty] * (self._cells - len(cells)))


def _layers(turns: Sequence[Turn], palette: Palette) -> list[_Layer]:
    totals: Counter[str] = Counter()
    for turn in turns:
        totals.update(turn.by_tool)
    named = [tool for tool, _ in totals.most_common(len(_TOOL_GLYPHS))]
    styles = (palette.warning, palette.bad, palette.accent)
    return [
        _Layer("not in the log", "·", palette.muted, (Kind.UNLOGGED,)),
        _Layer("system and tools", "█", palette.accent, _SETUP),
        _Layer("user", "▓", palette.good, (Kind.USER, Kind.PASSAGE)),
        _Layer("assistant", "▒", palette.good, (Kind.ASSISTANT, Kind.TOOL_CALL)),
        _Layer("thinking", "░", palette.accent, (Kind.THINKING,)),
        *(
            _Layer(f"tool:{t}", g, s, tools=frozenset([t]))
            for t, g, s in zip(named, _TOOL_GLYPHS, styles, strict=False)
        ),
        _Layer("other results", "▪", palette.warning, tools=frozenset(totals.keys() - named)),
        _Layer("media and unknown", "◆", palette.muted, (Kind.MEDIA, Kind.UNKNOWN)),
    ]


def turn_table(timeline: Timeline, palette: Palette) -> Table:
    turns, events = timeline.turns, turn_events(timeline)
    figure = max([7, *(digits(max(turn.tokens, turn.provider_tokens or 0)) for turn in turns)])
    reported = any(turn.provider_tokens is not None for turn in turns)

    def cells(number: int) -> list[Cell]:
        turn = turns[number]
        added = Text(f"+{turn.added:,}" if turn.added else "", palette.warning if turn.number in events else "")
        provider = "-" if turn.provider_tokens is None else f"{turn.provider_tokens:,}"
        usual = plain(_arrival(turn.largest) if turn.largest else "", palette.muted)
        words = plain(" · ".join(events[turn.number]), palette.warning) if turn.number in events else usual
        return [str(turn.number), f"≈{turn.counted:,}", provider, added, words]

    columns = [
        Column("turn", 5, True),
        Column("ours", figure + 1, True),
        Column("provider", (figure + 1) * reported, True),
    ]
    columns += [Column("added", figure + 1, True), Column("largest arrival")]
    return Table.of(columns, len(turns), cells, "The model has not been called yet.")


def turn_events(timeline: Timeline) -> Mapping[int, list[str]]:
    events: dict[int, list[str]] = defaultdict(list)
    for number in timeline.compactions:
        events[number].append("▼ compacted")
    for turn in timeline.jumps:
        events[turn.number].append(f"↑ jump: {_arrival(turn.largest)}" if turn.largest else "↑ jump")
    for again, first in timeline.repeats:
        events[again.turn].append(f"↻ read twice, first in turn {first.turn}: {_arrival(again)}")
    return events


def _arrival(arrival: Arrival) -> str:
    return " ".join(f"{arrival.role} ({arrival.tokens:,}) {arrival.arguments or ''}".split())
