"""The worker's Redis traffic, on threads of its own so that the device never waits for it."""

import faulthandler
import logging
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from redis.exceptions import RedisError

from genrecon.jobs.leases import Claim, Ending, Leaseholder
from genrecon.jobs.ledger import READY, SUSPECT, WORK
from genrecon.runner.state import Order, WorkerState
from genrecon.runner.transfers import Transfers
from genrecon.schema.manifest import Manifest

if TYPE_CHECKING:
    from genrecon.engine import Progress

log = logging.getLogger(__name__)

# Batches of rows held for each queue and owner: one that runs, and one to refill it without a round trip.
PREFETCH = 2
# While the engine has work, news gathers for this long, so that one round trip serves many jobs.
GATHER = 0.01


class RedisBridge:
    def __init__(self, worker: Leaseholder, state: WorkerState, hang_timeout: float) -> None:
        self._worker, self._state, self._hang_timeout = worker, state, hang_timeout
        self._held: dict[str, Claim] = {}
        self._endings: list[Ending] = []
        self._news: deque[str] = deque()
        self._waiting: set[str] = set()  # queues that may hold jobs
        self._offered: Sequence[Manifest] = ()
        self._reported: Mapping[str, Progress] = {}
        self._last_beat = (0.0, 0)  # the time, and the chain steps by then
        self._beat_now = self._closing = self._blamed = False
        self._transfers = Transfers(worker, lambda claim: claim.key in self._held, state.wakeup.set)
        self._thread = threading.Thread(target=self._run, name="bridge", daemon=True)

    def start(self) -> None:
        threading.Thread(target=self._listen, name="listener", daemon=True).start()
        self._transfers.thread.start()
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive() and self._transfers.thread.is_alive()

    def close(self, blamed: bool) -> None:
        """Store what has ended and hand back the rest. Without Redis, the leases lapse instead."""
        self._blamed, self._closing = blamed, True
        self._state.wakeup.set()
        self._thread.join(10)
        faulthandler.cancel_dump_traceback_later()

    def _listen(self) -> None:
        while not self._closing:
            with suppress(RedisError), self._worker.connection.pubsub() as subscription:
                subscription.subscribe(WORK, self._worker.channel)
                while not self._closing:
                    message = subscription.get_message(timeout=5)
                    if message is None:
                        subscription.ping()
                    elif message["type"] == "message" and message["channel"] == WORK.encode():
                        self._news.append(message["data"].decode())
                    elif message["type"] != "pong":
                        # One of our jobs was canceled, or we have just connected and missed what came.
                        self._beat_now = True
                    self._state.wakeup.set()
            time.sleep(0.2)

    def _run(self) -> None:
        reachable, armed = True, 0.0
        while not self._closing:
            self._state.wakeup.clear()
            if self._status() not in ("starting", "stalled") and time.monotonic() > armed + 1:
                # This watchdog needs no GIL. It prints where the process hangs and ends it.
                faulthandler.dump_traceback_later(self._hang_timeout + 1, exit=True)
                armed = time.monotonic()
            try:
                self._finish()
                self._beat()
                self._report()
                self._claim()
                reachable = True
            except RedisError as error:
                if reachable:
                    log.warning("waiting for Redis", extra={"cause": str(error)})
                reachable = False
                time.sleep(0.2)
            self._state.wakeup.wait(0.25)
            if len(self._held) > 1 + len(self._state.outcomes):
                time.sleep(GATHER)
        with suppress(RedisError):
            self._finish()
            self._worker.leave(list(self._held.values()), self._blamed)
            for claim in self._held.values():
                log.info("handed back", extra={"job": claim.id})

    def _status(self) -> str:
        if time.monotonic() - self._state.pulse() > self._worker.lease:
            return "stalled"
        if self._state.phase != "working":
            return self._state.phase
        return "busy" if self._held else "idle"

    def _beat(self) -> None:
        now, status, state = time.monotonic(), self._status(), self._state
        offer = state.manifests if status in READY else ()
        (then, steps_then), steps = self._last_beat, state.chain_steps
        due = now - then >= min(1, self._worker.lease / 4)
        if not (due or self._beat_now or offer != self._offered):
            return
        self._beat_now = False
        self._worker.offer(offer)
        record = {"rate": round((steps - steps_then) / (now - then))} if due else {}
        held = list(self._held.values())
        for claim in self._worker.beat(held, state=status, fill=state.fill, chain_steps=steps, **record):
            log.info("dropped: canceled, overdue or given to another worker", extra={"job": claim.id})
            del self._held[claim.key]
            state.orders.put(Order(claim))
        self._offered = offer
        # Messages can be lost, so every queue gets a look now and then.
        self._waiting = set(self._worker.queue_names())
        if due:
            self._last_beat = now, steps
            for job_id in self._worker.sweep():
                log.warning("lease lapsed", extra={"job": job_id})

    def _report(self) -> None:
        progress, before = self._state.progress, self._reported
        if progress is before:
            return
        moved = [(key, now) for key, now in progress.items() if key in self._held and now != before.get(key)]
        if moved:
            self._worker.report((self._held[key], now.fraction, now.loss) for key, now in moved)
        self._reported = progress

    def _rooms(self) -> dict[str, int]:
        """The rows that each owner may hold of the queues that may have jobs."""
        has_suspect = any(claim.queue.endswith(f":{SUSPECT}") for claim in self._held.values())
        # Short of memory, each owner still gets one job of each queue in, so that none starves.
        most = PREFETCH * self._state.rows if self._state.has_memory else 1
        rooms = {
            queue: int(not has_suspect) if queue.endswith(f":{SUSPECT}") else most
            for queue in self._worker.queue_names()
            if queue in self._waiting
        }
        return {queue: room for queue, room in rooms.items() if room > 0}

    def _claim(self) -> None:
        while self._news:
            self._waiting.add(self._news.popleft())
        if self._status() in READY and self._waiting and (rooms := self._rooms()):
            jobs, left = self._worker.claim(rooms, self._held.values(), busy=bool(self._held))
            self._waiting = self._waiting.difference(rooms).union(left)
            for claim, first in jobs:
                self._held[claim.key] = claim
                self._transfers.open(claim, first)
        self._collect()

    def _collect(self) -> None:
        self._transfers.run_small()
        while self._transfers.done:
            done = self._transfers.done.popleft()
            if isinstance(done, Ending):
                self._endings.append(done)
                self._state.wakeup.set()
            elif done.claim.key in self._held:
                self._state.orders.put(done)
                log.info("started", extra={"job": done.claim.id, "attempt": done.claim.attempt})

    def _finish(self) -> None:
        while self._state.outcomes:
            outcome = self._state.outcomes.popleft()
            if claim := self._held.get(outcome.key):
                self._transfers.store(claim, outcome)
        while self._state.endings:
            self._endings.append(self._state.endings.popleft())
        self._collect()
        if not self._endings:
            return
        stored = self._worker.finish(self._endings, busy=len(self._held) > len(self._endings))
        for ending, kept in zip(self._endings, stored, strict=True):
            self._held.pop(ending.claim.key, None)
            message = (
                ("failed" if ending.error_code else "succeeded") if kept else "ended too late; discarded"
            )
            log.info(message, extra={"job": ending.claim.id, "cause": ending.error_code or None})
        self._endings = []
