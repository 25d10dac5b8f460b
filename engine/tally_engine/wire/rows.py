"""Recognising and checking evidence rows and claims."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real

from tally_engine.wire.errors import RowError
from tally_engine.wire.json_wire import JsonObject, why_unwritable, without_score

_ROWS_LOOKED_AT = 8
#: Members of tally's own segments, of chat messages and of frames.
_OTHER_FORMATS = frozenset({"text", "role", "priority", "token_cost"})


def looks_like_evidence(items: object) -> bool:
    """Whether parsed data starts like a list of evidence rows. It does not check them."""
    if not isinstance(items, Sequence):
        return False
    first = items[:_ROWS_LOOKED_AT]
    if not all(isinstance(item, Mapping) and _OTHER_FORMATS.isdisjoint(item) for item in first):
        return False
    return any("quote" in item or ("id" in item and "score" in item) for item in first)


def checked_rows(rows: Iterable[object]) -> tuple[JsonObject, ...]:
    """Copies of the rows, or a `RowError` for the first that has no score or cannot go on a wire."""
    checked = []
    for position, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise RowError("row", position, f"it must be an object, not {type(row).__name__}")
        if cause := _why_unscored(row) or why_unwritable(without_score(row)):
            raise RowError("row", position, cause)
        checked.append(dict(row))
    return tuple(checked)


def checked_claims(claims: Iterable[object]) -> tuple[JsonObject, ...]:
    """Copies of the claims, or a `RowError` for the first that cannot go on a wire."""
    checked = []
    for position, claim in enumerate(claims):
        if not isinstance(claim, Mapping):
            raise RowError("claim", position, f"it must be an object, not {type(claim).__name__}")
        if cause := why_unwritable(dict(claim)):
            raise RowError("claim", position, cause)
        checked.append(dict(claim))
    return tuple(checked)


def _why_unscored(row: JsonObject) -> str | None:
    if "score" not in row:
        return "it has no score"
    score = row["score"]
    with suppress(OverflowError):
        if isinstance(score, Real) and not isinstance(score, bool) and math.isfinite(score):
            return None
    return f"its score must be a finite number, not {score!r:.40}"
