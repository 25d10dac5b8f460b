"""A table with a cursor that draws only the rows in view."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.content import Content
from textual.geometry import Size, clamp
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from tally_screens.drawing.columns import Table
from tally_screens.model.safe import visible
from tally_screens.theming import palette_of
from tally_screens.widgets.strips import strip

_GUTTER = 2
_MOST_ROWS_KEPT = 500


class Rows(ScrollView, can_focus=True, inherit_bindings=False):
    """With the class `quiet`, its cursor shows only while it has the focus."""

    COMPONENT_CLASSES = {"rows--cursor"}
    BINDINGS = [
        Binding("down,j", "move(1)", "Down", show=False),
        Binding("up,k", "move(-1)", "Up", show=False),
        Binding("pagedown", "page(1)", "Page down", show=False),
        Binding("pageup", "page(-1)", "Page up", show=False),
        Binding("home,g", "jump(0)", "First", show=False),
        Binding("end,G", "jump(-1)", "Last", show=False),
    ]

    @dataclass
    class Moved(Message):
        """The user moved the cursor."""

        rows: "Rows"

        @property
        def control(self) -> "Rows":
            return self.rows

    class Chosen(Moved):
        """The user double-clicked a row."""

    table = Table.of_lines([])
    cursor = 0
    _title = ""
    #: By row and width, so that scrolling draws only what comes into view.
    _drawn: dict[tuple[int, int], tuple[Text, Strip]] = {}

    def show(self, table: Table, cursor: int | None = None, *, scrolls_along: bool = True) -> None:
        """With `cursor`, the view moves along, so that the selected row keeps its place on the screen."""
        was, before, drawn = self.cursor, self.table, self._drawn
        self.table, self._drawn = table, {}
        self.cursor = clamp(was if cursor is None else cursor, 0, max(0, table.size - 1))
        self.virtual_size = Size(1, max(1, table.size) + self._heading_lines)
        if self.cursor != was:
            self._scroll_to_row(self.scroll_offset.y + (self.cursor - was) * scrolls_along)
            self.call_after_refresh(self._reveal_cursor)
        if self.cursor == was and drawn and table.size >= before.size:
            self._refresh_what_differs(drawn)
        else:
            self.refresh()

    def set_title(self, title: str) -> None:
        """Setting `border_title` repaints every row, even if the title is the same."""
        if title != self._title:
            self._title, self.border_title = title, Content(visible(title))

    def move_to(self, row: int) -> None:
        row = clamp(row, 0, max(0, self.table.size - 1))
        if row != self.cursor:
            was, self.cursor = self.cursor, row
            self.post_message(self.Moved(self))
            for changed in (was, row):
                self.refresh_line(changed + self._heading_lines)
        self._reveal_cursor()

    def centre(self) -> None:
        """Show the rows around the cursor, from the top if the cursor is on the first page."""
        rows = self._rows_in_view
        self._scroll_to_row(0 if self.cursor < rows - 1 else self.cursor - rows // 2)

    def move_to_next(self, rows: Sequence[int], direction: int) -> bool:
        """Go to the next of the ascending `rows`, round the end if need be. False if there are none."""
        if rows:
            at = bisect_right(rows, self.cursor) if direction > 0 else bisect_left(rows, self.cursor) - 1
            self.move_to(rows[at % len(rows)])
        return bool(rows)

    def action_move(self, rows: int) -> None:
        self.move_to(self.cursor + rows)

    def action_page(self, pages: int) -> None:
        self.move_to(self.cursor + pages * self._rows_in_view)

    def action_jump(self, row: int) -> None:
        self.move_to(row % max(1, self.table.size))

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and 0 <= offset.y - self._heading_lines < self.table.size - self.scroll_offset.y:
            self.move_to(offset.y - self._heading_lines + self.scroll_offset.y)
            if event.chain == 2:
                self.post_message(self.Chosen(self))

    def on_resize(self) -> None:
        self._reveal_cursor()

    def render_line(self, y: int) -> Strip:
        width, table = self.scrollable_content_region.width, self.table
        muted = palette_of(self.app).muted
        number = y - self._heading_lines + self.scroll_offset.y
        if y == 0 and table.size and table.heading:
            return strip(self, Text.assemble("  ", table.heading(width - _GUTTER), style=muted), width)
        if number >= table.size:
            return strip(self, Text(f"  {table.empty}" if y == 0 else "", muted), width)
        if (number, width) not in self._drawn:
            if len(self._drawn) > _MOST_ROWS_KEPT:
                self._drawn = {}
            self._drawn[number, width] = self._with_strip(table.row(number, width - _GUTTER), width)
        row, line = self._drawn[number, width]
        if number != self.cursor or (self.has_class("quiet") and not self.has_focus):
            return line
        highlight = Style(bgcolor=self.get_component_rich_style("rows--cursor").bgcolor)
        return strip(self, Text.assemble("▶ ", row), width, highlight)

    def _refresh_what_differs(self, drawn: dict[tuple[int, int], tuple[Text, Strip]]) -> None:
        width, top = self.scrollable_content_region.width, self.scroll_offset.y
        self.refresh_lines(top, self._heading_lines)
        for number in range(top, min(top + self._rows_in_view, self.table.size)):
            old = drawn.get((number, width))
            row = self.table.row(number, width - _GUTTER)
            self._drawn[number, width] = (
                old if old and (old[0], old[0].style) == (row, row.style) else self._with_strip(row, width)
            )
            if self._drawn[number, width] is not old:
                self.refresh_line(number + self._heading_lines)

    def _with_strip(self, row: Text, width: int) -> tuple[Text, Strip]:
        return row, strip(self, Text.assemble("  ", row), width)

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._drawn = {}

    @property
    def _heading_lines(self) -> int:
        return int(self.table.heading is not None and self.table.size > 0)

    @property
    def _rows_in_view(self) -> int:
        return max(1, self.scrollable_content_region.height - self._heading_lines)

    def _reveal_cursor(self) -> None:
        if self.size:
            self._scroll_to_row(clamp(self.scroll_offset.y, self.cursor - self._rows_in_view + 1, self.cursor))

    def _scroll_to_row(self, row: int) -> None:
        self.scroll_to(y=max(0, row), animate=False, immediate=True, force=True)
