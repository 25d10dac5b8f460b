"""The prompt cache screen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding

from tally_engine import Context, FitResult, Plan, TallyError, chat, fit_with
from tally_screens.background import Background
from tally_screens.budget_keys import BudgetScreen
from tally_screens.drawing.cache import cached_turn_table, trade_table
from tally_screens.model.conversation import ConversationState
from tally_screens.model.snapshot import Snapshot
from tally_screens.widgets.rows import Rows

_MOST_TURNS = 200
_PAUSE_SECONDS = 0.1


class CacheScreen(BudgetScreen):
    ABOUT = (
        "Each turn is fitted with the policy that you have now. A provider's cache holds what a "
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
        if (
            (chat_state := self.snapshot.chat_state)
            and (listing := self.snapshot.listing)
            and (result := listing.result)
        ):
            self._steps.set_title("Steps · replaying…")
            self.background.start(lambda: _replays(chat_state, result), self._draw_replays, _PAUSE_SECONDS)

    @on(Rows.Chosen, "#steps")
    def action_choose(self) -> None:
        if self._replays:
            step = self._replays[self._steps.cursor].step or 1
            self.amend(lambda policy: replace(policy, step=step))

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


def _replays(chat_state: ConversationState, result: FitResult) -> Iterator[Sequence[chat.Replay] | str]:
    timeline, config = chat_state.timeline(), result.plan.config
    last = chat_state.turn or len(timeline.turns)
    context = result.context

    def fit_turn(conversation: chat.Conversation, steps: Sequence[int | None]) -> list[Plan]:
        nonlocal context
        context = Context(conversation, reuse=context)
        segments, own = context.present(result.policy), replace(config, counter=context.counter)
        return [fit_with(replace(own, step=step), segments) for step in steps]

    usual = {config.input_limit // share for share in (32, 16, 8, 4, 2)}
    steps = [None, *sorted(step for step in {*usual, config.step or 1} if step > 1)]
    turns = range(max(1, last - _MOST_TURNS + 1), last + 1)
    try:
        yield chat.compare_steps(timeline, steps=steps, fit=fit_turn, turns=turns)
    except TallyError as error:
        yield str(error)
