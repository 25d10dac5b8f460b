"""The sweep screen."""

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding

from tally_engine import FitConfig, Plan, sweep
from tally_screens.background import Background
from tally_screens.budget_keys import BudgetScreen
from tally_screens.drawing.sweep import NAME_WIDTH, sweep_axis, sweep_table
from tally_screens.model.snapshot import Snapshot
from tally_screens.widgets.drawn import Drawn
from tally_screens.widgets.rows import Rows

_FRAME = 6


class SweepScreen(BudgetScreen):
    ABOUT = (
        "Each column is a real fit at another window, with everything else as it is now. "
        "With pools, a larger window can cut what was whole, so a row may change more than twice."
    )
    BINDINGS = [
        Binding("left", "move(-1)", "Move", key_display="← →", tooltip="Set the window to the next column."),
        Binding("right", "move(1)", "Move"),
        Binding("o", "by_pool", "Pools", tooltip="Show pools in place of segments, or back."),
        Binding("enter", "choose", "Select", tooltip="Go to this segment in the main screen."),
    ]

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.background = Background(self)
        self._rows, self._axis = Rows(classes="pane"), Drawn(classes="axis")
        self._fits: list[Plan] = []
        self._columns = 0
        self._by_pool = False

    def panes(self) -> ComposeResult:
        yield self._axis
        yield self._rows

    def draw(self) -> None:
        if (plan := self.snapshot.plan) is None:
            return
        columns = max(2, self.size.width - NAME_WIDTH - _FRAME)
        if columns == self._columns and any(
            f.segments is plan.segments and f.config == plan.config for f in self._fits
        ):
            self.background.cancel()
            self._draw_fits(plan, self._fits)
        else:
            self._columns = columns
            self._rows.set_title("Sweep · fitting…")
            self.background.start(lambda: [list(sweep(plan, columns))], lambda fits: self._draw_fits(plan, fits))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "by_pool":
            return self._by_pool or bool(self.snapshot.plan and self.snapshot.plan.pools)
        return super().check_action(action, parameters)

    def on_resize(self) -> None:
        self.draw()

    def action_move(self, direction: int) -> None:
        windows = [fit.config.window for fit in self._fits][::direction]

        def beyond(config: FitConfig) -> int:
            return next((window for window in windows if (window - config.window) * direction > 0), config.window)

        self.resize("window", beyond)

    def action_by_pool(self) -> None:
        self._by_pool = not self._by_pool
        self.draw()

    @on(Rows.Chosen)
    def action_choose(self) -> None:
        if (
            (plan := self.snapshot.plan)
            and self._rows.cursor < min(self._rows.table.size, len(plan.segments))
            and not self._by_pool
        ):
            self.leave_with(str(plan.segments[self._rows.cursor].id))

    def _draw_fits(self, plan: Plan, fits: list[Plan]) -> None:
        cursor = None if self._fits else next((i for i, s in enumerate(plan.segments) if s.id == self.selected), None)
        self._fits = fits
        self._rows.set_title(f"Sweep · {len(fits)} fits")
        self._rows.show(sweep_table(plan, fits, self.snapshot, self.palette, by_pool=self._by_pool), cursor)
        self._axis.show(lambda _: sweep_axis(fits, self.palette))
