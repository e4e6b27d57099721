"""Two routes that give y as plain JSON numbers: of a small picture, and of a small file."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypeVar

from fastapi import APIRouter, Request
from pydantic import ConfigDict, Field

from genrecon.api.bodies import json_body, read_json
from genrecon.api.context import Backend, Owner
from genrecon.api.problems import Trouble
from genrecon.files.measurements import parse_measurements
from genrecon.files.pictures import read_picture
from genrecon.files.source import Orientation
from genrecon.operators import build
from genrecon.operators.noise import add_noise
from genrecon.schema.base import Contract, InputError, ModelName, NonNegative
from genrecon.schema.limits import MIB
from genrecon.schema.result import Report
from genrecon.schema.sensing import Gaussian, Matrix, Seed32, Sensing

T = TypeVar("T")

# These routes work in the API's own process, so they take less than a worker does, and one at a time.
MOST_ENTRIES = 2**24
MOST_FILE_BYTES = 2 * MIB
_TURNS = threading.Semaphore(4)
_THREAD = ThreadPoolExecutor(1, "page")

router = APIRouter(tags=["simulation"])


class _WithFile(Contract):
    model_config = ConfigDict(val_json_bytes="base64", ser_json_bytes="base64")


class Simulation(_WithFile):
    model: ModelName
    picture: bytes
    """A picture file in base64. It is cut to its centre and resized to the model's shape."""
    sensing: Sensing
    m: Annotated[int, Field(strict=True, ge=1, lt=2**31)] | None = None
    """May be left out where the operator fixes it."""
    noise_std: NonNegative = 0.0
    noise_seed: Seed32 | None = None


class Simulated(Report):
    measurements: list[float]
    image: list[list[list[float]]]
    """[C][H][W] in [0, 1]: the x that was measured."""
    operator_fingerprint: str


class MeasurementFile(_WithFile):
    name: Annotated[str, Field(max_length=255)]
    """Its ending gives the format: .npy, .json, or else CSV or text."""
    content: bytes
    """In base64."""
    variable: Annotated[str, Field(max_length=255)] | None = None
    """The column or JSON field to read."""
    images_in: Orientation | None = None


class ReadMeasurements(Report):
    measurements: list[list[float]]
    """[image][m]."""


@router.post("/simulate", openapi_extra=json_body(Simulation))
async def simulate(http: Request, backend: Backend, owner: Owner) -> Simulated:
    """Measure a picture, to try the service without an instrument."""
    asked = await read_json(http, Simulation)
    manifest, spec = await backend.manifest(asked.model), asked.sensing
    if isinstance(spec, Gaussian) and spec.rng == "torch-cpu":
        raise InputError("sensing.rng: the API has no torch to draw this matrix with; use `genrecon measure`")
    stored = await backend.jobs.stored_matrix(owner, spec.id) if isinstance(spec, Matrix) else None
    m = asked.m or (stored.shape[0] if stored else spec.implied_m(manifest.generated.shape)) or 0
    backend.limits.require("max_measurements", m, "m", "use fewer measurements")
    if stored or spec.matrix_entries(manifest.generated.shape, m):
        entries = stored.shape[0] * stored.shape[1] if stored else m * manifest.generated.pixels
        backend.limits.require("max_matrix_entries", entries, "m × n", "use fewer measurements")
        if entries > MOST_ENTRIES:
            raise InputError(f"m: this route takes m × n up to {MOST_ENTRIES}; use `genrecon measure`")
    matrix = await backend.jobs.matrix(owner, stored.id) if stored else None

    def work() -> Simulated:
        image = read_picture(asked.picture, manifest.generated.shape)
        operator = build(spec, manifest.generated.shape, m, *([] if matrix is None else [matrix]))
        y = add_noise(operator.measure(image), asked.noise_std, asked.noise_seed)
        return Simulated(
            measurements=y.tolist(), image=image.tolist(), operator_fingerprint=operator.fingerprint()
        )

    return await _in_turn(work)


@router.post("/measurements", openapi_extra=json_body(MeasurementFile))
async def read_measurements(http: Request, owner: Owner) -> ReadMeasurements:
    """Read a file of measurements as the command line does. Nothing is stored."""
    file = await read_json(http, MeasurementFile)
    if len(file.content) > MOST_FILE_BYTES:
        raise InputError(f"content: this route takes {MOST_FILE_BYTES} bytes; use `genrecon reconstruct`")
    y = await _in_turn(
        lambda: parse_measurements(file.content, file.name, file.variable, images_in=file.images_in)
    )
    return ReadMeasurements(measurements=y.tolist())


async def _in_turn(work: Callable[[], T]) -> T:
    if not _TURNS.acquire(blocking=False):
        raise Trouble(429, "busy", "several files are being read already; try again")
    future = _THREAD.submit(work)
    future.add_done_callback(lambda _: _TURNS.release())
    return await asyncio.wrap_future(future)
