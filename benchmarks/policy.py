"""Policies: the next call of a conversation of 140,000 tokens, and reductions. In CPU time."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import count
from statistics import median
from typing import Any

import tally_engine as tally
from benchmarks.measuring import SAMPLE_REQUEST, Row, best, cpu_seconds, sample_texts, tiktoken_pass
from tally_engine import chat

_TOKENS = 140_000
_CALLS = 15
_MESSAGES = 10_000
_RULES = """
[pools]
results = { quota = 60000, floor = 10000 }

[[rule]]
when = { kind = "tool-result", older_than = 3 }
pool = "results"

[[rule]]
when = { role = "user", first = 1 }
priority = "pinned"
"""


def run() -> Iterator[Row]:
    for result_size in (4000, 1500):
        for label, text in (("no rules", ""), ("two rules and a floor", _RULES), ("agent", "extends = 'agent'")):
            messages, passes = _next_call(tally.Policy.parse(text), result_size)
            yield f"{messages} messages, {label}: the next call, in passes", passes, "<= 0.25"
    yield from _reductions()


def _next_call(policy: tally.Policy, result_size: int) -> tuple[int, float]:
    request, texts = json.loads(SAMPLE_REQUEST.read_bytes()), []
    request["messages"] = request["messages"][:2]
    results, tokens = sample_texts(10_000, result_size), 0

    def add_round() -> int:
        texts.append(next(results))
        request["messages"] += _round(len(texts), texts[-1])
        return tiktoken_pass(texts[-1:])

    while tokens < _TOKENS:
        tokens += add_round()
    policy.fit(request, limit=100_000)
    ratios = []
    for _ in range(_CALLS):
        add_round()
        # Parsed afresh, as a server gets it: nothing is the same object as in the call before.
        sent = json.loads(json.dumps(request))
        fit = cpu_seconds(lambda sent=sent: policy.fit(sent, limit=100_000))
        ratios.append(fit / cpu_seconds(lambda: tiktoken_pass(texts)))
    return len(request["messages"]), median(ratios)


def _round(number: int, result: str) -> list[dict[str, Any]]:
    function = {"name": "read_file", "arguments": json.dumps({"path": f"src/module_{number}.py"})}
    return [
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": f"c{number}", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": f"c{number}", "content": result},
    ]


def _reductions() -> Iterator[Row]:
    request = json.loads(SAMPLE_REQUEST.read_bytes())
    texts = list(sample_texts(_MESSAGES // 2, 1200))
    request["messages"][2:] = [message for number, text in enumerate(texts) for message in _round(number, text)]
    policy, limits = tally.Policy.load("agent"), count(120_000, 1700)
    one_pass = best(lambda: tiktoken_pass(texts), timer=cpu_seconds)
    label = f"agent on {_MESSAGES:,} messages"
    yield f"{label}: first fit, in passes", cpu_seconds(lambda: policy.fit(request, limit=128_000)) / one_pass, ""
    context = tally.Context(chat.read_request(request))
    context.fit(tally.Policy(limit=128_000).over(policy))
    for name, fit in (
        ("its plan", lambda: context.fit(tally.Policy(limit=next(limits)).over(policy))),
        ("its request", lambda: policy.fit(request, limit=next(limits))),
    ):
        yield f"{label}: a new budget, {name}", median(cpu_seconds(fit) for _ in range(9)) / one_pass, "<= 0.05"

    rows = [{"id": number, "path": f"src/module_{number}.py", "text": text} for number, text in enumerate(texts)]
    for form, write in (
        ("ends", "\n".join),
        ("index", "\n".join),
        ("json", lambda some: json.dumps(rows[: len(some)])),
    ):
        small, large = (best(partial(_reduce, form, write(texts[:size])), timer=cpu_seconds) for size in (400, 4000))
        yield f"{form}: ten times the text, times as long", large / small, "<= 12"


def _reduce(form: Any, text: str) -> None:
    tally.Policy(counter="estimate@4", rules=[tally.Rule(cap=2000, reduce=[form])]).fit([tally.middle("result", text)])
