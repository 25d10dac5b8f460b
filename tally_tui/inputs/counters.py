"""Counters by the name that `--counter` takes, or from a vocabulary file."""

import re
from functools import lru_cache
from pathlib import Path

import tally_engine as tally
from tally_engine.values import unknown
from tally_tui.inputs.disk import Disk, InputError, located, shown

DEFAULT_COUNTER = "cl100k_base"
BUILT_IN = {DEFAULT_COUNTER: tally.cl100k, "o200k_base": tally.o200k}
_ESTIMATE = re.compile(r"estimate@([1-9][0-9]{0,8})")
COUNTER_NAMES = (*BUILT_IN, "estimate@4")


def parse_counter(text: str) -> str:
    """The counter's name as reports spell it. No vocabulary is loaded."""
    name = text.strip().lower()
    if name not in BUILT_IN and not _ESTIMATE.fullmatch(name):
        raise InputError(unknown("counter", text, COUNTER_NAMES))
    return name


def load_counter(counter: str | Path | None, disk: Disk) -> tally.Counter:
    if isinstance(counter, Path):
        data = disk.read(counter)
        with located(shown(counter)):
            return _from_vocabulary(data)
    name = parse_counter(counter or DEFAULT_COUNTER)
    estimate = _ESTIMATE.fullmatch(name)
    return tally.estimate(int(estimate[1])) if estimate else BUILT_IN[name]()


@lru_cache(maxsize=2)
def _from_vocabulary(data: bytes) -> tally.Counter:
    return tally.cl100k(tally.parse_vocab(data))
