"""The small vocabulary that segments, settings and reports share, and the checks on it."""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Self

from tally_engine.errors import ConfigError

_NOT_IN_A_NAME = re.compile(r"[\s\ud800-\udfff]")


class _Choice(StrEnum):
    @classmethod
    def parse(cls, word: object) -> Self:
        """The member that `word` names, in any letter case."""
        if isinstance(word, cls):
            return word
        try:
            return cls(str(word).strip().lower())
        except ValueError:
            raise ConfigError(unknown(cls.__name__.lower(), str(word), list(cls))) from None


class Priority(_Choice):
    """How late a segment is sacrificed: `oldest` goes first and `pinned` never."""

    OLDEST = "oldest"
    MIDDLE = "middle"
    NEWEST = "newest"
    PINNED = "pinned"


class Strategy(_Choice):
    """What a segment may lose instead of being dropped."""

    NONE = "none"
    TAIL = "tail"
    HEAD = "head"
    COMPRESS = "compress"


class Action(StrEnum):
    """What became of a segment."""

    KEPT = "kept"
    TRUNCATED = "truncated"
    DROPPED = "dropped"


def to_bytes(text: str | bytes) -> bytes:
    """Text as UTF-8. A lone surrogate becomes three invalid bytes, which any counter takes."""
    if isinstance(text, str):
        return text.encode("utf-8", "surrogatepass")
    if isinstance(text, bytes | bytearray | memoryview):
        return bytes(text)
    raise ConfigError(f"text must be str or bytes, not {type(text).__name__}")


def check_name(what: str, name: object) -> None:
    """A report separates its fields by spaces and is UTF-8, so a name must allow both."""
    if not isinstance(name, str) or not name or _NOT_IN_A_NAME.search(name):
        raise ConfigError(f"a {what} must be non-empty text without whitespace, not {name!r}")


def check_whole(what: str, number: object, least: int = 0) -> None:
    if not isinstance(number, int) or isinstance(number, bool) or number < least:
        raise ConfigError(f"{what} must be a whole number of at least {least}, not {number!r}")


def unknown(what: str, word: str, known: Iterable[str]) -> str:
    """The message for a word that is none of `known`. It names the nearest ones."""
    from difflib import get_close_matches

    choices = {choice.lower(): choice for choice in map(str, known)}
    near = get_close_matches(word.lower(), choices, n=3)
    if near:
        return f"unknown {what} {word!r}; did you mean {' or '.join(repr(choices[n]) for n in near)}?"
    if not choices:
        return f"unknown {what} {word!r}; there are none"
    listed = ", ".join(list(choices.values())[:12])
    return f"unknown {what} {word!r}; choose from {listed}{', …' if len(choices) > 12 else ''}"
