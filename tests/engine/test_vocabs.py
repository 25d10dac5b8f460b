from base64 import b64encode
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tally_engine as tally
from tests.support import AS_SAVED

TRAINING = tally.train(["hello hello help, said the shell"] * 2, 266, 2, ["<end>"])
RANKS = [f"{b64encode(bytes([byte])).decode()} {byte}\n" for byte in range(256)]


def plain_merges(documents, merges):
    """Training as the format describes it, recounting every pair at every step."""
    pieces = (piece.data for document in documents for piece in tally.cl100k().pieces(document))
    words, learned = [[bytes([byte]) for byte in piece] for piece in pieces], []
    while len(learned) < merges and (pairs := Counter(pair for word in words for pair in pairwise(word))):
        left, right = min(pairs, key=lambda pair: (-pairs[pair], pair))
        if pairs[left, right] < 2:
            break
        learned += [left + right] * (left + right not in learned)
        for word in words:
            at = 0
            while (at := at + 1) < len(word):
                if (word[at - 1], word[at]) == (left, right):
                    word[at - 1 : at + 1] = [left + right]
    return learned


@given(st.lists(st.text("aab é", max_size=40), min_size=1, max_size=4), st.integers(0, 12))
def test_training_equals_a_plain_recount(documents, merges):
    assert list(tally.train(documents, 256 + merges, 2).vocab.tokens[256:]) == plain_merges(documents, merges)


def test_both_files_are_fixed_points_and_count_alike():
    trained, exported = tally.render_training(TRAINING), tally.render_vocab(TRAINING.vocab)
    assert tally.render_training(tally.parse_training(trained)) == trained
    assert tally.render_vocab(tally.parse_vocab(exported)) == exported
    assert tally.parse_vocab(trained) == tally.parse_vocab(exported)
    assert tally.cl100k(tally.parse_vocab(trained)).count("hello<end>") == 2


@pytest.mark.parametrize("saved", AS_SAVED.values(), ids=AS_SAVED)
@pytest.mark.parametrize(
    "text",
    ["".join(RANKS), tally.render_vocab(TRAINING.vocab), tally.render_training(TRAINING)],
    ids=["ranks", "vocab", "train"],
)
def test_files_as_editors_save_them_load_alike(text, saved):
    assert tally.parse_vocab(saved(text).encode()) == tally.parse_vocab(text)


@pytest.mark.parametrize(
    ("last", "cause"),
    [("!!! 256\n", "base64"), ("AA== 256\n", "repeated"), ("YWI= 3\n", "repeated"), ("YWI= 300\n", "256")],
)
def test_a_broken_table_is_refused_with_its_line(last, cause):
    with pytest.raises(tally.FormatError, match=cause) as error:
        tally.parse_vocab("".join([*RANKS, last]))
    assert error.value.line == 257


def test_a_table_needs_every_single_byte():
    with pytest.raises(tally.FormatError, match="byte"):
        tally.parse_vocab("".join(RANKS[:255]))


def test_the_patterns_follow_the_stated_version_of_unicode():
    """A letter is one piece with the letter before it. These came with Unicode 16 and 17."""
    single_bytes = [bytes([byte]) for byte in range(256)]
    letters = {"16.0.0": "\u1c89", "17.0.0": "\ua7ce"}
    tokens = (*single_bytes, *(b"a" + letter.encode()[:1] for letter in letters.values()))
    counter = tally.cl100k(tally.Vocab(tokens, tuple(range(len(tokens)))))
    known = [version for version, letter in letters.items() if counter.count("a" + letter) == 3]
    assert known == [tally.unicode_version()]
