"""Evidence rows, claims and wire records, from JSON or JSON Lines files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tally_engine import Counter, wire
from tally_engine.reading import InputError, check_segment_count, decode, json_document, json_records, located, shown
from tally_engine.wire import checked_claims, checked_rows
from tally_tui.inputs.disk import Disk

JsonObject = Mapping[str, Any]

#: The member of a stored record that says which file or folder its tokenizer came from.
_TOKENIZER = "tokenizer_from"


def read_rows(path: Path, disk: Disk) -> tuple[JsonObject, ...]:
    return _read_checked(path, disk, checked_rows)


def read_claims(path: Path, disk: Disk) -> tuple[JsonObject, ...]:
    return _read_checked(path, disk, checked_claims)


def _read_checked(
    path: Path, disk: Disk, check: Callable[[list[Any]], tuple[JsonObject, ...]]
) -> tuple[JsonObject, ...]:
    data = disk.read(path)
    with located(shown(path)):
        records = list(json_records(data))
        check_segment_count(len(records))
        try:
            return check([value for _, value in records])
        except wire.RowError as error:
            raise InputError(f"line {records[error.position][0]}: {error}") from None


@dataclass(frozen=True)
class StoredRecord:
    record: wire.Record
    #: What `load_counter` was given, where the counter's name alone would not load it again.
    source: str | Path | Counter | None = None

    def to_data(self) -> dict[str, Any]:
        data = self.record.to_data()
        if isinstance(self.source, Path):
            data[_TOKENIZER] = {"vocab": str(self.source)}
        elif self.source not in (None, self.record.counter):
            data[_TOKENIZER] = {"counter": self.source}
        return data


def read_record(path: Path, disk: Disk) -> StoredRecord:
    data = disk.read(path)
    with located(shown(path)):
        value = json_document(data) if decode(data).strip() else None
        if not isinstance(value, dict):
            raise InputError("not a wire record: it must hold exactly one JSON object")
        record = wire.Record.from_data(value)
    match value.get(_TOKENIZER):
        case {"vocab": str(vocab)} if "\0" not in vocab:
            return StoredRecord(record, Path(vocab))
        case {"counter": str(counter)}:
            return StoredRecord(record, counter)
    return StoredRecord(record)
