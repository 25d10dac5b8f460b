"""Where the tokens and the money of recorded calls went."""

from collections import Counter as Multiset
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from tally_engine.analysis.bill import Bill
from tally_engine.analysis.caching import Cachings
from tally_engine.analysis.calls import UNREADABLE, RecordedCall, calls_of, damage_beside_calls
from tally_engine.analysis.findings import Finding, findings_in
from tally_engine.analysis.inputs import Input, Source, as_sources
from tally_engine.analysis.misses import Miss, misses_in
from tally_engine.analysis.room import SUBAGENTS, Room, RoomTally, rooms_of, server_of
from tally_engine.analysis.scores import Place, Problem
from tally_engine.analysis.steps import Step, Stepper
from tally_engine.analysis.variants import Variant, replayed
from tally_engine.assembly.prepared import prepare
from tally_engine.assembly.segment import Segment
from tally_engine.chat.costs.prices import Cost, priced
from tally_engine.chat.costs.usage import Charge, Usage, total_usage
from tally_engine.counting.cache import Progress
from tally_engine.counting.counter import Counter
from tally_engine.recordings.recording import Recording
from tally_engine.values import Kind

_REPLY_KINDS = (Kind.ASSISTANT, Kind.TOOL_CALL)


class BilledCall(NamedTuple):
    place: Place
    #: Counts the calls of its conversation, from 1.
    turn: int | None
    subagent: str | None
    time: datetime | None
    model: str | None
    #: Its input by the provider's count or, without one, by ours.
    tokens: int
    #: As recorded. None if it was not, or the price is unknown.
    usage: Usage | None
    cost: Cost | None


class ToolUse(NamedTuple):
    name: str
    server: str | None
    #: Its definition. None where the recording lacks it, as a log does.
    tokens: int | None
    calls: int


@dataclass
class Summary:
    """`summarize` makes it. Apart from `calls`, `subagents` and `room`, it is of the main conversations alone."""

    #: Every call, in the order of its file.
    calls: list[BilledCall] = field(default_factory=list)
    #: From recorded usage.
    bill: Bill = field(default_factory=Bill)
    #: The same for each subagent, by its file and its name.
    subagents: dict[tuple[str, str], Bill] = field(default_factory=dict)
    #: What the cache model makes of the calls as they were. The savings of `findings` are from this.
    simulated: Bill = field(default_factory=Bill)
    #: Its costs are parts of `bill` or, if no usage was recorded, of `simulated`.
    room: tuple[Room, ...] = ()
    #: The largest definition first, and then the most called.
    tools: tuple[ToolUse, ...] = ()
    misses: list[Miss] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: Our count of the replies that later calls sent back. Some logs record far less output than that.
    replied: int = 0
    #: Whether our counts of segments are exact.
    is_exact: bool = True
    #: The records that could not be read.
    problems: list[Problem] = field(default_factory=list)

    @property
    def main_calls(self) -> list[BilledCall]:
        return [call for call in self.calls if call.subagent is None]

    @property
    def peak(self) -> BilledCall | None:
        """The main call with the largest input."""
        return max(self.main_calls, key=lambda call: call.tokens, default=None)

    @property
    def lacks_output(self) -> bool:
        """Whether the recorded output is plainly too low, as where a log noted it before the reply had ended."""
        return bool(self.bill.models) and 2 * self.bill.usage.output < self.replied - 1000

    @property
    def subagents_bill(self) -> Bill:
        return sum(self.subagents.values(), Bill())

    @property
    def is_recorded(self) -> bool:
        """Whether any call has recorded usage."""
        return bool(self.bill.models or self.subagents_bill.models)


