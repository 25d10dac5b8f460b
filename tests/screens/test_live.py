import os
import shutil
from pathlib import Path

from tests.driving import opened
from tests.support import edit, write


def tokens(terminal):
    return None if terminal.app.snapshot.stale else [row.original_tokens for row in terminal.plan.rows]


async def follows(terminal, expected):
    await terminal.until(lambda: tokens(terminal) == expected)
    await terminal.watching()


async def test_every_way_of_saving_is_followed(folder):
    write({"dir/a.txt": "w"})
    async with opened("dir/a.txt") as terminal:
        await terminal.watching()
        write({"dir/a.txt": "w w"})
        await follows(terminal, [2])
        for count in (3, 4):
            write({"dir/draft": "w" + " w" * (count - 1)})
            os.replace("dir/draft", "dir/a.txt")
            await follows(terminal, [count])
        shutil.rmtree("dir")
        await terminal.shows("STALE")
        await terminal.watching()
        write({"dir/a.txt": "w"})
        await follows(terminal, [1])
        shutil.rmtree("dir")
        write({"dir/a.txt": "w w"})
        await follows(terminal, [2])
        write({"dir/a.txt": "w w w"})
        await follows(terminal, [3])


async def test_a_link_and_its_target_are_both_followed(folder):
    write({"one/a.txt": "w", "two/a.txt": "w w w"})
    os.symlink("one/a.txt", "link")
    async with opened("link") as terminal:
        await terminal.watching()
        write({"one/a.txt": "w w"})
        await follows(terminal, [2])
        os.symlink("two/a.txt", "draft")
        os.replace("draft", "link")
        await follows(terminal, [3])
        write({"two/a.txt": "w"})
        await follows(terminal, [1])


async def test_a_new_match_moves_neither_the_selection_nor_a_what_if(bot):
    async with opened() as terminal:
        await terminal.watching()
        await terminal.press("n", "p")
        write({"tools/a-new-tool.json": "{}"})
        await terminal.shows("a-new-tool")
        assert all(words in terminal.selected for words in (" 8 ", "pinned", "refund-policy"))


async def test_scroll_stays_and_a_changed_fate_is_marked(folder):
    write({f"d/{number:03}.txt": "w " * 10 for number in range(200)})
    async with opened("d", "--window", 1200, "--truncate", "none") as terminal:
        await terminal.watching()
        await terminal.press("pagedown", "pagedown", "pagedown", "k", "k")
        line = terminal.lines.index(terminal.selected)
        write({"d/199.txt": "w " * 30})
        await terminal.shows("•")
        assert terminal.lines.index(terminal.selected) == line
        assert [line.split()[1] for line in terminal.lines if "•" in line] == ["•91", "•92"]


async def test_a_broken_file_withdraws_every_pass_until_it_is_mended(bot):
    async with opened() as terminal:
        await terminal.watching()
        edit("tally.toml", "window = 1536", "window = ")
        await terminal.shows("STALE  tally.toml: line 2")
        assert "refund-policy" in terminal.text
        assert "digest ✓" not in terminal.text
        edit("tally.toml", "window = ", "window = 1536")
        await terminal.shows("digest ✓  seal ✓  recomputed ✓")
        Path("seal.txt").unlink()
        await terminal.shows("seal ? not checked")
        edit("question.txt", "today", "early")
        await terminal.shows("recomputed ✗ digest line")
