"""What a prompt cache would hold of each turn, and what a step trades for it."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from rich.text import Text

from tally_engine.analysis import CachedTurn, Cause, Fate
from tally_engine.wording import dollars
from tally_screens.drawing.columns import Cell, Column, Table, bar, digits, plain
from tally_screens.drawing.palette import Palette
from tally_screens.drawing.summary import cause_of

_BAR = 14
#: Tokens, or a share. 1 is no step.
Step = int | str


def trade_table(replays: Mapping[Step, Sequence[CachedTurn] | None], own: Step, palette: Palette) -> Table:
    """A step without turns is still being replayed."""
    rows = list(replays.items())

    def cells(number: int) -> list[Cell]:
        step, turns = rows[number]
        name = "● " * (step == own) + ("none" if step == 1 else step if isinstance(step, str) else f"{step:,}")
        if not turns:
            return [name, "…", "", "", "", "", ""]
        read, sent = sum(turn.usage.cache_read for turn in turns), sum(turn.usage.prompt for turn in turns)
        costs = [turn.cost for turn in turns]
        return [
            name,
            dollars(None if None in costs else sum(filter(None, costs), Decimal(0))),
            bar([(read, "█", palette.good), (sent - read, "░", palette.bad)], _BAR),
            f"{read / max(1, sent):.0%}",
            f"{sent - read:,}",
            f"{sum(turn.cause is not None for turn in turns):,}",
            f"{sum(turn.unused for turn in turns) / len(turns):,.0f}",
        ]

    columns = [Column("step", 9, True), Column("cost", 8, True), Column("█ from cache", _BAR), Column("", 4, True)]
    columns += [Column("uncached", 10, True), Column("breaks", 6, True), Column("room unused", 11, True)]
    return Table.of(columns, len(rows), cells)


def cached_turn_table(turns: Sequence[CachedTurn], palette: Palette) -> Table:
    top = max((turn.usage.prompt for turn in turns), default=0)
    dearest = max((turn.cost or 0 for turn in turns), default=0)

    def cells(number: int) -> list[Cell]:
        turn = turns[number]
        sent, read = turn.usage.prompt, turn.usage.cache_read
        picture = bar([(read, "█", palette.good), (sent - read, "░", palette.bad)], _BAR, top)
        is_changed = turn.cause is Cause.PREFIX and turn.role != "not-in-the-log"
        cause = f"{turn.role} {turn.segment} {turn.change}" if is_changed else cause_of(turn) if turn.cause else ""
        why = Text.assemble(
            ("cannot fit " * (turn.fate is Fate.IMPOSSIBLE), palette.bad), plain(cause, palette.warning)
        )
        return [f"{turn.turn:,}", f"{sent:,}", f"{read:,}", dollars(turn.cost, beside=dearest), picture, why]

    figure = max(6, digits(top))
    columns = [Column("turn", 5, True), Column("sent", figure, True), Column("cached", figure, True)]
    columns += [Column("cost", 8, True), Column("█ cached ░ new", _BAR), Column("the cache broke by")]
    return Table.of(columns, len(turns), cells)
