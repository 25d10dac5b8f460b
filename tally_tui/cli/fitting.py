"""`fit`, `digest` and `pack`."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import click

from tally_engine import Action, Plan, Report, ReportRow, Row, TallyError
from tally_engine.advice.wording import listed
from tally_screens.model.listing import Listing
from tally_tui.cli.flags import INPUT_FLAGS, command, json_flag
from tally_tui.cli.output import warn, write, write_json, write_users_bytes
from tally_tui.facts import command_notes, totals
from tally_tui.inputs.disk import located
from tally_tui.inputs.invocation import Invocation
from tally_tui.inputs.select import select
from tally_tui.keep.files import refuse_inputs, write_atomically
from tally_tui.keep.packing import NEWLINE
from tally_tui.keep.packing import pack as packed
from tally_tui.session import Session


def fitted(invocation: Invocation) -> tuple[Session, Plan]:
    session = Session(invocation)
    plan = session.plan()
    warn(command_notes(session))
    return session, plan


@command(*INPUT_FLAGS)
@json_flag
@click.option("--require", multiple=True, metavar="ROLE", help="Exit with 1 unless these segments are whole.")
@click.option(
    "--fail-on",
    multiple=True,
    type=click.Choice(["overflow", "drop", "cut"], case_sensitive=False),
    help="Exit with 1 if this happens. Repeatable.",
)
def fit(invocation: Invocation, as_json: bool, require: tuple[str, ...], fail_on: tuple[str, ...]) -> None:
    """Print the report: what was kept, cut and dropped."""
    session, plan = fitted(invocation)
    failures = [*_unmet(session.fit(), require), *_happened(plan, fail_on)]
    if as_json:
        loans = {"loans": [asdict(loan) for loan in plan.loans]}
        write_json(_report_json(plan.report) | loans | totals(session.fit()))
    else:
        write_users_bytes(plan.render().encode())
    if failures:
        raise TallyError("; ".join(failures))


@command(*INPUT_FLAGS)
def digest(invocation: Invocation) -> None:
    """Print the digest: hashes of the report and of what fitted."""
    write(fitted(invocation)[1].render_digest())


@command(*INPUT_FLAGS)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list of the texts.")
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="Write to this file.")
def pack(invocation: Invocation, as_json: bool, output: Path | None) -> None:
    """Print what fitted: the texts in order, or a valid request.

    With --separator or an hf: counter, the fit tightens until the joined text fits. Otherwise the texts are
    just those of `tally fit`, joined by newlines, with a warning if that is over the limit.
    """
    session = Session(invocation)
    settings = session.inputs.settings
    joins = not as_json and session.inputs.talk is None
    if joins and settings.separator is None and str(settings.counter).startswith("hf:"):
        settings = session.reload(
            replace(invocation, settings=replace(invocation.settings, separator=NEWLINE))
        ).settings
    data, warnings = packed(session.fit(), settings.separator, as_list=as_json)
    warn([*command_notes(session), *warnings])
    if output is None or str(output) == "-":
        write_users_bytes(data)
    else:
        refuse_inputs(output, session.disk.interest.files)
        write_atomically(output, data)


def _unmet(listing: Listing, selectors: tuple[str, ...]) -> Iterator[str]:
    for selector in selectors:
        with located("--require"):
            positions = select(selector, listing.roster.segments if listing.roster else ())
        unmet = [position for position in positions if listing.actions[position] is not Action.KEPT]
        if unmet:
            row = listing.entry(unmet[0]).row
            fate = f"#{row.index} was {row.reason}" if row else "it is left out"
            yield f"{selector} is required whole, but {fate}" + f" (and {len(unmet) - 1:,} more)" * (len(unmet) > 1)


def _happened(plan: Plan, events: tuple[str, ...]) -> Iterator[str]:
    if "overflow" in events and plan.overflow:
        yield f"overflow: what cannot be dropped is {plan.excess:,} over the input limit"
    for event, action, verb in (("drop", Action.DROPPED, "dropped"), ("cut", Action.TRUNCATED, "cut")):
        if event in events and (indexes := [index for index, fate in enumerate(plan.actions) if fate is action]):
            yield f"{verb}: {listed(plan, indexes)}"


def _report_json(report: Report) -> dict[str, object]:
    header = ("counter", "exact", "window", "reserve", "input_limit", "used", "pinned", "overflow")
    return {name: getattr(report, name) for name in header} | {
        "excess": report.excess or 0,
        "pools": [asdict(pool) for pool in report.pools],
        "segments": [row_json(row) for row in report.rows],
    }


def row_json(row: ReportRow) -> dict[str, object]:
    names = ("index", "role", "priority", "pool", "action", "tokens", "original_tokens", "omitted", "reason")
    own = {"id": row.segment.id, "score": row.segment.score} if isinstance(row, Row) else {}
    return {name: getattr(row, name) for name in names} | own
