"""The output wire: the claims that are cited and fit the reserve."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tally_engine.counting.counter import Counter
from tally_engine.wire.errors import BudgetError
from tally_engine.wire.json_wire import JsonObject, canonical


@dataclass(frozen=True)
class SkippedClaim:
    position: int
    reason: str


@dataclass(frozen=True)
class Output:
    """The answer as it would be written. Without a single kept claim it is an abstention."""

    rendered: str
    tokens: int
    #: The positions of the claims in it.
    kept: tuple[int, ...]
    skipped: tuple[SkippedClaim, ...]


def write_output(
    claims: Iterable[JsonObject], evidence: Sequence[JsonObject], counter: Counter, reserve: int
) -> Output:
    rendered = _render([])
    tokens = counter.count(rendered)
    if tokens > reserve:
        raise BudgetError("the reserve is too small: even an abstention", tokens, reserve)

    # Compared as JSON, since an id may be any value and Python holds `true` equal to 1.
    ids = {canonical(row["id"]) for row in evidence if "id" in row}
    kept: dict[int, JsonObject] = {}
    skipped = []
    for position, claim in enumerate(claims):
        if "citation" not in claim:
            reason = "it has no citation"
        elif (citation := canonical(claim["citation"])) not in ids:
            reason = f"it cites {citation}, which is not the id of a selected row"
        elif (needed := counter.count(trial := _render([*kept.values(), claim]))) > reserve:
            reason = f"the output would take {needed:,} tokens of a reserve of {reserve:,}"
        else:
            kept[position], rendered, tokens = claim, trial, needed
            continue
        skipped.append(SkippedClaim(position, reason))
    return Output(rendered, tokens, tuple(kept), tuple(skipped))


def _render(claims: list[JsonObject]) -> str:
    return canonical({"claims": claims, "status": "answered" if claims else "abstain"})
