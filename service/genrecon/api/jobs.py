"""Routes that start, follow and end jobs."""

import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Literal

import fastapi
from fastapi import APIRouter, Header, Path, Query, Response
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event
from redis.exceptions import RedisError

from genrecon.api.bodies import NPZ, compute, json_body, parse, parse_npz, read_body, require_type
from genrecon.api.context import Backend, Owner, Service, Wait
from genrecon.api.examples import EXAMPLES
from genrecon.jobs.store import Refused
from genrecon.schema.job import Job
from genrecon.schema.limits import check
from genrecon.schema.request import Request

log = logging.getLogger(__name__)
router = APIRouter(tags=["jobs"])

JobId = Annotated[str, Path(alias="id", max_length=100)]


@router.post(
    "/reconstruct",
    status_code=202,
    responses={200: {"model": Job, "description": "The job ended within the wait."}},
    openapi_extra=json_body(Request, EXAMPLES, NPZ),
)
async def reconstruct(
    http: fastapi.Request,
    response: Response,
    backend: Backend,
    owner: Owner,
    wait: Wait,
    idempotency_key: Annotated[
        str | None, Header(max_length=255, description="A repeat with the same key returns the first job.")
    ] = None,
) -> Job:
    """Recover images from measurements y = A x. The answer is sent once the job is safely stored."""
    job = await _accept(http, backend, owner, idempotency_key or None)
    log.info("accepted", extra={"job": job.id, "model": job.model})
    response.headers["Location"] = f"{http.scope.get('root_path', '')}/jobs/{job.id}"
    if wait:
        # The job is accepted whatever happens now, and the client must learn its id.
        with suppress(RedisError, Refused):
            job = await backend.jobs.get(owner, job.id, wait)
        response.status_code = 200 if job.ended else 202
    return job


async def _accept(http: fastapi.Request, service: Service, owner: str, idempotency_key: str | None) -> Job:
    """Apart from the wait, so that a waiting client's measurements are not kept in memory."""
    binary, limits = require_type(http, "application/json", NPZ) == NPZ, service.limits
    async with read_body(http, "max_body_bytes") as body:
        request = await compute(
            body.tell(),
            lambda: parse_npz(body, limits) if binary else parse(body.getvalue(), Request, limits),
        )
        body.close()
        manifest = await service.manifest(request.model)
        request = request.resolved(manifest)
        check(request, manifest, limits)
        return await service.jobs.submit(owner, request, manifest, idempotency_key)


@router.get("/jobs")
async def list_jobs(
    backend: Backend, owner: Owner, limit: Annotated[int, Query(ge=1, le=1000)] = 50
) -> list[Job]:
    """Your jobs, newest first."""
    return await backend.jobs.recent(owner, limit)


@router.get("/jobs/{id}")
async def get_job(job_id: JobId, backend: Backend, owner: Owner, wait: Wait) -> Job:
    return await backend.jobs.get(owner, job_id, wait)


@router.post("/jobs/{id}/cancel")
async def cancel_job(job_id: JobId, backend: Backend, owner: Owner) -> Job:
    """Cancel a live job. One that has ended stays as it is, with its result."""
    job = await backend.jobs.remove(owner, job_id, keep=True)
    assert job is not None
    log.info(job.status, extra={"job": job_id})
    return job


@router.delete("/jobs/{id}", response_model=Job, responses={204: {"description": "The job was deleted."}})
async def delete_job(
    job_id: JobId,
    backend: Backend,
    owner: Owner,
    only: Annotated[Literal["cancel"] | None, Query(description="Leave an ended job as it is.")] = None,
) -> Job | Response:
    """Cancel a live job, or delete an ended one with its result."""
    job = await backend.jobs.remove(owner, job_id, keep=only is not None)
    log.info(job.status if job else "deleted", extra={"job": job_id})
    return job or Response(status_code=204)


@router.get(
    "/jobs/{id}/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}}
)
async def job_events(job_id: JobId, backend: Backend, owner: Owner) -> Response:
    """Server-sent events, each with the job as its data: `progress` on every change, then `end`."""
    jobs = backend.jobs
    await jobs.get(owner, job_id)

    async def events() -> AsyncIterator[bytes]:
        job: Job | None
        last: Job | None = None
        with jobs.watcher.watch(job_id, progress=True) as changed, suppress(Refused):
            while not jobs.watcher.closing:
                try:
                    job = await jobs.get(owner, job_id)
                except RedisError:
                    job = last
                if job is None or job == last:
                    yield KEEPALIVE_COMMENT
                else:
                    yield format_sse_event(
                        data_str=job.model_dump_json(), event="end" if job.ended else "progress"
                    )
                    if job.ended:
                        return
                last = job
                await changed(1 if job and job.status == "queued" else 3)

    return EventSourceResponse(events(), headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})
