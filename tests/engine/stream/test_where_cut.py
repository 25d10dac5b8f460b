import json

import pytest

import tally_engine as tally
from tally_engine import stream
from tests.engine.stream.feeding import chat, piece, replayed, sse
from tests.support import BYTES, SAMPLES

FIRST, SECOND = stream.CallKey(), stream.CallKey(index=1)
TWO_CALLS = [chat(text="Hi."), chat(piece(0, '{"a":"xy', "f")), chat(piece(0, 'z"}')), chat(piece(1, "[1,22]", "g"))]
ITEMS = json.dumps({"items": [{"title": f"title {n}", "tags": [n]} for n in range(50)]}).encode()


def test_where_each_reserve_ends_the_output_and_each_call():
    estimate = stream.OutputEstimate(replayed(sse(*TWO_CALLS, chat(stop="stop"))), BYTES)
    assert (estimate.tokens, estimate.reported, estimate.smallest_reserve) == (22, None, 22)
    assert [estimate.tokens_after(steps) for steps in range(6)] == [0, 3, 12, 15, 22, 22]
    assert (estimate.reserve_for(FIRST), estimate.reserve_for(SECOND)) == (15, 22)
    assert {reserve: str(estimate.cut_off(reserve)) for reserve in (2, 3, 11, 20, 22)} == {
        2: "in the text, outside any call",
        3: "in call 0, before its arguments",
        11: "in call 0, inside the string at `$.a`",
        20: "in call 1, inside the number at `$[1]`",
        22: "None",
    }
    assert (estimate.cut_off(14, FIRST).offset, estimate.cut_off(15, FIRST)) == (10, None)
    assert str(estimate.cut_off(11, SECOND)) == "in call 1, before its arguments"


def test_tokens_that_only_the_provider_saw_are_charged_first():
    replay = replayed(sse(*TWO_CALLS, chat(stop="stop"), {"choices": [], "usage": {"completion_tokens": 122}}))
    estimate = stream.OutputEstimate(replay, BYTES)
    assert (estimate.tokens, estimate.smallest_reserve, estimate.reserve_for(FIRST)) == (22, 122, 115)
    assert str(estimate.cut_off(111)) == "in call 0, inside the string at `$.a`"


def test_an_output_that_was_cut_off_has_no_known_smallest_reserve():
    replay = replayed(sse(*TWO_CALLS, chat(stop="length"), "[DONE]", chat(piece(0, "[]"), stop="stop")))
    assert stream.OutputEstimate(replay, BYTES).smallest_reserve is None
    assert stream.OutputEstimate(replay, BYTES, "response 2").smallest_reserve == 2
    assert stream.OutputEstimate(stream.Replay(), BYTES).cut_off(0) is None


def test_on_the_sample_a_call_is_cut_exactly_below_its_reserve():
    replay = replayed((SAMPLES / "tool-stream/capture.sse").read_bytes())
    estimate = stream.OutputEstimate(replay, tally.cl100k())
    for call in replay.calls():
        needed = estimate.reserve_for(call.key)
        assert estimate.cut_off(needed, call.key) is None
        offsets = [estimate.cut_off(reserve, call.key).offset for reserve in range(0, needed, 7)]
        assert offsets == sorted(offsets)
        assert offsets[0] == 0 < offsets[-1] <= estimate.cut_off(needed - 1, call.key).offset < len(call.arguments)
    assert needed == estimate.smallest_reserve == estimate.reported


@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
def test_where_a_cut_fell_with_the_start_or_the_end_kept(bom):
    data = bom + ITEMS
    at = data.index(b"le 41")
    assert stream.describe_cut(data, 0, at) == "inside the string at `$.items[41].title`; 41 items are whole"
    assert stream.describe_cut(data, at, len(data)).endswith("`$.items[41].title`; 41 items are lost before it")


@pytest.mark.parametrize(
    ("kept", "said"),
    [
        (b'{"it', "inside a key of the object at `$`"),
        (b'{"items":', "before the value at `$.items`"),
        (b"[0]}", "inside the array at `$.items`; 1 item is whole"),
        (b'"tags": [2', "inside the number at `$.items[2].tags[0]`; 2 items of `$.items` are whole"),
    ],
)
def test_other_places(kept, said):
    assert stream.describe_cut(ITEMS, 0, ITEMS.index(kept) + len(kept)) == said


@pytest.mark.parametrize(("data", "stop"), [(b"plain words", 5), (b"[1, NaN]", 3), (b"[1]\n\n", 3), (b'{"a": [1', 3)])
def test_nothing_is_said_unless_the_cut_broke_json(data, stop):
    assert stream.describe_cut(data, 0, stop) is None
