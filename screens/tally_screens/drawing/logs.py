"""The list of agents' logs. No width depends on the logs, so rows can be shown while others are read."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

from rich.text import Text

from tally_engine.wording import dollars, plural
from tally_screens.drawing.columns import Cell, Column, Table, fitted, joined, line, plain
from tally_screens.drawing.palette import Palette
from tally_screens.model.logs import FoundLog, project_name

_WIDE = 110
_CENT = Decimal("0.01")


def heading(width: int, order: str = "") -> Text:
    columns = _columns(width)
    return line(columns, [f"{column.title}▾" if column.title == order else column.title for column in columns])


def row(log: FoundLog, palette: Palette, width: int) -> Text:
    unknown = Text("?", palette.muted)
    cells: list[Cell] = [
        Text(_clock(log.time, is_wide=width >= _WIDE), palette.muted),
        log.agent or "",
        plain(project_name(log), palette.accent),
        unknown if log.calls is None else f"{log.calls:,}",
        unknown if log.peak is None else f"{log.peak:,}",
        Text(_cost(log), palette.muted if log.cost is None else ""),
        plain(f"✗ {log.error}", palette.bad) if log.error else log.prompt,
    ]
    return fitted(line(_columns(width), cells), width)


def table(logs: Sequence[FoundLog], palette: Palette, order: str, empty: str) -> Table:
    return Table(len(logs), lambda at, width: row(logs[at], palette, width), lambda width: heading(width, order), empty)


def details(log: FoundLog | None, palette: Palette, width: int) -> list[Text]:
    """Always three lines, so that the list above them holds still. The end of a path says the most."""
    if log is None:
        return [Text()] * 3
    path = log.path if len(log.path) <= width else "…" + log.path[len(log.path) - width + 1 :]
    said = plain(log.error, palette.bad) if log.error else plain(log.prompt)
    return [fitted(said, width), fitted(joined(_facts(log, palette)), width), plain(path, palette.muted)]


def _facts(log: FoundLog, palette: Palette) -> Iterator[Cell]:
    if log.damaged_lines:
        yield Text(f"{plural(log.damaged_lines, 'damaged line')} left out", palette.warning)
    if log.calls_without_usage:
        yield Text(f"{plural(log.calls_without_usage, 'call')} without usage", palette.warning)
    yield from (log.agent or "", log.project or "")
    if log.subagent_logs:
        yield f"with {plural(log.subagent_logs, 'subagent log')}"
    if log.started:
        yield f"started {_clock(log.started, is_wide=True)}"


def _columns(width: int) -> list[Column]:
    is_wide = width >= _WIDE
    return [
        Column("time", 16 if is_wide else 11),
        Column("agent", 11 if is_wide else 0),
        Column("project", min(24, max(10, width // 7))),
        Column("calls", 6, True),
        Column("peak", 9 if is_wide else 7, True),
        Column("cost", 9 if is_wide else 8, True),
        Column("first prompt"),
    ]


def _clock(time: datetime, *, is_wide: bool) -> str:
    with suppress(OverflowError, ValueError):
        time = time.astimezone()
    if is_wide:
        return f"{time:%Y-%m-%d %H:%M}"
    return f"{time:%m-%d %H:%M}" if time.year == datetime.now().astimezone().year else f"{time:%Y-%m-%d}"


def _cost(log: FoundLog) -> str:
    if log.cost is not None and (log.damaged_lines or log.calls_without_usage):
        return f"≥${log.cost - log.cost % _CENT:.2f}"
    return dollars(log.cost, beside=1)
