"""Threads for host work, such as factoring an operator."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from threading import Event
from typing import Any
from weakref import WeakKeyDictionary

from genrecon.inverse.cancellable import CANCELLED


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
        """Work that has begun ends only if it is a long factorisation."""
        future.cancel()
        self._cancelled[future].set()

    def close(self) -> None:
        for pool, _ in self._pools.values():
            pool.shutdown(cancel_futures=True)
