"""What an image costs, by each provider's published formula."""

from math import ceil, sqrt

from tally_engine.chat.costs.rules import Family, Rules
from tally_engine.chat.transcript import Image

#: Taken for an image that the request only links to.
ASSUMED_SIZE = (640, 480)

_MOST_PATCHES = 1536
_MOST_CLAUDE_TOKENS = 1600


def image_tokens(image: Image, rules: Rules) -> int:
    width, height = image.size or ASSUMED_SIZE
    if rules.family is Family.CLAUDE:
        scale = min(1, 1568 / max(width, height))
        return min(_MOST_CLAUDE_TOKENS, ceil(width * height * scale**2 / 750))
    if rules.family is Family.GEMINI:
        return 258 * _squares(width, height, min(1, 3072 / max(width, height)), 768)
    if rules.patch_tokens is not None:
        scale = min(1, sqrt(_MOST_PATCHES * 32**2 / (width * height)))
        return ceil(min(_MOST_PATCHES, _squares(width, height, scale, 32)) * rules.patch_tokens)
    base, per_tile = rules.tile_tokens
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    return base if image.low_detail else base + per_tile * _squares(width, height, scale, 512)


def _squares(width: int, height: int, scale: float, side: int) -> int:
    return ceil(max(1, round(width * scale)) / side) * ceil(max(1, round(height * scale)) / side)
