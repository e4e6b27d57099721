"""A worker's side of Redis: it registers, claims jobs under a lease, and ends them while it holds that."""

import math
import os
import secrets
import socket
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import orjson
from redis import Redis
from redis.backoff import NoBackoff
from redis.exceptions import RedisError
from redis.retry import Retry
from rq.serializers import JSONSerializer
from rq.utils import now
from rq.worker import SimpleWorker

from genrecon.jobs import ledger
from genrecon.jobs.blobs import Blob, BlobReader, BlobWriter
from genrecon.schema.manifest import Manifest


@dataclass(frozen=True)
class Claim:
    id: str
    attempt: int
    queue: str
    owner: str
    rows: int
    """How much of a worker's room it takes: its chains, or its size in MiB if that is more."""
    result_bytes: int
    model_hash: str
    """Of the model that it was accepted for; empty if unknown."""
    request: Blob
    uploads: tuple[Blob, ...]

    @property
    def key(self) -> str:
        """Unlike the id, it differs when the same worker takes a job again."""
        return f"{self.id}:{self.attempt}"

    def was_accepted_for(self, model_hash: str) -> bool:
        return self.model_hash in ("", model_hash)


@dataclass(frozen=True)
class Ending:
    claim: Claim
    error_code: str
    """Empty for a success."""
    payload: bytes | Blob
    """The result as `.npz`, whole or staged; or the error's message."""
    warnings: Sequence[str] = ()
    """The codes of the result's warnings."""


def connect(url: str) -> Redis:
    """Without retries: a claim that is sent twice takes twice the work."""
    ledger.check_url(url)
    return Redis.from_url(url, retry=Retry(NoBackoff(), 0), socket_timeout=30)


class Leaseholder(SimpleWorker):
    """An RQ worker that holds many jobs at once. It never forks, and never calls a job's function."""

    def __init__(self, connection: Redis, lease: float) -> None:
        host = socket.gethostname()
        name = f"{host}-{os.getpid()}-{secrets.token_hex(3)}"
        super().__init__(
            [], name, connection=connection, serializer=JSONSerializer, worker_ttl=30, prepare_for_work=False
        )
        self.hostname, self.pid, self.birth_date = host, os.getpid(), now()
        self.lease = lease
        self.channel = f"genrecon:{self.key}"
        self._script = connection.register_script(ledger.SCRIPT)
        self._manifests: dict[str, str] = {}

    def _call(self, operation: str, *raw: bytes, **named: Any) -> Any:
        named |= {"worker": self.name, "lease": round(self.lease * 1000)}
        return self._script(args=ledger.arguments(operation, named, *raw))

    def offer(self, manifests: Iterable[Manifest]) -> None:
        """Serve these models from the next beat on."""
        self._manifests = {manifest.name: manifest.model_dump_json() for manifest in manifests}
        names = [name for model in self._manifests for name in ledger.queues_of(model)]
        self.queues = [self.queue_class(name, self.connection, serializer=JSONSerializer) for name in names]

    def beat(self, held: Sequence[Claim], **record: str | float) -> list[Claim]:
        """Renew the registration and these leases. Returns those that were lost."""
        self.last_heartbeat = now()
        lost = self._call(
            "beat",
            record={name: str(value) for name, value in (self.serialize() | record).items()},
            models=self._manifests,
            held=[(claim.id, claim.attempt) for claim in held],
        )
        return [held[position] for position in lost]

    def claim(
        self, rooms: Mapping[str, int], held: Iterable[Claim], busy: bool
    ) -> tuple[list[tuple[Claim, bytes]], list[str]]:
        """Jobs with the first chunks of their requests, and the queues that still hold some.

        Each owner may have a queue's room in rows, with what is `held`, so none waits behind another.
        """
        rows = {queue: Counter[str]() for queue in rooms}
        for claim in held:
            rows.get(claim.queue, Counter())[claim.owner] += claim.rows
        jobs, left = self._call("claim", rooms=[(name, rooms[name], rows[name]) for name in rooms], busy=busy)
        return list(map(_claim, jobs)), [queue.decode() for queue in left]

    def read(self, blob: Blob, first: bytes = b"") -> bytes:
        return BlobReader(
            blob.size, first, lambda index: self._call("chunk", key=blob.key, index=index)
        ).read()

    def writer(self) -> BlobWriter:
        return BlobWriter(lambda key, index, chunk: self._call("stage", chunk, key=key, index=index))

    def report(self, progress: Iterable[tuple[Claim, float, float | None]]) -> None:
        reports = [
            (claim.id, claim.attempt, f"{fraction:.4f}", f"{loss:.7g}" if _finite(loss) else "")
            for claim, fraction, loss in progress
        ]
        self._call("progress", reports=reports)

    def finish(self, endings: Sequence[Ending], busy: bool) -> list[bool]:
        """Whether each was stored. It is not once the job has been canceled or given to another worker."""
        outcomes, payloads = [], []
        for ending in endings:
            claim, payload = ending.claim, ending.payload
            staged = isinstance(payload, Blob) and payload
            outcomes.append((claim.id, claim.attempt, ending.error_code, " ".join(ending.warnings), staged))
            payloads.append(b"" if isinstance(payload, Blob) else payload)
        stored = self._call("finish", *payloads, outcomes=outcomes, busy=busy)
        return [bool(flag) for flag in stored]

    def sweep(self) -> list[str]:
        return [lost.decode() for lost in self._call("sweep")]

    def leave(self, held: Sequence[Claim], blamed: bool) -> None:
        """Unregister and hand these jobs back. `blamed` counts it against them, as a crash does."""
        self._call("leave", held=[(claim.id, claim.attempt) for claim in held], blamed=blamed)


def _claim(reply: list[Any]) -> tuple[Claim, bytes]:
    job_id, attempt, queue, owner, rows, result_bytes, model_hash, blobs, first = reply
    request, *uploads = (Blob(key.decode(), size) for key, size in blobs)
    names = job_id.decode(), attempt, queue.decode(), owner.decode()
    return Claim(*names, rows, result_bytes, model_hash.decode(), request, tuple(uploads)), first


def _finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def ready_on_this_host(url: str) -> bool:
    """For a container's health check."""
    script = connect(url).register_script(ledger.SCRIPT)
    try:
        workers = orjson.loads(script(args=ledger.arguments("survey", {})))["workers"].values()
    except RedisError:
        return False
    return any(w["hostname"] == socket.gethostname() and w["state"] in ledger.READY for w in workers)
