"""What the engine's thread and the bridge's pass to each other."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import TYPE_CHECKING

from genrecon.jobs.leases import Claim, Ending
from genrecon.schema.arrays import Upload
from genrecon.schema.manifest import Manifest
from genrecon.schema.request import Request

if TYPE_CHECKING:
    from genrecon.engine import Outcome, Progress


@dataclass(frozen=True)
class Order:
    """Start this job or, without a request, drop it."""

    claim: Claim
    request: Request | None = None
    uploads: Sequence[Upload] = ()


@dataclass
class WorkerState:
    """Each plain field has one writer, which replaces it whole, so no lock is needed."""

    orders: SimpleQueue[Order | None] = field(default_factory=SimpleQueue)
    outcomes: "deque[Outcome]" = field(default_factory=deque)
    endings: deque[Ending] = field(default_factory=deque)
    """Of jobs that the engine was not given."""
    wakeup: threading.Event = field(default_factory=threading.Event)
    """Wakes the bridge."""

    phase: str = "starting"
    """Then `working`, then `stopping`."""
    pulse: Callable[[], float] = time.monotonic
    manifests: Sequence[Manifest] = ()
    rows: int = 0
    has_memory: bool = True
    progress: "Mapping[str, Progress]" = field(default_factory=dict)
    fill: float = 0.0
    chain_steps: int = 0
