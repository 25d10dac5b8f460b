"""Undo and redo."""

from collections import deque

from tally_engine import Policy
from tally_screens.model.whatif import NO_CHANGES

_MOST_STEPS = 1000


class History:
    def __init__(self) -> None:
        self.present = NO_CHANGES
        self._past: deque[Policy] = deque(maxlen=_MOST_STEPS)
        self._future: deque[Policy] = deque()

    def do(self, what_if: Policy) -> bool:
        """Like `undo` and `redo`, it says whether anything changed."""
        if what_if == self.present:
            return False
        self._past.append(self.present)
        self._future.clear()
        self.present = what_if
        return True

    def reset(self) -> bool:
        return self.do(NO_CHANGES)

    def undo(self) -> bool:
        return self._step(self._past, self._future)

    def redo(self) -> bool:
        return self._step(self._future, self._past)

    def _step(self, source: deque[Policy], sink: deque[Policy]) -> bool:
        if not source:
            return False
        sink.append(self.present)
        self.present = source.pop()
        return True
