"""What tells interleaved tool calls apart."""

from msgspec import Struct


class CallKey(Struct, frozen=True):
    response: str = ""
    choice: int = 0
    index: int = 0

    def __str__(self) -> str:
        choice = f" of choice {self.choice}" if self.choice else ""
        response = f" in {self.response}" if self.response else ""
        return f"call {self.index}{choice}{response}"
