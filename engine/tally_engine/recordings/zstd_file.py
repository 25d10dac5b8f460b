"""A Zstandard file, read as `gzip.GzipFile` reads its own. Codex compresses its older logs so."""

import io
from typing import Any, BinaryIO

from zstandard import ZstdDecompressor, ZstdError

#: The library's own reader takes a file that was cut short for a whole one, and this one has no limit on its output.
#: So it is fed little at a time: this much can stand for 32 MiB.
_FED_BYTES = 1024


class ZstdFile(io.RawIOBase):
    """Damage is an `EOFError`."""

    _frame: Any
    _ready: memoryview
    _position: int

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._rewind()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        assert whence == io.SEEK_SET
        if offset < self._position:
            self._rewind()
        while self._position < offset and self.read(min(offset - self._position, 2**18)):
            pass
        return self._position

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            data = (self._frame.unused_data if self._frame.eof else b"") or self._stream.read(_FED_BYTES)
            if self._frame.eof:
                if not data:
                    return 0
                self._frame = ZstdDecompressor().decompressobj()
            if not data:
                raise EOFError
            try:
                self._ready = memoryview(self._frame.decompress(data))
            except ZstdError:
                raise EOFError from None
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        self._position += size
        return size

    readinto1 = readinto

    def _rewind(self) -> None:
        self._stream.seek(0)
        self._frame = ZstdDecompressor().decompressobj()
        self._ready, self._position = memoryview(b""), 0
