"""The row that tells the model that some of the history is gone, and what that history did."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, chain, filterfalse, islice

from tally_engine.assembly.plan import Plan
from tally_engine.assembly.prepared import measure, with_last
from tally_engine.assembly.reducing import Reducer
from tally_engine.assembly.segment import Segment, altered
from tally_engine.counting.counter import Counter
from tally_engine.cuts.cut import longest
from tally_engine.cuts.index import is_figure
from tally_engine.values import Action, Kind

_MOST_SEGMENTS_READ = 400
_LONGEST_ARGUMENT = 120
_WEIGHT_OF_A_CALL = 3
#: A name that stood so many segments further back weighs half as much.
_RECENT = 30
_FIRST_STRING = re.compile(
    rb'"(?:\w*path|command|cmd|pattern|query|url)"\s*:\s*"((?:[^"\\]|\\.)*)"|:\s*"((?:[^"\\]|\\.)*)"'
)


def drops_history(plan: Plan) -> bool:
    outcome, segments = plan._outcome, plan.segments[:]
    return any(
        _is_history(segments[index]) for squeeze in outcome.squeezes for index in squeeze.dropped(outcome.lineup)
    )


def displaces_recent(told: Plan, plain: Plan, reducer: Reducer) -> bool:
    """Whether the notice costs recent work that would be whole without it."""
    actions = enumerate(zip(plain.actions, told.actions, strict=False))
    return any(was is Action.KEPT is not now and reducer.is_recent(index) for index, (was, now) in actions)


def filled_in(plan: Plan, room: int, reducer: Reducer) -> Plan:
    """`plan`, whose last row is a notice with `room` to spare, with as much of the dropped history in it as fits."""
    segments, actions, counts = plan.segments[:], plan.actions, measure(plan.segments, plan.config.counter)[0]
    last = len(segments) - 1
    gone = (segments[i] for i in reversed(range(last)) if actions[i] is Action.DROPPED and _is_history(segments[i]))
    dropped = list(islice(gone, _MOST_SEGMENTS_READ))
    present = (i for i, action in enumerate(actions[:last]) if action is not Action.DROPPED and not reducer.is_new(i))
    cuts = plan._outcome.cuts
    texts = tuple([cuts[i].apply(segments[i].data) if i in cuts else segments[i].data for i in present])
    # Between two steps these are the same at every call.
    key = counts.counter_key, room, texts, tuple([(segment.role, segment.data) for segment in dropped])
    details = counts.results.recall(
        key, sum(map(len, texts)), _details, dropped, texts, room, segments[last].data, counts.counter, reducer
    )
    notice = altered(segments[last], data=segments[last].data + details, overhead=segments[last].overhead - room)
    change = counts.count(notice.data) - counts.tokens[last] - room
    outcome = plan._outcome
    # A bill's correction of the notice shrinks with it.
    share = outcome.joints.get(last, 0)
    unused = share * change // (counts.tokens[last] + segments[last].overhead)
    outcome = replace(
        outcome,
        joints={**outcome.joints, last: share + unused + change},
        whole_joints=outcome.whole_joints + unused + change,
        correction=outcome.correction + unused,
    )
    return Plan(plan.config, with_last(plan.segments, notice), outcome)


def _details(
    dropped: Sequence[Segment],
    texts: Iterable[bytes],
    room: int,
    opening: bytes,
    counter: Counter,
    reducer: Reducer,
) -> bytes:
    """`dropped` has the newest first, and the newest are told."""
    base, for_calls = counter.count(opening), room * 2 // 5
    calls = list(dict.fromkeys(_call(segment) for segment in dropped if segment.kind is Kind.TOOL_CALL))[:for_calls]

    def of_calls(number: int) -> bytes:
        return b"\nThe last calls in them:\n" + b"\n".join(reversed(calls[:number])) if number else b""

    told = of_calls(longest(len(calls), lambda number: counter.count(opening + of_calls(number)) - base <= for_calls))
    known = set(chain.from_iterable(map(reducer.names, (*texts, told))))
    names = _new_names(dropped, known, reducer)[:room]
    head = opening + told + b"\nOther names in them:"
    ends = list(accumulate([1 + len(name) for name in names], initial=len(head)))
    whole = counter.index(b" ".join([head, *names]))
    number = longest(len(names), lambda number: whole.prefix_within(ends[number], base + room))
    return whole.data[len(opening) : ends[number]] if number else told


def _call(segment: Segment) -> bytes:
    """The tool, and the argument that most likely says what it was called on."""
    matches = sorted(islice(_FIRST_STRING.finditer(segment.data), 12), key=lambda match: match[1] is None)
    argument = (matches[0][1] or matches[0][2] or b"").decode(errors="ignore") if matches else ""
    shown = argument if len(argument) <= _LONGEST_ARGUMENT else f"{argument[:_LONGEST_ARGUMENT]}…"
    return f"{segment.tool or 'call'} {shown}".strip().encode(errors="replace")


def _new_names(dropped: Iterable[Segment], known: set[bytes], reducer: Reducer) -> list[bytes]:
    """The likeliest to be used again first: those that recur, that the model used itself, and that are recent."""
    weights: dict[bytes, float] = {}
    for distance, segment in enumerate(segment for segment in dropped if segment.kind is not Kind.THINKING):
        weight = (_WEIGHT_OF_A_CALL if segment.kind is Kind.TOOL_CALL else 1) / (distance + _RECENT)
        for name in reducer.names(segment.data):
            if name not in known:
                weights[name] = weights.get(name, 0) + weight
    return sorted(filterfalse(is_figure, weights), key=weights.__getitem__, reverse=True)


def _is_history(segment: Segment) -> bool:
    return segment.age is not None and segment.kind is not Kind.PASSAGE
