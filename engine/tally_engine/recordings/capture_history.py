"""What a capture holds already, so that a new line need not repeat it."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any
from weakref import WeakValueDictionary

from tally_engine.recordings.capture import Line, compact_json

#: Below this many bytes, a value is no longer than a reference to it.
_WORTH_SHARING = 32


@dataclass(eq=False)
class _List:
    """A list field of one call."""

    call: str
    hashes: list[bytes]


class History:
    """It holds hashes, not content, and keeps a list only while that is the newest place of some item."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, bytes], str] = {}
        self._newest: dict[str, dict[bytes, _List]] = {}
        self._lists: WeakValueDictionary[tuple[str, str], _List] = WeakValueDictionary()

    def stored(self, name: str, value: Any) -> Any:
        """A request's field as a line states it."""
        if isinstance(value, list):
            return self._pieces(name, value)
        data = compact_json(value)
        if len(data) < _WORTH_SHARING and not isinstance(value, dict):
            return value
        source = self._values.get((name, sha256(data).digest()))
        return {"new": value} if source is None else {"same": source}

    def learn(self, line: Line) -> None:
        """Take note of a line that is in the file, whoever wrote it."""
        for name, stored in line.fields().items():
            match stored:
                case {"new": value}:
                    self._values[name, _hash(value)] = line.id
                case list() if (hashes := self._hashes(name, stored)) is not None:
                    self._lists[line.id, name] = known = _List(line.id, hashes)
                    self._newest.setdefault(name, {}).update(dict.fromkeys(hashes, known))

    def _pieces(self, name: str, items: list[Any]) -> list[Any]:
        hashes, newest = list(map(_hash, items)), self._newest.get(name, {})
        pieces: list[Any] = []
        at = 0
        while at < len(items):
            if source := newest.get(hashes[at]):
                start, length = _longest_run(source.hashes, hashes, at)
                pieces.append([source.call, start, start + length])
                at += length
                continue
            if not pieces or isinstance(pieces[-1], list):
                pieces.append({"new": []})
            pieces[-1]["new"].append(items[at])
            at += 1
        return pieces

    def _hashes(self, name: str, pieces: list[Any]) -> list[bytes] | None:
        """None unless every piece is sound, since a line that refers to a damaged one is damaged too."""
        hashes: list[bytes] = []
        for piece in pieces:
            match piece:
                case {"new": list(items)}:
                    hashes += map(_hash, items)
                case [str(call), int(start), int(stop)] if source := self._lists.get((call, name)):
                    hashes += source.hashes[start:stop]
                case _:
                    return None
        return hashes


def _hash(value: Any) -> bytes:
    return sha256(compact_json(value)).digest()


def _longest_run(source: list[bytes], hashes: list[bytes], at: int) -> tuple[int, int]:
    """Where in `source` the longest stretch of `hashes[at:]` starts, and its length. A message may occur many times."""
    best, start = (0, 0), -1
    while True:
        try:
            start = source.index(hashes[at], start + max(best[1], 1) if start == best[0] else start + 1)
        except ValueError:
            return best
        length, most = 1, min(len(source) - start, len(hashes) - at)
        while length < most and source[start + length] == hashes[at + length]:
            length += 1
        if length > best[1]:
            best = start, length
