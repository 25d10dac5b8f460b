"""Trying policies on recorded calls."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Literal

from tally_engine.analysis.batching import Batch, batches
from tally_engine.analysis.calls import UNREADABLE
from tally_engine.analysis.inputs import Input, Source, as_sources
from tally_engine.analysis.jobs import Job
from tally_engine.analysis.scores import Evaluation, Score
from tally_engine.counting.cache import Progress
from tally_engine.policy.budget import check_policy
from tally_engine.policy.policy import Policy
from tally_engine.reading.files import located
from tally_engine.recordings import formats
from tally_engine.recordings.call import Damaged, Entry
from tally_engine.recordings.reader import format_of, is_log, read_calls
from tally_engine.recordings.recording import Recording
from tally_engine.recordings.unzipping import BrokenGzip

#: Conversations take turns between two halves, in the order in which they begin. A log counts as one.
Half = Literal[0, 1]


def evaluate(
    inputs: Input | Iterable[Input],
    policies: Mapping[str, Policy],
    *,
    require: Sequence[str] = (),
    half: Half | None = None,
    executor: Executor | None = None,
    ahead: int = 8,
    progress: Progress | None = None,
) -> Evaluation:
    """Replay every call under each policy, and with no trimming at all.

    Files are streamed. With an `executor`, this process only reads them, and keeps up to `ahead` jobs submitted; the
    result is the same. `require` names roles that must stay whole, for `Score.offences`. `progress` is told the bytes
    done and in all, and may raise to stop.
    """
    for name, policy in policies.items():
        with located(name):
            check_policy(policy)
    sources = as_sources(inputs)
    sizes = [source.size for source in sources]
    total, done = sum(sizes), 0.0
    result = Evaluation(policies={name: Score() for name in policies})
    running: deque[tuple[Future[Evaluation], int]] = deque()

    def tell(weight: int, calls: int, of: int) -> None:
        if progress:
            progress(int(done + weight * calls / of), total)

    def take(part: Evaluation, weight: int) -> None:
        nonlocal result, done
        result, done = result + part, done + weight
        tell(0, 0, 1)

    turns = cycle([True] if half is None else [half == 0, half == 1])
    template = Job("", {}, dict(policies), tuple(require))
    try:
        for source, size in zip(sources, sizes, strict=True):
            for job, weight in _jobs(source, size, template, partial(next, turns)):
                if executor is None:
                    take(job.run(partial(tell, weight)), weight)
                    continue
                if len(running) >= ahead:
                    take(running[0][0].result(), running.popleft()[1])
                job = replace(job, work=job.work.loaded()) if isinstance(job.work, Source) else job
                running.append((executor.submit(job.run), weight))
        while running:
            take(running[0][0].result(), running.popleft()[1])
    finally:
        for future, _ in running:
            future.cancel()
    return result


def _jobs(
    source: Source | Recording, size: int, template: Job, is_wanted: Callable[[], bool]
) -> Iterator[tuple[Job, int]]:
    """Each with the bytes of the file that it stands for."""
    if isinstance(source, Recording):
        yield from [(replace(template, work=source), size)] if is_wanted() else []
        return
    job = replace(template, file=source.name, work=source, format=source.format)
    with source.opened() as stream:
        name = format_of(stream, source.format)
        if is_log(name):
            yield from [(job, size)] if is_wanted() else []
            return
        last: Batch = {}
        position, entries = 0, _to_the_end(read_calls(stream, source.format))
        for batch in batches(entries, formats.FORMATS[name].is_unordered, is_wanted):
            # The stream is ahead of the batch, so each takes a share of what is not yet accounted for.
            weight = (min(stream.tell(), size) - position) // 4
            position += weight
            yield replace(job, work=last | batch, warm_up=next(iter(last), None)), weight
            last = dict([max(batch.items(), key=lambda item: (not item[1].problem, item[0]))])


def _to_the_end(entries: Iterator[Entry]) -> Iterator[Entry]:
    """What keeps a file from being read to its end counts as one more record, which is damaged."""
    try:
        yield from entries
    except (BrokenGzip, *UNREADABLE) as error:
        yield Damaged("the rest of the file", str(error))
