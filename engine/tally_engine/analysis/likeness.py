"""Instructions that are the same but for a date, an id or a name."""

import re
from collections import Counter as Multiset
from collections import deque

_DIGITS = re.compile(rb"\d+")
#: The share of their words in which two texts may differ, and how many earlier texts a new one is compared with.
_MOST_CHANGED, _MOST_COMPARED = 0.05, 8


class Likenesses:
    def __init__(self) -> None:
        self._known: dict[int, int] = {}
        self._latest: deque[tuple[int, Multiset[bytes]]] = deque(maxlen=_MOST_COMPARED)

    def of(self, text: bytes, *, is_prose: bool) -> int:
        """Texts that differ only in their digits give the same number, and so does prose that differs in few words."""
        text = _DIGITS.sub(b"", text)
        key = hash(text)
        if is_prose and key not in self._known:
            words = Multiset(text.split())
            alike = (known for known, other in self._latest if _are_alike(words, other))
            self._known[key] = next(alike, key)
            self._latest += [(key, words)] if self._known[key] == key else []
        return self._known.get(key, key)


def _are_alike(one: Multiset[bytes], other: Multiset[bytes]) -> bool:
    return (one & other).total() >= (1 - _MOST_CHANGED) * max(one.total(), other.total())
