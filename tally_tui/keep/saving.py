"""A tally.toml that gives the plan on screen. What the user wrote in it stays as it is."""

import codecs
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from glob import escape
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit import TOMLDocument

from tally_engine import FitConfig, Segment
from tally_engine.counting.bpe import as_text
from tally_screens.model.roster import Roster
from tally_screens.model.whatif import WhatIf
from tally_tui.inputs.config_file import read_config
from tally_tui.inputs.counters import counter_file
from tally_tui.inputs.disk import InputError, decode, shown
from tally_tui.inputs.invocation import Invocation, Settings, Source
from tally_tui.inputs.kinds import LOG_FORMATS, REQUEST_FORMATS
from tally_tui.inputs.load import Inputs
from tally_tui.session import Session

_EDITABLE = ("role", "priority", "score", "pool")


def config_text(session: Session, what_if: WhatIf, path: Path) -> bytes:
    """The new content for `path`. It is read back first, and refused unless it gives the same plan."""
    listing, old = session.fit(what_if), session.inputs.config
    assert listing.plan is not None
    assert listing.roster is not None
    if old and session.disk.is_stream(old.path):
        old = None
    text = decode(old.data) if old else ""
    draft = _Draft(tomlkit.parse(text.replace("\r\n", "\n")), path, session)
    counter = what_if.counter or session.inputs.settings.counter
    draft.set_settings(old.settings if old else Settings(), listing.plan.config, counter)
    draft.set_texts(old.settings if old else Settings(), session.inputs.settings)
    draft.set_pools(old.settings.pools if old else {}, listing.plan.config.pools)
    draft.add_sources(session.inputs.sources[len(old.sources) if old else 0 :])
    draft.set_place(session.inputs.sources[0])
    added_by_wire = len(listing.plan.segments) - (listing.own_rows or 0)
    wanted = Roster(listing.roster.segments[: listing.size - added_by_wire], listing.roster.left_out)
    draft.set_segments(wanted)
    draft.check(listing.plan.config, wanted)
    data = draft.data().replace(b"\n", b"\r\n") if "\r\n" in text else draft.data()
    return codecs.BOM_UTF8 + data if old and old.data.startswith(codecs.BOM_UTF8) else data


