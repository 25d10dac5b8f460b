import json
from types import SimpleNamespace

import pytest

from tally_engine import stream
from tests.engine.stream.feeding import chat, piece

TRUNCATED, CANCELLED = "aborted: truncated", "aborted: cancelled"


def verdicts(adapter, *events):
    """By call index: the document, the error's name, or else the result in words."""
    found = {}
    for update in (update for event in events for update in adapter.feed(event).updates):
        if isinstance(update.verdict, stream.Completed):
            found[update.key.index] = update.verdict.document.text
        elif update.verdict:
            found[update.key.index] = type(update.verdict).__name__ if update.failure else str(update.verdict)
    return found


def block(index, kind="tool_use", **members):
    content = {"type": kind, "id": f"id{index}", "name": "f", "input": {}} | members
    return {"type": "content_block_start", "index": index, "content_block": content}


def fragment(index, text):
    return {"type": "content_block_delta", "index": index, "delta": {"type": "input_json_delta", "partial_json": text}}


def stop(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 9}}


def item(state, id, arguments=""):
    call = {"type": "function_call", "id": id, "call_id": f"call_{id}", "name": "f", "arguments": arguments}
    return {"type": f"response.output_item.{state}", "item": call}


def delta(id, text):
    return {"type": "response.function_call_arguments.delta", "item_id": id, "delta": text}


def ending(status, **members):
    return {"type": f"response.{status}", "response": {"status": status, **members}}


@pytest.mark.parametrize(
    ("adapter", "events"),
    [
        (stream.OpenAIChatAdapter, [chat(piece(0, '{"a"', "f")), chat(piece(0, ":1}")), chat(stop="tool_calls")]),
        (stream.AnthropicAdapter, [block(0), fragment(0, '{"a"'), fragment(0, ":1}"), stop("tool_use")]),
        (
            stream.OpenAIResponsesAdapter,
            [item("added", "x"), delta("x", '{"a":1}'), item("done", "x", '{"a":1}'), ending("completed")],
        ),
    ],
)
def test_dicts_and_objects_read_alike(adapter, events):
    objects = json.loads(json.dumps(events), object_hook=lambda members: SimpleNamespace(**members))
    assert verdicts(adapter(), *events) == verdicts(adapter(), *objects) == {0: '{"a":1}'}
    assert stream.adapter_for(events[0]) is adapter


@pytest.mark.parametrize(
    ("reason", "verdict"),
    [
        *((word, "[]") for word in ["stop", "end_turn", "stop_sequence", "tool_calls", "function_call", "completed"]),
        *((word, TRUNCATED) for word in ["length", "max_tokens", "content_filter", "error", "something_new"]),
        ("abort", CANCELLED),
    ],
)
def test_only_the_responses_stop_reason_finishes_a_call(reason, verdict):
    adapter = stream.AnthropicAdapter()
    assert verdicts(adapter, block(1), fragment(1, "[]"), {"type": "content_block_stop", "index": 1}) == {}
    assert verdicts(adapter, stop(reason)) == {1: verdict}
    assert (adapter.stop_reason, adapter.output_tokens) == (reason, 9)


def test_what_causes_no_event_is_ignored():
    adapter = stream.OpenAIChatAdapter()
    quiet = [chat(text="Hi"), chat(piece(0, "", "f")), chat(piece(0, " 4")), {"choices": []}, None, {"choices": [3]}]
    assert [adapter.feed(event) for event in quiet] == [stream.Ignored()] * len(quiet)
    assert adapter.finish("cancelled").updates[0].result == stream.Aborted(stream.FinishReason.CANCELLED)


def test_a_call_without_argument_bytes_is_an_empty_object_unless_it_was_cut_off():
    assert verdicts(stream.AnthropicAdapter(), block(0), fragment(0, ""), stop("tool_use")) == {0: "{}"}
    assert verdicts(stream.AnthropicAdapter(), block(0), stop("max_tokens")) == {0: TRUNCATED}


def test_arguments_that_come_only_whole_are_read():
    events = [block(0, input={"a": 1}), {"type": "content_block_stop", "index": 0}, stop("tool_use")]
    assert verdicts(stream.AnthropicAdapter(), *events) == {0: '{"a": 1}'}
    assert verdicts(stream.OpenAIResponsesAdapter(), item("done", "x", "[1]"), ending("completed")) == {0: "[1]"}


