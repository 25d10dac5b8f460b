"""`audit`."""

import math
from dataclasses import asdict
from pathlib import Path

import click

from tally_engine import TallyError
from tally_engine.reading import shown
from tally_engine.wire import Finding, FrameResult
from tally_engine.wording import plural
from tally_tui.commands.flags import json_flag
from tally_tui.commands.output import write_json, write_lines
from tally_tui.inputs.disk import Disk
from tally_tui.inputs.frames import read_audit


@click.command(context_settings={"ignore_unknown_options": False})
@click.argument("file", type=click.Path(readable=False, path_type=Path))
@json_flag
def audit(file: Path, as_json: bool) -> None:
    """Check the costs that a context provider declares.

    FILE holds Context Graph Protocol envelopes, as JSON Lines or a JSON list. - is standard input.
    Each result is checked against its query by the rules B1 to B4.
    """
    checked = read_audit(file, Disk())
    if as_json:
        results, findings = list(map(_result, checked.results)), list(map(_finding, checked.findings))
        write_json({"ok": checked.ok, "results": results, "findings": findings})
    elif checked.ok:
        frames = sum(len(result.frames) for result in checked.results)
        write_lines([f"audit ok: {plural(len(checked.results), 'result')}, {plural(frames, 'frame')}"])
    else:
        write_lines(map(str, checked.findings))
    if not checked.ok:
        first = checked.findings[0]
        raise TallyError(f"{shown(file)}: {plural(len(checked.findings), 'violation')}, the first at {first}")


def _result(result: FrameResult) -> dict[str, object]:
    return {
        "place": result.place,
        "goal": result.goal,
        "max_tokens": result.max_tokens,
        "max_frames": result.max_frames,
        "declared": result.declared,
        "cost": result.cost,
        "rejected": result.rejected,
        "frames": [{"id": frame.id, "declared": frame.declared, "cost": frame.cost} for frame in result.frames],
    }


def _finding(finding: Finding) -> dict[str, object]:
    # Python reads NaN and Infinity, but JSON cannot hold them.
    unwritable = isinstance(finding.declared, float) and not math.isfinite(finding.declared)
    return asdict(finding) | ({"declared": None} if unwritable else {})
