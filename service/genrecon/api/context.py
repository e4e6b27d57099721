"""What the routes share, and the dependencies through which they reach it."""

import asyncio
import logging
import re
from collections import Counter
from contextvars import ContextVar
from typing import Annotated

from fastapi import Depends, Header, Request
from fastapi.security import HTTPBearer
from redis.exceptions import RedisError

from genrecon.api.access import Keys
from genrecon.api.problems import DISK_FULL, Trouble
from genrecon.jobs.store import JobStore, Survey
from genrecon.schema.base import InputError
from genrecon.schema.limits import Limits
from genrecon.schema.manifest import Manifest

log = logging.getLogger(__name__)

# The owner on whose behalf the current request runs.
CALLER = ContextVar[str]("caller")


class Service:
    def __init__(self, jobs: JobStore, limits: Limits, keys: Keys) -> None:
        self.jobs, self.limits, self.keys = jobs, limits, keys
        self.refusals: Counter[str] = Counter()
        self.bytes_arriving: Counter[str] = Counter()
        self.downloads: Counter[str] = Counter()
        self.children: Counter[str] = Counter()
        self.manifests: dict[str, Manifest] = {}

    async def survey(self) -> Survey:
        """The state of the service, which also brings `manifests` up to date."""
        survey = await self.jobs.survey()
        models = sorted(survey.models.items())
        self.manifests = {name: Manifest.model_validate_json(model.manifest) for name, model in models}
        return survey

    async def manifest(self, name: str) -> Manifest:
        if name not in self.manifests:
            await self.survey()
        if not self.manifests:
            raise Trouble(
                503, "no_worker", "no worker has reported its models yet; start one, or wait for it"
            )
        if name not in self.manifests:
            raise InputError(f"model: there is no {name[:64]!r}; choose one of {', '.join(self.manifests)}")
        return self.manifests[name]

    async def keep_house(self) -> None:
        """Requeue the jobs of lost workers, even when no other worker is there to do it."""
        reachable, was_full = None, False
        while True:
            if (full := self.jobs.disk_full()) and not was_full:
                log.warning(DISK_FULL.format(self.limits.min_free_disk))
            was_full = full
            try:
                for job_id in await self.jobs.sweep():
                    log.warning("lease lapsed", extra={"job": job_id})
                await self.survey()
                if not reachable:
                    await self._check_durability()
                reachable = True
            except RedisError as error:
                if reachable is not False:
                    log.warning("waiting for Redis", extra={"cause": str(error)})
                reachable = False
            await asyncio.sleep(1)

    async def _check_durability(self) -> None:
        info = await self.jobs.redis.info()
        if not info.get("aof_enabled") or info.get("maxmemory_policy") != "noeviction":
            log.warning("this Redis can lose jobs; set appendonly yes and maxmemory-policy noeviction")


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _backend(request: Request) -> Service:
    return service_of(request)


class _Bearer(HTTPBearer):
    async def __call__(self, request: Request) -> str:  # type: ignore[override]
        bearer = await super().__call__(request)
        CALLER.set(service_of(request).keys.owner(bearer.credentials if bearer else None))
        return CALLER.get()


async def _wait(
    request: Request,
    prefer: Annotated[
        str, Header(description="`wait=N` holds the answer for up to N seconds, until the job ends.")
    ] = "",
) -> float:
    asked = re.search(r'(?:^|,)\s*wait\s*=\s*"?(\d+(?:\.\d+)?)', prefer, re.IGNORECASE | re.ASCII)
    return min(float(asked[1]), service_of(request).limits.max_wait) if asked else 0.0


Backend = Annotated[Service, Depends(_backend)]
Owner = Annotated[str, Depends(_Bearer(scheme_name="ApiKey", auto_error=False))]
Wait = Annotated[float, Depends(_wait)]
