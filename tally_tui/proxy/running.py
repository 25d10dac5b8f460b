"""How long the proxy lives: as long as a command, or until it is stopped."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from tally_engine.reading import located

_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


async def run_command(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """The command's status, as a shell would give it."""

    def pass_on(number: int) -> None:
        # Ctrl+C has reached the command already, and many take a second one as "quit now".
        if number != signal.SIGINT or not _is_in_foreground():
            child.send_signal(number)

    # The loop runs no handler before the next await, so a signal that comes during the start is passed on too.
    _on_stop(pass_on)
    with located(command[0]):
        child = subprocess.Popen(command, env=environment_with(variables), close_fds=False)
    status = await asyncio.to_thread(child.wait)
    return status if status >= 0 else 128 - status


async def until_stopped(announce: Callable[[], None]) -> None:
    stopped = asyncio.Event()
    _on_stop(lambda _: stopped.set())
    announce()
    await stopped.wait()


def environment_with(variables: Mapping[str, str]) -> dict[str, str]:
    """A forward proxy cannot reach this machine's loopback, so the command must go around it."""
    environment = {**os.environ, **variables}
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
        earlier = environment.get("no_proxy") or environment.get("NO_PROXY")
        exempt = "*" if earlier == "*" else ",".join(filter(None, (earlier, "127.0.0.1")))
        environment |= {"no_proxy": exempt, "NO_PROXY": exempt}
    return environment


def _on_stop(handle: Callable[[int], None]) -> None:
    loop = asyncio.get_running_loop()
    for number in _STOPS:
        # Under nohup a signal is ignored, and must stay so.
        if signal.getsignal(number) is not signal.SIG_IGN:
            with suppress(NotImplementedError):
                loop.add_signal_handler(number, handle, number)


def _is_in_foreground() -> bool:
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
