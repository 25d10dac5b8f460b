"""The segment table, with its selection and its folds."""

from bisect import bisect_left, bisect_right

from tally_screens.drawing.segments import segment_table
from tally_screens.model.folding import Folding
from tally_screens.model.listing import Entry
from tally_screens.model.shape import Exchange
from tally_screens.model.snapshot import Snapshot
from tally_screens.theming import palette_of
from tally_screens.widgets.rows import Rows


class SegmentRows(Rows):
    """The cursor is on a segment, or on the heading of an exchange. The selected segment's exchange is always open."""

    def __init__(self, snapshot: Snapshot, id: str) -> None:
        super().__init__(id=id)
        self._snapshot, self._folding = snapshot, Folding(snapshot)
        self._opened: set[int] = set()
        #: The id under which the cursor went to a heading: that of the exchange's prompt.
        self._heading: str | None = None

    @property
    def exchange(self) -> Exchange | None:
        item = self._folding.at(self.cursor) if self._folding.size else None
        return item if isinstance(item, Exchange) else None

    @property
    def entry(self) -> Entry | None:
        """On a heading, the prompt."""
        listing = self._snapshot.listing
        if listing is None or not self._folding.size:
            return None
        item = self._folding.at(self.cursor)
        return listing.prompt_of(item) if isinstance(item, Exchange) else listing.entry(item)

    def note_cursor(self) -> str | None:
        """The id that keeps the cursor where it is."""
        entry_id = entry.id if (entry := self.entry) else None
        self._heading = entry_id if self.exchange else None
        return entry_id

    def show_snapshot(self, snapshot: Snapshot, selected: str | None, *, scrolls_along: bool = True) -> None:
        position = snapshot.listing.position_of(selected) if snapshot.listing and selected else None
        is_new_view = snapshot.view != self._snapshot.view
        self._snapshot, self._folding = snapshot, Folding(snapshot, self._opened)
        if position is not None and selected != self._heading and (exchange := self._folding.exchange_of(position)):
            self._opened.add(exchange.number)
            self._folding = Folding(snapshot, self._opened)
        row = None if position is None else self._folding.row_of(position, heading=selected == self._heading)
        row = 0 if row is None and is_new_view else row
        self.show(segment_table(snapshot, palette_of(self.app), self._folding), row, scrolls_along=scrolls_along)

    def leave_heading(self) -> None:
        self._heading = None

    def next_lost(self, direction: int) -> str | None:
        """The id of the next dropped or cut segment, folded away or not."""
        snapshot, lost, entry = self._snapshot, self._snapshot.lost_rows, self.entry
        if not (lost and entry and snapshot.listing):
            return None
        here: float = entry.position if self._folding.exchanges else self.cursor
        if exchange := self.exchange:
            here = exchange.positions.start - 0.5
        at = bisect_right(lost, here) if direction > 0 else bisect_left(lost, here) - 1
        return snapshot.listing.entry(snapshot.order[lost[at % len(lost)]]).id

    def fold(self, is_open: bool | None, *, every: bool = False) -> str | None:
        """Open or close the exchange at the cursor, or all; None does the opposite. Gives the id to select."""
        entry, listing, folding = self.entry, self._snapshot.listing, self._folding
        if not (entry and listing and (here := folding.exchange_of(entry.position))):
            return entry.id if entry else None
        chosen = folding.exchanges if every else [here]
        numbers = {exchange.number for exchange in chosen}
        if not any(map(folding.is_open, chosen)) if is_open is None else is_open:
            self._opened |= numbers
            return self.note_cursor()
        self._opened -= numbers
        self._heading = listing.prompt_of(here).id
        return self._heading
