"""What commands print: UTF-8 bytes with LF line ends, whatever the locale."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TextIO

from tally_screens.model.safe import visible, visible_lines

if TYPE_CHECKING:
    from rich.text import Text

_WIDTH_OF_A_PIPE = 100


def write(output: str | bytes, stream: TextIO | None = None) -> None:
    buffer = (stream or sys.stdout).buffer
    rest = memoryview(output.encode() if isinstance(output, str) else output)
    # Unbuffered, a full disk or closed pipe takes a part, and only the next write fails.
    while rest:
        rest = rest[buffer.write(rest) :]
    buffer.flush()


def write_lines(lines: Iterable[str]) -> None:
    write("".join(visible(line) + "\n" for line in lines))


def write_users_bytes(data: bytes) -> None:
    """Exact bytes for a file or pipe. A terminal gets them with its controls made visible."""
    write(visible_lines(data.decode(errors="replace")).removesuffix("\n") + "\n" if sys.stdout.isatty() else data)


def write_json(value: object) -> None:
    write(json.dumps(value, indent=2) + "\n")


def complain(level: str, message: str) -> None:
    write(f"{level}: {visible(message)}\n", sys.stderr)


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        complain("warning", message)


def write_texts(draw: Callable[[int], Iterable["Text"]]) -> None:
    """Print what `draw` makes for the width, in colour on a terminal. No line is wrapped or cut."""
    from rich.console import Console

    console = Console(width=None if sys.stdout.isatty() or "COLUMNS" in os.environ else _WIDTH_OF_A_PIPE)
    if console.color_system is None:
        write("".join(text.plain.rstrip() + "\n" for text in draw(console.width)))
        return
    with console.capture() as capture:
        for text in draw(console.width):
            console.print(text, soft_wrap=True)
    write(capture.get())
