"""`why`."""

import re
import shlex
from dataclasses import replace

import click

import tally_engine as tally
from tally_engine.advice.wording import named
from tally_screens.model.roster import Roster
from tally_screens.model.whatif import WhatIf
from tally_tui.cli.fitting import fitted
from tally_tui.cli.flags import INPUT_FLAGS, command, json_flag
from tally_tui.cli.output import warn, write_json, write_lines
from tally_tui.inputs.disk import InputError
from tally_tui.inputs.invocation import Invocation
from tally_tui.inputs.select import checked_index, select
from tally_tui.keep.command_line import what_if_flags
from tally_tui.session import Session


@command(*INPUT_FLAGS)
@json_flag
@click.argument("which", metavar="INDEX-OR-ROLE")
def why(invocation: Invocation, which: str, as_json: bool) -> None:
    """Say why a segment met its fate, and what brings it back.

    Append a fix's flags to the same command line to get the fixed plan.
    """
    session, plan = fitted(invocation)
    listing = session.fit()
    roster = listing.roster or session.roster
    index = _find(which, plan, roster)
    explanation = tally.explain(plan, index)
    explanation = replace(explanation, surprises=(*explanation.surprises, *filter(None, [listing.json_cut(index)])))
    fixes = [(fix, _flags(fix, roster.positions[index], session)) for fix in listing.fixes(index)]
    if as_json:
        offers = [
            {
                "description": f"{fix.description}; {fix.cost}",
                "args": args,
                "evicts": fix.evicts,
                "shortens": fix.shortens,
            }
            for fix, args in fixes
        ]
        role = plan.segments[index].role
        write_json(
            {
                "index": index,
                "role": role,
                "action": explanation.action,
                "explanation": str(explanation),
                "fixes": offers,
            }
        )
        return
    lines = [named(plan, index), *str(explanation).splitlines()]
    if fixes:
        lines += ["", "To bring it back whole:"]
    for number, (fix, args) in enumerate(fixes, 1):
        lines += [f"{number:>3}  {fix.description}; {fix.cost}", f"     {shlex.join(args)}"]
    write_lines(lines)


def _find(selector: str, plan: tally.Plan, roster: Roster) -> int:
    if re.fullmatch(r"#?[0-9]{1,18}", selector):
        index = int(selector.removeprefix("#"))
        if index < len(plan.segments) or all(segment.role != selector for segment in roster.segments):
            return checked_index(index, plan.segments)
    indexes = [at for position in select(selector, roster.segments) if (at := roster.indexes[position]) is not None]
    if not indexes:
        raise InputError(f"{selector} is left out, so it took no part in the fit")
    index = next((index for index in indexes if plan.actions[index] is not tally.Action.KEPT), indexes[0])
    if len(indexes) > 1:
        warn([f"{len(indexes):,} segments have the role {selector}; this is #{index}, and an index names any other"])
    return index


def _flags(fix: tally.Fix, position: int, session: Session) -> list[str]:
    return list(what_if_flags(session, WhatIf().with_fix(fix, session.roster.segments[position])))
