"""Routes about the service itself."""

import inspect

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from redis.exceptions import RedisError

from genrecon.api.context import Backend, Owner, Service
from genrecon.api.metrics import Snapshot
from genrecon.api.problems import DISK_FULL, NO_REDIS, REDIS_FULL
from genrecon.jobs.ledger import READY
from genrecon.schema.job import Health, ModelInfo, SamplerInfo
from genrecon.schema.sampler import ALL_SPECS, OptimiserSpec

# With less than this to spare, even a default job may be refused.
LEAST_MEMORY = 2**19

router = APIRouter(tags=["service"])


@router.get("/models")
async def list_models(backend: Backend, owner: Owner) -> list[ModelInfo]:
    """The models that workers have reported."""
    holders = (await backend.survey()).models
    return [
        ModelInfo(**manifest.model_dump(), workers=holders[name].workers)
        for name, manifest in backend.manifests.items()
    ]


@router.get("/samplers")
async def list_samplers(owner: Owner) -> list[SamplerInfo]:
    return [
        SamplerInfo(
            name=name,
            description=" ".join((inspect.getdoc(spec) or "").partition("\n\n")[0].split()),
            parameters=spec.model_json_schema(),
            optimiser=issubclass(spec, OptimiserSpec),
        )
        for name, spec in ALL_SPECS.items()
    ]


@router.get("/health", responses={503: {"model": Health, "description": "No job could run now."}})
async def get_health(backend: Backend, response: Response) -> Health:
    """200 only when a job could run now. Needs no key."""
    health = await _health(backend)
    if health.status != "ready":
        response.status_code, response.headers["Retry-After"] = 503, "1"
    return health


@router.get("/health/live", status_code=204)
async def get_liveness() -> None:
    """Answers as long as this process does, whatever Redis and the workers do. Needs no key."""


async def _health(service: Service) -> Health:
    try:
        survey = await service.survey()
    except RedisError as error:
        # A refusal by the ledger is about the data, and says what to do.
        return Health(status="no-redis", detail=str(error) if str(error).startswith("FORMAT") else NO_REDIS)
    states = [worker.state for worker in survey.workers.values()]
    ready = sum(state in READY for state in states)
    counts = {"workers": ready, "queued": sum(survey.queues.values()), "running": survey.running}
    if not ready and "starting" in states:
        return Health(status="starting", detail="a worker is loading its models", **counts)
    if not ready:
        return Health(status="no-worker", detail="no worker is running; start `genrecon worker`", **counts)
    if service.jobs.disk_full():
        return Health(status="full", detail=DISK_FULL.format(service.limits.min_free_disk), **counts)
    if survey.spare_memory < LEAST_MEMORY:
        return Health(status="full", detail=REDIS_FULL, **counts)
    return Health(status="ready", detail="a job could run now", **counts)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_metrics(backend: Backend, owner: Owner) -> Response:
    """In Prometheus's text format."""
    snapshot = Snapshot(await backend.survey(), backend.refusals)
    return Response(generate_latest(snapshot), media_type=CONTENT_TYPE_PLAIN_0_0_4)
