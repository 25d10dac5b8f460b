"""A policy in an agent's loop: the next call of a conversation of 140,000 tokens."""

import json
from collections.abc import Iterator
from statistics import median
from typing import Any

import tally_engine as tally
from benchmarks.measuring import SAMPLE_REQUEST, Row, sample_texts, seconds, tiktoken_pass

_TOKENS = 140_000
_CALLS = 15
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
        for label, text in (("no rules", ""), ("two rules and a floor", _RULES)):
            messages, passes = _next_call(tally.Policy.parse(text), result_size)
            yield f"{messages} messages, {label}: the next call, in passes", passes, "<= 0.25"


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
        fit = seconds(lambda sent=sent: policy.fit(sent, limit=100_000))
        ratios.append(fit / seconds(lambda: tiktoken_pass(texts)))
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
