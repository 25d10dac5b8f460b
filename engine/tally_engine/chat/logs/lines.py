"""JSON Lines that arrive in pieces."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator

from tally_engine.chat.json_values import DEEPEST, Object
from tally_engine.errors import FormatError


def parse_record(line: bytes) -> Object:
    try:
        record = json.loads(line.removeprefix(BOM_UTF8).decode())
    except UnicodeDecodeError:
        raise FormatError("it is not UTF-8") from None
    except json.JSONDecodeError as error:
        raise FormatError(f"its JSON is broken at column {error.pos + 1}") from None
    except RecursionError:
        raise FormatError(f"the JSON is nested more than {DEEPEST} levels deep") from None
    except ValueError:
        raise FormatError("it holds a number with too many digits") from None
    if not isinstance(record, dict):
        raise FormatError("it is not a JSON object")
    return record


class Lines:
    """Gives each line that is not blank, with its number, once it is whole."""

    def __init__(self) -> None:
        self._number = 1
        self._held = bytearray()

    @property
    def held(self) -> int:
        """The bytes of a last line that is not whole yet."""
        return 0 if _is_blank(self._held) else len(self._held)

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        *ended, rest = data.split(b"\n")
        if ended:
            ended[0] = bytes(self._held) + ended[0]
            self._held.clear()
        self._held += rest
        first, self._number = self._number, self._number + len(ended)
        return ((number, line) for number, line in enumerate(ended, first) if not _is_blank(line))

    def unended(self) -> tuple[int, Object] | None:
        """The last line, if it lacks only its line break. No part of a JSON object parses as one."""
        if not self._held[-64:].rstrip().endswith(b"}"):
            return None
        try:
            record = parse_record(bytes(self._held))
        except FormatError:
            return None
        self._held.clear()
        return self._number, record


def _is_blank(line: bytes | bytearray) -> bool:
    return not line or line.isspace() or (line.startswith(BOM_UTF8) and not line[len(BOM_UTF8) :].strip())
