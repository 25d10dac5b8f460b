"""From Rich text to the strips of Textual's Line API."""

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget


def strip(widget: Widget, text: Text, width: int, style: Style | None = None) -> Strip:
    """Exactly `width` cells. Cropping segments is far quicker than truncating a text, or than a `Strip`'s methods."""
    width = max(0, width)
    segments = list(Text.assemble(text).render(widget.app.console))
    if Segment.get_line_length(segments) > width > 0:
        segments = [*Segment.adjust_line_length(segments, width - 1), Segment("…")]
    line = Segment.simplify(Segment.adjust_line_length(segments, width))
    return Strip(Segment.apply_style(line, widget.visual_style.rich_style + style), width)


def wrapped(widget: Widget, text: Text, width: int) -> list[Text]:
    return list(text.wrap(widget.app.console, max(1, width), overflow="fold", tab_size=4))
