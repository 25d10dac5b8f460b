"""Appending calls to a capture."""

import os
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import Any, BinaryIO

import msgspec

from tally_engine.errors import FormatError, InputError
from tally_engine.recordings.call import Call
from tally_engine.recordings.capture import BARE, HEADER, Line, check_header, compact_json, parse_line, whole_lines
from tally_engine.recordings.capture_history import History

_ID_DIGITS = 12
_END_BYTES = 4096
_HIDDEN = "(not recorded)"


class CaptureWriter:
    """Appends to the capture at `path`, which it creates if need be. Threads and processes may share the file.

    A file that cannot be written, or that holds anything else, is an `InputError`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._name = os.fspath(path)
        self._path = os.path.abspath(path)
        self._lock = threading.Lock()
        self._history = History()
        #: How far the file was read, and the bytes just before that, which tell whether it is still the same file.
        self._offset, self._end = 0, b""
        self.check()

    def check(self) -> None:
        """Raise now what `append` would raise on opening the file."""
        with self._opened():
            pass

    def append(self, call: Call) -> None:
        """`call.request` is plain JSON. Its `place` is not stored."""
        with self._opened() as file:
            line = self._line(call)
            fields = msgspec.to_builtins(line)
            line.id = fields["id"] = sha256(compact_json(fields)).hexdigest()[:_ID_DIGITS]
            file.write(compact_json(fields) + b"\n")

    def _line(self, call: Call) -> Line:
        stored = self._history.stored
        if isinstance(call.request, dict):
            request = {name: stored(name, _without_keys(name, value)) for name, value in call.request.items()}
        else:
            request = stored(BARE, list(call.request))
        return Line(
            id="",
            time=call.time,
            format=call.format,
            model=call.model,
            status=call.status,
            usage=call.usage,
            fit=call.fit,
            request=request,
        )

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        """Opened anew for each call, so that the file may be removed or emptied while a program runs."""
        try:
            if os.path.exists(self._path) and not stat.S_ISREG(os.stat(self._path).st_mode):
                raise InputError(f"{self._name} is not a regular file")
            # Root could write to it all the same.
            if os.path.exists(self._path) and not os.stat(self._path).st_mode & 0o222:
                raise InputError(f"{self._name} is read-only")
            with self._lock, open(self._path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                if sys.platform != "win32":
                    import fcntl

                    fcntl.flock(file, fcntl.LOCK_EX)
                self._catch_up(file)
                yield file
        except OSError as error:
            raise InputError(f"{self._name}: {(error.strerror or str(error)).lower()}") from None

    def _catch_up(self, file: BinaryIO) -> None:
        """Learn the lines that were added, and leave the file ready for another."""
        file.seek(self._offset - len(self._end))
        if not self._offset or file.read(len(self._end)) != self._end:
            self._start(file)
        size = file.seek(0, os.SEEK_END)
        file.seek(size - 1)
        if file.read(1) != b"\n":
            # A writer was killed. Its half line must not spoil the next.
            file.write(b"\n")
            file.flush()
        file.seek(self._offset)
        for data, size in whole_lines(file):
            with suppress(FormatError):
                self._history.learn(parse_line(data or b""))
            self._offset, self._end = self._offset + size, (data or b"")[-_END_BYTES:]

    def _start(self, file: BinaryIO) -> None:
        file.seek(0)
        if first := file.readline(len(HEADER) * 2):
            try:
                check_header(first, 1)
            except FormatError as error:
                raise InputError(f"{self._name} exists, and no call can be added to it: {error}") from None
        else:
            file.write(HEADER)
            file.flush()
        with suppress(PermissionError):
            os.chmod(self._path, 0o600)
        self._history, self._offset, self._end = History(), 0, b""


def _without_keys(name: str, value: Any) -> Any:
    """A credential may be among an SDK's arguments, or in a body, for an MCP server that the provider is to call."""
    if name in ("api_key", "extra_headers", "extra_query"):
        return _HIDDEN
    if name in ("tools", "mcp_servers") and isinstance(value, list):
        return [_server(item) if _is_server(name, item) else item for item in value]
    return value


def _is_server(name: str, item: Any) -> bool:
    return isinstance(item, dict) and (name == "mcp_servers" or item.get("type") == "mcp")


def _server(item: dict[str, Any]) -> dict[str, Any]:
    secret = ("authorization", "authorization_token", "headers", "server_url", "url")
    return {key: _HIDDEN if key in secret else value for key, value in item.items()}
