"""A Python program that gives the plan on screen."""

from collections.abc import Iterator
from pathlib import Path

from tally_engine import Segment
from tally_engine.counting.bpe import as_text
from tally_screens.model.whatif import WhatIf
from tally_tui.inputs.counters import BUILT_IN, DEFAULT_COUNTER
from tally_tui.session import Session

_OPTIONS = ("pool", "score", "overhead", "truncate", "group")


def python_snippet(session: Session, what_if: WhatIf) -> str:
    """Files are read where they lie. Any other text is written into the program."""
    listing = session.fit(what_if)
    assert listing.plan is not None
    assert listing.roster is not None
    config, files = listing.plan.config, session.inputs.files
    segments = [
        f"    tally.{segment.priority}({', '.join(_arguments(segment, files.get(str(segment.id))))}),"
        for segment in listing.plan.segments
    ]
    settings = [f"window={config.window}", f"reserve={config.reserve}", f"truncate={str(config.truncate)!r}"]
    settings += [f"{name}={value!r}" for name in ("pools", "step", "compat") if (value := getattr(config, name))]
    imports, counter = _counter(what_if.counter or session.inputs.settings.counter or DEFAULT_COUNTER)
    lines = [
        "from pathlib import Path",
        "",
        "import tally_engine as tally",
        *imports,
        "",
        "segments = [",
        *segments,
        "]",
        f"counter = {counter}",
        f"config = tally.FitConfig(counter, {', '.join(settings)})",
        "plan = tally.fit_with(config, segments)",
        'print(plan.render(), end="")',
    ]
    return "\n".join(lines) + "\n"


def _arguments(segment: Segment, file: Path | None) -> Iterator[str]:
    yield repr(segment.role)
    text = as_text(segment.data)
    yield _bytes_of(file) if file else repr(segment.data if text is None else text)
    for name in _OPTIONS:
        if value := getattr(segment, name):
            yield f"{name}={str(value) if isinstance(value, str) else value!r}"


def _bytes_of(path: Path) -> str:
    return f"Path({str(path)!r}).read_bytes()"


def _counter(counter: str | Path) -> tuple[list[str], str]:
    if isinstance(counter, Path):
        return [], f"tally.cl100k(tally.load_vocab({str(counter)!r}))"
    if counter in BUILT_IN:
        return [], f"tally.{BUILT_IN[counter].__name__}()"
    return [], f"tally.estimate({counter.partition('@')[2]})"
