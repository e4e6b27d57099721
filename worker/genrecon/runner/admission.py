"""Which of a worker's claimed jobs enter the engine, so that together they stay within its memory."""

from collections import Counter
from typing import NamedTuple

from genrecon.runner.state import Order

# The first job of a line does not wait for memory if it needs less than this share. The budget keeps room
# for two such jobs.
SMALL = 1 / 32


class _Entry(NamedTuple):
    order: Order
    nbytes: int

    @property
    def line(self) -> tuple[str, str]:
        return self.order.claim.queue, self.order.claim.owner


class Admission:
    """Jobs enter in the order in which they were claimed, while they fit.

    Beyond the first job of each of its lines, an owner gets only half of the memory.
    """

    def __init__(self, memory: int) -> None:
        self.capacity = round(memory * (1 - 2 * SMALL))
        self._small = memory * SMALL
        self._waiting: dict[str, _Entry] = {}
        self._running: dict[str, tuple[tuple[str, str], int]] = {}  # each job's line and charge

    @property
    def waiting(self) -> bool:
        return bool(self._waiting)

    def add(self, order: Order, nbytes: int) -> None:
        """`nbytes` must be within `capacity`."""
        self._waiting[order.claim.key] = _Entry(order, nbytes)

    def remove(self, key: str) -> None:
        self._waiting.pop(key, None)
        self._running.pop(key, None)

    def admit(self) -> list[Order]:
        if not self._waiting:
            return []
        lines, held = {line for line, _ in self._running.values()}, Counter[str]()
        for (_, owner), charge in self._running.values():
            held[owner] += charge
        admitted, draining = [], False
        for key, entry in list(self._waiting.items()):
            first, owner = entry.line not in lines, entry.order.claim.owner
            charge = 0 if first and entry.nbytes <= self._small else entry.nbytes
            if not first and held[owner] + charge > self.capacity / 2:
                continue
            if charge and (draining or held.total() + charge > self.capacity):
                draining = True  # Later jobs do not pass it, or a large job could wait for ever.
                continue
            lines.add(entry.line)
            held[owner] += charge
            self._running[key] = entry.line, charge
            admitted.append(self._waiting.pop(key).order)
        return admitted
