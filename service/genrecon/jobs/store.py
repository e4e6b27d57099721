"""The API's side of Redis: submit, read, wait, cancel, and uploaded matrices."""

import asyncio
import hashlib
import secrets
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

import orjson
import rq.job
from pydantic import BaseModel
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import TimeoutError as RedisTimeoutError
from rq.serializers import JSONSerializer

from genrecon.jobs import ledger
from genrecon.jobs.watch import Watcher
from genrecon.schema.arrays import Array, read_npy
from genrecon.schema.base import InputError
from genrecon.schema.job import Job, Status, StoredMatrix, Timings
from genrecon.schema.limits import MIB, Limits, result_bytes, work
from genrecon.schema.manifest import Manifest
from genrecon.schema.request import Request
from genrecon.schema.sensing import Matrix

CONNECTIONS = 16
# Seconds until Redis counts as down: for most calls, and for those that may carry hundreds of megabytes.
PATIENCE, BULK_PATIENCE = 5, 120
# RQ's name for the work, for its tools to show. Nothing imports it.
FUNCTION = "genrecon.engine.Engine.reconstruct"
NO_MATRIX = "sensing.id: you have no such matrix, or it has expired; upload it with POST /matrices"

STATUS: dict[str, Status] = {
    "queued": "queued",
    "started": "running",
    "finished": "succeeded",
    "failed": "failed",
    "canceled": "canceled",
}


class Refused(Exception):
    """The ledger's no. `code` says why."""

    def __init__(self, code: str) -> None:
        self.code = code


class WorkerRecord(BaseModel):
    state: str
    hostname: str
    fill: float = 0
    chain_steps: int = 0
    rate: float = 0


class ModelRecord(BaseModel):
    manifest: str
    workers: int


class Survey(BaseModel):
    """The whole service at one instant."""

    workers: dict[str, WorkerRecord]
    models: dict[str, ModelRecord]
    queues: dict[str, int]
    running: int
    stats: dict[str, int]
    buckets: list[float]
    spare_memory: float