def test_one_failing_call_costs_no_other_its_update_or_its_stop_reason():
    adapter = stream.OpenAIChatAdapter()
    failed, progress, finished = adapter.feed(chat(piece(0, "[1,]"), piece(1, "{}"), stop="tool_calls")).updates
    assert (failed.failure.pos, len(failed.events), failed.result) == (3, 2, None)
    assert (len(progress.events), progress.verdict, finished.result.document.text) == (2, None, "{}")
    assert adapter.feed(chat(piece(0, "more"))) == stream.Ignored()


def test_a_call_that_fails_at_the_stop_lets_the_rest_finish():
    events = [chat(piece(0, '"\udce4'), piece(1, "7")), chat(stop="stop")]
    assert verdicts(stream.OpenAIChatAdapter(), *events) == {0: "InvalidUtf8", 1: "7"}


@pytest.mark.parametrize(
    ("events", "error"),
    [
        ([block(0), block(0, id="another"), fragment(0, "{}")], "CallIdConflict"),
        ([fragment(0, "1"), block(0), fragment(0, "2")], "UnknownCall"),
        ([block(0), fragment(0, {"a": 1})], "UnreadableEvent"),
    ],
)
def test_a_call_that_may_have_lost_a_fragment_never_completes(events, error):
    adapter = stream.AnthropicAdapter()
    assert verdicts(adapter, *events, block(1), stop("tool_use")) == {0: error, 1: "{}"}
    assert adapter.router.is_failed(stream.CallKey())


def test_each_choice_has_its_own_stop_reason():
    adapter = stream.OpenAIChatAdapter("r")
    for event in [chat(piece(0, "{}")), chat(piece(0, "{"), choice=1), chat(stop="tool_calls")]:
        adapter.feed(event)
    assert adapter.router.open_calls == [stream.CallKey("r", 1, 0)]


def test_other_forms_of_chat_chunks():
    unnumbered = [chat(piece(None, "[", id="a")), chat(piece(None, "]")), chat(piece(None, "1", id="b"), stop="stop")]
    assert verdicts(stream.OpenAIChatAdapter(), *unnumbered) == {0: "[]", 1: "1"}
    legacy = {"choices": [{"delta": {"function_call": {"name": "f", "arguments": "1"}}, "finish_reason": "stop"}]}
    assert verdicts(stream.OpenAIChatAdapter(), {"type": "chunk", "chunk": legacy}) == {0: "1"}
    free_text = [chat({"index": 0, "type": "custom", "custom": {"input": "ls"}}), chat({"index": 0}, stop="stop")]
    assert verdicts(stream.OpenAIChatAdapter(), *free_text) == {}
    assert verdicts(stream.OpenAIChatAdapter(), chat(piece(0, "{}")), {"error": {"message": "x"}}) == {0: TRUNCATED}


def test_a_call_to_an_mcp_server_is_a_call_too():
    added = {"type": "response.output_item.added", "item": {"type": "mcp_call", "id": "m", "name": "f"}}
    arguments = delta("m", "[]") | {"type": "response.mcp_call_arguments.delta"}
    assert verdicts(stream.OpenAIResponsesAdapter(), added, arguments, ending("completed")) == {0: "[]"}


def test_responses_calls_are_numbered_as_they_appear_and_an_incomplete_response_aborts_them():
    adapter = stream.OpenAIResponsesAdapter()
    cut_off = ending("incomplete", incomplete_details={"reason": "max_output_tokens"})
    events = [item("added", "z"), item("added", "a"), delta("a", "x"), delta("z", "{}"), cut_off]
    assert verdicts(adapter, *events) == {0: TRUNCATED, 1: "InvalidSyntax"}
    assert (adapter.router.call_id(stream.CallKey(index=1)), adapter.stop_reason) == ("call_a", "max_output_tokens")


def test_a_call_that_took_the_next_index_does_not_collide_with_its_owner():
    def call(index, text, id):
        return {"index": index, "id": id, "function": {"name": "f", "arguments": text}}

    events = [call(0, "1", "a"), call(0, "[", "b"), call(1, "3", "c"), {"index": 0, "function": {"arguments": "]"}}]
    assert verdicts(stream.OpenAIChatAdapter(), *map(chat, events), chat(stop="stop")) == {0: "1", 1: "[]", 2: "3"}


def test_an_item_that_has_another_id_in_the_final_event_is_one_call():
    item = {"type": "function_call", "id": "first", "call_id": "c", "name": "f"}
    final = {"type": "response.completed", "response": {"output": [item | {"id": "second", "arguments": "[]"}]}}
    events = [{"type": "response.output_item.added", "item": item}, delta("first", "[]"), final]
    assert verdicts(stream.OpenAIResponsesAdapter(), *events) == {0: "[]"}
