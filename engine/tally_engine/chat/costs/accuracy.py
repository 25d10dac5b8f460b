"""Why a count is only an estimate, in sentences for the user, and how far off it may be."""

from collections.abc import Iterable

from tally_engine.chat.costs.images import ASSUMED_SIZE
from tally_engine.chat.costs.models import ErrorRates, Family, ModelFacts, facts_for, stand_in_facts
from tally_engine.chat.dialects import opaque, openai_chat
from tally_engine.chat.json_values import path_name
from tally_engine.chat.transcript import Dialect, Image, Kind, Message, Part, Transcript
from tally_engine.counting.counter import Counter

_PLAIN = frozenset({Kind.SYSTEM, Kind.USER, Kind.ASSISTANT})
_TOOLS = "Providers do not publish how they frame tools and schemas; that framing is estimated."
_ALLOWANCES = {
    "file": "A PDF is allowed for by its pages and their text, and a file that is not included as one page.",
    "audio": f"Audio is allowed a token per {opaque.AUDIO_BYTES_PER_TOKEN} bytes, "
    f"or {opaque.BLOB_TOKENS} if it is not included.",
    "video": f"A video is allowed {opaque.BLOB_TOKENS} tokens, whatever its length.",
}
_MOST_UNKNOWN_NAMED = 5


def reasons_for_estimate(
    transcript: Transcript, dialect: Dialect, model: str | None, facts: ModelFacts, counter: Counter
) -> tuple[str, ...]:
    """None at all means that the count is exact."""
    reasons = _of_the_model(dialect, model, facts, counter)
    if transcript.hides_history:
        reasons.append("Part of the context is held by the provider.")
    if transcript.caveat:
        reasons.append(transcript.caveat)

    special = [part for message in transcript.messages for part in message.parts if _is_special(part)]
    reasons += dict.fromkeys(_reason(part) for part in special if part.kind is not Kind.UNKNOWN)
    unknown = [f"{path_name(p.path)} ({p.name or 'role'})" for p in special if p.kind is Kind.UNKNOWN]
    if unknown:
        more = ", …" if len(unknown) > _MOST_UNKNOWN_NAMED else ""
        named = ", ".join(unknown[:_MOST_UNKNOWN_NAMED])
        reasons.append(f"Unknown content is kept and counted as it is written: {named}{more}.")
    return tuple(reasons)


def error_of(model: str | None, facts: ModelFacts, counter: Counter) -> ErrorRates:
    """The error that was measured for an estimate like this one."""
    unknown = facts.family is Family.OPENAI and facts_for(model or "") is None
    return stand_in_facts().error if unknown or counter.name != facts.tokenizer else facts.error


def _of_the_model(dialect: Dialect, model: str | None, facts: ModelFacts, counter: Counter) -> list[str]:
    if facts.family is Family.OPEN:
        return [
            f"{counter.name} and a usual framing stand in for the chat template of {model}. For its exact count, "
            "install the extra hf and use the counter hf:REPO, with the model's repository on Hugging Face."
        ]
    if facts.family is not Family.OPENAI:
        how = "estimates it" if counter.name == facts.tokenizer else f"stands in, though {facts.tokenizer} is nearer"
        return [f"{facts.family.title()}'s tokenizer is not public; the counter {counter.name} {how}."]
    if model is None or facts_for(model) is None:
        return ["The model's tokenizer and framing are not known."]
    if counter.name != facts.tokenizer or not counter.exact:
        return [f"{model} uses {facts.tokenizer}, but the count is by {counter.name}."]
    if dialect is not openai_chat.DIALECT:
        return [f"The framing of {model} in {dialect.name} is not published."]
    return [] if facts.checked else [f"The framing of {model} has not been checked against its bills."]


def telling(messages: Iterable[Message]) -> list[Message]:
    """A few of the messages that give the same reasons as all of them."""
    first: dict[object, Message] = {}
    for message in messages:
        for part in filter(_is_special, message.parts):
            first.setdefault(part.path if part.kind is Kind.UNKNOWN else _reason(part), message)
    return list({message.path: message for message in first.values()}.values())


def _is_special(part: Part) -> bool:
    return bool(part.kind not in _PLAIN or part.tool or part.hidden or part.allowance is not None)


def _reason(part: Part) -> str:
    if isinstance(part.allowance, Image):
        if part.allowance.size is None:
            return "An image whose size is not in the request is allowed for as {}×{}.".format(*ASSUMED_SIZE)
        return "An image is allowed for by its size."
    if part.kind is Kind.MEDIA:
        return _ALLOWANCES[part.name or "file"]
    if part.kind is Kind.TOOL_DEFINITION and part.tool is None:
        return "A built-in tool may bring instructions that are not in the request; only some are allowed for."
    if part.hidden or part.allowance is not None:
        return "Encrypted and binary data gets an allowance; it is not counted as text."
    if part.kind is Kind.THINKING:
        return "Thinking is counted as the request shows it, though providers skip some of it."
    return _TOOLS
