"""From a session to the snapshots that screens draw."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import tally_engine as tally
from tally_engine.counting.cache import Progress
from tally_screens.model.listing import Comparison, Listing
from tally_screens.model.snapshot import Proof, Snapshot
from tally_screens.model.view import Sort, View, search
from tally_screens.model.whatif import WhatIf
from tally_tui.facts import assumptions, facts, notes
from tally_tui.inputs.disk import InputError
from tally_tui.inputs.invocation import Invocation
from tally_tui.inputs.proof import read_proof, read_report
from tally_tui.session import Session
from tally_tui.subjects import Subjects


@dataclass(frozen=True)
class Request:
    """All that a snapshot depends on besides the files, so that only the latest one matters."""

    invocation: Invocation
    what_if: WhatIf = field(default_factory=WhatIf)
    view: View = field(default_factory=View)
    #: Rises whenever the files should be read again.
    reading: int = 0
    baseline: Listing | None = None
    retry_0_8: bool = False


class Snapshots:
    """Not thread-safe: one worker owns it."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.latest = Snapshot(" ".join(session.invocation.paths))
        self._answered: Request | None = None
        self._proof = Proof()
        self._subjects = Subjects(session)
        self._found: tuple[object, Sequence[int]] = None, ()

    def take(self, request: Request, progress: Progress | None = None) -> Snapshot:
        """Inputs that cannot be read give the last good snapshot, stale and with no pass."""
        try:
            snapshot = self.fresh(request, progress)
        except tally.TallyError as error:
            self._answered = None
            proof = replace(self.latest.proof, verification=None)
            stale = replace(self.latest, stale=str(error), proof=proof, what_if=request.what_if)
            snapshot = self._viewed(stale, request.view)
        self.latest = snapshot
        return snapshot

    def fresh(self, request: Request, progress: Progress | None = None) -> Snapshot:
        last, session = self._answered, self.session
        if last and replace(last, view=request.view) == request:
            return self._viewed(self.latest, request.view)
        if last is None or (last.reading, last.invocation) != (request.reading, request.invocation):
            inputs = session.reload(request.invocation, progress)
            self._proof = replace(read_proof(inputs.proof, session.disk), named=inputs.names_proof)
        snapshot = self._of_inputs(request, progress) if session.inputs.sources else self._of_files()
        self._answered = request
        return self._viewed(_warmed(replace(snapshot, is_read=True)), request.view)

    def _of_inputs(self, request: Request, progress: Progress | None) -> Snapshot:
        session, inputs = self.session, self.session.inputs
        base, counter = session.base, inputs.settings.counter
        snapshot = Snapshot(
            inputs.title,
            base=base,
            base_counter=None if isinstance(counter, Path) else counter or base.counter.name,
            files=inputs.roster,
            what_if=request.what_if,
            proof=self._proof,
            talk=inputs.talk,
            budget_is_given=(inputs.settings.window, inputs.settings.limit, request.what_if.window) != (None,) * 3,
            notes=tuple(notes(session)),
            assumptions=tuple(assumptions(inputs.talk)),
        )
        snapshot = self._subjects.add_to(snapshot, session.config(request.what_if))
        return snapshot if inputs.roster is None else self._with_fit(snapshot, request, progress)

    def _with_fit(self, snapshot: Snapshot, request: Request, progress: Progress | None) -> Snapshot:
        unchanged = self.session.fit(progress=progress)
        listing, proof = self.session.fit(request.what_if, progress), snapshot.proof
        if proof.verification and listing.plan:
            proof = replace(proof, verification=proof.verification.recompute(listing.plan, retry_0_8=request.retry_0_8))
        before = unchanged if request.baseline is None else request.baseline
        return replace(
            snapshot,
            listing=listing,
            recent=self._since_latest(listing),
            baseline=None if before is listing else Comparison(before, listing),
            baseline_is_set=request.baseline is not None,
            proof=proof,
            facts=tuple(facts(listing, snapshot.talk)),
        )

    def _of_files(self) -> Snapshot:
        """A report that cannot be drawn is still worth a snapshot: the failed checks are the point."""
        inputs, proof, result = self.session.inputs, self._proof, self._proof.verification
        if "report" in proof.unreadable:
            raise InputError(proof.unreadable["report"])
        if result is None or result.report is None:
            fault = next((check for check in result.problems if check.file == "report"), None) if result else None
            cause = f"{proof.names['report']}: line {fault.line}: {fault.stated}" if fault else None
            return Snapshot(inputs.title, self.latest.listing, proof=proof, stale=cause)
        listing, diff = Listing(result.report), None
        if path := self.session.invocation.old_report:
            diff = tally.diff_reports(read_report(path, self.session.disk), result.report)
        return Snapshot(inputs.title, listing, recent=self._since_latest(listing), proof=proof, diff=diff)

    def _viewed(self, snapshot: Snapshot, view: View) -> Snapshot:
        if (listing := snapshot.listing) is None:
            return snapshot
        if self._found[0] != (key := (listing.roster or listing, view.query)):
            self._found = key, search(listing, view.query)
        order = view.order(listing, self._found[1], snapshot.baseline or snapshot.recent)
        sorted_rows = None if view.sort is Sort.INDEX else {position: row for row, position in enumerate(order)}
        return replace(snapshot, view=view, order=order, lost_rows=listing.lost_among(order), sorted_rows=sorted_rows)

    def _since_latest(self, listing: Listing) -> Comparison | None:
        last = self.latest.listing
        if last is None:
            return None
        same = last is listing or (listing.plan is None and last.report == listing.report)
        # One save is often several events. The later ones must not wipe the marks of the first.
        return self.latest.recent if same else Comparison(last, listing)


def _warmed(snapshot: Snapshot) -> Snapshot:
    """Work out here, off the UI thread, whatever grows with the number of segments."""
    if (listing := snapshot.listing) is not None:
        _ = listing.dropped, listing.truncated, listing.demand, listing.report.overflow and listing.largest_pinned
        if roster := listing.roster:
            _ = roster.indexes, roster.position_of, roster.score_width, roster.group_width
    for comparison in filter(None, (snapshot.recent, snapshot.baseline)):
        _ = comparison.changed
    return snapshot
