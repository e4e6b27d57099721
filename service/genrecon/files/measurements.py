"""Measurements as a file holds them, put in the order of a request: [images, m]."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from genrecon.files.arrays import PACKED, Stored, read_array
from genrecon.files.axes import Arrangement, Form, arrangements, documented, likeliest
from genrecon.files.source import Orientation, Source, Unclear, counted, times
from genrecon.schema import arrays
from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError

_USUAL_NAMES = ("measurements", "y", "kspace", "sinogram", "sino", "data")
# Formats whose users keep to the API's habit of one image a row.
_ROW_FORMATS = (".npy", ".npz", ".json")
# No operator is of use with so few measurements, so a tall array this narrow is in doubt in any format.
_NARROW = 8


@dataclass(frozen=True)
class Expected:
    """What an operator says about its y."""

    m: int | None = None
    check: Callable[[int], None] = lambda m: None
    """Raises `InputError` unless the operator can take so many measurements."""
    forms: Sequence[Form] = ()
    """The natural shapes of y, beside a vector for each image."""
    choose: Callable[[list[Arrangement]], Arrangement] = documented
    """Among natural arrangements that fit equally well."""
    gather: Callable[[Array], Array] | None = None
    """From an array with rows and columns to the readings in it, where those are not all of it in order."""


def read_measurements(source: Source) -> Stored:
    return read_array(source, _USUAL_NAMES)


def parse_measurements(
    content: bytes, name: str, variable: str | None = None, images_in: Orientation | None = None
) -> Array:
    """y from an uploaded file, in a format that takes no more memory than its size suggests."""
    options = {"variable": "the column or field (variable) ", "images_in": "images_in as "}
    source = Source(Path(name), variable, content=content, options=options)
    if source.suffix in PACKED:
        raise InputError(
            f"name: open {source.suffix} files with `genrecon reconstruct`, or save y as .npy or CSV"
        )
    return flattened(read_measurements(source), Expected(), images_in).array


def flattened(stored: Stored, expected: Expected, images_in: Orientation | None = None) -> Stored:
    """y as [images, m]. What the file leaves open is settled by the operator or `images_in`, or refused."""
    with stored.source.naming():
        readings = [
            next(filter(lambda pair: pair[1], _tried(version, expected, images_in)), None)
            for version in _versions(stored)
        ]
        fitting = [pair for pair in readings if pair is not None]
        if len(fitting) > 1 and stored.table and stored.table.doubt:
            raise InputError(stored.table.doubt[1])
        if not fitting:
            raise _misfit(stored, expected)
        stored, found = fitting[0]
        way = _oriented(stored, found) if _is_flat(found[0]) else expected.choose(found)
        if stored.table and stored.table.gap and expected.m is None and way.order[:1] != ("image",):
            raise InputError(_gap(stored.table.gap))
        values, remarks = way.values, [way.remark]
        if expected.gather is not None and "row" in way.form:
            values = expected.gather(values)
            remarks += ["the entries that the operator does not sample are unused"] * (
                values.size < way.values.size
            )
        values = values.reshape(len(values), -1)
        return stored.changed(arrays.as_measurements(values[0] if len(values) == 1 else values), *remarks)


def summary(y: Stored) -> str:
    images, m = y.values.shape
    kind = "complex reading" if y.values.dtype.kind == "c" else "reading"
    return y.described(f"{counted(images, 'image')} of {counted(m, kind)}")


def _versions(stored: Stored) -> Iterator[Stored]:
    yield stored
    if stored.table and stored.table.doubt:
        axis = stored.table.doubt[0]
        remark = f"without its first {('row', 'column')[axis]}, which the operator has no place for"
        yield stored.changed(np.delete(stored.array, 0, axis), remark)


def _tried(
    stored: Stored, expected: Expected, images_in: Orientation | None
) -> Iterator[tuple[Stored, list[Arrangement]]]:
    """First without a column or row of times, if there seems to be one, and then whole."""
    table = stored.array.squeeze()
    if table.ndim == 2 and stored.picture is None and table.dtype.kind != "c":
        for axis, name in [(1, "column"), (0, "row")]:
            if len(clocks := _times(table if axis else table.T)):
                remark = f"without {name} {', '.join(map(str, clocks + 1))}, of times or row numbers"
                trimmed = stored.changed(np.delete(table, clocks, axis), remark)
                yield trimmed, _arrangements(trimmed, expected, images_in)
    yield stored, _arrangements(stored, expected, images_in)


def _times(table: Array) -> Array:
    """The columns that rise as readings would not by chance, where some other column does not."""
    steps, long = np.diff(table.astype(float), axis=0), len(table) >= max(16, table.shape[1])
    rising, first = (steps >= 0).all(axis=0), steps[:, 0]
    if (rising | (steps <= 0).all(axis=0)).all():
        return np.arange(0)
    if long and table.shape[1] <= _NARROW:
        return np.flatnonzero(rising & steps.any(axis=0))
    even = len(table) > 3 and np.allclose(first, first[0], rtol=1e-3, atol=0)
    return np.arange(int(first.min() > 0 and (even or long)))


def _arrangements(stored: Stored, expected: Expected, images_in: Orientation | None) -> list[Arrangement]:
    def takes(way: Arrangement) -> bool:
        try:
            if not (expected.gather and "row" in way.form):
                expected.check(way.values[0].size)
        except InputError:
            return False
        return True

    array = stored.array
    flat = arrangements(array, {"image": None, "reading": expected.m})
    if images_in is not None and array.squeeze().ndim == 2:
        return [way for way in flat if way.as_stored == (images_in == "rows") and takes(way)]
    if stored.picture is not None and expected.forms and len(stored.sides) > 1:
        # Its rows are not images, even if they happen to have the length m.
        flat = []
    natural = [way for form in expected.forms for way in arrangements(array, form)]
    found = likeliest(list(filter(takes, flat + natural)))
    return [way for way in found if _is_flat(way)] or found


def _is_flat(way: Arrangement) -> bool:
    return tuple(way.form) == ("image", "reading")


def _oriented(stored: Stored, found: list[Arrangement]) -> Arrangement:
    """A table holds one image a row, unless its shape or its format speaks against that."""
    if len(found) == 1 or found[0].form["reading"] is not None:
        return found[0]
    rows, columns = found[0].values.shape
    tall = rows > columns and (columns <= _NARROW or stored.source.suffix not in _ROW_FORMATS)
    if tall or stored.picture is not None:
        raise Unclear(
            f"this may be {rows} images of {columns} measurements or {columns} images of {rows}; "
            "save one image's y by itself",
            images_in="rows or columns",
            **({"variable": "with one column's heading or number"} if stored.table else {}),
        )
    return found[0]


def _gap(line: int) -> str:
    return f"line {line} is blank, which may be a missing value; fill or delete it"


def _misfit(stored: Stored, expected: Expected) -> InputError:
    if stored.table and stored.table.gap:
        return InputError(_gap(stored.table.gap))
    if len(stored.sides) < 2:
        expected.check(stored.array.size)
    forms = [{"reading": expected.m}, *expected.forms]
    wanted = [
        " × ".join(str(n or f"{axis}s") for axis, n in form.items() if n != 1 and axis != "image")
        for form in forms
    ]
    return Unclear(
        f"the shape is {times(stored.sides)}, but one image's y under this operator is "
        f"{' or '.join(dict.fromkeys(wanted))}; check the operator",
        shape="C H W if the image has another size",
    )
