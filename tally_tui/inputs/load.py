"""The one reading of an invocation: defaults, then files, then flags."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tally_engine import FitConfig, Segment, Strategy
from tally_engine.counting.cache import Progress
from tally_engine.values import unknown
from tally_screens.model.roster import Roster
from tally_screens.model.talk import Talk
from tally_screens.model.whatif import Edit
from tally_tui.inputs.counters import load_counter
from tally_tui.inputs.disk import Disk, InputError, located, shown
from tally_tui.inputs.invocation import Invocation, ProofFiles, Settings, Source
from tally_tui.inputs.json_values import Documents
from tally_tui.inputs.kinds import Kind
from tally_tui.inputs.naming import Namer
from tally_tui.inputs.select import select

if TYPE_CHECKING:
    from tally_tui.inputs.config_file import ConfigFile
    from tally_tui.inputs.conversations import Conversations

_LOOSE_FILES = Settings(window=128_000, truncate=Strategy.COMPRESS)
_DEFAULTS = {
    Kind.REQUEST: Settings(truncate=Strategy.COMPRESS),
    Kind.EVIDENCE: Settings(window=4096, reserve=256),
    # Only the reserve matters to a stream, so the window stays out of its way.
    Kind.STREAM: Settings(window=10**9),
}


@dataclass(frozen=True, eq=False)
class Inputs:
    """What the files and flags say. There is no roster where there is nothing to fit as segments."""

    title: str
    settings: Settings
    proof: ProofFiles
    #: The command line names a report, digest or seal.
    names_proof: bool = False
    roster: Roster | None = None
    notes: tuple[str, ...] = ()
    config: "ConfigFile | None" = None
    #: tally.toml's sources, then those of the command line, and the number of each segment's.
    sources: tuple[Source, ...] = ()
    source_of: Sequence[int] = ()
    #: By id, the file of each segment that is a whole file.
    files: Mapping[str, Path] = field(default_factory=dict)
    talk: Talk | None = None

    @property
    def kind(self) -> Kind | None:
        """That of the one source, if it is of a kind that stands alone."""
        return next((Kind(source.kind) for source in self.sources if source.stands_alone), None)

    @property
    def path(self) -> Path:
        return self.sources[0].path

    def fit_config(self, disk: Disk) -> FitConfig:
        settings = self.settings
        by_model = settings.window is None and settings.limit is None
        if self.talk is None or (conversation := self.talk.conversation) is None:
            if self.talk and by_model:
                settings = replace(settings, window=max(record.window for record in self.talk.sizes) or None)
            return settings.config(load_counter(settings.counter, disk))
        if by_model:
            if settings.reserve is None and (asked := conversation.output_limit or 0) >= conversation.window:
                cause = f"its output limit of {asked:,} leaves no room in the model's window of {conversation.window:,}"
                raise InputError(f"{shown(self.path)}: {cause}; give --window or --reserve")
            own = conversation.config(reserve=settings.reserve)
            settings = Settings(window=own.window, reserve=own.reserve).over(settings)
        return settings.config(conversation.counter)


class Loader:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._documents = Documents(disk)
        self._namer = Namer(disk, self._documents)

    def load(self, invocation: Invocation, progress: Progress | None = None) -> Inputs:
        named = self._namer.name(invocation)
        proof = invocation.proof.over(ProofFiles(**named.proof))
        names_proof = bool(proof.report or proof.digest or proof.seal)
        if not (named.config or named.sources or invocation.sources):
            if names_proof and not invocation.asks_for_a_fit:
                paths = invocation.old_report, proof.report, proof.digest, proof.seal
                return Inputs(" ".join(shown(path) for path in paths if path), invocation.settings, proof, names_proof)
            named.config = self._namer.default_config()

        config = named.config
        sources = (*(config.sources if config else ()), *named.sources, *invocation.sources)
        if config and not sources:
            raise InputError(f"{shown(config.path)}: has no [[segment]] table")
        loose = not config and any(source.kind in ("file", "glob") for source in named.sources)
        settings = invocation.settings.over(config.settings if config else _LOOSE_FILES if loose else Settings())
        proof = proof.over(config.proof) if config else proof
        title = _title(invocation, config)
        inputs = Inputs(title, settings, proof, names_proof, None, tuple(named.notes), config, sources)
        return self.assemble(inputs, invocation, progress)

    def assemble(
        self, inputs: Inputs, invocation: Invocation, progress: Progress | None = None, *, check_pools: bool = True
    ) -> Inputs:
        """`inputs` with the segments of its sources, edited by overrides and then by flags."""
        from tally_tui.inputs.gather import Gatherer

        inputs = _with_choices(inputs, invocation)
        config, notes = inputs.config, list(inputs.notes)
        own_files = [path for path in (*vars(inputs.proof).values(), config and config.path) if isinstance(path, Path)]
        gatherer = Gatherer(self._disk, config.path.parent if config else Path(), own_files)
        if inputs.kind is Kind.REQUEST:
            talk = self._talk(inputs, progress)
            inputs, notes = replace(inputs, talk=talk), notes + list(_talk_notes(talk))
            gatherer.add_whole(talk.conversation.segments if talk.conversation else (), shown(inputs.path))
        elif inputs.kind in (None, Kind.FRAMES):
            for number, source in enumerate(inputs.sources):
                gatherer.add(number, source)
        notes += gatherer.notes()
        if not gatherer.segments:
            if inputs.kind is None:
                raise InputError("nothing to fit: " + "; ".join(notes))
            return replace(inputs, notes=tuple(notes))

        roster, places = Roster(gatherer.segments), list(gatherer.places)
        edits = list(_edits(config, invocation, roster, notes))
        for place, position, edit in edits:
            places[position] = place if "pool" in edit else places[position]
        roster = _renamed(roster, config).edited((position, edit) for _, position, edit in edits)
        for pool in roster.pools - inputs.settings.pools.keys() if check_pools else ():
            place = next(place for segment, place in zip(roster.segments, places, strict=True) if segment.pool == pool)
            cause = unknown("pool", pool, inputs.settings.pools)
            raise InputError(f"{place}: {cause} (declare a pool under [pools], or with --pool {pool}=N)")
        return replace(inputs, roster=roster, notes=tuple(notes), source_of=gatherer.source_of, files=gatherer.files)

    @cached_property
    def _conversations(self) -> "Conversations":
        from tally_tui.inputs.conversations import Conversations

        return Conversations(self._disk, self._documents)

    def _talk(self, inputs: Inputs, progress: Progress | None) -> Talk:
        settings = inputs.settings
        counter = load_counter(settings.counter, self._disk) if settings.counter else None
        return self._conversations.read(inputs.sources[0], settings.model, counter, progress)


def _with_choices(inputs: Inputs, invocation: Invocation) -> Inputs:
    """`inputs` with its kind's defaults, and with the record and turn that the flags choose."""
    kind, sources = inputs.kind, inputs.sources
    if kind and len(sources) > 1:
        alone = next(source for source in sources if source.stands_alone)
        hint = "`--format text` reads it as plain text"
        raise InputError(f"{shown(alone.path)}: this {kind} file is a whole context, and takes no other inputs; {hint}")
    for flag, value, kinds in (
        ("--record", invocation.record, (Kind.REQUEST, Kind.FRAMES)),
        ("--turn", invocation.turn, (Kind.REQUEST,)),
        ("--model", invocation.settings.model, (Kind.REQUEST,)),
        ("--separator", invocation.settings.separator, (None, Kind.FRAMES)),
        ("--query", invocation.query, (Kind.EVIDENCE,)),
    ):
        if value is not None and kind not in kinds:
            raise InputError(f"{flag} does not apply to {f'a {kind} file' if kind else 'these inputs'}")
    if kind is None:
        return inputs
    source = replace(sources[0], record=invocation.record or sources[0].record, turn=invocation.turn or sources[0].turn)
    return replace(inputs, settings=inputs.settings.over(_DEFAULTS.get(kind, Settings())), sources=(source,))


