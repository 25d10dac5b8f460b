"""The conversation model that every format maps onto. It knows no tokenizer and no model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from tally_engine.chat.json_values import Object, Path


class Kind(StrEnum):
    """What a segment of a conversation holds."""

    FRAMING = "framing"
    UNLOGGED = "not-in-the-log"
    SYSTEM = "system"
    TOOL_DEFINITION = "tool-definition"
    USER = "user"
    ASSISTANT = "assistant"
    THINKING = "thinking"
    TOOL_CALL = "tool-call"
    TOOL_RESULT = "tool-result"
    MEDIA = "media"
    UNKNOWN = "unknown"


class Speaker(Enum):
    #: Tool definitions and output schemas, which are no message to the provider.
    SETUP = auto()
    SYSTEM = auto()
    USER = auto()
    MODEL = auto()
    #: Any message that holds a tool's result, whatever role the format gives it.
    TOOL = auto()


class Tool(NamedTuple):
    """A function that the model may call."""

    name: str
    description: str
    parameters: Object


class Image(NamedTuple):
    #: Width and height, if the request holds the image itself.
    size: tuple[int, int] | None
    low_detail: bool


class Part(NamedTuple):
    """One block of a message. It becomes one segment."""

    #: The value that goes when the part is evicted.
    path: Path
    kind: Kind
    text: str
    #: The keys from `path` to the value that may be shortened, or None if nothing may.
    text_at: Path | None = None
    #: A tool's name or a block's type.
    name: str | None = None
    #: Pairs a call with its result. None where the provider runs the tool.
    call_id: str | None = None
    #: What it costs in all, where `text` only stands in for it.
    allowance: int | Image | None = None
    #: Tokens on top of `text`, for opaque data beside it.
    hidden: int = 0
    #: The rest of its reply is invalid without it.
    signed: bool = False
    #: It is a later block of the same result as the part before it.
    continues: bool = False
    tool: Tool | None = None


class Message(NamedTuple):
    path: Path
    speaker: Speaker
    role: str
    parts: Sequence[Part]
    name: str | None = None


@dataclass(frozen=True)
class Fault:
    """Something that a provider would refuse, and the JSON path where it is."""

    path: str
    problem: str

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}" if self.path else self.problem


@dataclass(frozen=True)
class Transcript:
    """What a format's reader finds in a document. Setup comes first, as providers order it."""

    messages: Sequence[Message]
    model: str | None = None
    output_limit: int | None = None
    provider_tokens: int | None = None
    #: The provider holds earlier messages that the document only refers to.
    hides_history: bool = False
    notes: Sequence[str] = ()
    faults: Sequence[Fault] = ()


@dataclass(frozen=True)
class Dialect:
    """A request format: its reader, and the rules that its provider enforces."""

    name: str
    read: Callable[[Any], Transcript]
    #: The model whose counting rules apply when none is named.
    usual_model: str
    #: Neighbouring messages of the model are one reply.
    merges_replies: bool = False
    #: A call's results must come before anything else.
    prompt_results: bool = True
    user_first: bool = False
    alternates: bool = False
    #: The reply that opens the last exchange must keep its thinking.
    thinking_first: bool = False
    #: A message that is only reasoning must be followed by the rest of its reply.
    reasoning_needs_reply: bool = False
