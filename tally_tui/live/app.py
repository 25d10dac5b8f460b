"""The app: intents and changed files in, snapshots out."""

import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textual import on
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import Static

import tally_screens
from tally_engine import TallyError
from tally_screens import intents
from tally_screens.base import SnapshotScreen, screen_named
from tally_screens.model.safe import visible
from tally_screens.model.snapshot import Snapshot
from tally_tui.inputs.counters import parse_counter
from tally_tui.inputs.invocation import Invocation
from tally_tui.live.history import History
from tally_tui.live.homes import screens_for
from tally_tui.live.watching import Watcher
from tally_tui.live.worker import Crashed, Progressed, Taken, Worker
from tally_tui.session import Session
from tally_tui.snapshots import Request

if TYPE_CHECKING:
    from tally_tui.live.keeping import Keeper

_PATIENCE_SECONDS = 0.3


class TallyApp(App[str]):
    """It exits with a message if the inputs could never be read."""

    TITLE = "tally"
    CSS_PATH = Path(tally_screens.__file__).with_name("common.tcss")
    BINDINGS = [Binding("ctrl+c", "quit", "Quit", show=False, priority=True)]

    def __init__(self, session: Session, *, offer_samples: bool = False) -> None:
        super().__init__()
        self.animation_level = "none"
        self.request = Request(session.invocation)
        self.snapshot = Snapshot(" ".join(session.invocation.paths))
        self.history = History()
        self.watcher = Watcher(self._read_again, self._watch_failed)
        #: tally.toml as it is, and as it was when the first unsaved change was made.
        self.config_now: bytes | None = None
        self.config_then: bytes | None = None
        self._session = session
        self._offer_samples = offer_samples
        self._answered: Request | None = None
        self._awaited_since: float | None = None
        self._not_live: str | None = None
        self._quitting: Screen[None] | None = None

    @property
    def is_idle(self) -> bool:
        """Whether the snapshot on screen answers the latest request, and no errand is left."""
        return (
            len(self.screen_stack) > 1
            and (self._answered is self.request or self._offer_samples)
            and not self.worker.has_errands
        )

    @property
    def keeper(self) -> "Keeper":
        from tally_tui.live.keeping import Keeper

        return Keeper(self)

    def compose(self) -> ComposeResult:
        """The first frame. Everything else loads behind it."""
        yield Static(f" tally  {visible(self.snapshot.title)}", markup=False)

    def on_mount(self) -> None:
        self.worker = Worker(self._session, self.post_message)
        self.call_after_refresh(self._start)

    def _start(self) -> None:
        self.run_worker(self.watcher.run())
        self.set_interval(_PATIENCE_SECONDS, self._own_up_to_delay)
        if self._offer_samples:
            from tally_screens.samples import SamplesScreen
            from tally_tui.samples_index import samples

            self.push_screen(SamplesScreen(samples()))
        else:
            self.push_screen(screen_named("inspector")(self.snapshot))
            self.ask()

    def on_unmount(self) -> None:
        self.worker.stop()

    def ask(self, *, retry_0_8: bool = False, **changes: Any) -> None:
        """Change the request, and have a snapshot made for it."""
        self.request = replace(self.request, what_if=self.history.present, retry_0_8=retry_0_8, **changes)
        self.worker.submit(self.request)
        self._awaited_since = self._awaited_since or time.monotonic()

    def say(self, message: str, *, bad: bool = False) -> None:
        self.notify(visible(message), severity="error" if bad else "information", markup=False)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for binding in screen.commands() if isinstance(screen, SnapshotScreen) else ():
            run = partial(self.call_later, self.simulate_key, binding.key)
            yield SystemCommand(binding.tooltip.removesuffix("."), f"Key: {self.get_key_display(binding)}", run)
        yield from (command for command in super().get_system_commands(screen) if command.title == "Theme")

    async def action_quit(self) -> None:
        """Asked twice, it quits whatever is unsaved."""
        if not (self.history.present and self.snapshot.plan) or self.screen is self._quitting:
            self.exit()
            return
        self._quitting = self.keeper.quit_dialog()
        self.push_screen(self._quitting)

    def on_taken(self, message: Taken) -> None:
        if message.request.invocation.paths != self.request.invocation.paths:
            return
        snapshot, first = message.snapshot, not self.snapshot.is_read
        if first and not snapshot.is_read:
            self.exit(snapshot.stale)
            return
        if message.interest:
            self.watcher.follow(message.interest)
        self._answered, self.config_now = message.request, message.config
        self._awaited_since = None if message.request is self.request else time.monotonic()
        self._show(snapshot)
        if first:
            self._go_home()
        elif snapshot.stale and self.request.invocation.turn:
            # A log that was shortened or replaced may never have that turn again.
            self.ask(invocation=replace(self.request.invocation, turn=None))

    def on_progressed(self, message: Progressed) -> None:
        self._awaited_since = None
        if isinstance(self.screen, SnapshotScreen):
            self.screen.show_progress((message.done, message.total))

    def on_crashed(self, message: Crashed) -> None:
        if not isinstance(message.error, MemoryError):
            raise RuntimeError("the worker failed") from message.error
        self.exit("out of memory")

    def on_amend(self, intent: intents.Amend) -> None:
        snapshot, present = self.snapshot, self.history.present
        if (base := snapshot.base) is None:
            return
        try:
            what_if = intent.change(present, present.config(base, check=False))
            what_if.config(base)
            if what_if.counter not in (None, present.counter):
                parse_counter(str(what_if.counter))
        except TallyError as error:
            self.say(f"Not changed: {error}.", bad=True)
            return
        originals = {segment_id: snapshot.original(segment_id) for segment_id in what_if.edits}
        self.config_then = self.config_then if present else self.config_now
        if self.history.do(what_if.without_no_ops(base, snapshot.base_counter, originals)):
            self.ask()

    def on_rewind(self, intent: intents.Rewind) -> None:
        history = self.history
        moves = {"undo": history.undo, "redo": history.redo, "reset": history.reset}
        if moves[intent.how]():
            self.ask()
        else:
            self.say(f"There is nothing to {intent.how}.")

    def on_look(self, intent: intents.Look) -> None:
        self.ask(view=intent.view, retry_0_8=self.request.retry_0_8)

    def on_toggle_baseline(self) -> None:
        self.ask(baseline=self.snapshot.listing if self.request.baseline is None else None)

    def on_retry_old_rules(self) -> None:
        self.ask(retry_0_8=True)

    def on_use_key(self, intent: intents.UseKey) -> None:
        invocation = self.request.invocation
        self.ask(invocation=replace(invocation, proof=replace(invocation.proof, key=intent.key.encode())))

    def on_choose(self, intent: intents.Choose) -> None:
        place: dict[str, Any] = intent.place
        if "record" in place:
            # Segment ids are places in one record, and mean something else in the next.
            self.history.do(replace(self.history.present, edits={}))
            place = {"turn": None} | place
        self.ask(invocation=replace(self.request.invocation, **place))
        if place.get("record"):
            self.push_screen(screen_named("inspector")(replace(self.snapshot, listing=None, order=(), lost_rows=())))

    def on_open(self, intent: intents.Open) -> None:
        """The samples stay below, for Escape. Changes last until another one is opened."""
        if any(isinstance(screen, SnapshotScreen) for screen in self.screen_stack):
            return
        invocation = Invocation((intent.path,))
        if invocation.paths != self.request.invocation.paths:
            self.history = History()
        self.worker.stop()
        self.worker = Worker(Session(invocation), self.post_message)
        self._offer_samples, self.request, self.snapshot = False, Request(invocation), Snapshot(intent.path)
        self.push_screen(screen_named("inspector")(self.snapshot))
        self.ask()

    @on(intents.Save)
    @on(intents.Export)
    @on(intents.Copy)
    @on(intents.NameProof)
    def _keep(self, intent: intents.Save | intents.Export | intents.Copy | intents.NameProof) -> None:
        self.keeper.serve(intent)

    def _own_up_to_delay(self) -> None:
        """A key whose answer takes long must not look ignored."""
        since = self._awaited_since
        if since and time.monotonic() - since > _PATIENCE_SECONDS and self.snapshot.is_read:
            self.on_progressed(Progressed(0, 0))

    def _go_home(self) -> None:
        """Until the inputs are read, their kind is not known, and the inspector stands in for their own screen."""
        home, *above = screens_for(self.snapshot)
        stand_in = next((screen for screen in self.screen_stack if isinstance(screen, SnapshotScreen)), None)
        if stand_in is None or (isinstance(stand_in, home) and not above):
            return
        while self.screen is not stand_in:
            self.pop_screen()
        if not isinstance(stand_in, home):
            self.switch_screen(home(self.snapshot))
        for screen in above:
            self.push_screen(screen(self.snapshot))

    def _show(self, snapshot: Snapshot) -> None:
        self.snapshot = replace(snapshot, not_live=self._not_live)
        for screen in self.screen_stack:
            if isinstance(screen, SnapshotScreen):
                screen.show(self.snapshot)

    def _read_again(self) -> None:
        self.ask(reading=self.request.reading + 1)

    def _watch_failed(self, cause: str | None) -> None:
        if cause != self._not_live:
            self._not_live = cause
            self._show(self.snapshot)
