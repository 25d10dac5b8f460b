"""The text and the overhead of each part, for one model and one counter.

A message's cost never depends on its neighbours, so whatever is evicted, the rest adds up.
"""

from collections.abc import Sequence
from functools import cache

from tally_engine.chat.costs.images import image_tokens
from tally_engine.chat.costs.rules import Family, Rules
from tally_engine.chat.costs.typescript import declaration, response_format
from tally_engine.chat.transcript import Image, Kind, Message, Part, Speaker
from tally_engine.counting.counter import Counter

_SCHEMA_HEADING = 5


class Meter:
    def __init__(self, rules: Rules, counter: Counter) -> None:
        self._rules = rules
        self._counter = counter
        self._count_word = cache(counter.count)

    def framing(self, messages: Sequence[Message]) -> int:
        """What the request as a whole costs: the reply's priming and the tools' preamble."""
        rules = self._rules
        setup = [message.parts[0] for message in messages if message.speaker is Speaker.SETUP]
        tokens = rules.priming
        if any(part.kind is Kind.TOOL_DEFINITION for part in setup):
            tokens += rules.tools_preamble
        # OpenAI writes the setup into the system message, and makes one if there is none.
        if setup and rules.family is Family.OPENAI and all(m.speaker is not Speaker.SYSTEM for m in messages):
            tokens += rules.per_message + self._count_word("system")
        return tokens

    def envelope(self, message: Message) -> int:
        """What a message costs besides its parts. Its first part carries it."""
        if message.speaker is Speaker.SETUP:
            return 0
        tokens = self._rules.per_message + self._count_word(message.role)
        if message.name:
            tokens += 1 + self._count_word(message.name)
        if len(message.parts) > 1 and sum(part.kind is Kind.TOOL_CALL for part in message.parts) > 1:
            tokens += self._rules.parallel_calls
        return tokens

    def measure(self, part: Part) -> tuple[str, int]:
        """The text to count, and the tokens on top of it."""
        rules = self._rules
        if part.tool is not None and rules.family is Family.OPENAI:
            if part.kind is not Kind.TOOL_DEFINITION:
                return response_format(part.tool), _SCHEMA_HEADING
            # The separator between declarations merges with the slashes of a description.
            return declaration(part.tool), 0 if part.tool.description else 1
        if part.kind is Kind.TOOL_CALL:
            return part.text, part.hidden + rules.per_call + 2 * self._count_word(part.name or "")
        if part.allowance is None:
            return part.text, part.hidden
        allowance = image_tokens(part.allowance, rules) if isinstance(part.allowance, Image) else part.allowance
        return part.text, part.hidden + max(0, allowance - self._counter.count(part.text))
