"""Changes that lie over the files."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self, TypedDict

from tally_engine import Change, Counter, FitConfig, Fix, Priority, Segment, Strategy
from tally_engine.advice.wording import score_text


class Edit(TypedDict, total=False):
    """What is changed about one segment. A pool of None takes it out of its pool."""

    priority: Priority
    score: float
    pool: str | None
    left_out: bool


@dataclass(frozen=True)
class WhatIf:
    """None, or absence from a map, means "as the files have it". Segments go by id, not by row."""

    window: int | None = None
    reserve: int | None = None
    truncate: Strategy | None = None
    #: A name that `--counter` takes.
    counter: str | None = None
    #: A step of 1 is as good as none.
    step: int | None = None
    #: A quota of None removes the pool, and its segments then have none.
    quotas: Mapping[str, int | None] = field(default_factory=dict)
    pool_order: tuple[str, ...] = ()
    edits: Mapping[str, Edit] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self != WhatIf()

    def config(self, base: FitConfig, counter: Counter | None = None, *, check: bool = True) -> FitConfig:
        """`base` with these changes. Unless `check` is off, a reserve that fills the window is a `ConfigError`."""
        window = base.window if self.window is None else self.window
        reserve = base.reserve if self.reserve is None else self.reserve
        quotas = {**base.pools, **self.quotas}
        order = dict.fromkeys([*self.pool_order, *quotas])
        return replace(
            base,
            counter=counter or base.counter,
            window=window if check else max(window, reserve + 1),
            reserve=reserve,
            truncate=self.truncate or base.truncate,
            step=self.step or base.step,
            pools={pool: quota for pool in order if (quota := quotas.get(pool)) is not None},
        )

    def with_quota(self, pool: str, quota: int | None) -> Self:
        return replace(self, quotas={**self.quotas, pool: quota})

    def with_edit(self, segment_id: str, edit: Edit) -> Self:
        return replace(self, edits={**self.edits, segment_id: self.edits.get(segment_id, Edit()) | edit})

    def with_fix(self, fix: Fix, segment: Segment) -> Self:
        return reduce(lambda so_far, change: so_far._with_change(change, segment), fix.changes, self)

    def _with_change(self, change: Change, segment: Segment) -> Self:
        match change:
            case Change("quota", int(quota)) if segment.pool is not None:
                return self.with_quota(segment.pool, quota)
            case Change("priority", Priority() as priority):
                return self.with_edit(str(segment.id), Edit(priority=priority))
            case Change("score", int(score) | float(score)):
                return self.with_edit(str(segment.id), Edit(score=score))
            case Change("window", int(window)):
                return replace(self, window=window)
        return replace(self, reserve=int(change.value))

    def without_no_ops(self, base: FitConfig, counter: str | None, originals: Mapping[str, Edit]) -> Self:
        """Only what differs from the files. `originals` has the edited segments as the files give them."""
        edits = {}
        for segment_id, edit in self.edits.items():
            original = originals.get(segment_id, Edit())
            differences: Any = {name: value for name, value in edit.items() if (name, value) not in original.items()}
            if differences:
                edits[segment_id] = differences
        in_file_order = self.config(base).pools == replace(self, pool_order=()).config(base).pools
        return replace(
            self,
            window=None if self.window == base.window else self.window,
            reserve=None if self.reserve == base.reserve else self.reserve,
            truncate=None if self.truncate is base.truncate else self.truncate,
            counter=None if self.counter == counter else self.counter,
            step=None if self.step == (base.step or 1) else self.step,
            quotas={pool: quota for pool, quota in self.quotas.items() if quota != base.pools.get(pool)},
            pool_order=() if in_file_order else self.pool_order,
            edits=edits,
        )

    def described(self, base: FitConfig) -> Iterator[str]:
        """Each change in a few words."""
        for name, value in (("window", self.window), ("reserve", self.reserve)):
            if value is not None:
                yield f"{name} {getattr(base, name):,} → {value:,}"
        if self.truncate:
            yield f"strategy {base.truncate} → {self.truncate}"
        if self.counter:
            yield f"counter {base.counter.name} → {self.counter}"
        if self.step:
            yield f"step {self.step:,}"
        for pool, quota in self.quotas.items():
            was = f"{base.pools[pool]:,} →" if pool in base.pools else "added with"
            yield f"pool {pool} removed" if quota is None else f"pool {pool} {was} {quota:,}"
        if self.pool_order:
            yield "pool order changed"
        for segment_id, edit in self.edits.items():
            yield f"{segment_id} {', '.join(_described_edit(edit))}"


def _described_edit(edit: Edit) -> Iterator[str]:
    if "priority" in edit:
        yield edit["priority"]
    if "score" in edit:
        yield f"score {score_text(edit['score'])}"
    if "pool" in edit:
        yield f"in pool {edit['pool']}" if edit["pool"] else "in no pool"
    if "left_out" in edit:
        yield "left out" if edit["left_out"] else "put back"
