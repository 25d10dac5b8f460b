"""The adapters for OpenAI's two APIs and Anthropic's. None of them imports an SDK."""

import json

from tally_engine.stream.adapter import Adapter, member
from tally_engine.stream.limits import Limits

_RESPONSES_TEXT = frozenset(
    f"response.{part}.delta" for part in ("output_text", "refusal", "reasoning_text", "custom_tool_call_input")
)
_RESPONSES_ENDS = frozenset({"response.completed", "response.incomplete", "response.failed"})
_ANTHROPIC_CALLS = frozenset({"tool_use", "server_tool_use", "mcp_tool_use"})

#: The event types with which a response begins. OpenAI chat has none.
OPENING_EVENTS = frozenset({"response.created", "message_start"})


class OpenAIChatAdapter(Adapter):
    """Chat Completions chunks. Each choice has its own stop reason."""

    name = "OpenAI chat"

    def __init__(self, response: str = "", limits: Limits | None = None) -> None:
        super().__init__(response, limits)
        self._latest_call: int | str = 0
        self._custom_calls: set[tuple[int, int | str]] = set()

    def read(self, event: object) -> None:
        # The SDK's `stream` helper wraps each chunk in an event of its own.
        event = member(event, "chunk") or event
        for choice in member(event, "choices", kind=list) or ():
            self._read_choice(choice, member(choice, "index", kind=int) or 0)
        if (tokens := member(event, "usage", "completion_tokens", kind=int)) is not None:
            self.output_tokens = tokens
        if member(event, "error"):
            self.stop("error")

    def _read_choice(self, choice: object, number: int) -> None:
        delta = member(choice, "delta")
        for part in ("reasoning_content", "content", "refusal"):
            self.text(member(delta, part, kind=str), number)
        for call in member(delta, "tool_calls", kind=list) or ():
            self._read_call(call, number)
        if function := member(delta, "function_call"):
            self._read_function(function, 0, None, number)
        if reason := member(choice, "finish_reason", kind=str):
            self.stop(reason, number)

    def _read_call(self, call: object, choice: int) -> None:
        index, call_id = member(call, "index", kind=int), member(call, "id", kind=str)
        # Some compatible servers send no index. A fragment then belongs to the last id.
        index = self._latest_call = (call_id or self._latest_call) if index is None else index
        # A custom tool's input is free text, not JSON.
        if member(call, "type") == "custom" or member(call, "custom") is not None:
            self._custom_calls.add((choice, index))
        if (choice, index) in self._custom_calls:
            self.text(member(call, "custom", "input", kind=str), choice)
        else:
            self._read_function(member(call, "function"), index, call_id, choice)

    def _read_function(self, function: object, index: int | str, call_id: str | None, choice: int) -> None:
        self.start(index, call_id, member(function, "name", kind=str), choice)
        self.arguments(index, member(function, "arguments"), choice)


class OpenAIResponsesAdapter(Adapter):
    """Responses events. Calls are numbered in the order in which their items appear."""

    name = "OpenAI Responses"

    def read(self, event: object) -> None:
        kind = member(event, "type", kind=str)
        item_id = member(event, "item_id", kind=str) or member(event, "item", "id", kind=str) or ""
        if kind in ("response.function_call_arguments.delta", "response.mcp_call_arguments.delta"):
            self.arguments(item_id, member(event, "delta"))
        elif kind in ("response.function_call_arguments.done", "response.mcp_call_arguments.done"):
            self.arguments(item_id, member(event, "arguments"), repeated=True)
        elif member(item := member(event, "item"), "type") in ("function_call", "mcp_call"):
            self.start(item_id, member(item, "call_id", kind=str), member(item, "name", kind=str))
            if kind == "response.output_item.done":
                self.arguments(item_id, member(item, "arguments"), repeated=True)
        elif kind in _RESPONSES_TEXT:
            self.text(member(event, "delta", kind=str))
        elif kind in _RESPONSES_ENDS:
            response = member(event, "response")
            self.output_tokens = member(response, "usage", "output_tokens", kind=int)
            why = member(response, "incomplete_details", "reason", kind=str)
            self.stop(why or member(response, "status", kind=str) or kind.removeprefix("response."))
        elif kind == "error":
            self.stop("error")


class AnthropicAdapter(Adapter):
    """Messages events. A call's index is that of its content block."""

    name = "Anthropic"

    def __init__(self, response: str = "", limits: Limits | None = None) -> None:
        super().__init__(response, limits)
        #: Inputs that came whole in a block's start, where there is usually the placeholder `{}`.
        self._whole_inputs: dict[int, str] = {}

    def read(self, event: object) -> None:
        kind, index = member(event, "type"), member(event, "index", kind=int) or 0
        block, delta = member(event, "content_block"), member(event, "delta")
        if kind == "content_block_start" and member(block, "type", kind=str) in _ANTHROPIC_CALLS:
            self.start(index, member(block, "id", kind=str), member(block, "name", kind=str))
            if whole := member(block, "input", kind=dict):
                self._whole_inputs[index] = json.dumps(whole, ensure_ascii=False)
        elif kind == "content_block_delta":
            self.arguments(index, member(delta, "partial_json"))
            self.text(member(delta, "text", kind=str) or member(delta, "thinking", kind=str))
        elif kind == "content_block_stop":
            self.arguments(index, self._whole_inputs.pop(index, None), repeated=True)
        elif kind == "message_delta":
            self.output_tokens = member(event, "usage", "output_tokens", kind=int) or self.output_tokens
            if reason := member(delta, "stop_reason", kind=str):
                self.stop(reason)
        elif kind == "error":
            self.stop("error")


def adapter_for(event: object) -> type[Adapter] | None:
    """The adapter of the provider that sent `event`, or None if this event does not tell."""
    kind = member(event, "type", kind=str) or ""
    if kind.startswith("response."):
        return OpenAIResponsesAdapter
    if kind.startswith(("message_", "content_block_")):
        return AnthropicAdapter
    return None if member(event, "choices", kind=list) is None else OpenAIChatAdapter
