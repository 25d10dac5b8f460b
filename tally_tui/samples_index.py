"""The samples that come with tally."""

import os
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

from tally_engine.reading import InputError, located, shown
from tally_screens.samples import Sample
from tally_tui.inputs.invocation import Invocation

_PACKAGE = Path(__file__).parent
# A wheel holds them inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "samples" if (_PACKAGE / "samples").is_dir() else _PACKAGE.parent / "samples"


def samples() -> list[Sample]:
    index = tomllib.loads((FOLDER / "index.toml").read_text(encoding="utf-8"))
    return [Sample(Path(path).parent.name, about, shown(FOLDER / path)) for path, about in index.items()]


def is_sample(path: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(FOLDER))


def copy_sample(sample: Path, folder: Path, invocation: Invocation) -> Invocation:
    """Copy a sample's folder to a new one, and give the invocation that opens the copy."""

    def moved(name: str) -> str:
        inside = os.path.relpath(os.path.realpath(name), os.path.realpath(sample))
        return name if inside.startswith(os.pardir) else str(folder / inside)

    with located(shown(folder)):
        if is_sample(folder):
            raise InputError("this is among the samples; name a folder of your own")
        # Installed files may be read-only, so their modes are not copied.
        shutil.copytree(sample, folder, copy_function=shutil.copyfile)
    source = invocation.policy_source
    return replace(invocation, paths=tuple(map(moved, invocation.paths)), policy_source=source and moved(source))
