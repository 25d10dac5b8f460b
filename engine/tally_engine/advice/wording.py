"""Small pieces of English that explanations, fixes and screens share."""

from collections.abc import Sequence

from tally_engine.assembly.plan import Plan

_MOST_LISTED = 3


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def ordinal(number: int) -> str:
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{suffix}"


def score_text(score: float) -> str:
    """The shortest text that reads back as this very score."""
    return repr(score).removesuffix(".0")


def named(plan: Plan, index: int) -> str:
    return f"#{index} {plan.segments[index].role}"


def listed(plan: Plan, indexes: Sequence[int]) -> str:
    names = ", ".join(named(plan, index) for index in indexes[:_MOST_LISTED])
    more = len(indexes) - _MOST_LISTED
    return f"{names} and {more:,} more" if more > 0 else names
