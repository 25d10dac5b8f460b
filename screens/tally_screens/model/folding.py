"""The table's rows: segments, and in a long conversation a heading for each exchange."""

from bisect import bisect_left, bisect_right
from collections.abc import Container
from itertools import accumulate

from tally_screens.model.shape import Exchange
from tally_screens.model.snapshot import Snapshot


class Folding:
    """`opened` has the numbers of the exchanges that show their segments. None gives a table without headings."""

    def __init__(self, snapshot: Snapshot, opened: Container[int] | None = None) -> None:
        self._snapshot, self._opened = snapshot, opened or ()
        self.exchanges = snapshot.exchanges if opened is not None else ()
        heights = (1 + len(exchange.positions) * self.is_open(exchange) for exchange in self.exchanges)
        self._tops = list(accumulate(heights, initial=0))
        self.size = self._tops[-1] if self.exchanges else len(snapshot.order)

    def is_open(self, exchange: Exchange) -> bool:
        return exchange.number in self._opened

    def at(self, row: int) -> Exchange | int:
        """A heading, or a segment's position."""
        if not self.exchanges:
            return self._snapshot.order[row]
        at = bisect_right(self._tops, row) - 1
        exchange, below = self.exchanges[at], row - self._tops[at]
        return exchange.positions[below - 1] if below else exchange

    def exchange_of(self, position: int) -> Exchange | None:
        return self.exchanges[self._index(position)] if self.exchanges else None

    def row_of(self, position: int, *, heading: bool = False) -> int | None:
        """The row of a segment, or of its heading if that is asked for or hides it."""
        if self.exchanges:
            exchange, top = self.exchanges[at := self._index(position)], self._tops[at]
            return top if heading or not self.is_open(exchange) else top + 1 + position - exchange.positions.start
        order, sorted_rows = self._snapshot.order, self._snapshot.sorted_rows
        if sorted_rows is not None:
            return sorted_rows.get(position)
        row = bisect_left(order, position)
        return row if position in order[row : row + 1] else None

    def _index(self, position: int) -> int:
        return bisect_right(self.exchanges, position, key=lambda exchange: exchange.positions.start) - 1
