"""Counters by the name that `--counter` takes, or from a vocabulary file."""

import os
import re
from functools import cache, lru_cache
from pathlib import Path

import tally_engine as tally
from tally_engine.values import unknown
from tally_tui.inputs.disk import Disk, InputError, located, shown

DEFAULT_COUNTER = "cl100k_base"
BUILT_IN = {DEFAULT_COUNTER: tally.cl100k, "o200k_base": tally.o200k}
_BUDGET_TOKENS, _HF, _BYTE_BPE = "budget-tokens", "hf", "byte-bpe"
_WANTED_AFTER = {_HF: "REPO-OR-FOLDER", _BYTE_BPE: "FILE"}
COUNTER_NAMES = (*BUILT_IN, "estimate@4", _BUDGET_TOKENS, f"{_HF}:", f"{_BYTE_BPE}:")

_ESTIMATE = re.compile(r"estimate@([1-9][0-9]{0,8})")
_REPOSITORY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def parse_counter(text: str, folder: Path = Path()) -> str:
    """What `load_counter` takes. A file or folder in `text` is relative to `folder`. Nothing is loaded."""
    name, colon, rest = text.strip().partition(":")
    name = name.lower()
    if name in _WANTED_AFTER:
        if not rest or "\0" in rest:
            raise InputError(f"expected {name}:{_WANTED_AFTER[name]}, not {text!r}")
        path = folder / os.path.expanduser(rest)
        if name == _BYTE_BPE:
            return f"{name}:{path}"
        if _REPOSITORY.fullmatch(rest) and not os.path.exists(path):
            return f"{name}:{rest}"
        # With `./` it stays a folder, and is not asked of the hub, even if it disappears.
        return f"{name}:{os.path.join(os.curdir, path)}"
    if colon or (name not in (*BUILT_IN, _BUDGET_TOKENS) and not _ESTIMATE.fullmatch(name)):
        raise InputError(unknown("counter", text, COUNTER_NAMES))
    return name


def load_counter(counter: str | Path | None, disk: Disk) -> tally.Counter:
    """Only `hf:REPO` may use the network. While its files do not change, a counter is built once."""
    if isinstance(counter, Path):
        data = disk.read(counter)
        with located(shown(counter)):
            return _from_vocabulary(data)
    name, _, rest = parse_counter(counter or DEFAULT_COUNTER).partition(":")
    if name == _HF:
        return _load_model(rest, disk)
    if name == _BYTE_BPE:
        data = disk.read(Path(rest))
        with located(shown(Path(rest))):
            return _from_byte_bpe(data)
    if name == _BUDGET_TOKENS:
        from tally_engine.wire import budget_counter

        return budget_counter()
    estimate = _ESTIMATE.fullmatch(name)
    return tally.estimate(int(estimate[1])) if estimate else BUILT_IN[name]()


@lru_cache(maxsize=2)
def _from_vocabulary(data: bytes) -> tally.Counter:
    return tally.cl100k(tally.parse_vocab(data))


@lru_cache(maxsize=2)
def _from_byte_bpe(data: bytes) -> tally.Counter:
    from tally_engine.wire import parse_byte_bpe

    return parse_byte_bpe(data)


def model_folder(source: str) -> tuple[Path, str]:
    """Where the files of what follows `hf:` lie, and the counter's name in reports."""
    if _REPOSITORY.fullmatch(source):
        return _download(source), f"{_HF}:{source}"
    # A report must not depend on where the folder lies, and separates its fields by spaces.
    return Path(source), f"{_HF}:" + re.sub(r"[\s\ud800-\udfff]", "_", Path(os.path.abspath(source)).name)


def counter_file(name: str) -> tuple[str, Path] | None:
    """The prefix and the path of a counter that is named by a file or folder."""
    prefix, _, rest = name.partition(":")
    return (prefix, Path(rest)) if prefix == _BYTE_BPE or (rest and not _REPOSITORY.fullmatch(rest)) else None


def _load_model(source: str, disk: Disk) -> tally.Counter:
    from tally_engine.wire import HF_FILES

    with located(f"{_HF}:{source}"):
        folder, label = model_folder(source)
        files = tuple((name, data) for name in HF_FILES if (data := disk.read_if_present(folder / name)))
        if not folder.is_dir():
            raise InputError(f"there is no such folder; name the one that holds {HF_FILES[0]}")
        return _from_model_files(files, label)


@lru_cache(maxsize=2)
def _from_model_files(files: tuple[tuple[str, bytes], ...], name: str) -> tally.Counter:
    from tally_engine.wire import hf_counter

    return hf_counter(dict(files), name)


@cache
def _download(repository: str) -> Path:
    """The folder in the hub's cache that holds the tokenizer files. Offline, the client uses what it has."""
    from tally_engine.wire import HF_FILES

    try:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]
    except ImportError:
        raise InputError('a model from the hub needs the extra hf: pip install ".[hf]"') from None
    # They would be drawn over the inspector.
    disable_progress_bars()
    try:
        return Path(snapshot_download(repository, allow_patterns=list(HF_FILES)))
    # The client lets its HTTP library's errors through, and that library differs between its versions.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise InputError(
            f"it is no folder here, and its tokenizer files could not be fetched ({cause}); "
            f"check the name, log in with `hf auth login` if the model is gated, or give a folder with {HF_FILES[0]}"
        ) from error
