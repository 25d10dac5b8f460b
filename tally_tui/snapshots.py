"""From a session to the snapshots that screens draw."""

from dataclasses import dataclass, field, replace

import tally_engine as tally
from tally_engine.counting.cache import Progress
from tally_screens.model.listing import Comparison, Listing
from tally_screens.model.snapshot import Proof, Snapshot
from tally_screens.model.whatif import WhatIf
from tally_tui.inputs.disk import InputError
from tally_tui.inputs.invocation import ProofFiles
from tally_tui.inputs.proof import read_proof
from tally_tui.session import Session


@dataclass(frozen=True)
class Request:
    """All that a snapshot depends on besides the files, so that only the latest one matters."""

    what_if: WhatIf = field(default_factory=WhatIf)
    #: Rises whenever the files should be read again.
    reading: int = 0
    baseline: Listing | None = None
    #: Files and a key that the user named in the screen.
    proof: ProofFiles = field(default_factory=ProofFiles)
    retry_0_8: bool = False


class Snapshots:
    """Not thread-safe: one worker owns it."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.latest = Snapshot(" ".join(session.invocation.paths))
        self._read: tuple[int, ProofFiles] | None = None
        self._proof = Proof()
        self._unchanged: Listing | None = None

    def take(self, request: Request, progress: Progress | None = None) -> Snapshot:
        """Inputs that cannot be read give the last good snapshot, stale and with no pass."""
        try:
            self.latest = self.fresh(request, progress)
        except tally.TallyError as error:
            self._read = None
            proof = replace(self.latest.proof, verification=None)
            self.latest = replace(self.latest, stale=str(error), proof=proof, what_if=request.what_if)
        return self.latest

    def fresh(self, request: Request, progress: Progress | None = None) -> Snapshot:
        session = self.session
        if self._read != (request.reading, request.proof):
            inputs = session.reload()
            self._proof = read_proof(request.proof.over(inputs.proof), session.disk)
            self._read, self._unchanged = (request.reading, request.proof), None
        if session.inputs.roster is None:
            return self._report_alone()

        self._unchanged = self._unchanged or session.fit(progress=progress)
        listing = session.fit(request.what_if, progress) if request.what_if else self._unchanged
        proof = self._proof
        if proof.verification and listing.plan:
            proof = replace(proof, verification=proof.verification.recompute(listing.plan, retry_0_8=request.retry_0_8))
        before = request.baseline or self._unchanged
        return _warmed(
            Snapshot(
                session.inputs.title,
                listing,
                session.base,
                request.what_if,
                recent=self._since_latest(listing),
                baseline=None if before is listing else Comparison(before, listing),
                baseline_is_set=request.baseline is not None,
                proof=proof,
                notes=session.inputs.notes,
            )
        )

    def _report_alone(self) -> Snapshot:
        """A report that cannot be drawn is still worth a snapshot: the failed checks are the point."""
        title, proof = self.session.inputs.title, self._proof
        if "report" in proof.unreadable:
            raise InputError(proof.unreadable["report"])
        if proof.verification and proof.verification.report:
            listing = Listing(proof.verification.report)
            return _warmed(Snapshot(title, listing, recent=self._since_latest(listing), proof=proof))
        faults = (
            [check for check in proof.verification.problems if check.file == "report"] if proof.verification else []
        )
        cause = (
            f"{proof.names['report']}: line {faults[0].line}: {faults[0].stated}" if faults else "no report is named"
        )
        return Snapshot(title, self.latest.listing, proof=proof, stale=cause)

    def _since_latest(self, listing: Listing) -> Comparison | None:
        last = self.latest.listing
        if last is None:
            return None
        if last.plan and listing.plan:
            same = last.roster is listing.roster and last.plan.config == listing.plan.config
        else:
            same = last.report == listing.report
        # One save is often several events. The later ones must not wipe the marks of the first.
        return self.latest.recent if same else Comparison(last, listing)


def _warmed(snapshot: Snapshot) -> Snapshot:
    """Work out here, off the UI thread, whatever grows with the number of segments."""
    if listing := snapshot.listing:
        _ = listing.dropped, listing.truncated, listing.demand
        if roster := listing.roster:
            _ = roster.indexes, roster.position_of, roster.score_width, roster.has_groups
    for comparison in filter(None, (snapshot.recent, snapshot.baseline)):
        _ = comparison.changed
    return snapshot
