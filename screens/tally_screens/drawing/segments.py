"""The segment table."""

from functools import cache, partial

from rich.text import Text

from tally_engine import Action, Priority, ReportRow
from tally_engine.wording import score_text
from tally_screens.drawing.columns import Cell, Column, Table, digits, line, plain
from tally_screens.drawing.palette import FATE_WIDTH, FORM_WIDTH, Palette
from tally_screens.model.listing import Entry, Widths, group_label, widths
from tally_screens.model.snapshot import Snapshot
from tally_screens.model.whatif import editable

_WIDEST_NAME = 12
_PREVIEW_BYTES = 240
_ROOM_FOR_ROLES = 16
#: The columns that give way, in this order, when there is no room left for the role.
_EXPENDABLE = ("group", "score", "pool", "priority")


def segment_table(snapshot: Snapshot, palette: Palette, *, previews: bool = True) -> Table:
    listing = snapshot.listing
    if listing is None:
        if snapshot.chat_state and not snapshot.chat_state.records:
            return Table.of_lines([], "Waiting for the first call…")
        return Table.of_lines([], "" if snapshot.is_read and snapshot.stale else "Reading and counting…")
    columns, order = _columns(snapshot), snapshot.order

    within = cache(partial(_within, columns))

    def row(number: int, width: int) -> Text:
        entry = listing.entry(order[number])
        return line(within(width), _cells(entry, snapshot, palette, previews))

    def heading(width: int) -> Text:
        return line(within(width), [column.title for column in columns])

    empty = "No segment matches. Escape shows them all." if listing.size else "There are no segments."
    return Table(len(order), row, heading, empty)


def tokens_text(row: ReportRow) -> str:
    return f"{row.original_tokens:,}" + (f"→{row.tokens:,}" if row.action is Action.TRUNCATED else "")


def preview(data: bytes) -> str:
    return " ".join(data[:_PREVIEW_BYTES].decode(errors="ignore").split())


def _columns(snapshot: Snapshot) -> list[Column]:
    listing = snapshot.listing
    assert listing is not None
    segment_set, pools = listing.segment_set, listing.report.pools
    longest = widths(segment_set) if segment_set else Widths(0, 0)
    fate_width = FATE_WIDTH if segment_set and segment_set.left_out else FATE_WIDTH - 1
    cuts = (len(tokens_text(row)) for row in listing.truncated)
    pool_width = min(_WIDEST_NAME, max(4, *(len(pool.name) for pool in pools))) if pools else 0
    return [
        Column("#", len(str(listing.size)) + 1, right=True),
        Column("fate", FORM_WIDTH if listing.report.version > 3 else fate_width),
        Column("priority", 8),
        Column("pool", pool_width if segment_set else 0),
        Column("score", min(_WIDEST_NAME, max(5, longest.score)) if longest.score else 0, True),
        Column("group", min(_WIDEST_NAME, max(5, longest.group)) if longest.group else 0),
        Column("tokens", max(6, digits(listing.demand), *cuts), right=True),
        Column("change", max(6, digits(listing.demand) + 1) if snapshot.baseline else 0, right=True),
        Column("role"),
    ]


def _within(columns: list[Column], width: int) -> list[Column]:
    for title in _EXPENDABLE:
        if sum(column.width + 2 for column in columns if column.width) + _ROOM_FOR_ROLES > width:
            columns = [Column(title, 0) if column.title == title else column for column in columns]
    return columns


def _cells(entry: Entry, snapshot: Snapshot, palette: Palette, previews: bool) -> list[Cell]:
    row, segment, edit = entry.row, entry.segment, set()
    if snapshot.what_if.rules and snapshot.listing:
        was, now = (editable(each, entry.id) for each in (snapshot.files, snapshot.listing.segment_set))
        edit = {name for name in was if was[name] != now.get(name)}

    def marked(name: str, text: str, style: str = "") -> Text:
        return plain(text, f"underline {palette.warning}" if name in edit else style)

    changed = snapshot.recent and entry.position in snapshot.recent.changed
    role = plain(entry.role, "" if row and row.action is not Action.DROPPED else palette.muted)
    if previews:
        role = Text.assemble(role, "  ", plain(preview(segment.data) if segment else _reason(row), palette.muted))
    return [
        Text.assemble(("•" if changed else "", f"bold {palette.warning}"), str(row.index) if row else ""),
        palette.fate(row.action, row.form) if row else palette.fate(None),
        marked("priority", entry.priority, palette.accent if entry.priority is Priority.PINNED else ""),
        marked("pool", (segment and segment.pool) or "-"),
        marked("score", score_text(segment.score) if segment and (segment.score or "score" in edit) else "-"),
        plain(group_label(segment.group if segment else None), palette.muted),
        tokens_text(row) if row else "",
        _change(entry, snapshot, palette),
        role,
    ]


def _reason(row: ReportRow | None) -> str:
    return row.reason if row and row.action is not Action.KEPT else ""


def _change(entry: Entry, snapshot: Snapshot, palette: Palette) -> Cell:
    if snapshot.baseline is None:
        return ""
    earlier = snapshot.baseline.earlier(entry)
    change = (entry.row.tokens if entry.row else 0) - (earlier.tokens if earlier else 0)
    return Text(f"{change:+,}", palette.good if change > 0 else palette.bad) if change else ""
