"""The first screen of a newcomer who named no files."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen

from tally_screens.drawing.columns import Column, Table, plain
from tally_screens.intents import Open
from tally_screens.theming import palette_of
from tally_screens.widgets.drawn import Drawn
from tally_screens.widgets.key_bar import KeyBar
from tally_screens.widgets.rows import Rows
from tally_screens.widgets.strips import wrapped


class Sample(NamedTuple):
    name: str
    about: str
    path: str


class SamplesScreen(Screen[None]):
    BINDINGS = [Binding("enter", "choose", "Open"), Binding("q", "app.quit", "Quit")]

    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        self._samples = samples
        self._welcome, self._rows, self._place = Drawn(classes="welcome"), Rows(classes="pane"), Drawn()

    def compose(self) -> ComposeResult:
        self._rows.set_title("Samples · esc comes back here")
        yield from (self._welcome, self._rows, self._place, KeyBar())

    def on_mount(self) -> None:
        palette = palette_of(self.app)
        lines = [
            Text.assemble(("tally", f"bold {palette.accent}"), " shows what fits in a token budget, and why."),
            Text("There is no tally.toml here. Open a sample, or run `tally PATH` on your own files.", palette.muted),
        ]
        self._welcome.show(lambda width: [part for line in lines for part in wrapped(self, line, width)])
        columns = [Column("sample", max(len(sample.name) for sample in self._samples)), Column("what it shows")]
        self._rows.show(Table.of(columns, len(self._samples), lambda number: self._samples[number][:2]))
        self._draw_place()

    @on(Rows.Chosen)
    def action_choose(self) -> None:
        self.post_message(Open(self._samples[self._rows.cursor].path))

    @on(Rows.Moved)
    def _draw_place(self) -> None:
        place = plain(f"tally {self._samples[self._rows.cursor].path}", palette_of(self.app).muted)
        self._place.show(lambda _: [place])
