"""The one reading of an invocation: defaults, then files, then flags."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tally_engine import Segment, Strategy
from tally_engine.values import unknown
from tally_screens.model.listing import Roster
from tally_screens.model.whatif import Edit, edited
from tally_tui.inputs.disk import STDIN, Disk, InputError, located, shown
from tally_tui.inputs.folders import EVERYTHING, is_glob, split_glob
from tally_tui.inputs.invocation import Invocation, ProofFiles, Settings, Source
from tally_tui.inputs.kinds import CONFIG_NAME, Kind, detect
from tally_tui.inputs.select import select

if TYPE_CHECKING:
    from tally_tui.inputs.config_file import ConfigFile

LOOSE_FILES = Settings(window=128_000, truncate=Strategy.COMPRESS)


@dataclass(frozen=True)
class Inputs:
    """What the files and flags say. With only a report to look at, there is no roster."""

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


@dataclass
class _Named:
    """The paths of a command line, sorted by their kind."""

    config: "ConfigFile | None" = None
    sources: list[Source] = field(default_factory=list)
    proof: dict[str, Path] = field(default_factory=dict)


class Loader:
    def __init__(self, disk: Disk) -> None:
        self._invocation = Invocation()
        self._disk = disk
        # A file caught empty in mid-save must fail as what it was, not pass as plain text.
        self._kinds: dict[Path, Kind] = {}

    def load(self, invocation: Invocation) -> Inputs:
        self._invocation = invocation
        named = self._name_paths()
        proof = invocation.proof.over(ProofFiles(**named.proof))
        names_proof = bool(proof.report or proof.digest or proof.seal)
        if not (named.config or named.sources or invocation.sources):
            if names_proof and not invocation.flags:
                files = (
                    shown(path) for path in (invocation.old_report, proof.report, proof.digest, proof.seal) if path
                )
                return Inputs(" ".join(files), invocation.settings, proof, names_proof)
            named.config = self._default_config()

        config = named.config
        loose = not config and any(source.kind in ("file", "glob") for source in named.sources)
        settings = invocation.settings.over(config.settings if config else LOOSE_FILES if loose else Settings())
        sources = (*(config.sources if config else ()), *named.sources, *invocation.sources)
        if config and not sources:
            raise InputError(f"{shown(config.path)}: has no [[segment]] table")
        proof = proof.over(config.proof) if config else proof
        inputs = Inputs(self._title(config), settings, proof, names_proof, config=config, sources=sources)
        return assemble(inputs, invocation, self._disk)

    def _title(self, config: "ConfigFile | None") -> str:
        paths = [shown(Path(path)) for path in self._invocation.paths]
        paths += [shown(source.path) for source in self._invocation.sources if source.kind == "file"]
        if config and len(paths) <= 1:
            return "/".join(config.path.absolute().parts[-2:])
        return " ".join(paths[:3]) + (f" and {len(paths) - 3:,} more" if len(paths) > 3 else "") or "--text"

    def _default_config(self) -> "ConfigFile":
        from tally_tui.inputs.config_file import read_config

        path = Path(CONFIG_NAME)
        if path not in self._kinds and not os.path.lexists(path):
            raise InputError(f"nothing to fit: name a file or folder, use --text or --segment, or add a {CONFIG_NAME}")
        self._kinds[path] = Kind.CONFIG
        return read_config(path, self._disk.read(path))

    def _name_paths(self) -> _Named:
        named = _Named()
        for text in self._invocation.paths:
            path = Path(text)
            if not text:
                raise InputError("an empty argument is no path")
            if path != STDIN and path.is_dir():
                named.sources.append(Source("glob", path, EVERYTHING))
            elif is_glob(text) and path not in self._kinds and not os.path.lexists(path):
                named.sources.append(Source("glob", *split_glob(text)))
            else:
                self._name_file(path, named)
        root = _root(named.sources)
        named.sources = [replace(source, root=root) for source in named.sources]
        return named

    def _name_file(self, path: Path, named: _Named) -> None:
        data = self._disk.read(path)
        kind = Kind(self._invocation.format) if self._invocation.format else detect(path, data)
        kind = self._kinds[path] = self._kinds.get(path, kind) if kind is Kind.TEXT else kind
        if kind is Kind.TEXT:
            named.sources.append(Source("file", path))
        elif kind is Kind.SEGMENTS:
            named.sources.append(Source("segments", path))
        elif kind is Kind.CONFIG:
            from tally_tui.inputs.config_file import read_config

            if named.config:
                raise InputError(f"{shown(path)}: a second {CONFIG_NAME}, after {shown(named.config.path)}")
            named.config = read_config(path, data)
        elif kind in named.proof:
            hint = "; `tally diff` compares two" if kind is Kind.REPORT else ""
            raise InputError(f"{shown(path)}: a second {kind}, after {shown(named.proof[kind])}{hint}")
        else:
            named.proof[kind] = path


def assemble(inputs: Inputs, invocation: Invocation, disk: Disk, *, check_pools: bool = True) -> Inputs:
    """`inputs` with the segments of its sources, edited by overrides and then by flags."""
    from tally_tui.inputs.gather import Gatherer

    config = inputs.config
    own_files = [path for path in (*vars(inputs.proof).values(), config and config.path) if isinstance(path, Path)]
    gatherer = Gatherer(disk, config.path.parent if config else Path(), own_files)
    for number, source in enumerate(inputs.sources):
        gatherer.add(number, source)
    notes = list(gatherer.notes())
    segments, places = gatherer.segments, [place for _, place in gatherer.origins]
    if not segments:
        raise InputError("nothing to fit: " + "; ".join(notes))

    left_out: set[int] = set()
    for place, position, edit in _edits(config, invocation, segments, notes):
        with located(place):
            segments[position] = edited(segments[position], edit)
        if "pool" in edit:
            places[position] = place
        if "left_out" in edit:
            (left_out.add if edit["left_out"] else left_out.discard)(position)
    for segment, place in zip(segments, places, strict=True):
        if check_pools and segment.pool is not None and segment.pool not in inputs.settings.pools:
            cause = unknown("pool", segment.pool, inputs.settings.pools)
            raise InputError(f"{place}: {cause} (declare a pool under [pools], or with --pool {segment.pool}=N)")
    roster = Roster(tuple(segments), frozenset(left_out))
    source_of = [number for number, _ in gatherer.origins]
    return replace(inputs, roster=roster, notes=tuple(notes), source_of=source_of, files=gatherer.files)


def _edits(
    config: "ConfigFile | None", invocation: Invocation, segments: list[Segment], notes: list[str]
) -> Iterator[tuple[str, int, Edit]]:
    overrides = config.overrides if config else ()
    position_of = Roster(segments).position_of if overrides else {}
    for override in overrides:
        if (position := position_of.get(override.id)) is None:
            notes.append(f"{override.place}: no segment has the id {override.id!r} now, so this override is unused")
            continue
        if override.role:
            segments[position] = replace(segments[position], role=override.role)
        yield override.place, position, override.edit
    for selection in invocation.selections:
        with located(selection.flag):
            positions = select(selection.selector, segments)
        yield from ((selection.flag, position, selection.edit) for position in positions)


def _root(sources: Sequence[Source]) -> Path:
    """Roles are paths from the working directory or, for files elsewhere, from the folder they share."""
    named = [source for source in sources if source.kind != "segments" and source.path != STDIN]
    folders = [os.path.abspath(source.path if source.pattern else source.path.parent) for source in named]
    shared = Path(os.path.commonpath(folders)) if folders else Path.cwd()
    return Path() if shared.is_relative_to(Path.cwd()) else shared
