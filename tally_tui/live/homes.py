"""Which screens a kind of input opens with."""

from tally_screens.base import SnapshotScreen
from tally_screens.inspector import InspectorScreen
from tally_screens.model.snapshot import Snapshot


def screens_for(snapshot: Snapshot) -> list[type[SnapshotScreen]]:
    """From the bottom of the stack to its top. Each is imported only if it is needed."""
    if snapshot.diff is not None:
        from tally_screens.diff import DiffScreen

        return [DiffScreen]
    if snapshot.proof.named and ("digest" in snapshot.proof.names or snapshot.plan or snapshot.listing is None):
        from tally_screens.verify import VerifyScreen

        return [InspectorScreen, VerifyScreen]
    return [InspectorScreen]
