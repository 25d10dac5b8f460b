import pytest

import tally_engine as tally
from tally_engine import chat
from tests.engine.chat.stories import TELLERS

HELLO = {"model": "gpt-4", "messages": [{"role": "user", "content": "héllo 字"}]}


def test_a_size_is_what_opening_the_record_gives():
    records = [HELLO, HELLO | {"model": "gpt-4o"}, *(tell() for tell in TELLERS.values())]
    opened = [(conversation.tokens, conversation.counter.exact) for conversation in map(chat.read_request, records)]
    sizes = chat.record_sizes(records)
    assert [(size.tokens, size.exact) for size in sizes] == opened
    assert (sizes[2].number, sizes[2].messages, sizes[2].preview) == (3, 11, "first?")


def test_a_bad_record_does_not_hide_the_others():
    bad, good = chat.record_sizes([{"messages": [{"role": "user", "content": 3}]}, HELLO])
    assert bad.error.startswith("messages[0].content must be")
    assert (good.number, good.error) == (2, None)


def test_a_bad_format_is_one_error():
    with pytest.raises(tally.ConfigError, match="unknown format"):
        chat.record_sizes([HELLO], "xml")


def test_progress_counts_records():
    told = []
    sizes = chat.record_sizes([HELLO] * 700, progress=lambda *state: told.append(state))
    assert told == [(500, 700), (700, 700)]
    assert sizes[-1].number == 700
