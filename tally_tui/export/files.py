"""Writing a file so that it is either whole or untouched."""

import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path

from tally_engine.reading import InputError, located, shown


def refuse_inputs(path: Path, inputs: Iterable[Path]) -> None:
    with located(shown(path)):
        if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
            raise InputError("this is an input, and inputs are never written to")


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path`, or the file that it links to."""
    with located(shown(path)):
        if path.exists() and not path.is_file():
            raise InputError("this is not a regular file")
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".tally-{secrets.token_hex(8)}")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
