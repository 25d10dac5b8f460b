"""Provider requests and agent logs, read again only as far as they changed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from tally_engine import Counter, Progress, chat
from tally_engine.reading import InputError, check_segment_count, located, shown
from tally_engine.wire import HfCounter
from tally_engine.wording import plural
from tally_screens.model.conversation import ConversationState, Record
from tally_tui.inputs.disk import Disk
from tally_tui.inputs.documents import BrokenLine, Documents
from tally_tui.inputs.invocation import Source
from tally_tui.inputs.kinds import HEAD_BYTES

_MOST_NAMED = 5
_HEAD_COMPARED = 4096


@dataclass(frozen=True)
class _Options:
    path: Path
    format: str | None
    model: str | None
    counter: Counter | None


class Conversations:
    """It remembers the last reading with the file's own counter, and the last with another."""

    def __init__(self, disk: Disk, documents: Documents) -> None:
        self._disk = disk
        self._documents = documents
        self._requests: dict[bool, _Requests] = {}
        self._logs: dict[bool, _Log] = {}

    def read(
        self, source: Source, model: str | None, counter: Counter | None, progress: Progress | None
    ) -> ConversationState:
        options, slot = _Options(source.path, source.format, model, counter), counter is None
        if self._is_log(source):
            log = self._logs.get(slot)
            if log is None or log.options != options or log.was_replaced(self._disk):
                log = self._logs[slot] = _Log(options)
            with located(shown(source.path)):
                state = log.state(source, self._disk, progress)
        else:
            document, known = self._documents.records(source.path), self._requests.get(slot)
            if known is None or known.options != options or known.document is not document:
                known = self._requests[slot] = _Requests(options, document)
            with located(shown(source.path)):
                state = known.state(source, progress)
        with located(shown(source.path)):
            check_segment_count(len(state.conversation.segments) if state.conversation else 0)
        return state

    def _is_log(self, source: Source) -> bool:
        if source.format:
            return source.format in (*chat.LOG_FORMATS, "log")
        head = self._disk.read_from(source.path, 0, HEAD_BYTES)
        return (not head.strip() and source.path.suffix == ".jsonl") or chat.detect_log(head) is not None


class _Requests:
    def __init__(self, options: _Options, document: Any) -> None:
        self.options = options
        self.document = document
        self._format = options.format if options.format in chat.FORMATS else None
        values = enumerate(document if isinstance(document, list) else (), 1)
        self._broken = {number: value.problem for number, value in values if isinstance(value, BrokenLine)}
        self._records = document if self._broken else chat.split_records(document)
        self._notes = tuple(f"a record was skipped: {problem}" for problem in self._broken.values())[:_MOST_NAMED]
        self._sizes: tuple[Record, ...] = ()
        self._opened: dict[tuple[int, int | None], ConversationState] = {}

    def state(self, source: Source, progress: Progress | None) -> ConversationState:
        total = len(self._records)
        if source.record is None and total > 1:
            self._sizes = self._sizes or tuple(self._measure(progress))
            return ConversationState(records=total, sizes=self._sizes, notes=self._notes)
        number = source.record or 1
        if number > total:
            raise InputError(f"there is no record {number:,}; the last is {total:,}")
        if (number, source.turn) not in self._opened:
            with located(f"record {number}" if total > 1 else None):
                whole = self._opened.get((number, None)) or self._open(number)
                self._opened = {(number, None): whole}
                if source.turn is not None:
                    turn = _localized(whole.timeline().conversation(source.turn), self.options)
                    self._opened[number, source.turn] = replace(whole, conversation=turn, turn=source.turn)
        return self._opened[number, source.turn]

    def _read(self, number: int) -> chat.Conversation:
        if number in self._broken:
            raise InputError(self._broken[number])
        return chat.read_request(self._records[number - 1], self._format, self.options.model, self.options.counter)

    def _open(self, number: int) -> ConversationState:
        # Each message makes a segment, and making too many would take seconds.
        check_segment_count(chat.count_messages(self._records[number - 1]))
        conversation, options = self._read(number), self.options
        timeline = cache(partial(chat.timeline, conversation))
        return ConversationState(_localized(conversation, options), timeline, record=number, records=len(self._records))

    def _measure(self, progress: Progress | None) -> Iterator[Record]:
        options, limits = self.options, {}
        for size in chat.record_sizes(self._records, self._format, options.model, options.counter, progress):
            if size.model not in limits and not size.error:
                limits[size.model] = self._read(size.number).window_for(0)
            yield Record(size._replace(error=self._broken.get(size.number, size.error)), limits.get(size.model, 0))


class _Log:
    """One file, for as long as it only grows."""

    def __init__(self, options: _Options) -> None:
        self.options = options
        self._reader = chat.LogReader(
            None if options.format == "log" else options.format, options.model, options.counter
        )
        self._identity: object = None
        self._head = b""
        self._log: chat.Log | None = None
        self._state: ConversationState | None = None

    def was_replaced(self, disk: Disk) -> bool:
        path, reader = self.options.path, self._reader
        end = disk.read_from(path, reader.size - len(reader.end), len(reader.end))
        now = disk.identity(path), disk.read_from(path, 0, len(self._head)), end
        return reader.size > 0 and now != (self._identity, self._head, reader.end)

    def state(self, source: Source, disk: Disk, progress: Progress | None) -> ConversationState:
        path = source.path
        self._identity, self._head = disk.identity(path), disk.read_from(path, 0, _HEAD_COMPARED)
        data = disk.read_from(path, self._reader.size)
        if source.record is not None:
            raise InputError("a log is one conversation; --turn chooses a model call in it")
        if self._log is None or data:
            self._log, self._state = self._reader.feed(data, progress), None
        if self._state is None or self._state.turn != source.turn:
            log = self._log
            if log.format is None and log.damaged:
                raise InputError(f"this is no agent log: line {log.damaged[0].line}: {log.damaged[0].problem}")
            conversation = _localized(log.conversation(source.turn), self.options)
            self._state = ConversationState(
                conversation, lambda: log.timeline, source.turn, log=log, notes=tuple(_log_notes(log))
            )
        return self._state


def _localized(conversation: chat.Conversation, options: _Options) -> chat.Conversation:
    counter = options.counter
    return chat.for_local_model(conversation, counter) if isinstance(counter, HfCounter) else conversation


def _log_notes(log: chat.Log) -> Iterator[str]:
    for damage in log.damaged[:_MOST_NAMED]:
        yield f"line {damage.line} is damaged and was skipped: {damage.problem}"
    if len(log.damaged) > _MOST_NAMED:
        yield f"{len(log.damaged) - _MOST_NAMED:,} more lines are damaged, up to line {log.damaged[-1].line}"
    if log.unknown:
        kinds = ", ".join(f"{found.records:,} {name}" for name, found in list(log.unknown.items())[:_MOST_NAMED])
        yield f"records of unknown types were passed over: {kinds}" + (", …" if len(log.unknown) > _MOST_NAMED else "")
    if log.held:
        yield f"the last line is not whole yet: {plural(log.held, 'byte')} held back"
