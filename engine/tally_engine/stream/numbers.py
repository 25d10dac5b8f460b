"""The grammar of a JSON number, as states that can be left off at any byte."""

import re
from typing import cast

from tally_engine.stream.strings import Run

_DIGITS = b"0123456789"
_GRAMMAR = {
    "start": {b"-": "minus", b"0": "zero", b"123456789": "integer"},
    "minus": {b"0": "zero", b"123456789": "integer"},
    "zero": {b".": "point", b"eE": "e"},
    "integer": {_DIGITS: "integer", b".": "point", b"eE": "e"},
    "point": {_DIGITS: "fraction"},
    "fraction": {_DIGITS: "fraction", b"eE": "e"},
    "e": {b"+-": "sign", _DIGITS: "exponent"},
    "sign": {_DIGITS: "exponent"},
    "exponent": {_DIGITS: "exponent"},
}
_NEXT = {
    state: {byte: target for choices, target in moves.items() for byte in choices} for state, moves in _GRAMMAR.items()
}
_REPEATING = frozenset({"integer", "fraction", "exponent"})
_digit_run = cast(Run, re.compile(rb"[0-9]*").match)

START = "start"
FIRST_BYTES = frozenset(_NEXT[START])
#: The states in which a number may end.
WELL_FORMED = _REPEATING | {"zero"}
#: Bytes that are an error where they cannot extend a number. Any other byte ends it.
NEVER_ENDING = frozenset(_DIGITS + b".eE")


def extend(state: str, data: bytes, at: int) -> tuple[str, int]:
    """The state and the offset after all that continues a number from `at`."""
    size = len(data)
    while at < size and (following := _NEXT[state].get(data[at])):
        state = following
        at = _digit_run(data, at, size).end() if state in _REPEATING else at + 1
    return state, at
