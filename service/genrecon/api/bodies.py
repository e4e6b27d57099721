"""Reads bodies within the limits. FastAPI's own parsing is several times slower, and echoes the input."""

import asyncio
import io
import zipfile
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from fastapi import Request
from pydantic import BaseModel, ValidationError

from genrecon.api.context import CALLER, service_of
from genrecon.api.problems import Trouble
from genrecon.schema.arrays import read_npy
from genrecon.schema.base import InputError
from genrecon.schema.faults import describe
from genrecon.schema.job import Problem
from genrecon.schema.limits import Limits
from genrecon.schema.request import Recipe
from genrecon.schema.request import Request as Reconstruction

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

NPZ = "application/x-npz"
BINARY = {"schema": {"type": "string", "format": "binary"}}
# Below this, a thread costs more than the work.
SMALL = 200_000
MOST_FIELDS = 1000
# What a list costs to parse, in numbers.
VALUES_IN_A_LIST = 30
# Models that the OpenAPI document refers to without FastAPI's knowledge.
DOCUMENTED: list[type[BaseModel]] = [Problem]

# Few, because each piece of work can take several times its size in memory.
_THREADS = ThreadPoolExecutor(3, "compute")
_TURNS = WeakValueDictionary[str, asyncio.Lock]()
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


async def compute(size: int, work: Callable[[], T]) -> T:
    """Run work on `size` bytes without holding up other requests. One key gets one thread at a time."""
    if size < SMALL:
        return work()
    turn = _TURNS.setdefault(CALLER.get(), asyncio.Lock())
    async with turn:
        return await asyncio.wrap_future(_THREADS.submit(work))


def require_type(request: Request, *accepted: str) -> str:
    given = request.headers.get("content-type", accepted[0]).partition(";")[0].strip().lower()
    if given not in accepted:
        raise Trouble(415, "unsupported_media_type", f"Content-Type: send the body as {accepted[0]}")
    return given


@asynccontextmanager
async def read_body(request: Request, limit: str) -> AsyncIterator[io.BytesIO]:
    """The body, refused as soon as it is known to be over the limit of that name.

    Until the block ends, its bytes count towards what its key, and all keys, may be sending at once.
    """
    service, owner, body = service_of(request), CALLER.get(), io.BytesIO()
    limits, arriving, size = service.limits, service.bytes_arriving, 0
    allowed = limits.max_upload_bytes + limits.max_body_bytes

    def require_room(amount: int) -> None:
        if amount > getattr(limits, limit):
            detail = limits.exceeded(limit, f"body: it has at least {amount} bytes", "send less at a time")
            raise Trouble(413, "too_large", detail)

    require_room(int(request.headers.get("content-length", 0)))
    try:
        async for chunk in request.stream():
            size += len(chunk)
            arriving[owner] += len(chunk)
            require_room(size)
            if size > SMALL and (arriving[owner] > allowed or arriving.total() > 2 * allowed):
                raise Trouble(429, "busy", "too many large bodies are arriving at once; try again")
            body.write(chunk)
        yield body
    finally:
        arriving[owner] -= size
        body.close()


async def read_json(request: Request, model: type[M]) -> M:
    require_type(request, "application/json")
    async with read_body(request, "max_body_bytes") as body:
        return await compute(body.tell(), lambda: parse(body.getvalue(), model, service_of(request).limits))


def parse_npz(body: io.BytesIO, limits: Limits) -> Reconstruction:
    """A request as `numpy.savez` writes it: `request` is JSON text, and `measurements` an array."""
    try:
        with zipfile.ZipFile(body) as archive:
            members = [archive.getinfo(name) for name in ("request.npy", "measurements.npy")]
            if any(member.compress_type != zipfile.ZIP_STORED for member in members):
                raise InputError("it is compressed")
            text, measurements = (archive.read(member) for member in members)
        file = io.BytesIO(text)
        np.lib.format.read_magic(file)
        _, _, dtype = np.lib.format.read_array_header_1_0(file)
        recipe = file.read().decode("utf-32-le" if dtype.kind == "U" else "utf-8").encode()
    except Exception as error:  # zipfile and NumPy raise many kinds for a damaged file
        raise InputError(
            f"body: send numpy.savez(file, request=<JSON text>, measurements=y) ({str(error)[:100]})"
        ) from None
    body.close()
    fields = parse(recipe, Recipe, limits)
    try:
        return fields.on(read_npy(measurements))
    except ValidationError as error:
        raise InputError(describe(error.errors(include_url=False, include_input=False))) from None
    except InputError as error:
        raise InputError(f"measurements: {error}") from None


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


def json_body(model: type[BaseModel], examples: dict[str, Any] | None = None, *others: str) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads `model` as JSON, or a file of the `others` types."""
    DOCUMENTED.append(model)
    content = {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}, "examples": examples or {}}
    types = {"application/json": content, **dict.fromkeys(others, BINARY)}
    return {"requestBody": {"required": True, "content": types}}
