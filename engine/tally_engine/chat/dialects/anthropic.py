"""Anthropic Messages."""

from tally_engine.chat.dialects import common, shapes
from tally_engine.chat.dialects.opaque import encrypted, media, signed_thinking, structured
from tally_engine.chat.json_values import (
    Object,
    Path,
    canonical,
    first_number,
    optional,
    required,
    wrong_type,
)
from tally_engine.chat.transcript import Dialect, Kind, Message, Part, ReadEach, Speaker, Transcript
from tally_engine.errors import ConfigError

_INPUT_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_OWN_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "server_tool_use", "document")
_OPENAI_BLOCKS = ("image_url", "input_audio", "file")
_LEAST_THINKING = 1024


def recognizes(document: object) -> bool:
    """Plain text looks the same to OpenAI and Anthropic, so the model's name is the last clue."""
    if not shapes.has_messages(document):
        return False
    request = document if isinstance(document, dict) else {"messages": document}
    messages, tools = shapes.objects_in(request["messages"]), shapes.objects_in(request.get("tools"))
    if any("function" in tool for tool in tools) or any(
        message.get("role") in ("tool", "function") or message.get("tool_calls") for message in messages
    ):
        return False
    if request.get("system") is not None or "anthropic_version" in request or any("input_schema" in t for t in tools):
        return True
    blocks = shapes.blocks_of(messages)
    return any(block.get("type") in _OWN_BLOCKS or "source" in block for block in blocks) or (
        str(request.get("model")).startswith("claude")
        and not any(message.get("role") in ("system", "developer") for message in messages[:1])
        and not any(block.get("type") in _OPENAI_BLOCKS for block in blocks)
    )


def read(document: object, each: ReadEach) -> Transcript:
    request, values, at = common.listed(document, "messages")
    tools = each(_tool, request.get("tools"), ("tools",))
    config = optional(request, "output_config", dict, ()) or {}
    answer = optional(config, "format", dict, ("output_config",)) or {}
    messages = each(read_message, values, at)
    faults = common.unknown_roles(messages, ("user", "assistant", "system"))
    return Transcript(
        [
            *tools,
            *common.output_schema(answer, ("output_config", "format")),
            *common.output_schema(optional(request, "output_format", dict, ()) or {}, ("output_format",)),
            *common.instructions(request, "system", _block),
            *sent(messages),
        ],
        model=optional(request, "model", str, ()),
        output_limit=first_number(request, "max_tokens"),
        provider_tokens=input_tokens(request, ()),
        faults=faults + common.tool_choice_faults(request, tools),
        features=common.features(request, messages),
    )


def sent(messages: list[Message]) -> list[Message]:
    """A prefill may not end in whitespace, as the marker of a shortened text does, so it stays whole."""
    if not messages or messages[-1].speaker is not Speaker.MODEL:
        return messages
    return [*messages[:-1], messages[-1]._replace(parts=[part._replace(text_at=None) for part in messages[-1].parts])]


def _tool(spec: Object, path: Path) -> Message:
    return common.function(spec, path) if "input_schema" in spec else common.other_tool(spec, path)


def input_tokens(owner: Object, path: Path) -> int | None:
    """The whole input by `owner`'s usage, which lists the cached parts apart."""
    usage = optional(owner, "usage", dict, path) or {}
    return sum(first_number(usage, key, path=(*path, "usage")) or 0 for key in _INPUT_FIELDS) or None


def read_message(message: Object, path: Path) -> Message:
    if message.get("content") is None and not message.get("output_config"):
        required(message, "role", str, path)
        raise wrong_type(None, "a string or a list", (*path, "content"))
    return common.with_results(message, path, _block)


def _block(block: Object, path: Path, kind: Kind) -> list[Part]:
    match block_type := required(block, "type", str, path):
        case "text":
            return [common.text_block(block, path, kind)]
        case "thinking":
            return [
                signed_thinking(path, required(block, "thinking", str, path), optional(block, "signature", str, path))
            ]
        case "redacted_thinking":
            return [encrypted(path, Kind.THINKING, required(block, "data", str, path))]
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            call_id = required(block, "id", str, path) if block_type == "tool_use" else None
            arguments = canonical(required(block, "input", dict, path))
            return [Part(path, Kind.TOOL_CALL, arguments, None, required(block, "name", str, path), call_id)]
        case "tool_result":
            parts = common.content_parts(block, "content", path, Kind.TOOL_RESULT, _block)
            return common.as_result(parts, path, required(block, "tool_use_id", str, path))
        case "image" | "document":
            return [_attachment(block, path, kind)]
        case "tool_reference" | "search_result":
            return [structured(path, kind, block, None)]
    if block_type.endswith("_tool_result"):
        return [structured(path, Kind.TOOL_RESULT, block.get("content"), block_type.removesuffix("_tool_result"))]
    return [structured(path, Kind.UNKNOWN, block, block_type)]


def _attachment(block: Object, path: Path, kind: Kind) -> Part:
    source, at = required(block, "source", dict, path), (*path, "source")
    if source.get("type") == "text":
        return Part(path, kind, required(source, "data", str, at))
    if source.get("type") == "content":
        return structured(path, kind, source.get("content"), None)
    places = (optional(source, key, str, at) for key in ("data", "url", "file_id"))
    return media(path, "image" if block["type"] == "image" else "file", next(filter(None, places), None))


def _limit_output(request: Object, tokens: int) -> dict[Path, object]:
    return common.lowered(request, ["max_tokens"], tokens) | lowered_thinking(
        request, (), request["max_tokens"], tokens
    )


def lowered_thinking(owner: Object, path: Path, limit: int, tokens: int) -> dict[Path, object]:
    """A thinking budget must stay below the output limit. One that would not keeps its share of it."""
    at = (*path, "thinking")
    budget = first_number(optional(owner, "thinking", dict, path) or {}, "budget_tokens", path=at)
    if budget is None or budget < tokens:
        return {}
    if tokens <= _LEAST_THINKING:
        raise ConfigError(
            f"a reserve of {tokens:,} is too small: thinking takes a budget of at least {_LEAST_THINKING:,}, "
            "and max_tokens must be above that"
        )
    return {(*at, "budget_tokens"): max(_LEAST_THINKING, min(budget * tokens // limit, tokens - 1))}


DIALECT = Dialect(
    "anthropic",
    recognizes,
    read,
    ("messages",),
    _limit_output,
    "claude",
    merges_replies=True,
    user_first=True,
    thinking_first=True,
)
