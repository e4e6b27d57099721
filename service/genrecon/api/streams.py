"""Turns a stored `.npz` result into other forms a piece at a time, whatever its size."""

import io
import math
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any

import numpy as np
import orjson

from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError
from genrecon.schema.result import FORMAT, Summary

# Bytes of a file, and numbers of an array, in one piece.
PIECE, VALUES = 2**18, 2**15


def pieces(file: Any) -> Iterator[bytes]:
    return iter(partial(file.read, PIECE), b"")


class _Sink(io.RawIOBase):
    def __init__(self) -> None:
        self.written = bytearray()

    def write(self, data: Any) -> int:
        self.written += data
        return len(data)

    def drain(self) -> bytes:
        data, self.written = bytes(self.written), bytearray()
        return data


class StoredResult:
    def __init__(self, file: Any) -> None:
        self._archive = zipfile.ZipFile(file)
        if (version := self.array("format")) > FORMAT:
            raise InputError(f"this result has format {version}; upgrade genrecon to open it")

    def _present(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if f"{name}.npy" in self._archive.namelist()]

    def array(self, name: str) -> Array:
        with self._archive.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member)

    def summary(self) -> Summary:
        return Summary.model_validate_json(self.array("summary").item())

    def as_npz(self, names: Sequence[str]) -> Iterator[bytes]:
        """An archive of those of the named arrays that the result has."""
        sink = _Sink()
        with zipfile.ZipFile(sink, "w") as archive:
            for name in self._present(names):
                with (
                    self._archive.open(f"{name}.npy") as source,
                    archive.open(f"{name}.npy", "w", force_zip64=True) as target,
                ):
                    for piece in pieces(source):
                        target.write(piece)
                        yield sink.drain()
        yield sink.drain()

    def as_json(self, names: Sequence[str], with_summary: bool = False) -> Iterator[bytes]:
        """An object of those of the named arrays that the result has, as nested lists. NaN is null."""
        for index, name in enumerate(self._present(names)):
            yield b'%s"%s":' % (b"," if index else b"{", name.encode())
            with self._archive.open(f"{name}.npy") as member:
                np.lib.format.read_magic(member)
                shape, fortran, dtype = np.lib.format.read_array_header_1_0(member)
                yield from _lists(io.BytesIO(self.array(name).tobytes()) if fortran else member, shape, dtype)
        yield b"," + self.summary().model_dump_json().encode()[1:] if with_summary else b"}"


def _lists(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[bytes]:
    count, row = shape[0], math.prod(shape[1:])
    step = max(1, VALUES // max(1, row))
    yield b"["
    for start in range(0, count, step):
        if start:
            yield b","
        if row > VALUES:
            yield from _lists(file, shape[1:], dtype)
        else:
            rows = min(step, count - start)
            values = np.frombuffer(file.read(rows * row * dtype.itemsize), dtype).reshape(rows, *shape[1:])
            yield orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    yield b"]"
