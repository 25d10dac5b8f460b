"""The screen, on a pseudo-terminal of 160 by 48, timed from outside by the bytes that it draws."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import tally_engine as tally
from benchmarks import logs
from benchmarks.measuring import ROOT, Row, best, long_text, sample_texts, tiktoken_pass, write_dump
from tally_screens.budget_keys import stepped

_EMPTY_APP = """
from textual.app import App
from textual.widgets import Static
class Empty(App):
    def compose(self):
        yield Static("tally")
Empty().run()
"""
_PATIENCE_SECONDS = 120
_PRESSES = 20


class _Terminal:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def until(self, words: str) -> None:
        seen = b""
        while words.encode() not in seen:
            if not select.select([self._descriptor], [], [], _PATIENCE_SECONDS)[0]:
                raise TimeoutError(f"the screen never showed {words!r}")
            seen = seen[-100:] + os.read(self._descriptor, 1 << 16)

    def rest(self, seconds: float) -> None:
        """Let the app finish drawing, as it could between a person's keys."""
        end = time.perf_counter() + seconds
        while (left := end - time.perf_counter()) > 0:
            if select.select([self._descriptor], [], [], left)[0]:
                os.read(self._descriptor, 1 << 16)

    def press(self, key: str, words: str) -> float:
        self.rest(0.15)
        start = time.perf_counter()
        os.write(self._descriptor, key.encode())
        self.until(words)
        return time.perf_counter() - start

    def moving(self, presses: int = _PRESSES) -> float:
        return median(self.press("jk"[number % 2], f"Why #{1 - number % 2} ") for number in range(presses))


@contextmanager
def _running(*arguments: object) -> Iterator[_Terminal]:
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 48, 160, 0, 0))
    environment = os.environ | {"TERM": "xterm-256color", "COLUMNS": "160", "LINES": "48"}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        try:
            yield _Terminal(ours)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


_tally = partial(_running, "-m", "tally_tui")


def run() -> Iterator[Row]:
    sample = ROOT / "samples/support-bot/tally.toml"
    ratios = (_first_frame("-m", "tally_tui", sample) / _first_frame("-c", _EMPTY_APP) for _ in range(21))
    yield "first frame, against an empty Textual app's", median(ratios), "<= 1.3"
    with TemporaryDirectory() as name:
        yield from _keys(Path(name))
        yield from _appended_turn(Path(name, "log.jsonl"))


def _first_frame(*arguments: object) -> float:
    start = time.perf_counter()
    with _running(*arguments) as terminal:
        terminal.until("tally")
        return time.perf_counter() - start


def _keys(folder: Path) -> Iterator[Row]:
    times = {}
    for segments in (10, 10_000):
        dump, extra = write_dump(folder / "dump.jsonl", list(sample_texts(segments, 365))), folder / "extra.txt"
        extra.write_text("")
        window = 640 if segments == 10 else 655_360
        with _tally(dump, extra, "--window", window) as terminal:
            terminal.until("Why #0 ")
            terminal.rest(1)
            windows = stepped(window, 1, window), window
            stepping = median(terminal.press("+-"[n % 2], f"window {windows[n % 2]:,}") for n in range(_PRESSES))
            doubling = median(terminal.press("><"[n % 2], f"window {window * (2 - n % 2):,}") for n in range(_PRESSES))
            times[segments] = terminal.moving(), stepping, doubling
            if segments > 10:
                (folder / "draft").write_text(long_text(50_000_000))
                (folder / "draft").replace(extra)
                terminal.until("counting")
                counting = terminal.moving(10)
                terminal.until("counting")
    for key, few, many in zip(
        ("a cursor key", "a step of the window", "doubling the window"), *times.values(), strict=True
    ):
        yield f"{key} with ten segments, in milliseconds", few * 1000, ""
        yield f"{key} with 10,000 segments, against ten", many / few, "<= 1.2"
    yield "a cursor key with 10,000 segments while 50 MB are counted, against ten", counting / times[10][0], "<= 1.2"


def _appended_turn(path: Path) -> Iterator[Row]:
    results = logs.results()
    tiktoken_pass(results[:10], tally.o200k)
    one_pass = best(partial(tiktoken_pass, results[: logs.TURNS]), 1)
    for name, compact_every in logs.CASES.items():
        turns, times = list(logs.turns(results, compact_every)), []
        path.write_bytes(b"".join(turns[: logs.TURNS]))
        with _tally(path) as terminal:
            terminal.until(f"of {logs.TURNS:,}, following")
            terminal.rest(1)
            for number, turn in enumerate(turns[logs.TURNS :], logs.TURNS + 1):
                terminal.rest(0.3)
                start = time.perf_counter()
                with path.open("ab") as file:
                    file.write(turn)
                terminal.until(f"of {number:,}, following")
                times.append(time.perf_counter() - start)
        yield f"50 MB log, {name}: from a write to the turn on screen, in passes", median(times) / one_pass, "<= 0.01"
