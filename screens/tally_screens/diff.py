"""The screen that compares two reports."""

from textual.app import ComposeResult

from tally_screens.background import Background
from tally_screens.base import SnapshotScreen
from tally_screens.drawing.columns import plain
from tally_screens.drawing.diff import about_text, pools_table, segments_table, settings_table
from tally_screens.model.snapshot import Snapshot
from tally_screens.widgets.drawn import Drawn
from tally_screens.widgets.rows import Rows
from tally_screens.widgets.strips import wrapped


class DiffScreen(SnapshotScreen):
    ABOUT = (
        "What differs between two reports. The bar is that of the new one. "
        "Without their digests, segments are paired by role, and another text or order of the same sizes is no change."
    )
    AUTO_FOCUS = "#segments"

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.background = Background(self)
        self._settings, self._pools = Rows(classes="pane minor quiet"), Rows(classes="pane least quiet")
        self._segments = Rows(id="segments", classes="pane")
        self._about_text = Drawn()

    def panes(self) -> ComposeResult:
        for title, rows in (("Settings", self._settings), ("Pools", self._pools), ("Segments", self._segments)):
            rows.border_title = title
            yield rows
        yield self._about_text

    def draw(self) -> None:
        if (diff := self.snapshot.diff) is not None:
            self._settings.show(settings_table(diff, self.palette))
            self._pools.show(pools_table(diff, self.palette))
            palette = self.palette
            self._about_text.show(lambda width: wrapped(self, plain(about_text(diff), palette.muted), width))
            self.background.start(lambda: [segments_table(diff, palette)], self._segments.show)
