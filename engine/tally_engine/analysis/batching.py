"""From a stream of calls to batches of whole conversations, within a bounded memory."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from tally_engine.recordings.call import Entry, Skipped
from tally_engine.recordings.continuing import Linker
from tally_engine.recordings.packing import Packer
from tally_engine.recordings.stored import StoredCall, in_time_order

#: While open conversations hold more than this, the one that has been silent longest is taken to have ended.
OPEN_BYTES = 16 * 2**20
_ALWAYS_OPEN = 64
_BATCH_BYTES, _BATCH_CALLS = 2 * 2**20, 500
# About what a call takes besides its content.
_CALL_BYTES = 2000

#: Calls by their index in the file, in order.
Batch = dict[int, StoredCall]


@dataclass(eq=False)
class _Family:
    """A conversation, with those that branch from it."""

    is_wanted: bool
    calls: Batch = field(default_factory=dict)
    size: int = 0


def batches(entries: Iterable[Entry], by_time: bool, is_wanted: Callable[[], bool]) -> Iterator[Batch]:
    """`is_wanted` is asked once for each conversation, as it begins."""
    batch: Batch = {}
    size = 0
    for family in _families(entries, by_time, is_wanted):
        if family.is_wanted:
            batch |= family.calls
            size += family.size
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_CALLS:
            yield dict(sorted(batch.items()))
            batch, size = {}, 0
    if batch:
        yield dict(sorted(batch.items()))


def _families(entries: Iterable[Entry], by_time: bool, is_wanted: Callable[[], bool]) -> Iterator[_Family]:
    linker, held = Linker(), 0
    family_of: dict[int, _Family] = {}
    by_last_call: OrderedDict[_Family, None] = OrderedDict()
    for index, (stored, size) in enumerate(_packed(entries, by_time)):
        stored = stored.linked(index, linker)
        parent = stored.link.parent if stored.link else None
        family = family_of[index] = _Family(is_wanted()) if parent is None else family_of[parent]
        family.calls[index], family.size, held = stored, family.size + size, held + size
        by_last_call[family] = None
        by_last_call.move_to_end(family)
        while held > OPEN_BYTES and len(by_last_call) > _ALWAYS_OPEN:
            ended, _ = by_last_call.popitem(last=False)
            held -= ended.size
            for member, call in ended.calls.items():
                del family_of[member]
                if call.link:
                    linker.forget(member)
            yield ended
    yield from by_last_call


def _packed(entries: Iterable[Entry], by_time: bool) -> Iterator[tuple[StoredCall, int]]:
    """Each call, and the bytes that it adds."""
    packer, calls = Packer(), (entry for entry in entries if not isinstance(entry, Skipped))
    if by_time:
        # The first call may be the last in the file, so all must be held.
        yield from ((stored, _CALL_BYTES) for stored in in_time_order(StoredCall.of(call, packer) for call in calls))
    for call in calls:
        packer = packer if packer.size < OPEN_BYTES else Packer()
        before = packer.size
        yield StoredCall.of(call, packer), packer.size - before + _CALL_BYTES
