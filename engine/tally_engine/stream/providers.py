"""The adapters for OpenAI's two APIs and Anthropic's. None of them imports an SDK."""

import json

from tally_engine.stream.adapter import Adapter, member
from tally_engine.stream.limits import Limits

_RESPONSES_TEXT = frozenset(f"response.{part}.delta" for part in ("output_text", "refusal", "reasoning_text"))
_RESPONSES_ARGUMENTS = frozenset(
    f"response.{call}_call_arguments.{end}" for call in ("function", "mcp") for end in ("delta", "done")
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
        #: By choice and the provider's index, the index that its latest call has here.
        self._moved: dict[tuple[int, int], int] = {}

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
        if member(call, "type") == "custom" or member(call, "custom") is not None or (choice, index) in self._free_form:
            name, text = (member(call, "custom", key, kind=str) for key in ("name", "input"))
            self._free_form_input(index, call_id, name, text, choice)
            return
        if isinstance(index, int):
            index = self._own_index(index, call_id if member(call, "function", "name") else None, choice)
        self._read_function(member(call, "function"), index, call_id, choice)

    def _own_index(self, index: int, new_id: str | None, choice: int) -> int:
        """Ollama gives every call the index 0. A name with another id begins the next call."""
        own = self._moved.get((choice, index))
        key = self._key(index if own is None else own, choice)
        known_id = self.router.call_id(key)
        if (own is None and (known_id or self.router.call_name(key))) or (new_id and known_id not in (None, new_id)):
            own = 1 + max(other.index for other in self.router.calls if other.choice == choice)
        own = self._moved[choice, index] = index if own is None else own
        return own

    def _read_function(self, function: object, index: int | str, call_id: str | None, choice: int) -> None:
        self.start(index, call_id, member(function, "name", kind=str), choice)
        self.arguments(index, member(function, "arguments"), choice)


class OpenAIResponsesAdapter(Adapter):
    """Responses events. Calls are numbered in the order in which their items appear."""

    name = "OpenAI Responses"

    def __init__(self, response: str = "", limits: Limits | None = None) -> None:
        super().__init__(response, limits)
        #: By call id, the first id of its item. Some gateways give an item another in each event.
        self._items: dict[str, str] = {}

    def read(self, event: object) -> None:
        kind = member(event, "type", kind=str)
        item_id = member(event, "item_id", kind=str) or ""
        if kind in _RESPONSES_ARGUMENTS:
            # A fragment may come before its item does.
            if item_id not in self._indexes:
                self.start(item_id)
            is_whole = kind.endswith(".done")
            self.arguments(item_id, member(event, "arguments" if is_whole else "delta"), repeated=is_whole)
        elif kind == "response.custom_tool_call_input.delta":
            self._free_form_input(item_id, None, None, member(event, "delta", kind=str))
        elif (item := member(event, "item")) is not None:
            self._read_item(item, is_whole=kind == "response.output_item.done")
        elif kind in _RESPONSES_TEXT:
            self.text(member(event, "delta", kind=str))
        elif kind in _RESPONSES_ENDS:
            response = member(event, "response")
            for item in member(response, "output", kind=list) or ():
                self._read_item(item, is_whole=True)
            self.output_tokens = member(response, "usage", "output_tokens", kind=int)
            why = member(response, "incomplete_details", "reason", kind=str)
            self.stop(why or member(response, "status", kind=str) or kind.removeprefix("response."))
        elif kind == "error":
            self.stop("error")

    def _read_item(self, item: object, is_whole: bool) -> None:
        kind, item_id, call_id, name = (member(item, key, kind=str) for key in ("type", "id", "call_id", "name"))
        item_id = self._items.setdefault(call_id, item_id or "") if call_id else item_id or ""
        if kind == "custom_tool_call":
            text = member(item, "input", kind=str) if is_whole else None
            self._free_form_input(item_id, call_id, name, text, repeated=True)
        elif kind in ("function_call", "mcp_call"):
            self.start(item_id, call_id, name)
            if is_whole:
                self.arguments(item_id, member(item, "arguments"), repeated=True)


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