class _Draft:
    def __init__(self, document: TOMLDocument, path: Path, session: Session) -> None:
        self._document: Any = document
        self._path = path
        self._session = session

    def data(self) -> bytes:
        try:
            return tomlkit.dumps(self._document).encode()
        except UnicodeEncodeError:
            raise InputError("TOML cannot hold a name that is not UTF-8") from None

    def set_settings(self, old: Settings, config: FitConfig, counter: str | Path | None) -> None:
        was = {"window": old.window, "reserve": old.reserve, "truncate": old.truncate}
        was |= {"step": old.step, "compat": old.compat}  # type: ignore[dict-item]
        defaults = {"reserve": 0, "truncate": "compress" if self._session.inputs.talk else "none"}
        for key, said in was.items():
            value = getattr(config, key)
            if value != (defaults.get(key) if said is None else said):
                self._document[key] = value if isinstance(value, int) else str(value)
        if counter and counter != old.counter:
            if isinstance(counter, str) and (file := counter_file(counter)):
                counter = f"{file[0]}:./{self._relative(file[1])}"
            key, other = ("vocab", "counter") if isinstance(counter, Path) else ("counter", "vocab")
            self._document.pop(other, None)
            self._document[key] = self._relative(counter) if isinstance(counter, Path) else counter

    def set_texts(self, old: Settings, new: Settings) -> None:
        if new.model != old.model:
            self._document["model"] = new.model
        if new.separator != old.separator and new.separator is not None:
            self._document["separator"] = new.separator.decode(errors="surrogateescape")

    def set_place(self, source: Source) -> None:
        """Which conversation of a file, and which of its turns."""
        table = self._document["segment"][0]
        format = source.format if source.format in (*REQUEST_FORMATS, *LOG_FORMATS) else None
        for key, value in (("format", format), ("record", source.record), ("turn", source.turn)):
            if value is not None and value != table.get(key):
                table[key] = value

    def set_pools(self, old: Mapping[str, int], pools: Mapping[str, int]) -> None:
        if list(old.items()) == list(pools.items()):
            return
        table = self._document.setdefault("pools", tomlkit.table())
        for name in old.keys() - pools.keys():
            del table[name]
            for entry in (*self._document.get("segment", ()), *self._document.get("override", ())):
                if entry.get("pool") == name:
                    del entry["pool"]
        for name, quota in pools.items():
            if quota != old.get(name):
                table[name] = quota
        if list(table) != list(pools):
            # An item carries its own comment, so moving it moves that too.
            items = {name: table.pop(name) for name in pools}
            table.update(items)

    def add_sources(self, sources: tuple[Source, ...]) -> None:
        for source in sources:
            kind, value = self._origin(source)
            options = {name: getattr(source, name) for name in ("role", "priority", "pool", "truncate", "group")}
            table = {name: str(option) for name, option in options.items() if option is not None}
            self._tables("segment").append(table | {kind: value} | ({"score": source.score} if source.score else {}))

    def set_segments(self, wanted: Roster) -> None:
        """A table that stands for one segment is changed itself. Any other change is an override."""
        inputs = self._read_back()
        have = inputs.roster
        if have is None or len(have.segments) != len(wanted.segments):
            raise self._refusal()
        overrides = {table["id"]: table for table in self._document.get("override", ())}
        for position, (now, want) in enumerate(zip(have.segments, wanted.segments, strict=True)):
            changes = dict(_differences(now, want))
            if (position in have.left_out) != (position in wanted.left_out):
                changes["left_out"] = position in wanted.left_out
            if not changes:
                continue
            number = inputs.source_of[position]
            if now.id in overrides:
                overrides[now.id].update(changes)
            elif inputs.sources[number].kind in ("file", "text") and changes.keys() <= {"priority", "score", "pool"}:
                table = self._document["segment"][number]
                table.update(changes)
                if changes.get("pool") == "":
                    del table["pool"]
            else:
                self._tables("override").append({"id": now.id, **changes})

    def check(self, config: FitConfig, wanted: Roster) -> None:
        inputs = self._read_back()
        assert inputs.roster is not None
        same = [replace(s, id=None) for s in inputs.roster.present] == [replace(s, id=None) for s in wanted.present]
        if not same or inputs.fit_config(self._session.disk) != config:
            raise self._refusal()

    def _read_back(self) -> Inputs:
        config = read_config(self._path, self.data())
        proof = self._session.invocation.proof.over(config.proof)
        inputs = Inputs("", config.settings, proof, config=config, sources=config.sources)
        return self._session.loader.assemble(inputs, Invocation(), check_pools=False)

    def _refusal(self) -> InputError:
        return InputError(f"{shown(self._path)} would not give the plan on screen, so nothing was saved")

    def _tables(self, name: str) -> Any:
        return self._document.setdefault(name, tomlkit.aot())

    def _origin(self, source: Source) -> tuple[str, str]:
        if source.kind == "glob":
            return "glob", f"{escape(self._relative(source.path))}/{source.pattern}".removeprefix("./")
        piped = self._session.disk.is_stream(source.path)
        if source.kind != "text" and not piped:
            return source.kind, self._relative(source.path)
        text = as_text(self._session.disk.read(source.path) if piped else source.text)
        if text is None or source.kind not in ("text", "file"):
            raise InputError("tally.toml cannot name this input: write it to a file, and open that")
        return "text", text

    def _relative(self, path: Path) -> str:
        folder = os.path.realpath(self._path.parent)
        return Path(os.path.relpath(Path(os.path.realpath(path.parent), path.name), folder)).as_posix()


def _differences(now: Segment, want: Segment) -> Iterator[tuple[str, object]]:
    for name in _EDITABLE:
        if (value := getattr(want, name)) != getattr(now, name):
            yield name, value if name == "score" else str(value or "")
