"""Checking a parsed table against its fields, with errors in the user's terms."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from tally_engine import TallyError
from tally_engine.values import unknown

_Table = TypeVar("_Table", bound=msgspec.Struct)
_Raw = TypeVar("_Raw")
_Value = TypeVar("_Value")

_TYPE_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "object": "a table",
    "array": "a list",
}


class FieldError(TallyError):
    """A fault at one key of a table. The reader of the file knows which line that is."""

    def __init__(self, key: str | None, cause: str) -> None:
        super().__init__(cause)
        self.key = key


def checked(table: object, shape: type[_Table]) -> _Table:
    if isinstance(table, Mapping):
        for key in table:
            if key not in shape.__struct_fields__:
                raise FieldError(key, unknown("key", key, shape.__struct_fields__))
    try:
        return msgspec.convert(table, shape)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$.")
        key = re.split(r"\W", path)[0] or None
        cause = re.sub(r"`([^`]*)`", _in_words, cause).replace("Object missing required field", "missing the key")
        raise FieldError(key, (f"{key}: " if key else "") + cause[0].lower() + cause[1:]) from None


def parsed(key: str, raw: _Raw | None, parse: Callable[[_Raw], _Value]) -> _Value | None:
    try:
        return None if raw is None else parse(raw)
    except TallyError as error:
        raise FieldError(key, f"{key}: {error}") from None


def _in_words(match: re.Match[Any]) -> str:
    types = [name for name in match[1].split(" | ") if name != "null"] or ["null"]
    if "float" in types and "int" in types:
        types.remove("int")
    return " or ".join(_TYPE_WORDS.get(name, name if name == "null" else repr(name)) for name in types)
