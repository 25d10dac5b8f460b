"""Lines that are drawn for the width they get."""

from collections.abc import Callable, Sequence

from rich.text import Text
from textual.geometry import Size
from textual.strip import Strip
from textual.widget import Widget

from tally_screens.widgets.strips import strip

Draw = Callable[[int], Sequence[Text]]


class Drawn(Widget):
    """Unlike `Static`, it asks for a new layout only when its number of lines changes."""

    _draw: Draw = staticmethod(lambda _: ())
    _lines: Sequence[Text] = ()
    _width = 0

    def show(self, draw: Draw) -> None:
        height, self._draw = len(self._lines), draw
        self._lines = draw(self._width) if self._width else ()
        self.refresh(layout=len(self._lines) != height or not self._width)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines_at(width))

    def render_line(self, y: int) -> Strip:
        lines = self._lines_at(self.size.width)
        return strip(self, lines[y] if y < len(lines) else Text(), self.size.width)

    def _lines_at(self, width: int) -> Sequence[Text]:
        if width != self._width:
            self._width, self._lines = width, self._draw(width)
        return self._lines
