"""How each family of models frames a conversation. docs/requests.md gives the evidence."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache

from tally_engine.counting.vocab import CL100K, O200K


class Family(Enum):
    OPENAI = auto()
    CLAUDE = auto()
    GEMINI = auto()


@dataclass(frozen=True)
class Rules:
    family: Family
    vocabulary: str = O200K
    #: Plain text comes out at the provider's own count.
    verified: bool = False
    #: On top of the role and any name.
    per_message: int = 3
    priming: int = 3
    #: What the provider adds once when there are tools.
    tools_preamble: int = 12
    #: On top of the tool's name, which the call and its result both carry.
    per_call: int = 5
    #: Once for a chat-completions message with several calls.
    parallel_calls: int = 13
    #: An image's base cost and its cost for each 512-pixel tile.
    tile_tokens: tuple[int, int] = (85, 170)
    #: If set, images cost this for each 32-pixel patch instead.
    patch_tokens: float | None = None
    #: For a model whose own window is not known.
    usual_window: int = 128_000


_GPT_4O = Rules(Family.OPENAI, verified=True)
_GPT_4 = replace(_GPT_4O, vocabulary=CL100K, tools_preamble=13, per_call=3)
_O_SERIES = replace(_GPT_4O, priming=2, tile_tokens=(75, 150))
_GPT_5 = replace(_O_SERIES, tools_preamble=94, per_call=11, parallel_calls=0, tile_tokens=(70, 140))
_CLAUDE = Rules(Family.CLAUDE, tools_preamble=313, per_call=40, parallel_calls=0, usual_window=200_000)
_GEMINI = Rules(
    Family.GEMINI,
    per_message=0,
    priming=0,
    tools_preamble=0,
    parallel_calls=0,
    usual_window=1_048_576,
)

_SNAPSHOT = r"(-\d{4}(-\d\d-\d\d)?)?(-preview)?$"
_BY_NAME = (
    (r"gpt-3\.?5-turbo-0301", replace(_GPT_4, verified=False, per_message=4)),
    (rf"gpt-(3\.?5-turbo(-16k)?|4(-32k|-turbo)?){_SNAPSHOT}", _GPT_4),
    (r"gpt-(3|4-)", replace(_GPT_4, verified=False)),
    (rf"gpt-4o-mini{_SNAPSHOT}", replace(_GPT_4O, tile_tokens=(2833, 5667))),
    (rf"gpt-4\.1-mini{_SNAPSHOT}", replace(_GPT_4O, patch_tokens=1.62)),
    (r"gpt-4\.1-nano", replace(_GPT_4O, verified=False, patch_tokens=2.46)),
    (rf"gpt-(4o|4\.1|4\.5-preview){_SNAPSHOT}", _GPT_4O),
    (r"(chat)?gpt-4", replace(_GPT_4O, verified=False)),
    (r"o1-(mini|preview)", replace(_GPT_4O, verified=False, priming=10)),
    (rf"o3-mini{_SNAPSHOT}", _O_SERIES),
    (r"o\d", replace(_O_SERIES, verified=False)),
    (rf"gpt-5{_SNAPSHOT}", _GPT_5),
    (rf"gpt-5-mini{_SNAPSHOT}", replace(_GPT_5, patch_tokens=1.2)),
    (r"gpt-[5-9]|codex", replace(_GPT_5, verified=False, patch_tokens=1.2)),
    (r"claude-opus-4-7", replace(_CLAUDE, tools_preamble=675)),
    (r"claude-(opus|sonnet|haiku)-4-[56]", replace(_CLAUDE, tools_preamble=496)),
    (r"claude", _CLAUDE),
    (r"gemini", _GEMINI),
)


def bare_name(model: str) -> str:
    """A model's name without what routers, clouds and fine-tuning put around it."""
    name = model.lower().rpartition("/")[2].removeprefix("ft:")
    return re.sub(r"^(\w+\.)?anthropic\.|(-v\d+)?[:@].*", "", name)


@lru_cache(maxsize=256)
def rules_for(model: str) -> Rules | None:
    name = bare_name(model)
    return next((rules for pattern, rules in _BY_NAME if re.match(pattern, name)), None)
