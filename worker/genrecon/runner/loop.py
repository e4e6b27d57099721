"""The engine's thread: takes orders, advances the batch, and leaves outcomes for the bridge."""

import gc
import logging
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from typing import TYPE_CHECKING

from genrecon.jobs.leases import Claim, Ending, Leaseholder, connect
from genrecon.runner.bridge import RedisBridge
from genrecon.runner.state import Order, WorkerState
from genrecon.runner.transfers import REPLACED

if TYPE_CHECKING:
    from genrecon.engine import Engine
    from genrecon.priors.registry import Registry

log = logging.getLogger(__name__)

LOOK_FOR_MODELS = 2.0
REPORT_EVERY = 0.1


class Runner:
    """`lease`, `grace` and `hang_timeout` are in seconds; see `genrecon worker --help`."""

    def __init__(self, redis_url: str, lease: float, grace: float, hang_timeout: float) -> None:
        self._state = WorkerState()
        self._worker = Leaseholder(connect(redis_url), lease)
        self._bridge = RedisBridge(self._worker, self._state, hang_timeout)
        self._grace = grace
        self._stop_at = float("inf")
        self._awake = self._report_at = 0.0
        self._backlog: dict[str, Order] = {}  # claimed, and waiting for memory
        self._admitted: dict[str, tuple[str, str]] = {}  # the queue and owner of each job in the engine

    def run(self, start: "Callable[[], tuple[Registry, Engine]]") -> None:
        """Work until SIGTERM or SIGINT. `start` is called once the worker shows as starting."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        self._bridge.start()
        crashed = True
        try:
            registry, engine = start()
            self._announce(registry, engine)
            self._work(registry, engine)
            crashed = False
        finally:
            self._bridge.close(blamed=crashed)
        engine.close()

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
        look_at = 0.0
        while (now := time.monotonic()) < self._stop_at and (engine.busy or state.phase == "working"):
            if not self._bridge.alive:
                raise RuntimeError("the thread that talks to Redis has died")
            if now >= look_at:
                registry.refresh()
                state.manifests, look_at = registry.manifests(), now + LOOK_FOR_MODELS
            self._take_orders(engine)
            self._admit(registry, engine)
            if engine.busy:
                self._advance(engine)
            state.rows, state.has_memory = engine.rows, engine.has_memory() and not self._backlog

    def _take_orders(self, engine: "Engine") -> None:
        """An idle engine waits here, and that counts as a sign of life."""
        idle = not (engine.busy or self._backlog)
        with suppress(Empty):
            order = self._state.orders.get(block=idle, timeout=0.25)
            while True:
                if order is not None and order.request is not None:
                    self._backlog[order.claim.key] = order
                elif order is not None:
                    self._backlog.pop(order.claim.key, None)
                    self._admitted.pop(order.claim.key, None)
                    engine.cancel(order.claim.key)
                order = self._state.orders.get_nowait()
        if idle:
            self._awake = time.monotonic()
            self._report_at = self._awake + REPORT_EVERY
            self._state.fill = 0.0

    def _admit(self, registry: "Registry", engine: "Engine") -> None:
        """Jobs enter while the memory budget lasts. Past it, one of each owner and queue, so none starves."""
        served = set(self._admitted.values()) if self._backlog else set()
        for key, order in list(self._backlog.items()):
            line = order.claim.queue, order.claim.owner
            if order.request is None or (line in served and not engine.has_memory()):
                continue
            del self._backlog[key]
            if _holds_its_model(registry, order.claim, order.request.model):
                engine.submit(key, order.request, *order.uploads, owner=order.claim.owner)
                self._admitted[key] = line
                served.add(line)
            else:
                self._state.endings.append(Ending(order.claim, "invalid", REPLACED))
                self._state.wakeup.set()

    def _advance(self, engine: "Engine") -> None:
        state, outcomes = self._state, engine.advance()
        for outcome in outcomes:
            del self._admitted[outcome.key]
        state.outcomes.extend(outcomes)
        state.fill, state.chain_steps = engine.fill, engine.chain_steps
        report = engine.busy and time.monotonic() >= self._report_at
        if report:
            state.progress = engine.progress()
            self._report_at = time.monotonic() + REPORT_EVERY + 0.002 * len(state.progress)
        if outcomes or report:
            state.wakeup.set()


def _holds_its_model(registry: "Registry", claim: Claim, name: str) -> bool:
    def holds() -> bool:
        return any(each.name == name and claim.was_accepted_for(each.hash) for each in registry.manifests())

    if not holds():
        registry.refresh()  # Another worker may have seen a new folder first.
    return holds()
