"""Reading `tally-capture v1`, the file that the proxy writes. docs/formats.md states the format."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any, BinaryIO

import msgspec

from tally_engine.errors import FormatError
from tally_engine.recordings.call import Call, Damaged, Entry, FitSummary, Usage

HEADER = b'{"tally-capture":1}\n'
LONGEST_LINE = 256 * 2**20
#: The field name under which a request that is a bare list is remembered.
BARE = ""

_NAME = "tally-capture"


class Line(msgspec.Struct, omit_defaults=True, kw_only=True):
    """One call as it is stored. Its request may refer to earlier lines."""

    id: str
    time: datetime | None = None
    format: str | None = None
    model: str | None = None
    status: int | None = None
    usage: Usage | None = None
    fit: FitSummary | None = None
    request: dict[str, Any] | list[Any]

    def fields(self) -> dict[str, Any]:
        return self.request if isinstance(self.request, dict) else {BARE: self.request}


def recognizes(head: bytes) -> bool:
    return head.removeprefix(b"\xef\xbb\xbf").lstrip(b"{ ").startswith(b'"%s"' % _NAME.encode())


def read(stream: BinaryIO) -> Iterator[Entry]:
    return CaptureReader().read(stream)


class CaptureReader:
    """Reads a capture, and goes on where it stopped once the file has grown.

    Calls share their messages, so none may be changed. A version that is not known is a `FormatError`.
    """

    def __init__(self) -> None:
        #: The bytes of the whole lines that were read. A file that is now shorter needs a new reader.
        self.offset = 0
        #: The bytes of a last line that is not whole yet.
        self.held = 0
        self._lines = 0
        self._fields: dict[str, dict[str, Any]] = {}

    def read(self, stream: BinaryIO) -> Iterator[Entry]:
        """The entries that are new. A last line without its newline is not there yet."""
        if stream.seekable():
            stream.seek(self.offset)
        for data, size in whole_lines(stream):
            entry = self._entry(data, self._lines + 1)
            self.offset += size
            self._lines += 1
            if entry is not None:
                yield entry
        self.held = stream.tell() - self.offset if stream.seekable() else 0

    def _entry(self, data: bytes | None, number: int) -> Entry | None:
        place = f"line {number}"
        if data is None:
            return Damaged(place, f"it is longer than {LONGEST_LINE >> 20} MiB, which is the limit")
        if recognizes(data[:64]):
            check_header(data, number)
            return None
        if not data.strip():
            return None
        try:
            line = parse_line(data)
            fields = {name: self._value(name, stored) for name, stored in line.fields().items()}
        except FormatError as error:
            return Damaged(place, str(error))
        self._fields[line.id] = fields
        request = fields if isinstance(line.request, dict) else fields[BARE]
        return Call(request, place, line.format, line.model, line.time, line.usage, line.status, line.fit)

    def _value(self, name: str, stored: Any) -> Any:
        match stored:
            case list():
                items: list[Any] = []
                for piece in stored:
                    items += self._items(name, piece)
                return items
            case {"new": value}:
                return value
            case {"same": str(source)}:
                return self._earlier(source, name)
            case dict():
                raise FormatError(f"its field {name!r} is neither new nor the same as an earlier one")
        return stored

    def _items(self, name: str, piece: Any) -> list[Any]:
        match piece:
            case {"new": list(items)}:
                return items
            case [str(source), int(start), int(stop)]:
                earlier = self._earlier(source, name)
                if isinstance(earlier, list) and 0 <= start < stop <= len(earlier):
                    return earlier[start:stop]
        raise FormatError(f"its field {name!r} has a piece that is neither new items nor a range of earlier ones")

    def _earlier(self, source: str, name: str) -> Any:
        try:
            return self._fields[source][name]
        except KeyError:
            raise FormatError(f"it repeats {name!r} of the call {source!r}, which is missing or damaged") from None


def whole_lines(stream: BinaryIO) -> Iterator[tuple[bytes | None, int]]:
    """Each line that has its newline, and its size. One that is too long is None."""
    size = 0
    while data := stream.readline(LONGEST_LINE):
        size += len(data)
        if data.endswith(b"\n"):
            yield data if size == len(data) else None, size
            size = 0
        elif len(data) < LONGEST_LINE:
            return


def check_header(data: bytes, number: int) -> None:
    try:
        version = json.loads(data)[_NAME]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise FormatError(f"this is not the header of a {_NAME} file", number) from None
    if version != 1:
        raise FormatError(f"this tally reads {_NAME} v1, not version {version!r}; upgrade it", number)


def parse_line(data: bytes) -> Line:
    try:
        return msgspec.convert(parse_json(data), Line)
    except msgspec.ValidationError as error:
        raise FormatError(f"it is no call: {error}") from None
    except ValueError:
        raise FormatError("it is not JSON; a writer may have been stopped in the middle of it") from None


def parse_json(data: bytes | str) -> Any:
    """Raises `ValueError`. The quick parser refuses half an emoji, which real requests hold."""
    try:
        try:
            return msgspec.json.decode(data)
        except ValueError:
            return json.loads(data)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def compact_json(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="backslashreplace")
