"""Measurements and matrices from users' files: .npy, .npz, .mat, JSON, and CSV or plain text."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np

from genrecon.files.tables import read_table
from genrecon.schema.arrays import Array, as_measurements, read_npy, require_finite
from genrecon.schema.base import InputError

Orientation = Literal["rows", "columns"]
_MEASUREMENT_NAMES = ("measurements", "y")
_MATRIX_NAMES = ("a", "matrix", "phi", "patterns")
# Formats whose users keep to the API's habit of one image a row.
_ROW_FORMATS = (".npy", ".npz", ".json")
# No operator is of use with so few measurements, so a tall array this narrow is in doubt in any format.
_NARROW = 8


def read_array(path: Path | str, variable: str | None = None, usual: Sequence[str] = ()) -> Array:
    """The array in a file. Of several: `variable`, else the one with a `usual` name, else the only one."""
    path = Path(path)
    with _naming(path):
        return _parse(path.read_bytes(), path.suffix.lower(), variable, usual)


def read_measurements(
    path: Path | str,
    variable: str | None = None,
    *,
    m: int | None = None,
    images_in: Orientation | None = None,
) -> Array:
    """y as [images, m]. A table's orientation follows from `images_in`, or from `m` where that is known."""
    path = Path(path)
    with _naming(path):
        return parse_measurements(path.read_bytes(), path.suffix, variable, m=m, images_in=images_in)


def parse_measurements(
    data: bytes,
    suffix: str,
    variable: str | None = None,
    *,
    m: int | None = None,
    images_in: Orientation | None = None,
) -> Array:
    """`read_measurements` for the contents of a file."""
    array = _parse(data, suffix.lower(), variable, _MEASUREMENT_NAMES)
    shape, array = array.shape, np.atleast_1d(array.squeeze())
    if array.ndim > 2:
        raise InputError(f"the shape is {list(shape)}; give one vector, or a table with one image a row")
    if array.ndim == 2 and images_in is None:
        rows, columns = array.shape
        if m in array.shape:
            images_in = "rows" if columns == m else "columns"
        elif rows > columns and (columns <= _NARROW or suffix.lower() not in _ROW_FORMATS):
            raise InputError(
                f"this may be {rows} images of {columns} measurements or {columns} images of {rows}; "
                "say --images-in rows or --images-in columns, or name one column with --variable"
            )
    return as_measurements(array.T if images_in == "columns" else array)


def read_matrix(path: Path | str, variable: str | None = None, *, n: int | None = None) -> Array:
    """A as m × n. Given n, the image's size, it may also be stored as n × m or as a stack of m patterns."""
    array = read_array(path, variable, _MATRIX_NAMES)
    if array.ndim > 2 and array[0].size == n:
        return array.reshape(len(array), -1)
    if array.ndim == 2 and n in (None, *array.shape):
        return array if n in (None, array.shape[1]) else array.T
    raise InputError(
        f"{path}: the shape is {list(array.shape)}; give m × {n or 'n'}, one flattened pattern a row"
    )


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error


def _parse(data: bytes, suffix: str, variable: str | None, usual: Sequence[str]) -> Array:
    if suffix == ".npy":
        array = read_npy(data)
    elif suffix == ".npz":
        array = _choose(_npz_arrays(data), variable, usual)
    elif suffix == ".mat":
        array = _choose(_mat_arrays(data), variable, usual)
    elif suffix == ".json":
        array = _from_json(data, variable, usual)
    else:
        array = read_table(data, variable)
    if array.size == 0:
        raise InputError("the array is empty")
    require_finite(array)
    return array


def _choose(held: Mapping[str, Any], variable: str | None, usual: Sequence[str]) -> Any:
    if variable is not None:
        names = [name for name in held if name == variable]
    else:
        arrays = [name for name, value in held.items() if isinstance(value, list) or np.size(value) > 1]
        names = [name for name in held if name.lower() in usual] or arrays
    if len(names) != 1:
        wish = "say which one to read" if variable is None else f"none is called {variable!r}"
        raise InputError(
            f"the file holds {str(list(held))[:200]}; {wish} (--variable, or --matrix-variable for a matrix)"
        )
    return held[names[0]]


def _npz_arrays(data: bytes) -> dict[str, Array]:
    arrays = {}
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(data)) as file:
            for name in file.files:
                try:
                    arrays[name] = np.asarray(file[name])
                except ValueError:
                    # Pickled notes beside the numbers do no harm while they stay unread.
                    arrays[name] = np.array(None)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError("not a whole .npz file; write one with numpy.savez") from error
    return arrays


def _mat_arrays(data: bytes) -> dict[str, Array]:
    from scipy.io import loadmat
    from scipy.sparse import issparse

    try:
        held = loadmat(io.BytesIO(data))
    except Exception as error:  # SciPy's reader raises a dozen kinds of error on a damaged file.
        raise InputError("not a MATLAB file of version 7 or older; write it with save(..., '-v7')") from error
    return {
        name: value.toarray() if issparse(value) else value
        for name, value in held.items()
        if not name.startswith("__")
    }


def _from_json(data: bytes, variable: str | None, usual: Sequence[str]) -> Array:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from error
    if isinstance(value, dict) and set(value) != {"npy"}:
        value = _choose(value, variable, usual)
    if isinstance(value, dict):
        return as_measurements(value)
    try:
        array = np.array(value)
    except ValueError as error:
        raise InputError("the lists differ in length; give rows of one length") from error
    if array.ndim == 0 or array.dtype.kind not in "biuf":
        raise InputError("give a list of numbers or a list of such lists, with no null and no quoted values")
    return array
