"""What fitted, as the bytes that `tally pack` and the screen's export write."""

import json

from tally_engine import ConfigError, Plan
from tally_engine.counting.bpe import as_text
from tally_screens.model.listing import Listing

NEWLINE = b"\n"


def pack(listing: Listing, separator: bytes | None, *, as_list: bool = False) -> tuple[bytes, list[str]]:
    """A request, or the texts joined by `separator`, or a JSON list of them. And any warnings."""
    plan = listing.plan
    assert plan is not None
    if listing.conversation:
        if plan.overflow:
            limit = f"{plan.excess:,} over the input limit of {plan.config.input_limit:,}"
            raise ConfigError(f"the request cannot fit: what is pinned takes {plan.used:,} tokens, {limit}")
        request = listing.request(plan)
        added = listing.conversation.output_limit is None and isinstance(request, dict) and request.get("max_tokens")
        return _json_bytes(request), [f"the log has no max_tokens, so the request asks for {added:,}"] if added else []
    texts = [row.data for row in plan.rows[: listing.own_rows] if row.action != "dropped"]
    if not as_list:
        packed = (NEWLINE if separator is None else separator).join(texts)
        warnings = _if_over("the joined text", plan.config.counter.count(packed), plan)
        if listing.wire and listing.wire.fits and listing.wire.allowance < plan.config.input_limit:
            warnings = ["joined, the texts would be over the input limit, so they were fitted tighter"]
        elif warnings and not plan.overflow:
            warnings[0] += "; with a --separator, it is the joined text that is fitted"
        return packed, warnings
    warnings = _if_over("what cannot be dropped", plan.used, plan)
    if any(as_text(text) is None for text in texts):
        warnings.append("JSON cannot hold bytes that are not UTF-8, so they became U+FFFD")
    return _json_bytes([text.decode(errors="replace") for text in texts]), warnings


def _if_over(subject: str, tokens: int, plan: Plan) -> list[str]:
    limit = plan.config.input_limit
    return [f"{subject} counts {tokens:,} tokens, {tokens - limit:,} over the input limit of {limit:,}"] * (
        tokens > limit
    )


def _json_bytes(value: object) -> bytes:
    try:
        text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    except ValueError:
        raise ConfigError("the request holds NaN or a number too large to write back as JSON") from None
    # A lone surrogate has no UTF-8, and this writes it as the escape that JSON has for it.
    return f"{text}\n".encode(errors="backslashreplace")
