"""Fitting segments so that the wire made from them fits, and not only their sum."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace

from tally_engine.assembly.config import AnyLimitConfig, FitConfig
from tally_engine.assembly.fit import fit_with
from tally_engine.assembly.plan import Plan
from tally_engine.assembly.prepared import Prepared, prepare
from tally_engine.assembly.segment import Segment, pinned
from tally_engine.counting.index import Index
from tally_engine.values import to_bytes

Render = Callable[[Plan], str | bytes]

_ROW = "wire"


@dataclass(frozen=True)
class WireFit:
    #: If the wire costs more than its parts, a last, pinned row named `wire` holds the difference.
    plan: Plan
    rendered: bytes = field(repr=False)
    #: The sum of the segments' own counts and overheads.
    parts: int
    #: The count of `rendered`.
    tokens: int
    #: The limit to which the segments were fitted: the input limit, unless it had to be tightened.
    allowance: int

    @property
    def difference(self) -> int:
        return self.tokens - self.parts

    @property
    def fits(self) -> bool:
        """False only if the wire is over the input limit with nothing left to sacrifice."""
        return self.tokens <= self.plan.config.input_limit


def fit_wire(config: FitConfig, segments: Iterable[Segment], render: Render) -> WireFit:
    """Fit `segments`, and tighten until what `render` makes of the plan is within the input limit.

    `render` sees plans of `segments` alone, without the `wire` row.
    """
    prepared = prepare(segments)
    probe = _Search(config, prepared, render).run()
    parts = probe.plan.used
    plan = probe.plan
    # Even an empty segment costs a counter's boundary tokens.
    difference, least = probe.wire.total - parts, config.counter.count(b"")
    if difference >= max(1, least):
        row = pinned(_ROW, b"", id=_ROW, overhead=difference - least)
        # Raising the limit by the row's cost repeats the probe's decisions. The real limit might not:
        # it can seem to have room for a segment whose framing would push the wire over again.
        plan = fit_with(_limited(config, probe.allowance + difference), prepare([*prepared, row], reuse=prepared))

    def refit(other_config: FitConfig, others: Prepared) -> Plan:
        return fit_wire(other_config, prepare(others[: len(prepared)], reuse=others), render).plan

    return WireFit(
        replace(plan, config=config, _refit=refit), probe.wire.data, parts, probe.wire.total, probe.allowance
    )


def _limited(config: FitConfig, limit: int) -> FitConfig:
    return AnyLimitConfig(
        config.counter, limit, 0, config.truncate, config.pools, step=config.step, compat=config.compat
    )


@dataclass(frozen=True)
class _Probe:
    allowance: int
    plan: Plan
    wire: Index


class _Search:
    """Finds an allowance whose wire fits, where either it is full or one token more would not fit."""

    def __init__(self, config: FitConfig, prepared: Prepared, render: Render) -> None:
        self._config = config
        self._limit = config.input_limit
        self._prepared = prepared
        self._render = render
        self._wires: dict[Hashable, Index] = {}

    def run(self) -> _Probe:
        over = probe = self._probe(self._limit)
        # Below the pinned tokens everything that can go has gone, empty segments too.
        floor = probe.plan.pinned - 1
        stride = 1
        while probe.wire.total > self._limit:
            if probe.allowance <= floor:
                return probe
            over, used = probe, min(probe.allowance, probe.plan.used)
            # At first suppose that framing shrinks with the text, then that what is left of it stays.
            guess = used * self._limit // over.wire.total if stride == 1 else used - over.wire.total + self._limit
            probe = self._probe(max(floor, min(guess, used - stride)))
            stride *= 2
        return self._loosen(probe, over)

    def _loosen(self, fitting: _Probe, over: _Probe) -> _Probe:
        bisect = False
        while fitting.wire.total < self._limit:
            low, high = fitting.allowance, min(over.allowance, over.plan.demand)
            if high - low <= 1:
                break
            # Interpolation usually lands at once, and bisecting in turn bounds the worst case.
            room, span = self._limit - fitting.wire.total, over.wire.total - fitting.wire.total
            probe = self._probe(low + max(1, (high - low) // 2 if bisect else (high - low) * room // span))
            fitting, over = (probe, over) if probe.wire.total <= self._limit else (fitting, probe)
            bisect = not bisect
        return fitting

    def _probe(self, allowance: int) -> _Probe:
        plan = fit_with(_limited(self._config, allowance), self._prepared)
        # Many allowances give the same window, which is rendered and counted only once.
        window = plan.actions, tuple(row.cut for row in plan.truncated)
        if window not in self._wires:
            data = to_bytes(self._render(replace(plan, config=self._config)))
            self._wires[window] = self._config.counter.index(data, like=next(reversed(self._wires.values()), None))
        return _Probe(allowance, plan, self._wires[window])
