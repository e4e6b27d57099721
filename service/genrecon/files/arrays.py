"""The array in a file of any format, as it is stored."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from genrecon.files import containers, pictures
from genrecon.files.source import Source, Unclear, decoding, times
from genrecon.files.tables import Table, read_table
from genrecon.schema.arrays import Array, Upload, dense, parts_of, read_npy, require_finite
from genrecon.schema.base import InputError

_MATRIX_MARKET = (".mtx", ".mm")
# Formats that are compressed or sparse, so that a file's size does not bound the memory that it takes.
PACKED = frozenset({*containers.READERS, *_MATRIX_MARKET, *pictures.SUFFIXES} - {".json"})


@dataclass(frozen=True)
class Stored:
    """An array from a file. `remarks` tell the user which part was read and all that was done to it."""

    source: Source
    values: Upload
    remarks: Sequence[str] = ()
    name: str = ""
    table: Table | None = field(default=None, repr=False)
    picture: pictures.Pictures | None = field(default=None, repr=False)

    @property
    def array(self) -> Array:
        return dense(self.values)

    @property
    def sides(self) -> tuple[int, ...]:
        """The shape without its axes of length 1."""
        return tuple(side for side in self.values.shape if side != 1)

    def changed(self, values: Upload, *remarks: str) -> Self:
        return replace(self, values=values, remarks=[*self.remarks, *filter(None, remarks)])

    def described(self, what: str | None = None) -> str:
        """One line that says what was read."""
        place = f"{self.source.path}:{self.name}" if self.name else self.source.path
        line = "; ".join([f"Read {place}: {what or times(self.values.shape)}", *self.remarks])
        return "".join(sign if sign.isprintable() else " " for sign in line)


def read_array(source: Source, usual: Sequence[str] = ()) -> Stored:
    """Of several arrays: the source's `variable`, else the one with a `usual` name, else the only one."""
    with source.naming():
        if source.suffix in containers.READERS:
            contents = containers.READERS[source.suffix](source)
            name = _chosen(contents, source.variable, usual)
            stored = Stored(source, contents[name].load(), name=name)
        elif source.suffix in PACKED | {".npy"}:
            if source.variable is not None:
                raise InputError(f"this format has no named arrays, so none is called {source.variable!r}")
            stored = _unnamed(source)
        else:
            table = read_table(source.read_bytes(), source.variable, source.decimal)
            stored = Stored(source, table.values, table.remarks, table=table)
        if 0 in stored.values.shape:
            raise InputError("the array is empty")
        if (numbers := parts_of(stored.values)[0]).size:
            require_finite(numbers)
        return stored


def _unnamed(source: Source) -> Stored:
    if source.suffix in pictures.SUFFIXES:
        picture = pictures.read_pictures(source)
        return Stored(source, picture.values, picture.remarks, picture=picture)
    data = source.read_bytes()
    if source.suffix == ".npy":
        return Stored(source, read_npy(data))
    from scipy.io import mmread

    with decoding("a Matrix Market file", "write it with scipy.io.mmwrite"):
        return Stored(source, mmread(io.BytesIO(data)))


def matching(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The names whose last part, after any struct or group, is the earliest of `wanted` that occurs."""
    last = {name: re.split(r"[./]", name)[-1].lower() for name in names}
    return next(filter(None, ([name for name in names if last[name] == word] for word in wanted)), [])


def _chosen(contents: containers.Contents, variable: str | None, usual: Sequence[str]) -> str:
    arrays = [name for name, entry in contents.items() if entry.size > 1]
    if variable is None:
        names = matching(arrays, usual) or arrays
    else:
        # A field may be named without its struct or group, and with either sign between them.
        paths = {name: "/" + name.replace(".", "/") for name in contents}
        wanted = "/" + variable.replace(".", "/").lstrip("/")
        names = [name for name in paths if paths[name] == wanted]
        names = names or [name for name in paths if paths[name].endswith(wanted)]
    if len(names) == 1:
        return names[0]
    if not arrays:
        raise InputError("the file holds no array of numbers")
    wish = "" if variable is None else f", and no single one is called {variable!r}"
    raise Unclear(f"the file holds {str(arrays)[:300]}{wish}; save one by itself", variable="NAME")
