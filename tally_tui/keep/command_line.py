"""The command line that gives the plan on screen."""

import shlex
from collections.abc import Iterator

from tally_engine.advice.wording import score_text
from tally_screens.model.whatif import WhatIf
from tally_tui.session import Session


def command_line(session: Session, what_if: WhatIf) -> str | None:
    """None where flags cannot say it."""
    config, invocation = what_if.config(session.base), session.invocation
    put_back = any(edit.get("left_out") is False for edit in what_if.edits.values())
    unknown_pool = any(edit.get("pool") not in (None, *config.pools) for edit in what_if.edits.values())
    if put_back or unknown_pool or list(config.pools)[: len(session.base.pools)] != list(session.base.pools):
        return None
    paths = [f"./{path}" if path.startswith("-") and path != "-" else path for path in invocation.paths]
    places = {"--record": invocation.record, "--turn": invocation.turn}
    chosen = [word for flag, number in places.items() if number for word in (flag, str(number))]
    return " ".join(
        map(_quoted, ["tally", "fit", *paths, *invocation.flags, *chosen, *what_if_flags(session, what_if)])
    )


def what_if_flags(session: Session, what_if: WhatIf) -> Iterator[str]:
    """Flags that, appended to the session's own, make these changes."""
    base, config = session.base, what_if.config(session.base)
    # A window that no flag or file states follows the reserve, and a request's reserve follows the window.
    linked = session.inputs.settings.window is None and (what_if.window, what_if.reserve) != (None, None)
    if what_if.window is not None or linked:
        yield from ("--window", str(config.window))
    if what_if.reserve is not None or (linked and config.reserve != (session.inputs.settings.reserve or 0)):
        yield from ("--reserve", str(config.reserve))
    for name in ("truncate", "counter", "step"):
        if value := getattr(what_if, name):
            yield from (f"--{name}", str(value))
    for pool, quota in config.pools.items():
        if quota != base.pools.get(pool):
            yield from ("--pool", f"{pool}={quota}")
    for segment_id, edit in what_if.edits.items():
        if (position := session.roster.position_of.get(segment_id)) is None:
            continue
        if "priority" in edit:
            yield from ("--segment-priority", f"@{position}={edit['priority']}")
        if "score" in edit:
            yield from ("--segment-score", f"@{position}={score_text(edit['score'])}")
        if "pool" in edit:
            yield from ("--segment-pool", f"@{position}={edit['pool'] or ''}")
        if edit.get("left_out"):
            yield from ("--without", f"@{position}")


def _quoted(word: str) -> str:
    """A pasted control character would act before the shell saw the quotes, so it is spelled out."""
    if word.replace("\n", "").isprintable():
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape")
    return "$'" + "".join(chr(b) if 32 <= b < 127 and chr(b) not in "\\'" else f"\\x{b:02x}" for b in data) + "'"
