"""The screen that packs evidence rows."""

from textual import on
from textual.app import ComposeResult

from tally_screens.background import Background
from tally_screens.budget_keys import BudgetScreen
from tally_screens.drawing.columns import Table
from tally_screens.drawing.evidence import evidence_title, row_paragraphs, row_table, strategy_table
from tally_screens.model.snapshot import Snapshot
from tally_screens.model.subjects import Packed
from tally_screens.widgets.prose import Prose
from tally_screens.widgets.rows import Rows


class EvidenceScreen(BudgetScreen):
    ABOUT = (
        "A row is admitted only if the whole wire, counted with it, still fits. Sequential stops at the first row that "
        "does not. Ranked goes by falling score. Density takes the most score for each token added.\n"
        "✓ +40: chosen, adding 40 tokens. ✗ 90 > 12: it would add 90, with 12 free."
    )
    BUDGET = "none"
    AUTO_FOCUS = "#rows"

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.background = Background(self)
        self._strategies, self._rows = Rows(id="strategies", classes="pane minor"), Rows(id="rows", classes="pane")
        self._why = Prose(classes="pane minor")

    def panes(self) -> ComposeResult:
        yield from (self._strategies, self._rows, self._why)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "strategy" and super().check_action(action, parameters)

    def draw(self) -> None:
        if isinstance(packed := self.snapshot.subject, Packed) and (config := self.snapshot.config):
            self._strategies.show(strategy_table(packed, self.palette))
            self._strategies.set_title(evidence_title(packed, config))
            palette = self.palette
            self.background.start(lambda: [row_table(packed, palette)], self._draw_rows)
            self._rows.set_title(f"Rows {len(packed.rows):,}")

    def leading_keys(self) -> tuple[str, ...]:
        return "Window", "Halve", "Double", "Type a reserve"

    def _draw_rows(self, table: Table) -> None:
        self._rows.show(table)
        self._draw_row()

    @on(Rows.Moved, "#strategies")
    def _select_strategy(self) -> None:
        if isinstance(packed := self.snapshot.subject, Packed) and packed.packings:
            self.select(packed.packings[self._strategies.cursor].select)

    @on(Rows.Moved, "#rows")
    def _draw_row(self) -> None:
        self._why.show([])
        if isinstance(packed := self.snapshot.subject, Packed) and self._rows.cursor < len(packed.rows):
            self._why.border_title = f"Why row {self._rows.cursor:,}"
            self._why.show(row_paragraphs(packed, self._rows.cursor, self.palette))
