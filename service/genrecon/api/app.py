"""Puts the API together and serves it."""

import asyncio
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from pydantic.json_schema import models_json_schema

from genrecon.api import jobs, matrices, page, problems, results, simulation, status
from genrecon.api.access import Keys, SameSiteOnly
from genrecon.api.bodies import DOCUMENTED
from genrecon.api.context import Service
from genrecon.jobs.store import JobStore
from genrecon.schema.limits import Limits


def _document(app: FastAPI) -> dict[str, Any]:
    """The OpenAPI document, with the models of the bodies that we parse ourselves."""
    if app.openapi_schema is None:
        _, extra = models_json_schema(
            [(model, "validation") for model in DOCUMENTED], ref_template="#/components/schemas/{model}"
        )
        FastAPI.openapi(app)["components"]["schemas"].update(extra["$defs"])
    return FastAPI.openapi(app)


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    service: Service = app.state.service
    tasks = [asyncio.create_task(service.keep_house()), asyncio.create_task(service.jobs.watcher.run())]
    yield
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks, timeout=1)
    await service.jobs.redis.aclose()


def create_app(
    redis_url: str,
    limits: Limits,
    keys: Sequence[str] = (),
    allow_open: bool = False,
    disk: Path | None = None,
) -> FastAPI:
    """`disk` is a folder on the disk that Redis writes to, if this host can see it."""
    app = FastAPIOffline(
        title="genrecon",
        summary="Recover images from a few linear measurements y = A x.",
        version=version("genrecon"),
        lifespan=_lifespan,
        redoc_url=None,
        responses=problems.PROBLEMS,
        generate_unique_id_function=lambda route: route.name,
    )
    app.openapi = partial(_document, app)  # type: ignore[method-assign]
    app.state.service = service = Service(
        JobStore(redis_url, limits, disk, len(set(keys)) > 1), limits, Keys(keys)
    )
    problems.install(app, limits, service.refusals)
    if not keys:
        # With keys there is nothing to guard: a browser sends none on another site's behalf.
        app.add_middleware(SameSiteOnly, local=not allow_open)
    for routes in (jobs, results, matrices, status, page, simulation):
        app.include_router(routes.router)
    return app


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        app: Any = self.config.app
        app.state.service.jobs.watcher.close()
        await super().shutdown(sockets)


def run(app: FastAPI, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        # Longer than clients keep a connection, so that none is closed under a request on its way.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    _Server(config).run([listener])
