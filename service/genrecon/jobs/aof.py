"""Tells a torn last write in the embedded Valkey's append-only files from a loss of acknowledged data.

Valkey loads a file that was cut anywhere as if only its last write were torn. So the sizes that the files
are known to have reached are recorded beside them, where a backup takes them along.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path

import orjson

from genrecon.schema.base import InputError

log = logging.getLogger(__name__)

BLOCK = 2**20


class AppendOnlyFiles:
    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "appendonlydir"
        self._record = self._folder / "written.json"
        self._seen: dict[str, int] = {}
        self._recorded: dict[str, int] = {}

    def check(self) -> None:
        """Before Valkey starts: mend a torn last write, and raise `InputError` if more is missing."""
        written: dict[str, int] = {}
        with suppress(FileNotFoundError, orjson.JSONDecodeError):
            written = orjson.loads(self._record.read_bytes())
        for path in self._folder.glob("*.incr.aof"):
            size = _size_without_zeros(path)
            if size < written.get(path.name, 0):
                raise InputError(
                    f"--data-dir: {path} has lost data: it holds {size} of the {written[path.name]} bytes "
                    f"that were written, so jobs and results are missing. Restore {self._folder} from a "
                    f"backup, or delete {self._record} to go on with what is left"
                )
            if size < path.stat().st_size:
                log.warning("dropping zeros at the end of an append-only file", extra={"file": path})
                os.truncate(path, size)

    def record(self, synced: bool = False) -> None:
        """Unless all is `synced`, record the sizes that the call before saw, which are on disk by now."""
        with suppress(OSError):  # Valkey may be rewriting the files, or the disk may be full.
            before = self._seen
            self._seen = {path.name: path.stat().st_size for path in self._folder.glob("*.incr.aof")}
            before = self._seen if synced else before
            if before and before != self._recorded:
                new = self._record.with_suffix(".new")
                new.write_bytes(orjson.dumps(before))
                new.replace(self._record)
                self._recorded = before


def _size_without_zeros(path: Path) -> int:
    """A power cut can leave zeros where the last write should be. Every whole command ends in a newline."""
    with path.open("rb") as file:
        for start in reversed(range(0, path.stat().st_size, BLOCK)):
            file.seek(start)
            if kept := len(file.read(BLOCK).rstrip(b"\0")):
                return start + kept
    return 0
