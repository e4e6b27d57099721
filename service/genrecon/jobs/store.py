"""The API's side of Redis: submit, read, wait, cancel, and uploaded matrices."""

import asyncio
import hashlib
import math
import secrets
import shutil
import time
from collections.abc import Callable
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

from genrecon.jobs import inputs, ledger
from genrecon.jobs.blobs import CHUNK, Blob, BlobReader, chunks_of, staging_key
from genrecon.jobs.watch import Watcher
from genrecon.schema.arrays import Upload, read_upload
from genrecon.schema.base import InputError
from genrecon.schema.job import Job, Status, StoredMatrix, Timings
from genrecon.schema.limits import MIB, Limits, result_bytes, work
from genrecon.schema.manifest import Manifest
from genrecon.schema.request import Request

CONNECTIONS = 16
# Seconds until Redis counts as down: for most calls, and for those in the middle of a transfer.
PATIENCE, BULK_PATIENCE = 5, 120
# RQ's name for the work, for its tools to show. Nothing imports it.
FUNCTION = "genrecon.engine.Engine.reconstruct"
NO_MATRIX = "sensing.{}: you have no such matrix, or it has expired; upload it with POST /matrices"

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

    def __init__(self, url: str, limits: Limits, disk: Path | None = None, shared: bool = False) -> None:
        """`shared` says that there are several owners, so that each is held to its quota."""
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
        self._share = min(1, limits.key_share / 100) if shared else 1

    async def _call(self, operation: str, *raw: bytes | str, within: float = PATIENCE, **named: Any) -> Any:
        try:
            async with asyncio.timeout(within):
                return await self._script(args=ledger.arguments(operation, named, *raw))
        except TimeoutError:
            raise RedisTimeoutError("Redis did not answer in time") from None

    async def _store(
        self, operation: str, parts: list[bytes | memoryview], *raw: bytes | str, inline: bool, **named: Any
    ) -> bytes:
        """An operation that stores `parts`: with the call if `inline`, else in chunks once it has agreed."""
        size = sum(map(len, parts))
        named |= {"size": size, "share": self._share, "disk_full": self.disk_full()}
        if inline:
            return bytes(await self._call(operation, b"".join(parts), *raw, **named))
        reply: bytes = await self._call(operation, b"", *raw, within=BULK_PATIENCE, **named)
        if "send" not in orjson.loads(reply):
            return reply
        staged = Blob(staging_key(), size)
        for index, chunk in enumerate(chunks_of(parts)):
            await self._call("stage", chunk, within=BULK_PATIENCE, key=staged.key, index=index)
        return bytes(await self._call(operation, b"", *raw, within=BULK_PATIENCE, staged=staged, **named))

    def _open(self, blob: Blob, first: bytes = b"") -> BlobReader:
        """Beyond `first`, it must be read on another thread than the event loop's."""
        loop = asyncio.get_running_loop()

        def fetch(index: int) -> Any:
            call = self._call("chunk", within=BULK_PATIENCE, key=blob.key, index=index)
            return asyncio.run_coroutine_threadsafe(call, loop).result(BULK_PATIENCE)

        return BlobReader(blob.size, first, fetch)

    def disk_full(self) -> bool:
        return self._disk is not None and shutil.disk_usage(self._disk).free < self._limits.min_free_disk

    async def submit(self, owner: str, request: Request, manifest: Manifest, key: str | None = None) -> Job:
        """Queue a checked request. A repeat under the same idempotency `key` gives the first job."""
        images, m = request.measurements.shape
        named = request.sensing.uploads()
        uploads = [await self.stored_matrix(owner, name, field) for field, name in named.items()]
        request.sensing.check_uploads([upload.shape for upload in uploads], request.image_shape, m)
        if getattr(request.sensing, "block", None) is not None and uploads:
            entries = math.prod(uploads[0].shape)  # A block's matrix is held dense, even if it came sparse.
            self._limits.require("max_matrix_entries", entries, "sensing.id: m × n", "use smaller blocks")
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
        # Seeded here, so that a job that runs again after a fault gives the same result.
        parts, reserved = inputs.pack(request.seeded()), result_bytes(request, manifest)
        size = sum(map(len, parts))
        mebibytes = (size + reserved + sum(upload.size for upload in uploads)) // MIB

        async def attempt(digest: Callable[[Request], str]) -> Job:
            hashed = key and (digest(request) if size <= CHUNK else await asyncio.to_thread(digest, request))
            reply = await self._store(
                "submit",
                parts,
                *fields,
                inline=size <= CHUNK,
                id=secrets.token_hex(16),
                owner=owner,
                model=request.model,
                model_hash=manifest.hash,
                queue=ledger.queue_for(request.model, work(request, manifest)),
                rows=max(images * request.sampler.chains, mebibytes),
                reserved=reserved,
                uploads=list(named.values()),
                repeat_key=key and hashlib.sha256(key.encode()).hexdigest(),
                digest=hashed,
                max_queue=self._limits.max_queue,
            )
            return _job(reply)

        try:
            return await attempt(inputs.digest)
        except Refused as refusal:
            if refusal.code != "idempotency_conflict" or request.shape != manifest.shape:
                raise
        return await attempt(inputs.digest_of_format_1)

    async def get(self, owner: str, job_id: str, wait: float = 0) -> Job:
        """The job once it has ended, or as it is after `wait` seconds."""
        return (await self._read(owner, job_id, wait, with_result=False))[0]

    async def result(self, owner: str, job_id: str, wait: float = 0) -> tuple[Job, BlobReader | None]:
        """The same, with its result as `.npz` if it has succeeded."""
        return await self._read(owner, job_id, wait, with_result=True)

    async def _read(
        self, owner: str, job_id: str, wait: float, with_result: bool
    ) -> tuple[Job, BlobReader | None]:
        end = time.monotonic() + wait
        with self.watcher.watch(job_id) as changed:
            while True:
                reply, *stored = await self._call("read", owner=owner, id=job_id, with_result=with_result)
                job, left = _job(reply), end - time.monotonic()
                if job.ended or self.watcher.closing or left <= 0:
                    return job, self._open(Blob(stored[0].decode(), stored[1]), stored[2]) if stored else None
                await changed(left)

    async def recent(self, owner: str, limit: int) -> list[Job]:
        return [_job(reply) for reply in await self._call("list", owner=owner, limit=limit)]

    async def remove(self, owner: str, job_id: str, keep: bool) -> Job | None:
        """Cancel a live job. Delete an ended one, unless `keep`, and return None."""
        reply = await self._call("remove", owner=owner, id=job_id, keep=keep)
        return _job(reply) if reply else None

    async def upload(self, owner: str, matrix: StoredMatrix, file: bytes) -> None:
        """At `max_matrices`, the unused one that is nearest to its expiry makes room."""
        limits = {"ttl": self._limits.matrix_ttl, "max_matrices": self._limits.max_matrices}
        named = {"owner": owner, "id": matrix.id, "shape": matrix.shape}
        _accepted(await self._store("upload", [file], inline=False, **named, **limits))

    async def _upload_record(self, owner: str, matrix_id: str, field: str) -> dict[str, Any]:
        try:
            return _accepted(await self._call("matrix", owner=owner, id=matrix_id))
        except Refused:
            raise InputError(NO_MATRIX.format(field)) from None

    async def stored_matrix(self, owner: str, matrix_id: str, field: str = "id") -> StoredMatrix:
        """`field` is that of `sensing`, for the error's message."""
        return StoredMatrix(**await self._upload_record(owner, matrix_id, field))

    async def renew_matrix(self, owner: str, matrix_id: str) -> StoredMatrix:
        """Counts as a use, so that it does not make room for the next upload of the same job."""
        return StoredMatrix(**_accepted(await self._call("matrix", owner=owner, id=matrix_id, renew=True)))

    async def matrices(self, owner: str) -> list[StoredMatrix]:
        found = map(StoredMatrix.model_validate_json, await self._call("matrices", owner=owner))
        return sorted(found, key=lambda matrix: matrix.id)

    async def matrix(self, owner: str, matrix_id: str, field: str = "id") -> Upload:
        record = await self._upload_record(owner, matrix_id, field)
        file = self._open(Blob(record["key"], record["size"]))
        return await asyncio.to_thread(lambda: read_upload(file.read()))

    async def remove_matrix(self, owner: str, matrix_id: str) -> None:
        _accepted(await self._call("remove_matrix", owner=owner, id=matrix_id))

    async def survey(self) -> Survey:
        return Survey.model_validate_json(await self._call("survey"))

    async def sweep(self) -> list[str]:
        """End overdue jobs and requeue abandoned ones, whose ids are returned."""
        return [lost.decode() for lost in await self._call("sweep", patience=self._limits.no_worker_timeout)]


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
        warnings=record.get("warnings", "").split(),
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
