"""The form `index`: the paths, identifiers and figures that a text held, less those that newer text holds too."""

import re

from tally_engine.cuts.form import Form, Severity, Text, marker

_MOST_BYTES = 1200
#: So short a text says more than its index would, at about the same cost.
_TOO_SHORT = 64
_LONGEST_NAME = 120
_ONLY_WORDS = re.sub(rb"[^\w./@-]", b" ", bytes(range(256)))
# A plain word is no name. It needs a digit, a separator, or a capital after a small letter.
_NAME = re.compile(rb"[0-9_/]|\w\.\w|[a-z][A-Z]")
_FIGURE = re.compile(rb"[0-9.,:/-]+(?:m?s)?")
_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{4}|[^/])")
_LINE_NUMBER = re.compile(rb"\n *[0-9]+(?=\xe2\x86\x92|\t|[:-])")


def names_in(data: bytes) -> tuple[bytes, ...]:
    """Each once, in the order in which they first stand."""
    # In JSON, the n of a line break would join the name that follows it.
    data = _ESCAPE.sub(b" ", data) if data.startswith((b'{"', b"[{")) else data
    words = dict.fromkeys(_LINE_NUMBER.sub(b"\n", b"\n" + data).translate(_ONLY_WORDS).split())
    names = [name for word in filter(_NAME.search, words) if 3 <= len(name := word.rstrip(b".-")) <= _LONGEST_NAME]
    return tuple(dict.fromkeys(names))


def is_figure(name: bytes) -> bool:
    return _FIGURE.fullmatch(name) is not None


def reduce(text: Text) -> list[bytes] | None:
    if text.tokens <= _TOO_SHORT:
        return None
    names = [name for name in (text.names or names_in)(text.data) if name not in text.newer_names]
    chosen, room = set(), _MOST_BYTES
    # Figures say the least without their sentence, so they are the first to go.
    for name in sorted(names, key=is_figure):
        if (room := room - len(name) - 1) < 0:
            break
        chosen.add(name)
    more = f" and {len(names) - len(chosen)} more" if len(chosen) < len(names) else ""
    head = marker(f"{text.subject} omitted, {text.tokens} tokens{f'; it held these names{more}' if names else ''}")
    return [head, *([b"\n" + b" ".join([name for name in names if name in chosen])] if names else [])]


FORM = Form("index", "the paths, identifiers and figures that no newer text holds", Severity.INDEX, reduce)
