"""How much one document may take."""

from dataclasses import dataclass

from tally_engine.stream.errors import InvalidLimits


@dataclass(frozen=True)
class Limits:
    """Reaching a limit exactly is allowed."""

    #: Open containers.
    max_depth: int = 128
    #: Source bytes of one key, string, number or literal, quotes included.
    max_token_bytes: int = 1 << 20
    #: Containers and leaves, but not keys.
    max_nodes: int = 1 << 20
    max_total_bytes: int = 1 << 26

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if type(limit) is not int or limit <= 0:
                raise InvalidLimits(f"{name} must be a whole number above 0, not {limit!r}")
