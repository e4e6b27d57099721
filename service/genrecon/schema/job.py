"""What the service answers about jobs, models and itself."""

from datetime import datetime
from typing import Any, Literal

from genrecon.schema.result import Report

Status = Literal["queued", "running", "succeeded", "failed", "canceled"]
ENDED: tuple[Status, ...] = ("succeeded", "failed", "canceled")


class Timings(Report):
    """Null until it has happened."""

    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None
    expires_at: datetime | None = None
    """When an ended job and its result are forgotten."""
    queued_seconds: float | None = None
    run_seconds: float | None = None


class Job(Report):
    id: str
    model: str
    status: Status
    progress: float
    """From 0 to 1."""
    loss: float | None = None
    """The latest loss F that the worker reported."""
    error: str | None = None
    """Why it failed, and what to change."""
    error_code: str | None = None
    note: str | None = None
    """Why it is waiting, if not just for its turn."""
    warnings: tuple[str, ...] = ()
    """The codes of its result's warnings; the result has their messages."""
    attempts: int = 0
    """How many times a worker has taken it."""
    worker: str | None = None
    timings: Timings

    @property
    def ended(self) -> bool:
        return self.status in ENDED


class ModelInfo(Report):
    name: str
    description: str
    shape: tuple[int, int, int] | None
    """Channels, height, width; null for a model with no generator, which takes any size."""
    latent: int | None
    workers: int
    """How many live workers hold it."""


class SamplerInfo(Report):
    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of the request's `sampler`."""
    optimiser: bool = False
    """It seeks one best latent, so its stored states are not draws from the posterior."""


class StoredMatrix(Report):
    id: str
    """A hash of the content, for the field of `sensing` that takes the array."""
    shape: tuple[int, ...]
    size: int = 0
    """The bytes that it takes."""


class Health(Report):
    status: Literal["ready", "starting", "no-worker", "no-redis", "full"]
    detail: str
    workers: int = 0
    """How many are ready."""
    queued: int = 0
    running: int = 0


class Problem(Report):
    """An error, as RFC 9457 has it."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    """The field, the cause and the remedy."""
    code: str
    """A stable name for the cause."""
