"""Counting many texts on several threads. tiktoken releases the GIL while it works."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tally_engine.counting.index import Advance

_Item = TypeVar("_Item")
_Count = TypeVar("_Count")

_BATCH_BYTES = 128 * 1024
# A new thread starts with a cold regex cache, which small jobs would not earn back.
_FEWEST_BATCHES_FOR_THREADS = 4
_MOST_THREADS = 4


def count_in_batches(
    count: Callable[[_Item], _Count], items: Sequence[_Item], size: Callable[[_Item], int], advance: Advance
) -> list[_Count]:
    """`count` of each item, in order. `advance` is called from this thread."""
    if (total := sum(map(size, items))) < _BATCH_BYTES:
        counts = list(map(count, items))
        advance(total)
        return counts
    batches = list(_batches(items, size))

    def run(batch: tuple[Sequence[_Item], int]) -> list[_Count]:
        return list(map(count, batch[0]))

    def collect(results: Iterator[list[_Count]]) -> list[_Count]:
        counts: list[_Count] = []
        for result, (_, batch_bytes) in zip(results, batches, strict=True):
            counts += result
            advance(batch_bytes)
        return counts

    if len(batches) < _FEWEST_BATCHES_FOR_THREADS:
        return collect(map(run, batches))

    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        return collect(pool.map(run, batches))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _batches(items: Sequence[_Item], size: Callable[[_Item], int]) -> Iterator[tuple[Sequence[_Item], int]]:
    start = batch_bytes = 0
    for stop, item_bytes in enumerate(map(size, items), 1):
        batch_bytes += item_bytes
        if batch_bytes >= _BATCH_BYTES or stop == len(items):
            yield items[start:stop], batch_bytes
            start, batch_bytes = stop, 0
