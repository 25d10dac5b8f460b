"""Which earlier call a call continues.

It is the one whose last two messages it holds. The rest of the history may differ, because applications trim it, move
cache marks and put the time in the system prompt.
"""

import marshal
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

from tally_engine.chat.dialects import DIALECTS
from tally_engine.recordings.packing import Packed

_KEYS = (*dict.fromkeys(key for dialect in DIALECTS.values() for key in dialect.keys), None)
_UNSAID = ("type", "cache_control", "cachePoint", "prompt_cache_breakpoint")
_MOST_CANDIDATES = 100


class Link(NamedTuple):
    #: From 1.
    conversation: int
    #: The index of the call that it continues.
    parent: int | None


class Linker:
    def __init__(self) -> None:
        self._conversations = 0
        self._links: dict[int, Link] = {}
        self._models: dict[int, str | None] = {}
        self._endings: dict[tuple[int, int], list[int]] = {}
        self._continued: set[int] = set()
        self._failed: set[int] = set()
        self._ending_of: dict[int, tuple[int, int]] = {}

    def link(self, index: int, request: Packed, model: str | None, *, failed: bool) -> Link:
        messages = next((value for key in _KEYS if isinstance(value := request.get(key), tuple)), ())
        pairs = pairwise(chain(_backwards(messages), [0]))
        ending = next(pairs, None)
        same = self._latest(ending, model)
        if (
            same is not None
            and same not in self._continued
            and (same in self._failed or self._links[same].parent is not None)
        ):
            # It was sent again, and takes the place of the first attempt.
            link = self._links[same]
            self._continued.add(same)
        else:
            parent = next((call for pair in pairs if (call := self._latest(pair, model)) is not None), None)
            if parent is None or parent in self._continued:
                self._conversations += 1
                link = Link(self._conversations, parent)
            else:
                link = Link(self._links[parent].conversation, parent)
                self._continued.add(parent)
        self._links[index], self._models[index] = link, model
        if ending:
            self._endings.setdefault(ending, []).append(index)
            self._ending_of[index] = ending
        if failed:
            self._failed.add(index)
        return link

    def forget(self, index: int) -> None:
        """No later call will be taken to continue this one."""
        if ending := self._ending_of.pop(index, None):
            self._endings[ending].remove(index)
            if not self._endings[ending]:
                del self._endings[ending]
        del self._links[index], self._models[index]
        self._continued.discard(index)
        self._failed.discard(index)

    def _latest(self, ending: tuple[int, int] | None, model: str | None) -> int | None:
        """Of the calls that end so, one that nothing continues yet, and of this model, if there is one."""
        if ending not in self._endings:
            return None
        calls = self._endings[ending][-_MOST_CANDIDATES:]
        return max(calls, key=lambda call: (call not in self._continued, self._models[call] == model, call))


def _backwards(messages: tuple[bytes, ...]) -> Iterator[int]:
    for message in map(marshal.loads, reversed(messages)):
        if isinstance(message, dict) and message.get("role") not in ("system", "developer"):
            yield hash(_words(message))


def _words(message: Any) -> frozenset[object]:
    """What a message says, whether as a string or as blocks."""
    words, values = set(), [message]
    for value in values:
        if isinstance(value, dict):
            values += [inner for key, inner in value.items() if key not in _UNSAID]
        elif isinstance(value, list):
            values += value
        elif value:
            words.add(value)
    return frozenset(words)
