"""What a command line asks for, before any file is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from tally_engine import ConfigError, Counter, FitConfig, Priority, Strategy
from tally_engine.assembly.config import COMPAT_0_8
from tally_engine.values import check_whole, unknown
from tally_screens.model.typed import parse_tokens
from tally_screens.model.whatif import Edit
from tally_tui.inputs.disk import STDIN

DEFAULT_LIMIT = 4096


def parse_step(value: int | str) -> int:
    step = parse_tokens(str(value))
    check_whole("the step", step, least=1)
    return step


def parse_ordinal(value: int | str) -> int:
    if not str(value).isascii() or not str(value).isdigit() or not int(str(value)[:18]) > 0:
        raise ConfigError(f"expected a number from 1, not {value!r}")
    return int(str(value)[:18])


def parse_compat(value: str | float) -> str:
    if str(value) != COMPAT_0_8:
        raise ConfigError(unknown("rule set", str(value), [COMPAT_0_8]))
    return COMPAT_0_8


@dataclass(frozen=True)
class Settings:
    """One layer of settings: defaults, a file or the flags. None means that it does not say."""

    #: At most one of these is set. `limit` is the input limit, to which the reserve is added.
    window: int | None = None
    limit: int | None = None
    reserve: int | None = None
    truncate: Strategy | None = None
    #: A counter's name, or a vocabulary file.
    counter: str | Path | None = None
    step: int | None = None
    compat: str | None = None
    #: In place of the one that a request names.
    model: str | None = None
    #: What joins the segments. With one, it is the joined text that must fit.
    separator: bytes | None = None
    pools: Mapping[str, int] = field(default_factory=dict)

    def over(self, base: "Settings") -> "Settings":
        said: dict[str, Any] = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}
        if self.window is not None or self.limit is not None:
            said |= {"window": self.window, "limit": self.limit}
        said["pools"] = {**base.pools, **self.pools}
        return Settings(**vars(base) | said)

    def config(self, counter: Counter) -> FitConfig:
        reserve = self.reserve or 0
        limit = DEFAULT_LIMIT if self.limit is None else self.limit
        window = limit + reserve if self.window is None else self.window
        truncate = self.truncate or Strategy.NONE
        return FitConfig(counter, window, reserve, truncate, self.pools, step=self.step, compat=self.compat)


SourceKind = Literal["file", "text", "glob", "segments", "request", "frames", "evidence", "stream"]


@dataclass(frozen=True)
class Source:
    """Where segments come from: a `[[segment]]` table, or what a flag or path stands for."""

    kind: SourceKind
    #: The file, or the folder from which `pattern` is matched.
    path: Path = Path()
    pattern: str = ""
    text: bytes = b""
    #: The folder from which a file's path gives its role, unless `role` is set.
    root: Path = Path()
    role: str | None = None
    priority: Priority | None = None
    pool: str | None = None
    score: float | None = None
    truncate: Strategy | None = None
    group: str | None = None
    #: Its place in tally.toml, for errors.
    place: str | None = None
    #: For a request or log: the format insisted on, and which conversation and model call, from 1.
    format: str | None = None
    record: int | None = None
    turn: int | None = None

    @property
    def stands_alone(self) -> bool:
        return self.kind in ("request", "frames", "evidence", "stream")


@dataclass(frozen=True)
class Selection:
    """A `--segment-*` or `--without` flag: an edit of the segments with a role, or of `@7`."""

    flag: str
    selector: str
    edit: Edit


@dataclass(frozen=True)
class ProofFiles:
    report: Path | None = None
    digest: Path | None = None
    seal: Path | None = None
    #: The key itself, or the file that holds it.
    key: bytes | Path | None = field(default=None, repr=False)

    def over(self, base: "ProofFiles") -> "ProofFiles":
        return ProofFiles(**vars(base) | {name: value for name, value in vars(self).items() if value is not None})


@dataclass(frozen=True)
class Invocation:
    paths: tuple[str, ...] = ()
    #: The kind that `--format` insists on.
    format: str | None = None
    #: What `--text`, `--file` and `--segment` stand for.
    sources: tuple[Source, ...] = ()
    settings: Settings = field(default_factory=Settings)
    selections: tuple[Selection, ...] = ()
    proof: ProofFiles = field(default_factory=ProofFiles)
    record: int | None = None
    turn: int | None = None
    #: For evidence rows.
    query: str | None = None
    instruction: str | None = None
    #: The flags that affect the plan, as typed and in order, but for the two that the screen can change.
    flags: tuple[str, ...] = ()
    #: The report that `tally diff` compares with.
    old_report: Path | None = None

    @property
    def asks_for_a_fit(self) -> bool:
        return bool(self.record or self.turn or set(self.flags[::2]) - {"--format"})

    @property
    def reads_stdin(self) -> bool:
        named = [*map(Path, self.paths), *(source.path for source in self.sources), self.settings.counter]
        return STDIN in (*named, *vars(self.proof).values())
