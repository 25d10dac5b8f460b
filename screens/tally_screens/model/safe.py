"""The one door through which users' text reaches a terminal."""

_CONTROLS = {code: chr(0x2400 + code) for code in range(0x20)} | {0x7F: "␡"}
# C1 controls, line and paragraph separators, and the marks that reorder text have no picture.
_NO_PICTURE = [*range(0x80, 0xA0), 0x061C, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_SURROGATES = range(0xD800, 0xE000)
_ONE_LINE = _CONTROLS | dict.fromkeys([*_NO_PICTURE, *_SURROGATES], "�")
_MANY_LINES = {code: picture for code, picture in _ONE_LINE.items() if chr(code) not in "\t\n"}


def visible(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would obey. Its length stays."""
    return text.translate(_ONE_LINE)


def visible_lines(text: str) -> str:
    """As `visible`, but tabs and line ends stay."""
    return text.replace("\r\n", "\n").translate(_MANY_LINES)
