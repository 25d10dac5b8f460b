"""The prompt cache screen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding

from tally_engine import Plan, Segment, TallyError, chat
from tally_screens.background import Background
from tally_screens.budget_keys import BudgetScreen
from tally_screens.drawing.cache import cached_turn_table, trade_table
from tally_screens.model.roster import Roster
from tally_screens.model.snapshot import Snapshot
from tally_screens.model.talk import Talk
from tally_screens.model.whatif import Edit
from tally_screens.widgets.rows import Rows

_MOST_TURNS = 200
_PAUSE_SECONDS = 0.1


class CacheScreen(BudgetScreen):
    ABOUT = (
        "Each turn is fitted with the window, strategy and pools that you have now. A provider's cache holds what a "
        "turn shares, from its start, with the turn before. Trimming the oldest moves that start at every turn.\n"
        "A step trims more at once, and then nothing for a while: it keeps more prefix and leaves more room unused. "
        f"The {_MOST_TURNS} turns up to the one shown are replayed."
    )
    BINDINGS = [Binding("enter", "choose", "Use this step", tooltip="Fit with the selected step.")]

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.background = Background(self)
        self._steps, self._turns = Rows(id="steps", classes="pane half"), Rows(classes="pane")
        self._replays: Sequence[chat.Replay] = ()

    def panes(self) -> ComposeResult:
        yield from (self._steps, self._turns)

    def draw(self) -> None:
        if (talk := self.snapshot.talk) and (plan := self.snapshot.plan):
            self._steps.set_title("Steps · replaying…")
            self.background.start(lambda: _replays(talk, plan), self._draw_replays, _PAUSE_SECONDS)

    @on(Rows.Chosen, "#steps")
    def action_choose(self) -> None:
        if self._replays:
            step = self._replays[self._steps.cursor].step or 1
            self.amend(lambda what_if: replace(what_if, step=step))

    def _draw_replays(self, replays: Sequence[chat.Replay] | str) -> None:
        if isinstance(replays, str):
            self._steps.set_title(f"Steps · {replays}")
        elif config := self.snapshot.config:
            trimmed = any(turn.trimmed for replay in replays for turn in replay.turns)
            self._replays = replays
            self._steps.set_title("Steps" if trimmed else "Steps · no turn is trimmed, so no step matters: press <")
            self._steps.show(trade_table(replays, config.step, self.palette))
            self._draw_turns()

    @on(Rows.Moved, "#steps")
    def _draw_turns(self) -> None:
        replay = self._replays[self._steps.cursor]
        self._turns.set_title(f"Turns with a step of {replay.step:,}" if replay.step else "Turns without a step")
        self._turns.show(cached_turn_table(replay, self.palette))


def _replays(talk: Talk, plan: Plan) -> Iterator[Sequence[chat.Replay] | str]:
    timeline, config = talk.timeline(), plan.config
    last = talk.turn or len(timeline.turns)
    pools = {(segment.id, segment.role): segment.pool for segment in plan.segments if segment.pool}

    def arrange(segments: Sequence[Segment]) -> Sequence[Segment]:
        places = ((at, pools.get((segment.id, segment.role))) for at, segment in enumerate(segments))
        return Roster(segments).edited((at, Edit(pool=pool)) for at, pool in places if pool).segments

    usual = {config.input_limit // share for share in (32, 16, 8, 4, 2)}
    steps = [None, *sorted(step for step in {*usual, config.step or 1} if step > 1)]
    budget = config.window, config.reserve, config.truncate, config.pools
    turns = range(max(1, last - _MOST_TURNS + 1), last + 1)
    try:
        yield chat.compare_steps(timeline, *budget, steps=steps, arrange=arrange if pools else None, turns=turns)
    except TallyError as error:
        yield str(error)
