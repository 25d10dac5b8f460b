"""`diff`."""

from dataclasses import asdict
from pathlib import Path

import click

import tally_engine as tally
from tally_tui.commands.fit import row_json
from tally_tui.commands.output import write, write_json, write_texts
from tally_tui.commands.show import run_app, take_terminal
from tally_tui.inputs.invocation import Invocation, ProofFiles
from tally_tui.inputs.proof import read_report
from tally_tui.session import Session

_REPORT = click.Path(readable=False, path_type=Path)


@click.command(context_settings={"ignore_unknown_options": False})
@click.argument("old", type=_REPORT)
@click.argument("new", type=_REPORT)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--screen", is_flag=True, help="Open the screen, which follows both files.")
def diff(old: Path, new: Path, as_json: bool, screen: bool) -> None:
    """Compare two reports: settings, pools and segments."""
    session = Session(Invocation(proof=ProofFiles(new), old_report=old))
    changes = tally.diff_reports(read_report(old, session.disk), read_report(new, session.disk))
    if as_json:
        write_json(_as_json(changes))
    elif screen and take_terminal(session):
        run_app(session)
    elif changes:
        from tally_screens.drawing.overview import differences
        from tally_screens.drawing.palette import Palette

        write_texts(lambda _: differences(changes, Palette()))
    else:
        write("no differences\n")


def _as_json(changes: tally.ReportDiff) -> dict[str, object]:
    segments = [
        {
            "role": change.role,
            "old": change.old and row_json(change.old),
            "new": change.new and row_json(change.new),
            "token_change": change.token_change,
        }
        for change in changes.segments
    ]
    settings, pools = ([asdict(change) for change in part] for part in (changes.settings, changes.pools))
    return {"same": not changes, "settings": settings, "pools": pools, "segments": segments}
