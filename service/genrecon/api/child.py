"""Runs one call in a process of its own, which can be stopped and whose memory is bounded.

A small compressed file can unpack to any size, and a damaged one can crash the library that reads it.
"""

import asyncio
import os
import pickle
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from genrecon.schema.base import InputError

T = TypeVar("T")

MOST_BYTES, MOST_SECONDS = 4 * 2**30, 300
_REMEDY = "the command line has no such limit"


async def in_child(call: Callable[[], T]) -> T:
    """`call` must pickle. Its `InputError` is raised here, and cancelling this kills the process."""
    # The service's settings hold its keys.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GENRECON_")}
    env |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, env=env
    )
    try:
        async with asyncio.timeout(MOST_SECONDS):
            answer, _ = await child.communicate(pickle.dumps(call))
    except TimeoutError:
        raise InputError(f"the server gives this at most {MOST_SECONDS} seconds; {_REMEDY}") from None
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    if child.returncode:
        raise InputError("the server could not make sense of this input; its log has the cause")
    outcome: T | InputError = pickle.loads(answer)
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _serve() -> None:
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    answer, sys.stdout = sys.stdout.buffer, sys.stderr
    try:
        outcome = pickle.load(sys.stdin.buffer)()
    except InputError as error:
        outcome = InputError(str(error))
    except MemoryError:
        outcome = InputError(f"the server gives this at most {MOST_BYTES >> 30} GiB of memory; {_REMEDY}")
    pickle.dump(outcome, answer)


if __name__ == "__main__":
    _serve()
