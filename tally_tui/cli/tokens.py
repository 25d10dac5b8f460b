"""`count`, `encode` and `decode`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import tally_engine as tally
from tally_screens.model.safe import visible
from tally_screens.model.whatif import WhatIf
from tally_tui.cli.flags import COUNTER_FLAGS, INPUT_FLAGS, PREAMBLE, command, json_flag
from tally_tui.cli.output import complain, warn, write, write_json, write_users_bytes
from tally_tui.facts import command_notes, provider_count, totals
from tally_tui.inputs.counters import load_counter
from tally_tui.inputs.disk import STDIN, Disk, InputError, located, shown
from tally_tui.inputs.disk import decode as decode_text
from tally_tui.inputs.invocation import Invocation, Settings
from tally_tui.session import Session

_BOUNDLESS = Settings(window=10**15, reserve=0)
_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"})


def _read(invocation: Invocation) -> tuple[Session, tally.Plan]:
    """The inputs whole. Here `--text` and `--file` are the text alone, with no system prompt before it."""
    sources = tuple(source for source in invocation.sources if source is not PREAMBLE)
    session = Session(replace(invocation, sources=sources, settings=_BOUNDLESS.over(invocation.settings)))
    plan = session.plan(_unrationed(session))
    warn(command_notes(session))
    return session, plan


def _unrationed(session: Session) -> WhatIf:
    return WhatIf(quotas=dict.fromkeys(session.inputs.settings.pools, _BOUNDLESS.window))


def _with_tokens(counter: tally.Counter) -> Any:
    if not hasattr(counter, "encode"):
        raise InputError(f"the counter {counter.name} has no tokens to show; choose a vocabulary")
    return counter


def _with_pieces(counter: tally.Counter) -> tally.BpeCounter:
    if not isinstance(counter, tally.BpeCounter):
        raise InputError(f"the counter {counter.name} has no pieces to show; choose cl100k_base or o200k_base")
    return counter


@command(*INPUT_FLAGS)
@json_flag
@click.option("--explain", is_flag=True, help="List each pre-tokenized piece with its count.")
def count(invocation: Invocation, as_json: bool, explain: bool) -> None:
    """Print how many tokens the inputs hold."""
    session, plan = _read(invocation)
    counter, segments, talk = plan.config.counter, plan.segments, session.inputs.talk
    if talk and talk.conversation and not as_json:
        complain("note", " ".join([f"{provider_count(talk) or talk.conversation.label}.", *talk.conversation.reasons]))
    counts = [tokens + segment.overhead for tokens, segment in zip(segments.counts(counter), segments, strict=True)]
    pieces = [piece for segment in segments for piece in _with_pieces(counter).pieces(segment.data)] if explain else []
    # A template may leave out what it has no place for, so a wire can be smaller than its parts.
    listing = session.fit(_unrationed(session))
    total = listing.wire.tokens if listing.wire else sum(counts)
    if total < sum(counts):
        warn([f"this is the wire's count; its parts add up to {sum(counts):,}"])
    if as_json:
        result: dict[str, object] = {"counter": counter.name, "exact": counter.exact, "total": total}
        result["segments"] = [{"role": s.role, "tokens": tokens} for s, tokens in zip(segments, counts, strict=True)]
        if explain:
            result["pieces"] = [{"text": p.data.decode(errors="replace"), "tokens": p.tokens} for p in pieces]
        write_json(result | totals(listing))
    elif explain:
        lines = [f"piece\t{p.tokens}\t{visible(p.data.decode(errors='replace').translate(_ESCAPES))}\n" for p in pieces]
        if overhead := sum(segment.overhead for segment in segments):
            lines.append(f"overhead\t{overhead}\n")
        write("".join(lines) + f"total\t{total}\n")
    else:
        write(f"{total}\n")


@command(*INPUT_FLAGS)
def encode(invocation: Invocation) -> None:
    """Print the token ids, on one line for each segment."""
    session, plan = _read(invocation)
    tokens = _with_tokens(plan.config.counter)
    for segment in session.roster.present:
        write(" ".join(map(str, tokens.encode(segment.data))) + "\n")


@command(*COUNTER_FLAGS, takes_paths=False)
@click.argument("ids", nargs=-1)
@click.option("--text", metavar="IDS", help="The ids as one argument.")
@click.option("--file", type=click.Path(readable=False, path_type=Path), metavar="FILE", help="A file of ids.")
def decode(invocation: Invocation, ids: tuple[str, ...], text: str | None, file: Path | None) -> None:
    """Print the bytes that token ids stand for.

    Without ids, or with -, they are read from standard input.
    """
    disk = Disk()
    typed = " ".join([*(word for word in ids if word != "-"), text or ""])
    if file or "-" in ids or (not ids and text is None):
        data = disk.read(file or STDIN)
        with located(shown(file or STDIN)):
            typed += " " + decode_text(data)
    words = re.findall(r"[^\s,\[\]]+", typed)
    for word in words:
        if not re.fullmatch("[0-9]{1,18}", word):
            raise InputError(f"{word[:40]!r} is no token id")
    write_users_bytes(_with_tokens(load_counter(invocation.settings.counter, disk)).decode(map(int, words)))
