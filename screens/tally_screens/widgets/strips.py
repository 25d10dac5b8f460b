"""From Rich text to the strips of Textual's Line API."""

from rich.style import Style
from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from tally_screens.drawing.columns import fitted


def strip(widget: Widget, text: Text, width: int, style: Style | None = None) -> Strip:
    segments = fitted(text, width).render(widget.app.console)
    return Strip(segments, width).apply_style(widget.rich_style + style)


def wrapped(widget: Widget, text: Text, width: int) -> list[Text]:
    return list(text.wrap(widget.app.console, max(1, width), overflow="fold", tab_size=4))
