"""The screen of what eats the budget."""

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding

from tally_screens.background import Background
from tally_screens.budget_keys import BudgetScreen
from tally_screens.drawing.largest import Eaters, duplicates, eaters_of, largest_pools, largest_segments
from tally_screens.model.snapshot import Snapshot
from tally_screens.widgets.rows import Rows


class LargestScreen(BudgetScreen):
    ABOUT = (
        "Segments and pools by the tokens that they ask for, with their share of all that is asked. "
        "Duplicates hold exactly the same bytes; wasted is what the further copies take in the window."
    )
    BINDINGS = [Binding("enter", "choose", "Select", tooltip="Go to this segment in the main screen.")]

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.background = Background(self)
        self._segments = Rows(classes="pane")
        self._pools, self._duplicates = Rows(classes="pane minor quiet"), Rows(classes="pane minor quiet")
        self._eaters: Eaters | None = None

    def panes(self) -> ComposeResult:
        for title, rows in (("Largest segments", self._segments), ("Pools", self._pools)):
            rows.border_title = title
            yield rows
        self._duplicates.set_title("Duplicates")
        yield self._duplicates

    def draw(self) -> None:
        if plan := self.snapshot.plan:
            self.background.start(lambda: [eaters_of(plan)], self._draw_eaters)

    @on(Rows.Chosen)
    def action_choose(self) -> None:
        eaters = self._eaters
        if eaters and eaters.duplicates and self.focused is self._duplicates:
            self.leave_with(str(eaters.plan.segments[eaters.duplicates[self._duplicates.cursor][-1]].id))
        elif eaters and eaters.by_size and self.focused is self._segments:
            self.leave_with(str(eaters.plan.segments[eaters.by_size[self._segments.cursor]].id))

    def _draw_eaters(self, eaters: Eaters) -> None:
        self._eaters = eaters
        self._segments.show(largest_segments(eaters, self.palette))
        self._pools.show(largest_pools(eaters.plan, self.palette))
        self._pools.display = bool(eaters.plan.pools)
        self._duplicates.show(duplicates(eaters, self.palette))
