"""The top of every screen: the title, the tabs, the budget and the banners."""

from collections.abc import Iterator
from typing import Literal

from rich.style import Style
from rich.text import Text
from textual import events

from tally_screens.drawing.budget import budget_bar, legend, settings, summary
from tally_screens.drawing.columns import flowed, joined, plain, spread
from tally_screens.drawing.status import alarms, liveness, proof_badges, remarks, suggestion, title_line
from tally_screens.model.listing import Listing
from tally_screens.model.snapshot import Snapshot
from tally_screens.theming import palette_of
from tally_screens.widgets.drawn import Draw, Drawn
from tally_screens.widgets.strips import wrapped

#: How much of the budget a screen shows. A brief one spares two lines of a narrow terminal.
Budget = Literal["full", "brief", "none"]
#: A terminal with fewer lines is short.
TALL_LINES = 34
_MOST_LINES_A_BANNER = 3
_NARROWEST_BAR = 8


class Masthead(Drawn):
    def __init__(self, budget: Budget, tabs: Draw) -> None:
        super().__init__()
        self._budget, self._tabs = budget, tabs

    async def on_click(self, event: events.Click) -> None:
        if (action := event.style.meta.get("action")) and self.screen.is_active:
            await self.screen.run_action(action)

    def show_snapshot(self, snapshot: Snapshot, progress: tuple[int, int] | None) -> None:
        self.show(lambda width: list(self._drawn(snapshot, progress, width)))

    def _drawn(self, snapshot: Snapshot, progress: tuple[int, int] | None, width: int) -> Iterator[Text]:
        palette, listing = palette_of(self.app), snapshot.listing
        yield title_line(snapshot, palette, width, liveness(snapshot, palette, progress))
        yield from self._tabs(width)
        is_short = self.app.size.height < TALL_LINES
        if listing and self._budget != "none" and is_short:
            yield from self._two_lines(snapshot, listing, width)
        elif listing and self._budget != "none":
            yield budget_bar(listing, palette, width)
            yield from self._figures(snapshot, listing, width)
        for banner in alarms(snapshot, palette):
            yield from wrapped(self, banner, width)[:_MOST_LINES_A_BANNER]
        # Its key works only on the main screen.
        if self._budget == "full" and (hint := suggestion(snapshot, palette)):
            yield from [hint] if is_short else wrapped(self, hint, width)[:_MOST_LINES_A_BANNER]
        if notes := list(remarks(snapshot, palette)):
            more = f"{len(notes) - 1} more: i" if len(notes) > 1 else "all: i" * (notes[0].cell_len >= width)
            yield spread(notes[0], Text(more, palette.muted), width)

    def _two_lines(self, snapshot: Snapshot, listing: Listing, width: int) -> Iterator[Text]:
        """The totals beside the bar, and as many other figures as there is room for. `i` has them all."""
        palette, report = palette_of(self.app), listing.report
        totals = summary(listing, palette)
        if totals.cell_len + 2 * _NARROWEST_BAR > width:
            totals = summary(listing, palette, brief=True)
        room = width - totals.cell_len - 2
        yield joined([totals, budget_bar(listing, palette, room) if room >= _NARROWEST_BAR else ""], "  ")
        badges, is_named = proof_badges(snapshot, palette), bool(snapshot.proof.names)
        window, *others = (plain(words, palette.muted) for words in settings(listing))
        reserve = [Text(f"{report.reserve:,} reserved", palette.muted), window] if report.reserve else []
        facts = [plain(fact, palette.accent) for fact in snapshot.chief_facts]
        more = Text.assemble(("i", f"bold {palette.warning}"), " more", style=Style(meta={"action": "notes"}))
        shown = Text()
        for part in (*[badges] * is_named, *facts[:3], *reserve, *others, *facts[3:], *[badges] * (not is_named)):
            if (longer := joined([shown, part])).cell_len + more.cell_len < width or not shown:
                shown = longer
        yield spread(shown, Text.assemble(more), width)

    def _figures(self, snapshot: Snapshot, listing: Listing, width: int) -> list[Text]:
        palette = palette_of(self.app)
        shares, totals, badges = legend(listing, palette), summary(listing, palette), proof_badges(snapshot, palette)
        window, *others = (plain(words, palette.muted) for words in settings(listing))
        both = joined([window, *others])
        facts = flowed((plain(fact, palette.accent) for fact in snapshot.facts), width, " · ")
        if max(shares.cell_len + both.cell_len, totals.cell_len + badges.cell_len) + 2 < width:
            return [spread(shares, both, width), spread(totals, badges, width), *facts]
        if self._budget == "brief":
            return _beside([totals, *facts], [window], width)
        if facts:
            return _beside([shares, totals, *facts], [window, joined(others), badges], width)
        return _beside([shares, totals, badges], [window, joined(others)], width)


def _beside(lines: list[Text], extras: list[Text], width: int) -> list[Text]:
    """Each extra at the end of the first line that has room for it, or else on a line of its own."""
    for extra in filter(None, extras):
        at = next((at for at, line in enumerate(lines) if line.cell_len + extra.cell_len + 2 <= width), len(lines))
        lines[at : at + 1] = [spread(lines[at], extra, width) if at < len(lines) else extra]
    return lines
