"""Why the selected segment met its fate, and its fixes."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich.text import Text

from tally_engine import Action, Explanation, Fix, ReportRow
from tally_screens.drawing.columns import plain
from tally_screens.drawing.palette import Palette

_ROWS_WITHOUT_TEXT = {
    "framing": "What the provider adds that belongs to no message: the reply's priming and the tools' preamble.",
    "not-in-the-log": "The provider's count less ours: system prompt, tool schemas and tokenizer difference.",
    "notice": "The message that tells the model that history was dropped. It is sent in place of that history.",
    "wire": "What the rendered wire costs beyond the sum of its parts. Press W to read it.",
}


@dataclass(frozen=True)
class Advice:
    """The part of an explanation that takes more fits, as far as it has been worked out."""

    fixes: tuple[Fix, ...] = ()
    outlook: str | None = None
    #: Where a cut fell, if the text was JSON.
    json_cut: str | None = None
    complete: bool = False


def why_paragraphs(segment_id: str, explanation: Explanation, advice: Advice, palette: Palette) -> Iterator[Text]:
    yield plain(explanation.headline, f"bold {palette.of(explanation.action)}")
    if segment_id in _ROWS_WITHOUT_TEXT:
        yield Text(_ROWS_WITHOUT_TEXT[segment_id])
    if advice.outlook:
        yield plain(advice.outlook)
    for number, fix in enumerate(advice.fixes, 1):
        cost = plain(fix.cost, palette.warning if fix.evicts or fix.shortens else palette.good)
        yield Text.assemble((f" {number} ", f"bold reverse {palette.accent}"), " ", plain(fix.description), "  ", cost)
    if explanation.action is not Action.KEPT:
        if not advice.complete:
            yield Text("Looking for fixes…", palette.muted)
        elif not advice.fixes:
            yield Text("No change of one or two settings brings it back whole.", palette.muted)
    if advice.json_cut:
        yield plain(f"⚠ {advice.json_cut}", palette.warning)
    for surprise in explanation.surprises:
        yield plain(f"⚠ {surprise}", palette.warning)
    yield from map(plain, explanation.details)


def recorded_paragraphs(row: ReportRow, palette: Palette) -> Iterator[Text]:
    """What a report alone says of a row."""
    yield plain(f"{row.reason[0].upper()}{row.reason[1:]}.", f"bold {palette.of(row.action)}")
    omitted = "" if row.omitted is None else f", and {row.omitted:,} were omitted"
    yield Text(f"Of its {row.original_tokens:,} tokens, {row.tokens:,} are in the window{omitted}.")
    missing = "its score" if row.pool else "its pool, its score"
    yield Text(f"Not recorded in a report: {missing}, its text, and which pool lent to which.", palette.muted)
    yield Text("Name the inputs beside the report to see those, the full reason and the fixes.", palette.muted)
