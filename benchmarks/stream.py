"""The incremental parser, against parsing the buffer again after each chunk, and beside ijson."""

import json
import random
import time
from collections.abc import Callable
from functools import partial

import ijson
import jiter

from tally_engine import stream

_SIZE = 200_000
_CHUNK = 16
_ROUNDS = 3
_WORDS = "the parser hands over each field as soon as it is certain and never passes a preview off as a result"


def run() -> list[tuple[str, float, str]]:
    rows = []
    shapes = [
        ("records", _records, ">= 30"),
        ("one string", _file, ">= 4"),
        ("one string without escapes", _line, ">= 4"),
    ]
    for shape, make, target in shapes:
        data = make(_SIZE)
        ours, again, other = _best(partial(_tally, data), partial(_jiter, data), partial(_ijson, data))
        rows.append((f"{shape}, times faster than jiter parsing again", again / ours, target))
        rows.append((f"{shape}, times faster than ijson", other / ours, "reported"))
    for shape, make in [("records", _records), ("one string", _file)]:
        for cut, chunk, size in [
            ("1 byte", 1, 5_000),
            ("16 bytes", 16, 20_000),
            ("one piece", 1 << 30, 20_000),
        ]:
            small, large = _best(partial(_tally, make(size), chunk), partial(_tally, make(10 * size), chunk))
            rows.append((f"{shape} fed as {cut}, time for ten times the input", large / small, "<= 12"))
    return rows


def _best(*contenders: Callable[[], None]) -> list[float]:
    """The least time of each. They take turns, so that a busy moment slows them alike."""
    best = [float("inf")] * len(contenders)
    for _ in range(_ROUNDS):
        for position, contender in enumerate(contenders):
            start = time.process_time()
            contender()
            best[position] = min(best[position], time.process_time() - start)
    return best


def _tally(data: bytes, chunk: int = _CHUNK) -> None:
    parser, preview = stream.Parser(), stream.Preview()
    for start in range(0, len(data), chunk):
        for event in parser.feed(data[start : start + chunk]):
            preview.apply(event)
    if not isinstance(parser.finish()[1], stream.Completed):
        raise AssertionError("the document did not complete")


def _jiter(data: bytes) -> None:
    buffer = b""
    for start in range(0, len(data), _CHUNK):
        buffer += data[start : start + _CHUNK]
        jiter.from_json(buffer, partial_mode="trailing-strings")


def _ijson(data: bytes) -> None:
    """Events only: ijson has no string deltas, and no tree is kept here."""
    events = ijson.sendable_list()
    parser = ijson.parse_coro(events)
    for start in range(0, len(data), _CHUNK):
        parser.send(data[start : start + _CHUNK])
        events.clear()
    parser.close()


def _records(size: int) -> bytes:
    generator, items, length = random.Random(size), [], 0
    while length < size:
        item = {
            "id": len(items),
            "title": " ".join(generator.choices(_WORDS.split(), k=5)),
            "price": round(generator.uniform(1, 500), 2),
            "in_stock": generator.random() < 0.5,
            "tags": generator.choices(_WORDS.split(), k=2),
        }
        items.append(item)
        length += len(json.dumps(item)) + len(", ")
    return json.dumps({"items": items}).encode()


def _file(size: int) -> bytes:
    """A call that writes a text file, with a line break every dozen words."""
    words = _text(size).split()
    lines = (" ".join(words[start : start + 12]) for start in range(0, len(words), 12))
    return json.dumps({"content": "\n".join(lines)}).encode()


def _line(size: int) -> bytes:
    return json.dumps({"content": _text(size)}).encode()


def _text(size: int) -> str:
    return " ".join(random.Random(size).choices(_WORDS.split(), k=size // 3))[:size]
