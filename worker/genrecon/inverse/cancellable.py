"""Runs a long factorisation in a child process, because a call into LAPACK cannot be interrupted."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import torch

from genrecon.operators.cancelling import CANCELLED

T = TypeVar("T")


def in_child_process(function: Callable[[torch.Tensor], T], matrix: torch.Tensor) -> T:
    """`function(matrix)`, for a module's own function. Raises `CancelledError` soon after `CANCELLED`."""
    cancelled = CANCELLED.get() or threading.Event()
    if cancelled.is_set():
        raise CancelledError
    with TemporaryDirectory(prefix="genrecon-") as folder:
        file = Path(folder, "call")
        torch.save((function, matrix, torch.get_num_threads()), file)
        command = [sys.executable, "-P", "-m", __name__, str(file)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as child:
            while child.poll() is None:
                if cancelled.wait(0.02):
                    child.kill()
                    raise CancelledError
        if child.returncode == -signal.SIGKILL:  # The kernel's answer to a lack of memory.
            raise MemoryError
        if child.returncode:
            raise RuntimeError(f"the process that factors A ended with status {child.returncode}")
        answer: T | Exception = torch.load(file, weights_only=False)
    if isinstance(answer, Exception):
        raise answer
    return answer


def _main(file: Path) -> None:
    def end_with_the_parent() -> None:
        os.read(0, 1)  # Returns when the parent's end of the pipe closes.
        os._exit(1)

    threading.Thread(target=end_with_the_parent, daemon=True).start()
    function, matrix, threads = torch.load(file, weights_only=False)
    file.unlink()
    torch.set_num_threads(threads)
    try:
        torch.save(function(matrix), file)
    except Exception as error:
        torch.save(error, file)


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