class JobStore:
    """`owner` stands for an API key: nothing of one owner is visible to another."""

    def __init__(self, url: str, limits: Limits, disk: Path | None = None) -> None:
        ledger.check_url(url)
        # One more try at once mends a connection that went stale; an outage is the caller's to report.
        retry = Retry(NoBackoff(), 1, supported_errors=(RedisConnectionError,))
        pool = BlockingConnectionPool.from_url(
            url, max_connections=CONNECTIONS, timeout=PATIENCE, socket_timeout=BULK_PATIENCE, retry=retry
        )
        self.redis = Redis.from_pool(pool)
        self.watcher = Watcher(self.redis)
        self._script = self.redis.register_script(ledger.SCRIPT)
        self._limits, self._disk = limits, disk

    async def _call(self, operation: str, *raw: bytes | str, bulk: bool = False, **named: Any) -> Any:
        try:
            async with asyncio.timeout(BULK_PATIENCE if bulk else PATIENCE):
                return await self._script(args=ledger.arguments(operation, named, *raw))
        except TimeoutError:
            raise RedisTimeoutError("Redis did not answer in time") from None

    def disk_full(self) -> bool:
        return self._disk is not None and shutil.disk_usage(self._disk).free < self._limits.min_free_disk

    async def submit(self, owner: str, request: Request, manifest: Manifest, key: str | None = None) -> Job:
        """Queue a checked request. A repeat under the same idempotency `key` gives the first job."""
        matrix = request.sensing if isinstance(request.sensing, Matrix) else None
        images, m = request.measurements.shape
        if matrix is not None:
            matrix.check_uploads([(await self.stored_matrix(owner, matrix.id)).shape], request.image_shape, m)
        record = rq.job.Job.create(
            FUNCTION,
            connection=cast(Any, self.redis),
            serializer=JSONSerializer,
            description=f"{request.sampler.name} on {request.model}",
            timeout=self._limits.job_deadline,
            result_ttl=self._limits.result_ttl,
        )
        record.enqueued_at = record.created_at
        fields = [part for pair in record.to_dict().items() if pair[1] for part in pair]
        reply = await self._call(
            "submit",
            # Seeded here, so that a job that runs again after a fault gives the same result.
            request.seeded().model_dump_json(),
            *fields,
            bulk=request.measurements.nbytes > MIB,
            id=secrets.token_hex(16),
            owner=owner,
            model=request.model,
            queue=ledger.queue_for(request.model, work(request, manifest)),
            rows=images * request.sampler.chains,
            reserved=result_bytes(request, manifest),
            matrix=matrix and matrix.id,
            repeat_key=None if key is None else _digest(key),
            digest=None if key is None else _digest(request.model_dump_json()),
            max_queue=self._limits.max_queue,
            disk_full=self.disk_full(),
        )
        return _job(reply)

    async def get(self, owner: str, job_id: str, wait: float = 0) -> Job:
        """The job once it has ended, or as it is after `wait` seconds."""
        return (await self._read(owner, job_id, wait, with_result=False))[0]

    async def result(self, owner: str, job_id: str, wait: float = 0) -> tuple[Job, bytes | None]:
        """The same, with its result as `.npz` if it has succeeded."""
        return await self._read(owner, job_id, wait, with_result=True)

    async def _read(
        self, owner: str, job_id: str, wait: float, with_result: bool
    ) -> tuple[Job, bytes | None]:
        end = time.monotonic() + wait
        with self.watcher.watch(job_id) as changed:
            while True:
                reply, stored = await self._call(
                    "read", bulk=with_result, owner=owner, id=job_id, with_result=with_result
                )
                job, left = _job(reply), end - time.monotonic()
                if job.ended or self.watcher.closing or left <= 0:
                    return job, stored
                await changed(left)

    async def recent(self, owner: str, limit: int) -> list[Job]:
        return [_job(reply) for reply in await self._call("list", owner=owner, limit=limit)]

    async def remove(self, owner: str, job_id: str, keep: bool) -> Job | None:
        """Cancel a live job. Delete an ended one, unless `keep`, and return None."""
        reply = await self._call("remove", owner=owner, id=job_id, keep=keep)
        return _job(reply) if reply else None

    async def upload(self, owner: str, matrix: StoredMatrix, npy: bytes) -> None:
        m, n = matrix.shape
        limits = {"ttl": self._limits.matrix_ttl, "max_matrices": self._limits.max_matrices}
        named = {"owner": owner, "id": matrix.id, "m": m, "n": n, "disk_full": self.disk_full()}
        _accepted(await self._call("upload", npy, bulk=True, **named, **limits))

    async def _matrix_fields(self, owner: str, matrix_id: str, *fields: str) -> list[bytes]:
        values: list[bytes] = await self._call(
            "matrix", bulk="npy" in fields, owner=owner, id=matrix_id, fields=fields
        )
        if not values[0]:
            raise InputError(NO_MATRIX)
        return values

    async def stored_matrix(self, owner: str, matrix_id: str) -> StoredMatrix:
        m, n = await self._matrix_fields(owner, matrix_id, "m", "n")
        return StoredMatrix(id=matrix_id, shape=(int(m), int(n)))

    async def matrix(self, owner: str, matrix_id: str) -> Array:
        return read_npy(*await self._matrix_fields(owner, matrix_id, "npy"))

    async def remove_matrix(self, owner: str, matrix_id: str) -> None:
        _accepted(await self._call("remove_matrix", owner=owner, id=matrix_id))

    async def survey(self) -> Survey:
        return Survey.model_validate_json(await self._call("survey"))

    async def sweep(self) -> list[str]:
        """End overdue jobs and requeue abandoned ones, whose ids are returned."""
        return [lost.decode() for lost in await self._call("sweep", patience=self._limits.no_worker_timeout)]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _accepted(reply: bytes) -> dict[str, Any]:
    record: dict[str, Any] = orjson.loads(reply)
    if "refused" in record:
        raise Refused(record["refused"])
    return record


def _job(reply: bytes) -> Job:
    record = _accepted(reply)
    created, started, ended = (int(record.get(name, 0)) / 1000 for name in ("created", "started", "ended"))
    status = STATUS[record["status"]]
    return Job(
        id=record["id"],
        model=record["model"],
        status=status,
        progress=1.0 if status == "succeeded" else record.get("progress", 0.0),
        loss=record.get("loss"),
        error=record.get("error"),
        error_code=record.get("error_code"),
        note=f"no live worker holds the model {record['model']}" if record["unserved"] else None,
        attempts=record.get("attempts", 0),
        worker=record.get("worker_name"),
        timings=Timings(
            created_at=datetime.fromtimestamp(created, UTC),
            started_at=datetime.fromtimestamp(started, UTC) if started else None,
            ended_at=datetime.fromtimestamp(ended, UTC) if ended else None,
            expires_at=datetime.fromtimestamp(ended + int(record["result_ttl"]), UTC) if ended else None,
            queued_seconds=round(started - created, 3) if started else None,
            run_seconds=round(ended - started, 3) if started and ended else None,
        ),
    )
