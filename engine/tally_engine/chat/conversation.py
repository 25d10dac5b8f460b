"""A request as segments, and the way back."""

from collections import Counter as Multiset
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, NamedTuple

from tally_engine.assembly.config import FitConfig
from tally_engine.assembly.fit import fit_with
from tally_engine.assembly.plan import Plan
from tally_engine.assembly.prepared import Prepared, prepare
from tally_engine.chat.costs.accuracy import reasons_for_estimate
from tally_engine.chat.costs.catalog import listed_cost, listed_window
from tally_engine.chat.costs.meter import Meter
from tally_engine.chat.costs.rules import Rules, rules_for
from tally_engine.chat.detect import dialect_for
from tally_engine.chat.dialects import openai_chat
from tally_engine.chat.rounds import Outline, outline, place
from tally_engine.chat.rows import Tag, rows
from tally_engine.chat.transcript import Dialect, Fault, Transcript
from tally_engine.chat.writing import check_overrides, rewritten
from tally_engine.counting.bpe_counter import cl100k, o200k
from tally_engine.counting.counter import Counter
from tally_engine.counting.vocab import CL100K
from tally_engine.errors import ConfigError, FormatError
from tally_engine.values import Action, Strategy, check_whole


class Fitted(NamedTuple):
    """A request that fits, and the plan that made it."""

    request: Any
    plan: Plan


class Reading(NamedTuple):
    """A document, and what was found in it."""

    document: Any
    transcript: Transcript
    outline: Outline


@dataclass(frozen=True)
class Source:
    """What a conversation was read from."""

    dialect: Dialect
    rules: Rules
    #: As it was chosen, before an estimate made it inexact.
    counter: Counter
    notes: Sequence[str]
    #: For one turn of many, a function that makes the document, which only writing needs.
    content: Reading | Callable[[], Any]
    #: The window that a log states.
    window: int | None = None

    def read(self) -> Reading:
        if isinstance(self.content, Reading):
            return self.content
        document = self.content()
        transcript = self.dialect.read(document)
        return Reading(document, transcript, outline(transcript, self.dialect))


@dataclass(frozen=True)
class Conversation:
    """A request, ready to be fitted. `read_request` makes it.

    It refers to the parsed JSON without copying it, so leave that unchanged while this is in use.
    """

    format: str
    model: str | None
    #: Each has its JSON path as its `id`, apart from `framing` and `not-in-the-log`.
    segments: Prepared
    #: What each segment holds, by index.
    tags: tuple[Tag, ...] = field(repr=False)
    #: The counter to fit with. It is exact only if the whole count is.
    counter: Counter
    #: Why the count is an estimate. Empty if it is exact.
    reasons: tuple[str, ...]
    #: What a provider would refuse in the request as it was read.
    faults: tuple[Fault, ...]
    #: The request's own limit on the answer.
    output_limit: int | None
    #: The input tokens that the provider reported, if the file records them.
    provider_tokens: int | None
    _source: Source = field(repr=False, compare=False)

    @property
    def label(self) -> str:
        """`exact` or `estimated`."""
        return "exact" if self.counter.exact else "estimated"

    @property
    def tokens(self) -> int:
        """The whole request, framing included."""
        return sum(self.segments.counts(self.counter)) + sum(segment.overhead for segment in self.segments)

    @property
    def window(self) -> int:
        """The model's window, or an assumed one. The first use loads the table of models."""
        return self._known_window() or self._source.rules.usual_window

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What was assumed for want of knowledge, in sentences. It loads the table of models."""
        source, assumed = self._source, []
        if self.model is None or rules_for(self.model) is None:
            gap = "No model is named" if self.model is None else f"The model {self.model} is unknown"
            assumed.append(f"{gap}; counting as for {source.dialect.usual_model}, with {self.counter.name}.")
        if self._known_window() is None:
            assumed.append(
                f"The model's window is not known; unless you give one, it is taken as {self.window:,} tokens."
            )
        return (*assumed, *source.notes)

    def cost(self, tokens: int) -> Decimal | None:
        """The list price of so many uncached input tokens in US dollars, if it is known."""
        check_whole("the number of tokens", tokens)
        return None if self.model is None else listed_cost(self.model, tokens)

    def config(
        self,
        window: int | None = None,
        reserve: int | None = None,
        truncate: Strategy | str = Strategy.COMPRESS,
        pools: Mapping[str, int] | None = None,
        *,
        step: int | None = None,
    ) -> FitConfig:
        """Settings for a fit. The request's output limit is the reserve only in the model's own window."""
        if reserve is None:
            reserve = (self.output_limit or 0) if window is None else 0
        window = self.window if window is None else window
        return FitConfig(self.counter, window, reserve, truncate, pools, step=step)

    def fit(
        self,
        window: int | None = None,
        reserve: int | None = None,
        truncate: Strategy | str = Strategy.COMPRESS,
        *,
        step: int | None = None,
    ) -> Fitted:
        """The request within a budget. Only the first call counts it."""
        plan = fit_with(self.config(window, reserve, truncate, step=step), self.segments)
        return Fitted(self.write(plan), plan)

    def write(self, plan: Plan) -> Any:
        """The request less what `plan` evicted. It shares its unchanged values with the original.

        Segments are matched by `id`: those that the plan lacks are left out, and others' are ignored.
        """
        if plan.overflow:
            raise ConfigError(
                f"what cannot be evicted takes {plan.used} tokens, "
                f"{plan.excess} more than the input limit of {plan.config.input_limit}"
            )
        source = self._source.read()
        messages = source.transcript.messages
        first = len(self.segments) - sum(len(message.parts) for message in messages)
        if plan.segments is self.segments:
            kept = [action is not Action.DROPPED for action in plan.actions[first:]]
            return rewritten(source.document, messages, kept, {r.index - first: r.data for r in plan.truncated})

        entered = {row.segment.id: row.data for row in plan.rows if row.action is not Action.DROPPED}
        own = self.segments[first:]
        kept = [segment.id in entered for segment in own]
        parts = (part for message in messages for part in message.parts)
        check_overrides(messages, source.outline, frozenset(p.path for p, k in zip(parts, kept, strict=True) if k))
        shortened = {at: entered[s.id] for at, s in enumerate(own) if entered.get(s.id, s.data) != s.data}
        request = rewritten(source.document, messages, kept, shortened)
        self._check_written(request, plan, (*source.transcript.faults, *source.outline.faults))
        return request

    def _check_written(self, request: Any, plan: Plan, faults: Sequence[Fault]) -> None:
        """The default groups keep a request valid and its costs additive. Others' may not."""
        dialect, config = self._source.dialect, plan.config
        try:
            transcript = dialect.read(request)
        except FormatError as error:
            raise ConfigError(f"the fitted request would be invalid: {error}") from None
        written = converse(request, dialect, transcript, self.model, config.counter, reuse=plan.segments)
        new = Multiset(f.problem for f in written.faults) - Multiset(f.problem for f in faults)
        if new:
            raise ConfigError(f"the fitted request would be invalid: {next(iter(new))}")
        tokens = sum(written.segments.counts(config.counter)) + sum(s.overhead for s in written.segments)
        if tokens > config.input_limit:
            raise ConfigError(
                f"with the framing of segments that were left out, the fitted request would take "
                f"{tokens} tokens, more than the input limit of {config.input_limit}"
            )

    def _known_window(self) -> int | None:
        return self._source.window or (None if self.model is None else listed_window(self.model))


