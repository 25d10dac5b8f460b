"""`pack --all` and `count --all` on a batch of chats, against one tiktoken pass over its text. Times are CPU times."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import ROOT, Row, sample_texts, tiktoken_pass

_FEW, _MANY = 1000, 100_000
_TEXTS_A_RECORD, _CHARACTERS = 2, 700
_COMMANDS = {"count --all": [], "pack --all": ["--limit", "400"]}


def run() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        few, many = (_write(Path(folder, f"{size}.jsonl"), size) for size in (_FEW, _MANY))
        # A child's peak starts from its parent's size, so the texts are not held until the commands are done.
        used = {name: [_used(*name.split(), path, *flags) for path in (few, many)] for name, flags in _COMMANDS.items()}
    texts = list(sample_texts(_MANY * _TEXTS_A_RECORD, _CHARACTERS))
    tiktoken_pass(texts[:10])
    start = time.process_time()
    tiktoken_pass(texts)
    one_pass = time.process_time() - start
    for name, ((_, small), (seconds, large)) in used.items():
        yield f"{name}, {_MANY:,} records, in passes", seconds / one_pass, ""
        yield f"{name}, peak memory for {_MANY:,} records over that for {_FEW:,}", large / small, "<= 1.2"


def _write(path: Path, records: int) -> Path:
    texts = sample_texts(records * _TEXTS_A_RECORD, _CHARACTERS)
    with path.open("w") as file:
        for number in range(records):
            messages = [{"role": role, "content": next(texts)} for role in ("user", "assistant")]
            messages.append({"role": "user", "content": "Go on."})
            body = {"model": "gpt-4o", "messages": messages}
            print(json.dumps({"custom_id": str(number), "url": "/v1/chat/completions", "body": body}), file=file)
    return path


def _used(*arguments: object) -> tuple[float, int]:
    """The seconds and the peak memory of a command."""
    command: Sequence[str] = [sys.executable, "-m", "tally_tui", *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss
