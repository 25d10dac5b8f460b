"""The presets on recorded agent runs: how often a fit loses something that the model went on to use.

"Needed next" is a proxy, not a measure of task success. For a call, take the identifiers and paths in the tool calls of
its real reply, and the lines that its edits quote, as far as the full context held them. The call loses something
needed if the fitted context lacks one. The logs are found through TALLY_TEST_DATA.
"""

import gzip
import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import tally_engine as tally
from benchmarks.measuring import Row
from tally_engine import chat

_LIMIT, _CACHE_LIMIT, _LARGE = 16_000, 32_000, 100_000
_PRESETS = ("drop-oldest", "clear-results", "agent")
#: Written apart from the form `index`, so that the form is not judged by its own idea of a name.
_IDENTIFIER = re.compile(r"[A-Za-z_][\w./-]{4,}\w")
_IS_CODE = re.compile(r"[_/]|\w\.\w|[a-z][A-Z]")
_QUOTING_KEYS = ("old_string", "old_str")
_SHORTEST_QUOTE = 12


class Call(NamedTuple):
    request: Any
    is_large: bool
    needed: frozenset[str]
    prompts: Sequence[str]


class Score(NamedTuple):
    calls: int
    losing: int
    prompts: int
    prompts_kept: int


def run() -> Iterator[Row]:
    logs = sorted(Path(os.environ.get("TALLY_TEST_DATA", "")).glob("agent-logs/*.jsonl.gz"))
    if not logs:
        print("  skipped: TALLY_TEST_DATA has no agent logs")
        return
    for name, paths in (("held out", logs[1::2]), ("tuned on", logs[::2])):
        runs = list(map(calls_of, paths))
        scores = {preset: score(tally.Policy.load(preset), runs) for preset in _PRESETS}
        for preset, (calls, losing, prompts, kept) in scores.items():
            label, is_ours = f"{name}, {preset}", preset == "agent"
            yield f"{label}: calls that lose something needed, of {calls}", losing, ""
            yield (
                f"{label}: the same, against drop-oldest",
                losing / scores[_PRESETS[0]].losing,
                "<= 0.7" if is_ours else "",
            )
            yield f"{label}: prompts kept whole, %", 100 * kept / prompts, ">= 98" if is_ours else ""
            shared = shared_prefix(tally.Policy.load(preset), runs)
            yield f"{label}: input in a prefix shared with the call before, %", 100 * shared, ">= 70" if is_ours else ""


@cache
def calls_of(path: Path) -> list[Call]:
    timeline = chat.read_log(gzip.decompress(path.read_bytes())).timeline
    conversations = [*map(timeline.conversation, range(1, len(timeline.turns) + 1)), timeline.after_last_turn()]
    requests = [conversation.fit(10**9).request for conversation in conversations]
    calls = []
    for conversation, request, following in zip(conversations, requests, requests[1:], strict=False):
        messages, text = request["messages"], text_of(request["messages"])
        goes_on = following["messages"][: len(messages)] == messages
        reply = following["messages"][len(messages) :][:1] if goes_on else []
        needed = frozenset(item for item in _used_by(reply) if item in text)
        prompts = [segment.data.decode() for segment in conversation.segments if _is_typed(segment)]
        calls.append(Call(request, len(text.encode()) > _LARGE, needed, prompts))
    return calls


def score(policy: tally.Policy, runs: Sequence[Sequence[Call]]) -> Score:
    calls = [call for run in runs for call in run if call.is_large]
    losing = kept = 0
    for call in calls:
        text = text_of(_fitted(policy, call, _LIMIT).request)
        losing += any(item not in text for item in call.needed)
        kept += sum(prompt in text for prompt in call.prompts)
    return Score(len(calls), losing, sum(len(call.prompts) for call in calls), kept)


def shared_prefix(policy: tally.Policy, runs: Sequence[Sequence[Call]]) -> float:
    """Over the large calls: the share of their input in whole messages that the call before began with too."""
    shared = total = 0
    for run in runs:
        before: list[Any] = []
        for call in run:
            request = _fitted(policy, call, _CACHE_LIMIT).request
            messages = request["messages"] if request else []
            same = next(
                (at for at, (a, b) in enumerate(zip(before, messages, strict=False)) if a != b),
                min(len(before), len(messages)),
            )
            if call.is_large:
                shared, total = shared + len(json.dumps(messages[:same])), total + len(json.dumps(messages))
            before = messages
    return shared / total


def text_of(value: Any) -> str:
    """Every string in it, less signatures and encoded data."""
    if isinstance(value, dict):
        return "\n".join(text_of(inner) for key, inner in value.items() if key not in ("signature", "data"))
    return "\n".join(map(text_of, value)) if isinstance(value, list) else value if isinstance(value, str) else ""


def _fitted(policy: tally.Policy, call: Call, limit: int) -> tally.Fitted[Any]:
    """A call that cannot fit loses everything."""
    try:
        return policy.fit(call.request, limit=limit)
    except tally.CannotFitError:
        return tally.Fitted(None, None)


def _used_by(reply: Sequence[Any]) -> Iterator[str]:
    blocks = (block for message in reply if message["role"] == "assistant" for block in message["content"])
    for arguments in (block["input"] for block in blocks if block["type"] == "tool_use"):
        yield from (word for word in _IDENTIFIER.findall(text_of(arguments)) if _IS_CODE.search(word))
        for quote in (arguments[key] for key in _QUOTING_KEYS if isinstance(arguments.get(key), str)):
            yield from (line.strip() for line in quote.splitlines() if len(line.strip()) >= _SHORTEST_QUOTE)


def _is_typed(segment: tally.Segment) -> bool:
    """Claude Code also sends its own notes, and summaries of earlier runs, as the user."""
    own = (
        b"<",
        b"[Request interrupted",
        b"This session is being continued",
        b"Base directory for this skill",
        b"Caveat:",
    )
    return segment.kind is tally.Kind.USER and not segment.data.lstrip().startswith(own)
