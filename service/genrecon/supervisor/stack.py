"""Redis, the API and workers as the children of one process: what `serve` and `soak` run."""

import fcntl
import socket
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from genrecon.jobs import embedded
from genrecon.jobs.aof import AppendOnlyFiles
from genrecon.schema.base import InputError
from genrecon.supervisor.listener import url_of
from genrecon.supervisor.processes import GENRECON, Child, environment


class Stack(ExitStack):
    """Add Redis first: on exit, the children stop in the reverse order."""

    def __init__(self, redis_url: str = "", output: IO[bytes] | None = None) -> None:
        super().__init__()
        self.redis_url, self.url = redis_url, ""
        self.children: list[Child] = []
        self._output = output
        self._files: AppendOnlyFiles | None = None
        self._record_at = 0.0

    def tend(self) -> None:
        """Call it several times a second: it restarts what has died, and notes what Redis has written."""
        for child in self.children:
            child.revive()
        if self._files is not None and time.monotonic() > self._record_at:
            self._files.record()
            self._record_at = time.monotonic() + 1

    def add(self, child: Child) -> Child:
        child.output = self._output
        self.children.append(child.start())
        self.callback(child.stop)
        return child

    def add_redis(self, folder: Path, memory: int | None = None, binary: str | None = None) -> Child:
        folder = folder.expanduser().resolve()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = self.enter_context((folder / "lock").open("w"))
        except OSError as error:
            raise InputError(f"--data-dir: cannot write to {folder}: {error.strerror}") from None
        _acquire(lock, folder)
        files = AppendOnlyFiles(folder)
        files.check()
        path = embedded.socket_path(folder, Path(self.enter_context(tempfile.TemporaryDirectory())))
        self.redis_url = embedded.url_of(path)
        # The server inherits the lock, so the folder stays taken for as long as it writes there.
        command = embedded.command(folder, path, memory, binary)
        self.callback(self._record_the_end)
        child = self.add(Child("redis", command, fds=[lock.fileno()], umask=0o077, patience=60))
        while child.process.poll() is None and not _listens(path):
            time.sleep(0.01)
        self._files = files
        return child

    def _record_the_end(self) -> None:
        if self._files is not None and self.children[0].process.returncode == 0:
            self._files.record(synced=True)

    def add_worker(self, arguments: Sequence[str], patience: float = 20) -> Child:
        env = environment(redis_url=self.redis_url)
        return self.add(Child("worker", [*GENRECON, "worker", *arguments], env, patience=patience))

    def add_api(self, listener: socket.socket, arguments: Sequence[str], keys: Sequence[str] = ()) -> Child:
        """The socket stays open here, so clients wait for a restarted API instead of being refused."""
        self.url, fd = url_of(listener), listener.fileno()
        env = environment(redis_url=self.redis_url, api_keys=",".join(keys))
        return self.add(Child("api", [*GENRECON, "api", f"--fd={fd}", *arguments], env, [fd]))


def _listens(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def _acquire(lock: IO[str], folder: Path) -> None:
    # A server whose parent was killed needs a moment to close its files.
    for _ in range(30):
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.1)
    raise InputError(f"--data-dir: another genrecon is using {folder}; stop it, or choose another folder")
