from pathlib import Path

import pytest

import tally_engine as tally
from tests.support import edit, write

PAIR = "--report", "report.txt", "--digest", "digest.txt"


def verdicts(outcome):
    return tuple(outcome.json[level] for level in ("consistent", "sealed", "recomputed"))


def test_only_what_is_named_is_checked(run, bot):
    assert verdicts(run("verify", "--json", *PAIR)) == (True, None, None)
    assert verdicts(run("verify", "--json", "seal.txt", "digest.txt", "report.txt", "--key-file", "seal.key"))[1]
    assert verdicts(run("verify", "--json")) == (True, True, True)


def test_a_changed_report_is_named_with_both_hashes(run, bot):
    edit("report.txt", "warranty 103", "warranty 104")
    assert run("verify", *PAIR).error.startswith("error: report sha256 mismatch: digest says ")
    places = [(problem["file"], problem["line"]) for problem in run("verify", *PAIR, "--json").json["problems"]]
    assert places == [("digest.txt", 2), ("report.txt", 6)]


def test_a_changed_input_is_the_likely_cause(run, bot):
    edit("kb/warranty.md", "two years", "two long years")
    assert "likely cause: kb/warranty.md changed since this report: 103 → 104 tokens" in run("verify").error


def test_the_key_comes_from_a_flag_a_file_or_the_environment(run, bot, monkeypatch):
    write({"key": "secret\r\n"})
    seal = run("seal", "--digest", "digest.txt", "--key", "secret").out
    assert run("seal", "--digest", "digest.txt", "--key-file", "key").out == seal
    assert "needs a key" in run("seal", "--digest", "digest.txt").error
    monkeypatch.setenv("TALLY_KEY", "secret")
    assert run("seal", "--digest", "digest.txt").out == seal


def test_a_wrong_key_shows_neither_itself_nor_its_mac(run, bot):
    outcome = run("verify", *PAIR, "--seal", "seal.txt", "--key", "guess", "--json")
    mac = tally.seal_digest(Path("digest.txt").read_bytes(), "guess", "sample").split()[-1]
    assert verdicts(outcome) == (True, False, None)
    assert not any(secret in outcome.data.decode() + outcome.err for secret in ("guess", mac))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--report report.txt --digest digest.txt --key k", "need --seal"),
        ("--report report.txt --digest digest.txt --seal seal.txt", "seal not checked"),
        ("--report digest.txt --digest report.txt", "swapped"),
        ("--report seal.key --digest digest.txt", "report"),
    ],
)
def test_a_misused_verify_fails_aloud(run, bot, arguments, cause):
    error = run("verify", *arguments.split()).error
    assert cause in error
    assert "not-a-secret" not in error


def test_a_match_under_the_old_rules_says_so(run, bot):
    write({"r": run("fit", "--compat", "0.8").out, "d": run("digest", "--compat", "0.8").out})
    write({"seal.txt": run("seal", "--digest", "d", "--key-file", "seal.key").out})
    assert run("verify", "tally.toml", "r", "d").out == "verify ok (recomputed under the 0.8 rules)\n"


def test_diff_lists_settings_pools_and_segments(run, bot):
    write({"new.txt": run("fit", "--pool", "docs=429").out})
    lines = [" ".join(line.split()) for line in run("diff", "report.txt", "new.txt").out.splitlines()]
    assert "used 1,126 → 1,223 +97" in lines
    assert "docs quota 360 → 429, used 418 → 515" in lines
    assert "7 ✗ dropped 97 7 ✓ kept 97 +97 refund-policy" in lines
    assert [change["role"] for change in run("diff", "report.txt", "new.txt", "--json").json["segments"]] == [
        "refund-policy"
    ]
    assert run("diff", "report.txt", "report.txt").out.startswith("no differences\nThe text was not compared")


def test_verify_says_what_it_did_and_did_not_check(run, bot):
    pair, sealed, whole = (
        run("verify", *PAIR),
        run("verify", *PAIR, "--seal", "seal.txt", "--key-file", "seal.key"),
        run("verify"),
    )
    assert pair.out == sealed.out == whole.out == "verify ok\n"
    assert pair.err.splitlines() == [
        "note: checked: the report and its digest agree",
        "note: not checked: who vouches for them (give --seal and a key); that the inputs give this report (name them)",
    ]
    assert sealed.err.splitlines()[1] == "note: not checked: that the inputs give this report (name them)"
    assert whole.err == (
        "note: checked: the report and its digest agree; the seal is this key's; the inputs give this report again\n"
    )
