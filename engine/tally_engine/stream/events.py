"""What the parser reports. These are structs because a frozen dataclass costs as much as its parsing."""

import json
import math

from msgspec import Struct

from tally_engine.stream.paths import JsonPath, quoted


class Number(Struct, frozen=True, gc=False):
    """A number as it was written."""

    lexeme: str

    def to_float(self) -> float | None:
        """The nearest double, which may lose digits. None if it overflows."""
        value = float(self.lexeme)
        return value if math.isfinite(value) else None


Leaf = bool | Number | str | None


def leaf_text(value: Leaf) -> str:
    return value.lexeme if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


class Event(Struct, frozen=True, gc=False):
    """`start` and `end` are byte offsets over all chunks, and `end` is not included."""

    path: JsonPath
    start: int
    end: int

    @property
    def span(self) -> tuple[int, int]:
        return self.start, self.end

    def __str__(self) -> str:
        return f"{type(self).__name__} {self.path}{self._payload()} [{self.start},{self.end})"

    def _payload(self) -> str:
        return ""


class ObjectBegin(Event, frozen=True):
    pass


class ObjectEnd(Event, frozen=True):
    pass


class ArrayBegin(Event, frozen=True):
    pass


class ArrayEnd(Event, frozen=True):
    pass


class KeyComplete(Event, frozen=True):
    """Its path is that of the member's value."""

    name: str


class StringDelta(Event, frozen=True):
    """More text of a string value. Its span starts at the opening quote."""

    text: str

    def _payload(self) -> str:
        return f" {quoted(self.text)}"


class ValueComplete(Event, frozen=True):
    """A leaf that will never change. The document around it may still turn out invalid."""

    value: Leaf

    def _payload(self) -> str:
        return f" {leaf_text(self.value)}"
