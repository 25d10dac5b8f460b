"""A request with only what a plan evicted gone."""

from collections.abc import Mapping, Sequence
from typing import Any

from tally_engine.chat.dialects.gemini import OUTPUT
from tally_engine.chat.editing import edited
from tally_engine.chat.json_values import Path, path_name
from tally_engine.chat.rounds import Outline
from tally_engine.chat.transcript import Kind, Message, Part
from tally_engine.errors import ConfigError

#: The provider's count, which an export states and an eviction makes untrue.
USAGE: tuple[Path, ...] = (("usage",), ("usageMetadata",), ("usage_metadata",))


def rewritten(document: Any, messages: Sequence[Message], kept: Sequence[bool], shortened: Mapping[int, bytes]) -> Any:
    """`kept` and `shortened` go by a part's position among all parts."""
    removed: list[Path] = []
    changed: dict[Path, object] = {}
    stop = 0
    for message in messages:
        start, stop = stop, stop + len(message.parts)
        fates = kept[start:stop]
        if True not in fates:
            removed.append(message.path)
            continue
        for position, part in enumerate(message.parts, start):
            if not kept[position]:
                removed.append(part.path)
            elif position in shortened:
                changed.update([_shortening(document, part, shortened[position])])
    if (removed or changed) and isinstance(document, dict):
        removed += USAGE
    return edited(document, removed, changed)


def check_overrides(messages: Sequence[Message], outline: Outline, kept: frozenset[Path]) -> None:
    """Refuse the evictions that leave no trace in the request that is written."""
    question = None if outline.question is None else messages[outline.question]
    if question is not None and not any(part.path in kept for part in question.parts):
        raise ConfigError(f"the question, {path_name(question.path)}, would be gone; keep it pinned")
    for reply in outline.replies:
        parts = [part for member in reply.members for part in messages[member].parts]
        lost = next((part for part in parts if part.signed and part.path not in kept), None)
        if lost is not None and any(part.path in kept for part in parts):
            raise ConfigError(f"{path_name(lost.path)} is signed, and the rest of its reply needs it")


def _shortening(document: Any, part: Part, data: bytes) -> tuple[Path, object]:
    if part.text_at is None:
        raise ConfigError(f"{path_name(part.path)} ({part.kind}) may not be shortened; only plain text may")
    try:
        text = data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        raise ConfigError(f"the new text of {path_name(part.path)} is not UTF-8") from None
    # Anthropic refuses blank text, which a cut without a marker can leave.
    text = text if text.strip() else "."
    path = (*part.path, *part.text_at)
    old = document
    for key in path:
        old = old[key]
    return path, {OUTPUT: text} if part.kind is Kind.TOOL_RESULT and isinstance(old, dict) else text
