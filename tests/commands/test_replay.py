import json
from pathlib import Path

import pytest

from tally_engine import stream
from tally_tui.inputs.disk import Disk
from tally_tui.inputs.streams import RecordedStream, looks_like_stream
from tests.support import SAMPLES

CAPTURE, CUT_OFF = SAMPLES / "tool-stream/capture.sse", SAMPLES / "tool-stream/cut-off.sse"


def test_raw_json_prints_each_chunks_events_and_the_verdict(run):
    assert run("replay", "--text", '["上",1]', "--chunk", 4) == (
        0,
        'chunk 1: ["\\xe4\\xb8\n'
        "  ArrayBegin $ [0,1)\n"
        'chunk 2: \\x8a",1\n'
        '  StringDelta $[0] "上" [1,5)\n'
        '  ValueComplete $[0] "上" [1,6)\n'
        "chunk 3: ]\n"
        "  ValueComplete $[1] 1 [7,8)\n"
        "  ArrayEnd $ [8,9)\n"
        "verdict: completed, 9 bytes\n",
        "",
    )


@pytest.mark.parametrize(
    ("arguments", "said", "data"),
    [
        ([""], "incomplete at byte 0", {"verdict": "incomplete", "pos": 0, "preview": "<empty>"}),
        (['{"count":1'], "incomplete at byte 10", {"path": "$.count", "preview": '{"count":…,…}'}),
        (["{}", "--finish", "truncated"], "aborted: truncated", {"verdict": "aborted", "reason": "truncated"}),
        (["{}", "--finish", "cancelled"], "aborted: cancelled", {"reason": "cancelled"}),
        (['{"a":1,"a":2}'], "byte 9: the key", {"verdict": "failed", "error": "DuplicateKey", "pos": 9}),
        (["\ufeff{}"], "byte order mark", {"error": "InvalidSyntax", "pos": 0}),
    ],
)
def test_anything_but_a_completed_document_exits_1(run, arguments, said, data):
    code, out, err = run("replay", "--text", *arguments)
    assert (code, err.count("\n"), said in out, said in err) == (1, 1, True, True)
    code, out, _ = run("replay", "--json", "--text", *arguments)
    (call,) = json.loads(out)["calls"]
    assert (code, "document" in call, {key: call[key] for key in data}) == (1, False, data)


def test_json_keeps_a_numbers_spelling(run):
    code, out, _ = run("replay", "--json", "--text", "1E+002")
    data = json.loads(out)
    assert (code, data["completed"], data["calls"][0]["document"]) == (0, True, "1E+002")
    assert data["steps"][-1]["events"][0]["number"] == "1E+002"


def test_a_recording_names_its_calls(run):
    code, out, _ = run("replay", CAPTURE)
    assert (code, out.splitlines()[-1]) == (0, "call 2 post_message (toolu_example02): completed, 159 bytes")
    code, out, err = run("replay", CUT_OFF)
    assert "stopped with length" in out
    assert "stopped inside the string at `$.items[2].title`" in out
    assert (code, err) == (1, f"error: {CUT_OFF}: call 0: aborted: truncated\n")


def test_controls_do_not_reach_the_terminal(run):
    _, out, err = run("replay", "--text", '"\x1b[2J"')
    assert ("␛" in out, "\x1b" in out + err) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["a.json", "--text", "1"], "not both"),
        ([CAPTURE, "--text", "1"], "either FILE or --text"),
        (["absent.sse"], "absent.sse: no such file"),
        (["--text", "1", "--chunk", 0], "--chunk"),
        (["--text", "1", "--finish", "done"], "--finish"),
    ],
)
def test_bad_arguments(run, arguments, said):
    code, out, err = run("replay", *arguments)
    assert (code, out, err.startswith("error: "), said in err) == (1, "", True, True)


def test_a_growing_file_is_followed_and_a_rewritten_one_starts_again(tmp_path):
    path, disk, data = Path(tmp_path, "live.sse"), Disk(), CAPTURE.read_bytes()
    recording, half = RecordedStream(path), data.index(b"PAY")
    path.write_bytes(data[:half])
    replay = recording.read(disk)
    assert [call.verdict for call in replay.calls()] == [None]
    assert not any(step.problem for step in replay.steps)
    path.write_bytes(data[: data.index(b"\n\nevent: message_stop")])
    assert recording.read(disk) is replay
    assert replay.completed

    path.write_bytes(data[:half])
    assert str(recording.read(disk, stream.FinishReason.CANCELLED).calls()[0].verdict) == "aborted: cancelled"
    path.write_bytes(data)
    assert recording.read(disk).completed


def test_only_a_providers_events_look_like_a_recording():
    assert looks_like_stream(CAPTURE.read_bytes())
    assert not any(map(looks_like_stream, [b"", b"id: 3\ndata: {}\n", b'{"choices": []}', b":set number"]))


def test_with_no_input_a_sample_is_replayed(run):
    outcome = run("replay")
    assert outcome.out == run("replay", SAMPLES / "tool-stream/capture.sse").out
    assert outcome.err.startswith("note: this is the sample tool-stream/capture.sse")
