"""A context's size over the turns."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, cycle, pairwise
from typing import NamedTuple

from rich.text import Text

from tally_engine.chat import Arrival, Kind, Timeline, Turn
from tally_screens.drawing.columns import Cell, Column, Table, digits, plain
from tally_screens.drawing.palette import Palette
from tally_screens.model.naming import name_of

_TOOLS_NAMED = 3
#: One for each layer, where there is no colour.
_PATTERNS = "·█▓▒░#=+:◆"
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_THINNEST_NAMED = 0.001
_WIDEST_COLUMN = 10
_NARROWEST_WITH_A_GAP = 3
_SETUP = (Kind.FRAMING, Kind.SYSTEM, Kind.TOOL_DEFINITION)
# A window far above the context would flatten the chart, so it is then not drawn.
_HIGHEST_WINDOW_DRAWN = 2


class _Layer(NamedTuple):
    name: str
    kinds: tuple[Kind, ...] = ()
    tools: frozenset[str] = frozenset()
    glyph: str = "█"
    colour: str = ""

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
        columns = min(len(turns), room)
        self._starts = [column * len(turns) // columns for column in range(columns)]
        self._buckets = [turns[start:stop] for start, stop in pairwise([*self._starts, len(turns)])]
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
        column = (bisect_right(self._starts, selected - 1) - 1) * self._cells + (self._cells - 1) // 2
        yield Text(" " * (self.margin + column) + "▲", f"bold {palette.accent}")

    def legend(self) -> list[Text]:
        palette = self._palette
        seen = (layer for layer in self._layers if max(map(layer.tokens, self._shown)) >= _THINNEST_NAMED * self._top)
        keys = [Text.assemble((layer.glyph, layer.colour), " ", plain(layer.name)) for layer in seen]
        if self._window <= self._top:
            keys.append(Text(f"─ window {self._window:,}", palette.bad))
        if any(map(_provider_differs, self._shown)):
            keys.append(Text("● provider-reported"))
        if any(turn.compacted for bucket in self._buckets for turn in bucket):
            keys.append(Text("▼ compaction", palette.warning))
        return keys

    def _cell(self, turn: Turn, stack: Sequence[int], row: int, level: float, on_window: bool) -> Text:
        empty = ("─", self._palette.bad) if on_window else (" ", "")
        # The layer at each eighth of the cell's height. Above the last one is the background.
        eighths = [
            bisect_right(stack, (row + (eighth + 0.5) / 8) * level) if row or eighth else bisect_right(stack, 0)
            for eighth in range(8)
        ]
        cells = [self._glyph(eighths) or empty] * (self._cells - (self._cells >= _NARROWEST_WITH_A_GAP))
        if _provider_differs(turn) and row == max(0, round((turn.provider_tokens or 0) / level) - 1):
            behind = self._layers[eighths[4]].colour if eighths[4] < len(self._layers) and self._palette.layers else ""
            cells[len(cells) // 2] = ("●", f"bold on {behind}" if behind else "bold")
        elif on_window and self._cells < _NARROWEST_WITH_A_GAP:
            cells[-1] = empty
        return Text.assemble(*cells, *[empty] * (self._cells - len(cells)))

    def _glyph(self, eighths: Sequence[int]) -> tuple[str, str] | None:
        """A cell has two colours, so it shows the two layers that fill most of it."""
        layers = self._layers
        if not self._palette.layers:
            return (layers[eighths[3]].glyph, "") if eighths[3] < len(layers) else None
        chief = sorted(layer for layer, _ in Counter(eighths).most_common(2))
        lower, upper = chief[0], len(layers) if eighths[-1] == len(layers) else chief[-1]
        if lower == len(layers):
            return None
        if lower == upper:
            # Some fonts leave a gap between lines, which the background fills.
            return "█", f"{layers[lower].colour} on {layers[lower].colour}"
        behind = f" on {layers[upper].colour}" if upper < len(layers) else ""
        return _EIGHTHS[eighths.index(upper)], layers[lower].colour + behind


def _provider_differs(turn: Turn) -> bool:
    """In a log, the layer that is not in the log mostly makes up the difference."""
    return turn.provider_tokens not in (None, 0, turn.tokens)


def _layers(turns: Sequence[Turn], palette: Palette) -> list[_Layer]:
    totals: Counter[str] = Counter()
    for turn in turns:
        totals.update(turn.by_tool)
    named = [tool for tool, _ in totals.most_common(_TOOLS_NAMED)]
    layers = [
        _Layer("not in the log", (Kind.UNLOGGED,)),
        _Layer("system and tools", _SETUP),
        _Layer("user", (Kind.USER, Kind.PASSAGE)),
        _Layer("assistant", (Kind.ASSISTANT, Kind.TOOL_CALL)),
        _Layer("thinking", (Kind.THINKING,)),
        *(_Layer(f"{tool} results".strip(), tools=frozenset([tool])) for tool in named),
        _Layer("other results", tools=frozenset(totals.keys() - named)),
        _Layer("media and unknown", (Kind.MEDIA, Kind.UNKNOWN)),
    ]
    looks = zip(layers, _PATTERNS, palette.layers or cycle([""]), strict=False)
    return [layer._replace(glyph=palette.solid(pattern), colour=colour) for layer, pattern, colour in looks]


def turn_table(timeline: Timeline, palette: Palette, project: str | None = None) -> Table:
    turns, events = timeline.turns, turn_events(timeline, project)
    figure = max([7, *(digits(max(turn.tokens, turn.provider_tokens or 0)) for turn in turns)])
    reported = any(turn.provider_tokens is not None for turn in turns)

    def cells(number: int) -> list[Cell]:
        turn = turns[number]
        added = Text(f"+{turn.added:,}" if turn.added else "", palette.warning if turn.number in events else "")
        provider = "-" if turn.provider_tokens is None else f"{turn.provider_tokens:,}"
        usual = plain(_arrival(turn.largest, project) if turn.largest else "", palette.muted)
        words = plain(" · ".join(events[turn.number]), palette.warning) if turn.number in events else usual
        return [str(turn.number), f"≈{turn.counted:,}", provider, added, words]

    columns = [
        Column("turn", 5, True),
        Column("ours", figure + 1, True),
        Column("provider", (figure + 1) * reported, True),
    ]
    columns += [Column("added", figure + 1, True), Column("largest arrival")]
    return Table.of(columns, len(turns), cells, "The model has not been called yet.")


def turn_events(timeline: Timeline, project: str | None = None) -> Mapping[int, list[str]]:
    events: dict[int, list[str]] = defaultdict(list)
    for number in timeline.compactions:
        events[number].append("▼ compacted")
    for turn in timeline.jumps:
        events[turn.number].append(f"↑ jump: {_arrival(turn.largest, project)}" if turn.largest else "↑ jump")
    for again, first in timeline.repeats:
        events[again.turn].append(f"↻ read twice, first in turn {first.turn}: {_arrival(again, project)}")
    return events


def _arrival(arrival: Arrival, project: str | None) -> str:
    name, topic = name_of(arrival.role, None if arrival.arguments is None else arrival.arguments.encode(), project)
    return f"{name} ({arrival.tokens:,}) {topic}".strip()
