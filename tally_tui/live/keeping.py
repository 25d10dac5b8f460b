"""The dialogs that save, export and copy. Files are touched only on the worker's thread."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tally_engine import TallyError
from tally_engine.values import check_name
from tally_screens import intents
from tally_screens.dialogs import Menu, Page, Prompt
from tally_screens.drawing.columns import plain
from tally_screens.verify import ask_for_key
from tally_tui.inputs.disk import InputError, shown
from tally_tui.inputs.invocation import Invocation, ProofFiles
from tally_tui.inputs.kinds import CONFIG_NAME
from tally_tui.inputs.proof import name_proof_files
from tally_tui.keep.command_line import command_line
from tally_tui.keep.exports import Files, packed_files, proof_files, write_files
from tally_tui.keep.saving import config_text
from tally_tui.keep.snippet import python_snippet
from tally_tui.live.history import History
from tally_tui.session import Session

if TYPE_CHECKING:
    from tally_tui.live.app import TallyApp

_Result = TypeVar("_Result")
_MOST_LINES_SHOWN = 200
_LONGEST_LINE_SHOWN = 2000


def _path(text: str) -> Path:
    if not text.strip() or "\0" in text:
        raise InputError("type a path")
    return Path(text.strip()).expanduser().absolute()


class Keeper:
    """Serves one intent, for the what-ifs as they stood when it was made."""

    def __init__(self, app: "TallyApp") -> None:
        self._app = app
        self._what_if = app.history.present

    def serve(self, intent: intents.Save | intents.Export | intents.Copy | intents.NameProof) -> None:
        match intent:
            case intents.NameProof():
                self._name_proof()
            case _ if self._app.snapshot.stale:
                self._app.say("Not while the plan is stale: mend the files first.", bad=True)
            case intents.Save():
                self.save()
            case intents.Export("packed"):
                self._export_packed()
            case intents.Export("sealed"):
                self._seal()
            case intents.Export():
                self._export_proof()
            case intents.Copy("python"):
                self._errand(partial(python_snippet, what_if=self._what_if), partial(self._copy, "Python"))
            case intents.Copy():
                self._copy_command()

    def quit_dialog(self) -> Menu:
        choices: list[tuple[str, Callable[[], object]]] = [
            ("Quit without saving", self._app.exit),
            ("Save, then quit", lambda: self.save(then=self._app.exit)),
            ("Stay", lambda: None),
        ]
        return Menu("Quit", choices, "Your changes are not saved. Press q again to quit anyway.")

    def save(self, then: Callable[[], object] = lambda: None) -> None:
        app = self._app

        def choose(path: Path | None) -> None:
            if path is None:
                self._ask("Save", "The settings file to create.", CONFIG_NAME, partial(self._save, then, False))
            elif self._what_if and app.config_now != app.config_then:
                question = (
                    f"{shown(path)} has changed since you began. Your changes would replace what it says of them."
                )
                self._confirm(question, "Save over it", partial(self._save, then, True, path))
            else:
                self._save(then, True, path)

        def own_file(session: Session) -> Path | None:
            config = session.inputs.config
            return config.path if config and not session.disk.is_stream(config.path) else None

        self._errand(own_file, choose)

    def _save(self, then: Callable[[], object], is_own: bool, path: Path) -> None:
        app, seen = self._app, self._app.config_now

        def draft(session: Session) -> Files:
            if is_own and session.disk.read(path) != seen:
                raise InputError(f"{shown(path)} has just changed, so nothing was saved; look, and save again")
            return Files({path: config_text(session, self._what_if, path)}, frozenset([path] * is_own))

        def saved() -> None:
            app.history = History()
            old = app.request.invocation
            app.ask(invocation=Invocation((str(path),), proof=old.proof), reading=app.request.reading + 1)
            then()

        self._write(draft, saved, agreed=is_own)

    def _export_packed(self) -> None:
        def export(path: Path) -> None:
            self._write(lambda session: packed_files(session, self._what_if, path))

        self._ask(
            "Export what fitted",
            "The file to write.",
            "packed.json" if self._app.snapshot.talk else "packed.txt",
            export,
        )

    def _export_proof(self, key: bytes | None = None, key_id: str | None = None) -> None:
        def export(folder: Path) -> None:
            names = ProofFiles(folder / "report.txt", folder / "digest.txt", folder / "seal.txt" if key else None, key)
            self._write(lambda session: proof_files(session, self._what_if, names, key_id), lambda: self._check(names))

        files = "report.txt, digest.txt and seal.txt" if key else "report.txt and digest.txt"
        here = str(Path(self._app.snapshot.proof.names.get("report", "report.txt")).parent)
        self._ask("Export", f"The folder for {files}.", here, export)

    def _seal(self) -> None:
        def parse(key_id: str) -> str | None:
            if key_id:
                check_name("key id", key_id)
            return key_id or None

        def ask_for_id(key: str) -> None:
            hint = "A name for the key, written into the seal. It may be empty."
            self._app.push_screen(Prompt("Key id", hint, parse, partial(self._export_proof, key.encode())))

        self._app.push_screen(ask_for_key(ask_for_id))

    def _name_proof(self) -> None:
        def parse(text: str) -> list[Path]:
            try:
                return [_path(word) for word in shlex.split(text) or [""]]
            except ValueError as error:
                raise InputError(str(error).lower()) from None

        def read(paths: list[Path]) -> None:
            self._errand(lambda session: name_proof_files(paths, session.disk), self._check)

        hint = "The report, the digest and perhaps the seal, in any order."
        self._app.push_screen(Prompt("Files to check", hint, parse, read, "report.txt digest.txt"))

    def _check(self, names: ProofFiles) -> None:
        request = self._app.request
        invocation = replace(request.invocation, proof=names.over(request.invocation.proof))
        self._app.ask(invocation=invocation, reading=request.reading + 1)

    def _copy_command(self) -> None:
        def offer(line: str | None) -> None:
            if line is None:
                question = "Flags cannot remove or reorder pools, nor put back what was left out."
                self._confirm(
                    question, "Save first, then copy", lambda: self.save(lambda: self._app.keeper._copy_command())
                )
            else:
                self._copy("Command line", line)

        self._errand(partial(command_line, what_if=self._what_if), offer)

    def _copy(self, title: str, text: str) -> None:
        self._app.copy_to_clipboard(text)
        lines = text.splitlines()
        more = [f"… and {len(lines) - _MOST_LINES_SHOWN:,} more lines"] * (len(lines) > _MOST_LINES_SHOWN)
        shortened = (line[:_LONGEST_LINE_SHOWN] + "…" * (len(line) > _LONGEST_LINE_SHOWN) for line in lines)
        page = [plain(line) for line in (*islice(shortened, _MOST_LINES_SHOWN), *more)]
        self._app.push_screen(Page(f"{title} · sent to the terminal's clipboard", page))

    def _write(
        self, make: Callable[[Session], Files], then: Callable[[], object] = lambda: None, *, agreed: bool = False
    ) -> None:
        """Write the files, asking first if that would replace any."""

        def attempt(session: Session) -> tuple[Files, list[Path]]:
            files = make(session)
            return files, write_files(files, session, overwrite=agreed)

        def report(result: tuple[Files, list[Path]]) -> None:
            files, in_the_way = result
            if in_the_way:
                question = f"{_names(dict.fromkeys(in_the_way))}: there already."
                self._confirm(question, "Overwrite", lambda: self._write(make, then, agreed=True))
                return
            self._app.say(" ".join([f"Wrote {_names(files.contents)}.", *files.warnings]))
            then()

        self._errand(attempt, report)

    def _errand(self, work: Callable[[Session], _Result], then: Callable[[_Result], object]) -> None:
        app = self._app

        def errand(session: Session) -> None:
            try:
                result = work(session)
            except TallyError as error:
                app.call_later(partial(app.say, str(error), bad=True))
            else:
                app.call_later(then, result)

        app.worker.run_errand(errand)

    def _ask(self, title: str, hint: str, value: str, accept: Callable[[Path], object]) -> None:
        self._app.push_screen(Prompt(title, hint, _path, accept, value))

    def _confirm(self, question: str, words: str, act: Callable[[], object]) -> None:
        self._app.push_screen(Menu("Are you sure?", [("Cancel", lambda: None), (words, act)], question))


def _names(paths: Mapping[Path, object]) -> str:
    return ", ".join(map(shown, paths))
