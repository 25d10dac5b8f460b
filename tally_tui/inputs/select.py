"""Naming segments on a command line: by role, or as `@7`."""

import re
from collections.abc import Sequence

from tally_engine import Segment
from tally_engine.values import unknown
from tally_tui.inputs.disk import InputError

_POSITION = re.compile(r"@(-?[0-9]{1,18})")


def select(selector: str, segments: Sequence[Segment]) -> list[int]:
    """The positions that `selector` names. Naming none is an error that gives the nearest."""
    if match := _POSITION.fullmatch(selector):
        return [checked_index(int(match[1]), segments)]
    positions = [position for position, segment in enumerate(segments) if segment.role == selector]
    if not positions:
        roles = dict.fromkeys(segment.role for segment in segments)
        partial = [role for role in roles if selector and selector.lower() in role.lower()]
        raise InputError(unknown("role", selector, partial or roles))
    return positions


def checked_index(index: int, segments: Sequence[Segment]) -> int:
    if not segments:
        raise InputError(f"there is no segment {index}, nor any other")
    if not 0 <= index < len(segments):
        nearest = 0 if index < 0 else len(segments) - 1
        raise InputError(f"there is no segment {index}; the nearest is {nearest} ({segments[nearest].role})")
    return index
