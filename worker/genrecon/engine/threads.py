"""Threads for host work, such as factoring an operator."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class OwnerThreads:
    """Each owner has one thread while it has work, so its work, even if cancelled, delays only its own."""

    def __init__(self) -> None:
        self._pools: dict[str, tuple[ThreadPoolExecutor, Future[None]]] = {}

    def submit(self, owner: str, function: Callable[[], Any]) -> Future[Any]:
        for name in [name for name, (_, idle) in self._pools.items() if idle.done() and name != owner]:
            self._pools.pop(name)[0].shutdown(wait=False)
        pool = self._pools[owner][0] if owner in self._pools else ThreadPoolExecutor(1, "genrecon")
        future = pool.submit(function)
        self._pools[owner] = pool, pool.submit(lambda: None)
        return future

    def close(self) -> None:
        for pool, _ in self._pools.values():
            pool.shutdown(cancel_futures=True)
