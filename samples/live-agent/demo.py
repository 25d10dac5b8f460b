"""Run agent.py under `tally proxy` against mock_provider.py, and watch its calls in the inspector. It needs no key."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import mock_provider

TALLY = [sys.executable, "-m", "tally_tui"]
POLICY = 'extends = "agent"\nlimit = 4000\n'


def main() -> int:
    is_watched = sys.stdin.isatty() and sys.stdout.isatty()
    provider = mock_provider.server(seconds_a_call=2 if is_watched else 0)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    folder = Path(tempfile.mkdtemp(prefix="tally-demo-"))
    calls, policy = folder / "calls.jsonl", folder / "policy.toml"
    policy.write_text(POLICY)

    upstream = f"http://127.0.0.1:{provider.server_port}"
    agent = [sys.executable, Path(__file__).with_name("agent.py")]
    proxy = subprocess.Popen(
        [*TALLY, "proxy", "--upstream", upstream, "-o", calls, "--policy", policy, "--", *agent],
        env=os.environ | {"OPENAI_API_KEY": "none-is-needed"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if is_watched:
        print("Starting the agent…")
        # The first line is the header, and the second a call.
        while proxy.poll() is None and not (calls.exists() and calls.read_bytes().count(b"\n") > 1):
            time.sleep(0.05)
        if not proxy.poll():
            subprocess.run([*TALLY, calls, "--policy", policy])
            proxy.terminate()
    print(proxy.communicate()[0], end="")
    print(f"To open its calls: tally {calls} --policy {policy}")
    # Quitting the inspector early stops the agent, which is no failure.
    return 0 if is_watched and proxy.returncode > 128 else proxy.returncode


if __name__ == "__main__":
    sys.exit(main())
