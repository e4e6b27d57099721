"""Threads for host work, such as factoring an operator."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from functools import partial
from threading import Event
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch

from genrecon.engine.job import Compute, JobSteps
from genrecon.operators.cancelling import CANCELLED

T = TypeVar("T")


class OwnerThreads:
    """Each owner has one thread while it has work, so its work, even if cancelled, delays only its own."""

    def __init__(self) -> None:
        self._pools: dict[str, tuple[ThreadPoolExecutor, Future[None]]] = {}
        self._cancelled = WeakKeyDictionary[Future[Any], Event]()

    def submit(self, owner: str, function: Callable[[], Any]) -> Future[Any]:
        for name in [name for name, (_, idle) in self._pools.items() if idle.done() and name != owner]:
            self._pools.pop(name)[0].shutdown(wait=False)
        pool = self._pools[owner][0] if owner in self._pools else ThreadPoolExecutor(1, "genrecon")
        cancelled, context = Event(), Context()
        context.run(CANCELLED.set, cancelled)
        future = pool.submit(context.run, function)
        self._cancelled[future] = cancelled
        self._pools[owner] = pool, pool.submit(lambda: None)
        return future

    def cancel(self, future: Future[Any]) -> None:
        """Work that has begun ends where it next looks at `CANCELLED`."""
        future.cancel()
        self._cancelled[future].set()

    def close(self) -> None:
        for pool, _ in self._pools.values():
            pool.shutdown(cancel_futures=True)


def on_a_thread(steps: JobSteps[T]) -> JobSteps[T]:
    """The same steps, with the work between two pauses done on the owner's thread.

    On a CPU, one product with a large image's operator takes as long as a small job.
    """

    @torch.no_grad()
    def resume(answer: Any) -> Any:
        try:
            return steps.send(answer)
        except StopIteration as end:
            return StopIteration(end.value)

    asked = None
    while True:
        asked = yield Compute(partial(resume, (yield asked)), heavy=True)
        if isinstance(asked, StopIteration):
            result: T = asked.value
            return result
