import copy
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tally_engine.chat import diff_requests, read_request, split_records, timeline
from tests.engine.chat.log_writers import text, tool_use

MARK = {"cache_control": {"type": "ephemeral"}}


def request():
    schema = {"type": "object", "properties": {"path": {"type": "string"}, "lines": {"type": "integer"}}}
    return {
        "model": "claude-sonnet-4-5",
        "max_tokens": 100,
        "messages": [
            {"role": "user", "content": [text("Read the notes.")]},
            {"role": "assistant", "content": [tool_use("c1", path="notes")]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Buy milk. " * 50}]},
        ],
        "system": [text("Grüße. Today is 3 May. Be brief.")],
        "tools": [{"name": name, "description": f"{name} a file", "input_schema": schema} for name in ("Read", "Edit")],
    }


def after(change):
    new = request()
    change(new)
    return diff_requests(request(), new)


def edits(diff):
    return [(str(each.edit), each.id) for each in diff.differences]


def chat(*texts):
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": words} for words in texts]}


def test_a_changed_date_is_found_at_its_byte():
    diff = after(lambda new: new["system"][0].update(text="Grüße. Today is 4 May. Be brief."))
    assert edits(diff) == [("changed", "system[0]")]
    assert (diff.first.id, diff.first.offset) == ("system[0]", len("Grüße. Today is ".encode()))
    assert diff.first.excerpt(5) == ("y is ", "3 May", "4 May")
    assert not diff.continues
    messages = after(lambda new: new["messages"][0].update(content="Other.")).behind
    assert messages < diff.behind < messages + 20
    assert diff.shared + diff.behind == diff.new_tokens == diff.old_tokens


def test_an_offset_never_splits_a_character():
    assert diff_requests(chat("a é"), chat("a è")).first.offset == 2


def test_tools_come_first_wherever_they_stand_in_the_json():
    def change(new):
        new["tools"].reverse()
        new["messages"][0]["content"] = "Other."

    diff = after(change)
    assert edits(diff) == [("moved", "tools[0]"), ("moved", "tools[1]"), ("changed", "messages[0]")]
    assert (diff.first.id, diff.first.old.role, diff.first.new.role) == ("tools[0]", "tool-def:Read", "tool-def:Edit")


@pytest.mark.parametrize(
    "change",
    [
        lambda new: new["messages"][0].update(content="Read the notes."),
        lambda new: new["messages"][1]["content"][0].update(MARK),
        lambda new: new["tools"][1].update(MARK),
        lambda new: new["tools"].__setitem__(0, dict(reversed(new["tools"][0].items()))),
    ],
)
def test_what_a_model_does_not_read_is_no_difference(change):
    diff = after(change)
    assert (bool(diff), diff.first, diff.behind) == (False, None, 0)


def test_the_order_of_a_schemas_keys_and_the_id_of_a_call_are_differences():
    def reorder(new):
        schema = new["tools"][1]["input_schema"] = copy.deepcopy(new["tools"][1]["input_schema"])
        schema["properties"] = dict(reversed(schema["properties"].items()))

    assert edits(after(reorder)) == [("changed", "tools[1]")]
    renamed = diff_requests(request(), json.loads(json.dumps(request()).replace('"c1"', '"c2"')))
    assert [each.note for each in renamed.differences] == ["only the call's id differs"] * 2


def test_a_result_whose_call_is_gone_is_still_the_same_result():
    assert edits(after(lambda new: new["messages"].pop(1))) == [("removed", "messages[1].content[0]")]


def test_a_request_that_only_grew_continues_the_old_one():
    diff = diff_requests(chat("a"), chat("a", "b c"))
    assert (diff.continues, diff.shared, diff.first.id) == (True, diff.old_tokens, "messages[1]")
    shorter = diff_requests(chat("a", "b c"), chat("a"))
    assert (shorter.continues, shorter.behind, edits(shorter)) == (False, 0, [("removed", "messages[1]")])


def test_a_setting_can_end_what_is_shared():
    model, choice = after(lambda new: new.update(model="claude-opus-4-5")), after(lambda new: new.update(thinking={}))
    assert (model.broken_by, model.shared, model.first) == ("model", 0, None)
    assert (choice.broken_by, choice.continues) == ("thinking", False)
    assert 0 < choice.shared < choice.new_tokens
    warmer = after(lambda new: new.update(temperature=1))
    assert (bool(warmer), warmer.behind, warmer.settings[0].name) == (True, 0, "temperature")


def test_the_money_behind_is_at_the_rates_of_the_cache_or_unknown():
    diff = after(lambda new: new["tools"].reverse())
    assert diff.cost == (Decimal("3.75") * diff.behind / 10**6, Decimal("0.3") * diff.behind / 10**6)
    assert after(lambda new: new.update(model="our-own")).cost is None


def test_credentials_are_in_no_result():
    def with_key(key):
        tool = {"type": "mcp", "server_label": key[-1], "server_url": "https://a.test", "headers": {"X": key}}
        return {"model": "gpt-4o", "input": "Hi", "tools": [tool | {"authorization": key}], "api_key": key}

    diff = diff_requests(with_key("SECRET-1"), with_key("SECRET-2"))
    assert [change.name for change in diff.settings] == ["api_key"]
    assert edits(diff)
    assert "SECRET" not in repr([diff.settings, diff.differences, diff.first])


@given(*[st.lists(st.sampled_from(["a", "b", "c d", "c e", "f"]), min_size=1, max_size=7)] * 2)
def test_the_differences_account_for_both_requests(old, new):
    diff = diff_requests(chat(*old), chat(*new))
    assert bool(diff) == (old != new)
    assert diff.continues == (new[: len(old)] == old)
    assert sum(each.token_change for each in diff.differences) == diff.new_tokens - diff.old_tokens
    same = next((at for at, (a, b) in enumerate(zip([*old, 0], [*new, 1], strict=False)) if a != b))
    assert (diff.first and diff.first.id) == (f"messages[{same}]" if old != new else None)


def test_a_real_request_is_itself_and_adds_to_its_first_turn(outside_data):
    names = ["anthropic_request_thinking", "gemini_request_tools", "openai_chat_agent_run", "sharegpt_toolcall"]
    for name in names:
        parsed = split_records(json.loads((outside_data / f"requests/{name}.json").read_bytes()))[0]
        assert not diff_requests(parsed, copy.deepcopy(parsed))
        turns = timeline(read_request(parsed))
        assert "added" in {each.edit for each in diff_requests(turns.conversation(1), parsed).differences}
