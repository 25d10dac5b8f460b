"""Text under keys that a format does not have. A compatible server may well read it."""

import re
from collections.abc import Iterator

from tally_engine.chat.json_values import Object, Path

#: The keys under which a message or a block keeps blocks.
_HOLDERS = ("content", "parts", "output")
_FOR_TEXT = frozenset({"text", "content", "value", "prompt", "message", "title", "context"})
# Ids, dates, names and settings are short, and have no words.
_WORDS = re.compile(r"[^\W\d]\W*\s+\W*[^\W\d]|[^\x00-\x7f]{4}|.{200}", re.DOTALL)


def unknown_fields(owner: Object, known: frozenset[str], path: Path = ()) -> list[Path]:
    """The paths of those that hold text."""
    return [(*path, key) for key, value in owner.items() if key not in known and _holds_text(key, value)]


def unknown_within(message: Object, known: frozenset[str], path: Path) -> Iterator[Path]:
    """The same for a message and its blocks."""
    # `text` is how a block holds its text, but no format's message does.
    if "text" in message and "role" in message and "text" in known and _holds_text("text", message["text"]):
        yield (*path, "text")
    if not message.keys() <= known:
        yield from unknown_fields(message, known, path)
    for key in _HOLDERS:
        if isinstance(blocks := message.get(key), list) and key in known:
            for index, block in enumerate(blocks):
                if isinstance(block, dict):
                    yield from unknown_within(block, known, (*path, key, index))


def _holds_text(key: object, value: object) -> bool:
    if isinstance(value, str):
        return bool(value) and (key in _FOR_TEXT or _WORDS.search(value[:200]) is not None)
    if isinstance(value, dict):
        return any(_holds_text(*item) for item in value.items())
    return isinstance(value, list) and any(_holds_text(key, item) for item in value)
