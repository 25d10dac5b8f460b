"""Two calls that are compared by their text."""

from typing import TYPE_CHECKING, NamedTuple

from tally_screens.model.conversation import ConversationState

if TYPE_CHECKING:
    from tally_engine import chat


class Side(NamedTuple):
    path: str
    conversation: "chat.Conversation"
    #: Where it stands among the other calls of its file, if there are any.
    record: int | None = None
    turn: int | None = None

    @staticmethod
    def of(path: str, state: ConversationState) -> "Side":
        assert state.conversation is not None
        if state.turn and not (state.log and state.record):
            return Side(path, state.conversation, turn=state.turn)
        return Side(path, state.conversation, state.record if state.records > 1 else None)

    @property
    def place(self) -> str:
        return f"turn {self.turn:,}" if self.turn else f"record {self.record:,}" if self.record else ""


def with_the_one_before(path: str, state: ConversationState) -> tuple[Side | None, Side]:
    """The call on screen comes last. It may be slow."""
    assert state.conversation is not None
    assert state.recording is not None
    if state.log or state.turn:
        timeline = state.timeline()
        turn = state.turn or len(timeline.turns)
        old = Side(path, timeline.conversation(turn - 1), turn=turn - 1) if turn > 1 else None
        return old, Side(path, state.conversation, turn=turn)
    before = state.recording.before(state.record or -1)
    old = Side(path, state.recording.conversation(before), before) if before else None
    return old, Side.of(path, state)
