"""The samples that come with tally."""

import tomllib
from pathlib import Path

from tally_screens.samples import Sample
from tally_tui.inputs.disk import shown

_PACKAGE = Path(__file__).parent
# A wheel holds them inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "samples" if (_PACKAGE / "samples").is_dir() else _PACKAGE.parent / "samples"


def samples() -> list[Sample]:
    index = tomllib.loads((FOLDER / "index.toml").read_text(encoding="utf-8"))
    return [Sample(Path(path).parent.name, about, shown(FOLDER / path)) for path, about in index.items()]
