"""A request as Redis holds it: one line of JSON, then the measurements as a `.npy` file."""

import hashlib
import io

import numpy as np

from genrecon.schema.arrays import read_npy
from genrecon.schema.request import Recipe, Request

_SINCE_FORMAT_1 = ("effort", "noise", "poisson_factor", "gain", "offset")


def pack(request: Request) -> list[bytes | memoryview]:
    """The stored form in parts, so that the measurements are not copied."""
    header, y = io.BytesIO(), request.measurements
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(y))
    return [request.recipe.model_dump_json().encode() + b"\n", header.getvalue(), y.data.cast("B")]


def unpack(stored: bytes) -> Request:
    recipe, _, measurements = stored.partition(b"\n")
    del stored
    if not measurements:  # Format 1 has them in the JSON.
        return Request.model_validate_json(recipe)
    return Recipe.model_validate_json(recipe).on(read_npy(measurements))


def digest(request: Request) -> str:
    """Tells a repeat under an idempotency key from another request."""
    hasher = hashlib.sha256()
    for part in pack(request):
        hasher.update(part)
    return hasher.hexdigest()


def digest_of_format_1(request: Request) -> str:
    """The same for a key that format 1 stored, when requests had fewer fields."""
    unused = [name for name in _SINCE_FORMAT_1 if getattr(request, name) == Recipe.model_fields[name].default]
    exclude: dict[str, bool | dict[str, bool]] = dict.fromkeys(["shape", *unused], True)
    if getattr(request.sensing, "block", None) is None:
        exclude["sensing"] = {"block": True, "joint_channels": True}
    return hashlib.sha256(request.model_dump_json(exclude=exclude).encode()).hexdigest()
