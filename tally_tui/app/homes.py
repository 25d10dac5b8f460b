"""Which screens a kind of input opens with."""

from tally_screens.base import SnapshotScreen, screen_named
from tally_screens.model.snapshot import Snapshot
from tally_screens.model.subjects import Audited, Packed, Streamed

_OF_SUBJECT = {Packed: "evidence", Audited: "frames", Streamed: "stream"}


def screens_for(snapshot: Snapshot) -> list[type[SnapshotScreen]]:
    """From the bottom of the stack to its top."""
    return list(map(screen_named, _names(snapshot)))


def _names(snapshot: Snapshot) -> list[str]:
    if snapshot.diff is not None:
        return ["diff"]
    if snapshot.old_call:
        return ["inspector", "changes"]
    if snapshot.subject:
        return [_OF_SUBJECT[type(snapshot.subject)]]
    if snapshot.chat_state and snapshot.chat_state.opens_as_list:
        return ["records"]
    if snapshot.proof.named and ("digest" in snapshot.proof.names or snapshot.plan or snapshot.listing is None):
        return ["inspector", "verify"]
    return ["inspector"]
