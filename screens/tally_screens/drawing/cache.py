"""What a prompt cache would hold of each turn, and what a step trades for it."""

from collections.abc import Sequence

from rich.text import Text

from tally_engine.chat import Replay
from tally_screens.drawing.columns import Cell, Column, Table, bar, digits, plain
from tally_screens.drawing.palette import Palette

_BAR = 20


def trade_table(replays: Sequence[Replay], step: int | None, palette: Palette) -> Table:
    def cells(number: int) -> list[Cell]:
        replay = replays[number]
        share = replay.shared_fraction
        picture = bar([(round(share * 1000), "█", palette.good), (round((1 - share) * 1000), "░", palette.bad)], _BAR)
        name = ("● " if (replay.step or 1) == (step or 1) else "") + (f"{replay.step:,}" if replay.step else "none")
        return [
            name,
            picture,
            f"{share:.0%}",
            f"{replay.uncached:,}",
            f"{replay.breaks:,}",
            f"{replay.mean_unused:,.0f}",
        ]

    columns = [
        Column("step", 9, True),
        Column("█ prefix kept", _BAR),
        Column("", 4, True),
        Column("uncached", 11, True),
    ]
    return Table.of([*columns, Column("breaks", 6, True), Column("room unused", 11, True)], len(replays), cells)


def cached_turn_table(replay: Replay, palette: Palette) -> Table:
    top = max((turn.used + turn.unused for turn in replay.turns), default=0)

    def cells(number: int) -> list[Cell]:
        turn = replay.turns[number]
        parts = [(turn.shared, "█", palette.good), (turn.used - turn.shared, "░", palette.bad)]
        broken = turn.broken_by
        cause = plain(f"{broken.role} {broken.id or ''} {broken.change}", palette.warning) if broken else Text()
        cause = Text.assemble(("overflow " * turn.overflow, palette.bad), cause)
        return [str(turn.number), f"{turn.used:,}", f"{turn.shared:,}", bar(parts, _BAR, top), cause]

    figure = max(6, digits(top))
    columns = [Column("turn", 5, True), Column("sent", figure, True), Column("shared", figure, True)]
    return Table.of([*columns, Column("█ shared ░ new", _BAR), Column("prefix broken by")], len(replay.turns), cells)
