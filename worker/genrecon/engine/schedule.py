"""Decides whose work runs next. There is no tensor here."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

# Seconds after which a turn ends at the next pause.
TURN = 0.02
# A turn longer than this, in seconds, is taken for an accident such as a first compilation.
LONGEST_EXPECTED = 1.0
# On one turn in this many the oldest job leads, so that a stream of short jobs cannot starve a long one.
OLDEST_EVERY = 8
# A job with this many times the leader's work left counts as long beside it.
LONG = 8


class FairShare(Generic[K]):
    """Fair queueing: whoever would have had the least time after their turn goes next.

    So a long turn begins only once the others are that far ahead. A newcomer starts level with the least.
    """

    def __init__(self) -> None:
        self._seconds: dict[K, float] = {}
        self._turn: dict[K, float] = {}  # about the longest of its recent turns in company

    def keep(self, waiting: Iterable[K], waited: float = 1e-9) -> None:
        """Forgets all but these. A newcomer is credited with the seconds that it may have `waited`."""
        known = {key: self._seconds.get(key) for key in waiting}
        least = min((seconds for seconds in known.values() if seconds is not None), default=0.0)
        self._seconds = {
            key: -waited if seconds is None else seconds - least for key, seconds in known.items()
        }
        self._turn = {key: self._turn.get(key, 0.0) for key in known}

    def next(self, among: Iterable[K]) -> K:
        return min(among, key=lambda key: self._seconds[key] + self._turn[key])

    def charge(self, key: K, seconds: float) -> None:
        self._seconds[key] += seconds
        if len(self._seconds) > 1:
            self._turn[key] = max(min(seconds, LONGEST_EXPECTED), 0.9 * self._turn[key])


class Claim(NamedTuple):
    """On a batch."""

    owner: str
    size: int
    work: float  # of the whole job
    work_left: float


def choose(waiting: Sequence[T], claim: Callable[[T], Claim], room: int, owner: str, turn: int) -> list[T]:
    """One batch for `owner`, from those waiting (oldest first). The job with least work left leads.

    Every row slows the whole batch, so long jobs, and each other owner, get only a small part of it.
    """
    claims = [(item, claim(item)) for item in waiting]
    if turn % OLDEST_EVERY < OLDEST_EVERY - 1:
        claims.sort(key=lambda pair: pair[1].work_left)
    claims.sort(key=lambda pair: pair[1].owner != owner)
    (first, leader), *others = claims
    chosen, spare, free = [first], max(leader.size, room // 8), room - leader.size
    taken: Counter[str] = Counter()
    for item, other in others:
        guest = other.owner != owner or other.work_left > LONG * leader.work
        if other.size <= (min(free, spare - taken[other.owner]) if guest else free):
            chosen.append(item)
            free -= other.size
            taken[other.owner] += other.size * guest
    return chosen
