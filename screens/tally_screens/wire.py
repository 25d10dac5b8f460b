"""The screen that shows a wire as it is sent."""

from textual.app import ComposeResult

from tally_screens.budget_keys import BudgetScreen
from tally_screens.model.snapshot import Snapshot
from tally_screens.model.spans import Span, Tone
from tally_screens.model.subjects import Packed
from tally_screens.widgets.text_pane import TextPane


class WireScreen(BudgetScreen):
    ABOUT = "The whole input, rendered. Its count decides what fits, since the counts of its parts do not add up to it."

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._text = TextPane().add_class("pane")

    def panes(self) -> ComposeResult:
        yield self._text

    def draw(self) -> None:
        subject, listing = self.snapshot.subject, self.snapshot.listing
        data, title = b"", "There is no wire"
        if listing and listing.wire:
            data, title = listing.wire.rendered, f"Wire · {listing.wire.tokens:,} tokens"
        elif isinstance(subject, Packed) and subject.packings:
            packing = next((each for each in subject.packings if each.select == self.selected), subject.packings[0])
            data, title = packing.rendered.encode(), f"Wire of {packing.select} · {packing.tokens:,} tokens"
        self._text.border_title = title
        self._text.show("wire", [Span(Tone.ENTERED, data)] if data else [])
