import pickle
import random

import pytest

import tally_engine as tally
from tally_engine.counting import weighted
from tests.engine.test_counting import mixed

COUNTERS = [weighted.claude_3, weighted.claude_4_7, weighted.gemini]

CODE = '''def merge_intervals(intervals: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join the ranges that overlap."""
    merged = []
    for start, stop in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        else:
            merged.append((start, stop))
    return merged'''
FINNISH = (
    "Satama suljetaan talveksi, kun jää on liian paksua hinaajille. Keväällä laiturit tarkastetaan, "
    "ja ensimmäiset laivat saapuvat yleensä huhtikuun lopussa."
)
KOREAN = "항구는 겨울 동안 문을 닫습니다. 봄이 오면 부두를 점검하고, 첫 배는 보통 사월 말에 도착합니다."


# The expected counts are those of ctok 1.3 and of Gemma 3's tokenizer.
@pytest.mark.parametrize(("text", "counts"), [(CODE, [106, 146, 104]), (FINNISH, [65, 78, 48]), (KOREAN, [60, 59, 33])])
def test_unseen_text_comes_out_near_the_real_tokenizers(text, counts):
    assert [counter().count(text) for counter in COUNTERS] == pytest.approx(counts, rel=0.1)


def test_gemini_splits_digits_and_punctuation():
    assert [weighted.gemini().count(text) for text in ("20250131", "it's", "get_file.name")] == [8, 3, 5]


@pytest.mark.parametrize("counter", COUNTERS)
def test_every_token_has_a_weight_and_no_text_is_free(counter):
    table = counter().count_bytes.tokenizer._weights
    assert len(table) == len(tally.o200k().vocab)
    assert min(table) > 0
    assert counter().count(tally.o200k().vocab.tokens[table.index(min(table))]) > 0
    assert (counter().count(""), counter().exact) == (0, False)


def test_an_append_recounts_only_the_end(monkeypatch):
    counter, text = weighted.claude_3(), mixed(random.Random(1), 50_000)
    before, expected = counter.index(text), counter.count(text + b" and more")
    weighed, weigh = [], weighted._WeightedTokenizer.weigh
    monkeypatch.setattr(weighted._WeightedTokenizer, "weigh", lambda self, ids: weighed.extend(ids) or weigh(self, ids))
    assert counter.index(text + b" and more", like=before).total == expected
    assert 0 < len(weighed) < 2000


def test_it_is_pickled_without_its_tables():
    pickled = pickle.dumps(weighted.gemini())
    assert len(pickled) < 1000
    assert pickle.loads(pickled) == weighted.gemini() != weighted.claude_3()
