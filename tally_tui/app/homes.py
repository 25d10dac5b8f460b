"""Which screens a kind of input opens with."""

from tally_screens.base import SnapshotScreen, screen_named
from tally_screens.model.snapshot import Snapshot
from tally_screens.model.subjects import Audited, Packed, Streamed
from tally_screens.tabs import tab_of
from tally_tui.inputs.invocation import Invocation

_OF_SUBJECT = {Packed: "evidence", Audited: "frames", Streamed: "stream"}


def screens_for(snapshot: Snapshot, invocation: Invocation) -> list[type[SnapshotScreen]]:
    """From the bottom of the stack to its top."""
    return list(map(screen_named, _names(snapshot, invocation)))


def _names(snapshot: Snapshot, invocation: Invocation) -> list[str]:
    if snapshot.diff is not None:
        return ["diff"]
    if snapshot.old_call:
        return ["inspector", "changes"]
    if snapshot.subject:
        return [_OF_SUBJECT[type(snapshot.subject)]]
    state = snapshot.chat_state
    asks_for_more = invocation.asks_for_a_fit or snapshot.budget_is_given or snapshot.proof.named
    if state and (state.log or state.records > 1) and not (asks_for_more or state.record or state.turn):
        return ["overview"] if tab_of("overview").exists(snapshot) else ["inspector"]
    if state and state.opens_as_list:
        return ["records"]
    if snapshot.proof.named and ("digest" in snapshot.proof.names or snapshot.plan or snapshot.listing is None):
        return ["inspector", "verify"]
    return ["inspector"]
