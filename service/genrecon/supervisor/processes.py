"""Child processes that are restarted when they die, and that do not outlive their parent."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

log = logging.getLogger(__name__)

# -P keeps the working directory off the import path.
GENRECON = (sys.executable, "-P", "-m", "genrecon.cli")
PR_SET_PDEATHSIG = 1


def _dies_with_parent() -> Callable[[], object] | None:
    # Linux ties the signal to the thread that started the child, so it must be the main one.
    if sys.platform != "linux" or threading.current_thread() is not threading.main_thread():
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM))


@dataclass
class Child:
    name: str
    command: Sequence[str]
    env: Mapping[str, str] | None = None
    fds: Sequence[int] = ()
    output: IO[bytes] | None = None
    umask: int = -1
    patience: float = 15
    """Seconds between SIGTERM and SIGKILL."""
    longest_stop: float = 30
    """Seconds that it may stay stopped by a signal before it is replaced."""
    process: subprocess.Popen[bytes] = field(init=False)
    _started: float = field(init=False, default=0)
    _last_running: float = field(init=False, default=0)
    _pause: float = field(init=False, default=0)
    _restart_at: float | None = field(init=False, default=None)

    def start(self) -> "Child":
        # In a session of its own, Ctrl-C reaches only the parent, which stops the children in order.
        self.process = subprocess.Popen(
            self.command,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=self.output,
            stderr=self.output,
            pass_fds=self.fds,
            start_new_session=True,
            umask=self.umask,
            preexec_fn=_dies_with_parent(),
        )
        self._started, self._restart_at = time.monotonic(), None
        return self

    def revive(self) -> None:
        """Restart it if it has died or stays stopped; after a growing pause if it keeps failing at once."""
        code, now = self.process.poll(), time.monotonic()
        if code is None:
            if not self._is_stopped():
                self._last_running = now
            elif now - max(self._started, self._last_running) > self.longest_stop:
                log.warning("killing a part that has been stopped", extra={"child": self.name})
                self.kill()
            return
        if self._restart_at is None:
            self._pause = min(10, 2 * self._pause + 0.25) if code > 0 and now - self._started < 20 else 0
            self._restart_at = now + self._pause
            log.warning("restarting", extra={"child": self.name, "exit_code": code})
        if now >= self._restart_at:
            self.start()

    def _is_stopped(self) -> bool:
        flags = os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT
        status = os.waitid(os.P_PID, self.process.pid, flags) if sys.platform == "linux" else None
        return status is not None and status.si_code == os.CLD_STOPPED

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)
        try:
            self.process.wait(self.patience)
        except subprocess.TimeoutExpired:
            self.kill()


def environment(**settings: str) -> dict[str, str]:
    """Ours, with only these GENRECON_* variables. Secrets go here: arguments are public."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GENRECON_")}
    return env | {f"GENRECON_{name.upper()}": value for name, value in settings.items()}
