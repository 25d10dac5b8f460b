import json
from pathlib import Path

import pytest

from tests.support import SAMPLES

LYING = SAMPLES / "lying-provider/session.jsonl"
QUERY = {"type": "query", "query": {"goal": "g", "max_frames": 2, "max_tokens": 10}}


def result(cost, id="a"):
    return {"type": "frames", "result": {"frames": [{"id": id, "score": 1, "content": "abcde", "token_cost": cost}]}}


def lines(*envelopes):
    return "".join(json.dumps(envelope) + "\n" for envelope in envelopes)


@pytest.mark.parametrize(
    "text",
    [
        lines(QUERY, result(2)),
        "\ufeff\r\n" + lines(QUERY, result(2)).replace("\n", "\r\n\r\n"),
        json.dumps([QUERY, result(2)], indent=2),
        lines(QUERY, result(2.0)).replace("10", "10.0"),
    ],
)
def test_an_honest_provider_passes_however_the_file_was_saved(run, text):
    Path("session").write_bytes(text.encode())
    assert run("audit", "session") == (0, "audit ok: 1 result, 1 frame\n", "")


def test_each_offending_frame_is_named_with_both_costs(run):
    code, out, err = run("audit", LYING)
    assert out.splitlines() == [
        "line 4: B3: frame code:verify declares 12 and costs 59",
        "line 4: B3: frame wiki:signing-ja declares 15 and costs 44",
        "line 6: B1: the frames declare 71 and cost 71, and max_tokens is 60; the result is rejected whole (B2)",
        "line 6: B4: the result has 3 frames, and max_frames is 2",
    ]
    assert (code, err.startswith(f"error: {LYING}: 4 violations"), err.count("\n")) == (1, True, 1)
    code, out, _ = run("audit", LYING, "--json")
    data = json.loads(out)
    assert (code, data["ok"], [result["rejected"] for result in data["results"]]) == (1, False, [False, True, False])
    assert [data["findings"][0][key] for key in ("rule", "frame", "declared", "cost")] == ["B3", "code:verify", 12, 59]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (lines(result(2)), "line 1: malformed: no query"),
        (lines(QUERY, result(-2)), "line 2: B3: frame a declares -2, which is not a whole number"),
        (json.dumps([QUERY, result(1.5)]), "envelope 1: B3: frame a declares 1.5"),
        (lines(QUERY, result(1, id="\x1b[2J")), "frame ␛[2J declares 1"),
        (lines(QUERY) + '{"type": ', "line 2, column 10: broken JSON"),
        ("", "nothing to audit"),
        (lines({"id": "a", "quote": "q"}), "nothing to audit"),
    ],
)
def test_bad_input_is_placed(run, text, said):
    Path("session").write_text(text)
    code, out, err = run("audit", "session")
    assert (code, err.startswith("error: session: "), said in err, "\x1b" in out) == (1, True, True, False)


def test_a_cost_that_json_cannot_hold_is_null(run):
    Path("session").write_text(lines(QUERY, result(float("nan"))))
    assert json.loads(run("audit", "session", "--json")[1])["findings"][0]["declared"] is None


def test_the_protocols_own_examples(run, outside_data):
    assert run("audit", outside_data / "frames/full-stdio-session.ndjson")[0] == 0
    code, out, _ = run("audit", outside_data / "frames/reference-messages.json")
    assert (code, "cloud-docs:runbook-compact declares 24 and costs 20" in out) == (1, True)
