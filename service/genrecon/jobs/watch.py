"""One subscription for a whole API process, so that waiting clients cost no Redis connections."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from redis.asyncio import Redis
from redis.exceptions import RedisError

from genrecon.jobs.ledger import ENDED, PROGRESS

# Messages can be lost, so a waiter looks for itself this often.
LOOK_AGAIN = 3.0


class Watcher:
    def __init__(self, redis: Redis) -> None:
        self.closing = False
        self._redis = redis
        # For each job, its waiters and whether each wants to hear of progress.
        self._waiters: dict[str, dict[asyncio.Event, bool]] = {}

    @contextmanager
    def watch(self, job_id: str, progress: bool = False) -> Iterator[Callable[[float], Awaitable[None]]]:
        """Gives `changed(seconds)`, which returns when the job may have changed since its last return."""
        event = asyncio.Event()

        async def changed(seconds: float) -> None:
            timer = asyncio.get_running_loop().call_later(min(seconds, LOOK_AGAIN), event.set)
            await event.wait()
            timer.cancel()
            event.clear()

        waiters = self._waiters.setdefault(job_id, {})
        waiters[event] = progress
        try:
            yield changed
        finally:
            del waiters[event]
            if not waiters:
                del self._waiters[job_id]

    def close(self) -> None:
        """Let every waiter answer now."""
        self.closing = True
        self._wake(list(self._waiters), everyone=True)

    def _wake(self, job_ids: list[str], everyone: bool) -> None:
        for job_id in job_ids:
            for event, wants_progress in self._waiters.get(job_id, {}).items():
                if everyone or wants_progress:
                    event.set()

    async def run(self) -> None:
        while True:
            with suppress(RedisError):
                async with self._redis.pubsub() as subscription:
                    await subscription.subscribe(ENDED, PROGRESS)
                    while True:
                        message = await subscription.get_message(timeout=30)
                        if message is None:
                            await subscription.ping()
                        elif message["type"] == "subscribe":
                            self._wake(list(self._waiters), everyone=True)
                        elif message["type"] == "message":
                            self._wake(message["data"].decode().split(), message["channel"] == ENDED.encode())
            await asyncio.sleep(0.2)
