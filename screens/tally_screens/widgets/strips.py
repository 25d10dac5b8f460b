"""From Rich text to the strips of Textual's Line API."""

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget


def strip(widget: Widget, text: Text, width: int, style: Style | None = None) -> Strip:
    """Exactly `width` cells. Cropping a strip is far quicker than truncating a text that is not ASCII."""
    line = Strip(Text.assemble(text).render(widget.app.console))
    if line.cell_length > width > 0:
        line = Strip.join([line.crop(0, width - 1), Strip([Segment("…")], 1)])
    return line.adjust_cell_length(max(0, width)).simplify().apply_style(widget.visual_style.rich_style + style)


def wrapped(widget: Widget, text: Text, width: int) -> list[Text]:
    return list(text.wrap(widget.app.console, max(1, width), overflow="fold", tab_size=4))
