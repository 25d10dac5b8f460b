"""Snapshots of inputs that have a screen of their own: evidence, frames, streams and lists of conversations."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tally_engine import FitConfig
from tally_screens.model.snapshot import Snapshot
from tally_screens.model.subjects import Audited, Packed, Streamed
from tally_tui.inputs.kinds import Kind
from tally_tui.session import Session

if TYPE_CHECKING:
    from tally_engine.wire import Evidence
    from tally_tui.inputs.streams import RecordedStream


class Subjects:
    """It keeps what was counted or parsed, so that a new budget or an appended line costs little."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._evidence: Evidence | None = None
        self._stream: RecordedStream | None = None
        self._made: tuple[object, Audited | Streamed] | None = None

    def add_to(self, snapshot: Snapshot, config: FitConfig) -> Snapshot:
        inputs = self._session.inputs
        if inputs.kind is Kind.EVIDENCE:
            return replace(snapshot, subject=self._packed(config))
        if inputs.kind not in (Kind.FRAMES, Kind.STREAM):
            return snapshot
        key = inputs, config.counter
        if self._made is None or self._made[0] != key:
            self._made = key, self._audited(config) if inputs.kind is Kind.FRAMES else self._streamed(config)
        return replace(snapshot, subject=self._made[1])

    def _packed(self, config: FitConfig) -> Packed:
        from tally_engine import wire
        from tally_tui.inputs.evidence import read_rows

        session, known = self._session, self._evidence
        given = session.invocation
        rows = read_rows(session.inputs.path, session.disk)
        instruction = wire.DEFAULT_INSTRUCTION if given.instruction is None else given.instruction
        layout = wire.EvidenceWire(given.query or "", instruction)
        if known is None or (known.rows, known.wire, known.counter) != (rows, layout, config.counter):
            known = self._evidence = wire.Evidence(rows, layout, config.counter)
        try:
            return Packed(rows, [known.pack(select, config.window, config.reserve) for select in wire.Select])
        except wire.BudgetError as error:
            return Packed(rows, [], str(error))

    def _audited(self, config: FitConfig) -> Audited:
        from tally_engine import cl100k
        from tally_tui.inputs.frames import read_audit

        audit = read_audit(self._session.inputs.path, self._session.disk)
        counter = config.counter if config.counter.exact else cl100k()
        real = [counter.count_each([frame.segment.data for frame in result.frames]) for result in audit.results]
        cost = sum(result.cost for result in audit.results)
        places = [(number, frame) for number, counts in enumerate(real) for frame in (None, *range(len(counts)))]
        return Audited(audit, real, counter.name, sum(map(sum, real)) / cost if cost else None, places)

    def _streamed(self, config: FitConfig) -> Streamed:
        from tally_engine.stream import OutputEstimate
        from tally_tui.inputs.streams import RecordedStream

        disk, path = self._session.disk, self._session.inputs.path
        self._stream = self._stream or RecordedStream(path)
        replay = self._stream.read(disk)
        outputs = {(call.key.response, call.key.choice) for call in replay.calls()}
        outputs |= {(response.response, 0) for response in replay.responses}
        estimates = {key: OutputEstimate(replay, config.counter, *key) for key in sorted(outputs)}
        return Streamed(tuple(replay.steps), replay.calls, estimates)
