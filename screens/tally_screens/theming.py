"""The palette of the current theme."""

from typing import Any

from textual.app import App
from textual.color import Color

from tally_screens.drawing.palette import Palette

_PALETTES: dict[str, Palette] = {}
#: Neighbours differ in lightness as well as in hue, and each shows on a light and on a dark background.
_LAYERS = ("#3b7dd8", "#8fd18a", "#2e9470", "#9a72d0", "#f0a63c", "#d9534f", "#56c4dc", "#a87c55", "#e58fc0")
_ANSI_LAYERS = tuple(f"color({number})" for number in (8, 4, 10, 2, 5, 11, 1, 6, 3, 13))


def palette_of(app: App[Any]) -> Palette:
    if app.theme not in _PALETTES:
        _PALETTES[app.theme] = _from_variables(app.current_theme.to_color_system().generate())
    # Without colours, only the default styles tell tokens and lost text apart.
    return Palette() if app.no_color else _PALETTES[app.theme]


def _from_variables(variables: dict[str, str]) -> Palette:
    if variables["background"].startswith("ansi"):
        return Palette(layers=_ANSI_LAYERS)

    def color(name: str) -> Color:
        return Color.parse(variables[name])

    def washed(name: str, strength: float) -> str:
        return color("background").blend(color(name), strength).hex6

    def on(name: str) -> str:
        return f"bold {color(name).get_contrast_text().hex6} on {color(name).hex6}"

    dark = color("background").brightness < 0.5
    return Palette(
        good=color("text-success").hex6,
        # The theme's own amber is too pale to read on a light background.
        warning=color("text-warning").darken(0 if dark else 0.15).hex6,
        bad=color("text-error" if dark else "error").hex6,
        accent=color("text-primary" if dark else "primary").hex6,
        muted=washed("foreground", 0.6 if dark else 0.7),
        alarm=on("error"),
        caution=on("warning"),
        tints=tuple(f"on {washed(name, 0.35)}" for name in ("primary", "success", "warning", "error")),
        layers=(washed("foreground", 0.25), *_LAYERS),
    )
