"""`train` and `vocab`."""

import os
import sys
from pathlib import Path

import click

import tally_engine as tally
from tally_screens.model.typed import parse_tokens
from tally_tui.cli.output import warn, write
from tally_tui.inputs.counters import BUILT_IN, load_counter
from tally_tui.inputs.disk import Disk, located


@click.command(context_settings={"ignore_unknown_options": False})
@click.argument("files", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@click.option("--size", required=True, metavar="N", help="The tokens wanted: 256 bytes + merges + specials.")
@click.option("--min-frequency", default=2, type=click.IntRange(0), metavar="N", help="Stop at rarer pairs. Default 2.")
@click.option("--special", multiple=True, metavar="TEXT", help="A literal that is always one token. Repeatable.")
@click.option("--format", "form", default="train", type=click.Choice(["train", "vocab"]), help="Default: train.")
def train(files: tuple[Path, ...], size: str, min_frequency: int, special: tuple[str, ...], form: str) -> None:
    """Learn a vocabulary from files, each one document."""
    with located("--size"):
        wanted = parse_tokens(size)
    disk = Disk()
    documents = [disk.read(path) for path in files]
    merges = max(1, wanted - 256 - len(special))
    with click.progressbar(length=merges, label="merging", file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        training = tally.train(documents, wanted, min_frequency, map(os.fsencode, special), lambda *_: bar.update(1))
    if len(training.vocab) < wanted:
        warn([f"stopped at {len(training.vocab):,} tokens: no pair is left that occurs {max(1, min_frequency)} times"])
    write(tally.render_training(training) if form == "train" else tally.render_vocab(training.vocab))


@click.command(context_settings={"ignore_unknown_options": False})
@click.argument("file", type=click.Path(readable=False))
def vocab(file: str) -> None:
    """Print any vocabulary as tally-vocab v1.

    FILE is a .tiktoken, tally-vocab or tally-train file, or the name cl100k_base or o200k_base.
    """
    counter = load_counter(file if file in BUILT_IN and not os.path.exists(file) else Path(file), Disk())
    assert isinstance(counter, tally.BpeCounter)
    if counter.name != "cl100k_base":
        warn(["tally-vocab v1 does not record a pattern, so the exported file counts with cl100k's"])
    write(tally.render_vocab(counter.vocab))
