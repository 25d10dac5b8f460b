"""`find-logs` on 500 logs of about 1 MB, against `json.loads` on each of their lines."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import ROOT, Row, sample_texts, seconds

_LOGS, _CALLS, _CHARACTERS = 500, 100, 9000


def run() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        first = Path(folder, "0.jsonl")
        first.write_text("".join(json.dumps(record) + "\n" for record in _records()))
        for number in range(1, _LOGS):
            os.link(first, first.with_stem(str(number)))
        alone, _ = _until_first_and_last(first)
        first_row, last_row = _until_first_and_last(Path(folder))
        parsing = seconds(lambda: [len([*map(json.loads, first.read_bytes().splitlines())]) for _ in range(_LOGS)])
    yield "the first row, over that of one log alone", first_row / alone, "<= 2"
    yield "all rows, over parsing their JSON", last_row / parsing, ""


def _records() -> Iterator[dict[str, object]]:
    for number, text in enumerate(sample_texts(_CALLS, _CHARACTERS)):
        reply = {"id": str(number), "model": "claude-sonnet-4-5", "usage": {"input_tokens": 2000 * (number + 1)}}
        for role, message in (("user", {"content": text}), ("assistant", reply | {"content": "Done."})):
            yield {"type": role, "message": message | {"role": role}, "timestamp": "2026-01-01T00:00:00Z"}


def _until_first_and_last(place: Path) -> tuple[float, float]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "tally_tui", "find-logs", str(place)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        _heading, *times = (time.perf_counter() - start for _ in process.stdout)
    return times[0], times[-1]
