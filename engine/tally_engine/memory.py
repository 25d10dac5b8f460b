"""Results remembered by the content that they were made from, within a bounded size."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_Value = TypeVar("_Value")

MOST_BYTES = 48 * 2**20
# About what an entry's key, value and slot take besides the text in them.
_ENTRY_BYTES = 400


class Memory:
    """Any thread may use it. It forgets what has not been asked for since it last filled up."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._half = most_bytes // 2
        self._lock = threading.Lock()
        # Two generations make a hit one lookup, with no order of use to keep up.
        self._young: dict[Hashable, Any] = {}
        self._old: dict[Hashable, Any] = {}
        self._young_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return Memory, (2 * self._half,)

    def get(self, key: Hashable, size: int) -> Any:
        """The value under `key`, or None. `size` is the bytes of text that remembering it keeps alive."""
        value = self._young.get(key)
        if value is None and (value := self._old.get(key)) is not None:
            self.put(key, value, size)
        return value

    def put(self, key: Hashable, value: object, size: int) -> None:
        if size > self._half:
            return
        with self._lock:
            self._young_bytes += size + _ENTRY_BYTES
            if self._young_bytes > self._half:
                self._old, self._young, self._young_bytes = self._young, {}, size + _ENTRY_BYTES
            self._young[key] = value

    def recall(self, key: Hashable, size: int, make: Callable[..., _Value], *arguments: object) -> _Value:
        """The value under `key`, which is `make(*arguments)` the first time."""
        value: _Value | None = self.get(key, size)
        if value is None:
            value = make(*arguments)
            self.put(key, value, size)
        return value


class _NoMemory(Memory):
    def __reduce__(self) -> Any:
        return "NO_MEMORY"

    def put(self, key: Hashable, value: object, size: int) -> None:
        pass


NO_MEMORY = _NoMemory()
