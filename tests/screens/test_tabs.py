"""The strip of screens, and the ways from one to another."""

import pytest

from tally_screens.base import screen_named
from tally_screens.tabs import TABS
from tests.driving import opened
from tests.support import SAMPLES

LOG = SAMPLES / "agent-log/session.jsonl"


async def click_on(terminal, words):
    await terminal.pilot.click(offset=(terminal.lines[1].index(words), 1))
    await terminal.settle()


@pytest.mark.parametrize("tab", TABS, ids=lambda tab: tab.module)
def test_each_tab_has_a_screen_that_explains_itself(tab):
    assert screen_named(tab.module).ABOUT


async def test_the_strip_names_only_the_screens_of_this_input(bot):
    async with opened() as terminal:
        assert "I Segments" in terminal.lines[1]
        assert "m Sweep" in terminal.lines[1]
        assert "Timeline" not in terminal.lines[1]
        await terminal.press("T", "?")
        assert "Replay the fit" in terminal.text
        assert "turn by turn" not in terminal.text


async def test_keys_and_clicks_lead_from_any_screen_to_any_other():
    async with opened(LOG) as terminal:
        await terminal.press("T", "l", "R", "escape")
        assert "Largest segments" in terminal.text
        await click_on(terminal, "Timeline")
        assert "Turns ·" in terminal.text
        assert len(terminal.app.screen_stack) == 3
        # Here L writes a seal, so the strip does not offer that key. A click still works.
        await terminal.press("v")
        assert "L Calls" not in terminal.lines[1]
        await click_on(terminal, "Calls")
        assert "12 calls" in terminal.text
        await terminal.press("l", "enter")
        assert terminal.app.screen.tab.name == "Segments"


async def test_a_narrow_strip_keeps_the_open_screen_and_offers_the_rest():
    async with opened(LOG, size=(60, 24)) as terminal:
        assert "Replay" not in terminal.lines[1]
        await terminal.press("y")
        assert "y Replay" in terminal.lines[1]
        await click_on(terminal, "more")
        await terminal.press("G", "enter")
        assert "v Verify" in terminal.lines[1]
