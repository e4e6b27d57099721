"""The images x that a simulation measures, from pictures or arrays."""

from typing import Any

import numpy as np

from genrecon.files.arrays import Stored, read_array
from genrecon.files.axes import arrangements, documented, image_form, likeliest, shape_of_images
from genrecon.files.pictures import Pictures, Span
from genrecon.files.source import Source, Unclear, times
from genrecon.schema.base import Shape


def read_images(source: Source) -> Stored:
    return read_array(source, ("images", "x", "image", "img"))


def own_shape(stored: Stored) -> Shape | None:
    """[C, H, W] of the images in a file; None if it does not look like images."""
    if stored.picture is not None:
        return stored.picture.shape
    with stored.source.naming():
        return shape_of_images(stored.sides, colour=stored.values.dtype.kind != "c")


def is_in_own_units(picture: Pictures, pixel_range: Span | None) -> bool:
    """Whether a picture of more than 8 bits holds x's own values, since it lies in the declared range."""
    return pixel_range is not None and (picture.white or 0) > 255 and picture.lie_in(pixel_range)


def scaled(stored: Stored, white: int, pixel_range: Span | None) -> Stored:
    """Whole numbers from 0 to `white`, as x's black to white."""
    low, high = pixel_range or (0, 1)
    remark = f"0 to {white} taken as {low:g} to {high:g}" if (low, high) != (0, white) else ""
    return stored.changed(low + (high - low) * (stored.array / white), remark)


def fitted(stored: Stored, picture: Pictures, shape: Shape) -> Stored:
    change = f"made {times(shape)} from {times(picture.shape)}" if shape != picture.shape else ""
    return stored.changed(picture.fitted(shape), change)


def as_images(stored: Stored, shape: Shape, pixel_range: Span | None) -> Stored:
    """[N, C, H, W] in x's units. Pictures and uint8 are scaled to `pixel_range`; the rest must be in it."""
    with stored.source.naming():
        if (picture := stored.picture) is not None:
            return _from_picture(stored, picture, shape, pixel_range)
        found = likeliest(arrangements(stored.array, image_form(shape)))
        if not found:
            raise Unclear(
                f"the shape is {list(stored.values.shape)}; give {list(shape)} or a stack of such images",
                shape="C H W",
            )
        way = documented(found)
        stored = stored.changed(way.values, way.remark)
        if way.values.dtype in (np.uint8, bool):
            return scaled(stored, 255 if way.values.dtype == np.uint8 else 1, pixel_range)
        images: Any = way.values.astype(np.result_type(way.values, np.float64))
        if pixel_range is not None and images.dtype.kind != "c":
            Pictures(images, None, []).levels(pixel_range)
        return stored.changed(images)


def _from_picture(stored: Stored, picture: Pictures, shape: Shape, pixel_range: Span | None) -> Stored:
    stored = fitted(stored, picture, shape)
    if picture.white is None and pixel_range is None:
        return stored
    if is_in_own_units(picture, pixel_range) or (picture.white is None and not picture.lie_in((0, 1))):
        return stored.changed(stored.array.clip(*picture.levels(pixel_range)))
    if pixel_range is not None or picture.shape[1:] != shape[1:]:
        # Resizing overshoots at edges.
        stored = stored.changed(stored.array.clip(*picture.levels()))
    return scaled(stored, picture.white or 1, pixel_range)
