"""The arguments of google-genai's `generate_content`, as plain JSON."""

import pytest

from tally_engine import Policy, chat

QUESTION = {"role": "user", "parts": [{"text": "Name a knot."}]}
SETUP = {
    "system_instruction": "Answer as a sailor would. " * 20,
    "tools": [{"function_declarations": [{"name": "look_up", "description": "Find a knot by its use."}]}],
}
ANSWER = {"max_output_tokens": 900, "response_schema": {"type": "STRING"}}


def test_config_counts_as_the_body_does():
    arguments = chat.read_request({"contents": [QUESTION], "config": SETUP | ANSWER})
    body = chat.read_request({"contents": [QUESTION], "generationConfig": ANSWER} | SETUP)
    assert arguments.tokens == body.tokens > 100
    assert arguments.output_limit == 900


def test_a_smaller_reserve_lowers_the_limit_in_config():
    fitted, _ = Policy(window=2000).fit({"contents": [QUESTION], "config": SETUP | ANSWER}, reserve=300)
    assert fitted["config"] == SETUP | ANSWER | {"max_output_tokens": 300}


@pytest.mark.parametrize("contents", ["Name a knot.", QUESTION, {"role": "user", "parts": {"text": "Name a knot."}}])
def test_contents_need_not_be_a_list(contents):
    request = {"model": "gemini-2.5-flash", "contents": contents}
    assert chat.read_request(request).tokens == chat.read_request(request | {"contents": [QUESTION]}).tokens
    assert chat.fit_request(request, 100).request == request


def test_a_call_for_embeddings_is_no_conversation():
    assert chat.detect_format({"model": "gemini-embedding-001", "contents": "Name a knot."}) is None
