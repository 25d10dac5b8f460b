"""How far below the bill an estimate may be. docs/policies.md gives the measurement."""

from fractions import Fraction
from typing import TYPE_CHECKING

from tally_engine.chat.costs.rules import Family, rules_for

if TYPE_CHECKING:
    from tally_engine.chat.conversation import Conversation

_OPENAI_CHAT = Fraction(13, 1000)


def undercount(conversation: "Conversation") -> Fraction | None:
    """The 95th percentile of the share by which such counts were too low. None if it is large or not measured."""
    rules = rules_for(conversation.model or "")
    if rules is None or conversation.counter.name != rules.vocabulary:
        return None
    return _OPENAI_CHAT if rules.family is Family.OPENAI and conversation.format == "openai-chat" else None
