"""What the engine's thread and the courier's pass to each other."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import TYPE_CHECKING

from genrecon.schema.arrays import Array
from genrecon.schema.manifest import Manifest
from genrecon.schema.request import Request

if TYPE_CHECKING:
    from genrecon.engine import Outcome, Progress


@dataclass(frozen=True)
class Order:
    """Start this job or, without a request, drop it."""

    key: str
    request: Request | None = None
    matrix: Array | None = None
    queue: str = ""


@dataclass
class Desk:
    """Each plain field has one writer, which replaces it whole, so no lock is needed."""

    orders: SimpleQueue[Order | None] = field(default_factory=SimpleQueue)
    outcomes: "deque[Outcome]" = field(default_factory=deque)
    bell: threading.Event = field(default_factory=threading.Event)
    """Wakes the courier."""

    phase: str = "starting"
    """Then `working`, then `stopping`."""
    pulse: Callable[[], float] = time.monotonic
    manifests: Sequence[Manifest] = ()
    rows: int = 0
    has_memory: bool = True
    progress: "Mapping[str, Progress]" = field(default_factory=dict)
    fill: float = 0.0
    chain_steps: int = 0
