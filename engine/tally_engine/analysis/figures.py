"""The figures of a score by name, for thresholds, JSON and tables alike."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from tally_engine.analysis.replaying import Fate
from tally_engine.analysis.scores import Score
from tally_engine.wording import dollars


class Figure(NamedTuple):
    unit: Literal["dollars", "tokens", "calls", "share"]
    #: None where it cannot be known.
    of: Callable[[Score], float | None]

    def text(self, value: float | None) -> str:
        if value is None:
            return "unknown"
        if self.unit == "dollars":
            return dollars(value)
        if self.unit == "share":
            # Only all is 100%, however little is missing.
            return f"{min(value, 0.999) if value < 1 else value:.1%}"
        return f"{value:,.0f}"


def _calls(fate: Fate) -> Figure:
    return Figure("calls", lambda score: score.fates[fate])


def _percentile(percent: int) -> Figure:
    return Figure("tokens", lambda score: score.percentile(percent))


FIGURES = {
    "cost": Figure("dollars", lambda score: None if (cost := score.bill.dollars) is None else float(cost)),
    **{fate.value: _calls(fate) for fate in Fate},
    "tokens": Figure("tokens", lambda score: score.tokens),
    **{f"p{percent}": _percentile(percent) for percent in (50, 90, 95, 99)},
    "largest": _percentile(100),
    "lost": Figure("tokens", lambda score: score.losses.total()),
    "prompts-kept": Figure("share", lambda score: score.kept_prompts),
    "needed-next": Figure("share", lambda score: score.needed_next),
}


def figures_of(score: Score) -> dict[str, float | None]:
    return {name: figure.of(score) for name, figure in FIGURES.items()}
