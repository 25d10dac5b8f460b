"""What the stream tests share."""

import json
from itertools import pairwise

from tally_engine import stream


def outcome(chunks, reason="end", **limits):
    """All events, and the result or the error."""
    parser, events = stream.Parser(stream.Limits(**limits)), []
    try:
        for chunk in chunks:
            events += parser.feed(chunk.encode() if isinstance(chunk, str) else chunk)
        closing, result = parser.finish(reason)
    except stream.StreamError as error:
        return [*events, *error.events], error
    return events + closing, result


def cut(data, points):
    return [data[start:stop] for start, stop in pairwise([0, *sorted(points), len(data)])]


def sse(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events).encode()


def replayed(data, reason="end", **options):
    replay = stream.Replay(**options)
    replay.feed(data)
    replay.finish(reason)
    return replay


def chat(*calls, stop=None, choice=0, text=None, **members):
    delta = {"content": text, "tool_calls": list(calls)}
    return {"choices": [{"index": choice, "delta": delta, "finish_reason": stop}], **members}


def piece(index, arguments, name=None, id=None):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
