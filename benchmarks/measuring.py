"""What the benchmarks share: texts, clocks and the baseline."""

import gc
import json
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from statistics import median

import tiktoken

import tally_engine as tally
from tally_engine.counting.vocab import PATTERNS

#: What was measured, the figure, and its target such as `<= 0.5`.
Row = tuple[str, float, str]
Timer = Callable[[Callable[[], object]], float]

ROOT = Path(__file__).parent.parent
SAMPLE_REQUEST = ROOT / "samples/agent-run/request.json"


def tiktoken_pass(texts: Sequence[str], counter: Callable[[], tally.BpeCounter] = tally.o200k) -> int:
    """The baseline: tiktoken itself over the texts, on one thread."""
    encode = _encoding(counter).encode_ordinary
    return sum(len(encode(text)) for text in texts)


@cache
def _encoding(counter: Callable[[], tally.BpeCounter]) -> tiktoken.Encoding:
    vocab = counter().vocab
    ranks = dict(zip(vocab.tokens, vocab.ranks, strict=True))
    return tiktoken.Encoding(vocab.name, pat_str=PATTERNS[vocab.name], mergeable_ranks=ranks, special_tokens={})


def sample_texts(count: int, size: int) -> Iterator[str]:
    """Texts of about `size` characters, all different, from the sample's prose and code."""
    messages = json.loads(SAMPLE_REQUEST.read_bytes())["messages"]
    lines = [line for message in messages for line in (message["content"] or "").splitlines(keepends=True)]
    lines_each = round(size * len(lines) / sum(map(len, lines)))
    chance = random.Random(1)
    for number in range(count):
        yield f"{number}: " + "".join(chance.choices(lines, k=lines_each))


def long_text(size: int) -> str:
    return next(sample_texts(1, size))


def scored_segments(texts: Sequence[str]) -> list[tally.Segment]:
    """Mixed priorities and scores, with two of every three segments in a pool."""
    chance = random.Random(2)
    return [
        tally.Segment(
            f"s{number}",
            chance.choice(["oldest", "middle", "newest"]),
            text,
            chance.choice([None, "a", "b"]),
            round(chance.random(), 3),
        )
        for number, text in enumerate(texts)
    ]


def write_dump(path: Path, texts: Sequence[str]) -> Path:
    records = (
        {"role": s.role, "priority": s.priority, "score": s.score, "text": s.data.decode()}
        for s in scored_segments(texts)
    )
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def seconds(action: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    gc.collect()
    start = clock()
    action()
    return clock() - start


def cpu_seconds(action: Callable[[], object]) -> float:
    """Of all threads together. Other programs disturb this less."""
    return seconds(action, time.process_time)


def best(action: Callable[[], object], tries: int = 3, timer: Timer = seconds) -> float:
    return min(timer(action) for _ in range(tries))


def ratio(
    action: Callable[[], object], baseline: Callable[[], object], pairs: int = 9, timer: Timer = seconds
) -> float:
    """The median over runs in turn, since a shared machine's speed drifts between one second and the next."""
    return median(timer(action) / timer(baseline) for _ in range(pairs))


def memory_to_open(*arguments: object) -> int:
    """The bytes by which a snapshot of these inputs raises a fresh process's peak above its idle size. Needs Linux."""
    return int(subprocess.check_output([sys.executable, "-m", "benchmarks.peak", *map(str, arguments)], cwd=ROOT))
