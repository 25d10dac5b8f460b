"""A conversation as a local model takes it: through its own chat template."""

import sys
from collections.abc import Iterable
from dataclasses import replace

from tally_engine.assembly.config import FitConfig
from tally_engine.assembly.plan import Plan
from tally_engine.assembly.prepared import prepare
from tally_engine.assembly.segment import Segment
from tally_engine.chat.conversation import Conversation, read_request
from tally_engine.chat.template import template_input
from tally_engine.chat.transcript import Kind
from tally_engine.counting.estimate import estimate
from tally_engine.wire.fit import WireFit, fit_wire
from tally_engine.wire.hugging_face import HfCounter

_NOT_IN_A_TEMPLATE = frozenset({Kind.MEDIA, Kind.UNKNOWN, Kind.UNLOGGED})
_ALLOWED_FOR = "Media and unknown blocks have no form in a chat template, so the wire's count leaves them out."
# Reading the fitted request again needs a counter, but none of its counts.
_ANY_COUNTER = estimate(4)


def for_local_model(conversation: Conversation, counter: HfCounter) -> Conversation:
    """`conversation` without any provider's framing, which the template's replaces."""
    exact = _NOT_IN_A_TEMPLATE.isdisjoint(tag.kind for tag in conversation.tags)
    return replace(
        conversation,
        segments=prepare((replace(segment, overhead=0) for segment in conversation.segments), conversation.segments),
        counter=counter if exact else replace(counter, exact=False),
        reasons=() if exact else (_ALLOWED_FOR,),
    )


def fit_template(conversation: Conversation, config: FitConfig, segments: Iterable[Segment] | None = None) -> WireFit:
    """Fit so that the rendered template is within the limit. `config.counter` must be an `HfCounter`."""
    counter = config.counter
    assert isinstance(counter, HfCounter)

    def render(plan: Plan) -> str:
        fitted = read_request(write_unchecked(conversation, plan), conversation.format, counter=_ANY_COUNTER)
        messages, tools = template_input(fitted)
        return counter.render_chat(messages, tools or None)

    return fit_wire(config, conversation.segments if segments is None else segments, render)


def write_unchecked(conversation: Conversation, plan: Plan) -> object:
    """As `conversation.write`, where the wire's count and not a provider's says whether it fits."""
    return conversation.write(replace(plan, config=replace(plan.config, counter=_ANY_COUNTER, window=sys.maxsize)))
