"""What eats the budget."""

from collections import defaultdict
from dataclasses import dataclass

from rich.text import Text

from tally_engine import Plan
from tally_engine.wording import listed
from tally_screens.drawing.columns import Cell, Column, Table, bar, digits, line, percent
from tally_screens.drawing.palette import FORM_WIDTH, Palette
from tally_screens.drawing.segments import segment_name
from tally_screens.model.snapshot import Snapshot

_BAR = 12


@dataclass(frozen=True)
class UsageBreakdown:
    plan: Plan
    #: Indexes, the largest segment first.
    by_size: list[int]
    #: The indexes of each text that occurs more than once, the most wasteful first.
    duplicates: list[list[int]]


def usage_of(plan: Plan) -> UsageBreakdown:
    counts = plan.segments.counts(plan.config.counter)
    sizes = [count + segment.overhead for count, segment in zip(counts, plan.segments, strict=True)]
    by_text: dict[bytes, list[int]] = defaultdict(list)
    for index, segment in enumerate(plan.segments):
        by_text[segment.data].append(index)
    duplicates = [indexes for text, indexes in by_text.items() if text and len(indexes) > 1]
    duplicates.sort(key=lambda indexes: sizes[indexes[0]] * (len(indexes) - 1), reverse=True)
    return UsageBreakdown(plan, sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True), duplicates)


def largest_segments(usage: UsageBreakdown, snapshot: Snapshot, palette: Palette) -> Table:
    plan = usage.plan
    top = plan.rows[usage.by_size[0]].original_tokens if usage.by_size else 0

    figures = [*_columns(plan), Column("fate", FORM_WIDTH * (plan.used < plan.demand))]
    columns, taken = [*figures, Column("segment")], sum(column.width + 2 for column in figures if column.width)

    def drawn(number: int, width: int) -> Text:
        row = plan.rows[usage.by_size[number]]
        name = segment_name(snapshot, palette, row.segment, width - taken - len(f"#{row.index} "))
        share = _share(row.tokens, row.original_tokens, top, plan, palette)
        return line(columns, [*share, palette.fate(row.action, row.form), Text.assemble(f"#{row.index} ", name)])

    heading = line(columns, [column.title for column in columns])
    return Table(len(usage.by_size), drawn, lambda _: heading, "There are no segments.")


def largest_pools(plan: Plan, palette: Palette) -> Table:
    pools = [(pool.demand, pool.used, pool.name) for pool in plan.pools]
    rest = plan.demand - sum(pool.demand for pool in plan.pools), plan.used - sum(pool.used for pool in plan.pools)
    pools = sorted(pools + [(*rest, "(in no pool)")] * bool(pools and rest[0]), reverse=True)

    def cells(number: int) -> list[Cell]:
        demand, used, name = pools[number]
        return [*_share(used, demand, pools[0][0], plan, palette), name]

    return Table.of([*_columns(plan), Column("pool")], len(pools), cells, "No pools.")


def duplicates(usage: UsageBreakdown, palette: Palette) -> Table:
    plan = usage.plan

    def cells(number: int) -> list[Cell]:
        indexes = usage.duplicates[number]
        entered = [plan.rows[index].tokens for index in indexes]
        wasted = sum(entered) - max(entered)
        size = f"{plan.rows[indexes[0]].original_tokens:,}"
        return [
            size,
            f"{len(indexes):,}",
            Text(f"{wasted:,}", palette.warning if wasted else ""),
            listed(plan, indexes),
        ]

    figure = max(6, digits(plan.demand))
    columns = [Column("tokens", figure, True), Column("copies", 7, True), Column("wasted", figure, True), Column("")]
    return Table.of(columns, len(usage.duplicates), cells, "No two segments hold the same bytes.")


def _columns(plan: Plan) -> list[Column]:
    figure, is_lossy = max(6, digits(plan.demand)), plan.used < plan.demand
    return [
        Column("asked" if is_lossy else "tokens", figure, True),
        Column("share", 5, True),
        Column("in", figure * is_lossy, True),
        Column("size", _BAR),
    ]


def _share(used: int, asked: int, top: int, plan: Plan, palette: Palette) -> list[Cell]:
    picture = bar([(used, "█", palette.good), (asked - used, palette.solid("░"), palette.bad)], _BAR, top)
    return [f"{asked:,}", percent(asked, plan.demand), f"{used:,}", picture]
