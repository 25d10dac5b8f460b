import json
import os
from pathlib import Path

import pytest

from tests.support import AS_SAVED, write

RECORDS = [{"text": "only text"}, {"role": "café", "priority": "pinned", "text": "é\n", "score": 0.5}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
SEGMENT = '[[segment]]\ntext = "x"\n'


def roles(outcome):
    return [row["role"] for row in outcome.json["segments"]]


def test_a_folder_gives_its_text_files_in_order_of_path(run):
    write({"b.md": "b", "a dir/é.md": LINES, ".env": "x", "logo.png": b"\x89PNG\0", "build/out": "x", "x.log": "x"})
    write({".gitignore": "build/\r\n*.log\r\n"})
    outcome = run("fit", ".", "--json")
    assert roles(outcome) == ["a_dir/é.md", "b.md"]
    assert (outcome.json["window"], outcome.json["segments"][0]["priority"]) == (128_000, "middle")
    assert "skipped 5 in folders: 1 binary, 2 hidden, 2 ignored by git" in outcome.err
    assert roles(run("fit", "**/*.md", "--json")) == ["a_dir/é.md", "b.md"]


def test_a_file_is_known_by_its_content_unless_a_format_insists(run):
    write({"dump.txt": LINES, "settings": "window = 99\n" + SEGMENT, "fit": "a file named like a command"})
    assert roles(run("fit", "dump.txt", "--json")) == ["segment", "café"]
    assert roles(run("fit", "dump.txt", "--format", "text", "--json")) == ["dump.txt"]
    assert run("fit", "settings", "--json").json["window"] == 99
    assert roles(run("fit", "fit", "--json")) == ["fit"]
    assert roles(run("fit", "-", "--json", stdin=LINES.encode())) == ["segment", "café"]


LIST_FORMS = AS_SAVED | {
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "letter case": lambda text: text.replace("pinned", "Pinned"),
    "a list": lambda _: json.dumps(RECORDS, indent=2, ensure_ascii=False, sort_keys=True),
}


@pytest.mark.parametrize("saved", LIST_FORMS.values(), ids=LIST_FORMS)
def test_a_segment_list_as_saved(run, saved):
    write({"clean": LINES, "saved": saved(LINES)})
    assert run("digest", "saved").out == run("digest", "clean").out


@pytest.mark.parametrize("saved", [*AS_SAVED.values(), lambda text: text.replace('"pinned"', '"PINNED"')])
def test_settings_as_saved(run, bot, saved):
    write({"tally.toml": saved(Path("tally.toml").read_text())})
    assert run("digest").out == Path("digest.txt").read_text()


def test_paths_are_relative_to_the_settings_file(run, bot, monkeypatch):
    monkeypatch.chdir("kb")
    assert run("digest", "../tally.toml").out == Path("../digest.txt").read_text()


def test_an_override_changes_one_member_of_a_glob(run):
    write({"a.md": "a", "b.md": "b", "c.md": "c"})
    overrides = '[[override]]\nid = "b.md"\npriority = "pinned"\n[[override]]\nid = "c.md"\nleft_out = true\n'
    write({"tally.toml": '[[segment]]\nglob = "*.md"\n' + overrides})
    assert [row["priority"] for row in run("fit", "--json").json["segments"]] == ["middle", "pinned"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tally.toml", "\nwindw = 5\n" + SEGMENT, "tally.toml: line 2: unknown key 'windw'; did you mean 'window'?"),
        ("tally.toml", "window = true\n" + SEGMENT, "tally.toml: line 1: window: expected"),
        ("tally.toml", "window = 5\nreserve = 5\n" + SEGMENT, "tally.toml: line 2: the reserve (5) must be smaller"),
        ("tally.toml", '[[segment]]\nfile = "gone"\n', "tally.toml: line 2: gone: no such file"),
        ("tally.toml", SEGMENT + 'priority = "pined"\n', "tally.toml: line 3: priority: unknown priority"),
        ("tally.toml", SEGMENT + "score = nan\n", "line 3: score: a score must be a finite number"),
        ("tally.toml", "window = \n", "tally.toml: line 1, column 10: broken TOML"),
        ("tally.toml", 'vocab = "tally.toml"\n' + SEGMENT, "tally.toml: line 1"),
        ("tally.toml", SEGMENT.encode("utf-16"), "save the file as UTF-8"),
        ("d.jsonl", LINES + '{"text": 5}\n', "d.jsonl: line 3: text: expected text, got a whole number"),
        ("d.jsonl", LINES + '{"text": "x", "scor": 1}\n', "d.jsonl: line 3: unknown key 'scor'"),
        ("d.jsonl", LINES + '{"text": "half', "d.jsonl: line 3, column 10: broken JSON"),
        ("d.jsonl", '{"text": "a", "role": "two words"}', "d.jsonl: line 1: "),
        ("d.jsonl", LINES + '{"text": ' + "[" * 100_000, "d.jsonl: line 3"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_is_named_with_its_place(run, name, content, cause):
    write({name: content})
    assert cause in run("fit", name).error


def test_limits_refuse(run):
    write({"huge": b"", "many": '{"text":""}\n' * 200_001})
    os.truncate("huge", 256 * 2**20 + 1)
    assert "huge: larger than the limit of 256 MiB" in run("fit", "huge").error
    assert "more than 200,000 segments" in run("fit", "many").error


@pytest.mark.parametrize("key", ["messages", "input"])
def test_too_many_messages_are_refused_before_any_is_read(run, key):
    def error(number):
        messages = [{"role": "user", "content": 7}] * number
        write({"request.json": json.dumps({"model": "gpt-4o", key: messages})})
        return run("fit", "request.json").error

    assert f"{key}[0]" in error(2)
    assert "more than 200,000 segments" in error(200_001)


def test_a_file_that_is_not_utf8_gets_a_warning_and_stays_raw(run):
    write({"latin.txt": b"caf\xe9\r\n"})
    outcome = run("pack", "latin.txt")
    assert outcome.data == b"caf\xe9\r\n"
    assert outcome.err == "warning: latin.txt is not UTF-8, and so counted as raw bytes\n"