def read_request(
    parsed: object, format: str | None = None, model: str | None = None, counter: Counter | None = None
) -> Conversation:
    """The conversation in parsed JSON. `format`, `model` and `counter` replace what it implies."""
    dialect = dialect_for(parsed, format)
    return converse(parsed, dialect, dialect.read(parsed), model, counter)


def fit_request(
    parsed: object,
    window: int | None = None,
    reserve: int | None = None,
    *,
    model: str | None = None,
    format: str | None = None,
    counter: Counter | None = None,
    truncate: Strategy | str = Strategy.COMPRESS,
    step: int | None = None,
) -> Fitted:
    """A valid request that fits, and its plan. For several budgets, use `read_request(...).fit`."""
    return read_request(parsed, format, model, counter).fit(window, reserve, truncate, step=step)


def counting_for(dialect: Dialect, model: str | None, counter: Counter | None) -> tuple[Rules, Counter]:
    rules = rules_for(model or "") or rules_for(dialect.usual_model)
    assert rules is not None
    if dialect is not openai_chat.DIALECT:
        rules = replace(rules, parallel_calls=0)
    return rules, counter or (cl100k() if rules.vocabulary == CL100K else o200k())


def converse(
    document: Any,
    dialect: Dialect,
    transcript: Transcript,
    model: str | None,
    counter: Counter | None,
    reuse: Prepared | None = None,
) -> Conversation:
    model = model or transcript.model or None
    rules, counter = counting_for(dialect, model, counter)
    found = outline(transcript, dialect)
    segments, tags = rows(transcript, found, place(transcript.messages, found, dialect), Meter(rules, counter))
    reasons = reasons_for_estimate(transcript, dialect, model, rules, counter)
    return Conversation(
        format=dialect.name,
        model=model,
        segments=prepare(segments, reuse),
        tags=tuple(tags),
        counter=replace(counter, exact=False) if reasons else counter,
        reasons=reasons,
        faults=(*transcript.faults, *found.faults),
        output_limit=transcript.output_limit,
        provider_tokens=transcript.provider_tokens,
        _source=Source(dialect, rules, counter, transcript.notes, Reading(document, transcript, found)),
    )