def _talk_notes(talk: Talk) -> Iterator[str]:
    yield from talk.notes
    if talk.conversation:
        yield from (f"a provider would refuse this request: {fault}" for fault in talk.conversation.faults[:20])


def _title(invocation: Invocation, config: "ConfigFile | None") -> str:
    paths = [shown(Path(path)) for path in invocation.paths]
    paths += [shown(source.path) for source in invocation.sources if source.kind == "file"]
    if config and len(paths) <= 1:
        return "/".join(config.path.absolute().parts[-2:])
    return " ".join(paths[:3]) + (f" and {len(paths) - 3:,} more" if len(paths) > 3 else "") or "--text"


def _renamed(roster: Roster, config: "ConfigFile | None") -> Roster:
    roles = {override.id: override.role for override in config.overrides if override.role} if config else {}
    if not roles:
        return roster
    return Roster([replace(s, role=roles[s.id]) if s.id in roles else s for s in roster.segments])


def _edits(
    config: "ConfigFile | None", invocation: Invocation, roster: Roster, notes: list[str]
) -> Iterator[tuple[str, int, Edit]]:
    for override in config.overrides if config else ():
        if (position := roster.position_of.get(override.id)) is None:
            notes.append(f"{override.place}: no segment has the id {override.id!r} now, so this override is unused")
        else:
            yield override.place, position, override.edit
    segments: Sequence[Segment] = _renamed(roster, config).segments
    for selection in invocation.selections:
        with located(selection.flag):
            positions = select(selection.selector, segments)
        yield from ((selection.flag, position, selection.edit) for position in positions)
