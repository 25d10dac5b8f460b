"""The strip of the screens that exist for the inputs."""

from collections.abc import Container, Sequence

from rich.style import Style
from rich.text import Text

from tally_screens.drawing.palette import Palette
from tally_screens.tabs import Tab


def tab_strip(tabs: Sequence[Tab], current: Tab, taken: Container[str], palette: Palette, width: int) -> Text:
    """As many names as there is room for, then the others' keys. Each part holds the action for a click on it.

    The keys in `taken` mean something else on the current screen, and are not shown.
    """

    def key(tab: Tab) -> str:
        return " " if tab.key in taken and tab is not current else tab.key

    def named(tab: Tab) -> Text:
        click = Style(meta={"action": f"open({tab.module!r})"})
        if tab is current:
            return Text.assemble((f" {tab.key} {tab.name} ", f"bold reverse {palette.accent}"), style=click)
        return Text.assemble(" ", (key(tab), f"bold {palette.warning}"), f" {tab.name} ", style=click)

    def more(others: Sequence[Tab]) -> Text:
        keys = " ".join(filter(str.strip, map(key, others))), f"bold {palette.warning}"
        return Text.assemble(" ", keys, " more ▾", style=Style(meta={"action": "screens"})) if others else Text()

    for number in range(len(tabs), -1, -1):
        others = [tab for tab in tabs[number:] if tab is not current]
        strip = Text.assemble(*(named(tab) for tab in tabs if tab not in others), more(others))
        if strip.cell_len <= width:
            break
    return strip
