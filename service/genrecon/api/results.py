"""Routes that give a job's result: as JSON, as `.npz` and as a picture."""

import io
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import IO, Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from PIL.PngImagePlugin import PngInfo

from genrecon.api.bodies import NPZ, compute
from genrecon.api.context import Backend, Owner, Wait
from genrecon.api.jobs import JobId
from genrecon.api.problems import Trouble
from genrecon.api.streams import StoredResult, pieces
from genrecon.files.pictures import tile, to_picture
from genrecon.files.writing import write_tiff
from genrecon.jobs.blobs import CHUNK, BlobReader
from genrecon.schema.base import InputError
from genrecon.schema.result import CHAIN_ARRAYS, RESULT_ARRAYS, Report, Summary

MOST_PIXELS = 80_000_000
Pictures = list[list[list[list[float]]]]
View = Literal["images", "std", "sampler_mean", "draws"]

router = APIRouter(tags=["results"])


class ResultBody(Summary):
    images: Pictures
    """[image][C][H][W]: the best estimate, within pixel_range if there is one."""
    std: Pictures
    """The uncertainty of each pixel of that estimate."""
    sampler_mean: Pictures
    """The chains' own estimate, before refinement."""
    final_losses: list[list[float | None]]
    """[image][chain]: F at each chain's last state."""
    phase: Pictures | None = None
    """Only of a complex image, whose magnitude is `images`: its angle in radians."""


class SummaryBody(Summary):
    final_losses: list[list[float | None]]


class ChainsBody(Report):
    latents: list[list[list[list[float | None]]]] | None = None
    """[image][chain][draw][d], from a sampler in a generator's latent space."""
    draws: list[list[list[list[list[list[float | None]]]]]] | None = None
    """[image][chain][draw][C][H][W], from a sampler in image space."""
    losses: list[list[list[float | None]]]
    """[image][chain][draw]."""


@dataclass(frozen=True)
class Download:
    file: BlobReader
    headers: dict[str, str]

    async def answer(self, media_type: str, render: Callable[[], Iterator[bytes]]) -> Response:
        """A large result is read from Redis only as fast as the client takes it."""
        if self.file.size > CHUNK:
            return StreamingResponse(render(), headers=self.headers, media_type=media_type)
        body = await compute(self.file.size, lambda: b"".join(render()))
        return Response(body, headers=self.headers, media_type=media_type)


async def _download(job_id: JobId, backend: Backend, owner: Owner, wait: Wait) -> AsyncIterator[Download]:
    job, file = await backend.jobs.result(owner, job_id, wait)
    if file is None and job.ended:
        raise Trouble(409, job.status, f"the job has no result: {job.error or 'it was canceled'}")
    if file is None:
        raise Trouble(409, "not_ready", f"the job is {job.status}; ask again, or send `Prefer: wait=60`")
    limits, large = backend.limits, file.size > CHUNK
    if large and backend.downloads[owner] >= limits.max_downloads:
        raise Trouble(429, "busy", limits.exceeded("max_downloads", "one more download is", "finish some"))
    warnings = {"X-Warnings": ", ".join(job.warnings)} if job.warnings else {}
    backend.downloads[owner] += large
    try:
        yield Download(file, {"Vary": "Accept", **warnings})
    finally:
        backend.downloads[owner] -= large


Stored = Annotated[Download, Depends(_download)]


def _documented(model: type[Report]) -> dict[int | str, dict[str, Any]]:
    return {200: {"model": model, "content": {NPZ: {}}}}


@router.get("/jobs/{id}/result", responses=_documented(ResultBody))
async def get_result(http: Request, stored: Stored) -> Response:
    """The images and all that is known about them. As `.npz` it also holds the chains."""
    if NPZ in http.headers.get("accept", ""):
        stored.headers["Content-Length"] = str(stored.file.size)
        return await stored.answer(NPZ, lambda: pieces(stored.file))

    def render() -> Iterator[bytes]:
        yield from StoredResult(stored.file).as_json(RESULT_ARRAYS, with_summary=True)

    return await stored.answer("application/json", render)


