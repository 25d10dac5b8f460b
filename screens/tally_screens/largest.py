"""The screen of what eats the budget."""

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding

from tally_screens.background import Background
from tally_screens.budget_keys import BudgetScreen
from tally_screens.drawing.largest import UsageBreakdown, duplicates, largest_pools, largest_segments, usage_of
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
        self._usage: UsageBreakdown | None = None

    def panes(self) -> ComposeResult:
        for title, rows in (("Largest segments", self._segments), ("Pools", self._pools)):
            rows.border_title = title
            yield rows
        self._duplicates.set_title("Duplicates")
        yield self._duplicates

    def draw(self) -> None:
        if plan := self.snapshot.plan:
            self.background.start(lambda: [usage_of(plan)], self._draw_usage)

    @on(Rows.Chosen)
    def action_choose(self) -> None:
        usage = self._usage
        if usage and usage.duplicates and self.focused is self._duplicates:
            self.leave_with(str(usage.plan.segments[usage.duplicates[self._duplicates.cursor][-1]].id))
        elif usage and usage.by_size and self.focused is self._segments:
            self.leave_with(str(usage.plan.segments[usage.by_size[self._segments.cursor]].id))

    def _draw_usage(self, usage: UsageBreakdown) -> None:
        self._usage = usage
        self._segments.show(largest_segments(usage, self.snapshot, self.palette))
        self._pools.show(largest_pools(usage.plan, self.palette))
        self._pools.display = bool(usage.plan.pools)
        self._duplicates.show(duplicates(usage, self.palette))
