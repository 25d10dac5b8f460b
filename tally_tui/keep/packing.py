"""What fitted, as the bytes that `tally pack` and the screen's export write."""

import json

from tally_engine.counting.bpe import as_text
from tally_screens.model.whatif import WhatIf
from tally_tui.session import Session


def pack(session: Session, what_if: WhatIf | None, separator: bytes | None) -> tuple[bytes, list[str]]:
    """The texts joined by `separator`, or as a JSON list if that is None, and any warnings."""
    plan = session.plan(what_if)
    texts, limit = plan.packed(), plan.config.input_limit
    warnings = []
    if separator is None:
        packed = (json.dumps([text.decode(errors="replace") for text in texts], indent=2) + "\n").encode()
        if any(as_text(text) is None for text in texts):
            warnings.append("JSON cannot hold bytes that are not UTF-8, so they became U+FFFD")
        subject, tokens = "what cannot be dropped", plan.used
    else:
        packed = separator.join(texts)
        subject, tokens = "the joined text", plan.config.counter.count(packed)
    if tokens > limit:
        warnings.append(f"{subject} counts {tokens:,} tokens, {tokens - limit:,} over the input limit of {limit:,}")
    return packed, warnings
