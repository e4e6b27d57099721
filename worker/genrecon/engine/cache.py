"""A least-recently-used cache with a bound on its bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar

# A stream of fresh seeds should not fill the whole bound with matrices that nobody asks for again.
MOST_ENTRIES = 48


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


V = TypeVar("V", bound=Sized)


class Cache(Generic[V]):
    """Safe to use from several threads.

    The newest entry stays even if it is over the bound, unless `strict`.
    """

    def __init__(self, limit: int, strict: bool = False) -> None:
        self._limit, self._strict = limit, strict
        self._entries: OrderedDict[Hashable, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return sum(size for _, size in self._entries.values())

    def find(self, key: Hashable) -> V | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def get(self, key: Hashable, make: Callable[[], V]) -> V:
        if (value := self.find(key)) is not None:
            return value
        value = make()
        size = value.nbytes
        with self._lock:
            if size <= self._limit or not self._strict:
                value = self._entries.setdefault(key, (value, size))[0]
            while len(self._entries) > 1 and (len(self._entries) > MOST_ENTRIES or self.nbytes > self._limit):
                self._entries.popitem(last=False)
        return value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
