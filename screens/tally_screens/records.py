"""The screen that lists the conversations of a file."""

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding

from tally_screens.background import Background
from tally_screens.budget_keys import BudgetScreen
from tally_screens.drawing.records import by_size, record_table, records_title
from tally_screens.intents import Choose
from tally_screens.model.conversation import Record
from tally_screens.model.snapshot import Snapshot
from tally_screens.widgets.rows import Rows


class RecordsScreen(BudgetScreen):
    ABOUT = "Each conversation in the file, the largest first. Press w to hold them all to one window."
    BUDGET = "none"
    BINDINGS = [Binding("enter", "choose", "Open", tooltip="Open this conversation. Escape comes back here.")]

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.background = Background(self)
        self._rows = Rows(classes="pane")
        self._records: list[Record] = []

    def panes(self) -> ComposeResult:
        yield self._rows

    def draw(self) -> None:
        snapshot = self.snapshot

        def show(result: tuple[list[Record], str]) -> None:
            self._records, title = result
            self._rows.show(record_table(self._records, snapshot, self.palette))
            self._rows.set_title(title)

        if snapshot.chat_state and snapshot.chat_state.sizes:
            self.background.start(lambda: [(by_size(snapshot), records_title(snapshot))], show)

    def leading_keys(self) -> tuple[str, ...]:
        return "Open", "Type a window"

    @on(Rows.Chosen)
    def action_choose(self) -> None:
        if self._records:
            size = self._records[self._rows.cursor].size
            if size.error:
                self.say(size.error)
            else:
                self.post_message(Choose(record=size.number))
