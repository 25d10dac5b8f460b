"""Recording a fit."""

import os
from datetime import UTC, datetime
from functools import lru_cache

from tally_engine.assembly.plan import Plan
from tally_engine.chat.conversation import Conversation
from tally_engine.errors import TallyError
from tally_engine.recordings.call import Call, FitSummary
from tally_engine.recordings.capture_writer import CaptureWriter
from tally_engine.values import Action

#: A new writer reads the whole file, so one is kept for each.
_writer = lru_cache(maxsize=16)(CaptureWriter)


def summary(plan: Plan) -> FitSummary:
    count = plan.actions.count
    return FitSummary(plan.config.input_limit, plan.demand, plan.used, count(Action.DROPPED), count(Action.TRUNCATED))


def record_fit(path: str | os.PathLike[str], conversation: Conversation | None, plan: Plan | None) -> str | None:
    """Append the request to a capture, or else say why not. `plan` is None if the fit failed."""
    if conversation is None:
        return "segments are not recorded, only requests"
    request, fit = conversation._source.request().json, None if plan is None else summary(plan)
    call = Call(request, "", conversation.format, conversation.model, datetime.now(UTC), fit=fit)
    try:
        _writer(os.path.abspath(path)).append(call)
    except TallyError as error:
        return f"the call was not recorded: {error}"
    return None
