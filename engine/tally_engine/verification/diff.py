"""How two reports differ."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tally_engine.formats.report import PoolRow, Report, ReportRow

_FIELDS = ("counter", "exact", "window", "reserve", "input_limit", "used", "pinned", "overflow")


@dataclass(frozen=True, slots=True)
class FieldChange:
    name: str
    old: object
    new: object


@dataclass(frozen=True, slots=True)
class PoolChange:
    """One side is None for a pool that only the other report has."""

    name: str
    old: PoolRow | None
    new: PoolRow | None


@dataclass(frozen=True, slots=True)
class SegmentChange:
    """One side is None for a segment that only the other report has."""

    role: str
    old: ReportRow | None
    new: ReportRow | None

    @property
    def token_change(self) -> int:
        """How many more tokens it has in the window."""
        return (self.new.tokens if self.new else 0) - (self.old.tokens if self.old else 0)


@dataclass(frozen=True)
class ReportDiff:
    """True if the reports differ."""

    settings: tuple[FieldChange, ...]
    pools: tuple[PoolChange, ...]
    segments: tuple[SegmentChange, ...]

    def __bool__(self) -> bool:
        return bool(self.settings or self.pools or self.segments)


def diff_reports(old: Report, new: Report) -> ReportDiff:
    """The header fields, pools and segments that differ. A segment that only moved is no change."""
    settings = [FieldChange(name, getattr(old, name), getattr(new, name)) for name in _FIELDS]
    old_pools, new_pools = ({pool.name: pool for pool in report.pools} for report in (old, new))
    orders = [
        " ".join(name for name in pools if name in old_pools and name in new_pools) for pools in (old_pools, new_pools)
    ]
    settings.append(FieldChange("pool_order", *orders))
    pools = [PoolChange(name, old_pools.get(name), new_pools.get(name)) for name in new_pools | old_pools]
    return ReportDiff(
        tuple(change for change in settings if change.old != change.new),
        tuple(change for change in pools if change.old != change.new),
        tuple(pair for pair in paired_rows(old.rows, new.rows) if _differs(pair.old, pair.new)),
    )


def paired_rows(old: Sequence[ReportRow], new: Sequence[ReportRow]) -> Iterator[SegmentChange]:
    """Every row with its counterpart. One inserted segment shifts all later indexes, so rows
    pair by role and size first, and what is left of each role pairs in order."""
    old, new = list(old), list(new)
    same_roles = len(old) == len(new) and all(a.role == b.role for a, b in zip(old, new, strict=True))
    partners = dict(enumerate(range(len(new)))) if same_roles else {}
    for by_size in (True, False):
        taken = set(partners.values())
        waiting: dict[tuple[str, int], deque[int]] = defaultdict(deque)
        for position, row in enumerate(old):
            if position not in taken:
                waiting[row.role, row.original_tokens * by_size].append(position)
        for position, row in enumerate(new):
            if position not in partners and (queue := waiting.get((row.role, row.original_tokens * by_size))):
                partners[position] = queue.popleft()
    for position, row in enumerate(new):
        yield SegmentChange(row.role, old[partners[position]] if position in partners else None, row)
    taken = set(partners.values())
    yield from (SegmentChange(row.role, row, None) for position, row in enumerate(old) if position not in taken)


def _differs(old: ReportRow | None, new: ReportRow | None) -> bool:
    if old is None or new is None:
        return True
    fields = ("action", "tokens", "original_tokens", "priority", "strategy", "form", "dropped_in")
    # A v2 report does not record `omitted`.
    omitted = None not in (old.omitted, new.omitted) and old.omitted != new.omitted
    return omitted or any(getattr(old, name) != getattr(new, name) for name in fields)
