"""Telling the request formats apart by their shape."""

from typing import Any

from tally_engine.chat.dialects import anthropic, gemini, openai_chat, responses, sharegpt
from tally_engine.chat.json_values import Object, check_depth
from tally_engine.chat.transcript import Dialect
from tally_engine.errors import ConfigError, FormatError
from tally_engine.values import unknown

_DIALECTS = {module.DIALECT.name: module.DIALECT for module in (openai_chat, responses, anthropic, gemini, sharegpt)}
#: The names that `format=` takes.
FORMATS = tuple(_DIALECTS)
_MESSAGE_KEYS = ("messages", "input", "data", "contents", "conversations")

# Tuples, not sets: a value of any type may be looked up in them.
_CHAT_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_CHAT_BLOCKS = ("image_url", "input_audio", "file")
_ANTHROPIC_BLOCKS = (
    "tool_use",
    "tool_result",
    "thinking",
    "redacted_thinking",
    "server_tool_use",
    "document",
)
_RESPONSES_BLOCKS = ("input_text", "output_text", "input_image", "input_file")
_RESPONSES_ITEMS = (
    "reasoning",
    "function_call",
    "function_call_output",
    "custom_tool_call",
    "item_reference",
)


def detect_format(parsed: object) -> str | None:
    """The format of a request, or of the first of a list of them. None for any other JSON."""
    check_depth(parsed)
    dialect = _shape(parsed[0] if isinstance(parsed, list) and _holds_records(parsed) else parsed)
    return None if dialect is None else dialect.name


def split_records(parsed: object) -> list[Any]:
    """The conversations of a document: the items of a list of requests, or else itself."""
    return list(parsed) if isinstance(parsed, list) and _holds_records(parsed) else [parsed]


def count_messages(parsed: object) -> int:
    """The length of a request's list of messages, whatever its format, without reading any of them."""
    lists = [parsed.get(key) for key in _MESSAGE_KEYS] if isinstance(parsed, dict) else [parsed]
    return max((len(values) for values in lists if isinstance(values, list)), default=0)


def check_format(name: str | None) -> None:
    if name is not None and name not in _DIALECTS:
        raise ConfigError(unknown("format", name, FORMATS))


def dialect_for(parsed: object, name: str | None) -> Dialect:
    check_depth(parsed)
    check_format(name)
    if isinstance(parsed, list) and _holds_records(parsed):
        raise FormatError(f"this is a list of conversations; choose one of its {len(parsed)} records")
    dialect = _shape(parsed) if name is None else _DIALECTS[name]
    if dialect is None:
        raise FormatError(f"this JSON has the shape of no known request ({', '.join(FORMATS)})")
    return dialect


def _holds_records(values: list[Any]) -> bool:
    return bool(values) and isinstance(values[0], dict) and _shape(values[0]) is not None


def _shape(parsed: object) -> Dialect | None:
    if isinstance(parsed, list):
        return _list_shape(_objects(parsed))
    if not isinstance(parsed, dict):
        return None
    if any("parts" in content for content in _objects(parsed.get("contents"))):
        return gemini.DIALECT
    if any("from" in turn and "value" in turn for turn in _objects(parsed.get("conversations"))):
        return sharegpt.DIALECT
    messages = _objects(parsed.get("messages"))
    if any(map(_is_message, messages)) or ("messages" in parsed and "model" in parsed):
        return _chat_shape(parsed, messages)
    items = _objects(parsed.get("data" if parsed.get("object") == "list" else "input"))
    if any(_is_message(item) or item.get("type") in _RESPONSES_ITEMS for item in items):
        return responses.DIALECT
    return responses.DIALECT if _is_prompt(parsed) else None


def _is_prompt(request: Object) -> bool:
    """Embedding, moderation and speech requests have a model and an input too."""
    model = request.get("model")
    return (
        isinstance(model, str)
        and isinstance(request.get("input"), str)
        and not any(word in model for word in ("embed", "moderation", "tts"))
    )


def _list_shape(items: list[Object]) -> Dialect | None:
    if not items or any("priority" in item for item in items):
        return None
    first = items[0]
    if "parts" in first and first.get("role") in ("user", "model"):
        return gemini.DIALECT
    if "value" in first and first.get("from") in ("system", "human", "gpt"):
        return sharegpt.DIALECT
    if not _is_message(first) and first.get("type") not in _RESPONSES_ITEMS:
        return None
    if any(item.get("type") in _RESPONSES_ITEMS for item in items) or any(
        block.get("type") in _RESPONSES_BLOCKS for block in _blocks(items)
    ):
        return responses.DIALECT
    return _chat_shape({}, items)


def _chat_shape(request: Object, messages: list[Object]) -> Dialect:
    """Plain text looks the same to OpenAI and Anthropic, so the model's name is the last clue."""
    tools, blocks = _objects(request.get("tools")), _blocks(messages)
    if any(message.get("role") in ("tool", "function") or message.get("tool_calls") for message in messages) or any(
        "function" in tool for tool in tools
    ):
        return openai_chat.DIALECT
    if (
        request.get("system") is not None
        or "anthropic_version" in request
        or any("input_schema" in tool for tool in tools)
        or any(block.get("type") in _ANTHROPIC_BLOCKS or "source" in block for block in blocks)
    ):
        return anthropic.DIALECT
    if (
        str(request.get("model")).startswith("claude")
        and not any(message.get("role") in ("system", "developer") for message in messages[:1])
        and not any(block.get("type") in _CHAT_BLOCKS for block in blocks)
    ):
        return anthropic.DIALECT
    return openai_chat.DIALECT


def _is_message(item: Object) -> bool:
    return item.get("role") in _CHAT_ROLES and ("content" in item or "tool_calls" in item)


def _blocks(messages: list[Object]) -> list[Object]:
    lists = [content for message in messages if isinstance(content := message.get("content"), list)]
    return [block for content in lists for block in _objects(content)]


def _objects(values: object) -> list[Object]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []
