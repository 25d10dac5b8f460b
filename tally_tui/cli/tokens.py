"""`count`, `encode` and `decode`."""

import re
from dataclasses import replace
from pathlib import Path

import click

import tally_engine as tally
from tally_screens.model.safe import visible
from tally_tui.cli.flags import COUNTER_FLAGS, INPUT_FLAGS, PREAMBLE, command, json_flag
from tally_tui.cli.output import warn, write, write_json, write_users_bytes
from tally_tui.inputs.counters import load_counter
from tally_tui.inputs.disk import STDIN, Disk, InputError, located, shown
from tally_tui.inputs.disk import decode as decode_text
from tally_tui.inputs.invocation import Invocation
from tally_tui.session import Session

_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"})


def _read(invocation: Invocation) -> tuple[tally.Counter, tally.Prepared]:
    """Here `--text` and `--file` are the text alone, with no system prompt before it."""
    session = Session(replace(invocation, sources=tuple(s for s in invocation.sources if s is not PREAMBLE)))
    segments = tally.prepare(session.roster.present)
    warn(session.inputs.notes)
    return load_counter(session.inputs.settings.counter, session.disk), segments


def _with_tokens(counter: tally.Counter) -> tally.BpeCounter:
    if not isinstance(counter, tally.BpeCounter):
        raise InputError(f"the counter {counter.name} has no tokens to show; choose a vocabulary")
    return counter


@command(*INPUT_FLAGS)
@json_flag
@click.option("--explain", is_flag=True, help="List each pre-tokenized piece with its count.")
def count(invocation: Invocation, as_json: bool, explain: bool) -> None:
    """Print how many tokens the inputs hold."""
    counter, segments = _read(invocation)
    counts = [tokens + segment.overhead for tokens, segment in zip(segments.counts(counter), segments, strict=True)]
    pieces = [piece for segment in segments for piece in _with_tokens(counter).pieces(segment.data)] if explain else []
    if as_json:
        result: dict[str, object] = {"counter": counter.name, "exact": counter.exact, "total": sum(counts)}
        result["segments"] = [{"role": s.role, "tokens": tokens} for s, tokens in zip(segments, counts, strict=True)]
        if explain:
            result["pieces"] = [{"text": p.data.decode(errors="replace"), "tokens": p.tokens} for p in pieces]
        write_json(result)
    elif explain:
        lines = [f"piece\t{p.tokens}\t{visible(p.data.decode(errors='replace').translate(_ESCAPES))}\n" for p in pieces]
        if overhead := sum(segment.overhead for segment in segments):
            lines.append(f"overhead\t{overhead}\n")
        write("".join(lines) + f"total\t{sum(counts)}\n")
    else:
        write(f"{sum(counts)}\n")


@command(*INPUT_FLAGS)
def encode(invocation: Invocation) -> None:
    """Print the token ids, on one line for each segment."""
    counter, segments = _read(invocation)
    tokens = _with_tokens(counter)
    for segment in segments:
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
