"""The page at /, and the two routes that spare it a copy of the operators and of the file readers."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse
from starlette.requests import ClientDisconnect

from genrecon.api import matrices
from genrecon.api.bodies import json_body, read_json
from genrecon.api.child import in_child
from genrecon.api.context import Backend, Owner, Service
from genrecon.api.preparation import Picture, Preparation, Prepared, linear_estimates, prepare
from genrecon.api.problems import Trouble
from genrecon.schema.base import InputError
from genrecon.schema.limits import check
from genrecon.schema.request import Request as Reconstruction

T = TypeVar("T")

STATIC = Path(__file__).parent / "static"
# Processes that work for the page at once: for one API key, and for all.
MOST_OF_A_KEY, MOST_CHILDREN = 2, 4

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".json": "application/json",
    ".svg": "image/svg+xml",
    ".jpg": "image/jpeg",
}
_FILES = {path.name: path for path in STATIC.iterdir() if path.suffix in _TYPES}
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}

router = APIRouter(tags=["page"])


@router.get("/", include_in_schema=False)
async def get_page() -> FileResponse:
    return await get_static("index.html")


@router.get("/static/{name}", include_in_schema=False)
async def get_static(name: str) -> FileResponse:
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_FILES[name], headers=_HEADERS, media_type=_TYPES[_FILES[name].suffix])


@router.post("/prepare", openapi_extra=json_body(Preparation))
async def prepare_request(http: Request, backend: Backend, owner: Owner) -> Prepared:
    """Make a request of a lab's files, as `genrecon reconstruct` does, or of a picture, as `measure` does."""
    asked = await read_json(http, Preparation)
    manifest = await backend.manifest(asked.request["model"])
    if asked.picture is not None:
        _require_numpy(asked.request["sensing"].get("rng"))
    prepared, files = await _apart(http, backend, owner, partial(prepare, asked, manifest, backend.limits))
    for file in files:
        await matrices.store(backend, owner, file)
    return prepared


@router.post("/least-squares", openapi_extra=json_body(Reconstruction))
async def least_squares(http: Request, backend: Backend, owner: Owner) -> list[Picture]:
    """The plain linear estimates of a request's first images, to compare a reconstruction with."""
    request = await read_json(http, Reconstruction)
    manifest = await backend.manifest(request.model)
    request = request.resolved(manifest)
    check(request, manifest, backend.limits)
    _require_numpy(getattr(request.sensing, "rng", None))
    named = request.sensing.uploads()
    uploads = [await backend.jobs.matrix(owner, name, field) for field, name in named.items()]
    return await _apart(http, backend, owner, partial(linear_estimates, request, uploads))


def _require_numpy(stream: object) -> None:
    if stream == "torch-cpu":
        raise InputError("sensing.rng: only workers and the command line have torch to draw this matrix with")


async def _apart(http: Request, service: Service, owner: str, call: Callable[[], T]) -> T:
    """Runs the call in a child process, for as long as the client waits."""
    if service.children[owner] >= MOST_OF_A_KEY or service.children.total() >= MOST_CHILDREN:
        raise Trouble(429, "busy", "several files are being read already; try again")
    service.children[owner] += 1
    # The body has been read, so the only message left is that the client has gone.
    work, gone = asyncio.ensure_future(in_child(call)), asyncio.ensure_future(http.receive())
    try:
        await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise ClientDisconnect
        return work.result()
    finally:
        service.children[owner] -= 1
        work.cancel()
        gone.cancel()
