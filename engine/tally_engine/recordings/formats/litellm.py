"""A request that was logged with its response: LiteLLM's standard payload, and records like it."""

from functools import partial

from tally_engine.chat.costs.usage import usage_of
from tally_engine.chat.json_values import Object
from tally_engine.recordings.call import Call, Entry, Skipped
from tally_engine.recordings.exchange import read_response
from tally_engine.recordings.formats.format import Format, JsonEntries, count_of, name_of, table, time_of, unquoted
from tally_engine.recordings.head import Head

_SHAPES = (
    ("messages", "response.usage"),
    ("messages", "response.choices"),
    ("messages", "call_type"),
    ("request.messages", "response"),
    ("request.input", "response"),
)
_SENT = ("tools", "functions", "tool_choice", "response_format", "max_tokens", "max_completion_tokens", "system")
_NO_CHAT = ("embedding", "image", "moderation", "rerank", "speech", "transcription", "mcp")
_REDACTED = "redacted-by-litellm"


def _recognizes(head: Head) -> bool:
    return any(head.has(*keys) for keys in _SHAPES)


def is_logged(record: Object) -> bool:
    """For a record whose messages are longer than the head of the file."""
    return "messages" in record and not table(record.get("response")).keys().isdisjoint(("usage", "choices"))


def read_logged(record: Object, place: str) -> Entry:
    response = table(record.get("response"))
    if any(word in str(record.get("call_type")) for word in _NO_CHAT) or response.get("object") == "list":
        return Skipped(place, "other request")
    answered_by, usage = read_response(response)
    request = _request(record)
    model = name_of(table(request).get("model"), record.get("model"), answered_by)
    time = time_of(record.get("startTime") or record.get("timestamp") or response.get("created"))
    status = count_of(table(record.get("error_information")).get("error_code")) or None
    return Call(request, place, None, model, time, usage or usage_of(record), status)


def _request(record: Object) -> object:
    if "messages" not in record:
        return unquoted(record.get("request"))
    messages = unquoted(record["messages"])
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if not messages or (isinstance(messages, list) and table(messages[0]).get("content") == _REDACTED):
        return None
    settings = table(record.get("model_parameters")) | table(record.get("kwargs")) | record
    return {key: settings[key] for key in ("model", *_SENT) if settings.get(key)} | {"messages": messages}


FORMAT = Format("litellm", _recognizes, partial(JsonEntries, read_logged, {}))
