"""Running counts at every safe split of a short text, so that a cut of it seldom calls the tokenizer."""

from bisect import bisect_left, bisect_right
from itertools import accumulate

from tally_engine.counting.bpe import Tokenizer, as_text
from tally_engine.counting.index import Index
from tally_engine.counting.splits import split_everywhere


class WordIndex(Index):
    """For valid UTF-8 and a vocabulary without special literals. A word is what lies between two safe splits."""

    def __init__(self, tokenizer: Tokenizer, data: bytes) -> None:
        self._count_word = tokenizer.word_counts.__getitem__
        self._heaviest = tokenizer.heaviest
        words = split_everywhere(data)
        self._offsets = list(accumulate(map(len, words), initial=0))
        self._sums = list(accumulate(map(self._count_word, words), initial=0))
        super().__init__(self._count_word, data, self._sums[-1])

    def prefix(self, stop: int, then: bytes = b"") -> int:
        # A split holds only while the character after it stays.
        word = max(0, bisect_left(self._offsets, stop) - 1)
        rest = self.data[self._offsets[word] : stop] + then
        if rest.isascii() or as_text(rest) is not None:
            return self._sums[word] + self._count_word(rest)
        return super().prefix(stop, then)

    def suffix(self, start: int) -> int:
        word = min(len(self._offsets) - 1, bisect_right(self._offsets, start))
        rest = self.data[start : self._offsets[word]]
        if rest.isascii() or as_text(rest) is not None:
            return self._count_word(rest) + self.total - self._sums[word]
        return super().suffix(start)

    def prefix_within(self, stop: int, target: int) -> bool:
        word = bisect_right(self._offsets, stop) - 1
        room = target - self._sums[word]
        return room >= 0 and ((stop - self._offsets[word]) * self._heaviest <= room or self.prefix(stop) <= target)

    def suffix_within(self, start: int, target: int) -> bool:
        word = bisect_left(self._offsets, start)
        room = target - self.total + self._sums[word]
        return room >= 0 and ((self._offsets[word] - start) * self._heaviest <= room or self.suffix(start) <= target)


def short_index(tokenizer: Tokenizer, data: bytes) -> WordIndex | None:
    return None if tokenizer.literals or as_text(data) is None else WordIndex(tokenizer, data)
