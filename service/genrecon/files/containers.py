"""Files that hold named arrays: .npz, MATLAB of every version, HDF5 and JSON."""

import io
import json
import math
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from genrecon.files.source import Source, decoding
from genrecon.schema.arrays import Array, Upload, as_measurements, read_upload
from genrecon.schema.base import InputError


class Entry(NamedTuple):
    size: int
    load: Callable[[], Upload]


Contents = dict[str, Entry]


def _ready(array: Upload) -> Entry:
    return Entry(math.prod(array.shape), lambda: array)


def npz(source: Source) -> Contents:
    data, contents = source.read_bytes(), {}
    with decoding("a .npz file", "write it with numpy.savez"), np.lib.npyio.NpzFile(io.BytesIO(data)) as file:
        if {"format", "shape", "data"} <= set(file.files) and {"indptr", "row", "offsets"} & set(file.files):
            return {"": _ready(read_upload(data))}
        for name in file.files:
            try:
                contents[name] = _ready(np.asarray(file[name]))
            except ValueError:
                # Pickled notes beside the numbers do no harm while they stay unread.
                contents[name] = _ready(np.array(None))
    return contents


def hdf5(source: Source, matlab: bool = False) -> Contents:
    """Only the arrays that are loaded are read from disk."""
    import h5py

    def walk(name: str, node: Any, depth: int) -> Iterator[tuple[str, Entry]]:
        if source.content is not None:
            _require_self_contained(node)
        if "MATLAB_sparse" in node.attrs:
            yield name, Entry(int(node.attrs["MATLAB_sparse"]) * (len(node["jc"]) - 1), partial(_csc, node))
        elif depth > 16:
            return
        elif isinstance(node, h5py.Group):
            for key, child in node.items():
                if child is not None and not key.startswith("#"):
                    yield from walk(f"{name}{'.' if matlab else '/'}{key}" if name else key, child, depth + 1)
        elif not isinstance(node, h5py.Dataset) or "MATLAB_empty" in node.attrs:
            return
        elif matlab and h5py.check_ref_dtype(node.dtype):
            for index, reference in enumerate(node[()].ravel(), 1):
                yield from walk(f"{name}.{index}", file[reference], depth + 1)
        elif node.dtype.kind in "biufcV" and node.attrs.get("MATLAB_class") not in (b"char", b"string"):
            yield name, Entry(node.size or 0, partial(load, node))

    def load(node: Any) -> Array:
        with decoding("HDF5", "copy it again"):
            array = _complex(np.asarray(node[()]))
        # MATLAB lists the axes from last to first.
        return (array != 0 if node.attrs.get("MATLAB_class") == b"logical" else array).T if matlab else array

    stream = source.open()
    with decoding("HDF5", "copy it again"):
        file = h5py.File(stream)
        return dict(walk("", file, 0))


def _require_self_contained(node: Any) -> None:
    """An HDF5 file can name other files for its data. An uploaded one would name the server's."""
    import h5py

    is_group = isinstance(node, h5py.Group)
    linked = is_group and any(isinstance(node.get(key, getlink=True), h5py.ExternalLink) for key in node)
    parts = node.values() if is_group else [node]
    if linked or any(isinstance(part, h5py.Dataset) and (part.external or part.is_virtual) for part in parts):
        raise InputError("it refers to data in other files; save the arrays in one file")


def _complex(array: Array) -> Array:
    names = array.dtype.names or ()
    return array[names[0]] + 1j * array[names[1]] if names in (("real", "imag"), ("re", "im")) else array


def _csc(group: Any) -> Upload:
    from scipy.sparse import csc_array

    with decoding("a sparse matrix", "save it again"):
        values, rows, starts = (group[name][()] for name in ("data", "ir", "jc"))
        shape = (int(group.attrs["MATLAB_sparse"]), len(starts) - 1)
        matrix = csc_array((_complex(values), rows.astype(np.int64), starts.astype(np.int64)), shape)
        matrix.check_format(full_check=True)
    return matrix


def mat(source: Source) -> Contents:
    """The fields of a struct are named `data.y`, and the elements of a cell or struct array `runs.1`."""
    from scipy.io.matlab import loadmat, matfile_version

    def walk(name: str, value: Any) -> Iterator[tuple[str, Upload]]:
        if not hasattr(value, "dtype") or value.dtype.kind in "US":
            return
        if value.dtype.kind in "biufc":
            yield name, value
        elif value.dtype.names and value.size == 1:
            for field in value.dtype.names:
                yield from walk(f"{name}.{field}", value[field].item())
        else:
            for index, element in enumerate(value.ravel(order="F"), 1):
                yield from walk(f"{name}.{index}", np.asarray(element) if value.dtype.names else element)

    @cache
    def arrays(typed: bool) -> dict[str, Upload]:
        with source.open() as file, decoding(kind, remedy), warnings.catch_warnings(action="ignore"):
            held = loadmat(file, mat_dtype=typed)
            return {key: array for name in held if name[:2] != "__" for key, array in walk(name, held[name])}

    def load(name: str) -> Upload:
        # MATLAB stores whole doubles as integers. `mat_dtype` undoes that, but drops imaginary parts.
        return arrays(arrays(False)[name].dtype.kind in "iu")[name]

    kind, remedy = "a MATLAB file", "write it with MATLAB's save, or Octave's save -v7"
    with source.open() as file, decoding(kind, remedy):
        if matfile_version(file)[0] == 2:
            return hdf5(source, matlab=True)
    return {name: Entry(math.prod(array.shape), partial(load, name)) for name, array in arrays(False).items()}


def json_fields(source: Source) -> Contents:
    def walk(name: str, value: Any) -> Iterator[tuple[str, Entry]]:
        if isinstance(value, dict) and set(value) == {"npy"}:
            yield name, Entry(2, partial(as_measurements, value))
        elif isinstance(value, dict):
            for key, child in value.items():
                yield from walk(f"{name}.{key}" if name else key, child)
        elif isinstance(value, list):
            yield name, Entry(1 + len(value), partial(_from_lists, value))

    data = source.read_bytes()
    with decoding("JSON", "correct it"):
        return dict(walk("", json.loads(data)))


def _from_lists(value: list[Any]) -> Array:
    try:
        array = np.array(value)
    except ValueError as error:
        raise InputError("the lists differ in length; give rows of one length") from error
    if array.dtype.kind not in "biuf":
        raise InputError("give a list of numbers or a list of such lists, with no null and no quoted values")
    return array


READERS: dict[str, Callable[[Source], Contents]] = {
    ".npz": npz,
    ".mat": mat,
    ".json": json_fields,
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".nxs"), hdf5),
}
