"""Recordings that hold each call's request."""

import threading
from collections import Counter as Multiset
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from tally_engine.chat.conversation import Conversation, build_conversation
from tally_engine.chat.detect import count_messages, dialect_for
from tally_engine.chat.objects import Document
from tally_engine.chat.records import Uncounted, counted, last_prompt, uncounted
from tally_engine.chat.turns.joining import Joiner
from tally_engine.chat.turns.retelling import timeline
from tally_engine.chat.turns.timeline import Timeline
from tally_engine.counting.cache import Progress
from tally_engine.counting.counter import Counter
from tally_engine.errors import FormatError, InputError
from tally_engine.memory import NO_MEMORY, Memory
from tally_engine.reading.segment_list import check_segment_count
from tally_engine.recordings import packing
from tally_engine.recordings.call import Call, Damaged, Entry, Skipped
from tally_engine.recordings.continuing import Link, Linker
from tally_engine.recordings.recording import CallSummary, Recording

MOST_CALLS = 1_000_000
_CALLS_AT_ONCE = 100
NO_CONTENT = "it was recorded without its content"
_FIRST_FAILURE = 400


class _Stored(NamedTuple):
    #: Its request is packed.
    call: Call
    link: Link | None = None
    problem: str | None = None


def conversation_of(
    call: Call, request: Any, format: str | None, model: str | None, counter: Counter | None, memory: Memory
) -> Conversation:
    """`format`, `model` and `counter` replace those of the call."""
    # Each message makes a segment, and making too many would take seconds.
    check_segment_count(count_messages(request))
    dialect = dialect_for(request, format or call.format)
    transcript = dialect.read(request, memory)
    # The bill of a call that was fitted on its way is not that of its original.
    if call.usage and call.usage.prompt and not (call.fit and call.fit.used != call.fit.demand):
        transcript = replace(transcript, provider_tokens=call.usage.prompt)
    transcript = replace(transcript, caveat=call.caveat) if call.caveat else transcript
    model = model or call.model
    return build_conversation(Document(request), dialect, transcript, model, counter, memory=memory)


class Store:
    """The calls read so far. One thread adds and measures, and any may open."""

    def __init__(self, format: str | None, model: str | None, counter: Counter | None) -> None:
        self._format, self._model, self._counter = format, model, counter
        self._calls: list[_Stored] = []
        self._damaged: list[Damaged] = []
        self._skipped: Multiset[str] = Multiset()
        self._without_content = 0
        self._packer, self._linker, self._memory = packing.Packer(), Linker(), Memory()
        self._summaries: list[CallSummary] = []
        self._windows: dict[tuple[str, str | None], int] = {}
        self._joining = threading.Lock()
        self._joined: tuple[list[int], Joiner] = [], Joiner()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_joining", "_joined")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _joining=threading.Lock(), _joined=([], Joiner()))

    def add(self, entries: Iterable[Entry], *, by_time: bool = False) -> None:
        new: list[_Stored] = []
        for entry in entries:
            if isinstance(entry, Skipped):
                self._skipped[entry.what] += 1
                continue
            new.append(self._stored(entry))
            if len(self._calls) + len(new) > MOST_CALLS or self._packer.size > packing.MOST_BYTES:
                limits = f"{MOST_CALLS:,} calls or {packing.MOST_BYTES >> 30} GiB of distinct content"
                raise InputError(f"{entry.place}: the recording passes the limit of {limits}")
        if by_time:
            new.sort(key=lambda stored: stored.call.time or datetime.max.replace(tzinfo=UTC))
        for stored in new:
            call, link = stored.call, None
            if not stored.problem:
                failed = (call.status or 0) >= _FIRST_FAILURE
                link = self._linker.link(len(self._calls), call.request, call.model, failed=failed)
            self._calls.append(stored._replace(link=link))

    def recording(self, format: str, held: int) -> Recording:
        damaged, skipped = tuple(self._damaged), dict(self._skipped)
        return _StoredRecording(format, len(self._calls), damaged, skipped, self._without_content, held, None, self)

    def open(self, index: int, memory: Memory = NO_MEMORY) -> Conversation:
        call, _, problem = self._calls[index]
        if problem:
            raise FormatError(f"{call.place}: {problem}")
        return conversation_of(call, packing.unpack(call.request), self._format, self._model, self._counter, memory)

    def parent(self, index: int) -> int | None:
        link = self._calls[index].link
        return link.parent if link else None

    def timeline(self, index: int) -> Timeline:
        chain = [index]
        while (parent := self.parent(chain[-1])) is not None:
            chain.append(parent)
        if len(chain) == 1:
            return timeline(self.open(index))
        chain.reverse()
        with self._joining:
            # While a conversation is followed, each timeline goes on from the last.
            done, joiner = self._joined
            if chain[: len(done)] != done:
                done, joiner = self._joined = [], Joiner()
            for number in chain[len(done) :]:
                try:
                    joiner.add(partial(self.open, number, self._memory))
                except (FormatError, InputError):
                    if number == index:
                        raise
                done.append(number)
            return joiner.timeline()

    def summaries(self, size: int, progress: Progress | None) -> tuple[CallSummary, ...]:
        while (start := len(self._summaries)) < size:
            batch = [self._measured(index) for index in range(start, min(size, start + _CALLS_AT_ONCE))]
            sizes = counted([texts for _, texts in batch if texts])
            tokens = {record.number: record.tokens for record in sizes}
            self._summaries += [summary._replace(tokens=tokens.get(summary.number, 0)) for summary, _ in batch]
            if progress:
                progress(len(self._summaries), size)
        return tuple(self._summaries[:size])

    def _stored(self, entry: Call | Damaged) -> _Stored:
        if isinstance(entry, Call) and entry.request is None:
            self._without_content += 1
            return _Stored(entry, problem=NO_CONTENT)
        if isinstance(entry, Call):
            try:
                return _Stored(replace(entry, request=self._packer.pack(entry.request)))
            except FormatError as error:
                entry = Damaged(entry.place, str(error))
        self._damaged.append(entry)
        return _Stored(Call(None, entry.place), problem=entry.problem)

    def _measured(self, index: int) -> tuple[CallSummary, Uncounted | None]:
        call, link, _ = self._calls[index]
        summary = CallSummary(
            index + 1,
            call.place,
            link.conversation if link else None,
            call.time,
            call.model,
            billed=call.usage.prompt if call.usage else None,
            usage=call.usage,
            status=call.status,
            fit=call.fit,
        )
        try:
            opened = self.open(index, self._memory if link and link.parent is not None else NO_MEMORY)
        except (FormatError, InputError) as error:
            return summary._replace(error=str(error)), None
        if (key := (opened.format, opened.model)) not in self._windows:
            self._windows[key] = opened.window_for(0)
        summary = summary._replace(
            model=opened.model,
            exact=not opened.reasons,
            window=self._windows[key],
            billed=summary.billed or opened.provider_tokens,
            prompt=last_prompt(opened),
        )
        return summary, uncounted(summary.number, opened)


@dataclass(frozen=True, eq=False)
class _StoredRecording(Recording):
    _store: Store = field(repr=False)

    def summaries(self, progress: Progress | None = None) -> tuple[CallSummary, ...]:
        return self._store.summaries(self.size, progress)

    def conversation(self, record: int = -1) -> Conversation:
        return self._store.open(self.number(record) - 1)

    def before(self, record: int = -1) -> int | None:
        index = self.number(record) - 1
        parent = self._store.parent(index)
        return (index or None) if parent is None else parent + 1

    def timeline(self, record: int = -1) -> Timeline:
        return self._store.timeline(self.number(record) - 1)
