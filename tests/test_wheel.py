import os
import subprocess
import sys
import sysconfig
import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.support import ROOT

PROGRAM = """
import asyncio
from tally_tui.inputs.invocation import Invocation
from tally_tui.app.app import TallyApp
from tally_tui.samples_index import samples
from tally_tui.session import Session

async def main():
    app = TallyApp(Session(Invocation((samples()[0].path,))))
    async with app.run_test():
        while not app.is_idle:
            await asyncio.sleep(0.01)
    return app.snapshot.proof.verification.recomputed

print(asyncio.run(main()))
"""


def test_the_wheel_runs_with_its_own_samples_vocabularies_and_styles(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    # Without `site`, the checkout's own editable install cannot be seen.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])}
    command = [sys.executable, "-S", "-c", PROGRAM]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment, timeout=60).strip() == b"True"
