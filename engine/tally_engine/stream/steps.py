"""What a recording is replayed in."""

from dataclasses import dataclass, field

from tally_engine.stream.adapter import CallUpdate, Written


@dataclass(frozen=True, slots=True)
class ReplayStep:
    """One provider event, one chunk of raw JSON, or the finish."""

    #: The provider event's type, `chunk` or `finish`.
    label: str
    #: The event's data, or the chunk.
    data: bytes = b""
    updates: tuple[CallUpdate, ...] = ()
    written: tuple[Written, ...] = field(default=(), repr=False)
    #: The event's line in the recording, from 1.
    line: int | None = None
    #: What is wrong with the recording itself at this step.
    problem: str | None = None
