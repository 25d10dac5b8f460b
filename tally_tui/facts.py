"""The figures that stand beside the budget for a conversation or a wire, each with how it is known."""

from collections.abc import Iterator

from tally_engine.advice.wording import plural
from tally_screens.model.listing import Listing
from tally_screens.model.talk import Talk
from tally_tui.inputs.kinds import Kind
from tally_tui.session import Session


def notes(session: Session) -> Iterator[str]:
    """What every command and screen warns of."""
    inputs = session.inputs
    yield from inputs.notes
    if inputs.talk and inputs.talk.conversation:
        yield from inputs.talk.conversation.assumptions
    if inputs.kind is Kind.EVIDENCE and session.invocation.query is None:
        yield "no --query is given, so the wire holds an empty one"


def command_notes(session: Session) -> Iterator[str]:
    """For a command that checks nothing."""
    yield from notes(session)
    if session.inputs.names_proof:
        yield "a report, digest or seal is no segment, and was left out; `--format text` reads it as text"


def totals(listing: Listing) -> dict[str, object]:
    """For JSON: what a report does not say of a conversation or a wire."""
    known: dict[str, object] = {}
    if conversation := listing.conversation:
        names = ("format", "model", "label", "reasons", "provider_tokens")
        known |= {name: getattr(conversation, name) for name in names}
    if wire := listing.wire:
        known["wire"] = {"parts": wire.parts, "tokens": wire.tokens, "difference": wire.difference}
    return known


def facts(listing: Listing, talk: Talk | None) -> Iterator[str]:
    if talk and talk.conversation:
        yield from _subject(listing, talk)
        if reported := provider_count(talk):
            yield reported
    if wire := listing.wire:
        yield f"parts {wire.parts:,} · wire {wire.tokens:,} · difference {wire.difference:+,}"


def provider_count(talk: Talk) -> str | None:
    conversation = talk.conversation
    if conversation is None or (reported := conversation.provider_tokens) is None:
        return None
    unlogged = sum(segment.overhead for segment in conversation.segments[:2] if segment.id == "not-in-the-log")
    ours = conversation.tokens - unlogged
    rest = f"{unlogged:,} not in the log" if unlogged else f"{ours - reported:+,}"
    return f"provider-reported {reported:,} · ours {ours:,} {conversation.label} · {rest}"


def assumptions(talk: Talk | None) -> Iterator[str]:
    if talk and talk.conversation:
        yield from talk.conversation.reasons
        if talk.conversation.cost(1):
            yield "The cost is that of what fits, as uncached input at the list price."
    if talk and talk.log and talk.log.sides:
        yield f"{plural(len(talk.log.sides), 'side conversation')} in the log are kept apart, and not counted here."


def _subject(listing: Listing, talk: Talk) -> Iterator[str]:
    conversation = talk.conversation
    assert conversation is not None
    yield talk.log.format or "log" if talk.log else conversation.format
    if conversation.model:
        yield conversation.model
    if talk.records > 1:
        yield f"record {talk.record:,} of {talk.records:,}"
    if talk.log or talk.turn:
        turns = len(talk.timeline().turns)
        yield f"turn {talk.turn or turns:,} of {turns:,}" + ", following" * (talk.turn is None)
    if listing.wire is None and (cost := conversation.cost(listing.report.used)):
        yield f"≈ ${cost:.4f}"
