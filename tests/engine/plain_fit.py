"""The assembly rules written out as plainly as possible, to hold the real fit against."""

from dataclasses import dataclass

ORDER = ["oldest", "middle", "newest"]


@dataclass
class Slot:
    index: int
    segment: object
    data: bytes | None

    @property
    def loose(self):
        return self.segment.priority != "pinned"

    @property
    def rank(self):
        return ORDER.index(self.segment.priority), self.segment.score, self.index


def cut(count, data, target, keep_end=False):
    def piece(n):
        while n and len(data[(-n if keep_end else n) :]) and data[-n if keep_end else n] & 0xC0 == 0x80:
            n -= 1
        return data[len(data) - n :] if keep_end else data[:n]

    low, high = 0, len(data)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if count(piece(middle)) <= target else (low, middle - 1)
    return piece(low)


def shorten(count, data, strategy, target):
    if strategy != "compress":
        return cut(count, data, target, keep_end=strategy == "head")

    def marker(n):
        return f"\n…[tally: {n} tokens omitted]…\n".encode()

    room = target - count(marker(count(data)))
    while room > 0:
        head = cut(count, data, room)
        whole = head + marker(count(data) - count(head))
        if count(whole) <= target:
            return whole
        room -= count(whole) - target
    return b""


def plain_fit(config, segments):
    """The bytes of each segment in the window (None if dropped), and the loans."""
    count = config.counter.count
    slots = [Slot(index, segment, segment.data) for index, segment in enumerate(segments)]

    def used(some):
        return sum(count(slot.data) + slot.segment.overhead for slot in some if slot.data is not None)

    def strategy(slot):
        return slot.segment.truncate or config.truncate

    def try_shorten(slot, target):
        result = shorten(count, slot.segment.data, strategy(slot), target)
        worked = 0 < count(result) < count(slot.data)
        slot.data = result if worked else slot.data
        return worked

    def take_group(members, over):
        loose = [slot for slot in members if slot.loose]
        sizes = [(slot, count(slot.data)) for slot in loose if strategy(slot) != "none"]
        caps = [cap for cap in range(32, 1000) if sum(max(0, size - cap) for _, size in sizes) >= over]
        worked = [try_shorten(slot, max(caps, default=32)) for slot, size in sizes if size > max(caps, default=32)]
        if len(loose) == len(members) and not (caps and all(worked)):
            for slot in members:
                slot.data = None

    def squeeze(some, allowance):
        for slot in sorted((slot for slot in some if slot.loose), key=lambda slot: slot.rank):
            over = used(some) - allowance
            if over <= 0 or slot.data is None:
                continue
            if slot.segment.group is None:
                if not (
                    strategy(slot) != "none" and used([slot]) > over and try_shorten(slot, count(slot.data) - over)
                ):
                    slot.data = None
                continue
            members = [other for other in some if other.segment.group == slot.segment.group]
            if slot.rank == max(other.rank for other in members if other.loose):
                take_group(members, over)

    over = used(slots) - config.input_limit
    while over > 0 and over % (config.step or 1):
        over += 1
    squeeze(slots, used(slots) - over)

    loans = []
    members = {pool: [slot for slot in slots if slot.segment.pool == pool] for pool in config.pools}
    for pool, quota in config.pools.items():
        borrowed = 0
        for lender, lender_quota in config.pools.items():
            spare = lender_quota - used(members[lender]) - sum(n for giver, _, n in loans if giver == lender)
            amount = min(spare, used(members[pool]) - quota - borrowed)
            if lender != pool and amount > 0:
                loans.append((lender, pool, amount))
                borrowed += amount
        squeeze(members[pool], quota + borrowed)
    return [slot.data for slot in slots], loans
