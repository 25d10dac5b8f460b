"""The engine, in single-threaded tiktoken passes over the same text."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import median

import tally_engine as tally
from benchmarks.measuring import Row, best, long_text, ratio, sample_texts, scored_segments, seconds, tiktoken_pass

_MB = 1_000_000
_CHINESE = "我们先看日志再改配置数据库连接已经用完请求开始排队用户等待时间变长恢复以后还要检查订单是否重复发送"


def run() -> Iterator[Row]:
    tally.cl100k().count("Load the vocabulary before any clock starts.")
    yield from _many_segments()
    english = long_text(4 * _MB)
    yield from _one_segment("4 MB of English", english)
    yield from _one_segment("4 MB of Chinese", _chinese(4 * _MB))
    damaged = [tally.middle("log", english.encode()[: 2 * _MB] + b"\xe9" + english.encode()[2 * _MB :])]
    one_pass = _pass([english])
    yield (
        "4 MB with one invalid byte: first cut",
        best(partial(tally.fit_with, _cut_to(750_000), damaged)) / one_pass,
        "<= 4",
    )
    yield "4 MB: new fit after appending a line", _append(english) / one_pass, "<= 0.03"
    longer = long_text(10 * _MB)
    yield "10 MB: new fit after appending a line", _append(longer) / _pass([longer]), "<= 0.01"
    yield "training 2,000 merges on 4 MB", best(partial(tally.train, [english], 2256, 1), 1) / one_pass, "<= 15"


def _pass(texts: list[str]) -> float:
    return best(partial(tiktoken_pass, texts, tally.cl100k))


def _first_fit(config: tally.FitConfig, segments: list[tally.Segment], texts: list[str]) -> float:
    return ratio(partial(tally.fit_with, config, segments), partial(tiktoken_pass, texts, tally.cl100k))


def _cut_to(window: int) -> tally.FitConfig:
    return tally.FitConfig(tally.cl100k(), window, truncate="compress")


def _many_segments() -> Iterator[Row]:
    texts = list(sample_texts(10_000, 365))
    segments, one_pass = scored_segments(texts), _pass(texts)
    config = replace(_cut_to(800_000), pools={"a": 150_000, "b": 300_000})
    plan = tally.fit_with(config, tally.prepare(segments))
    label = f"10,000 segments of {plan.demand / 1e6:.1f}M tokens"
    yield f"{label}: first fit", _first_fit(config, segments, texts), "<= 0.75"
    configs = [replace(config, window=window) for window in range(200_000, 1_000_000, 100_000)]
    refit = median(seconds(partial(tally.fit_with, other, plan.segments)) for other in configs)
    yield f"{label}: new fit after a budget change", refit / one_pass, "<= 0.01"
    lost = [row.index for row in plan.dropped[:: len(plan.dropped) // 8]]
    explaining = max(best(partial(tally.explain, plan, index)) for index in lost)
    yield f"{label}: an explanation, the slowest of {len(lost)}", explaining / one_pass, "<= 0.01"
    fixing = max(best(lambda index=index: list(tally.find_fixes(plan, index))) for index in lost)
    yield f"{label}: all fixes of a segment, the slowest of {len(lost)}", fixing / one_pass, "<= 0.5"
    yield f"{label}: a sweep of 130 windows", best(lambda: list(tally.sweep(plan, 130))) / one_pass, "<= 1"


def _one_segment(label: str, text: str) -> Iterator[Row]:
    segments, one_pass = [tally.middle("log", text)], _pass([text])
    yield f"{label}: first fit", _first_fit(_cut_to(500_000), segments, [text]), "<= 0.75"
    prepared = tally.fit_with(_cut_to(1), segments).segments
    cuts = (seconds(partial(tally.fit_with, _cut_to(window), prepared)) for window in range(100_001, 900_000, 100_000))
    yield f"{label}: new cut", median(cuts) / one_pass, "<= 0.005"


def _append(text: str) -> float:
    data, times = text.encode(), []
    prepared = tally.fit_with(_cut_to(500_000), [tally.middle("log", data)]).segments
    for number in range(7):
        data += b"line %d was appended\n" % number
        prepared = tally.prepare([tally.middle("log", data)], reuse=prepared)
        times.append(seconds(partial(tally.fit_with, _cut_to(500_000), prepared)))
    return median(times)


def _chinese(size: int) -> str:
    chance = random.Random(3)
    clauses = (_CHINESE[(start := chance.randrange(36)) : start + chance.randint(6, 16)] for _ in range(size // 36))
    return "".join(clause + chance.choice("，，，。") for clause in clauses)
