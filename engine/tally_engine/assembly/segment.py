"""A piece of context that competes for room."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import TypedDict, Unpack

from tally_engine.errors import ConfigError
from tally_engine.values import Priority, Strategy, check_name, check_whole, to_bytes


@dataclass(frozen=True, slots=True, init=False)
class Segment:
    """Bytes with a role and a priority. Its index is its position in the list that is fitted."""

    role: str
    priority: Priority
    data: bytes
    #: The pool whose quota it counts against.
    pool: str | None
    #: Within a priority, the lower score is sacrificed first.
    score: float
    #: Names it across reloads. It is never in a report.
    id: str | None
    #: Framing tokens that it pays while it is in the window.
    overhead: int
    #: Its own strategy, in place of the fit's.
    truncate: Strategy | None
    #: Segments of one group stay or go together.
    group: str | None

    def __init__(
        self,
        role: str,
        priority: Priority | str,
        data: str | bytes,
        pool: str | None = None,
        score: float = 0,
        *,
        id: str | None = None,
        overhead: int = 0,
        truncate: Strategy | str | None = None,
        group: str | None = None,
    ) -> None:
        check_name("role", role)
        if pool is not None:
            check_name("pool name", pool)
        check_whole("overhead", overhead)
        assign = object.__setattr__
        assign(self, "role", role)
        assign(self, "priority", Priority.parse(priority))
        assign(self, "data", to_bytes(data))
        assign(self, "pool", pool)
        assign(self, "score", _checked_score(score))
        assign(self, "id", id)
        assign(self, "overhead", overhead)
        assign(self, "truncate", None if truncate is None else Strategy.parse(truncate))
        assign(self, "group", group)


def _checked_score(score: object) -> float:
    if isinstance(score, int) and not isinstance(score, bool):
        return score
    if isinstance(score, float | Real) and not isinstance(score, bool) and math.isfinite(score):
        return float(score)
    raise ConfigError(f"a score must be a finite number, not {score!r}")


class _Options(TypedDict, total=False):
    pool: str | None
    score: float
    id: str | None
    overhead: int
    truncate: Strategy | str | None
    group: str | None


def pinned(role: str, data: str | bytes, **options: Unpack[_Options]) -> Segment:
    """A segment that is never touched."""
    return Segment(role, Priority.PINNED, data, **options)


def newest(role: str, data: str | bytes, **options: Unpack[_Options]) -> Segment:
    """A segment that is sacrificed last."""
    return Segment(role, Priority.NEWEST, data, **options)


def middle(role: str, data: str | bytes, **options: Unpack[_Options]) -> Segment:
    """A segment that is sacrificed after the oldest and before the newest."""
    return Segment(role, Priority.MIDDLE, data, **options)


def oldest(role: str, data: str | bytes, **options: Unpack[_Options]) -> Segment:
    """A segment that is sacrificed first."""
    return Segment(role, Priority.OLDEST, data, **options)
