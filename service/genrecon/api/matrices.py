"""Routes for uploaded sensing matrices."""

from typing import Annotated

from fastapi import APIRouter, Path, Request

from genrecon.api.bodies import compute, read_body, require_type
from genrecon.api.context import Backend, Owner
from genrecon.jobs.store import Refused
from genrecon.operators import array_id
from genrecon.schema.arrays import read_npy
from genrecon.schema.base import InputError
from genrecon.schema.job import StoredMatrix

TYPES = ("application/x-npy", "application/octet-stream")

router = APIRouter(tags=["matrices"])

MatrixId = Annotated[str, Path(alias="id", max_length=100)]
_BODY = {
    "required": True,
    "content": {kind: {"schema": {"type": "string", "format": "binary"}} for kind in TYPES},
}


@router.post("/matrices", openapi_extra={"requestBody": _BODY})
async def upload_matrix(http: Request, backend: Backend, owner: Owner) -> StoredMatrix:
    """Store an m × n `.npy` file, for `"sensing": {"kind": "matrix", "id": ...}`."""
    require_type(http, *TYPES)
    body = await read_body(http, "max_upload_bytes")
    try:
        array = read_npy(body)
        backend.limits.require("max_matrix_entries", array.size, "m × n", "use fewer measurements")
        content_hash = await compute(len(body), lambda: array_id(array))
    except InputError as error:
        raise InputError(f"body: {error}") from None
    stored = StoredMatrix(id=content_hash, shape=(array.shape[0], array.shape[1]))
    await backend.jobs.upload(owner, stored, body)
    return stored


@router.get("/matrices/{id}")
async def get_matrix(name: MatrixId, backend: Backend, owner: Owner) -> StoredMatrix:
    """Whether the matrix is still stored."""
    try:
        return await backend.jobs.stored_matrix(owner, name)
    except InputError:
        raise Refused("unknown_matrix") from None


@router.delete("/matrices/{id}", status_code=204)
async def delete_matrix(name: MatrixId, backend: Backend, owner: Owner) -> None:
    await backend.jobs.remove_matrix(owner, name)