def summarize(
    inputs: Input | Iterable[Input],
    *,
    model: str | None = None,
    counter: Counter | None = None,
    progress: Progress | None = None,
) -> Summary:
    """The bill, what took the room, the tools, the cache misses and what to change, for all inputs together.

    `model` and `counter` replace those of the calls in files. `progress` is told the bytes done and in all.
    """
    sources, summer = as_sources(inputs), _Summer()
    sizes, done = [source.size for source in sources], 0

    def tell(part: int, whole: int) -> None:
        if progress:
            progress(done + size * part // max(1, whole), sum(sizes))

    for source, size in zip(sources, sizes, strict=True):
        if isinstance(source, Source):
            try:
                recording = source.read(model, counter, tell)
            except UNREADABLE as error:
                summer.problems.append(Problem(Place(source.name, 0), str(error).removeprefix(f"{source.name}: ")))
            else:
                summer.add(source.name, recording, lambda *_: tell(1, 1))
        else:
            summer.add("", source, tell)
        done += size
    return summer.summary()


def summarize_segments(segments: Iterable[Segment], counter: Counter) -> Summary:
    """Of what is no call, only the `room`: by pool, and by role, where a path stands below its folders."""
    return Summary(room=rooms_of(prepare(segments), counter), is_exact=counter.exact)


class _Summer:
    def __init__(self) -> None:
        self._summary, self._room = Summary(), RoomTally()
        self._run: dict[str, list[Step]] = {}
        self._definitions: dict[str, int] = {}
        self._calls: Multiset[str] = Multiset()
        self.problems = self._summary.problems

    def add(self, file: str, recording: Recording, progress: Progress) -> None:
        summary, cachings, stepper = (
            self._summary,
            Cachings(),
            Stepper(recording.log.project if recording.log else None),
        )
        file = file if file not in self._run else f"{file} ({len(self._run) + 1})"
        steps, log = self._run.setdefault(file, []), recording.log
        asked: set[tuple[str | None, str, int]] = set()
        summary.problems += [Problem(Place(file, 0), ": ".join(damage)) for damage in damage_beside_calls(recording)]
        for call in calls_of(recording):
            progress(call.number, recording.size)
            if log and call.timeline is not log.timeline:
                self._add_subagents(file, call)
                continue
            try:
                step = stepper.step(call, cachings.of(call))
            except UNREADABLE as error:
                summary.problems.append(Problem(Place(file, call.number), str(error)))
                # A call without its content was billed all the same.
                self._add_call(Place(file, call.number), None, None, call, call.charges, 0, summary.bill)
                continue
            steps.append(step)
            self._add_main(file, call, step, asked)
        for charge in log.timeline._stray_charges if log else ():
            summary.bill.add([charge], steps[-1].caching.time if steps else None)
        summary.misses += misses_in(file, steps)

    def summary(self) -> Summary:
        summary = self._summary
        is_recorded = summary.is_recorded
        for file, steps in self._run.items():
            for step, simulated in zip(steps, replayed(steps, Variant()), strict=True):
                summary.simulated.add(simulated, step.caching.time)
                charge = next(iter((step.caching.recorded or ()) if is_recorded else simulated), None)
                usage, cost = (charge.usage, priced(charge, step.caching.time)) if charge else (Usage(), None)
                self._room.add(file, step, usage, cost)
        basis = summary.bill + summary.subagents_bill if is_recorded else summary.simulated
        summary.room = self._room.tree(is_priced=basis.cost is not None)
        names = {**self._definitions, **self._calls}
        tools = (ToolUse(name, server_of(name), self._definitions.get(name), self._calls[name]) for name in names)
        summary.tools = tuple(sorted(tools, key=lambda tool: (-(tool.tokens or 0), -tool.calls, tool.name)))
        summary.findings = findings_in(self._run, summary.simulated, self._calls)
        return summary

    def _add_main(self, file: str, call: RecordedCall, step: Step, asked: set[tuple[str | None, str, int]]) -> None:
        summary = self._summary
        if call.timeline and call.turn:
            tokens, summary.is_exact = call.timeline.turns[call.turn - 1].tokens, False
            self._calls.update(tool.name for tool in call.reply() if tool.name)
        else:
            conversation = call.open()
            tokens = conversation.provider_tokens or conversation.tokens
            summary.is_exact &= conversation.counter.exact
            # Every later request of a conversation repeats a tool call, and other conversations may use the same id.
            opening = next((hash(row.data) for row in conversation.segments if row.kind is Kind.USER), 0)
            parts = (part for message in conversation._source.layout.messages for part in message.parts)
            new = {
                (p.call_id, p.name, hash((opening, p.text))) for p in parts if p.kind is Kind.TOOL_CALL and p.name
            } - asked
            asked |= new
            self._calls.update(name for _, name, _ in new)
        # After a break, earlier replies are among what is added.
        if step.turn > 1 and not step.broken:
            summary.replied += sum(piece.tokens for piece in step.added if piece.kind in _REPLY_KINDS)
        for piece in step.added:
            if piece.kind is Kind.TOOL_DEFINITION and piece.tool:
                self._definitions[piece.tool] = max(piece.tokens, self._definitions.get(piece.tool, 0))
        billed = self._add_call(
            Place(file, call.number), step.turn, None, call, step.caching.recorded or (), tokens, summary.bill
        )
        summary.calls[-1] = billed._replace(model=billed.model or step.caching.model)

    def _add_subagents(self, file: str, call: RecordedCall) -> None:
        assert call.timeline is not None
        assert call.turn is not None
        name, tokens = call.timeline.name, call.timeline.turns[call.turn - 1].tokens
        bill = self._summary.subagents.setdefault((file, name), Bill())
        billed = self._add_call(Place(file, call.number), call.turn, name, call, call.charges, tokens, bill)
        way = ("kind", SUBAGENTS), ("subagent", name)
        self._room.add_whole(way, billed.place, billed.tokens, float(billed.cost.prompt) if billed.cost else 0)

    def _add_call(
        self,
        place: Place,
        turn: int | None,
        subagent: str | None,
        call: RecordedCall,
        charges: tuple[Charge, ...],
        tokens: int,
        bill: Bill,
    ) -> BilledCall:
        cost = bill.add(charges, call.time)
        usage = total_usage(charge.usage for charge in charges) if charges else None
        model, tokens = (charges[0].model, charges[0].usage.prompt or tokens) if charges else (None, tokens)
        billed = BilledCall(place, turn, subagent, call.time, model, tokens, usage, cost)
        self._summary.calls += [billed] if charges or tokens else []
        return billed
