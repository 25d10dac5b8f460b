"""Why a count is only an estimate, in sentences for the user."""

from collections.abc import Iterable

from tally_engine.chat.costs.images import ASSUMED_SIZE
from tally_engine.chat.costs.rules import Family, Rules, rules_for
from tally_engine.chat.dialects import opaque, openai_chat
from tally_engine.chat.json_values import path_name
from tally_engine.chat.transcript import Dialect, Image, Kind, Message, Part, Transcript
from tally_engine.counting.counter import Counter

_PLAIN = frozenset({Kind.SYSTEM, Kind.USER, Kind.ASSISTANT})
_TOOLS = "Providers do not publish how they frame tools and schemas; that framing is estimated."
_ALLOWANCES = {
    "file": f"A PDF is allowed {opaque.PAGE_TOKENS} tokens a page, and a file that is not included one page.",
    "audio": f"Audio is allowed a token per {opaque.AUDIO_BYTES_PER_TOKEN} bytes, "
    f"or {opaque.BLOB_TOKENS} if it is not included.",
    "video": f"A video is allowed {opaque.BLOB_TOKENS} tokens, whatever its length.",
}
_MOST_UNKNOWN_NAMED = 5


def reasons_for_estimate(
    transcript: Transcript, dialect: Dialect, model: str | None, rules: Rules, counter: Counter
) -> tuple[str, ...]:
    """None at all means that the count is exact."""
    reasons = []
    if rules.family is not Family.OPENAI:
        reasons.append(f"{rules.family.name.title()}'s tokenizer is not public; {counter.name} stands in.")
    elif model is None or rules_for(model) is None:
        reasons.append("The model's tokenizer and framing are not known.")
    elif counter.name != rules.vocabulary or not counter.exact:
        reasons.append(f"{model} uses {rules.vocabulary}, but the count is by {counter.name}.")
    elif not rules.verified or dialect is not openai_chat.DIALECT:
        reasons.append(f"The framing of {model} in {dialect.name} has not been checked against its bills.")
    if transcript.hides_history:
        reasons.append("Part of the context is held by the provider.")

    special = [part for message in transcript.messages for part in message.parts if _is_special(part)]
    reasons += dict.fromkeys(_reason(part) for part in special if part.kind is not Kind.UNKNOWN)
    unknown = [f"{path_name(p.path)} ({p.name or 'role'})" for p in special if p.kind is Kind.UNKNOWN]
    if unknown:
        more = ", …" if len(unknown) > _MOST_UNKNOWN_NAMED else ""
        named = ", ".join(unknown[:_MOST_UNKNOWN_NAMED])
        reasons.append(f"Unknown content is kept and counted as it is written: {named}{more}.")
    return tuple(reasons)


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
    if part.hidden or part.allowance is not None:
        return "Encrypted and binary data gets an allowance; it is not counted as text."
    if part.kind is Kind.THINKING:
        return "Thinking is counted as the request shows it, though providers skip some of it."
    return _TOOLS
