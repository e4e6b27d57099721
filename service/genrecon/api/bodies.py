"""Reads bodies within the limits. FastAPI's own parsing is several times slower, and echoes the input."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from fastapi import Request
from pydantic import BaseModel, ValidationError

from genrecon.api.context import service_of
from genrecon.api.problems import Trouble
from genrecon.schema.base import InputError
from genrecon.schema.faults import describe
from genrecon.schema.job import Problem
from genrecon.schema.limits import Limits

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

# Below this, a thread costs more than the work.
SMALL = 200_000
MOST_FIELDS = 1000
# What a list costs to parse, in numbers.
VALUES_IN_A_LIST = 30
# Models that the OpenAPI document refers to without FastAPI's knowledge.
DOCUMENTED: list[type[BaseModel]] = [Problem]

# Few, because each piece of work can take several times its size in memory.
_THREADS = ThreadPoolExecutor(2, "compute")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


async def compute(size: int, work: Callable[[], T]) -> T:
    """Run work on `size` bytes without holding up other requests."""
    return work() if size < SMALL else await asyncio.wrap_future(_THREADS.submit(work))


def require_type(request: Request, *accepted: str) -> None:
    given = request.headers.get("content-type", accepted[0]).partition(";")[0].strip().lower()
    if given not in accepted:
        raise Trouble(415, "unsupported_media_type", f"Content-Type: send the body as {accepted[0]}")


async def read_body(request: Request, limit: str) -> bytes:
    """The body, refused as soon as it is known to be over the limit of that name."""
    service = service_of(request)
    limits, size, chunks = service.limits, 0, []

    def require_room(amount: int) -> None:
        if amount > getattr(limits, limit):
            detail = limits.exceeded(limit, f"body: it has at least {amount} bytes", "send less at a time")
            raise Trouble(413, "too_large", detail)

    require_room(int(request.headers.get("content-length", 0)))
    try:
        async for chunk in request.stream():
            size += len(chunk)
            service.bytes_arriving += len(chunk)
            require_room(size)
            if size > SMALL and service.bytes_arriving > 2 * (
                limits.max_upload_bytes + limits.max_body_bytes
            ):
                raise Trouble(429, "busy", "too many large bodies are arriving at once; try again")
            chunks.append(chunk)
    finally:
        service.bytes_arriving -= size
    return b"".join(chunks)


async def read_json(request: Request, model: type[M]) -> M:
    require_type(request, "application/json")
    body = await read_body(request, "max_body_bytes")
    return await compute(len(body), lambda: parse(body, model, service_of(request).limits))


def parse(body: bytes, model: type[M], limits: Limits) -> M:
    """Counts before it parses: as Python objects, JSON takes many times its own size."""
    brackets = body.translate(_STEPS, _NOT_BRACKETS)
    if len(brackets) > limits.max_json_depth:
        # Nesting that matters shows early, and what is longer than this fails the next count.
        steps = np.frombuffer(brackets[: limits.max_json_values], np.int8)
        depth = int(steps.cumsum(dtype=np.int32).max())
        limits.require("max_json_depth", depth, "body: the depth of its nesting", "see /docs for its form")
    values = body.count(b",") + len(brackets) * VALUES_IN_A_LIST // 2
    limits.require(
        "max_json_values", values, "body: the number of values", 'send arrays as {"npy": "<base64>"}'
    )
    if body.count(b":") > MOST_FIELDS:
        raise InputError(f"body: it has over {MOST_FIELDS} fields; see /docs for its form")
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        errors = error.errors(include_url=False, include_input=False)
        raise InputError(describe(errors)) from None


def json_body(model: type[BaseModel], examples: dict[str, Any] | None = None) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads `model` with `read_json`."""
    DOCUMENTED.append(model)
    content = {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}, "examples": examples or {}}
    return {"requestBody": {"required": True, "content": {"application/json": content}}}
