"""Prices, and the windows that models.toml lacks, from the table inside genai-prices. It is slow to import."""

from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from tally_engine.chat.costs.models import Family, Match, bare_name, facts_for

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


@lru_cache(maxsize=256)
def listed_window(model: str) -> int | None:
    facts = facts_for(model)
    if facts is not None and facts.match is Match.LISTED and facts.family is not Family.OPEN:
        return facts.window
    listing = _listing(model, 0)
    return None if listing is None else listing.model.context_window


def listed_cost(model: str, input_tokens: int) -> Decimal | None:
    # A fine-tuned model has its base's window, but not its price.
    listing = None if model.startswith("ft:") else _listing(model, input_tokens)
    return None if listing is None else listing.input_price


def _listing(model: str, input_tokens: int) -> "PriceCalculation | None":
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(input_tokens=input_tokens), bare_name(model))
    except LookupError:
        return None
