"""`why`."""

import re
import shlex
from dataclasses import replace

import click

import tally_engine as tally
from tally_engine.reading import InputError
from tally_engine.wording import named
from tally_tui.commands.fit import fitted
from tally_tui.commands.flags import INPUT_FLAGS, command, json_flag
from tally_tui.commands.output import warn, write_json, write_lines
from tally_tui.export.command_line import policy_flags
from tally_tui.inputs.invocation import Invocation
from tally_tui.inputs.select import checked_index, select


@command(*INPUT_FLAGS)
@json_flag
@click.argument("which", metavar="INDEX-OR-ROLE")
def why(invocation: Invocation, which: str, as_json: bool) -> None:
    """Say why a segment met its fate, and what brings it back.

    Append a fix's flags to the same command line to get the fixed plan.
    """
    session, plan = fitted(invocation)
    listing = session.fit()
    result = listing.fitted
    index = _find(which, plan, listing.segment_set or result.segments)
    explanation = result.explain(index)
    explanation = replace(explanation, surprises=(*explanation.surprises, *filter(None, [listing.json_cut(index)])))
    fixes = [(fix, _flags(fix, index, result)) for fix in result.fixes(index)]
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


def _find(selector: str, plan: tally.Plan, segment_set: tally.SegmentSet) -> int:
    if re.fullmatch(r"#?[0-9]{1,18}", selector):
        index = int(selector.removeprefix("#"))
        if index < len(plan.segments) or all(segment.role != selector for segment in segment_set.segments):
            return checked_index(index, plan.segments)
    indexes = [
        at for position in select(selector, segment_set.segments) if (at := segment_set.indexes[position]) is not None
    ]
    if not indexes:
        raise InputError(f"{selector} is left out, so it took no part in the fit")
    index = next((index for index in indexes if plan.actions[index] is not tally.Action.KEPT), indexes[0])
    if len(indexes) > 1:
        warn([f"{len(indexes):,} segments have the role {selector}; this is #{index}, and an index names any other"])
    return index


def _flags(fix: tally.Fix, index: int, result: tally.FitResult) -> list[str]:
    fixed = result.context.with_fix(result.policy, fix, result.plan.segments[index])
    return list(policy_flags(fixed.changes_from(result.policy), result.segments))
