"""The questions that a cut asks about one text."""

from collections.abc import Callable

#: Told how many more bytes were counted. It may raise to abandon the count.
Advance = Callable[[int], None]

CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def ignore_progress(_: int) -> None:
    pass


class Index:
    """Counts the starts and ends of `data` by counting them afresh. Subclasses are only faster."""

    def __init__(self, count: Callable[[bytes], int], data: bytes, total: int) -> None:
        self.count = count
        self.data = data
        self.total = total

    def prefix(self, stop: int, then: bytes = b"") -> int:
        """The count of `data[:stop] + then`."""
        return self.count(self.data[:stop] + then)

    def suffix(self, start: int) -> int:
        """The count of `data[start:]`."""
        return self.count(self.data[start:])

    def prefix_within(self, stop: int, target: int) -> bool:
        """Whether `prefix(stop) <= target`, where `stop` is not inside a character."""
        return self.prefix(stop) <= target

    def suffix_within(self, start: int, target: int) -> bool:
        return self.suffix(start) <= target
