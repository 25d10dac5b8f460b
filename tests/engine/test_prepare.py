"""How much is handed to the tokenizer. These guard the speed targets without a clock."""

import random

import pytest
import tiktoken

import tally_engine as tally


@pytest.fixture
def tokenized(monkeypatch):
    """Returns the bytes tokenized since it was last called."""
    sizes = []
    for name in ("encode_ordinary", "_encode_single_piece"):
        real = getattr(tiktoken.Encoding, name)

        def spy(self, text, real=real):
            sizes.append(len(text.encode() if isinstance(text, str) else text))
            return real(self, text)

        monkeypatch.setattr(tiktoken.Encoding, name, spy)

    def since():
        total = sum(sizes)
        sizes.clear()
        return total

    return since


def prose(size, words=("budget ", "token, ", "window\n", "42 ", "pool. ")):
    return "".join(random.Random(size).choices(words, k=size // 6)).encode()


def config(window, truncate="compress"):
    return tally.FitConfig(tally.cl100k(), window, truncate=truncate)


def test_a_new_budget_counts_nothing_again(tokenized):
    prepared = tally.prepare([tally.middle("m", prose(300 + n)) for n in range(500)])
    tally.fit_with(config(9000, "none"), prepared)
    tokenized()
    assert tally.fit_with(config(5000, "none"), prepared).dropped
    assert tokenized() == 0


@pytest.mark.parametrize("truncate", ["tail", "head"])
def test_a_cut_of_one_long_word_skips_the_probes_that_cannot_fit(tokenized, truncate):
    data = b"a" * 1_000_000
    prepared = tally.fit_with(config(10**6), [tally.middle("m", data)]).segments
    tokenized()
    assert tally.fit_with(config(100, truncate), prepared).packed() == [b"a" * 800]
    assert tokenized() < 50_000


def test_reuse_counts_only_the_segments_that_changed():
    seen = []
    counter = tally.Counter("spy", True, lambda data: seen.append(data) or len(data))
    settings = tally.FitConfig(counter, 10**6)
    first = tally.prepare([tally.middle("m", text) for text in ("a", "b", "a", "c" * 50_000)])
    tally.fit_with(settings, first)
    assert seen == [b"a", b"b", b"c" * 50_000]
    second = tally.prepare([tally.pinned("new", "d"), *reversed(first)], reuse=first)
    assert tally.fit_with(settings, second).used == 50_004
    assert seen[3:] == [b"d"]


@pytest.mark.parametrize("truncate", ["tail", "head", "compress"])
@pytest.mark.parametrize(
    "data",
    [
        prose(600_000),
        prose(600_000, ("上下文", "预算，", "窗口。")),
        prose(300_000) + b"\xe9" + prose(300_001),
    ],
    ids=["english", "chinese", "one bad byte"],
)
def test_a_new_cut_recounts_a_few_kilobytes(tokenized, data, truncate):
    prepared = tally.prepare([tally.newest("log", data)])
    tally.fit_with(config(1000, truncate), prepared)
    tokenized()
    plan = tally.fit_with(config(90_000, truncate), prepared)
    assert tokenized() < 25_000
    assert plan.used == tally.cl100k().count(plan.packed()[0]) <= 90_000


@pytest.mark.parametrize("at", [0, 300_000, None], ids=["start", "middle", "end"])
def test_an_edit_of_a_large_segment_recounts_only_around_it(tokenized, at):
    data = prose(600_000)
    before = tally.prepare([tally.newest("log", data)])
    tally.fit_with(config(10**6), before)
    at = len(data) if at is None else at
    edited = data[:at] + b"one more line\n" + data[at:]
    tokenized()
    plan = tally.fit_with(config(10**6), tally.prepare([tally.newest("log", edited)], reuse=before))
    assert tokenized() < 5000
    assert plan.used == tally.cl100k().count(edited)


def test_progress_reaches_the_total_and_can_abandon_the_count():
    segments = [tally.newest("log", prose(900_000)), tally.middle("note", "short")]
    seen = []
    tally.prepare(segments).counts(tally.cl100k(), lambda done, total: seen.append((done, total)))
    size = sum(len(segment.data) for segment in segments)
    assert seen == sorted(seen)
    assert len(seen) > 5
    assert seen[-1] == (size, size)

    def abandon(done, total):
        raise InterruptedError

    prepared = tally.prepare(segments)
    with pytest.raises(InterruptedError):
        prepared.counts(tally.cl100k(), abandon)
    assert prepared.counts(tally.cl100k())[1] == 1


def test_advice_and_a_sweep_on_a_large_group_count_less_than_its_text(tokenized):
    members = [tally.middle("result", prose(600 + 3 * n), group="round") for n in range(100)]
    plan = tally.fit_with(config(5000), members)
    tokenized()
    assert tally.fit_with(config(5000), plan.segments).truncated
    assert len(list(tally.sweep(plan, 20))) == 20
    assert next(tally.find_fixes(plan, 30)).plan.actions[30] is tally.Action.KEPT
    assert tokenized() < sum(len(member.data) for member in members)


def test_a_run_of_one_letter_is_merged_only_once_over(tokenized):
    plan = tally.fit_with(config(100_000), [tally.middle("run", "a" * 2_000_000)])
    assert 99_990 < plan.used <= 100_000
    assert tokenized() < 1_000_000
