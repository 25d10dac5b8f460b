import errno
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.driving import opened
from tests.support import AS_SAVED, edit, write

#: A wider window, a fix, a pinned segment, one left out, and a member of a glob unpinned.
CHANGES = "g", "j", "p", "n", "n", "1", "j", "p", "k", "k", "x", "plus", "t"


async def test_saving_keeps_comments_and_gives_the_same_plan(bot, run):
    async with opened() as terminal:
        await terminal.press(*CHANGES, "o", "e", "3")
        digest = terminal.plan.render_digest()
        await terminal.press("s")
        assert "WHAT IF" not in terminal.text
        assert terminal.plan.render_digest() == digest
    text = Path("tally.toml").read_text()
    assert run("digest").out == digest
    assert text.startswith("# A support bot is about")
    assert all(
        part in text for part in ("[pools] # in borrowing order", "# a real key", 'id = "tools/lookup-order.json"')
    )


@pytest.mark.parametrize("saved", AS_SAVED.values(), ids=AS_SAVED)
async def test_saving_changes_only_its_own_line(bot, saved):
    original = saved(Path("tally.toml").read_text())
    write({"tally.toml": original})
    async with opened() as terminal:
        await terminal.press("greater_than_sign", "s")
    assert Path("tally.toml").read_bytes().decode() == original.replace("1536", "3072")


async def test_loose_inputs_and_flags_become_a_new_settings_file(folder, run):
    write({"docs/a [1].md": "one " * 50, "docs/b.md": "two", "d.jsonl": '{"text": "x", "pool": "p"}\n{"text": "y"}'})
    flags = "--text", 'say "hi"\r\n\x1b', "--pool", "p=5", "--segment-score", "segment=2", "--counter", "o200k_base"
    async with opened("docs", "d.jsonl", *flags) as terminal:
        await terminal.press("p", "o", "e", "4")
        digest = terminal.plan.render_digest()
        await terminal.press("s", "enter")
        assert "Wrote tally.toml" in terminal.text
    assert run("digest").out == digest


async def test_saving_asks_if_the_file_changed_meanwhile(bot):
    async with opened() as terminal:
        await terminal.watching()
        await terminal.press("greater_than_sign")
        edit("tally.toml", "reserve = 256", "reserve = 200")
        await terminal.shows("200 reserved")
        await terminal.press("s")
        assert "tally.toml has changed since you began" in terminal.text
        await terminal.press("1")
        assert "window = 1536" in Path("tally.toml").read_text()
        await terminal.press("s", "2")
    assert "window = 3072\nreserve = 200" in Path("tally.toml").read_text()


async def test_a_full_disk_leaves_the_old_file(bot, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {path: path.read_bytes() for path in bot.iterdir() if path.is_file()}
    async with opened() as terminal:
        monkeypatch.setattr("os.fsync", full)
        await terminal.press("plus", "s")
        await terminal.shows("tally.toml: no space left on device")
        assert "WHAT IF" in terminal.text
    assert {path: path.read_bytes() for path in bot.iterdir() if path.is_file()} == before


async def test_copied_code_and_exports_reproduce_the_plan(bot, run):
    Path("out").mkdir()
    async with opened("tally.toml", "--segment", "odd'role:newest:system.md") as terminal:
        await terminal.press(*CHANGES)
        plan = terminal.plan
        await terminal.press("E", "4", "escape")
        command = shlex.split(terminal.app.clipboard)
        await terminal.press("E", "5", "escape")
        python = terminal.app.clipboard
        await terminal.press("E", "3", "enter", "E", "1")
        await terminal.type("out")
    assert run(*command[1:]).out == plan.render() == Path("out/report.txt").read_text()
    assert Path("out/digest.txt").read_text() == plan.render_digest()
    assert Path("packed.txt").read_bytes() == b"\n".join(plan.packed())
    program = python + 'print(plan.render_digest(), end="")'
    assert subprocess.check_output([sys.executable, "-c", program]).decode() == plan.render() + plan.render_digest()


async def test_what_flags_cannot_say_is_saved_first(bot, run):
    async with opened() as terminal:
        await terminal.press("o", "e", "3", "E", "4")
        assert "Save first" in terminal.text
        await terminal.press("2")
        await terminal.shows("Command line")
        report, command = terminal.plan.render(), shlex.split(terminal.app.clipboard)
    assert run(*command[1:]).out == report
    assert "[pools]\ntools" in report


async def test_an_export_never_replaces_an_input(folder):
    write({"d.jsonl": json.dumps({"text": "x"})})
    async with opened("d.jsonl") as terminal:
        await terminal.press("E", "3")
        await terminal.type("d.jsonl")
        await terminal.shows("this is an input")
    assert Path("d.jsonl").read_text() == '{"text": "x"}'


async def test_quitting_with_unsaved_changes_asks_first(bot):
    async with opened() as terminal:
        await terminal.press("plus", "q")
        assert "Your changes are not saved" in terminal.text
        await terminal.press("3", "q", "2")
        await terminal.until(lambda: terminal.app.return_code == 0)
    assert "window = 1600" in Path("tally.toml").read_text()
