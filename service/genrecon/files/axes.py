"""Finds which axis of a stored array is which, from the lengths that are known."""

from collections.abc import Mapping
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from genrecon.files.source import Unclear, times
from genrecon.schema.arrays import Array
from genrecon.schema.base import Shape
from genrecon.schema.request import SMALLEST_SIDE

# The axes that an array should have, in order, each with its length or None where any will do.
Form = Mapping[str, int | None]
# Axes that a file may leave out when there is only one.
_OPTIONAL = ("image", "map", "pattern")


class Arrangement(NamedTuple):
    values: Array
    """With every axis of `form`, in its order."""
    order: tuple[str, ...]
    """The axes as they were stored, without those of length 1."""
    form: Form

    @property
    def as_stored(self) -> bool:
        return self.order == tuple(axis for axis in self.form if axis in self.order)

    @property
    def unknowns(self) -> int:
        return sum(self.form[axis] is None for axis in self.order)

    @property
    def remark(self) -> str:
        return f"stored as {' × '.join(self.order)}" if len(self.order) > 1 else ""


def image_form(shape: Shape, first: str = "image") -> Form:
    return {first: None, "channel": shape[0], "row": shape[1], "column": shape[2]}


def arrangements(array: Array, form: Form) -> list[Arrangement]:
    """Every way in which the array has this form. Columns follow rows, so no image is ever transposed."""
    array = np.atleast_1d(array.squeeze())
    optional = [axis for axis, length in form.items() if length is None and axis in _OPTIONAL]
    needed = [axis for axis, length in form.items() if length != 1 and axis not in optional]
    found = []
    for extra in combinations(optional, array.ndim - len(needed)) if array.ndim >= len(needed) else ():
        for order in permutations([*extra, *needed]):
            lengths = dict(zip(order, array.shape, strict=True))
            if any(form[axis] not in (None, length) for axis, length in lengths.items()):
                continue
            if {"row", "column"} <= set(order) and order.index("column") != order.index("row") + 1:
                continue
            values = array.transpose([order.index(axis) for axis in form if axis in order])
            found.append(Arrangement(values.reshape([lengths.get(axis, 1) for axis in form]), order, form))
    return found


def likeliest(found: list[Arrangement]) -> list[Arrangement]:
    """Those that match the most known lengths, the documented order first."""
    fewest = min((way.unknowns for way in found), default=0)
    return sorted((way for way in found if way.unknowns == fewest), key=lambda way: not way.as_stored)


def only(found: list[Arrangement]) -> Arrangement:
    """The one arrangement, or an error if they put the values in different places."""
    first = found[0]
    for way in found[1:]:
        if not np.array_equal(
            way.values.reshape(len(way.values), -1), first.values.reshape(len(first.values), -1)
        ):
            raise Unclear(
                f"the axes may be {' × '.join(first.order)} or {' × '.join(way.order)}; "
                f"save it flat, with one {next(iter(first.form))} a row"
            )
    return first


def documented(found: list[Arrangement]) -> Arrangement:
    """The arrangement in the documented order, or else the only one."""
    return found[0] if found[0].as_stored else only(found)


def shape_of_images(sides: tuple[int, ...], colour: bool = True) -> Shape | None:
    """[C, H, W] of the image or stack of images with these sides; None if they are not those of images."""
    planes = [
        (k, sides[k : k + 2])
        for k in range(len(sides) - 1)
        if min(sides[k : k + 2]) >= SMALLEST_SIDE and max(sides[k : k + 2]) <= 8 * min(sides[k : k + 2])
    ]
    planes = [(k, plane) for k, plane in planes if plane[0] == plane[1]] or planes
    if len({plane for _, plane in planes}) > 1:
        raise Unclear(
            f"any two neighbouring axes of {times(sides)} may be the image's; save one image", shape="C H W"
        )
    if not planes:
        return None
    k, (height, width) = planes[0]
    return 3 if colour and 3 in sides[:k] + sides[k + 2 :] else 1, height, width
