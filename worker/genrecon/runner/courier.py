"""The worker's Redis traffic, on threads of its own so that the device never waits for it."""

import faulthandler
import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from pydantic import ValidationError
from redis.exceptions import RedisError

from genrecon.jobs.leases import Claim, Ending, Leaseholder
from genrecon.jobs.ledger import READY, SUSPECT, WORK
from genrecon.runner.desk import Desk, Order
from genrecon.schema.arrays import Array, read_npy
from genrecon.schema.base import InputError
from genrecon.schema.manifest import Manifest
from genrecon.schema.request import Request

if TYPE_CHECKING:
    from genrecon.engine import Progress

log = logging.getLogger(__name__)

# Batches of rows held for each queue: one that runs, and one to refill it without a round trip.
PREFETCH = 2
# While the engine has work, news gathers for this long, so that one round trip serves many jobs.
GATHER = 0.01
UNREADABLE = b"this worker cannot read the stored request; run the API and the workers at one version"


class Courier:
    def __init__(self, worker: Leaseholder, desk: Desk, hang_timeout: float) -> None:
        self._worker, self._desk, self._hang_timeout = worker, desk, hang_timeout
        self._held: dict[str, Claim] = {}
        self._unopened: deque[tuple[Claim, bytes]] = deque()
        self._endings: list[Ending] = []
        self._news: deque[str] = deque()
        self._waiting: set[str] = set()  # queues that may hold jobs
        self._offered: Sequence[Manifest] = ()
        self._reported: Mapping[str, Progress] = {}
        self._last_beat = (0.0, 0)  # the time, and the chain steps by then
        self._beat_now = self._closing = self._blamed = False
        # Jobs that are held share one copy of a matrix, and the last two stay for the jobs to come.
        self._matrices = WeakValueDictionary[str, Array]()
        self._matrix = lru_cache(maxsize=2)(self._fetch_matrix)
        self._thread = threading.Thread(target=self._run, name="courier", daemon=True)

    def start(self) -> None:
        threading.Thread(target=self._listen, name="listener", daemon=True).start()
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def close(self, blamed: bool) -> None:
        """Store what has ended and hand back the rest. Without Redis, the leases lapse instead."""
        self._blamed, self._closing = blamed, True
        self._desk.bell.set()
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
                    self._desk.bell.set()
            time.sleep(0.2)

    def _run(self) -> None:
        reachable, armed = True, 0.0
        while not self._closing:
            self._desk.bell.clear()
            if self._state() not in ("starting", "stalled") and time.monotonic() > armed + 1:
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
            self._desk.bell.wait(0.25)
            if len(self._held) > 1 + len(self._desk.outcomes):
                time.sleep(GATHER)
        with suppress(RedisError):
            self._finish()
            self._worker.leave(list(self._held.values()), self._blamed)
            for claim in self._held.values():
                log.info("handed back", extra={"job": claim.id})

    def _state(self) -> str:
        if time.monotonic() - self._desk.pulse() > self._worker.lease:
            return "stalled"
        if self._desk.phase != "working":
            return self._desk.phase
        return "busy" if self._held else "idle"

    def _beat(self) -> None:
        now, state, desk = time.monotonic(), self._state(), self._desk
        offer = desk.manifests if state in READY else ()
        (then, steps_then), steps = self._last_beat, desk.chain_steps
        due = now - then >= min(1, self._worker.lease / 4)
        if not (due or self._beat_now or offer != self._offered):
            return
        self._beat_now = False
        self._worker.offer(offer)
        record = {"rate": round((steps - steps_then) / (now - then))} if due else {}
        held = list(self._held.values())
        for claim in self._worker.beat(held, state=state, fill=desk.fill, chain_steps=steps, **record):
            log.info("dropped: canceled, overdue or given to another worker", extra={"job": claim.id})
            del self._held[claim.key]
            desk.orders.put(Order(claim.key))
        self._offered = offer
        # Messages can be lost, so every queue gets a look now and then.
        self._waiting = set(self._worker.queue_names())
        if due:
            self._last_beat = now, steps
            for job_id in self._worker.sweep():
                log.warning("lease lapsed", extra={"job": job_id})

    def _report(self) -> None:
        progress, before = self._desk.progress, self._reported
        if progress is before:
            return
        moved = [(key, now) for key, now in progress.items() if key in self._held and now != before.get(key)]
        if moved:
            self._worker.report((self._held[key], now.fraction, now.loss) for key, now in moved)
        self._reported = progress

    def _rooms(self) -> dict[str, int]:
        rows = Counter[str]()
        for claim in self._held.values():
            rows[claim.queue] += claim.rows
        has_suspect = any(queue.endswith(f":{SUSPECT}") for queue in rows)
        # Short of memory, each queue still gets one job in, so that none starves.
        most = PREFETCH * self._desk.rows if self._desk.has_memory else 1
        rooms = {
            queue: int(not has_suspect) if queue.endswith(f":{SUSPECT}") else most - rows[queue]
            for queue in self._worker.queue_names()
            if queue in self._waiting
        }
        return {queue: room for queue, room in rooms.items() if room > 0}

    def _claim(self) -> None:
        while self._news:
            self._waiting.add(self._news.popleft())
        if self._state() in READY and self._waiting and (rooms := self._rooms()):
            jobs, left = self._worker.claim(rooms, busy=bool(self._held))
            self._waiting = self._waiting.difference(rooms).union(left)
            self._held.update((claim.key, claim) for claim, _ in jobs)
            self._unopened.extend(jobs)
        while self._unopened:
            claim, stored = self._unopened[0]
            if claim.key in self._held:
                self._open(claim, stored)
            self._unopened.popleft()

    def _fetch_matrix(self, key: str) -> Array:
        matrix = self._matrices.get(key)
        if matrix is None:
            matrix = self._matrices[key] = read_npy(self._worker.matrix(key))
        return matrix

    def _open(self, claim: Claim, stored: bytes) -> None:
        try:
            request = Request.model_validate_json(stored)
            matrix = self._matrix(claim.matrix_key) if claim.matrix_key else None
        except (ValidationError, InputError):
            self._endings.append(Ending(claim, "unreadable", UNREADABLE))
            return
        self._desk.orders.put(Order(claim.key, request, matrix, claim.queue))
        log.info("started", extra={"job": claim.id, "attempt": claim.attempt})

    def _finish(self) -> None:
        while self._desk.outcomes:
            outcome = self._desk.outcomes.popleft()
            claim = self._held.get(outcome.key)
            if claim and outcome.error is not None:
                self._endings.append(Ending(claim, outcome.error.code, str(outcome.error).encode()))
            elif claim and outcome.result is not None:
                self._endings.append(Ending(claim, "", outcome.result.to_npz()))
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
