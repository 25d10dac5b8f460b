"""Reading tally.toml."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tally_engine import Priority, Segment, Strategy, TallyError
from tally_engine.values import check_name, unknown
from tally_screens.model.typed import parse_tokens
from tally_screens.model.whatif import Edit
from tally_tui.inputs.counters import parse_counter
from tally_tui.inputs.disk import InputError, check_segment_count, decode, located, shown
from tally_tui.inputs.folders import split_glob
from tally_tui.inputs.invocation import (
    ProofFiles,
    Settings,
    Source,
    SourceKind,
    parse_compat,
    parse_ordinal,
    parse_step,
)
from tally_tui.inputs.kinds import LOG_FORMATS, REQUEST_FORMATS
from tally_tui.inputs.schema import FieldError, checked, parsed

_SOURCE_KINDS: tuple[SourceKind, ...] = ("file", "text", "glob", "segments", "request", "frames")
_SEGMENT_KEYS = ("role", "priority", "pool", "score", "truncate", "group")
_DEEP_KEY = re.compile(r"""^[ \t]*+\[*+(?:[ \t]*+[\w"'-]++[ \t]*+\.){200}""", re.MULTILINE)
_KEYS_OF = {"request": ("format", "record", "turn"), "frames": ("record",)}


class _Document(msgspec.Struct):
    window: int | str | None = None
    reserve: int | str | None = None
    truncate: str | None = None
    counter: str | None = None
    vocab: str | None = None
    step: int | None = None
    compat: str | float | None = None
    model: str | None = None
    separator: str | None = None
    pools: dict[str, Any] = {}
    segment: list[dict[str, Any]] = []
    override: list[dict[str, Any]] = []
    verify: dict[str, Any] = {}


class _SegmentTable(msgspec.Struct):
    role: str | None = None
    priority: str | None = None
    file: str | None = None
    text: str | None = None
    glob: str | None = None
    segments: str | None = None
    request: str | None = None
    frames: str | None = None
    format: str | None = None
    record: int | None = None
    turn: int | None = None
    pool: str | None = None
    score: int | float | None = None
    truncate: str | None = None
    group: str | None = None


class _OverrideTable(msgspec.Struct):
    id: str
    role: str | None = None
    priority: str | None = None
    score: int | float | None = None
    pool: str | None = None
    left_out: bool | None = None


class _VerifyTable(msgspec.Struct):
    report: str | None = None
    digest: str | None = None
    seal: str | None = None
    key_file: str | None = None


@dataclass(frozen=True)
class Override:
    """An `[[override]]` table: a change to one member of a glob or a list."""

    id: str
    role: str | None
    edit: Edit
    place: str


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    data: bytes
    settings: Settings
    sources: tuple[Source, ...]
    overrides: tuple[Override, ...]
    proof: ProofFiles
    line_of: Callable[[str], int | None]


def read_config(path: Path, data: bytes) -> ConfigFile:
    with located(shown(path)):
        return _Reader(path, decode(data)).read(data)


class _Lines:
    """Finds lines for errors, since `tomllib` keeps no positions."""

    _HEADER = re.compile(r"""[ \t]*\[\[?[ \t]*["']?([\w-]+)["']?[ \t]*\]\]?[ \t]*(?:#.*)?\r?""")
    _KEY = re.compile(r"""[ \t]*["']?([^\s="'#]+)["']?[ \t]*=""")

    def __init__(self, text: str) -> None:
        self._top: dict[str | None, int] = {}
        self._tables: dict[str, list[dict[str | None, int]]] = {}
        keys, in_string = self._top, False
        for number, line in enumerate(text.split("\n"), 1):
            if not in_string and (header := self._HEADER.fullmatch(line)):
                keys = {None: number}
                self._tables.setdefault(header[1], []).append(keys)
                self._top.setdefault(header[1], number)
            elif not in_string and (key := self._KEY.match(line)):
                keys.setdefault(key[1], number)
            in_string ^= (line.count('"""') + line.count("'''")) % 2 == 1

    def find(self, key: str | None, table: str | None = None, nth: int = 0) -> int | None:
        if table is None:
            return self._top.get(key)
        tables = self._tables.get(table, [])
        return tables[nth].get(key, tables[nth][None]) if nth < len(tables) else self._top.get(table)


class _Reader:
    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._text = text
        self._lines = _Lines(text)

    def read(self, data: bytes) -> ConfigFile:
        with self._inside():
            document = checked(_parse_toml(self._text), _Document)
            check_segment_count(len(document.segment))
        with self._inside("pools"):
            pools = {name: _quota(name, quota) for name, quota in document.pools.items()}
        with self._inside():
            settings = self._settings(document, pools)
        with self._inside("verify"):
            files = checked(document.verify, _VerifyTable)
            proof = ProofFiles(*(parsed(key, getattr(files, key), self._beside) for key in files.__struct_fields__))
        sources = tuple(self._source(nth, table) for nth, table in enumerate(document.segment))
        overrides = tuple(self._override(nth, table) for nth, table in enumerate(document.override))
        return ConfigFile(self._path, data, settings, sources, overrides, proof, self._lines.find)

    @contextmanager
    def _inside(self, table: str | None = None, nth: int = 0) -> Iterator[None]:
        try:
            yield
        except FieldError as error:
            line = self._lines.find(error.key, table, nth)
            raise InputError(f"line {line}: {error}" if line else str(error)) from None

    def _place(self, table: str, nth: int, key: str) -> str:
        return f"{shown(self._path)}: line {self._lines.find(key, table, nth)}"

    def _beside(self, name: str) -> Path:
        if not name or "\0" in name:
            raise InputError(f"{name!r} is no path")
        path = self._path.parent / name
        return path.absolute() if str(path) == "-" else path

    def _settings(self, document: _Document, pools: Mapping[str, int]) -> Settings:
        if document.counter is not None and document.vocab is not None:
            raise FieldError("vocab", "give counter or vocab, not both")
        counter = parsed("counter", document.counter, lambda name: parse_counter(name, self._path.parent))
        return Settings(
            window=parsed("window", document.window, _tokens),
            reserve=parsed("reserve", document.reserve, _tokens),
            truncate=parsed("truncate", document.truncate, Strategy.parse),
            counter=counter or parsed("vocab", document.vocab, self._beside),
            step=parsed("step", document.step, parse_step),
            compat=parsed("compat", document.compat, parse_compat),
            model=document.model,
            separator=parsed("separator", document.separator, str.encode),
            pools=pools,
        )

    def _source(self, nth: int, raw: dict[str, Any]) -> Source:
        with self._inside("segment", nth):
            table = checked(raw, _SegmentTable)
            kinds = [kind for kind in _SOURCE_KINDS if getattr(table, kind) is not None]
            if len(kinds) != 1:
                raise FieldError(None, f"a [[segment]] needs exactly one of the keys {', '.join(_SOURCE_KINDS)}")
            kind, value = kinds[0], getattr(table, kinds[0])
            for key in raw.keys() - {kind, *_KEYS_OF.get(kind, _SEGMENT_KEYS)}:
                raise FieldError(key, f"{key} does not go with {kind}; an [[override]] changes one of its segments")
            folder, pattern = split_glob(value) if kind == "glob" else (value, "")
            path = None if kind == "text" else parsed(kind, str(folder), self._beside)
            return Source(
                kind,
                path or Path(),
                pattern,
                value.encode() if kind == "text" else b"",
                root=self._path.parent,
                role=parsed("role", table.role, _name),
                priority=parsed("priority", table.priority, Priority.parse),
                pool=parsed("pool", table.pool, _name),
                score=parsed("score", table.score, _score),
                truncate=parsed("truncate", table.truncate, Strategy.parse),
                group=table.group,
                place=self._place("segment", nth, kind),
                format=parsed("format", table.format, _request_format),
                record=parsed("record", table.record, parse_ordinal),
                turn=parsed("turn", table.turn, parse_ordinal),
            )

    def _override(self, nth: int, raw: dict[str, Any]) -> Override:
        with self._inside("override", nth):
            table = checked(raw, _OverrideTable)
            edit = Edit()
            if (priority := parsed("priority", table.priority, Priority.parse)) is not None:
                edit["priority"] = priority
            if (score := parsed("score", table.score, _score)) is not None:
                edit["score"] = score
            if table.pool is not None:
                edit["pool"] = parsed("pool", table.pool or None, _name)
            if table.left_out is not None:
                edit["left_out"] = table.left_out
            return Override(table.id, parsed("role", table.role, _name), edit, self._place("override", nth, "id"))


def _parse_toml(text: str) -> dict[str, Any]:
    # tomllib takes quadratic time and memory over the parts of a dotted key.
    if deep := _DEEP_KEY.search(text):
        line = text.count("\n", 0, deep.start()) + 1
        raise InputError(f"line {line}: the TOML is nested too deeply")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("the TOML is nested too deeply") from None
    except ValueError as error:
        match = re.fullmatch(r"(.)(.*) \(at (.*)\)", str(error))
        raise InputError(f"{match[3]}: broken TOML: {match[1].lower()}{match[2]}" if match else str(error)) from None


def _tokens(value: object) -> int:
    return parse_tokens(str(value))


def _quota(name: str, quota: object) -> int:
    try:
        check_name("pool name", name)
        return _tokens(quota)
    except TallyError as error:
        raise FieldError(name, f"pool {name}: {error}") from None


def _request_format(name: str) -> str:
    if name.lower() not in (*REQUEST_FORMATS, *LOG_FORMATS):
        raise InputError(unknown("format", name, (*REQUEST_FORMATS, *LOG_FORMATS)))
    return name.lower()


def _name(name: str) -> str:
    check_name("name", name)
    return name


def _score(score: float) -> float:
    return Segment("role", Priority.MIDDLE, b"", score=score).score
