"""The settings of a fit."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from tally_engine.counting.counter import Counter
from tally_engine.errors import ConfigError
from tally_engine.values import Strategy, check_name, check_whole, unknown

#: The one earlier rule set that `compat` can name.
COMPAT_0_8 = "0.8"


class Quotas(Mapping[str, int]):
    """A frozen map from pool to quota. Its order is the borrowing order, so equality heeds it."""

    def __init__(self, quotas: Mapping[str, int] | Iterable[tuple[str, int]]) -> None:
        self._quotas = dict(quotas)
        for name, quota in self._quotas.items():
            check_name("pool name", name)
            check_whole(f"the quota of pool {name}", quota)

    def __getitem__(self, name: str) -> int:
        return self._quotas[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._quotas)

    def __len__(self) -> int:
        return len(self._quotas)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and list(self.items()) == list(other.items())

    def __hash__(self) -> int:
        return hash(tuple(self.items()))

    def __repr__(self) -> str:
        return repr(self._quotas)


@dataclass(frozen=True, init=False)
class FitConfig:
    """Everything but the segments that a plan depends on."""

    counter: Counter
    window: int
    #: Tokens of the window that are left for the answer.
    reserve: int
    truncate: Strategy
    #: Quotas by pool name, in borrowing order.
    pools: Mapping[str, int]
    #: Round 1's first shortfall is rounded up to a multiple of this.
    step: int | None
    #: `"0.8"` shortens as the MoonBit library tally 0.8 does.
    compat: str | None

    def __init__(
        self,
        counter: Counter,
        window: int,
        reserve: int = 0,
        truncate: Strategy | str = Strategy.NONE,
        pools: Mapping[str, int] | None = None,
        *,
        step: int | None = None,
        compat: str | None = None,
    ) -> None:
        if not isinstance(counter, Counter):
            raise ConfigError(f"the counter must be a Counter, such as cl100k(), not {type(counter).__name__}")
        if step is not None:
            check_whole("the step", step, least=1)
        if compat not in (None, COMPAT_0_8):
            raise ConfigError(unknown("rule set", str(compat), [COMPAT_0_8]))
        vars(self).update(
            counter=counter,
            window=window,
            reserve=reserve,
            truncate=Strategy.parse(truncate),
            pools=pools if isinstance(pools, Quotas) else Quotas(pools or {}),
            step=step,
            compat=compat,
        )
        self._check_budget()

    @property
    def input_limit(self) -> int:
        return self.window - self.reserve

    def _check_budget(self) -> None:
        check_whole("the window", self.window)
        check_whole("the reserve", self.reserve)
        if self.reserve >= self.window:
            raise ConfigError(f"the reserve ({self.reserve}) must be smaller than the window ({self.window})")


class AnyLimitConfig(FitConfig):
    """For the short form `fit`, where a limit of zero or less is no error."""

    def _check_budget(self) -> None:
        check_whole("the limit", abs(self.window))
