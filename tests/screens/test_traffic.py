"""The overview, and the comparison of policies."""

from pathlib import Path
from unittest.mock import patch

import pytest

from tally_engine import Policy, analysis
from tests.driving import opened
from tests.engine.analysis.runs import Run, chats, incidents, words
from tests.support import write


def long_run():
    run = Run().call(20_000, 0, file="big.py", result=words(9000)).call(13_000, 20_000).call(100, 33_000)
    return run.call(33_200, 0, after=600).call(100, 33_200)


def one_incident():
    write({"calls.jsonl": incidents(1)})


def row(terminal, words):
    return next(line for line in terminal.lines if words in line)


async def test_a_log_opens_on_its_bill_and_follows_it(folder):
    run = long_run()
    write({"log.jsonl": bytes(run)})
    async with opened("log.jsonl") as terminal:
        assert "5 calls · peak 33,310 tokens at record 5 · $0.28 as recorded" in terminal.text
        assert "idle for 10 min" in terminal.text
        await terminal.watching()
        write({"log.jsonl": bytes(run.call(100, 33_300))})
        await terminal.shows("6 calls")


async def test_a_covered_overview_adds_nothing_up_until_it_is_back(folder):
    run = long_run()
    write({"log.jsonl": bytes(run)})
    with patch.object(analysis, "summarize", wraps=analysis.summarize) as summarize:
        async with opened("log.jsonl") as terminal:
            await terminal.watching()
            await terminal.press("I")
            summarize.reset_mock()
            write({"log.jsonl": bytes(run.call(100, 33_300))})
            await terminal.shows("of 6, following")
            summarize.assert_not_called()
            await terminal.press("O")
            assert "6 calls" in terminal.text


async def test_a_budget_or_a_turn_opens_the_segments(folder):
    write({"log.jsonl": bytes(long_run())})
    for flags in (["--window=30k"], ["--turn=2"]):
        async with opened("log.jsonl", *flags) as terminal:
            assert terminal.app.screen.tab.name == "Segments"


async def test_enter_goes_from_a_file_to_its_segment_and_escape_comes_back(folder):
    write({"log.jsonl": bytes(long_run())})
    async with opened("log.jsonl", size=(80, 24)) as terminal:
        while "Read" not in terminal.selected:
            await terminal.press("j")
        await terminal.press("right", "j")
        assert "big.py" in terminal.selected
        await terminal.press("enter")
        assert terminal.app.snapshot.chat_state.record == 2
        assert terminal.app.screen.selected == terminal.plan.segments[-1].id
        await terminal.press("escape")
        assert "big.py" in terminal.selected


async def test_one_key_adds_a_findings_rule_and_it_can_be_saved(folder):
    one_incident()
    async with opened("calls.jsonl") as terminal:
        await terminal.press("a")
        assert "✓" in row(terminal, "Leave out 3 unused tools")
        await terminal.press("s", "enter")
        assert [rule.when.tool for rule in Policy.load("policy.toml").rules] == ["mcp__calendar__*"]
        assert not terminal.app.snapshot.has_changes


@pytest.mark.parametrize(("key", "words"), [("C", "Steps · simulated over turns 1 to 17"), ("R", "No rules yet")])
async def test_a_screen_of_one_call_opens_from_a_recordings_overview(folder, key, words):
    write({"calls.jsonl": incidents(1)})
    async with opened("calls.jsonl") as terminal:
        await terminal.press(key)
        assert words in "".join(terminal.lines[3:])
        await terminal.press("escape")
        assert "What took the room" in terminal.text


async def test_plain_files_have_an_overview_too(folder):
    write({"docs/a.md": words(10), "docs/b.md": words(500)})
    async with opened("docs") as terminal:
        await terminal.press("O", "j", "enter")
        assert terminal.app.screen.selected == "docs/b.md"


async def test_the_comparison_has_the_figures_of_eval_and_saves_its_winner(folder, run):
    one_incident()
    scores = run("eval", "calls.jsonl", "--limit=3500", "--json").json["policies"]
    async with opened("calls.jsonl", "--limit=3500") as terminal:
        await terminal.press("P")
        for name, score in scores.items():
            assert f"{score['tokens']:,}" in row(terminal, f" {name} ")
        assert "★ a agent" in terminal.selected
        assert "needed next (a proxy)" in terminal.text
        await terminal.press("s", "enter")
    assert Path("policy.toml").read_text() == 'extends = "agent"\nlimit = 3500\n'


async def test_enter_on_a_loss_opens_the_call_at_the_lost_text(folder):
    one_incident()
    async with opened("calls.jsonl", "--limit=3500") as terminal:
        await terminal.press("P", "G", "k")
        assert "clear-results" in terminal.selected
        await terminal.press("enter")
        assert "its reply used deploy/checkout.yaml" in terminal.pane("#worst")
        await terminal.press("enter")
        lost = next(row for row in terminal.plan.rows if row.segment.id == terminal.app.screen.selected)
        assert (b"deploy/checkout.yaml" in lost.segment.data, lost.form) == (True, "clear")
        assert " 1 " in terminal.pane("#why")
        await terminal.press("escape")
        assert "clear-results ●" in terminal.selected


async def test_a_new_rule_is_replayed_while_the_old_figures_are_stale(folder):
    write({"calls.jsonl": chats(1, 6), "mine.toml": "limit = 1000\nstep = 7"})
    async with opened("calls.jsonl", "--policy=mine.toml") as terminal:
        await terminal.press("P", "g")
        before = row(terminal, "on screen")
        await terminal.press("a")
        terminal.app.screen.query_one("Input").value = 'when = {role = "assistant"}, cap = 20'
        terminal.hit("enter")
        await terminal.until(lambda: "stale" in terminal.text)
        await terminal.settle()
        assert "stale" not in terminal.text
        assert row(terminal, "as saved").split()[-6:] == before.split()[-6:] != row(terminal, "on screen").split()[-6:]
        await terminal.press("s", "enter", "j", "enter")
    assert [rule.cap for rule in Policy.load("mine.toml").rules] == [20]
