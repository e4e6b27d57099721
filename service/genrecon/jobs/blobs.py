"""Large byte strings in Redis, as files that move one chunk at a time. See `lua/blobs.lua`."""

import io
import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

# With Redis's header this fills 1 MiB, one of its allocator's size classes.
CHUNK = 2**20 - 64


class Blob(NamedTuple):
    key: str
    size: int


class Gone(Exception):
    """What was being read has been deleted, or has expired."""


def staging_key() -> str:
    return f"genrecon:staged:{secrets.token_hex(16)}"


def chunks_of(parts: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    """The same bytes in pieces of `CHUNK`, and a shorter last one."""
    pending = b""
    for part in parts:
        view = memoryview(part).cast("B")
        while len(pending) + len(view) >= CHUNK:
            taken = CHUNK - len(pending)
            yield pending + view[:taken]
            pending, view = b"", view[taken:]
        pending += view
    if pending:
        yield pending


class BlobWriter(io.RawIOBase):
    """`stage(key, index, chunk)` stores one chunk."""

    def __init__(self, stage: Callable[[str, int, bytes], object]) -> None:
        self._stage, self._key, self._size, self._pending = stage, staging_key(), 0, b""

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        pending, self._pending = self._pending, b""
        for chunk in chunks_of([pending, data]):
            if len(chunk) == CHUNK:
                self._send(chunk)
            else:
                self._pending = chunk
        return memoryview(data).nbytes

    def finish(self) -> Blob:
        self._send(self._pending)
        return Blob(self._key, self._size)

    def _send(self, chunk: bytes) -> None:
        self._stage(self._key, self._size // CHUNK, chunk)
        self._size += len(chunk)


class BlobReader(io.BufferedIOBase):
    """A seekable file that holds one chunk at a time. `fetch(index)` gives a chunk."""

    def __init__(self, size: int, first: bytes, fetch: Callable[[int], bytes | None]) -> None:
        self.size, self._fetch = size, fetch
        self._position, self._start, self._chunk = 0, 0, first

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        end = self.size if size is None or size < 0 else min(self.size, self._position + size)
        data = io.BytesIO()
        while self._position < end:
            if not 0 <= self._position - self._start < len(self._chunk):
                index = self._position // CHUNK
                self._start, self._chunk = index * CHUNK, self._fetch(index) or b""
            piece = memoryview(self._chunk)[self._position - self._start : end - self._start]
            if not piece:
                raise Gone
            self._position += data.write(piece)
        return data.getvalue()