@router.get("/jobs/{id}/summary", responses={200: {"model": SummaryBody}})
async def get_summary(stored: Stored) -> Response:
    """The result without its images."""

    def render() -> Iterator[bytes]:
        yield from StoredResult(stored.file).as_json(["final_losses"], with_summary=True)

    return await stored.answer("application/json", render)


@router.get("/jobs/{id}/image.tif", response_class=Response, responses={200: {"content": {"image/tiff": {}}}})
async def get_tiff(stored: Stored) -> Response:
    """The images in 32-bit floating point and x's units, one a page."""
    tiff = await compute(stored.file.size, lambda: write_tiff(StoredResult(stored.file).array("images")))
    return StreamingResponse(pieces(io.BytesIO(tiff)), headers=stored.headers, media_type="image/tiff")


@router.get("/jobs/{id}/chains", responses=_documented(ChainsBody))
async def get_chains(http: Request, stored: Stored) -> Response:
    """The kept draws of every chain, and their losses."""
    binary = NPZ in http.headers.get("accept", "")

    def render() -> Iterator[bytes]:
        result = StoredResult(stored.file)
        yield from result.as_npz(CHAIN_ARRAYS) if binary else result.as_json(CHAIN_ARRAYS)

    return await stored.answer(NPZ if binary else "application/json", render)


@router.get("/jobs/{id}/image.png", response_class=Response, responses={200: {"content": {"image/png": {}}}})
async def get_picture(
    stored: Stored,
    view: Annotated[
        View, Query(description="`draws` has a row of posterior draws for each image.")
    ] = "images",
    image: Annotated[int | None, Query(ge=0, description="One image; all in a grid if left out.")] = None,
    scale: Annotated[int, Query(ge=1, le=32, description="Enlarges each pixel.")] = 1,
) -> Response:
    """The images as a PNG. The headers X-Black-Level and X-White-Level give the values at its ends."""
    png = tempfile.SpooledTemporaryFile(CHUNK)  # noqa: SIM115 (it is closed with the response)
    black, white = await compute(
        stored.file.size * scale**2, lambda: _draw(StoredResult(stored.file), view, image, scale, png)
    )
    levels = {"X-Black-Level": f"{black:.6g}", "X-White-Level": f"{white:.6g}"}
    headers = stored.headers | levels | {"Content-Length": str(png.tell())}

    def send() -> Iterator[bytes]:
        with png:
            png.seek(0)
            yield from pieces(png)

    return StreamingResponse(send(), headers=headers, media_type="image/png")


def _draw(
    result: StoredResult, view: View, image: int | None, scale: int, png: IO[bytes]
) -> tuple[float, float]:
    """Writes the picture, and returns the values that it shows as black and as white."""
    summary, array = result.summary(), result.array("images")
    if image is not None and image >= len(array):
        raise InputError(f"image: the job has {len(array)}, counted from 0")
    span, columns = summary.resolved.span(array), None
    if view != "images":
        array = result.array("decoded" if view == "draws" else view)
    array = array if image is None else array[image : image + 1]
    if view == "draws":
        columns, array = array.shape[1], array.reshape(-1, *array.shape[2:])
    elif view == "std":
        span = (0, float(array.max()) or 1.0)
    if array.size * scale**2 > MOST_PIXELS:
        raise InputError(
            f"scale: the picture would have over {MOST_PIXELS} values; lower it, or choose an image"
        )
    notes, ends = PngInfo(), (0, 255) if view == "draws" else span
    for warning in summary.warnings:
        notes.add_itxt("Warning", f"{warning.code}: {warning.message}")
    picture = to_picture(tile(array, columns, fill=sum(ends) / 2), ends, scale)
    picture.save(png, "PNG", pnginfo=notes, compress_level=1 if array.size > 2**20 else 6)
    return span
