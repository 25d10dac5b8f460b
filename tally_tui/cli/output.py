"""What commands print: UTF-8 bytes with LF line ends, whatever the locale."""

import json
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, TextIO

from tally_screens.model.safe import visible, visible_lines

if TYPE_CHECKING:
    from rich.console import Console


def write(output: str | bytes, stream: TextIO | None = None) -> None:
    buffer = (stream or sys.stdout).buffer
    buffer.write(output.encode() if isinstance(output, str) else output)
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


def console() -> "Console":
    """Prints through `write`. A pipe has no width of its own, and gets one that suits a CI log."""
    import os

    from rich.console import Console

    class _Stdout:
        encoding = "utf-8"
        isatty = sys.stdout.isatty
        write = staticmethod(write)

        def flush(self) -> None:
            pass

    width = None if sys.stdout.isatty() or "COLUMNS" in os.environ else 120
    return Console(file=_Stdout(), width=width, markup=False, emoji=False, highlight=False)  # type: ignore[arg-type]
