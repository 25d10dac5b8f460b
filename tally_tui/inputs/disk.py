"""Reading users' files, within limits, and remembering which ones mattered."""

import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from tally_engine import TallyError

STDIN = Path("-")
MOST_FILE_BYTES = 256 * 2**20
MOST_BYTES_IN_ALL = 2**30
MOST_SEGMENTS = 200_000
# Two saves can share a timestamp, and some file systems count in steps of two seconds.
_SETTLED_AFTER_NS = 2 * 10**9


class InputError(TallyError):
    """Something that the user gave cannot be used. The message names its place."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place`, unless it is None, in front of any error of ours or of the operating system."""
    prefix = "" if place is None else f"{place}: "
    try:
        yield
    except TallyError as error:
        raise InputError(str(error) if str(error).startswith(prefix) else f"{prefix}{error}") from error
    except OSError as error:
        raise InputError(f"{prefix}{(error.strerror or str(error)).lower()}") from error


def shown(path: Path) -> str:
    """`path` for a message: from the working directory, if it lies below that."""
    if path == STDIN:
        return "standard input"
    return str(path.relative_to(Path.cwd()) if path.is_absolute() and path.is_relative_to(Path.cwd()) else path)


def decode(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: this is not UTF-8; save the file as UTF-8") from None


def check_segment_count(segments: int) -> None:
    if segments > MOST_SEGMENTS:
        raise InputError(f"more than {MOST_SEGMENTS:,} segments, which is the limit")


@dataclass(frozen=True)
class Interest:
    """The files that a reading depended on, and the folders whose entries it listed."""

    files: frozenset[Path] = frozenset()
    folders: frozenset[Path] = frozenset()


@dataclass(frozen=True)
class _Content:
    data: bytes
    #: None if the file may have changed again without its status showing it.
    signature: tuple[int, ...] | None


class Disk:
    """A file that has not changed is not read again, and comes back as the very same bytes."""

    def __init__(self) -> None:
        self._contents: dict[Path, _Content] = {}
        self._streams: dict[Path, bytes] = {}
        self._files: set[Path] = set()
        self._folders: set[Path] = set()
        self._counted: set[Path] = set()
        self._total = 0

    @property
    def interest(self) -> Interest:
        return Interest(frozenset(self._files), frozenset(self._folders))

    def begin(self) -> None:
        """Start a new reading, and forget the files that the last one did not use."""
        self._contents = {path: content for path, content in self._contents.items() if path in self._files}
        self._files, self._folders, self._counted, self._total = set(), set(), set(), 0

    def is_stream(self, path: Path) -> bool:
        """Whether `path` was a pipe, which cannot be read a second time."""
        return path in self._streams

    def read(self, path: Path) -> bytes:
        if path in self._streams:
            return self._streams[path]
        with located(shown(path)):
            if path == STDIN:
                return self._streams.setdefault(path, _read_within_limit(sys.stdin.buffer))
            counted = path in self._counted
            self._counted.add(path)
            self._files.add(path)
            data = self._read_file(path)
            self._total += 0 if counted else len(data)
            if self._total > MOST_BYTES_IN_ALL:
                raise InputError(f"with this file the inputs pass the limit of {MOST_BYTES_IN_ALL >> 20:,} MiB in all")
            return data

    def read_from(self, path: Path, offset: int, size: int | None = None) -> bytes:
        """A part of a file, which is not remembered: a log is too large to keep twice."""
        if path == STDIN or not os.path.isfile(path):
            return self.read(path)[offset:][:size]
        self._files.add(path)
        with located(shown(path)), path.open("rb") as file:
            _check_size(os.fstat(file.fileno()).st_size)
            file.seek(offset)
            return file.read(size)

    def identity(self, path: Path) -> object:
        """What changes when the file is replaced by another."""
        with located(shown(path)):
            return None if self.is_stream(path) else path.stat().st_ino

    def read_if_present(self, path: Path) -> bytes:
        self._files.add(path)
        return self.read(path) if path.is_file() else b""

    def entries(self, folder: Path) -> list[os.DirEntry[str]]:
        self._folders.add(folder)
        with located(shown(folder)), os.scandir(folder) as entries:
            return list(entries)

    def _read_file(self, path: Path) -> bytes:
        status = path.stat()
        signature = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        known = self._contents.get(path)
        if known and known.signature == signature:
            return known.data
        _check_size(status.st_size)
        settled = time.time_ns() - status.st_ctime_ns > _SETTLED_AFTER_NS
        with path.open("rb") as file:
            if not stat.S_ISREG(status.st_mode):
                self._files.discard(path)
                return self._streams.setdefault(path, _read_within_limit(file))
            data = file.read()
        _check_size(len(data))
        data = known.data if known and known.data == data else data
        self._contents[path] = _Content(data, signature if settled else None)
        return data


def _read_within_limit(stream: BinaryIO) -> bytes:
    data = stream.read(MOST_FILE_BYTES + 1)
    _check_size(len(data))
    return data


def _check_size(size: int) -> None:
    if size > MOST_FILE_BYTES:
        raise InputError(f"larger than the limit of {MOST_FILE_BYTES >> 20} MiB")
