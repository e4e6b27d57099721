"""Arrays on the wire: `.npy` bytes, and measurements as JSON lists or base64."""

import base64
import io
import math
from tokenize import TokenError
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    PlainSerializer,
    PlainValidator,
    StrictFloat,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)

from genrecon.schema.base import LARGEST, InputError

Array = NDArray[Any]

_VECTOR = TypeAdapter(list[StrictFloat], config={"strict": True})
_FORMS = 'send m numbers, a list of such vectors, or {"npy": "<base64 of a .npy file>"}'


def write_npy(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def read_npy(data: bytes) -> Array:
    """A read-only view of a numeric `.npy` file. Nothing is allocated on the header's word."""
    file = io.BytesIO(data)
    try:
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError) as error:
        raise InputError("not a .npy file; write one with numpy.save") from error
    _require_real(dtype)
    claimed, held = math.prod(shape) * dtype.itemsize, len(data) - file.tell()
    if not 0 < len(shape) <= 8 or min(shape) < 1:
        raise InputError("the .npy file holds no vector or matrix; save a non-empty array")
    if claimed != held:
        raise InputError(f"the .npy header claims shape {str(shape)[:80]} but {held} bytes of data follow it")
    return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if fortran else "C")


def _require_real(dtype: np.dtype[Any]) -> None:
    if dtype.kind == "c":
        raise InputError("complex values are not supported; stack the real and imaginary parts of y and of A")
    if dtype.kind not in "biuf":
        raise InputError("the array must hold plain numbers; convert it with .astype(float)")


def require_finite(array: Array) -> None:
    """Refuse what would turn into NaN or infinity in single precision."""
    _require_real(array.dtype)
    if not -LARGEST <= float(array.min()) <= float(array.max()) <= LARGEST:
        where = np.argwhere(~(np.abs(array.astype(np.float64)) <= LARGEST))[0]
        raise InputError(
            f"the value at {where.tolist()} is {array[tuple(where)]}; "
            f"values must be finite and at most {LARGEST:g} in size"
        )


def _from_lists(value: list[Any]) -> Array:
    rows = value if value and isinstance(value[0], list) else [value]
    for index, row in enumerate(rows):
        if isinstance(row, list) and len(row) != len(rows[0]):
            raise InputError(
                f"vector {index} has {len(row)} values but vector 0 has {len(rows[0])}; "
                "all images of a job share one operator, so send equal lengths"
            )
    try:
        return np.array([_VECTOR.validate_python(row) for row in rows], dtype=np.float64)
    except ValidationError as error:
        raise InputError(f"every entry must be a real number; {_FORMS}") from error


def as_measurements(value: object) -> Array:
    """Any accepted form of y, as float64 [images, m]."""
    if isinstance(value, np.ndarray):
        array = value
    elif isinstance(value, list):
        array = _from_lists(value)
    elif isinstance(value, dict) and set(value) == {"npy"} and isinstance(value["npy"], str):
        try:
            data = base64.b64decode(value["npy"], validate=True)
        except ValueError as error:
            raise InputError("npy is not base64; encode the file with base64.b64encode") from error
        array = read_npy(data)
    else:
        raise InputError(_FORMS)
    if array.ndim not in (1, 2) or array.size == 0:
        raise InputError(f"the shape is {array.shape}; {_FORMS}")
    if array.ndim == 2 and array.shape[1] == 1 and len(array) > 1:
        raise InputError(
            f"this is a column of {len(array)} single numbers; flatten it to one vector (y.ravel())"
        )
    require_finite(array)
    return np.array(array, dtype=np.float64, order="C", ndmin=2)


def _to_wire(array: Array) -> dict[str, str]:
    return {"npy": base64.b64encode(write_npy(array)).decode()}


_NUMBERS = {
    "type": "array",
    "minItems": 1,
    "items": {"type": "number", "minimum": -LARGEST, "maximum": LARGEST},
}
_ENCODED = {
    "type": "object",
    "properties": {"npy": {"type": "string", "contentEncoding": "base64"}},
    "required": ["npy"],
    "additionalProperties": False,
}
Measurements = Annotated[
    Array,
    PlainValidator(as_measurements),
    PlainSerializer(_to_wire, when_used="json"),
    WithJsonSchema({"anyOf": [_NUMBERS, {"type": "array", "minItems": 1, "items": _NUMBERS}, _ENCODED]}),
]
