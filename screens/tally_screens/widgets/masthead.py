"""The top of every screen: the title, the budget and the banners."""

from collections.abc import Iterator
from typing import Literal

from rich.text import Text

from tally_screens.drawing.budget import budget_bar, legend, settings, summary
from tally_screens.drawing.columns import flowed, plain, spread
from tally_screens.drawing.status import alarms, liveness, proof_badges, remarks, title_line
from tally_screens.model.snapshot import Snapshot
from tally_screens.theming import palette_of
from tally_screens.widgets.drawn import Drawn
from tally_screens.widgets.strips import wrapped

#: How much of the budget a screen shows. A brief one spares two lines of a narrow terminal.
Budget = Literal["full", "brief", "none"]
_MOST_LINES_A_BANNER = 3


class Masthead(Drawn):
    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self._budget = budget

    def show_snapshot(self, snapshot: Snapshot, progress: tuple[int, int] | None) -> None:
        self.show(lambda width: list(self._drawn(snapshot, progress, width)))

    def _drawn(self, snapshot: Snapshot, progress: tuple[int, int] | None, width: int) -> Iterator[Text]:
        palette, listing = palette_of(self.app), snapshot.listing
        yield title_line(snapshot, palette, width, liveness(snapshot, palette, progress))
        if listing and self._budget != "none":
            yield budget_bar(listing, palette, width)
            pairs = [(legend(listing, palette), settings(listing, palette))]
            pairs.append((summary(listing, palette), proof_badges(snapshot, palette)))
            if all(left.cell_len + right.cell_len + 2 < width for left, right in pairs):
                yield from (spread(left, right, width) for left, right in pairs)
            else:
                figures = spread(pairs[1][0], Text(f"window {listing.report.window:,}", palette.muted), width)
                badges = spread(pairs[1][1], settings(listing, palette, window=False), width)
                yield from (pairs[0][0], figures, badges) if self._budget == "full" else (figures,)
            yield from flowed((plain(fact, palette.accent) for fact in snapshot.facts), width, " · ")
        for banner in alarms(snapshot, palette):
            yield from wrapped(self, banner, width)[:_MOST_LINES_A_BANNER]
        if notes := list(remarks(snapshot, palette)):
            more = f"{len(notes) - 1} more: i" if len(notes) > 1 else "all: i" * (notes[0].cell_len >= width)
            yield spread(notes[0], Text(more, palette.muted), width)
