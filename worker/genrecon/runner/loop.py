"""The engine's thread: takes orders, advances the batch, and leaves outcomes for the courier."""

import logging
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from typing import TYPE_CHECKING

from genrecon.jobs.leases import Leaseholder, connect
from genrecon.runner.courier import Courier
from genrecon.runner.desk import Desk
from genrecon.schema.base import InputError

if TYPE_CHECKING:
    from genrecon.engine import Engine
    from genrecon.priors.registry import Registry

log = logging.getLogger(__name__)

LOOK_FOR_MODELS = 2.0


class Runner:
    """`lease`, `grace` and `hang_timeout` are in seconds; see `genrecon worker --help`."""

    def __init__(self, redis_url: str, lease: float, grace: float, hang_timeout: float) -> None:
        self._desk = Desk()
        self._worker = Leaseholder(connect(redis_url), lease)
        self._courier = Courier(self._worker, self._desk, hang_timeout)
        self._grace = grace
        self._stop_at = float("inf")
        self._awake = time.monotonic()

    def run(self, start: "Callable[[], tuple[Registry, Engine]]") -> None:
        """Work until SIGTERM or SIGINT. `start` is called once the worker shows as starting."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        self._courier.start()
        crashed = True
        try:
            registry, engine = start()
            self._warm(registry, engine)
            self._work(registry, engine)
            crashed = False
        finally:
            self._courier.close(blamed=crashed)
        engine.close()

    def _on_signal(self, number: int, frame: object) -> None:
        desk = self._desk
        if desk.phase == "starting":
            sys.exit(0)
        self._stop_at = time.monotonic() + (self._grace if desk.phase == "working" else 0)
        desk.phase = "stopping"
        desk.orders.put(None)

    def _warm(self, registry: "Registry", engine: "Engine") -> None:
        for manifest in registry.manifests():
            try:
                engine.warm(manifest.name)
            except InputError:
                pass  # The registry has logged it, and lists it no more.
            except Exception:
                # One model's fault stops no other; its own jobs will fail with the cause.
                log.exception("a model failed its first run", extra={"model": manifest.name})
        desk = self._desk
        self._awake = time.monotonic()
        desk.pulse = lambda: max(self._awake, engine.pulse)
        desk.rows, desk.manifests, desk.phase = engine.rows, registry.manifests(), "working"
        desk.bell.set()
        log.info("ready", extra={"worker": self._worker.name, "device": engine.device, "rows": engine.rows})

    def _work(self, registry: "Registry", engine: "Engine") -> None:
        desk = self._desk
        look_at = report_at = 0.0
        while (now := time.monotonic()) < self._stop_at and (engine.busy or desk.phase == "working"):
            if not self._courier.alive:
                raise RuntimeError("the thread that talks to Redis has died")
            if now >= look_at:
                registry.refresh()
                desk.manifests, look_at = registry.manifests(), now + LOOK_FOR_MODELS
            self._take_orders(engine)
            outcomes = engine.advance() if engine.busy else []
            desk.outcomes.extend(outcomes)
            desk.rows, desk.has_memory, desk.chain_steps = (
                engine.rows,
                engine.has_memory(),
                engine.chain_steps,
            )
            desk.fill = engine.fill if engine.busy else 0.0
            if not engine.busy:
                report_at = 0.0
            elif time.monotonic() >= report_at:
                desk.progress = engine.progress()
                report_at = time.monotonic() + 0.1 + 0.002 * len(desk.progress)
                desk.bell.set()
            if outcomes:
                desk.bell.set()

    def _take_orders(self, engine: "Engine") -> None:
        """An idle engine waits here, and that counts as a sign of life."""
        idle = not engine.busy
        with suppress(Empty):
            order = self._desk.orders.get(block=idle, timeout=0.25)
            while True:
                if order is not None and order.request is not None:
                    engine.submit(order.key, order.request, order.matrix)
                elif order is not None:
                    engine.cancel(order.key)
                order = self._desk.orders.get_nowait()
        if idle:
            self._awake = time.monotonic()
