"""A request as its caller holds it, and the plain JSON that stands for it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tally_engine.chat.editing import edited
from tally_engine.chat.json_values import Path


@dataclass(frozen=True)
class Document:
    #: What would be sent. Paths refer to this.
    json: Any

    def edited(self, removed: Iterable[Path], changed: Mapping[Path, object]) -> Any:
        """The caller's request with these changes, in the types that it came in."""
        return edited(self.json, removed, changed)


def document_of(request: object) -> Document:
    return Document(request)
