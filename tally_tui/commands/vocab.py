"""`train` and `vocab`."""

import os
import sys
from pathlib import Path

import click

import tally_engine as tally
from tally_engine import load_counter
from tally_engine.reading import InputError, located, parse_tokens
from tally_tui.commands.output import warn, write
from tally_tui.inputs.disk import Disk

_BUNDLED = ("cl100k_base", "o200k_base")

_BYTE_BPE = "byte-bpe"
#: 256 bytes, BOS and EOS.
_BYTE_BPE_BASE = 258
_BYTE_BPE_MERGES = 64
_FORMS = click.Choice(["train", "vocab", _BYTE_BPE])


@click.command(context_settings={"ignore_unknown_options": False})
@click.argument("files", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@click.option(
    "--size", metavar="N", help="The tokens wanted: 256 bytes + merges + specials. For byte-bpe, default 322."
)
@click.option("--min-frequency", default=2, type=click.IntRange(0), metavar="N", help="Stop at rarer pairs. Default 2.")
@click.option("--special", multiple=True, metavar="TEXT", help="A literal that is always one token. Repeatable.")
@click.option("--format", "form", default="train", type=_FORMS, help="Default: train.")
def train(files: tuple[Path, ...], size: str | None, min_frequency: int, special: tuple[str, ...], form: str) -> None:
    """Learn a vocabulary from files, each one document.

    The format byte-bpe, for --counter byte-bpe:FILE, has no pre-tokenization and two specials: BOS and EOS.
    """
    if size is None and form != _BYTE_BPE:
        raise InputError("train needs --size N")
    if special and form == _BYTE_BPE:
        raise InputError("--special: a byte BPE has no specials but BOS and EOS")
    with located("--size"):
        wanted = _BYTE_BPE_BASE + _BYTE_BPE_MERGES if size is None else parse_tokens(size)
    merges = wanted - (_BYTE_BPE_BASE if form == _BYTE_BPE else 256 + len(special))
    if merges < 0 and form == _BYTE_BPE:
        raise InputError(f"--size: a byte BPE has at least {_BYTE_BPE_BASE} tokens: 256 bytes, BOS and EOS")
    disk = Disk()
    documents = [disk.read(path) for path in files]
    with click.progressbar(
        length=max(1, merges), label="merging", file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as bar:
        if form == _BYTE_BPE:
            from tally_engine.wire import train_byte_bpe

            counter = train_byte_bpe(documents, merges, min_frequency, lambda *_: bar.update(1))
            learnt, rendered = counter.vocab_size, counter.render()
        else:
            training = tally.train(
                documents, wanted, min_frequency, map(os.fsencode, special), lambda *_: bar.update(1)
            )
            learnt = len(training.vocab)
            rendered = tally.render_training(training) if form == "train" else tally.render_vocab(training.vocab)
    if learnt < wanted:
        warn([f"stopped at {learnt:,} tokens: no pair is left that occurs {max(1, min_frequency)} times"])
    write(rendered)


@click.command(context_settings={"ignore_unknown_options": False})
@click.argument("file", type=click.Path(readable=False))
def vocab(file: str) -> None:
    """Print any vocabulary as tally-vocab v1.

    FILE is a .tiktoken, tally-vocab or tally-train file, or the name cl100k_base or o200k_base.
    """
    counter = load_counter(file if file in _BUNDLED and not os.path.exists(file) else Path(file), Disk())
    assert isinstance(counter, tally.BpeCounter)
    if counter.name != "cl100k_base":
        warn(["tally-vocab v1 does not record a pattern, so the exported file counts with cl100k's"])
    write(tally.render_vocab(counter.vocab))
