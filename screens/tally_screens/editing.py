"""The dialogs that change one segment or one pool."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tally_engine import ConfigError, FitConfig, Priority, Segment
from tally_engine.advice.wording import score_text
from tally_engine.values import check_name
from tally_screens.budget_keys import BudgetScreen
from tally_screens.dialogs import Menu, Prompt
from tally_screens.intents import Amend
from tally_screens.model.typed import parse_score, parse_tokens
from tally_screens.model.whatif import Edit, WhatIf


def edit_segment(screen: BudgetScreen, segment: Segment, pools: list[str]) -> None:
    def apply(edit: Edit) -> None:
        screen.amend(lambda what_if: what_if.with_edit(str(segment.id), edit))

    def choose(title: str, choices: list[tuple[str, Edit]]) -> None:
        screen.app.push_screen(Menu(title, [(words, partial(apply, edit)) for words, edit in choices]))

    def ask_score() -> None:
        hint = "Within a priority, the lowest score goes first."
        prompt = Prompt("Score", hint, lambda text: Edit(score=parse_score(text)), apply, score_text(segment.score))
        screen.app.push_screen(prompt)

    priorities = [(str(priority), Edit(priority=priority)) for priority in Priority]
    homes = [*((pool, Edit(pool=pool)) for pool in pools), ("no pool", Edit(pool=None))]
    choices: list[tuple[str, Callable[[], object]]] = [
        (f"priority  {segment.priority}", partial(choose, "Priority", priorities)),
        (f"score     {score_text(segment.score)}", ask_score),
        (f"pool      {segment.pool or 'none'}", partial(choose, "Pool", homes)),
    ]
    screen.app.push_screen(Menu(f"Change {segment.role}", choices))


def edit_pool(screen: BudgetScreen, pool: str, quota: int) -> None:
    def set_quota(quota: int | None) -> None:
        screen.amend(lambda what_if: what_if.with_quota(pool, quota))

    def move(places: int, what_if: WhatIf, config: FitConfig) -> WhatIf:
        order = list(config.pools)
        if pool in order:
            place = order.index(pool)
            order.insert(max(0, place + places), order.pop(place))
        return replace(what_if, pool_order=tuple(order))

    prompt = partial(Prompt, f"Quota of {pool}", "Tokens, such as 3000 or 3k.", parse_tokens, set_quota, str(quota))
    choices: list[tuple[str, Callable[[], object]]] = [
        (f"quota  {quota:,}", lambda: screen.app.push_screen(prompt())),
        ("move up: it borrows earlier, and is asked earlier", lambda: screen.post_message(Amend(partial(move, -1)))),
        ("move down", lambda: screen.post_message(Amend(partial(move, 1)))),
        ("remove it: its segments then have no pool", partial(set_quota, None)),
        ("add another pool", partial(add_pool, screen)),
    ]
    screen.app.push_screen(Menu(f"Change pool {pool}", choices))


def add_pool(screen: BudgetScreen) -> None:
    def parse(text: str) -> tuple[str, int]:
        name, separator, quota = text.rpartition("=")
        if not separator:
            raise ConfigError("expected NAME=QUOTA, such as docs=3000")
        check_name("pool name", name.strip())
        return name.strip(), parse_tokens(quota)

    def add(pool: tuple[str, int]) -> None:
        screen.amend(lambda what_if: what_if.with_quota(*pool))

    screen.app.push_screen(Prompt("New pool", "NAME=QUOTA. Then press e on a segment to put it there.", parse, add))
