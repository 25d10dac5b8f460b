"""The changes that turn a request into its fitted form."""

from collections.abc import Mapping, Sequence
from typing import Any

from tally_engine.assembly.segment import Segment
from tally_engine.chat.dialects.common import OUTPUT
from tally_engine.chat.json_values import Path, path_name
from tally_engine.chat.passages import MARK
from tally_engine.chat.rounds import Layout
from tally_engine.chat.transcript import Dialect, Message, Part, Speaker
from tally_engine.errors import InvalidRequestError
from tally_engine.values import Kind

#: The provider's count, which an export states and an eviction makes untrue.
USAGE: tuple[Path, ...] = (("usage",), ("usageMetadata",), ("usage_metadata",))


def edits(
    document: Any, dialect: Dialect, messages: Sequence[Message], rows: Sequence[Segment], entered: Mapping[Any, bytes]
) -> tuple[list[Path], dict[Path, object]]:
    """The paths to remove and the values to change. `rows` has a segment for each part, and `entered` goes by id."""
    removed: list[Path] = []
    changed: dict[Path, object] = {}
    passages: list[tuple[Message, Part]] = []
    texts, stop = [entered.get(row.id) for row in rows], 0
    for message in messages:
        start, stop = stop, stop + len(message.parts)
        if texts[start:stop].count(None) == stop - start:
            removed.append(message.path)
            continue
        for position, part in enumerate(message.parts, start):
            if (text := texts[position]) is None:
                removed += filter(None, (part.breakpoint, part.path))
                continue
            if text != rows[position].data:
                changed.update([_shortening(document, part, text)])
            if part.passage:
                passages.append((message, part))
    if (removed or changed) and isinstance(document, dict):
        removed += USAGE
    for message, part in passages:
        removed.append((*part.path, MARK))
        if dialect.text_types is None:
            removed.append((*part.path, "type"))
        else:
            changed[*part.path, "type"] = dialect.text_types[message.speaker is Speaker.MODEL]
    return removed, changed


def check_evictions(layout: Layout, entered: Mapping[Any, bytes]) -> None:
    """Refuse the evictions that leave no trace in the request that is written."""
    messages, outline = layout.messages, layout.outline

    def is_kept(part: Part) -> bool:
        return path_name(part.path) in entered

    question = None if outline.question is None else messages[outline.question]
    if question is not None and not any(map(is_kept, question.parts)):
        raise InvalidRequestError(f"the question, {path_name(question.path)}, would be gone; keep it pinned")
    for reply in outline.replies:
        parts = [part for member in reply.members for part in messages[member].parts]
        lost = next((part for part in parts if part.signed and not is_kept(part)), None)
        if lost is not None and any(map(is_kept, parts)):
            raise InvalidRequestError(f"{path_name(lost.path)} is signed, and the rest of its reply needs it")


def _shortening(document: Any, part: Part, data: bytes) -> tuple[Path, object]:
    if part.text_at is None:
        raise InvalidRequestError(f"{path_name(part.path)} ({part.kind}) may not be shortened; only plain text may")
    try:
        text = data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        raise InvalidRequestError(f"the new text of {path_name(part.path)} is not UTF-8") from None
    # Anthropic refuses blank text, which a cut without a marker can leave.
    text = text if text.strip() else "."
    path = (*part.path, *part.text_at)
    old = document
    for key in path:
        old = old[key]
    return path, {OUTPUT: text} if part.kind is Kind.TOOL_RESULT and isinstance(old, dict) else text
