"""The colours, glyphs and words that mean the same everywhere."""

from dataclasses import dataclass

from rich.text import Text

from tally_engine import Action
from tally_screens.model.safe import visible

#: None is a segment that is left out.
FATES = {
    Action.KEPT: ("✓", "kept"),
    Action.TRUNCATED: ("✂", "cut"),
    Action.DROPPED: ("✗", "dropped"),
    None: ("–", "left out"),
}
FATE_WIDTH = 10
#: For a table that may have the longest form, `duplicate`.
FORM_WIDTH = 11


@dataclass(frozen=True)
class Palette:
    """Rich styles. The defaults are the terminal's own colours, for output outside the app."""

    good: str = "green"
    warning: str = "yellow"
    bad: str = "red"
    accent: str = "blue"
    muted: str = "dim"
    alarm: str = "bold reverse red"
    caution: str = "reverse yellow"
    #: Backgrounds that tell neighbouring tokens apart.
    tints: tuple[str, ...] = ("", "reverse")
    #: Colours that tell the layers of a chart apart. There are none where colour cannot be relied on.
    layers: tuple[str, ...] = ()

    def solid(self, pattern: str) -> str:
        """A pattern only does the work of a colour that is missing."""
        return "█" if self.layers else pattern

    def of(self, action: Action | None) -> str:
        styles = {Action.KEPT: self.good, Action.TRUNCATED: self.warning, Action.DROPPED: self.bad, None: self.muted}
        return styles[action]

    def fate(self, action: Action | None, form: str | None = None) -> Text:
        """A reduction is known by its form, and any of the caller's own as `own`."""
        glyph, word = FATES[action]
        return Text(f"{glyph} {visible(form.partition(':')[0]) if form else word}", self.of(action))

    def verdict(self, passed: bool | None, words: tuple[str, str] = ("passed", "failed")) -> Text:
        if passed is None:
            return Text("? not checked", self.muted)
        return Text(f"✓ {words[0]}", self.good) if passed else Text(f"✗ {words[1]}", f"bold {self.bad}")
