"""The values in a JSON or JSON Lines file, each with its line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tally_tui.inputs.disk import Disk, InputError, decode, located, shown

_SPACE = re.compile(r"[ \t\r\n]*")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} is repeated")
            seen.add(key)
    return table


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._line = 1

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        self._move_to(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
        return self._text[self._at : self._at + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> tuple[int, Any]:
        self.peek()
        line = self._line
        try:
            value, end = _DECODER.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            raise _broken(error) from None
        except RecursionError:
            raise InputError(f"line {line}: the JSON is nested more than 200 levels deep") from None
        except ValueError as error:
            raise InputError(f"line {line}: {str(error).partition(';')[0]}") from None
        self._move_to(end)
        return line, value

    def error(self, cause: str) -> InputError:
        return _broken(json.JSONDecodeError(cause, self._text, self._at))

    def _move_to(self, offset: int) -> None:
        self._line += self._text.count("\n", self._at, offset)
        self._at = offset


def json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value. Blank lines and the layout of a value do not matter."""
    return _values(_Scanner(text))


def json_records(text: str) -> Iterator[tuple[int, Any]]:
    """The items of a JSON list, or else the values of a JSON Lines file."""
    scanner = _Scanner(text)
    if not scanner.skip("["):
        yield from _values(scanner)
        return
    if not scanner.skip("]"):
        yield scanner.value()
        while scanner.skip(","):
            yield scanner.value()
        if not scanner.skip("]"):
            raise scanner.error("Expecting ',' or ']'")
    if scanner.peek():
        raise scanner.error("More text after the list")


class Documents:
    """Whole JSON files. The last is remembered, since detecting its kind and reading it both need it."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._last: tuple[bytes, Any] | None = None

    def parse(self, path: Path) -> Any:
        """The one value of a JSON file, or the list of the values of a JSON Lines file."""
        data = self._disk.read(path)
        if self._last is None or self._last[0] is not data:
            values = [value for _, value in json_values(decode(data))]
            if not values:
                raise InputError("the file is empty")
            self._last = data, values[0] if len(values) == 1 else values
        return self._last[1]

    def read(self, path: Path) -> Any:
        with located(shown(path)):
            return self.parse(path)


def _values(scanner: _Scanner) -> Iterator[tuple[int, Any]]:
    while scanner.peek():
        yield scanner.value()


def _broken(error: json.JSONDecodeError) -> InputError:
    cause = re.sub(r"( starting)? at$", "", error.msg)
    return InputError(f"line {error.lineno}, column {error.colno}: broken JSON: {cause[0].lower()}{cause[1:]}")
