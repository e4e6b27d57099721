"""The engine's thread: takes orders, advances the batch, and leaves outcomes for the bridge."""

import ctypes
import gc
import logging
import platform
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from typing import TYPE_CHECKING

from genrecon.jobs.leases import Ending, Leaseholder, connect
from genrecon.runner.admission import Admission
from genrecon.runner.bridge import RedisBridge
from genrecon.runner.state import Order, WorkerState
from genrecon.runner.transfers import REPLACED

if TYPE_CHECKING:
    from genrecon.engine import Engine
    from genrecon.priors.registry import Registry

log = logging.getLogger(__name__)

LOOK_FOR_MODELS = 2.0
REPORT_EVERY = 0.1
M_ARENA_MAX = -8
# Of the budget, for the libraries and the model that a first job loads, and for the heap's fragments.
OVERHEAD = 2**28
# An upload is held as it came, in double precision, and on the device.
UPLOAD_COPIES = 4
TOO_LARGE = (
    "the job needs about {:.0f} MB, and this worker has {:.0f} MB for jobs (--memory); send fewer or smaller "
    "images, fewer measurements or draws, or measure blocks with sensing.block"
)


class Runner:
    """`lease`, `grace` and `hang_timeout` are in seconds; see `genrecon worker --help`."""

    def __init__(self, redis_url: str, lease: float, grace: float, hang_timeout: float) -> None:
        self._state = WorkerState()
        self._worker = Leaseholder(connect(redis_url), lease)
        self._bridge = RedisBridge(self._worker, self._state, hang_timeout)
        self._grace = grace
        self._stop_at = float("inf")
        self._awake = self._report_at = 0.0

    def run(self, start: "Callable[[], tuple[Registry, Engine]]") -> None:
        """Work until SIGTERM or SIGINT. `start` is called once the worker shows as starting.

        The engine is not closed: that would wait for threads whose jobs have been handed back.
        """
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        if platform.libc_ver()[0] == "glibc":
            # With an arena for each thread, what one thread frees is of no use to another.
            ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
        self._bridge.start()
        crashed = True
        try:
            registry, engine = start()
            self._announce(registry, engine)
            self._work(registry, engine)
            crashed = False
        finally:
            self._bridge.close(blamed=crashed)

    def _on_signal(self, number: int, frame: object) -> None:
        state = self._state
        if state.phase == "starting":
            sys.exit(0)
        self._stop_at = time.monotonic() + (self._grace if state.phase == "working" else 0)
        state.phase = "stopping"
        state.orders.put(None)

    def _announce(self, registry: "Registry", engine: "Engine") -> None:
        """No weights are read yet: the engine loads a model for its first job."""
        gc.freeze()  # A full collection would walk all of torch, and stop the batch meanwhile.
        state = self._state
        self._awake = time.monotonic()
        state.pulse = lambda: max(self._awake, engine.pulse)
        state.rows, state.manifests, state.phase = engine.rows, registry.manifests(), "working"
        state.wakeup.set()
        log.info("ready", extra={"worker": self._worker.name, "device": engine.device, "rows": engine.rows})

    def _work(self, registry: "Registry", engine: "Engine") -> None:
        state = self._state
        look_at, admission = 0.0, Admission(engine.memory - min(OVERHEAD, engine.memory // 4))
        while (now := time.monotonic()) < self._stop_at and (engine.busy or state.phase == "working"):
            if not self._bridge.alive:
                raise RuntimeError("the thread that talks to Redis has died")
            if now >= look_at:
                registry.refresh()
                state.manifests, look_at = registry.manifests(), now + LOOK_FOR_MODELS
            self._take_orders(registry, engine, admission)
            _submit(admission.admit(), engine)
            if engine.busy:
                self._advance(engine, admission)
            state.rows, state.has_memory = engine.rows, not admission.waiting

    def _take_orders(self, registry: "Registry", engine: "Engine", admission: Admission) -> None:
        """An idle engine waits here, and that counts as a sign of life."""
        idle = not (engine.busy or admission.waiting)
        with suppress(Empty):
            order = self._state.orders.get(block=idle, timeout=0.25)
            while True:
                if order is not None and order.request is None:
                    admission.remove(order.claim.key)
                    engine.cancel(order.claim.key)
                elif order is not None and (refusal := _offer(order, registry, engine, admission)):
                    self._state.endings.append(refusal)
                    self._state.wakeup.set()
                order = self._state.orders.get_nowait()
        if idle:
            self._awake = time.monotonic()
            self._report_at = self._awake + REPORT_EVERY
            self._state.fill = 0.0

    def _advance(self, engine: "Engine", admission: Admission) -> None:
        state, outcomes = self._state, engine.advance()
        for outcome in outcomes:
            admission.remove(outcome.key)
        state.outcomes.extend(outcomes)
        state.fill, state.chain_steps = engine.fill, engine.chain_steps
        report = engine.busy and time.monotonic() >= self._report_at
        if report:
            state.progress = engine.progress()
            self._report_at = time.monotonic() + REPORT_EVERY + 0.002 * len(state.progress)
        if outcomes or report:
            state.wakeup.set()


def _offer(order: Order, registry: "Registry", engine: "Engine", admission: Admission) -> Ending | None:
    """Gives the job to `admission`, or returns why this worker cannot run it."""
    claim, request = order.claim, order.request
    assert request is not None

    def holds_its_model() -> bool:
        return any(m.name == request.model and claim.was_accepted_for(m.hash) for m in registry.manifests())

    if not holds_its_model():
        registry.refresh()  # Another worker may have seen a new folder first.
    if not holds_its_model():
        return Ending(claim, "invalid", REPLACED)
    needed = (
        engine.bytes_for(request) + claim.request.size + UPLOAD_COPIES * sum(b.size for b in claim.uploads)
    )
    if needed > admission.capacity:
        return Ending(
            claim, "out_of_memory", TOO_LARGE.format(needed / 1e6, admission.capacity / 1e6).encode()
        )
    admission.add(order, needed)
    return None


def _submit(orders: list[Order], engine: "Engine") -> None:
    for order in orders:
        assert order.request is not None
        engine.submit(order.claim.key, order.request, *order.uploads, owner=order.claim.owner)
