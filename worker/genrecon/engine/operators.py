"""Factored operators, cached within a memory bound."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

import torch

from genrecon.inverse.factored import Factored, factor
from genrecon.operators import array_id, build
from genrecon.schema.arrays import Array
from genrecon.schema.base import Shape
from genrecon.schema.sensing import Sensing

# A stream of fresh seeds should not fill the whole bound with matrices that nobody asks for again.
MOST_ENTRIES = 32


class OperatorCache:
    """Safe to use from several threads. Jobs with equal operators get the same object, and so share reads."""

    def __init__(self, device: torch.device, limit: int) -> None:
        self._device, self._limit = device, limit
        self._entries: OrderedDict[Hashable, Factored] = OrderedDict()
        self._building: dict[Hashable, threading.Lock] = {}
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return sum(entry.nbytes for entry in self._entries.values())

    def get(self, spec: Sensing, shape: Shape, m: int, *arrays: Array) -> Factored:
        key = (spec, shape, m, *map(array_id, arrays))
        with self._lock:
            building = self._building.setdefault(key, threading.Lock())
        try:
            with building:
                entry = self._entries.get(key) or factor(build(spec, shape, m, *arrays), self._device)
                self._remember(key, entry)
        finally:
            with self._lock:
                self._building.pop(key, None)
        return entry

    def _remember(self, key: Hashable, entry: Factored) -> None:
        with self._lock:
            if entry.nbytes <= self._limit:
                self._entries[key] = entry
                self._entries.move_to_end(key)
            while len(self._entries) > MOST_ENTRIES or self.nbytes > self._limit:
                self._entries.popitem(last=False)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
