"""Arrays on the wire: `.npy` bytes, and measurements as JSON lists or base64."""

import base64
import io
import math
import zipfile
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
# What an operator may name by id: a NumPy array, or a SciPy sparse one.
Upload = Any

LARGEST_SPARSE = 2**30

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
    _require_numbers(dtype)
    claimed, held = math.prod(shape) * dtype.itemsize, len(data) - file.tell()
    if not 0 < len(shape) <= 8 or min(shape) < 1:
        raise InputError("the .npy file holds no vector or matrix; save a non-empty array")
    if claimed != held:
        raise InputError(f"the .npy header claims shape {str(shape)[:80]} but {held} bytes of data follow it")
    return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if fortran else "C")


def write_upload(array: Upload) -> bytes:
    """`.npy`, or a sparse matrix as SciPy's `.npz`, uncompressed."""
    if isinstance(array, np.ndarray):
        return write_npy(array)
    from scipy.sparse import save_npz

    buffer = io.BytesIO()
    save_npz(buffer, array.tocsr(), compressed=False)
    return buffer.getvalue()


def read_upload(data: bytes) -> Upload:
    """The array in a `.npy` file, or the CSR array in a `.npz` that `scipy.sparse.save_npz` wrote."""
    if not data.startswith(b"PK"):
        return read_npy(data)
    from scipy.sparse import csr_array, load_npz

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > LARGEST_SPARSE:
            raise InputError(f"it unpacks to over {LARGEST_SPARSE} bytes")
        matrix = load_npz(io.BytesIO(data))
        if matrix.ndim != 2 or max(matrix.shape) > LARGEST_SPARSE // 16:
            raise InputError(f"it has shape {list(matrix.shape)}")
        if hasattr(matrix, "check_format"):
            # SciPy's compiled code trusts the indices.
            matrix.check_format(full_check=True)
        return csr_array(matrix)
    except Exception as error:  # zipfile, NumPy and SciPy raise many kinds for a damaged file
        raise InputError(f"not a sparse matrix from scipy.sparse.save_npz ({str(error)[:100]})") from error


def parts_of(array: Upload) -> list[Array]:
    """The plain arrays that hold a dense or a sparse one, its values first."""
    if isinstance(array, np.ndarray):
        return [array]
    rows = array.tocsr()
    return [rows.data, rows.indices.astype(np.int32, copy=False), rows.indptr.astype(np.int32, copy=False)]


def dense(array: Upload) -> Array:
    return array if isinstance(array, np.ndarray) else np.asarray(array.toarray())


def require_real(array: Upload) -> None:
    if array.dtype.kind == "c":
        raise InputError(
            "only the fourier operator takes complex values; stack the real and imaginary parts of y and A"
        )


def _require_numbers(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biufc":
        raise InputError("the array must hold plain numbers; convert it with .astype(float)")


def require_finite(array: Array) -> None:
    """Refuse what would turn into NaN or infinity in single precision."""
    _require_numbers(array.dtype)
    sizes = np.abs(array) if array.dtype.kind == "c" else array
    if not -LARGEST <= float(sizes.min()) <= float(sizes.max()) <= LARGEST:
        where = np.argwhere(~(np.abs(sizes.astype(np.float64)) <= LARGEST))[0]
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
    """Any accepted form of y, as float64 or complex128 [images, m]."""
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
    return np.array(array, dtype=complex if array.dtype.kind == "c" else float, order="C", ndmin=2)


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
