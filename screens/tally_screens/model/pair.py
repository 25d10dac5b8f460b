"""A report beside its digest, and beside a fresh assembly, row by row."""

from dataclasses import dataclass
from hashlib import sha256

from tally_engine import Action, Check, DigestRow, ReportRow, Verification

#: The index of the overflow line in a report and its digest.
OVERFLOW_INDEX = -1


@dataclass(frozen=True, slots=True)
class PairRow:
    """One index, or one figure of the header, which is then already in words."""

    label: str
    report: ReportRow | str | None
    report_line: int | None
    digest: DigestRow | str | None = None
    digest_line: int | None = None
    fresh: ReportRow | str | None = None
    #: The hash of what the fresh assembly put into the window.
    fresh_hash: str | None = None
    failed: bool = False


@dataclass(frozen=True)
class Pair:
    #: The failed checks first.
    checks: list[Check]
    causes: tuple[str, ...]
    rows: list[PairRow]
    has_fresh: bool
    #: The files' own lines.
    report_lines: list[str]
    digest_lines: list[str]
    failed_lines: frozenset[tuple[str, int]]
    #: The numbers of the `rows` that fail, and of the raw lines, from 0.
    failed_rows: list[int]
    failed_raw_rows: list[int]
    #: The first failed row, unless a later one shows better what was changed.
    telling_row: int | None


def pair_of(result: Verification | None) -> Pair:
    if result is None:
        return Pair([], (), [], False, [], [], frozenset(), [], [], None)
    report_lines, digest_lines = _lines(result.report_text), _lines(result.digest_text)
    failed = frozenset((check.file, check.line) for check in result.problems)
    rows = [*_header(result, report_lines, failed), *_segments(result, len(report_lines), failed)]
    checks = sorted(result.checks, key=lambda check: check.passed)
    wrong = [number for number, row in enumerate(rows) if row.failed]
    wrong_raw = sorted({line - 1 for file, line in failed if file != "seal"})
    # A total or a hash of the whole only follows from the change. A segment's own row is its place.
    telling = min(wrong, key=lambda at: (not rows[at].label, rows[at].report is None), default=None)
    has_fresh = result.plan is not None
    return Pair(checks, result.causes, rows, has_fresh, report_lines, digest_lines, failed, wrong, wrong_raw, telling)


def _lines(text: str | None) -> list[str]:
    # A file that is none of ours may be a key that was named in the wrong place.
    return text.split("\n")[:-1] if text and text.startswith("tally-") else []


def _header(result: Verification, lines: list[str], failed: frozenset[tuple[str, int]]) -> list[PairRow]:
    rows = []
    if digest := result.digest:
        for line, name, value in ((2, "report", digest.report_sha256), (3, "plan", digest.plan_sha256)):
            rows.append(PairRow("", None, None, f"{name} {value}", line, failed=("digest", line) in failed))
    if report := result.report:
        fresh = (
            iter(result.plan.report.lines(max(report.version, 4) if result.plan.report.version > 3 else report.version))
            if result.plan
            else iter(())
        )
        counterparts = list(iter(lambda: next(fresh, "[kept]"), "[kept]"))
        for number, text in enumerate(lines[: lines.index("[kept]")], 1):
            now = counterparts[number - 1] if number <= len(counterparts) else None
            wrong = ("report", number) in failed or (result.plan is not None and now != text)
            if text == "[pools]" and not wrong and lines[number] != "[kept]":
                rows.append(PairRow("", "[pools] quota asked used borrowed lent", number))
            elif wrong or not text.startswith(("tally-", "[pools]")):
                rows.append(PairRow("", text, number, fresh=now, failed=wrong))
    return rows


def _segments(result: Verification, last_line: int, failed: frozenset[tuple[str, int]]) -> list[PairRow]:
    report, plan = result.report, result.plan
    stated = {row.index: row for row in report.rows} if report else {}
    hashed = {row.index: row for row in result.digest.rows} if result.digest else {}
    indexes = stated.keys() | hashed.keys() | set(range(len(plan.segments) if plan else 0))
    rows = []
    for index in sorted(indexes | ({OVERFLOW_INDEX} if report and report.excess is not None else set())):
        row, entry = stated.get(index), hashed.get(index)
        ours: ReportRow | str | None = row
        line, entry_line = row.line if row else None, entry.line if entry else None
        if index == OVERFLOW_INDEX and report and report.excess is not None:
            ours, line = f"overflow by {report.excess}", last_line
        fresh = plan.rows[index] if plan and 0 <= index < len(plan.segments) else None
        fresh_hash = sha256(fresh.data).hexdigest() if fresh and fresh.action is not Action.DROPPED else None
        wrong = ("report", line) in failed or ("digest", entry_line) in failed
        if plan and index != OVERFLOW_INDEX:
            wrong |= report is not None and _essence(row) != _essence(fresh)
            wrong |= entry is not None and entry.sha256 != fresh_hash
        rows.append(PairRow(str(index), ours, line, entry, entry_line, fresh, fresh_hash, wrong))
    return rows


def _essence(row: ReportRow | None) -> object:
    return row and (
        row.priority,
        row.role,
        row.action,
        row.tokens,
        row.original_tokens,
        row.strategy,
        row.form,
        row.dropped_in,
    )
