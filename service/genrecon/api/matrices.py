"""Routes for the arrays that operators name: matrices, masks, kernels and coil maps."""

import io
import zipfile
from contextlib import suppress
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Path, Request

from genrecon.api.bodies import BINARY, NPZ, SMALL, compute, read_body, require_type
from genrecon.api.context import Backend, Owner, Service
from genrecon.operators import array_id
from genrecon.schema.arrays import read_upload, write_upload
from genrecon.schema.base import InputError
from genrecon.schema.job import StoredMatrix
from genrecon.schema.limits import Limits

TYPES = ("application/x-npy", NPZ, "application/octet-stream")

router = APIRouter(tags=["matrices"])

MatrixId = Annotated[str, Path(alias="id", max_length=100)]
_BODY = {"required": True, "content": dict.fromkeys(TYPES, BINARY)}


@router.post("/matrices", openapi_extra={"requestBody": _BODY})
async def upload_matrix(http: Request, backend: Backend, owner: Owner) -> StoredMatrix:
    """Store a `.npy` file of two or three axes, or a sparse matrix from `scipy.sparse.save_npz`."""
    require_type(http, *TYPES)
    async with read_body(http, "max_upload_bytes") as body:
        return await store(backend, owner, body.getvalue())


async def store(service: Service, owner: str, file: bytes) -> StoredMatrix:
    try:
        # An archive may be compressed, so its size says nothing of the work.
        size = SMALL if file.startswith(b"PK") else len(file)
        stored, file = await compute(size, lambda: _checked(file, service.limits))
    except InputError as error:
        raise InputError(f"body: {error}") from None
    await service.jobs.upload(owner, stored, file)
    return stored


def _checked(file: bytes, limits: Limits) -> tuple[StoredMatrix, bytes]:
    """The array's description, and the file to store: a sparse one as uncompressed CSR."""
    unpacked = 0
    if file.startswith(b"PK"):
        with suppress(Exception), zipfile.ZipFile(io.BytesIO(file)) as archive:  # `read_upload` says why not.
            unpacked = sum(member.file_size for member in archive.infolist())
    limits.require("max_upload_bytes", unpacked, "its unpacked size", "use fewer entries")
    array = read_upload(file)
    limits.require("max_matrix_entries", array.size, "the number of its entries", "use fewer measurements")
    if not isinstance(array, np.ndarray):
        file = write_upload(array)
        limits.require("max_upload_bytes", len(file), "its size as CSR", "use fewer rows or entries")
    return StoredMatrix(id=array_id(array), shape=array.shape, size=len(file)), file


@router.get("/matrices")
async def list_matrices(backend: Backend, owner: Owner) -> list[StoredMatrix]:
    """Your stored arrays."""
    return await backend.jobs.matrices(owner)


@router.get("/matrices/{id}")
async def get_matrix(name: MatrixId, backend: Backend, owner: Owner) -> StoredMatrix:
    """Whether the array is still stored. Asking counts as a use, and puts off its expiry."""
    return await backend.jobs.renew_matrix(owner, name)


@router.delete("/matrices/{id}", status_code=204)
async def delete_matrix(name: MatrixId, backend: Backend, owner: Owner) -> None:
    await backend.jobs.remove_matrix(owner, name)
