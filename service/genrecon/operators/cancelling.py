"""Lets long work on a thread end soon after its job is cancelled."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextvars import ContextVar

# Whoever runs a job's work on a thread sets this to the event that cancels it.
CANCELLED: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)
# Numbers that are handled between two looks at that event.
PIECE = 2**20


def pieces(count: int, each: int) -> Iterator[slice]:
    """Cuts `count` items of `each` numbers into short pieces. Raises `CancelledError` between them."""
    step, cancelled = max(1, PIECE // each), CANCELLED.get()
    for first in range(0, count, step):
        if cancelled is not None and cancelled.is_set():
            raise CancelledError
        yield slice(first, min(count, first + step))
