"""What is known of a provider request or an agent's log, besides its segments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tally_engine import chat


class Record(NamedTuple):
    size: "chat.RecordSize"
    #: The window of its model.
    window: int


def _no_timeline() -> "chat.Timeline":
    raise LookupError("no conversation is open")


@dataclass(frozen=True, eq=False)
class ConversationState:
    #: None while a file of many has none open. `sizes` then lists them.
    conversation: "chat.Conversation | None" = None
    #: The first call may be slow.
    timeline: Callable[[], "chat.Timeline"] = _no_timeline
    #: From 1. None follows the last.
    turn: int | None = None
    record: int | None = None
    records: int = 1
    sizes: tuple[Record, ...] = ()
    log: "chat.Log | None" = None
    notes: tuple[str, ...] = ()
