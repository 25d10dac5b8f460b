"""Evidence packing, against rendering and encoding every trial afresh."""

import random
import time
from collections.abc import Callable
from typing import Any

import tally_engine as tally
from tally_engine import wire

_WORDS = "the orders database keeps 35 days of backups, and a restore replays archived logs until 02:00 UTC."
_RESERVE = 256
_CASES = [("density", 200, 2048), ("ranked", 1000, 8192)]


def run() -> list[tuple[str, float, str]]:
    tally.cl100k().count("Load the vocabulary before any clock starts.")
    return [
        (
            f"{select} over {size:,} rows, times faster than encoding afresh",
            _speedup(select, size, window),
            ">= 10",
        )
        for select, size, window in _CASES
    ]


def _speedup(select: str, size: int, window: int) -> float:
    rows = _rows(size)
    built_in = wire.EvidenceWire("How long does a restore take?")

    def timed(render: Callable[..., str]) -> tuple[float, wire.Packing]:
        start = time.process_time()
        packing = wire.Evidence(rows, render, tally.cl100k()).pack(select, window, _RESERVE)
        return time.process_time() - start, packing

    # Behind a plain function the wire is opaque, so every trial is rendered and encoded whole.
    afresh, expected = timed(lambda chosen: built_in(chosen))
    seconds, packing = timed(built_in)
    if packing != expected:
        raise AssertionError(f"{select} packs differently when every trial is encoded afresh")
    return afresh / seconds


def _rows(size: int) -> list[dict[str, Any]]:
    generator = random.Random(size)
    return [
        {
            "id": f"doc-{position}",
            "version": generator.randint(1, 20),
            "digest": generator.randbytes(4).hex(),
            "line": generator.randint(1, 900),
            "quote": " ".join(generator.choices(_WORDS.split(), k=generator.randint(8, 80))),
            "score": generator.random(),
        }
        for position in range(size)
    ]
