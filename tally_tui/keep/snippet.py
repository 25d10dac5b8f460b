"""A Python program that gives the plan on screen."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tally_engine import Segment
from tally_engine.counting.bpe import as_text
from tally_screens.model.listing import Listing
from tally_screens.model.whatif import WhatIf
from tally_tui.inputs.counters import BUILT_IN, DEFAULT_COUNTER, model_folder
from tally_tui.inputs.disk import decode
from tally_tui.inputs.json_values import json_values
from tally_tui.session import Session

_OPTIONS = ("pool", "score", "overhead", "truncate", "group")
#: What shows that a program needs an import.
_IMPORTS = {
    "json.": "import json",
    "replace(": "from dataclasses import replace",
    "Path(": "from pathlib import Path",
    "tally.": "import tally_engine as tally",
    "chat.": "from tally_engine import chat",
    "wire.": "from tally_engine import wire",
}


def python_snippet(session: Session, what_if: WhatIf) -> str:
    """Files are read where they lie. Any other text is written into the program."""
    listing, inputs = session.fit(what_if), session.inputs
    assert listing.plan is not None
    config, named = listing.plan.config, what_if.counter or inputs.settings.counter
    segments = listing.plan.segments[: listing.own_rows]
    if listing.conversation:
        lines = list(_conversation(session, listing, named))
        fit = "chat.fit_template(conversation, config, segments).plan" if listing.wire else None
    else:
        calls = (f"tally.{s.priority}({', '.join(_arguments(s, inputs.files.get(str(s.id))))})" for s in segments)
        lines = ["segments = [", *(f"    {call}," for call in calls), "]", f"counter = {_counter(named)}"]
        join = f"lambda plan: {inputs.settings.separator!r}.join(plan.packed())"
        fit = f"wire.fit_wire(config, segments, {join}).plan" if listing.wire else None
    settings = [f"window={config.window}", f"reserve={config.reserve}", f"truncate={str(config.truncate)!r}"]
    settings += [f"{name}={value!r}" for name in ("pools", "step", "compat") if (value := getattr(config, name))]
    lines += [
        f"config = tally.FitConfig(counter, {', '.join(settings)})",
        f"plan = {fit or 'tally.fit_with(config, segments)'}",
        'print(plan.render(), end="")',
    ]
    code = "\n".join(line for line in lines if not line.startswith("    tally.") or "Path(" in line)
    imports = [statement for use, statement in _IMPORTS.items() if use in code]
    return "\n".join([*imports, "", *lines]) + "\n"


def _conversation(session: Session, listing: Listing, counter: str | Path | None) -> Iterator[str]:
    source, talk, conversation = session.inputs.sources[0], session.inputs.talk, listing.conversation
    assert talk is not None
    assert conversation is not None
    assert listing.plan is not None
    piped = session.disk.is_stream(source.path)
    yield f"data = {session.disk.read(source.path)!r}" if piped else f"data = {_bytes_of(source.path)}"
    yield f"counter = {_counter(counter) if counter else None}"
    options = f"{(talk.log.format if talk.log else conversation.format)!r}, {session.inputs.settings.model!r}, counter"
    if talk.log:
        turn = talk.turn or len(talk.log.timeline.turns) or None
        yield f"conversation = chat.read_log(data, {options}).conversation({turn})"
    else:
        yield f"request = {_document(session.disk.read(source.path), talk.record or 1)}"
        yield f"conversation = chat.read_request(request, {options})"
        if talk.turn:
            yield f"conversation = chat.timeline(conversation).conversation({talk.turn})"
    if listing.wire:
        yield "conversation = chat.for_local_model(conversation, counter)"
    yield "counter, by_id = conversation.counter, {segment.id: segment for segment in conversation.segments}"
    fitted = {segment.id: segment for segment in listing.plan.segments}
    for original in conversation.segments:
        if (now := fitted.get(original.id)) is None:
            yield f"del by_id[{original.id!r}]"
        elif now != original:
            changes = f"role={now.role!r}, priority={str(now.priority)!r}, pool={now.pool!r}, score={now.score!r}"
            yield f"by_id[{now.id!r}] = replace(by_id[{now.id!r}], {changes})"
    yield "segments = list(by_id.values())"


def _document(data: bytes, record: int) -> str:
    if len(list(islice(json_values(decode(data)), 2))) == 1:
        return f"chat.split_records(json.loads(data))[{record - 1}]"
    return f"chat.split_records([json.loads(line) for line in data.splitlines() if line.strip()])[{record - 1}]"


def _arguments(segment: Segment, file: Path | None) -> Iterator[str]:
    yield repr(segment.role)
    text = as_text(segment.data)
    yield _bytes_of(file) if file else repr(segment.data if text is None else text)
    for name in _OPTIONS:
        if value := getattr(segment, name):
            yield f"{name}={str(value) if isinstance(value, str) else value!r}"


def _bytes_of(path: Path) -> str:
    return f"Path({str(path)!r}).read_bytes()"


def _counter(counter: str | Path | None) -> str:
    if isinstance(counter, Path):
        return f"tally.cl100k(tally.load_vocab({str(counter)!r}))"
    name, _, rest = (counter or DEFAULT_COUNTER).partition(":")
    if name == "hf":
        folder, label = model_folder(rest)
        files = (
            f"{{name: path.read_bytes() for name in wire.HF_FILES if (path := Path({str(folder)!r}, name)).is_file()}}"
        )
        return f"wire.hf_counter({files}, {label!r})"
    if name == "byte-bpe":
        return f"wire.parse_byte_bpe({_bytes_of(Path(rest))})"
    if name in BUILT_IN:
        return f"tally.{BUILT_IN[name].__name__}()"
    return "wire.budget_counter()" if name == "budget-tokens" else f"tally.estimate({name.partition('@')[2]})"
