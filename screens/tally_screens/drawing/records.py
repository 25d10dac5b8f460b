"""The conversations of a file of many."""

from rich.text import Text

from tally_screens.drawing.columns import Cell, Column, Table, bar, digits, plain
from tally_screens.drawing.palette import Palette
from tally_screens.model.conversation import Record
from tally_screens.model.snapshot import Snapshot

_BAR = 8


def by_size(snapshot: Snapshot) -> list[Record]:
    return sorted(
        snapshot.chat_state.sizes if snapshot.chat_state else (), key=lambda record: record.size.tokens, reverse=True
    )


def limit_of(record: Record, snapshot: Snapshot) -> int:
    """The user's own limit, or else the window of the record's model."""
    config = snapshot.config
    if config is None:
        return record.window
    return config.input_limit if snapshot.budget_is_given else record.window - config.reserve


def records_title(snapshot: Snapshot) -> str:
    records = snapshot.chat_state.sizes if snapshot.chat_state else ()
    over = sum(not record.size.error and record.size.tokens > limit_of(record, snapshot) for record in records)
    config = snapshot.config
    limit = f"the limit of {config.input_limit:,}" if config and snapshot.budget_is_given else "their model's window"
    return f"{len(records):,} conversations · {over:,} over {limit}"


def record_table(records: list[Record], snapshot: Snapshot, palette: Palette) -> Table:
    top = records[0].size.tokens if records else 0

    def cells(number: int) -> list[Cell]:
        size, limit = records[number].size, limit_of(records[number], snapshot)
        if size.error:
            return [str(size.number), "", "", "", Text("✗ unreadable", palette.bad), "", plain(size.error, palette.bad)]
        over = max(0, size.tokens - limit)
        picture = bar([(size.tokens - over, "█", palette.good), (over, "!", palette.alarm)], _BAR, top)
        fate = Text(f"✗ {over:,} over", palette.bad) if over else Text("✓ fits", palette.good)
        label = Text("exact" if size.exact else "estimated", palette.muted)
        return [
            str(size.number),
            f"{size.tokens:,}",
            label,
            picture,
            fate,
            f"{size.messages:,}",
            " ".join(size.preview.split()),
        ]

    columns = [Column("record", 6, True), Column("tokens", max(6, digits(top)), True), Column("", 9), Column("", _BAR)]
    columns += [Column("budget", max(12, digits(top) + 7)), Column("messages", 8, True), Column("begins")]
    return Table.of(columns, len(records), cells)
