"""The cache misses that a recording's own usage shows, each with its cost and its likely cause."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

from tally_engine.analysis.scores import Place
from tally_engine.analysis.steps import Step
from tally_engine.chat.costs.models import Family, facts_for
from tally_engine.chat.costs.prices import priced
from tally_engine.chat.costs.usage import Charge
from tally_engine.values import Kind

#: Providers round what they cache, so a smaller shortfall is no miss.
_LEAST_TOKENS, _LEAST_SHARE = 1024, 0.1


class Cause(StrEnum):
    IDLE = "idle"
    COMPACTION = "compaction"
    MODEL = "model"
    PREFIX = "prefix"
    UNKNOWN = "unknown"


class Miss(NamedTuple):
    place: Place
    turn: int
    #: What the call before had sent, and this one did not read from the cache.
    tokens: int
    #: It read nothing at all.
    is_complete: bool
    #: US dollars, above what reading those tokens would have cost.
    cost: Decimal | None
    cause: Cause
    #: The seconds since the call before.
    pause: float | None
    #: Where the prefix changed: the id that the segment had in the call before, and its role.
    segment: str | None = None
    role: str | None = None


def misses_in(file: str, steps: Sequence[Step]) -> Iterator[Miss]:
    billed = [(step, step.caching.recorded[0]) for step in steps if step.caching.recorded]
    reading = {charge.model for _, charge in billed if charge.usage.cache_read}
    latest: dict[int, tuple[Step, Charge]] = {}
    for step, charge in billed:
        before, latest[step.line] = latest.get(step.line), (step, charge)
        if before is None or not _was_cached(*before, is_reading=before[1].model in reading):
            continue
        expected = min(before[1].usage.prompt, charge.usage.prompt)
        missed = expected - charge.usage.cache_read
        if missed >= max(_LEAST_TOKENS, _LEAST_SHARE * expected):
            yield _miss(Place(file, step.number), step, charge, *before, missed)


def _was_cached(step: Step, charge: Charge, is_reading: bool) -> bool:
    rules, usage, facts = step.caching.rules, charge.usage, facts_for(charge.model or "")
    if rules.needs_breakpoints or usage.cache_read or usage.cache_write:
        return bool(usage.cache_read or usage.cache_write)
    # Some hosts of open models have no cache, or do not report it.
    return usage.prompt >= rules.minimum and (is_reading or (facts is not None and facts.family is not Family.OPEN))


def _miss(place: Place, step: Step, charge: Charge, before: Step, earlier: Charge, missed: int) -> Miss:
    time, read = step.caching.time, charge.usage.cache_read
    pause = (time - before.caching.time).total_seconds() if time and before.caching.time else None
    has_expired = pause is not None and pause > before.caching.lifetime
    miss = Miss(place, step.turn, missed, not read, _cost(step, charge, missed), Cause.UNKNOWN, pause)
    if charge.model != earlier.model:
        return miss._replace(cause=Cause.MODEL)
    if step.compacted and (read or not has_expired):
        return miss._replace(cause=Cause.COMPACTION)
    if has_expired:
        return miss._replace(cause=Cause.IDLE)
    if step.caching.has_unlogged and read <= step.caching.sizing.head and (read or not step.broken):
        return miss._replace(cause=Cause.PREFIX, segment=Kind.UNLOGGED.value, role=Kind.UNLOGGED.value)
    if step.broken:
        return miss._replace(cause=Cause.PREFIX, segment=step.broken.id, role=step.broken.role)
    return miss


def _cost(step: Step, charge: Charge, missed: int) -> Decimal | None:
    usage, unwritten = charge.usage, min(missed, charge.usage.cache_write)
    hit = usage._replace(
        input=usage.input - (missed - unwritten),
        cache_write=usage.cache_write - unwritten,
        cache_read=usage.cache_read + missed,
    )
    paid, least = (priced(each, step.caching.time) for each in (charge, charge._replace(usage=hit)))
    return None if paid is None or least is None else paid.total - least.total
