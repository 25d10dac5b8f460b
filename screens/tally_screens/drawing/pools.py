"""The pool ledger."""

from rich.text import Text

from tally_engine import PoolRow
from tally_screens.drawing.columns import Cell, Column, Table, bar, digits, joined, line, plain
from tally_screens.drawing.palette import Palette
from tally_screens.model.listing import Listing

_WIDEST_NAME = 16
_ROOM_FOR_LOANS = 34
_BAR_WIDTHS = range(6, 31)


def pool_table(listing: Listing | None, palette: Palette) -> Table:
    if listing is None or not listing.report.pools:
        return Table.of_lines([], "No pools. A pool gives some segments a quota of their own.")
    pools = listing.report.pools
    floors = listing.plan.config.floors if listing.plan else {}
    scale = max(max(pool.used, pool.quota + pool.borrowed) for pool in pools)
    name = Column("pool", min(_WIDEST_NAME, max(4, *(len(pool.name) for pool in pools))))
    figures = [
        Column("used", 2 * digits(scale) + len("/ used"), right=True),
        Column("asked", max(digits(pool.demand) for pool in pools) + len(" asked"), right=True),
    ]

    def columns(width: int) -> list[Column]:
        room = width - sum((column.width or 0) + 2 for column in (name, *figures)) - _ROOM_FOR_LOANS
        return [name, Column("", min(max(room, _BAR_WIDTHS[0]), _BAR_WIDTHS[-1])), *figures, Column("loans")]

    def row(number: int, width: int) -> Text:
        pool, layout = pools[number], columns(width)
        picture = _picture(pool, palette, layout[1].width or 0, scale)
        if floor := floors.get(pool.name):
            picture = _with_floor(picture, floor / scale, palette)
        asked = Text(f"{pool.demand:,} asked", palette.warning if pool.demand > pool.used else palette.muted)
        used = Text.assemble(f"{pool.used:,}/{pool.quota:,}", (" used", palette.muted))
        return line(layout, [pool.name, picture, used, asked, joined(_loans(pool, listing, palette), "  ")])

    return Table(len(pools), row)


def _picture(pool: PoolRow, palette: Palette, width: int, scale: int) -> Text:
    own = min(pool.used, pool.quota)
    on_loan = min(pool.used - own, pool.borrowed)
    parts = [
        (own, "█", palette.good),
        (on_loan, "▒", palette.accent),
        (pool.used - own - on_loan, "!", palette.alarm),
        (pool.quota - own - pool.lent + pool.borrowed - on_loan, "·", palette.muted),
        (pool.lent, "░", palette.accent),
    ]
    return bar(parts, width, scale)


def _with_floor(picture: Text, share: float, palette: Palette) -> Text:
    cell = min(len(picture) - 1, max(0, round(len(picture) * share) - 1))
    return Text.assemble(picture[:cell], ("┃", palette.warning), picture[cell + 1 :])


def _loans(pool: PoolRow, listing: Listing, palette: Palette) -> list[Cell]:
    if listing.plan is None:
        moves = [f"← {pool.borrowed:,} borrowed"] if pool.borrowed else []
        moves += [f"→ {pool.lent:,} lent"] if pool.lent else []
    else:
        loans = listing.plan.loans
        moves = [f"← {loan.amount:,} from {loan.lender}" for loan in loans if loan.borrower == pool.name]
        moves += [f"→ {loan.amount:,} to {loan.borrower}" for loan in loans if loan.lender == pool.name]
    cells: list[Cell] = [plain(move, palette.accent) for move in moves]
    if listing.plan and (floor := listing.plan.config.floors.get(pool.name)):
        is_below = pool.used < min(floor, pool.demand)
        cells.insert(
            0,
            Text(
                f"┃ {'below its floor of' if is_below else 'floor'} {floor:,}",
                palette.bad if is_below else palette.warning,
            ),
        )
    if (over := pool.used - pool.quota - pool.borrowed) > 0:
        cells.append(Text(f"! {over:,} over, which cannot be dropped", palette.bad))
    return cells
