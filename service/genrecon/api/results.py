"""Routes that give a job's result: as JSON, as `.npz` and as a picture."""

import io
from typing import Annotated, Any, Literal

import numpy as np
import orjson
from fastapi import APIRouter, Depends, Query, Request, Response

from genrecon.api.bodies import compute
from genrecon.api.context import Backend, Owner, Wait
from genrecon.api.jobs import JobId
from genrecon.api.problems import Trouble
from genrecon.files.pictures import write_png
from genrecon.schema.base import InputError
from genrecon.schema.result import CHAIN_ARRAYS, RESULT_ARRAYS, Report, Result, Summary

NPZ = "application/x-npz"
MOST_PIXELS = 50_000_000
Pictures = list[list[list[list[float]]]]
View = Literal["images", "std", "sampler_mean", "draws"]

router = APIRouter(tags=["results"])


class ResultBody(Summary):
    images: Pictures
    """[image][C][H][W]: the best estimate, within pixel_range."""
    std: Pictures
    """The uncertainty of each pixel of that estimate."""
    sampler_mean: Pictures
    """The chains' own estimate, before refinement."""
    final_losses: list[list[float | None]]
    """[image][chain]: F at each chain's last state."""


class ChainsBody(Report):
    latents: list[list[list[list[float | None]]]]
    """[image][chain][draw][d]."""
    losses: list[list[list[float | None]]]
    """[image][chain][draw]."""


async def _stored(job_id: JobId, backend: Backend, owner: Owner, wait: Wait) -> bytes:
    job, stored = await backend.jobs.result(owner, job_id, wait)
    if stored:
        return stored
    if job.ended:
        raise Trouble(409, job.status, f"the job has no result: {job.error or 'it was canceled'}")
    raise Trouble(409, "not_ready", f"the job is {job.status}; ask again, or send `Prefer: wait=60`")


Stored = Annotated[bytes, Depends(_stored)]


def _answer(body: bytes, media_type: str) -> Response:
    return Response(body, media_type=media_type, headers={"Vary": "Accept"})


def _documented(model: type[Report]) -> dict[int | str, dict[str, Any]]:
    return {200: {"model": model, "content": {NPZ: {}}}}


def _json(result: Result, arrays: tuple[str, ...], **rest: Any) -> bytes:
    fields = {name: np.ascontiguousarray(array) for name, array in result.arrays(arrays).items()}
    # orjson writes NaN as null.
    return orjson.dumps(fields | rest, option=orjson.OPT_SERIALIZE_NUMPY)


@router.get("/jobs/{id}/result", responses=_documented(ResultBody))
async def get_result(http: Request, stored: Stored) -> Response:
    """The images and all that is known about them. As `.npz` it also holds the chains."""
    if NPZ in http.headers.get("accept", ""):
        return _answer(stored, NPZ)

    def render() -> bytes:
        result = Result.from_npz(stored)
        return _json(result, RESULT_ARRAYS, **result.summary.model_dump(mode="json"))

    return _answer(await compute(len(stored), render), "application/json")


@router.get("/jobs/{id}/chains", responses=_documented(ChainsBody))
async def get_chains(http: Request, stored: Stored) -> Response:
    """The kept draws of every chain, and their losses."""
    binary = NPZ in http.headers.get("accept", "")

    def render() -> bytes:
        result = Result.from_npz(stored)
        if not binary:
            return _json(result, CHAIN_ARRAYS)
        buffer = io.BytesIO()
        np.savez(buffer, **result.arrays(CHAIN_ARRAYS))
        return buffer.getvalue()

    return _answer(await compute(len(stored), render), NPZ if binary else "application/json")


@router.get("/jobs/{id}/image.png", response_class=Response, responses={200: {"content": {"image/png": {}}}})
async def get_picture(
    stored: Stored,
    view: Annotated[
        View, Query(description="`draws` has a row of posterior draws for each image.")
    ] = "images",
    image: Annotated[int | None, Query(ge=0, description="One image; all in a grid if left out.")] = None,
    scale: Annotated[int, Query(ge=1, le=32, description="Enlarges each pixel.")] = 1,
) -> Response:
    """The images as a PNG. For `std`, white stands for the value in the header X-White-Level."""
    return await compute(
        len(stored) * scale**2, lambda: _picture(Result.from_npz(stored), view, image, scale)
    )


def _picture(result: Result, view: View, image: int | None, scale: int) -> Response:
    count = len(result.images)
    if image is not None and image >= count:
        raise InputError(f"image: the job has {count}, counted from 0")
    array = getattr(result, "decoded" if view == "draws" else view)
    array = array if image is None else array[image : image + 1]
    span, columns = result.span, None
    if view == "draws":
        span, columns, array = (0, 255), array.shape[1], array.reshape(-1, *array.shape[2:])
    elif view == "std":
        span = (0, float(array.max()) or 1.0)
    if array.size * scale**2 > MOST_PIXELS:
        raise InputError(
            f"scale: the picture would have over {MOST_PIXELS} values; lower it, or choose an image"
        )
    png = write_png(array, span, columns, scale)
    return Response(png, media_type="image/png", headers={"X-White-Level": f"{span[1]:.6g}"})
