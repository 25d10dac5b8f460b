"""Where in a document the input stands."""

from dataclasses import dataclass
from typing import Literal

from tally_engine.stream.paths import JsonPath

Inside = Literal["string", "number", "literal", "key", "object", "array", "member", "start", "end"]

_PHRASES = {
    "key": "inside a key of the object at `{path}`",
    "member": "before the value at `{path}`",
    "start": "before the document",
    "end": "after the document",
}


@dataclass(frozen=True)
class Place:
    """`str` says it in English: "inside the string at `$.items[41].title`"."""

    inside: Inside
    path: JsonPath
    #: The outermost array that is open, if any, and how many of its items have ended.
    array: JsonPath | None
    whole_items: int

    def __str__(self) -> str:
        phrase = _PHRASES.get(self.inside, "inside the {inside} at `{path}`")
        return phrase.format(inside=self.inside, path=self.path)
